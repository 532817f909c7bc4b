"""Turning what callers give us into plain JSON values, within limits."""

import datetime
import gc
import io
import marshal
import math
import pickle
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any, TypeVar, cast

import orjson

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.limits import MAX_DEPTH, MAX_OBJECT_SIZE, MAX_OBJECT_VALUES
from reconcilekit._objects.models import declared_type, unwrapped
from reconcilekit._objects.paths import Path, format_path
from reconcilekit._objects.text import clip
from reconcilekit._objects.yaml_scalars import key_text

_T = TypeVar("_T")
_SIMPLE_TYPES = frozenset({int, bool, type(None)})
# The server takes these only with six decimals.
_MICRO_TIMES = ("acquireTime", "renewTime", "pingTime", "eventTime", "lastObservedTime")
_TOO_LARGE = f"larger than the limit of {MAX_OBJECT_VALUES:,} values or {MAX_OBJECT_SIZE >> 20} MiB"


def canonical(value: Any) -> bytes:
    """JSON whose bytes do not depend on the order of keys."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def packed(value: Any) -> bytes:
    """`canonical`, for bytes that are kept: each of orjson's results holds on to a buffer of 4 KiB or more."""
    return bytes(memoryview(canonical(value)))


def canonical_items(items: list[Any]) -> list[str]:
    """As text, because each of orjson's results holds on to a buffer far larger than a small item."""
    return [orjson.dumps(item, option=orjson.OPT_SORT_KEYS).decode() for item in items]


def clone(value: _T) -> _T:
    """A copy of a plain value in which nothing is shared."""
    return cast(_T, orjson.loads(orjson.dumps(value)))


def to_plain(value: Any) -> Any:
    """A private copy in wire form, of dicts, lists, other libraries' models, or a mix of them."""
    return measured_copy(value)[0]


def measured_copy(value: Any) -> tuple[Any, tuple[int, int] | None]:
    """The result of `to_plain`, and its `extent`."""
    if measures := extent(value):
        try:
            return clone(value), measures
        except orjson.JSONEncodeError:
            pass  # the slow way names the field
    return _Converter().convert(value, ())


def is_plain(value: Any) -> bool:
    return extent(value) is not None


def extent(value: Any) -> tuple[int, int] | None:
    """How many values a plain value holds, and its size. None if it is not plain, or past a limit.

    It goes a level at a time, so that no call is made per value. A serialiser alone would not do: shared
    lists can expand without bound, and NaN would become null.
    """
    level = [value]
    values = size = 0
    for _ in range(MAX_DEPTH):
        values += len(level)
        for item in level:
            kind = type(item)
            if kind is str or kind is list:
                size += len(item)
            elif kind is dict:
                try:
                    size += len(item) + len("".join(item))
                except TypeError:  # a key that is not text
                    return None
                if size > MAX_OBJECT_SIZE:
                    return None
            elif not (math.isfinite(item) if kind is float else kind in _SIMPLE_TYPES):
                return None
        if values > MAX_OBJECT_VALUES or size > MAX_OBJECT_SIZE:
            return None
        level = gc.get_referents(*level)  # the items of every list and dict, without the keys
        if not level:
            return values, size
    return None


def snapshot(value: Any) -> bytes | None:
    """Bytes that differ whenever the content does, or None. They are for hashing, and are never loaded.

    Unlike JSON, a pickle holds a shared value once, so this is safe before any limit has been checked.
    """
    written = io.BytesIO()
    try:
        _Snapshot(written, pickle.HIGHEST_PROTOCOL).dump(value)
    except (TypeError, InputError, RecursionError, pickle.PicklingError):
        return None
    return written.getvalue()


def quick_snapshot(value: Any) -> bytes | None:
    """As `snapshot` and over twice as fast, but only for built-in types, and it varies with reference counts."""
    try:
        return marshal.dumps(value)
    except ValueError:
        return None


class _Snapshot(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Called for all but the built-in types. It takes what `to_plain` would, and runs no `__reduce__`."""
        if value is tuple:
            return NotImplemented
        content: Any
        if isinstance(value, Enum):
            content = value.value
        elif (content := unwrapped(value)) is not value:
            pass
        elif isinstance(value, str | int | float | Decimal | datetime.date):
            content = str.__str__(value) if isinstance(value, str) else f"{value!r} {value}"
        elif isinstance(value, list | tuple):
            content = list(value)
        elif isinstance(value, Mapping):
            content = dict(value)
        else:
            raise TypeError
        # A model's class may be all that says its kind.
        return tuple, ((type(value).__name__, declared_type(value), content),)


class _Converter:
    def __init__(self) -> None:
        self._open: set[int] = set()
        # A container that is shared is converted once, and counted wherever it stands.
        self._done: dict[int, tuple[Any, Any, int, int]] = {}
        self._values = self._size = 0

    def convert(self, value: Any, path: Path) -> tuple[Any, tuple[int, int] | None]:
        converted = self._value(value, path)
        measures = extent(converted)
        if self._done and not measures:
            raise _error(path, f"nested deeper than the limit of {MAX_DEPTH} levels, or {_TOO_LARGE}")
        return clone(converted), measures

    def _value(self, value: Any, path: Path) -> Any:
        self._count(1, len(value) + 1 if isinstance(value, str) else 1)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, Enum):
            return self._value(value.value, path)
        if isinstance(value, str):
            return _text(value, path)
        if isinstance(value, int | float | Decimal | datetime.date):
            return _scalar(unwrapped(value), path)
        if id(value) in self._open:
            raise _error(path, "a cycle: this value contains itself")
        if len(path) >= MAX_DEPTH:
            raise _error(path, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if id(value) in self._done:
            _, converted, values, size = self._done[id(value)]
            self._count(values, size)
            return converted
        values, size = self._values, self._size
        self._open.add(id(value))
        converted = self._container(value, path)
        self._open.remove(id(value))
        self._done[id(value)] = (value, converted, self._values - values, self._size - size)
        return converted

    def _container(self, value: Any, path: Path) -> Any:
        try:
            content = unwrapped(value)
        except InputError as error:
            raise _error(path, str(error)) from None
        if isinstance(content, list | tuple):
            return [self._value(item, (*path, index)) for index, item in enumerate(content)]
        if not isinstance(content, Mapping):
            if content is not value:  # a model of one scalar
                return self._value(content, path)
            advice = ". Give its get_secret_value()" if hasattr(type(value), "get_secret_value") else ""
            raise _error(path, f"a value of type {type(value).__name__} has no JSON form{advice}")
        converted = {}
        for key, item in content.items():
            if not isinstance(key, str | int | float):
                raise _error(path, f"a key must be text, not {type(key).__name__}")
            name = _text(key, path) if isinstance(key, str) else key_text(unwrapped(key))
            self._count(0, len(name))
            if name in converted:
                raise _error((*path, name), "given twice, as text and as a number")
            converted[name] = self._value(item, (*path, name))
        return converted

    def _count(self, values: int, size: int) -> None:
        self._values += values
        self._size += size
        if self._values > MAX_OBJECT_VALUES or self._size > MAX_OBJECT_SIZE:
            raise InputError(_TOO_LARGE)


def _text(value: str, path: Path) -> str:
    try:
        return value.encode().decode()  # also sheds a subclass
    except UnicodeEncodeError:
        raise _error(path, "text with a lone surrogate is not valid Unicode") from None


def _scalar(value: int | float | Decimal | datetime.date, path: Path) -> Any:
    if isinstance(value, datetime.datetime):
        moment = value.astimezone(datetime.UTC) if value.tzinfo else value
        is_micro = bool(path) and path[-1] in _MICRO_TIMES
        return moment.replace(tzinfo=None).isoformat(timespec="microseconds" if is_micro else "auto") + "Z"
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise _error(path, "an integer must fit in 64 bits")
        return value if isinstance(value, bool) else int(value)
    if not math.isfinite(value):
        raise _error(path, "NaN and infinity have no JSON form")
    return str(value) if isinstance(value, Decimal) else float(value)


def _error(path: Path, problem: str) -> InputError:
    return InputError(f"{clip(format_path(path), 200)}: {problem}" if path else problem)
