"""How far a pod or a Job has come, and how it ended. Nothing here makes a request or reads a clock."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from reconcilekit._objects.identity import ObjectRef, controller_of, is_going
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.text import clip, inert
from reconcilekit._objects.versions import is_newer, version_of

Status = Literal[
    "succeeded",
    "failed",
    "deleted",
    "evicted",
    "unschedulable",
    "image_not_pulled",
    "not_started",
    "timed_out",
    "cancelled",
]

# No retry by the kubelet can mend these.
HOPELESS = ("InvalidImageName", "ErrImageNeverPull")
_NOT_PULLED = (
    *HOPELESS,
    *("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable"),
    "SignatureValidationFailed",
)
_NOT_STARTED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class RunOutcome:
    """How a PodRunner's run ended. It is true in an `if` only when the run succeeded.

    status: "succeeded", "failed", "deleted", "evicted", "unschedulable", "image_not_pulled", "not_started",
        "timed_out" or "cancelled".
    reason, message: as the container or Kubernetes wrote them. `str(outcome)` is the form that is safe to show.
    exit_code, container: those of the container that decided the outcome, if one did.
    ref, uid: the Pod or the Job.
    joined: the run was already under way, or over, before this call.
    cleaned_up: the object is deleted or being deleted. A pod that was running still has its grace period.
    """

    ref: ObjectRef
    status: Status
    reason: str = ""
    message: str = ""
    exit_code: int | None = None
    container: str = ""
    uid: str = ""
    joined: bool = False
    cleaned_up: bool = True

    def __bool__(self) -> bool:
        return self.status == "succeeded"

    def __str__(self) -> str:
        ending = "" if self.exit_code is None else f"{self.container} exited with {self.exit_code}"
        parts = (self.status.replace("_", " "), ending, self.reason, clip(self.message.strip(), 500))
        return f"{self.ref}: {inert(': '.join(filter(None, parts)))}"


class Diagnosis(NamedTuple):
    status: Status
    reason: str = ""
    message: str = ""
    exit_code: int | None = None
    container: str = ""


def has_finished(obj: Obj) -> bool:
    if obj["kind"] == "Job":
        return bool(_condition(obj, "Complete") or _condition(obj, "Failed"))
    return dig(obj, "status", "phase") in ("Succeeded", "Failed")


def pod_ending(pod: Obj) -> Diagnosis | None:
    status = pod.get("status") or {}
    # A container that is told to stop may well exit with 0. That is no success.
    if not is_going(pod) and status.get("phase") != "Failed":
        return last_exit(pod, "succeeded") if has_finished(pod) else None
    if status.get("reason") == "DeadlineExceeded":
        return _explained("timed_out", status)
    if status.get("reason") == "Evicted":
        return _explained("evicted", status)
    if disruption := _condition(pod, "DisruptionTarget"):
        return _explained("evicted", disruption)
    if is_going(pod):
        return Diagnosis("deleted")
    diagnosis = last_exit(pod, "failed")
    return diagnosis._replace(
        reason=status.get("reason") or diagnosis.reason,
        message=diagnosis.message or status.get("message", ""),
    )


def last_exit(pod: Obj, status: Status) -> Diagnosis:
    """The container that explains the pod best: the one that failed first, or else one with a message."""
    sidecars = {
        c["name"] for c in maps_in(dig(pod, "spec", "initContainers")) if c.get("restartPolicy") == "Always"
    }
    main = [container["name"] for container in maps_in(dig(pod, "spec", "containers"))]
    exits = [
        (container["name"], ended)
        for container in _container_statuses(pod)
        if (ended := dig(container, "state", "terminated") or dig(container, "lastState", "terminated"))
        and container["name"] not in sidecars  # sidecars are killed when the others are done
        and (container["name"] in main if status == "succeeded" else ended.get("exitCode"))
    ]
    if not exits:
        return Diagnosis(status)
    name, ended = min(exits, key=lambda e: not e[1].get("message") if status == "succeeded" else _when(e[1]))
    return _explained(status, ended)._replace(exit_code=ended.get("exitCode", 0), container=name)


def pod_obstacle(pod: Obj) -> Diagnosis | None:
    """What keeps the pod from starting, for now."""
    if has_finished(pod) or is_going(pod):
        return None
    scheduling = _condition(pod, "PodScheduled", "False")
    if scheduling and scheduling.get("reason") == "Unschedulable":
        return _explained("unschedulable", scheduling)
    for container in _container_statuses(pod):
        waiting = dig(container, "state", "waiting") or {}
        if waiting.get("reason") in (*_NOT_PULLED, *_NOT_STARTED):
            status: Status = "image_not_pulled" if waiting["reason"] in _NOT_PULLED else "not_started"
            return _explained(status, waiting)._replace(container=container["name"])
    return None


def job_ending(job: Obj) -> Diagnosis | None:
    if _condition(job, "Complete"):
        return Diagnosis("succeeded")
    if failure := _condition(job, "Failed"):
        return _explained("timed_out" if failure.get("reason") == "DeadlineExceeded" else "failed", failure)
    return Diagnosis("deleted") if is_going(job) else None


def _when(ended: Obj) -> str:
    return ended.get("finishedAt") or "9"  # an unknown time sorts last


def _explained(status: Status, source: Obj) -> Diagnosis:
    return Diagnosis(status, source.get("reason") or "", source.get("message") or "")


def _container_statuses(pod: Obj) -> list[Obj]:
    status = pod.get("status")
    return maps_in(dig(status, "initContainerStatuses")) + maps_in(dig(status, "containerStatuses"))


def _condition(obj: Obj, name: str, truth: str = "True") -> Obj | None:
    conditions = maps_in(dig(obj, "status", "conditions"))
    return next(
        (item for item in conditions if (item.get("type"), item.get("status")) == (name, truth)), None
    )


class Progress:
    def __init__(self, live: Obj, patience: float, now: float) -> None:
        self.uid: str = live["metadata"]["uid"]
        self.live = live
        self.ending: Diagnosis | None = None  # the first counts: a finished pod may be deleted afterwards
        self._patience = patience
        self._obstacles: dict[str, tuple[Diagnosis, float]] = {}  # by pod, with when we give up on it
        self._last_failure: Diagnosis | None = None
        self._last_success: Diagnosis | None = None
        self.see(live, now)

    def see(self, obj: Obj, now: float, *, deleted: bool = False) -> None:
        """Take in the object itself, or a pod of this Job. Any other is ignored."""
        is_itself = obj["metadata"]["uid"] == self.uid
        if is_itself and (self.ending or is_newer(version_of(self.live), version_of(obj))):
            return
        if is_itself:
            self.live = obj
            self.ending = (job_ending if obj["kind"] == "Job" else pod_ending)(obj)
        if obj["kind"] == "Pod" and (is_itself or dig(controller_of(obj), "uid") == self.uid):
            self._see_pod(obj, now, deleted)

    def see_all_pods(self, pods: list[Obj], now: float) -> None:
        present = {pod["metadata"]["uid"] for pod in pods}
        self._obstacles = {uid: obstacle for uid, obstacle in self._obstacles.items() if uid in present}
        for pod in sorted(pods, key=_last_change):
            self.see(pod, now)

    def _see_pod(self, pod: Obj, now: float, deleted: bool) -> None:
        uid, obstacle = pod["metadata"]["uid"], None if deleted else pod_obstacle(pod)
        earlier = self._obstacles.pop(uid, None)
        if obstacle:
            moment = now if obstacle.reason in HOPELESS else now + self._patience
            if earlier and earlier[0].status == obstacle.status:
                moment = min(moment, earlier[1])
            self._obstacles[uid] = obstacle, moment
        ending = pod_ending(pod) or last_exit(pod, "failed")
        if ending.status == "succeeded":
            self._last_success = ending
        elif ending.status == "evicted" or ending.exit_code:
            self._last_failure = ending

    @property
    def gives_up_at(self) -> float:
        return min((moment for _, moment in self._obstacles.values()), default=math.inf)

    def diagnosis(self) -> Diagnosis:
        """How the run ended, or else why it has not. For a Job, the details are its last pod's."""
        if self.ending is None and self._obstacles:
            return min(self._obstacles.values(), key=lambda obstacle: obstacle[1])[0]
        ending = self.ending or Diagnosis("timed_out", "DeadlineExceeded")
        is_job = self.live["kind"] == "Job"
        if is_job and ending.status == "succeeded":
            return self._last_success or ending
        pod = self._last_failure
        if pod and (ending.status == "timed_out" or (is_job and ending.status == "failed")):
            status = pod.status if ending.status == "failed" else ending.status
            return pod._replace(status=status, reason=ending.reason, message=pod.message or ending.message)
        return ending


def _last_change(pod: Obj) -> tuple[int, str]:
    """Where versions have no order, the pod that was made last is taken to have changed last."""
    version = version_of(pod)
    return version if isinstance(version, int) else 0, pod["metadata"].get("creationTimestamp") or ""
