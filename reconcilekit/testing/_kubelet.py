"""A stand-in for the kubelet and the scheduler. It writes the statuses of a pod's fate, and runs nothing."""

import datetime
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from reconcilekit._api.client import Api
from reconcilekit._api.errors import ignoring, is_not_found, is_outdated
from reconcilekit._api.wire import PODS
from reconcilekit._auth.credentials import Credentials
from reconcilekit._objects.errors import ApiError, ClosedError, InputError, UnreachableError
from reconcilekit._objects.identity import ObjectRef, check_name, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.plain import clone
from reconcilekit._objects.selectors import Selector
from reconcilekit._objects.text import inert
from reconcilekit._watch.machine import WatchMachine
from reconcilekit.testing._control_plane import ControlPlane
from reconcilekit.testing._volumes import Volumes, is_lasting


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
        """The pod keeps running. With `ready=False` it does not become Ready."""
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
        """The pod is evicted, and fails with this message."""
        return cls("killed", "Evicted", message)

    @classmethod
    def past_deadline(cls) -> Self:
        """As when `activeDeadlineSeconds` is up. The stand-in keeps no time of its own."""
        return cls("killed", "DeadlineExceeded", "The pod was active for longer than its deadline.")

    @classmethod
    def unschedulable(cls, message: str = "0/1 nodes are available.") -> Self:
        """The pod stays Pending, because no node takes it."""
        return cls("unschedulable", "Unschedulable", message)

    @classmethod
    def image_not_pulled(
        cls, message: str = "The image was not found.", *, container: str | None = None
    ) -> Self:
        """The pod stays Pending, because a container's image cannot be pulled."""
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
            containers = [*status["initContainerStatuses"], *status["containerStatuses"]]
            containers[self._position].update(lastState=ended, restartCount=1)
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


_USER = "reconcilekit-kubelet"
_STRATEGIC = "application/strategic-merge-patch+json"


class Kubelet:
    """Moves pods through their phases, in one namespace or in all. Use it in a `with` block.

    Every pod becomes Running and Ready, unless `fate` says otherwise: a Fate, or a function that gets each
    pod once and returns its Fate (None for the default). The function must not block: return
    `Fate.pending()` or `Fate.running()`, and call `move` later. An error that it raises is raised again
    when the block ends. Pods get no node and no address. It acts as the user "reconcilekit-kubelet".

    It also binds claims, and raises their capacity when they ask for more. `selector` picks both pods and claims.

    It runs no containers, so Services get no endpoints and DaemonSets no pods. Jobs need
    `ControlPlane(controller_manager=True)`.
    """

    def __init__(
        self,
        plane: ControlPlane,
        namespace: str | None = None,
        fate: Fate | Callable[[dict[str, Any]], Fate | None] | None = None,
        *,
        selector: str | Mapping[str, str] | None = None,
    ) -> None:
        if namespace is not None:
            check_name("namespace", namespace)
        self._namespace = namespace or ""
        self._choose = fate if callable(fate) else lambda _: fate
        self._api = Api(Credentials.from_kubeconfig(plane.kubeconfig_for(_USER)))
        query = {"labelSelector": Selector(selector).text}
        self._machine = WatchMachine(self._api, PODS, self._namespace, query)
        has_binder = "kube-controller-manager" in plane._binaries
        self._volumes = Volumes(self._api, self._namespace, query, has_binder=has_binder)
        self._threads = [
            threading.Thread(target=self._run, args=[serve], name="stand-in-kubelet", daemon=True)
            for serve in (self._serve, self._volumes.serve)
        ]
        self._stopped = threading.Event()
        self._lock = threading.RLock()
        self._decided: set[str] = set()
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        if self._threads[0].ident is not None:
            raise ClosedError("A Kubelet runs once. Make another.")
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._machine.stop()
        self._volumes.stop()
        for thread in self._threads:
            thread.join()
        self._api.close()
        if self._error is not None:
            raise self._error

    def move(self, name: str, fate: Fate, *, namespace: str | None = None) -> None:
        """Give a pod a new fate now, such as an exit after it has been running."""
        check_name("name", name)
        check_name("namespace", namespace or self._namespace)
        ref = ObjectRef("", "Pod", namespace or self._namespace, name)
        with self._lock:
            pod = self._api.get(PODS, ref)
            if pod is None or _has_ended(pod):
                raise InputError(f"{ref} {'has ended already' if pod else 'does not exist'}")
            self._report(pod, fate)

    def _run(self, serve: Callable[[], None]) -> None:
        try:
            serve()
        except BaseException as error:  # such as a failed assertion in the user's function
            self._error = self._error or error

    def _serve(self) -> None:
        for kind, pod in self._machine.events():
            if kind == "DELETED":
                self._decided.discard(pod["metadata"]["uid"])
            else:
                self._tend_patiently(pod)

    def _tend_patiently(self, pod: Obj) -> None:
        """No later event would bring this pod back, so outlast a server that is restarting."""
        fate = None
        while True:
            try:
                with self._lock:
                    if pod["metadata"].get("deletionTimestamp"):
                        self._finish_deleting(pod)
                    elif fate or self._is_new(pod):
                        fate = fate or self._choose(clone(pod)) or Fate.running()
                        self._report(pod, fate)
                return
            except (ApiError, UnreachableError) as error:
                if is_lasting(error):
                    self._error = self._error or error
                    return
            except Exception as error:  # the other pods still need us
                self._decided.add(pod["metadata"]["uid"])
                self._error = self._error or error
                return
            if self._stopped.wait(0.5):
                return

    def _is_new(self, pod: Obj) -> bool:
        is_gated = pod["spec"].get("schedulingGates")
        return not (pod["metadata"]["uid"] in self._decided or _has_ended(pod) or is_gated)

    def _report(self, pod: Obj, fate: Fate) -> None:
        if not isinstance(fate, Fate):
            raise InputError(f"fate: expected a Fate, such as Fate.exit(0), not {type(fate).__name__}")
        steps = statuses(pod, fate)
        self._decided.add(pod["metadata"]["uid"])
        for status in steps:
            patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
            self._send("PATCH", pod, "status", patch, _STRATEGIC)

    def _finish_deleting(self, pod: Obj) -> None:
        latest = self._api.get(PODS, ref_of(pod))  # our own last report may be newer than this event
        if latest is None or latest["metadata"]["uid"] != pod["metadata"]["uid"]:
            return
        if not _has_ended(latest):
            self._report(latest, TERMINATED)
        if latest["metadata"].get("deletionGracePeriodSeconds"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            self._send("DELETE", pod, "", options, "application/json")

    def _send(self, method: str, pod: Obj, subresource: str, body: Obj, content_type: str) -> None:
        path = PODS.path_of(ref_of(pod), subresource)
        with ignoring(is_not_found), ignoring(is_outdated):
            self._api.request(method, path, None, body, content_type=content_type)


def _has_ended(pod: Obj) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")
