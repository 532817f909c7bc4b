"""What can become of a pod, and the statuses that a kubelet or a scheduler reports on the way."""

import datetime
from dataclasses import dataclass
from typing import Any, Self

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.text import inert


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Fate:
    """What the stand-in kubelet does with a pod. Make one with a class method, such as `Fate.exit(1)`."""

    _kind: str
    _reason: str = ""
    _message: str = ""
    _code: int = 0
    _container: str | None = None

    @classmethod
    def running(cls, *, ready: bool = True) -> Self:
        return cls("ready" if ready else "unready")

    @classmethod
    def exit(
        cls, code: int = 0, message: str = "", *, container: str | None = None, reason: str = ""
    ) -> Self:
        """It runs, then one container (the first, by default) ends with `code`, and the others with 0.

        Where the pod's restartPolicy would restart that container, it waits in CrashLoopBackOff instead.
        """
        return cls("exit", reason or ("Error" if code else "Completed"), message, code, container)

    @classmethod
    def evicted(cls, message: str = "The node ran short of memory.") -> Self:
        return cls("killed", "Evicted", message)

    @classmethod
    def past_deadline(cls) -> Self:
        """As when `activeDeadlineSeconds` is up. The stand-in keeps no time of its own."""
        return cls("killed", "DeadlineExceeded", "The pod was active for longer than its deadline.")

    @classmethod
    def unschedulable(cls, message: str = "0/1 nodes are available.") -> Self:
        return cls("unschedulable", "Unschedulable", message)

    @classmethod
    def image_not_pulled(
        cls, message: str = "The image was not found.", *, container: str | None = None
    ) -> Self:
        return cls.waiting("ImagePullBackOff", message, container=container)

    @classmethod
    def waiting(cls, reason: str, message: str = "", *, container: str | None = None) -> Self:
        """A container does not start, for a reason such as CreateContainerConfigError."""
        return cls("waiting", reason, message, 0, container)

    @classmethod
    def pending(cls) -> Self:
        """Nothing happens to it, until `Kubelet.move` says otherwise."""
        return cls("pending")


TERMINATED = Fate("killed")


def statuses(pod: Obj, fate: Fate) -> list[Obj]:
    """Strategic merge patches of the pod's status, in the order that it passes through them."""
    if fate._kind == "pending":
        return []
    if fate._kind == "unschedulable":
        return [{"conditions": [_condition("PodScheduled", False, fate._reason, fate._message)]}]
    report = _Report(pod, fate)
    if fate._kind == "waiting":
        return [report.stopped_at({"waiting": {"reason": fate._reason, "message": fate._message}}, "Pending")]
    if fate._kind in ("ready", "unready"):
        return [report.running(ready=fate._kind == "ready")]
    has_started = dig(pod, "status", "phase") == "Running"
    if fate is TERMINATED:
        return [report.killed() if has_started else {"phase": "Failed"}]
    start = [] if has_started or report.ends_in_init else [report.running(ready=True)]
    return [*start, report.killed() if fate._kind == "killed" else report.exited()]


class _Report:
    def __init__(self, pod: Obj, fate: Fate) -> None:
        self._pod, self._fate = pod, fate
        self._init: list[Obj] = pod["spec"].get("initContainers", [])
        self._main: list[Obj] = pod["spec"]["containers"]
        self._chosen = fate._container or self._main[0]["name"]
        names = [container["name"] for container in (*self._init, *self._main)]
        if self._chosen not in names:
            raise InputError(inert(f"container: the pod has no {self._chosen}, only {', '.join(names)}"))
        self._position = names.index(self._chosen)
        self._in_init = self._position < len(self._init)
        self.ends_in_init = self._in_init and bool(fate._code)

    def running(self, *, ready: bool) -> Obj:
        init = [_started(container) for container in self._init]
        return self._status("Running", init + [_running() for _ in self._main], ready=ready)

    def killed(self) -> Obj:
        init = [_ended(137, "Error") if _is_sidecar(container) else _ended() for container in self._init]
        status = self._status("Failed", init + [_ended(137, "Error") for _ in self._main])
        return status | {"reason": self._fate._reason or None, "message": self._fate._message or None}

    def exited(self) -> Obj:
        fate, policy = self._fate, self._pod["spec"].get("restartPolicy", "Always")
        ended = _ended(fate._code, fate._reason, fate._message)
        if policy == "Always" or (policy == "OnFailure" and fate._code):
            crashing = {"waiting": {"reason": "CrashLoopBackOff"}}
            status = self.stopped_at(crashing, "Pending" if self._in_init else "Running")
            [*status["initContainerStatuses"], *status["containerStatuses"]][self._position].update(
                lastState=ended, restartCount=1
            )
            return status
        if self.ends_in_init:
            return self.stopped_at(ended, "Failed")
        states = [_ended() for _ in (*self._init, *self._main)]
        states[self._position] = ended
        return self._status("Failed" if fate._code else "Succeeded", states)

    def stopped_at(self, state: Obj, phase: str) -> Obj:
        """One container is in `state`, and those that wait for it have not started."""
        states = [_started(container) for container in self._init] + [_running() for _ in self._main]
        if self._in_init:
            states[self._position :] = [
                {"waiting": {"reason": "PodInitializing"}} for _ in states[self._position :]
            ]
        states[self._position] = state
        return self._status(phase, states, initialized=not self._in_init)

    def _status(self, phase: str, states: list[Obj], *, ready: bool = False, initialized: bool = True) -> Obj:
        containers = [
            {
                "name": container["name"],
                "image": container.get("image", ""),
                "imageID": "",
                "restartCount": 0,
                "started": "running" in state,
                "ready": ready,
                "state": state,
            }
            for container, state in zip((*self._init, *self._main), states, strict=True)
        ]
        truths = {"PodScheduled": True, "Initialized": initialized, "ContainersReady": ready, "Ready": ready}
        return {
            "phase": phase,
            "startTime": dig(self._pod, "status", "startTime") or _now(),
            "conditions": [_condition(name, truth) for name, truth in truths.items()],
            "initContainerStatuses": containers[: len(self._init)],
            "containerStatuses": containers[len(self._init) :],
        }


def _is_sidecar(container: Obj) -> bool:
    return container.get("restartPolicy") == "Always"


def _started(init_container: Obj) -> Obj:
    return _running() if _is_sidecar(init_container) else _ended()


def _running() -> Obj:
    return {"running": {"startedAt": _now()}}


def _ended(code: int = 0, reason: str = "Completed", message: str = "") -> Obj:
    times = {"startedAt": _now(), "finishedAt": _now()}
    return {"terminated": {"exitCode": code, "reason": reason, "message": message, **times}}


def _condition(
    name: str, truth: bool, reason: str | None = None, message: str | None = None
) -> dict[str, Any]:
    return {
        "type": name,
        "status": str(truth),
        "lastTransitionTime": _now(),
        "reason": reason,
        "message": message,
    }


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
