"""What an apply alone cannot remove: the fields that we take over from other managers, and leftovers.

A field that a create or an update wrote survives its removal from an apply, even under the same manager
name. So what an earlier manager owned must become ours before we can remove any of it.

Only a patch can remove or change leftovers. They are other managers' fields and old defaults, which may make
the server reject the apply, and the parts of a value that was once atomic.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from reconcilekit._diff.compare import contains, item_key, pair_items
from reconcilekit._diff.managed_fields import FieldOwners, each_manager, given_away, has_manager, transferred
from reconcilekit._kinds.stored import is_unset
from reconcilekit._objects.paths import ABSENT, Obj, Path, dig, lookup, remove
from reconcilekit._objects.plain import clone
from reconcilekit._ownership.intent import Intent

_KUBECTL = frozenset({"kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace"})
CONTROL_PLANE = frozenset({"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"})
_NEVER_TAKEN = (("metadata", "finalizers"), ("metadata", "ownerReferences"), ("status",))


def repair_manager(manager: str) -> str:
    """The name under which we patch. An entry of that name means that a repair is half done."""
    return f"{manager}/repair"


def is_half_repaired(live: Obj, manager: str) -> bool:
    return has_manager(live, repair_manager(manager))


def moved_ownership(live: Obj, intent: Intent, *, adopting: bool) -> Obj:
    """`live` as it would be with our predecessors' fields ours, and no update sharing a field with us.

    It is `live` itself when there is nothing to move.
    """
    manager = intent.set.manager
    pod = intent.kind_info.pod
    # Taking a restart stamp or a checksum out of a pod template would roll the pods.
    spared = (*_NEVER_TAKEN, *([(*pod, "metadata")] if pod else intent.kind_info.grows))
    is_predecessor = partial(_is_predecessor, intent, live) if adopting else None
    version, alias = intent.desired.api_version, repair_manager(manager)
    moved = transferred(live, manager, version, alias=alias, is_predecessor=is_predecessor, spared=spared)
    # Settings that we do not state are leftovers. Data that we do not state may be the only copy.
    found = [
        (name, key)
        for name in (intent.kind_info.data if adopting else ())
        for key in live.get(name) or ()
        if not any(key in (intent.body.get(each) or ()) for each in intent.kind_info.data)
    ]
    return given_away(moved, manager, f"{manager}/adopted", found) if found else moved


def _is_predecessor(intent: Intent, live: Obj, manager: str, owned: FieldOwners) -> bool:
    """Whether this manager did our job before us: it has our name or kubectl's, or most of our fields."""
    if manager in CONTROL_PLANE:
        return False
    if manager in (intent.set.manager, *_KUBECTL):
        return True
    body = intent.desired.body
    return 2 * _owned_count(body, owned) > sum(_owned_count(body, each) for each in each_manager(live))


def _owned_count(desired: Any, owners: FieldOwners) -> int:
    if not owners.ours:
        return int(owners.ours_whole)
    if isinstance(desired, dict):
        return sum(_owned_count(value, owners.field(key)) for key, value in desired.items())
    if isinstance(desired, list) and (fields := owners.key_fields()) is not None:
        return sum(map(_owned_count, desired, owners.items(desired, fields)))
    return 0


# From the field that the server names to the whole that it is part of: env[0].value, env[0], the container.
_WIDENINGS = 3


def leftovers(merged: Any, desired: Any, owners: FieldOwners, path: Path = ()) -> Iterator[Path]:
    """The outermost places in `merged` of which `desired` says nothing."""
    if isinstance(merged, dict) and isinstance(desired, dict):
        for key in sorted(merged):
            if key not in desired:
                yield from [(*path, key)] if path else _each_within(merged[key], key)
            elif path or key != "metadata":
                yield from leftovers(merged[key], desired[key], owners.field(key), (*path, key))
    elif isinstance(merged, list) and isinstance(desired, list) and (fields := owners.key_fields()):
        wanted_at = dict(zip(pair_items(desired, merged, fields), desired, strict=True))
        for index, (item, item_owners) in enumerate(zip(merged, owners.items(merged, fields), strict=True)):
            place = (*path, item_key(item, fields))
            yield from (
                leftovers(item, wanted_at[index], item_owners, place) if index in wanted_at else [place]
            )


def _each_within(value: Any, key: str) -> list[Path]:
    if key == "status":
        return []
    return [(key, name) for name in sorted(value)] if isinstance(value, dict) else [(key,)]


def suspects(candidates: Sequence[Path], blamed: Sequence[tuple[str, ...]]) -> Iterator[list[Path]]:
    """Ever wider selections around the fields that an error names.

    Indexes are left aside: they count in the server's merged list, which we never see.
    """
    tried = 0
    for cut in range(_WIDENINGS):
        near = [scope[: max(len(scope) - cut, 1)] for scope in blamed]
        selection = [path for path in candidates if any(_overlaps(path, scope) for scope in near)]
        if len(selection) > tried:
            tried = len(selection)
            yield selection


def _overlaps(path: Path, scope: tuple[str, ...]) -> bool:
    names = (segment for segment in path if isinstance(segment, str))
    return all(one == other for one, other in zip(names, scope, strict=False))


def fewest(
    paths: list[Path], suffices: Callable[[list[Path]], bool], anyway: Sequence[Path] = ()
) -> list[Path]:
    """Narrow down, by halving, what must go. It is known that all of `paths` is enough."""
    if len(paths) == 1:
        return paths
    first, second = paths[: len(paths) // 2], paths[len(paths) // 2 :]
    for half in (first, second):
        if suffices([*anyway, *half]):
            return fewest(half, suffices, anyway)
    of_first = fewest(first, suffices, [*anyway, *second])
    return of_first + fewest(second, suffices, [*anyway, *of_first])


def with_fresh_defaults(intent: Intent, merged: Obj, live: Obj, owners: FieldOwners) -> Obj:
    """`merged`, with the defaults that a create would give it in place of those that an update would keep."""

    def is_default(name: str) -> bool:
        is_stated = dig(intent.body, "spec", name) or owners.field("spec").field(name).others
        return not (is_stated or ("spec", name) in intent.desired.left_to_others)

    return intent.kind_info.redefault(merged, live, is_default) if intent.kind_info.redefault else merged


def empties_ours(intent: Intent, desired: Any, owners: FieldOwners, path: Path = ()) -> bool:
    """Whether we now state as empty a map or list that we had filled. An apply would remove it altogether."""
    if not owners.ours or not isinstance(desired, dict | list):
        return False
    if not desired:
        return not (intent.kind_info.built_in and is_unset(intent.ref.kind, path, desired))
    if isinstance(desired, dict):
        return any(
            empties_ours(intent, item, owners.field(key), (*path, key)) for key, item in desired.items()
        )
    items = zip(desired, owners.items(desired, owners.key_fields() or ()), strict=True)
    return any(empties_ours(intent, item, here, (*path, index)) for index, (item, here) in enumerate(items))


def without(obj: Obj, paths: Sequence[Path]) -> Obj:
    obj = clone(obj)
    for path in reversed(paths):  # so that an index still means what it did
        remove(obj, path)
    return obj


# Removing from a list or a map that was atomic when we last applied it.
#
# When a CRD makes such a value granular, the server goes on listing us as the owner of the whole and of nothing
# in it, so an apply removes nothing from it. Only a dry run shows what the schema says today.


def shrunk_wholes(live: Any, merged: Any, owners: FieldOwners, path: Path = ()) -> Iterator[Path]:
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
    owners = FieldOwners.of(applied, manager)
    return all(
        not lookup(applied, path, None) or (lookup(body, path, None) and owners.at(path).ours_whole)
        for path in paths
    )
