"""Changes as text. The work is bounded by what is shown, not by the size of the values."""

from collections.abc import Iterator
from typing import Any

import orjson

from reconcilekit._diff.changes import Change
from reconcilekit._diff.lists import display_key, item_key
from reconcilekit._objects.frozen import FrozenMap
from reconcilekit._objects.paths import format_path
from reconcilekit._objects.secrets import HIDDEN
from reconcilekit._objects.text import clip, inert

VALUE_LIMIT = 256
_PATH_LIMIT = 512
_ONE_LINE = 80  # a longer map is spelt out field by field
_SPELT_OUT_LIMIT = 4096  # but not one as long as a CRD's schema
_CONTEXT = 40
_SCAN_STEP = 4096


def change_lines(change: Change) -> Iterator[str]:
    path = inert(clip(change.path, _PATH_LIMIT)) or "(value)"
    if change.hidden:
        sign = {"add": "+", "remove": "-"}.get(change.op, "~")
        yield f"{sign} {path}: {HIDDEN} -> {HIDDEN}" if sign == "~" else f"{sign} {path}: {HIDDEN}"
    elif change.op == "add":
        yield from _spelt_out("+", path, change.after, is_top="." not in path)
    elif change.op == "remove":
        yield from _spelt_out("-", path, change.before, is_top="." not in path)
    elif change.op == "reorder":
        yield f"~ {path} (order): {show_transition(change.before, change.after)}"
    else:
        yield f"~ {path}: {show_transition(change.before, change.after)}"


def _spelt_out(sign: str, path: str, value: Any, *, is_top: bool = False) -> Iterator[str]:
    text = _start_of(value, _SPELT_OUT_LIMIT if isinstance(value, FrozenMap | tuple) else VALUE_LIMIT)
    parts: list[tuple[Any, Any]] = []
    if len(text) > _ONE_LINE and (is_top or len(text) <= _SPELT_OUT_LIMIT):
        if isinstance(value, FrozenMap):
            parts = list(value.items())
        elif isinstance(value, tuple) and (fields := display_key((path.rpartition(".")[2],), value)):
            parts = [(item_key(item, fields), item) for item in value]
    for segment, part in parts:
        step = clip(format_path((segment,)), _PATH_LIMIT)
        yield from _spelt_out(sign, path + step if step[0] == "[" else f"{path}.{step}", part)
    if not parts:
        yield f"{sign} {path}: {clip(inert(text), VALUE_LIMIT)}"


def show(value: Any) -> str:
    return clip(inert(_start_of(value, VALUE_LIMIT)), VALUE_LIMIT)


def show_transition(before: Any, after: Any) -> str:
    """Both values. Where cutting would hide what differs, start near it."""
    old, new = show(before), show(after)
    if old.endswith("…") or new.endswith("…"):
        if isinstance(before, str) and isinstance(after, str):
            return _differing_part(before, after) or f"{old} -> {new}"
        if isinstance(before, tuple) and isinstance(after, tuple) and (same := _common_start(before, after)):
            return f"{show(('…', *before[same : same + 99]))} -> {show(('…', *after[same : same + 99]))}"
    return f"{old} -> {new}"


def _differing_part(before: str, after: str) -> str:
    same = _common_start(before, after)
    start = max(same - _CONTEXT, 0)
    # Escapes take up to six characters each, and the difference must stay in view.
    while len(show(before[start:same])) > 2 * _CONTEXT:
        start += 1
    if not start:
        return ""
    old, new = (show("…" + text[start : start + VALUE_LIMIT]) for text in (before, after))
    line = before.count("\n", 0, same)
    return f"{old} -> {new} (at {f'line {line + 1}' if line else f'character {same + 1}'})"


def _common_start(one: Any, other: Any) -> int:
    length, step, end = 0, _SCAN_STEP, min(len(one), len(other))
    while step and length < end:
        if one[length : length + step] == other[length : length + step]:
            length += step
        else:
            step //= 2
    return min(length, end)


def _start_of(value: Any, limit: int) -> str:
    """The value as JSON, or a start of that which is longer than `limit`."""
    if not isinstance(value, FrozenMap | tuple):
        return orjson.dumps(value[:limit] if isinstance(value, str) else value).decode()
    is_map = isinstance(value, FrozenMap)
    parts = []
    for key, item in value.items() if isinstance(value, FrozenMap) else enumerate(value):
        label = f"{_start_of(key, max(limit, 0))}: " if is_map else ""
        parts.append(label + _start_of(item, max(limit - len(label), 0)))
        limit -= len(parts[-1]) + 2
        if limit < -2:
            break
    return "{" + ", ".join(parts) + "}" if is_map else "[" + ", ".join(parts) + "]"
