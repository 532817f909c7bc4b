"""A stand-in for the kubelet and the scheduler. It writes pod statuses, and runs nothing."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

from reconcilekit._api.client import Api
from reconcilekit._api.errors import is_not_found, is_outdated
from reconcilekit._api.resource import Resource
from reconcilekit._auth.credentials import Credentials
from reconcilekit._objects.errors import ApiError, ClosedError, InputError, UnreachableError
from reconcilekit._objects.identity import ObjectRef, check_name, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import clone
from reconcilekit._objects.selectors import Selector
from reconcilekit._watch.machine import WatchMachine
from reconcilekit.testing._control_plane import ControlPlane
from reconcilekit.testing._fate import TERMINATED, Fate, statuses

_PODS = Resource("v1", "Pod", "pods", namespaced=True)
_USER = "reconcilekit-kubelet"
_STRATEGIC = "application/strategic-merge-patch+json"


class Kubelet:
    """Moves pods through their phases, in one namespace or in all. Use it in a `with` block.

    Every pod becomes Running and Ready, unless `fate` says otherwise: a Fate, or a function that gets each
    pod once and returns its Fate (None for the default). The function must not block: return
    `Fate.pending()` or `Fate.running()`, and call `move` later. An error that it raises is raised again
    when the block ends. Pods get no node and no address. It acts as the user "reconcilekit-kubelet".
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
        self._machine = WatchMachine(self._api, _PODS, self._namespace, query)
        self._thread = threading.Thread(target=self._serve, name="stand-in-kubelet", daemon=True)
        self._stopped = threading.Event()
        self._lock = threading.RLock()
        self._decided: set[str] = set()
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        if self._thread.ident is not None:
            raise ClosedError("A Kubelet runs once. Make another.")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._machine.stop()
        self._thread.join()
        self._api.close()
        if self._error is not None:
            raise self._error

    def move(self, name: str, fate: Fate, *, namespace: str | None = None) -> None:
        """Give a pod a new fate now, such as an exit after it has been running."""
        check_name("name", name)
        check_name("namespace", namespace or self._namespace)
        ref = ObjectRef("", "Pod", namespace or self._namespace, name)
        with self._lock:
            pod = self._api.get(_PODS, ref)
            if pod is None or _has_ended(pod):
                raise InputError(f"{ref} {'has ended already' if pod else 'does not exist'}")
            self._report(pod, fate)

    def _serve(self) -> None:
        try:
            for kind, pod in self._machine.events():
                if kind == "DELETED":
                    self._decided.discard(pod["metadata"]["uid"])
                else:
                    self._tend_patiently(pod)
        except BaseException as error:  # such as a failed assertion in the user's function
            self._error = self._error or error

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
                status = getattr(error, "status", 500)
                if status < 500 and status not in (401, 403, 429):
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
        latest = self._api.get(_PODS, ref_of(pod))  # our own last report may be newer than this event
        if latest is None or latest["metadata"]["uid"] != pod["metadata"]["uid"]:
            return
        if not _has_ended(latest):
            self._report(latest, TERMINATED)
        if latest["metadata"].get("deletionGracePeriodSeconds"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            self._send("DELETE", pod, "", options, "application/json")

    def _send(self, method: str, pod: Obj, subresource: str, body: Obj, content_type: str) -> None:
        try:
            self._api.request(
                method, _PODS.path_of(ref_of(pod), subresource), None, body, content_type=content_type
            )
        except ApiError as error:
            if not (is_not_found(error) or is_outdated(error)):
                raise


def _has_ended(pod: Obj) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")
