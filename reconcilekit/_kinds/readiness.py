"""Whether a live object does its job yet.

Stricter than kstatus: a failed Pod, a running Job, a LoadBalancer with no address and a custom resource
whose controller has said nothing are not ready.
"""

import re
from dataclasses import dataclass
from typing import Any

from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.text import clip, inert


@pickled_by_public_name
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

# What custom resources commonly write. A phase is compared in lower case.
_UNREADY_PHASES = frozenset(
    {"pending", "waiting", "creating", "provisioning", "initializing", "starting", "installing", "deploying"}
    | {"progressing", "inprogress", "reconciling", "updating", "upgrading", "deleting", "terminating"}
    | {"failed", "failure", "error", "degraded", "unhealthy", "notready", "unknown"}
)
# Types of condition that are healthy when false, such as SyncFailed. NoErrors and NotDegraded are not among them.
_BAD_WHEN_TRUE = re.compile(
    r"(?!Not?[A-Z]).*(Degraded|Failed|Failure|Failing|Errors?|Stalled|Invalid|Pressure|Unavailable|Unhealthy"
    r"|Progressing|Reconciling|Pending|Deleting|Terminating)|.*NotReady"
)
# A type that ends in one of these says nothing about health.
_NEUTRAL = ("Paused", "Suspended", "Disabled", "Deprecated", "Warning")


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
    wanted = obj["spec"].get("replicas", 1)
    readiness = _counted(obj, wanted, updated="updatedReplicas", available="availableReplicas")
    if not readiness and obj["spec"].get("paused"):
        return Readiness(False, f"it is paused, and {readiness.reason}")
    return readiness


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
    phase = status.get("phase", "Pending")
    return _because(conditions.get("PodScheduled", {}), f"the pod is {phase}, and not ready")


def job(obj: Obj) -> Readiness:
    conditions = _conditions(obj)
    if _is_true(conditions.get("Failed")):
        return _because(conditions["Failed"], "the Job failed", failed=True)
    if _is_true(conditions.get("Complete")):
        return READY
    is_suspended = dig(obj, "spec", "suspend")
    return Readiness(False, "the Job is suspended" if is_suspended else "the Job has not completed")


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
    """For custom resources: the Ready condition, or else Available, or else the phase and the other conditions."""
    if not obj.get("status"):
        return _NO_STATUS if expects_status else READY
    conditions = _conditions(obj)
    summary = conditions.get("Ready") or conditions.get("Available")
    if _is_behind(obj, obj["status"], required=False) or _is_behind(obj, summary, required=False):
        return _UNSEEN
    for name in ("Stalled", "Reconciling"):
        if _is_true(conditions.get(name)):
            return _because(conditions[name], f"it is {name}", failed=name == "Stalled")
    if summary is None:
        return _by_phase(obj) and _by_other_conditions(conditions)
    return READY if _is_true(summary) else _because(summary, f"its {summary['type']} condition is not true")


def _by_phase(obj: Obj) -> Readiness:
    phase = dig(obj, "status", "phase")
    if isinstance(phase, str) and phase.lower() in _UNREADY_PHASES:
        return Readiness(False, f"its phase is {phase}")
    return READY


def _by_other_conditions(conditions: dict[Any, Obj]) -> Readiness:
    """Not ready if a condition reports trouble, or if none of those that report success is true."""
    good = {}
    for name, condition in conditions.items():
        if _BAD_WHEN_TRUE.fullmatch(name):
            if _is_true(condition):
                return _unmet(name, condition)
        elif not name.endswith(_NEUTRAL):
            good[name] = condition
    if good and not any(map(_is_true, good.values())):
        return _unmet(*next(iter(good.items())))
    return READY


def _unmet(name: str, condition: Obj) -> Readiness:
    state = f"its {name} condition is {'true' if _is_true(condition) else 'not true'}"
    return _because({"reason": state, "message": _because(condition, "").reason}, state)
