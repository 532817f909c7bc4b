"""Read-only views of a template's parts, whose errors say what to do instead."""

from operator import getitem
from typing import Any

from reconcilekit._objects.frozen import FrozenMap, Immutable, thaw
from reconcilekit._objects.pickling import Call, by_name

ADVICE = "Derive a new template with a with_...() method, or edit the plain dict that clone() returns."


class TemplateMap(FrozenMap):
    __slots__ = ()
    _advice = ADVICE
    __ior__ = Immutable._refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce_part(self)


class TemplateList(Immutable, tuple[Any, ...]):
    """It equals the list that it was made from."""

    __slots__ = ()
    _advice = ADVICE
    append = extend = insert = pop = remove = clear = sort = reverse = Immutable._refuse
    __iadd__ = __imul__ = Immutable._refuse

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce_part(self)


def _reduce_part(part: TemplateMap | TemplateList) -> tuple[Any, ...]:
    """Views have no public name, so a part is pickled as an item of the smallest template."""
    pod = {"spec": {"containers": [{"name": "part"}]}, "part": thaw(part)}
    return getitem, (Call(by_name("reconcilekit:PodTemplate"), (pod,)), "part")


def view(value: Any) -> Any:
    if type(value) is dict:
        return TemplateMap({key: view(item) for key, item in value.items()})
    return TemplateList(map(view, value)) if type(value) is list else value
