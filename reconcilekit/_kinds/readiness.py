"""Whether a live object does its job yet.

Stricter than kstatus: a failed Pod, a running Job, a LoadBalancer with no address and a custom resource
whose controller has said nothing are not ready.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from reconcilekit._diff.managed_fields import write_times
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.text import clip, inert


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Readiness:
    """Whether an object is `ready`, and if not, the `reason`. It is true in an `if` when the object is ready.

    `failed` means that waiting will not help.
    """

    ready: bool
    reason: str = ""
    failed: bool = False

    def __bool__(self) -> bool:
        return self.ready


READY = Readiness(True)
UNSEEN = Readiness(False, "its controller has not seen this generation")
_NO_STATUS = Readiness(False, "its controller has reported no status")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What custom resources commonly write in a field such as `phase`, `state` or `health`, word by word.
_STATE_FIELD = re.compile(
    r"(?!last|previous|desired|target)\w*(phase|state|status|statuses|health)", re.IGNORECASE
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TROUBLE = _words(
    "failed failure failing fail error errored errors degraded unhealthy unavailable unready invalid rejected "
    "aborted canceled cancelled blocked stalled timeout exceeded crash lost offline red notready"
)
_UNDER_WAY = _words(
    "pending waiting queued creating provisioning initializing initialising starting installing deploying "
    "progressing progress inprogress reconciling updating upgrading deleting terminating stopping restarting "
    "scaling applying migrating configuring preparing bootstrapping restoring recovering resizing unknown"
)
_FINISHED = ("completed", "succeeded")
_FLAGS = ("ready", "healthy", "readyToUse")
# Types of condition that are healthy when false, such as SyncFailed. NoErrors and NotDegraded are not among them.
_BAD_WHEN_TRUE = re.compile(
    r"(?!Not?[A-Z]).*(Degraded|Failed|Failure|Failing|Errors?|Stalled|Invalid|Pressure|Unavailable|Unhealthy"
    r"|Progressing|Reconciling|Pending|Deleting|Terminating)|.*NotReady|(Error|Invalid|Failed)[A-Z].*"
)
_BAD_WHEN_FALSE = re.compile(
    r"(?!.*(Update|Upgrade|Version)s?Available).*(Ready|Available|Healthy|Synced|Reconciled|Accepted|Admitted"
    r"|Programmed|ResolvedRefs|Valid|Installed|Deployed|Established|Completed?|Succeeded|Success|UpToDate)"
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
    seen, generation = dig(report, "observedGeneration"), obj["metadata"].get("generation")
    if isinstance(seen, str) and re.fullmatch(r"[0-9]{1,9}", seen):
        seen = int(seen)
    if not isinstance(seen, int):
        return required
    return isinstance(generation, int) and seen < generation


def _counted(obj: Obj, wanted: int, **counts: str) -> Readiness:
    if _is_behind(obj, obj.get("status"), required=True):
        return UNSEEN
    for word, field in counts.items():
        if (count := obj["status"].get(field, 0)) < wanted:
            return Readiness(False, f"{count} of {wanted} pods are {word}")
    if (surplus := obj["status"].get("replicas", 0) - wanted) > 0:
        return Readiness(False, f"{surplus} old pods are still there")
    return READY


def deployment(obj: Obj) -> Readiness:
    progress = _conditions(obj).get("Progressing", {})
    is_past_deadline = progress.get("reason") == "ProgressDeadlineExceeded"
    has_timed_out = is_past_deadline and not _is_behind(obj, obj["status"], required=True)
    if has_timed_out and not _has_changed_since(obj, progress.get("lastUpdateTime")):
        return _because(progress, "", failed=True)
    wanted = obj["spec"].get("replicas", 1)
    readiness = _counted(obj, wanted, updated="updatedReplicas", available="availableReplicas")
    if not readiness and obj["spec"].get("paused"):
        return Readiness(False, f"it is paused, and {readiness.reason}")
    if not readiness and has_timed_out:
        return Readiness(False, f"{readiness.reason}, and it had timed out before its last change")
    return readiness


def _has_changed_since(deployment: Obj, moment: Any) -> bool:
    """The controller reports a new generation at once, and drops its old verdict only when a pod comes or goes.

    Times are in whole seconds of UTC. A rollout cannot time out in the second in which it began.
    """
    if not isinstance(moment, str) or deployment["metadata"].get("generation") == 1:
        return False
    return any(time[:19] >= moment[:19] for time in write_times(deployment, "spec", "template"))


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
    if status.get("phase") == "Succeeded":
        return READY
    if _is_behind(obj, status, required=False):  # older kubelets report no generation
        return Readiness(False, "the kubelet has not seen this generation")
    if _is_true(conditions.get("Ready")):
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
    if dig(obj, "spec", "suspend"):
        return Readiness(False, "the Job is suspended")
    return Readiness(False, "the Job has not completed") if obj.get("status") else UNSEEN


def claim(obj: Obj) -> Readiness:
    phase = dig(obj, "status", "phase") or "Pending"
    return READY if phase == "Bound" else Readiness(False, f"the claim is {phase}", failed=phase == "Lost")


def service(obj: Obj) -> Readiness:
    if dig(obj, "spec", "type") == "LoadBalancer" and not dig(obj, "status", "loadBalancer", "ingress"):
        return Readiness(False, "the load balancer has no address")
    return READY


def disruption_budget(obj: Obj) -> Readiness:
    return UNSEEN if _is_behind(obj, obj.get("status"), required=True) else READY


def definition(obj: Obj) -> Readiness:
    conditions = _conditions(obj)
    if "NamesAccepted" in conditions and not _is_true(conditions["NamesAccepted"]):
        return _because(conditions["NamesAccepted"], "its names were not accepted", failed=True)
    return READY if _is_true(conditions.get("Established")) else Readiness(False, "it is not established")


def exists(_: Obj) -> Readiness:
    return READY


def by_conditions(obj: Obj, *, expects_status: bool = True) -> Readiness:
    """For custom resources. The less a controller sums up, the more of its status we read.

    A rule that errs keeps a set waiting for ever, so a status that we do not understand counts as ready.
    """
    if not (status := obj.get("status")):
        return _NO_STATUS if expects_status else READY
    conditions = _conditions(obj)
    summary = conditions.get("Ready") or conditions.get("Available")
    telling = [summary] if summary else conditions.values()
    if _is_behind(obj, status, required=False) or _are_behind(obj, telling):
        return UNSEEN
    for name in ("Stalled", "Reconciling"):
        if _is_true(conditions.get(name)):
            return _because(conditions[name], f"it is {name}", failed=name == "Stalled")
    if not isinstance(status, dict):
        return READY
    if summary is None:
        return (
            _by_state(status, _TROUBLE | _UNDER_WAY)
            and _by_other_conditions(conditions)
            and (READY if _has_finished(status) else _by_required(conditions))
            and _by_parts(obj)
            and _by_flags_and_counts(status)
        )
    if not _is_true(summary):
        return _because(summary, f"its {summary['type']} condition is not true")
    if "Ready" in conditions:
        return _despite_ready(conditions)
    # What is Available may still be the previous version.
    return _by_state(status, _TROUBLE) and _despite_available(conditions) and _by_flags_and_counts(status)


def _are_behind(obj: Obj, conditions: Iterable[Obj]) -> bool:
    """One old condition proves nothing: some controllers stamp a condition only when it changes."""
    stamped = [condition for condition in conditions if condition.get("observedGeneration")]
    return bool(stamped) and all(_is_behind(obj, condition, required=False) for condition in stamped)


def _despite_ready(conditions: dict[Any, Obj]) -> Readiness:
    """Beside these, Ready speaks of an earlier spec, or of a part only."""
    for name, bad in (("Synced", "False"), ("Healthy", "False"), ("Degraded", "True")):
        if str(dig(conditions, name, "status")) == bad:
            return _unmet(name, conditions[name])
    return READY


def _despite_available(conditions: dict[Any, Obj]) -> Readiness:
    for name, condition in conditions.items():
        # A Deployment and its imitators stay Progressing once they are done, so only the reason tells.
        if name == "Progressing":
            if _says(condition.get("reason"), _TROUBLE):
                return _unmet(name, condition)
        elif _is_true(condition) and _BAD_WHEN_TRUE.fullmatch(name):
            return _unmet(name, condition)
    return _despite_ready(conditions)


def _says(text: Any, words: frozenset[str]) -> bool:
    """Whether a short text, such as ConfigError or DEPLOYED_NOT_READY, has one of these words."""
    if not isinstance(text, str) or len(text) > 64:
        return False
    found = [word.lower() for word in _WORD.findall(text)]
    return any(
        word in ("ready", "healthy", "available", "running")
        if before == "not"
        else before != "no" and word in words
        for before, word in pairwise(["", *found])
    )


def _by_state(report: Obj, words: frozenset[str], depth: int = 2) -> Readiness:
    """Reads `state`, and also such as `applicationState.state` and `statuses.<name>.state`."""
    for name, value in report.items():
        is_state = _STATE_FIELD.fullmatch(name[:64])
        if is_state and _says(value, words):
            return Readiness(False, inert(f"its {name[:64]} is {value}"))
        is_inside = isinstance(value, dict) and depth and (is_state or depth < 2)
        if is_inside and not (inner := _by_state(value, words, depth - 1)):
            return inner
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


def _has_finished(status: Obj) -> bool:
    """Work that has succeeded may have skipped steps, whose conditions then stay false."""
    return any(str(status.get(name)).lower() in _FINISHED for name in ("phase", "state"))


def _by_required(conditions: dict[Any, Obj]) -> Readiness:
    for name, condition in conditions.items():
        if not _is_true(condition) and _BAD_WHEN_FALSE.fullmatch(name) and not _BAD_WHEN_TRUE.fullmatch(name):
            return _unmet(name, condition)
    return READY


def _by_parts(obj: Obj) -> Readiness:
    """Conditions one level down, such as a route's for each parent. A former parent's may linger."""
    for name, value in obj["status"].items():
        if "histor" in name.lower():  # a history tells of the past
            continue
        for part in maps_in(value if isinstance(value, list) else [value]):
            conditions = _conditions({"status": part})
            if not (found := _by_required(conditions)) and not _are_behind(obj, conditions.values()):
                return found
    return READY


def _by_flags_and_counts(status: Obj) -> Readiness:
    for name in _FLAGS:
        if status.get(name) is False:
            return Readiness(False, f"its status says {name}: false")
    wanted = status.get("replicas")
    for word in ("ready", "available"):
        count = status.get(f"{word}Replicas")
        if isinstance(wanted, int) and isinstance(count, int) and count < wanted:
            return Readiness(False, f"{count} of {wanted} replicas are {word}")
    return READY


def _unmet(name: str, condition: Obj) -> Readiness:
    state = f"its {name} condition is {'true' if _is_true(condition) else 'not true'}"
    return _because({"reason": state, "message": _because(condition, "").reason}, state)
