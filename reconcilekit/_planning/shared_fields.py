"""Fields that we share with others: those that we leave to them, and lists that they append to."""

from typing import Any

import orjson

from reconcilekit._objects.paths import ABSENT, Obj, Path, format_path, locate, lookup, slots
from reconcilekit._objects.plain import canonical, clone
from reconcilekit._planning.lists import display_key, pair_items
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
    """A record of our entries, which later tells one that we dropped from one that the platform added."""
    entries = {format_path(path): found for path in paths if (found := lookup(body, path, None))}
    return canonical(entries).decode() if entries else None


def keep_appended(body: Obj, live: Obj, paths: tuple[Path, ...]) -> Obj:
    """`body`, with the entries that others added to these lists."""
    for path in paths:
        present, wanted = lookup(live, path), lookup(body, path, [])
        earlier = _earlier_entries(live, path)
        is_ours = wanted or earlier or lookup(body, path) is not ABSENT
        if not is_ours or not isinstance(present, list) or not isinstance(wanted, list):
            continue
        theirs = [item for item in present if not any(contains(item, ours) for ours in (*wanted, *earlier))]
        if not theirs:
            continue
        has_all_ours = len(present) == len(theirs) + len(wanted) and all(
            any(contains(item, ours) for item in present) for ours in wanted
        )
        body = clone(body)
        parents: list[Any] = (
            [container[slot] for container, slot in locate(body, path[:-1])] if path[:-1] else [body]
        )
        for parent in parents:
            parent[path[-1]] = present if has_all_ours else wanted + theirs
    return body


def _earlier_entries(live: Obj, path: Path) -> list[Any]:
    try:
        entries = orjson.loads(annotation(live, ENTRIES_ANNOTATION) or "{}")[format_path(path)]
    except (ValueError, KeyError, TypeError):
        return []
    return entries if isinstance(entries, list) else []
