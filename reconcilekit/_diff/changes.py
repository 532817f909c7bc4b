"""Changes as users see them: frozen, with no Secret's values in them, as text and as JSON."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, Literal

import orjson

from reconcilekit._diff.as_yaml import is_multi_line, yaml_lines
from reconcilekit._diff.compare import Edit, find_edits, is_secret, is_shown_of_secret, with_item_kinds
from reconcilekit._diff.hunks import hunks
from reconcilekit._objects.frozen import FrozenMap, Immutable, freeze, thaw
from reconcilekit._objects.hiding import HIDDEN
from reconcilekit._objects.paths import ABSENT, Obj, Path, format_path
from reconcilekit._objects.pickling import pickled_by_public_name, public_class
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.text import clip, inert

_PLAIN_SECRETS = "stringData"  # secret wherever it stands: under a misspelt kind, or in a custom resource
Operation = Literal["add", "remove", "change", "reorder"]


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Change:
    """The change of one field, from `before` to `after`. `op` is "add", "remove", "change" or "reorder".

    A side that is absent is None. If `hidden` is true, the field holds a secret value, which is left out. Maps are
    read-only, and lists are tuples. For "reorder", `before` and `after` are the keys of the list's items.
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
    value = _hiding(value, ()) if hiding else with_item_kinds(value)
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
_ONE_LINE = 80  # a longer list of scalars gets a line for each item
_LINES_OF_TEXT = 250
_LINES_OF_VALUE = 500
_CONTEXT = 40
_SCAN_STEP = 4096
_SIGNS = {"add": "+", "remove": "-"}


def change_line(change: Change, *, full: bool = False) -> str:
    """The change on one line, as a message needs it."""
    start = _label(change, full)
    if change.op in _SIGNS:
        return f"{start} {HIDDEN if change.hidden else show(_only_side(change), full=full)}"
    if change.hidden:
        return f"{start} {HIDDEN} -> {HIDDEN}"
    if full:
        return f"{start} {show(change.before, full=True)} -> {show(change.after, full=True)}"
    return f"{start} {show_transition(change.before, change.after)}"


def change_lines(change: Change, *, full: bool = False) -> Iterator[str]:
    """The change as a plan shows it. `full` cuts nothing."""
    if change.hidden or change.op == "reorder" or (_is_inline(change.before) and _is_inline(change.after)):
        yield change_line(change, full=full)
    elif change.op in _SIGNS:
        yield _label(change, full) + next(lines := value_lines(_only_side(change), ":", full=full))[1:]
        yield from (f"{_SIGNS[change.op]} {line}" for line in lines)
    else:
        yield _label(change, full)
        yield from _hunk_lines(change.before, change.after, full)


def value_lines(value: Any, label: str = "", *, full: bool) -> Iterator[str]:
    """A whole value as YAML, beneath a label if there is one."""
    lines = yaml_lines(value, label, "  " if label else "", None if full else _LINES_OF_TEXT)
    if full:
        yield from lines
        return
    yield from (clip(line, VALUE_LIMIT) for line in islice(lines, _LINES_OF_VALUE))
    if next(lines, None) is not None:
        yield "  … the rest is cut"


def _label(change: Change, full: bool) -> str:
    path = inert(change.path if full else clip(change.path, _PATH_LIMIT)) or "(value)"
    return f"{_SIGNS.get(change.op, '~')} {path}{' (order)' if change.op == 'reorder' else ''}:"


def _only_side(change: Change) -> Any:
    return change.after if change.op == "add" else change.before


def _is_inline(value: Any) -> bool:
    if isinstance(value, tuple):
        return len(_start_of(value, _ONE_LINE)) <= _ONE_LINE and not any(
            isinstance(item, FrozenMap | tuple) or is_multi_line(item) for item in value
        )
    return not (is_multi_line(value) or (isinstance(value, FrozenMap) and value))


def _hunk_lines(before: Any, after: Any, full: bool) -> Iterator[str]:
    """Every line that differs. Values that are not both text are compared as YAML."""
    if isinstance(before, str) and isinstance(after, str):
        end = "\n" if before.endswith("\n") and after.endswith("\n") else ""
        old, new = (text.removesuffix(end).split("\n") if text else [] for text in (before, after))
    else:
        old, new = list(yaml_lines(before)), list(yaml_lines(after))

    def lines(sign: str, texts: list[str], others: Sequence[str] = ()) -> Iterator[str]:
        for text, other in zip(texts, chain(others, repeat("")), strict=False):
            yield f"  {sign} {inert(text) if full else _near_difference(text, other)}"

    for extent, blocks in hunks(old, new):
        old_lines, new_lines = (f"{side.start + bool(side)},{len(side)}" for side in extent)
        yield f"  @@ -{old_lines} +{new_lines} @@"
        shown = extent.old.start
        for block in blocks:
            removed, added = old[block.old.start : block.old.stop], new[block.new.start : block.new.stop]
            yield from lines(" ", old[shown : block.old.start])
            yield from lines("-", removed, added)
            yield from lines("+", added, removed)
            shown = block.old.stop
        yield from lines(" ", old[shown : extent.old.stop])


def _near_difference(line: str, other: str) -> str:
    if len(inert(line[: VALUE_LIMIT + 1])) > VALUE_LIMIT and (
        start := _start_near(line, _common_start(line, other))
    ):
        line = "…" + line[start : start + VALUE_LIMIT]
    return clip(inert(line[: VALUE_LIMIT + 1]), VALUE_LIMIT)


def show(value: Any, *, full: bool = False) -> str:
    limit = sys.maxsize if full else VALUE_LIMIT
    return clip(inert(_start_of(value, limit)), limit)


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
    start = _start_near(before, same)
    if not start:
        return ""
    old, new = (show("…" + text[start : start + VALUE_LIMIT]) for text in (before, after))
    line = before.count("\n", 0, same)
    return f"{old} -> {new} (at {f'line {line + 1}' if line else f'character {same + 1}'})"


def _start_near(text: str, difference: int) -> int:
    start = max(difference - _CONTEXT, 0)
    # Escapes take up to six characters each, and the difference must stay in view.
    while len(show(text[start:difference])) > 2 * _CONTEXT:
        start += 1
    return start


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


VERSION = 1  # of the JSON


def dumps(document: Obj) -> str:
    # JSON escapes are what `inert` writes, so the text is safe on a terminal and means the same.
    return inert(orjson.dumps({"version": VERSION, **document}).decode())


def change_document(change: Change) -> Obj:
    document: Obj = {"path": change.path, "op": change.op}
    if change.hidden:
        return document | {"hidden": True}
    if change.op != "add":
        document["before"] = thaw(change.before)
    if change.op != "remove":
        document["after"] = thaw(change.after)
    return document


class Diff(Immutable):
    """What `diff` returns. `changes` has a Change for each field, and `str()` gives their text, rendered once.

    When nothing differs, it is false in an `if`, and its text is "".
    """

    __slots__ = ("_text", "changes")
    changes: tuple[Change, ...]
    _text: str | None

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self._set(changes=tuple(changes), _text=None)

    def to_json(self) -> str:
        """The changes as JSON text, in the form that a plan's JSON has. Every value is in full, except secret ones."""
        return dumps({"changes": [change_document(change) for change in self.changes]})

    def __str__(self) -> str:
        if self._text is None:
            self._set(_text="\n".join([line for change in self.changes for line in change_lines(change)]))
        return self._text or ""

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
