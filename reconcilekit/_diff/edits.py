"""The difference between two plain values, in an order that depends on their content alone."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from reconcilekit._diff.equality import identical, same_scalar
from reconcilekit._diff.lists import Fields, display_key, in_order, item_key, pair_items
from reconcilekit._objects.paths import ABSENT, Path
from reconcilekit._objects.plain import canonical_items

# Up to this length, a list of scalars reads best as a whole.
_SHORT_LIST = 8
_SHOWN_OF_SECRET = ("apiVersion", "kind", "type", "immutable")
_SHOWN_METADATA = ("name", "namespace", "labels", "ownerReferences", "finalizers", "uid", "resourceVersion")


class Edit(NamedTuple):
    """One field's change. It holds the real values, so it is never shown: see `changes.py`."""

    path: Path
    before: Any
    after: Any
    reorder: bool = False
    hidden: bool = False


def find_edits(before: Any, after: Any, path: Path = ()) -> list[Edit]:
    edits: list[Edit] = []
    _compare(before, after, path, edits)
    return edits


def _compare(before: Any, after: Any, path: Path, edits: list[Edit]) -> None:
    if identical(before, after):
        return
    if type(before) is dict and type(after) is dict:
        _compare_maps(before, after, path, edits)
    elif type(before) is list and type(after) is list:
        if fields := display_key(path, before, after):
            _compare_keyed(before, after, fields, path, edits)
        else:
            _compare_sequences(before, after, path, edits)
    elif not same_scalar(before, after, path):
        edits.append(Edit(path, before, after))


def _compare_maps(before: dict[str, Any], after: dict[str, Any], path: Path, edits: list[Edit]) -> None:
    start = len(edits)
    touched = [key for key, old in before.items() if after.get(key, ABSENT) is not old]
    for key in sorted([*touched, *(after.keys() - before.keys())]):
        _compare(before.get(key, ABSENT), after.get(key, ABSENT), (*path, key), edits)
    if is_secret(before) or is_secret(after):
        edits[start:] = hide_secret(edits[start:], len(path))


def _compare_keyed(
    before: list[Any], after: list[Any], fields: Fields, path: Path, edits: list[Edit]
) -> None:
    pairs = pair_items(after, before, fields)
    paired = set(pairs)
    if not in_order(pairs):
        kept = [index for index in pairs if index is not None]
        old, new = ([before[index][fields[0]] for index in order] for order in (sorted(kept), kept))
        edits.append(Edit(path, old, new, reorder=True))
    for index, item in enumerate(before):
        if index not in paired:
            edits.append(Edit((*path, item_key(item, fields)), item, ABSENT))
    for item, match in zip(after, pairs, strict=True):
        previous = ABSENT if match is None else before[match]
        if not identical(previous, item):
            _compare(previous, item, (*path, item_key(item, fields)), edits)


def _compare_sequences(before: list[Any], after: list[Any], path: Path, edits: list[Edit]) -> None:
    """Align the lists in one pass, so that an insertion does not read as a change to all that follows."""
    is_short = max(len(before), len(after)) <= _SHORT_LIST
    if is_short and not any(isinstance(item, dict | list) for item in (*before, *after)):
        if len(before) != len(after) or not all(map(same_scalar, before, after, [()] * len(after))):
            edits.append(Edit(path, before, after))
        return
    old, new = canonical_items(before), canonical_items(after)
    in_old, in_new = set(old), set(new)
    i = j = 0
    while i < len(old) or j < len(new):
        if j == len(new) or (i < len(old) and old[i] not in in_new and new[j] in in_old):
            edits.append(Edit((*path, i), before[i], ABSENT))
            i += 1
        elif i == len(old) or (new[j] not in in_old and old[i] in in_new):
            edits.append(Edit((*path, j), ABSENT, after[j]))
            j += 1
        else:
            if old[i] != new[j]:
                _compare(before[i], after[j], (*path, j), edits)
            i, j = i + 1, j + 1


def key_by_key(edit: Edit) -> list[Edit]:
    """An edit that adds or removes a whole map, as one edit for each key. Empty for any other."""
    if edit.before is ABSENT and isinstance(edit.after, dict):
        return find_edits({}, edit.after, edit.path)
    if edit.after is ABSENT and isinstance(edit.before, dict):
        return find_edits(edit.before, {}, edit.path)
    return []


def is_secret(value: dict[str, Any]) -> bool:
    """Whether this map is a Secret, and not just a reference to one."""
    return value.get("kind") == "Secret" and ("metadata" in value or "data" in value or "stringData" in value)


def is_shown_of_secret(path: Path) -> bool:
    """Whether a Secret's field may be shown. Annotations may not: kubectl and kopf copy the object there."""
    return path[0] in _SHOWN_OF_SECRET or (
        len(path) > 1 and path[0] == "metadata" and path[1] in _SHOWN_METADATA
    )


def hide_secret(edits: list[Edit], depth: int = 0) -> Iterator[Edit]:
    """Mark the edits that hold values of the Secret that stands `depth` segments down their paths."""
    for edit in edits:
        inside = edit.path[depth:]
        if len(inside) < 3 and (parts := key_by_key(edit)):
            yield from hide_secret(parts, depth)
        else:
            yield edit._replace(hidden=edit.hidden or not is_shown_of_secret(inside))
