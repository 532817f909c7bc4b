"""Reading JSON out of an annotation."""

import json
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, overload

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_text
from reconcilekit._objects.paths import dig, format_path
from reconcilekit._objects.plain import is_plain
from reconcilekit._objects.text import clip
from reconcilekit.admission._admitted import admitted
from reconcilekit.admission._shapes import Fitting, check_shape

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


def _decode(text: Any, fitting: Fitting) -> Any:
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
