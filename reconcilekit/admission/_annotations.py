"""Reading JSON out of an annotation, and fitting it strictly to a Python type."""

import dataclasses
import difflib
import json
import sys
import types
import typing
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar, get_args, get_origin, overload

from reconcilekit._diff.compare import identical
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_text
from reconcilekit._objects.paths import Path, dig, format_path
from reconcilekit._objects.plain import is_plain
from reconcilekit._objects.text import clip
from reconcilekit.admission._review import admitted

_T = TypeVar("_T")
_Warn = Callable[[str], object] | None
_SHOWN_PROBLEMS = 10


@overload
def read_annotation(obj: Any, key: str, shape: type[_T], *, warn: _Warn = None) -> _T | None: ...
@overload
def read_annotation(obj: Any, key: str, shape: Any, *, warn: _Warn = None) -> Any: ...
def read_annotation(obj: Any, key: str, shape: Any, *, warn: _Warn = None) -> Any:
    """The JSON in an annotation as a value of type `shape`, or None if there is no such annotation.

    Nothing is coerced: "false" is no bool. A wrong type, or a missing, repeated or unknown key, raises an
    InputError that names each key, and never a value. With `warn`, it gets each problem instead; unknown
    keys are then skipped, and after any other problem the result is None.

    A shape is made of dataclasses, TypedDicts, list, dict, unions, Literal, Enum, Any and the JSON scalars.

    The field `from_` reads the key "from", and `field(metadata={"key": "fieldPath"})` reads any other. A ValueError
    from `__post_init__` counts as a problem, with its own text. Up to ten keys are named.
    """
    check_text("key", key)
    check_shape(shape)
    text = dig(admitted(obj), "metadata", "annotations", key)
    if text is None:
        return None
    fitting = Fitting()
    value = _decode(text, fitting)
    if fitting.is_usable:
        value = fitting.fit(value, shape, ())
    place = format_path(("metadata", "annotations", key))
    problems = [
        f"{place}: {clip(format_path(path), 200)}: {problem}" if path else f"{place}: {problem}"
        for path, problem in fitting.problems[:_SHOWN_PROBLEMS]
    ]
    if (more := len(fitting.problems) - _SHOWN_PROBLEMS) > 0:
        problems.append(f"{place}: and {more} more problems")
    if warn is not None:
        for problem in problems:
            warn(problem)
    elif problems:
        raise InputError("; ".join([problems[0], *(p.removeprefix(f"{place}: ") for p in problems[1:])]))
    return value if fitting.is_usable else None


def _decode(text: Any, fitting: "Fitting") -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in pairs:
            if name in found:  # parsers disagree on which one counts
                fitting.refuse((), f"the key {format_path((clip(name, 100),))} is given twice")
            found[name] = value
        return found

    def no_constant(_: str) -> NoReturn:
        raise ValueError

    try:
        value = json.loads(text, object_pairs_hook=without_repeats, parse_constant=no_constant)
        if is_plain(value):
            return value
    except json.JSONDecodeError as error:
        return fitting.refuse((), f"not valid JSON at character {error.pos + 1}: {error.msg}")
    except TypeError:
        return fitting.refuse((), "must be text that holds JSON")
    except (ValueError, RecursionError):
        pass
    return fitting.refuse((), "holds a number that JSON cannot carry, or is nested too deeply")


_WORDS: dict[Any, str] = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    type(None): "null",
    list: "a list",
    dict: "a map",
}
_UNIONS = (typing.Union, types.UnionType)
_SUGGESTIONS = 20


class _Field(NamedTuple):
    name: str
    shape: Any
    is_required: bool


class Fitting:
    """Collects every problem. An unknown key is the only one that leaves the value usable."""

    def __init__(self) -> None:
        self.problems: list[tuple[Path, str]] = []
        self.refusals = 0

    @property
    def is_usable(self) -> bool:
        return not self.refusals

    def refuse(self, path: Path, problem: str) -> Any:
        self.problems.append((path, problem))
        self.refusals += 1

    def fit(self, value: Any, shape: Any, path: Path) -> Any:
        origin, inner = get_origin(shape) or shape, get_args(shape)
        if shape is Any:
            return value
        if not _is_of_sort(value, shape):
            found = "" if _choices(shape) else f", not {_WORDS[type(value)]}"
            return self.refuse(path, f"must be {_describe(shape)}{found}")
        if origin in _UNIONS:
            return self._either(value, inner, path)
        if origin is list:
            return [self.fit(item, inner[0] if inner else Any, (*path, at)) for at, item in enumerate(value)]
        if origin is dict:
            return {
                key: self.fit(item, inner[1] if inner else Any, (*path, key)) for key, item in value.items()
            }
        if _is_record(shape):
            return self._record(value, shape, path)
        return shape(value) if shape is float or _is_enum(shape) else value

    def _either(self, value: Any, shapes: tuple[Any, ...], path: Path) -> Any:
        attempts = []
        for shape in shapes:
            if _is_of_sort(value, shape):
                attempt = Fitting()
                fitted = attempt.fit(value, shape, path)
                if not attempt.problems:
                    return fitted
                attempts.append((attempt, fitted))
        nearest, fitted = min(attempts, key=lambda pair: (pair[0].refusals, len(pair[0].problems)))
        self.problems += nearest.problems
        self.refusals += nearest.refusals
        return fitted

    def _record(self, value: dict[str, Any], shape: Any, path: Path) -> Any:
        fields, earlier_refusals, given = _fields(shape), self.refusals, {}
        for key, item in value.items():
            if key in fields:
                given[fields[key].name] = self.fit(item, fields[key].shape, (*path, key))
            else:
                self.problems.append(((*path, key), f"unknown key{self._suggestion(key, fields)}"))
        for key, field in fields.items():
            if field.is_required and key not in value:
                self.refuse((*path, key), "missing")
        if self.refusals > earlier_refusals:
            return None
        try:
            return shape(**given)
        except ValueError as error:  # from the shape's own __post_init__
            return self.refuse(path, str(error))

    def _suggestion(self, key: str, fields: dict[str, _Field]) -> str:
        is_shown = len(self.problems) < _SUGGESTIONS
        for meant in difflib.get_close_matches(key[:100], fields, 1, 0.7) if is_shown else ():
            return f". Did you mean {meant}, which is {_describe(fields[meant].shape)}?"
        return ""


def check_shape(shape: Any, seen: frozenset[Any] = frozenset()) -> None:
    """A shape that cannot be used fails on every call, not on the first object that reaches that part."""
    origin, inner = get_origin(shape) or shape, get_args(shape)
    if _is_record(shape):
        for field in () if shape in seen else _fields(shape).values():
            check_shape(field.shape, seen | {shape})
    elif origin in (*_UNIONS, list) or (origin is dict and inner[:1] in ((), (str,))):
        for part in inner:
            check_shape(part, seen)
    elif not (shape is Any or _choices(shape) or shape in (str, bool, int, float, type(None))):
        raise InputError(f"shape: {shape!r} has no JSON form")


def _is_record(shape: Any) -> bool:
    # typing.is_typeddict does not know the TypedDict of typing_extensions.
    return isinstance(shape, type) and (
        dataclasses.is_dataclass(shape) or hasattr(shape, "__required_keys__")
    )


def _is_enum(shape: Any) -> bool:
    return isinstance(shape, type) and issubclass(shape, Enum)


def _choices(shape: Any) -> tuple[Any, ...]:
    if _is_enum(shape):
        return tuple(member.value for member in shape)
    return get_args(shape) if get_origin(shape) is Literal else ()


def _is_of_sort(value: Any, shape: Any) -> bool:
    """Whether the value fits at its top level."""
    if get_origin(shape) in _UNIONS:
        return any(_is_of_sort(value, part) for part in get_args(shape))
    if choices := _choices(shape):
        return any(identical(value, choice) for choice in choices)
    if shape is float and type(value) is int:
        return abs(value) <= sys.float_info.max
    return shape is Any or type(value) is (dict if _is_record(shape) else get_origin(shape) or shape)


def _describe(shape: Any) -> str:
    if get_origin(shape) in _UNIONS:
        return " or ".join(dict.fromkeys(map(_describe, get_args(shape))))
    if choices := _choices(shape):
        return " or ".join(json.dumps(choice, default=repr) for choice in choices)
    return "a map" if _is_record(shape) else _WORDS.get(get_origin(shape) or shape, "any value")


@lru_cache(maxsize=256)
def _fields(shape: Any) -> dict[str, _Field]:
    """By JSON key. A dataclass field gives another with `metadata={"key": ...}`, and `from_` means `from`."""
    try:
        hints = typing.get_type_hints(shape)
        marked = typing.get_type_hints(shape, include_extras=True)
    except NameError as error:
        raise InputError(f"shape: {shape.__name__}: {error}") from None
    if not dataclasses.is_dataclass(shape):
        # With postponed annotations, __required_keys__ overlooks Required and NotRequired.
        stated: dict[Any, bool] = {typing.Required: True, typing.NotRequired: False}
        return {
            key: _Field(key, hint, stated.get(get_origin(marked[key]), key in shape.__required_keys__))
            for key, hint in hints.items()
        }
    return {
        field.metadata.get("key", field.name.removesuffix("_")): _Field(
            field.name,
            hints[field.name],
            field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING,
        )
        for field in dataclasses.fields(shape)
        if field.init
    }
