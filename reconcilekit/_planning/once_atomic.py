"""Removing from a list or a map that was atomic when we last applied it.

When a CRD makes such a value granular, the server goes on listing us as the owner of the whole and of nothing
in it, so an apply removes nothing from it. Only a dry run shows what the schema says today.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from reconcilekit._objects.paths import ABSENT, Obj, Path, lookup
from reconcilekit._planning.lists import item_key, pair_items
from reconcilekit._planning.ownership import Owners
from reconcilekit._planning.sifting import contains


def shrunk_wholes(live: Any, merged: Any, owners: Owners, path: Path = ()) -> Iterator[Path]:
    """The values that we own whole, and from which `merged` takes something away."""
    if merged is live or merged is ABSENT or owners.ours is None:
        return
    if owners.ours_whole:
        # A `spec` that is owned whole was applied empty, and admission may have filled it.
        if (len(path) > 1 or isinstance(live, list)) and _loses(live, merged):
            yield path
    elif isinstance(live, dict) and isinstance(merged, dict):
        for key, value in live.items():
            yield from shrunk_wholes(value, merged.get(key, ABSENT), owners.field(key), (*path, key))
    elif isinstance(live, list) and isinstance(merged, list) and (fields := owners.key_fields()):
        pairs = pair_items(live, merged, fields)
        for item, match, item_owners in zip(live, pairs, owners.items(live, fields), strict=True):
            if match is not None:
                yield from shrunk_wholes(item, merged[match], item_owners, (*path, item_key(item, fields)))


def _loses(live: Any, merged: Any) -> bool:
    if isinstance(live, dict) and isinstance(merged, dict):
        return any(key not in merged or _loses(value, merged[key]) for key, value in live.items())
    # Any field of an item may have become its key, so a changed item may be a removed one.
    return isinstance(live, list) and isinstance(merged, list) and not contains(merged[: len(live)], live)


def are_replaced(paths: Sequence[Path], body: Obj, applied: Obj, manager: str) -> bool:
    """Whether the apply of `body` that gave `applied` replaced each of these values whole."""
    owners = Owners.of(applied, manager)
    return all(
        not lookup(applied, path, None) or (lookup(body, path, None) and _at(owners, path).ours_whole)
        for path in paths
    )


def _at(owners: Owners, path: Path) -> Owners:
    for segment in path:
        if isinstance(segment, tuple):
            [owners] = owners.items([dict(segment)], owners.key_fields() or ())
        else:
            owners = owners.field(str(segment))
    return owners
