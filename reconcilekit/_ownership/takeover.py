"""Which fields we take over from other managers.

A field that a create or an update wrote survives its removal from an apply, even under the same manager
name. So what an earlier manager owned must become ours before we can remove any of it.
"""

from functools import partial
from typing import Any

from reconcilekit._diff.managed_fields import FieldOwners, each_manager, has_manager, transferred
from reconcilekit._objects.paths import Obj, Path
from reconcilekit._ownership.intent import Intent

_KUBECTL = frozenset({"kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace"})
_CONTROL_PLANE = frozenset({"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"})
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
    return transferred(
        live,
        manager,
        intent.desired.api_version,
        alias=repair_manager(manager),
        is_predecessor=partial(_is_predecessor, intent, live) if adopting else None,
        spared=_spared(intent),
    )


def _spared(intent: Intent) -> tuple[Path, ...]:
    """Taking a restart stamp or a checksum out of a pod template would roll the pods."""
    pod = intent.kind_info.pod
    return (*_NEVER_TAKEN, *([(*pod, "metadata")] if pod else intent.kind_info.grows))


def _is_predecessor(intent: Intent, live: Obj, manager: str, owned: FieldOwners) -> bool:
    """Whether this manager did our job before us: it has our name or kubectl's, or most of our fields."""
    if manager in _CONTROL_PLANE:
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
