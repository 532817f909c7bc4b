"""Whether a live object does its job yet.

Stricter than kstatus: a failed Pod, a running Job, a LoadBalancer with no address and a custom resource
whose controller has said nothing are not ready.
"""

from dataclasses import dataclass
from typing import Any

from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.text import clip, inert


@dataclass(frozen=True, slots=True)
class Readiness:
    """`failed` means that waiting will not help. True in an `if` when ready."""

    ready: bool
    reason: str = ""
    failed: bool = False

    def __bool__(self) -> bool:
        return self.ready


READY = Readiness(True)
_UNSEEN = Readiness(False, "its controller has not seen this generation")
_NO_STATUS = Readiness(False, "its controller has reported no status")


def _conditions(obj: Obj) -> dict[Any, Obj]:
    return {str(item.get("type")): item for item in maps_in(dig(obj, "status", "conditions"))}


def _is_true(condition: Obj | None) -> bool:
    return condition is not None and condition.get("status") in ("True", True)


def _because(source: Obj, fallback: str, *, failed: bool = False) -> Readiness:
    words = ": ".join(str(source[name]) for name in ("reason", "message") if source.get(name))
    return Readiness(False, clip(inert(clip(words, 200)), 200) or fallback, failed)


def _is_behind(obj: Obj, report: Any, *, required: bool) -> bool:
    seen = dig(report, "observedGeneration")
    if not isinstance(seen, int):
        return required
    return bool(seen < obj["metadata"].get("generation", 0))


def _counted(obj: Obj, wanted: int, **counts: str) -> Readiness:
    if _is_behind(obj, obj.get("status"), required=True):
        return _UNSEEN
    for word, field in counts.items():
        if (count := obj["status"].get(field, 0)) < wanted:
            return Readiness(False, f"{count} of {wanted} pods are {word}")
    if (surplus := obj["status"].get("replicas", 0) - wanted) > 0:
        return Readiness(False, f"{surplus} old pods are still there")
    return READY


def deployment(obj: Obj) -> Readiness:
    progress = _conditions(obj).get("Progressing", {})
    if progress.get("reason") == "ProgressDeadlineExceeded" and not _is_behind(
        obj, obj["status"], required=True
    ):
        return _because(progress, "", failed=True)
    return _counted(
        obj, obj["spec"].get("replicas", 1), updated="updatedReplicas", available="availableReplicas"
    )


def replica_set(obj: Obj) -> Readiness:
    return _counted(obj, obj["spec"].get("replicas", 1), available="availableReplicas")


def stateful_set(obj: Obj) -> Readiness:
    replicas = obj["spec"].get("replicas", 1)
    readiness = _counted(obj, replicas, ready="readyReplicas", available="availableReplicas")
    if not readiness or dig(obj, "spec", "updateStrategy", "type") == "OnDelete":
        return readiness
    to_update = replicas - (dig(obj, "spec", "updateStrategy", "rollingUpdate", "partition") or 0)
    updated = obj["status"].get("updatedReplicas", 0)
    return READY if updated >= to_update else Readiness(False, f"{updated} of {to_update} pods are updated")


def daemon_set(obj: Obj) -> Readiness:
    wanted = dig(obj, "status", "desiredNumberScheduled") or 0
    if dig(obj, "spec", "updateStrategy", "type") == "OnDelete":
        return _counted(obj, wanted, available="numberAvailable")
    return _counted(obj, wanted, updated="updatedNumberScheduled", available="numberAvailable")


def pod(obj: Obj) -> Readiness:
    status, conditions = obj.get("status") or {}, _conditions(obj)
    if status.get("phase") == "Failed":
        return _because(status, "the pod failed", failed=True)
    if status.get("phase") == "Succeeded" or _is_true(conditions.get("Ready")):
        return READY
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if waiting := dig(container, "state", "waiting"):
            return _because(waiting, "a container is waiting")
    return _because(
        conditions.get("PodScheduled", {}), f"the pod is {status.get('phase', 'Pending')}, and not ready"
    )


def job(obj: Obj) -> Readiness:
    conditions = _conditions(obj)
    if _is_true(conditions.get("Failed")):
        return _because(conditions["Failed"], "the Job failed", failed=True)
    return READY if _is_true(conditions.get("Complete")) else Readiness(False, "the Job has not completed")


def claim(obj: Obj) -> Readiness:
    phase = dig(obj, "status", "phase") or "Pending"
    return READY if phase == "Bound" else Readiness(False, f"the claim is {phase}", failed=phase == "Lost")


def service(obj: Obj) -> Readiness:
    if dig(obj, "spec", "type") == "LoadBalancer" and not dig(obj, "status", "loadBalancer", "ingress"):
        return Readiness(False, "the load balancer has no address")
    return READY


def disruption_budget(obj: Obj) -> Readiness:
    return _UNSEEN if _is_behind(obj, obj.get("status"), required=True) else READY


def definition(obj: Obj) -> Readiness:
    conditions = _conditions(obj)
    if "NamesAccepted" in conditions and not _is_true(conditions["NamesAccepted"]):
        return _because(conditions["NamesAccepted"], "its names were not accepted", failed=True)
    return READY if _is_true(conditions.get("Established")) else Readiness(False, "it is not established")


def by_conditions(obj: Obj, *, expects_status: bool = True) -> Readiness:
    """For custom resources: the Ready condition, or else Available, as of the current generation."""
    if not obj.get("status"):
        return _NO_STATUS if expects_status else READY
    conditions = _conditions(obj)
    verdict = conditions.get("Ready") or conditions.get("Available")
    if _is_behind(obj, obj["status"], required=False) or _is_behind(obj, verdict, required=False):
        return _UNSEEN
    for name in ("Stalled", "Reconciling"):
        if _is_true(conditions.get(name)):
            return _because(conditions[name], f"it is {name}", failed=name == "Stalled")
    if verdict is None or _is_true(verdict):
        return READY
    return _because(verdict, f"its {verdict['type']} condition is not true")
