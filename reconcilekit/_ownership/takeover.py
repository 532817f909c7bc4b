"""Moving ownership in managedFields.

A field that a create or an update wrote survives its removal from an apply, even under the same manager
name. So what an earlier manager owned must become ours before we can remove any of it.
"""

from typing import Any

from reconcilekit._diff.managed_fields import (
    FieldOwners,
    Members,
    entries_of,
    field_set,
    fields_of,
    is_our_apply,
    members,
)
from reconcilekit._objects.paths import Obj
from reconcilekit._ownership.intent import Intent

_KUBECTL = frozenset({"kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace"})
_CONTROL_PLANE = frozenset({"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"})
_NEVER_TAKEN = (("f:metadata", "f:finalizers"), ("f:metadata", "f:ownerReferences"), ("f:status",))


def repair_manager(manager: str) -> str:
    """The name under which we patch. An entry of that name means that a repair is half done."""
    return f"{manager}/repair"


def is_half_repaired(live: Obj, manager: str) -> bool:
    return any(entry.get("manager") == repair_manager(manager) for entry in entries_of(live))


def in_own_version(live: Obj) -> Obj:
    """An entry in a version that a CRD has dropped makes every apply fail."""
    entries = [entry | {"apiVersion": live["apiVersion"]} for entry in entries_of(live)]
    return live | {"metadata": live["metadata"] | {"managedFields": entries}}


def moved_ownership(live: Obj, intent: Intent, *, adopting: bool) -> Obj:
    """`live` as it would be with our predecessors' fields ours, and no update sharing a field with us.

    It is `live` itself when there is nothing to move.
    """
    manager = intent.set.manager
    ours: Members = set()
    others: list[tuple[Obj, Members]] = []
    for entry in entries_of(live):
        owned = members(fields_of(entry))
        if is_our_apply(entry, manager):
            ours |= owned
        else:
            others.append((entry, owned))
    had = len(ours)
    spared = _spared(intent)
    taken = []
    for entry, owned in others:
        if entry.get("manager") == repair_manager(manager):
            ours |= owned
        elif adopting and _is_predecessor(entry, live, intent):
            ours |= {path for path in owned if not any(path[: len(start)] == start for start in spared)}
            taken.append(entry)
    entries = []
    for entry, owned in others:
        # Two appliers may share a field on purpose. An update shares one only because it came first.
        yields = entry in taken or (entry.get("operation") == "Update" and not entry.get("subresource"))
        if not yields or owned.isdisjoint(ours):
            entries.append(entry)
        elif owned - ours:
            entries.append(entry | {"fieldsV1": field_set(owned - ours)})
    if len(ours) == had and entries == [entry for entry, _ in others]:
        return live
    our_entry = {"manager": manager, "operation": "Apply", "apiVersion": intent.desired.api_version}
    entries.append(our_entry | {"fieldsType": "FieldsV1", "fieldsV1": field_set(ours)})
    return live | {"metadata": live["metadata"] | {"managedFields": entries}}


def _spared(intent: Intent) -> tuple[tuple[str, ...], ...]:
    """Taking a restart stamp or a checksum out of a pod template would roll the pods."""
    if not intent.traits.pod:
        return (*_NEVER_TAKEN, *(tuple(f"f:{name}" for name in path) for path in intent.traits.grows))
    return (*_NEVER_TAKEN, (*(f"f:{name}" for name in intent.traits.pod), "f:metadata"))


def _is_predecessor(entry: Obj, live: Obj, intent: Intent) -> bool:
    """Whether this manager did our job before us: it has our name or kubectl's, or most of our fields."""
    if entry.get("subresource") or entry.get("manager") in _CONTROL_PLANE:
        return False
    if entry.get("manager") in (intent.set.manager, *_KUBECTL):
        return True
    counts = [
        _owned_count(intent.desired.body, FieldOwners(fields_of(other), ())) for other in entries_of(live)
    ]
    return 2 * _owned_count(intent.desired.body, FieldOwners(fields_of(entry), ())) > sum(counts)


def _owned_count(desired: Any, owners: FieldOwners) -> int:
    if not owners.ours:
        return int(owners.ours_whole)
    if isinstance(desired, dict):
        return sum(_owned_count(value, owners.field(key)) for key, value in desired.items())
    if isinstance(desired, list) and (fields := owners.key_fields()) is not None:
        return sum(map(_owned_count, desired, owners.items(desired, fields)))
    return 0
