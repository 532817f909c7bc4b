"""Changes as users see them: frozen, with no Secret's values in them, and as text.

The work of rendering is bounded by what is shown, not by the size of the values.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import orjson

from reconcilekit._diff.compare import Edit, display_key, find_edits, is_secret, is_shown_of_secret, item_key
from reconcilekit._objects.frozen import FrozenMap, Immutable, freeze
from reconcilekit._objects.paths import ABSENT, Path, format_path
from reconcilekit._objects.pickling import pickled_by_public_name, public_class
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.text import HIDDEN, clip, inert

_PLAIN_SECRETS = "stringData"  # secret wherever it stands: under a misspelt kind, or in a custom resource
Operation = Literal["add", "remove", "change", "reorder"]


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Change:
    """One field's change. A side that is absent or hidden is None. Maps are read-only; lists are tuples.

    For "reorder", `before` and `after` are the keys of the list's items.
    """

    path: str
    op: Operation
    before: Any = None
    after: Any = None
    hidden: bool = False

    def __setstate__(self, state: list[Any]) -> None:
        for name, value in zip(self.__match_args__, state, strict=True):
            object.__setattr__(self, name, freeze(value))


def to_changes(edits: Iterable[Edit]) -> tuple[Change, ...]:
    return tuple([_change(edit) for edit in edits])


def _change(edit: Edit) -> Change:
    op: Operation = "reorder" if edit.reorder else "change"
    if edit.before is ABSENT or edit.after is ABSENT:
        op = "add" if edit.before is ABSENT else "remove"
    if edit.hidden or _PLAIN_SECRETS in edit.path:
        return Change(format_path(edit.path), op, hidden=True)
    return Change(format_path(edit.path), op, _shown(edit.before), _shown(edit.after))


def _shown(value: Any) -> Any:
    """Freeze a value, hiding any Secret that stands inside it."""
    if type(value) is list:
        return tuple(map(_shown, value))
    if type(value) is not dict:
        return None if value is ABSENT else value
    hiding = is_secret(value)
    value = _hiding(value, ()) if hiding else value
    return FrozenMap(
        {key: HIDDEN if key == _PLAIN_SECRETS and not hiding else _shown(item) for key, item in value.items()}
    )


def _hiding(value: Any, path: Path) -> Any:
    if path and is_shown_of_secret(path):
        return value
    if not isinstance(value, dict):
        return HIDDEN
    return {key: _hiding(item, (*path, key)) for key, item in value.items()}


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


class Diff(Immutable):
    """Changes and their text, rendered once. False in an `if`, and "" as text, when there are none."""

    __slots__ = ("_text", "changes")
    changes: tuple[Change, ...]
    _text: str

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self._set(changes=tuple(changes))
        self._set(_text="\n".join([line for change in self.changes for line in change_lines(change)]))

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Diff of {len(self)} changes>"

    def __len__(self) -> int:
        return len(self.changes)

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Diff) and self.changes == other.changes

    def __hash__(self) -> int:
        return hash(self.changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(Diff), (self.changes,)


def diff(before: Any, after: Any) -> Diff:
    """What changed between two JSON-like values or models, such as an old and a new spec.

    List items are matched by their Kubernetes key or their name, and `1000m` equals `1` in resources.
    A Secret's values are hidden only if the value says `kind: Secret`: do not diff its bare `data`.
    """
    return Diff(to_changes(find_edits(to_plain(before), to_plain(after))))
