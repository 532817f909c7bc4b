"""What must survive a recreate: all that an update would have kept of the old object.

A remnant is the old object cut down to that: the fields that we leave to others, and those that other managers
added, with their entries in `managedFields`. It holds none of the values that we state, which may be secret.
"""

from collections.abc import Sequence
from typing import Any

from reconcilekit._diff.compare import display_key, pair_items
from reconcilekit._diff.managed_fields import NOBODY, FieldOwners, with_other_entries
from reconcilekit._objects.paths import ABSENT, Obj, Path, dig, slots
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.takeover import CONTROL_PLANE, repair_manager, without
from reconcilekit._ownership.verdict import judge
from reconcilekit._sets import marks

# These belong to the life of the old object, and so does what the control plane wrote on it.
_NOT_INHERITED: tuple[Path, ...] = (("status",), ("metadata", "finalizers"))
_ENTRIES = ("metadata", "annotations", marks.ENTRIES_ANNOTATION)
ADOPTS = "adopts"  # in the remnant of a StatefulSet whose pods are orphaned: which ordinals they have
ALLOCATED = "allocated"  # in the remnant of a Service: its node ports
_EXTRA_REPLICAS = "extra-replicas"  # in place of the digest, so that the object does not look settled


def remnant_of(intent: Intent, live: Obj) -> Obj:
    manager, verdict = intent.set.manager, judge(intent, live, adopt=True)
    old = without(verdict.base, verdict.evictions) if verdict else live
    old = with_other_entries(without(old, _NOT_INHERITED), manager, {*CONTROL_PLANE, repair_manager(manager)})
    paths = (*intent.kept_by_recreate, *intent.kind_info.appended, _ENTRIES)
    kept = _cut(old, FieldOwners.of(old, manager), paths)
    kept = {} if kept is ABSENT else kept
    identity = {name: old["metadata"][name] for name in ("uid", "managedFields")}
    remnant: Obj = kept | {"metadata": kept.get("metadata", {}) | identity}
    if intent.kind_info.allocated and (allocated := intent.kind_info.allocated(live)):
        remnant[ALLOCATED] = allocated
    choose = intent.kind_info.propagation
    if choose and choose(live, intent.for_recreation(remnant)) == "Orphan":
        replicas = max(live["spec"].get("replicas", 1), dig(live, "status", "replicas") or 0)
        remnant[ADOPTS] = {"start": dig(live, "spec", "ordinals", "start") or 0, "replicas": replicas}
    return remnant


def replacement(intent: Intent, remnant: Obj) -> Obj:
    """The body that creates the new object."""
    body: Obj = _with_theirs(intent.for_recreation(remnant), remnant, FieldOwners.of(remnant, None))
    if ALLOCATED in remnant and intent.kind_info.with_allocated:
        body = intent.kind_info.with_allocated(body, remnant[ALLOCATED])
    return _with_room_for(remnant[ADOPTS], intent, body) if ADOPTS in remnant else body


def has_extra_replicas(live: Obj) -> bool:
    """Whether a StatefulSet was created for the pods that it adopts, and a later pass must scale it as desired."""
    return marks.annotation(live, marks.DIGEST_ANNOTATION) == _EXTRA_REPLICAS


def _with_room_for(pods: Obj, intent: Intent, body: Obj) -> Obj:
    """A new StatefulSet at once removes the pods outside its ordinals, and under `whenScaled: Delete` their claims."""
    spec, metadata = dict(body["spec"]), body["metadata"]
    start, replicas = dig(spec, "ordinals", "start") or 0, spec.get("replicas", 1)
    if not (pods["replicas"] and isinstance(start, int) and isinstance(replicas, int)):
        return body
    has_room = start <= pods["start"] and pods["start"] + pods["replicas"] <= start + replicas
    if has_room or (start == pods["start"] and "replicas" not in intent.body["spec"]):  # others scale it
        return body
    spec["replicas"] = pods["replicas"]
    if start != pods["start"]:
        spec["ordinals"] = {"start": pods["start"]}
    annotations = metadata["annotations"] | {marks.DIGEST_ANNOTATION: _EXTRA_REPLICAS}
    return body | {"metadata": metadata | {"annotations": annotations}, "spec": spec}


def _cut(value: Any, owners: FieldOwners, paths: Sequence[Path]) -> Any:
    """The parts of `value` that others own or that `paths` select. A list keeps the key of every item."""
    if () in paths or (owners.theirs_whole and not owners.ours):
        return value
    if not (paths or owners.others):
        return ABSENT

    def part(slot: Any, inner: FieldOwners) -> Any:
        return _cut(value[slot], inner, [path[1:] for path in paths if slot in slots(value, path[0])])

    if isinstance(value, dict):
        parts = {key: kept for key in value if (kept := part(key, owners.field(key))) is not ABSENT}
        return parts or ({} if owners.theirs_itself else ABSENT)
    if not isinstance(value, list):
        return ABSENT
    keyed = owners.key_fields()
    inner = [NOBODY] * len(value) if keyed is None else owners.items(value, keyed)
    items = [part(index, each) for index, each in enumerate(inner)]
    if all(item is ABSENT for item in items):
        return ABSENT
    # A path may pick items by another field than the list's key.
    picked = [name for path in paths if isinstance(path[0], tuple) for name, _ in path[0]]
    names = (*(keyed or display_key((), value) or ()), *picked)
    return [
        {name: whole[name] for name in names if name in whole} | ({} if item is ABSENT else item)
        if isinstance(whole, dict)
        else whole
        for whole, item in zip(value, items, strict=True)
    ]


def _with_theirs(body: Any, old: Any, owners: FieldOwners) -> Any:
    """`body`, with what others own in `old` and it does not state. Their list items keep their places."""
    if not owners.others:
        return body
    if owners.theirs_whole and not any(node for _, node in owners.others):
        return old if body is ABSENT else body
    if isinstance(old, dict) and (body is ABSENT or isinstance(body, dict)):
        stated = {} if body is ABSENT else body
        parts = {key: _with_theirs(stated.get(key, ABSENT), old[key], owners.field(key)) for key in old}
        merged = stated | {key: part for key, part in parts.items() if part is not ABSENT}
        return merged or body
    fields = owners.key_fields()
    if fields is None or not isinstance(old, list) or not (body is ABSENT or isinstance(body, list)):
        return body
    ours = [] if body is ABSENT else list(body)
    before: list[list[Any]] = [[] for _ in range(len(ours) + 1)]  # theirs, by the item of ours that follows
    place = 0
    for item, match, inner in zip(old, pair_items(old, ours, fields), owners.items(old, fields), strict=True):
        if match is not None:
            ours[match], place = _with_theirs(ours[match], item, inner), match + 1
        elif inner.theirs_itself:
            before[place].append(item)
    items = [item for index, theirs in enumerate(before) for item in (*theirs, *ours[index : index + 1])]
    return items or body
