"""Deeply immutable JSON values: maps that refuse change, and tuples for lists."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NoReturn

from reconcilekit._objects.errors import FrozenError
from reconcilekit._objects.pickling import Call, by_name


class Immutable:
    """Refuses assignment. A subclass sets its slots once, through `_set`."""

    __slots__ = ()
    _advice = "Work on a copy."

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise FrozenError(f"{type(self).__name__} cannot be changed. {self._advice}")

    __setattr__ = __delattr__ = __setitem__ = __delitem__ = _refuse

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, _: object) -> Any:
        return self


class FrozenMap(Immutable, Mapping[str, Any]):
    """A hashable map with sorted keys. It equals the plain dict that it was made from."""

    __slots__ = ("_items",)
    _items: Mapping[str, Any]

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._set(_items=MappingProxyType({key: freeze(items[key]) for key in sorted(items)}))

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and bool(thaw(self) == thaw(other))

    def __hash__(self) -> int:
        return hash(tuple(self._items.items()))

    def __repr__(self) -> str:
        return repr(dict(self._items))

    def __reduce__(self) -> tuple[Any, ...]:
        # This class has no public name, so the map travels in a Change, which freezes it as it opens.
        change = Call(by_name("reconcilekit:Change"), ("", "add"), ["", "add", None, thaw(self), False])
        return getattr, (change, "after")

    update = pop = popitem = clear = setdefault = Immutable._refuse


def freeze(value: Any) -> Any:
    if type(value) is dict:
        return FrozenMap(value)
    if type(value) is list:
        return tuple(map(freeze, value))
    return value


def thaw(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [thaw(item) for item in value]
    if isinstance(value, Mapping):
        return {key: thaw(item) for key, item in value.items()}
    return value
