"""What a live StatefulSet says of its roll. With the policy `roll`, it is not ready while a pod is outdated."""

from reconcilekit._kinds.readiness import Readiness
from reconcilekit._objects.paths import Obj, dig

ROLL_ANNOTATION = "reconcilekit/roll"


def is_on_delete(workload: Obj) -> bool:
    return bool(dig(workload, "spec", "updateStrategy", "type") == "OnDelete")


def is_rolled(workload: Obj) -> bool:
    setting = dig(workload, "metadata", "annotations", ROLL_ANNOTATION)
    return setting is not None and str(setting).strip().lower() == "true" and is_on_delete(workload)


def is_seen(workload: Obj) -> bool:
    """By its controller. Until then, the status speaks of an earlier template."""
    seen = dig(workload, "status", "observedGeneration")
    return isinstance(seen, int) and seen >= workload["metadata"].get("generation", 0)


def has_outdated_pods(workload: Obj) -> bool:
    """Or pods that are terminating, which its controller does not count as updated either."""
    status = workload.get("status") or {}
    return is_seen(workload) and status.get("updatedReplicas", 0) < status.get("replicas", 0)


def counting_outdated(workload: Obj, otherwise: Readiness) -> Readiness:
    """The reason has both counts, because a set hears of a change to it, and either count may let a roll go on."""
    if not (is_rolled(workload) and has_outdated_pods(workload)):
        return otherwise
    status = workload["status"]
    updated = f"{status.get('updatedReplicas', 0)} of {status['replicas']} pods are updated"
    return Readiness(False, updated if otherwise else f"{otherwise.reason}, and {updated}", otherwise.failed)
