"""Fields that we share with others: those that we leave to them, and lists that they append to."""

from collections.abc import Iterator
from typing import Any

import orjson

from reconcilekit._objects.paths import ABSENT, EVERY, Obj, Path, Segment, format_path, lookup, slots
from reconcilekit._objects.plain import canonical
from reconcilekit._planning.lists import display_key, item_key, pair_items
from reconcilekit._planning.marks import ENTRIES_ANNOTATION, annotation
from reconcilekit._planning.ownership import NOBODY, Owners
from reconcilekit._planning.sifting import contains


def carry(body: Any, live: Any, owners: Owners, path: Path, atomic: bool = False) -> Any:
    """`body`, with the live values at `path` that an apply without them would remove.

    Those are the ones that we still own, and all inside a value that is replaced whole. `body` is not
    changed, and is itself the result when there is nothing to carry.
    """
    if not path:
        return live if body is ABSENT and (atomic or owners.ours is not None) else _both(body, live, owners)
    atomic = atomic or owners.theirs_whole or (owners.ours_whole and not owners.others)
    if isinstance(live, dict) and (body is ABSENT or isinstance(body, dict)):
        stated = {} if body is ABSENT else body
        carried = {
            key: value
            for key in slots(live, path[0])
            if (value := carry(stated.get(key, ABSENT), live[key], owners.field(key), path[1:], atomic))
            is not stated.get(key, ABSENT)
        }
        return stated | carried if carried else body
    if isinstance(live, list) and isinstance(body, list):
        return _carry_items(body, live, owners, path, atomic)
    return body


def _both(body: Any, live: Any, owners: Owners) -> Any:
    """Where the body still has something, as our own marks among ignored annotations, it wins."""
    if not isinstance(body, dict) or not isinstance(live, dict):
        return body
    ours = {
        key: value for key, value in live.items() if key not in body and owners.field(key).ours is not None
    }
    return ours | body if ours else body


def _carry_items(body: list[Any], live: list[Any], owners: Owners, path: Path, atomic: bool) -> list[Any]:
    fields = owners.key_fields() or display_key((), body, live)
    pairs = pair_items(body, live, fields) if fields else range(len(body))
    stated_at = {match: index for index, match in enumerate(pairs)}
    live_owners = owners.items(live, fields) if fields else [NOBODY] * len(live)
    items = list(body)
    for slot in slots(live, path[0]):
        if slot in stated_at:
            index = stated_at[slot]
            items[index] = carry(body[index], live[slot], live_owners[slot], path[1:], atomic)
        elif len(path) == 1 and (atomic or live_owners[slot].ours is not None):
            items.append(live[slot])
    unchanged = len(items) == len(body) and all(new is old for new, old in zip(items, body, strict=True))
    return body if unchanged else items


def our_entries(body: Obj, paths: tuple[Path, ...]) -> str | None:
    """A record of our entries, which later tells one that we dropped from one that the platform added.

    A path with `[*]` records the first item's list. An item whose list differs is recorded under its own path.
    """
    entries = {}
    for path in paths:
        if usual := lookup(body, path, None):
            entries[format_path(path)] = usual
        if EVERY in path:
            entries |= {
                format_path(place): found or []
                for place, found in _stated_lists(body, path, ())
                if (found or []) != (usual or [])
            }
    return canonical(entries).decode() if entries else None


def _stated_lists(value: Any, rest: Path, place: Path) -> Iterator[tuple[Path, Any]]:
    if EVERY not in rest:
        yield (*place, *rest), lookup(value, rest, None)
        return
    for slot in slots(value, rest[0]):
        yield from _stated_lists(value[slot], rest[1:], _step(place, rest[0], value, slot))


def _step(place: Path, segment: Segment, container: Any, slot: Any) -> Path:
    """`place` one level further down, with `[*]` replaced by what names the item."""
    if segment is not EVERY:
        return (*place, segment)
    fields = display_key(place, container) if isinstance(container, list) else None
    return (*place, item_key(container[slot], fields) if fields else slot)


def keep_appended(body: Obj, live: Obj, paths: tuple[Path, ...]) -> Obj:
    """`body`, with the entries that others added to these lists. It is `body` itself if there are none."""
    for path in paths:
        owners = Owners.of(live, None)
        # Without managedFields, anything might be replaced whole.
        body = _Appended(live, path).keep(body, live, owners, path, (), replaced=not owners.others)
    return body


class _Appended:
    """Walks the body and the live object side by side, down to the lists that one path selects."""

    def __init__(self, live: Obj, path: Path) -> None:
        self._path = path
        try:
            record = orjson.loads(annotation(live, ENTRIES_ANNOTATION) or "{}")
        except ValueError:
            record = {}
        self._record: Obj = record if isinstance(record, dict) else {}

    def keep(self, body: Any, live: Any, owners: Owners, rest: Path, place: Path, *, replaced: bool) -> Any:
        """`replaced` says that we state an atomic value around this one, so an apply would drop the list."""
        if not rest:
            return self._merged(body, live, place, replaced) if isinstance(live, list) else body
        replaced = replaced or (body is not ABSENT and owners.theirs_whole)
        if isinstance(live, dict) and (body is ABSENT or isinstance(body, dict)):
            pairs = [(key, key, owners.field(key)) for key in slots(live, rest[0])]
        elif isinstance(live, list) and isinstance(body, list):
            pairs = _paired_items(body, live, owners, rest, place)
        else:
            return body
        kept = body
        for ours, theirs, inner in pairs:
            stated = lookup(body, (ours,))
            below = _step(place, rest[0], live, theirs)
            value = self.keep(stated, live[theirs], inner, rest[1:], below, replaced=replaced)
            if value is not stated:
                kept = {} if kept is ABSENT else kept.copy() if kept is body else kept
                kept[ours] = value
        return kept

    def _merged(self, stated: Any, present: list[Any], place: Path, replaced: bool) -> Any:
        recorded = self._record.get(format_path(place), self._record.get(format_path(self._path)))
        earlier = recorded if isinstance(recorded, list) else []
        wanted = [] if stated is ABSENT else stated
        if not isinstance(wanted, list) or (stated is ABSENT and not earlier and not replaced):
            return stated
        theirs = [item for item in present if not any(contains(item, ours) for ours in (*wanted, *earlier))]
        if not theirs:
            return stated
        has_all_ours = len(present) == len(theirs) + len(wanted) and all(
            any(contains(item, ours) for item in present) for ours in wanted
        )
        return present if has_all_ours else wanted + theirs


def _paired_items(
    body: list[Any], live: list[Any], owners: Owners, rest: Path, place: Path
) -> list[tuple[Any, Any, Owners]]:
    """For each item that `rest` starts with: its index in the body, its index in `live`, and its owners."""
    fields = owners.key_fields() or display_key(place, body, live)
    matches = pair_items(body, live, fields) if fields else _pair_unnamed(body, live, rest[1:])
    live_owners = owners.items(live, fields) if fields else [NOBODY] * len(live)
    return [
        (index, match, live_owners[match])
        for index in slots(body, rest[0])
        if (match := matches[index]) is not None
    ]


def _pair_unnamed(body: list[Any], live: list[Any], inner: Path) -> list[int | None]:
    """Pair the items that agree in their other fields first, then the rest in order."""
    free = list(range(len(live)))
    pairs: list[int | None] = []
    for item in body:
        outside = {key: item[key] for key in item if (key,) != inner[:1]} if isinstance(item, dict) else item
        match = next((index for index in free if contains(live[index], outside)), None)
        if match is not None:
            free.remove(match)
        pairs.append(match)
    rest = iter(free)
    return [next(rest, None) if match is None else match for match in pairs]
