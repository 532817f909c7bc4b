"""Pickles that name a class by its public path, so that they still open after its module has moved.

Pickle finds a class by `__module__`. Setting that to the public package would break `inspect.getsource` and
`typing.get_type_hints`, so our pickles call `pkgutil.resolve_name("reconcilekit:ActionPlan")` instead.
"""

import copyreg
import sys
from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)


class Call:
    """Is pickled as the given `__reduce__` value, so it opens as the result of that call."""

    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class _PublicClass:
    def __init__(self, cls: type, path: str) -> None:
        self._class, self._path = cls, path

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """`copy` calls this, so a copy keeps its exact class."""
        return self._class(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (self._path,)


def by_name(path: str) -> Callable[..., Any]:
    """A public class that its caller may not import, because it is in a higher layer."""
    return _stand_in(resolve_name(path))


def public_class(cls: type) -> Callable[..., Any]:
    """What `__reduce__` returns in place of a class. A private class opens as its nearest public base."""
    return _stand_in(cls) if cls.__module__.startswith("reconcilekit.") else cls


@cache
def _stand_in(cls: type) -> Callable[..., Any]:
    for base in cls.__mro__:
        package = base.__module__.partition("._")[0]
        if base.__name__ in getattr(sys.modules[package], "__all__", ()):
            return _PublicClass(cls, f"{package}:{base.__name__}")
    return cls


def pickled_by_public_name(cls: _Class) -> _Class:
    """Decorates a public dataclass, named tuple or enum. Users' subclasses are pickled as usual."""
    copyreg.pickle(cls, _reduce)
    return cls


def _reduce(value: Any) -> tuple[Any, ...]:
    cls = public_class(type(value))
    if isinstance(value, Enum):
        return cls, (value.value,)
    if not value.__match_args__:  # a dataclass of keyword-only fields
        return partial(cls, **vars(value)), ()
    return cls, tuple([getattr(value, name) for name in value.__match_args__])
