"""An operator on a test's control plane, driven one visit at a time, so that it can be stopped at any write."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

from reconcilekit._api.errors import is_unlistable
from reconcilekit._api.wire import Resource
from reconcilekit._auth.credentials import in_namespace
from reconcilekit._controller.context import Context, Inputs
from reconcilekit._controller.events import timestamp
from reconcilekit._controller.functions import Caller, Functions, described
from reconcilekit._controller.owner import OwnerGoneError, as_offered
from reconcilekit._controller.reads import Reads
from reconcilekit._controller.served import Served
from reconcilekit._controller.visit import visit
from reconcilekit._controller.visit_writer import LiveVisitWriter
from reconcilekit._http.guards import guarding, is_asked_again
from reconcilekit._kinds.table import CRD, NAMESPACE, KindInfo, KindRule, Kinds
from reconcilekit._objects.errors import ApiError, InputError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._plan.effect import Effect
from reconcilekit._plan.plan import ActionPlan, Result
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.reconciler import Reconciler, engine_of, twin_of
from reconcilekit._reconciler.request import Options
from reconcilekit._rollout.pacer import Pacer
from reconcilekit._sets.desired import repeated_values
from reconcilekit._sets.marks import MANAGER_LABEL, MEMBER_ANNOTATION, annotation, label, manager_mark
from reconcilekit._waiting import backoff, cancellation, pause, wait_until
from reconcilekit.testing._control_plane import ControlPlane
from reconcilekit.testing._kubelet import Fate, Kubelet

_VISITS_AT_MOST = 30
_FAILURES_AT_MOST = 3  # in a row: a conflict with a real controller passes
_CONTROLLERS_PATIENCE = 30.0
_AUTHOR = "assert-converges"


class StepFailed(Exception):
    """With why, but not yet where."""


class _AlwaysReady(Kinds):
    """No pod really runs here, so stages and replacements could wait for ever. CRDs are really established."""

    def of(self, group: str, kind: str) -> KindInfo:
        info = super().of(group, kind)
        return info if (group, kind) == CRD else replace(info, ready=lambda live: True)


class Rehearsal:
    """One owner at a time. `wipe` removes it with all that the operator made."""

    def __init__(
        self,
        plane: ControlPlane,
        functions: Functions,
        manager: str,
        rules: Iterable[KindRule],
        namespace: str,
    ) -> None:
        self._plane, self._functions, self.manager, self.kinds = (
            plane,
            functions,
            manager,
            _AlwaysReady(rules),
        )
        self.credentials = in_namespace(plane.credentials, namespace)
        self._closing = ExitStack()
        self._closing.callback(repeated_values.reset, repeated_values.set({}))
        self._pool = self._closing.enter_context(ClientPool())
        self._reconciler = self._closing.enter_context(
            Reconciler(self.credentials, manager=manager, pool=self._pool, cache=False, parallelism=1)
        )
        self._api, self._discovery = engine_of(self._reconciler).api, engine_of(self._reconciler).discovery
        self._has_controllers = "kube-controller-manager" in plane._binaries
        self._written: set[str] = set()  # the paths of objects
        self._earlier: dict[str, Obj | None] = {}  # what each path held before the operator first wrote to it
        self._owner_path = ""
        self._has_kubelet = False
        self.last_write = ""

    def close(self) -> None:
        self._closing.close()

    # What a user does

    def put(self, obj: Obj) -> Obj:
        resource = self._served(obj)
        metadata = {key: value for key, value in obj["metadata"].items() if key not in _OF_AN_EXPORT}
        if resource.namespaced:
            metadata["namespace"] = metadata.get("namespace") or self.credentials.namespace
            self._put_namespace(metadata["namespace"])
        return self._api.apply(resource, obj | {"metadata": metadata}, _AUTHOR)

    def make_home(self, owner: Obj) -> None:
        """Where the record goes. A cluster-scoped owner's is the same each time, or a Namespace or a CRD that an
        earlier call left would belong to another set."""
        if not (self._served(owner).namespaced or ref_of(owner).namespace):
            self.credentials = in_namespace(self.credentials, _AUTHOR)
        self._put_namespace(self.credentials.namespace)

    def _served(self, obj: Obj) -> Resource:
        kind = (obj["apiVersion"], obj["kind"])
        wait_until(lambda: bool(self._discovery.find(*kind)), 3)  # its CRD may be new
        return self._discovery.require(*kind)

    def _put_namespace(self, name: str) -> None:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        self._api.apply(self._discovery.require("v1", "Namespace"), namespace, f"{_AUTHOR}-namespace")

    def require_absent(self, owner: Obj) -> None:
        resource = self._served(owner)
        ref = ref_of(owner)._replace(namespace=self.credentials.namespace if resource.namespaced else "")
        if self._get(resource.path_of(ref)):
            raise InputError(f"versions: {ref} exists already, and would be deleted. Give it another name")

    def put_owner(self, owner: Obj) -> None:
        try:
            live = self.put(owner)
        except ApiError as error:
            raise StepFailed(f"the server refuses the owner: {error}") from None
        self._owner_path = self._path(live)

    def delete_owner(self) -> None:
        self._api.request("DELETE", self._owner_path)

    def owner(self) -> Obj | None:
        return self._get(self._owner_path)

    def members(self) -> dict[ObjectRef, Obj]:
        """All that the operator wrote as a member of any set, and that is still there."""
        found = {path: self._get(path) for path in sorted(self._written - {self._owner_path})}
        return {
            ref_of(live): live
            for path, live in found.items()
            if live and annotation(live, MEMBER_ANNOTATION) and not self._is_anothers(path, live)
        }

    def _is_anothers(self, path: str, live: Obj) -> bool:
        """A create that found the name taken has not made the object the operator's."""
        return bool(self._earlier[path]) and label(live, MANAGER_LABEL) != manager_mark(self.manager)

    def wipe(self) -> None:
        """Namespaces and CRDs stay: without controllers they would never finish going."""
        paths = sorted(self._written - {self._owner_path})
        for path in paths:  # first, or the garbage collector would take what was adopted
            if (earlier := self._earlier[path]) and ref_of(earlier)[:2] not in (NAMESPACE, CRD):
                self._put_back(path, earlier)
        for path in [self._owner_path, *(path for path in paths if not self._earlier[path])]:
            live = self._get(path)
            is_ours = live and (path == self._owner_path or label(live, MANAGER_LABEL))
            if live and is_ours and ref_of(live)[:2] not in (NAMESPACE, CRD):
                self._remove(path)
        self._written.clear()

    def _put_back(self, path: str, earlier: Obj) -> None:
        """What was there before the operator, which may have adopted, changed or pruned it."""
        live = self._get(path)
        if live and live["metadata"]["resourceVersion"] == earlier["metadata"]["resourceVersion"]:
            return
        if live is None:
            metadata = {key: value for key, value in earlier["metadata"].items() if key not in _OF_AN_EXPORT}
            self._api.request("POST", path.rpartition("/")[0], body=earlier | {"metadata": metadata})
        elif label(live, MANAGER_LABEL) == manager_mark(self.manager):
            identity = {key: live["metadata"][key] for key in ("uid", "resourceVersion")}
            with suppress(ApiError):  # a field may not be able to go back, and that is no reason to delete it
                self._api.request("PUT", path, body=earlier | {"metadata": earlier["metadata"] | identity})

    # What the operator does

    def run(self, stop_before: int | None = None) -> Result | None:
        """Start the operator, and let it visit until it has nothing to write. None if it was stopped first."""
        stopped = threading.Event()
        writes: list[str] = []

        def note(method: str, target: str) -> None:
            if is_asked_again():
                return
            path = target.partition("?")[0]
            if len(writes) == stop_before:
                self.last_write = f"{method} {path}"
                stopped.set()
            if stopped.is_set():
                raise CancelledError
            writes.append(path)
            self._note_path(method, target)

        with self._operator() as (reconciler, reads), suppress(CancelledError):
            served, failures, idle = None, 0, 0
            token = cancellation.set(stopped)
            try:
                for _ in range(_VISITS_AT_MOST):
                    if (owner := self.owner()) is None:
                        return Result(ActionPlan())
                    before = len(writes)
                    if served is None:
                        served = Served(reconciler, owner, self._functions, reads, Pacer(None, ""))
                        writer = LiveVisitWriter(served)
                    served.client.copy.offer(owner)
                    try:
                        with guarding(note):
                            outcome = visit(served, writer).outcome
                    except OwnerGoneError:
                        continue
                    pause()
                    if writer.reporting.reporter.dropped:
                        dropped = ", ".join(writer.reporting.reporter.dropped)
                        raise StepFailed(f"the server drops {dropped}. Declare these in the CRD's schema")
                    failures = failures + 1 if isinstance(outcome, Exception) else 0
                    if isinstance(outcome, Exception) and failures == _FAILURES_AT_MOST:
                        raise StepFailed(described(outcome))
                    if isinstance(outcome, Exception) or outcome.changed:
                        idle = 0
                    elif not outcome.ready:
                        self._help_along(outcome, idle := idle + 1)
                    elif len(writes) == before or (idle := idle + 1) > 2:  # a status may hold the time
                        return outcome
            finally:
                cancellation.reset(token)
            what = outcome if isinstance(outcome, Exception) else outcome.plan
            raise StepFailed(f"it does not settle. After {_VISITS_AT_MOST} visits it still writes:\n{what}")
        return None

    def desired(self, owner: Obj) -> dict[ObjectRef, Obj]:
        """What the function returns now, normalised. Nothing is applied."""
        with self._operator() as (reconciler, reads), guarding(self._note_path):
            return desired_by(engine_of(reconciler), reads, self._functions, owner)

    def _note_path(self, method: str, target: str) -> None:
        path = target.partition("?")[0].removesuffix("/status")
        if path not in self._earlier:
            self._earlier[path] = self._get(path)
        self._written.add(path)

    @contextmanager
    def _operator(self) -> Iterator[tuple[Reconciler, Reads]]:
        """As after a restart. One write at a time, so that they have an order."""
        with (
            twin_of(
                self._reconciler, self.credentials, self.kinds, self._pool, self._discovery
            ) as reconciler,
            closing(Reads(engine_of(reconciler), lambda owner: None)) as reads,
        ):
            yield reconciler, reads

    # What the rest of a cluster does

    def _help_along(self, outcome: Result, attempt: int) -> None:
        """The function waits, most likely for a child's status, or a deleted member waits for a controller."""
        reasons = "; ".join(map(str, outcome.waiting or outcome.outcomes))
        if attempt > (12 if self._has_controllers else 3):
            raise StepFailed(f"it keeps waiting: {reasons}. If that is for an object, add it to given=")
        if self._has_controllers:
            if not self._has_kubelet:
                self._has_kubelet = True
                self._closing.enter_context(Kubelet(self._plane, self.credentials.namespace, _fate))
            pause(backoff(attempt, 0.05, _CONTROLLERS_PATIENCE / 6))
            return
        for live in self.members().values():
            if "deletionTimestamp" in live["metadata"]:
                self._remove(self._path(live))
            elif status := _healthy_status(live):
                self._merge(f"{self._path(live)}/status", {"status": status})

    def _remove(self, path: str) -> None:
        with suppress(ApiError):  # a controller may be quicker
            self._api.request(
                "DELETE", path, body={"propagationPolicy": "Background", "gracePeriodSeconds": 0}
            )
            if self._get(path):
                self._merge(path, {"metadata": {"finalizers": None}})

    def _merge(self, path: str, patch: Obj) -> None:
        self._api.request(
            "PATCH", path, {"fieldManager": _AUTHOR}, patch, content_type="application/merge-patch+json"
        )

    def _get(self, path: str) -> Obj | None:
        try:
            found = self._api.request("GET", path) if path else {}
        except ApiError as error:
            if not is_unlistable(error):
                raise
            return None
        return found if dig(found, "metadata", "name") else None

    def _path(self, live: Obj) -> str:
        return self._discovery.require(live["apiVersion"], live["kind"]).path_of(ref_of(live))


_OF_AN_EXPORT = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def desired_by(engine: Engine, reads: Reads, functions: Functions, owner: Obj) -> dict[ObjectRef, Obj]:
    context = Context(Inputs(engine, reads, owner))
    objects, _ = Caller(functions).objects(functions.children, as_offered(owner), context)
    desired = engine.desire(
        [each for each in objects if not isinstance(each, Effect)], engine.request(owner, Options())
    )
    return {ref: intent.desired.at_creation for ref, intent in desired.intents.items()}


def _fate(pod: Obj) -> Fate:
    return Fate.running() if pod["spec"].get("restartPolicy") == "Always" else Fate.exit(0)


def _healthy_status(live: Obj) -> Obj | None:
    kind, now, seen = (
        ref_of(live)[:2],
        timestamp(),
        {"observedGeneration": live["metadata"].get("generation")},
    )
    if kind in (("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "ReplicaSet")):
        counts = ("replicas", "readyReplicas", "availableReplicas", "updatedReplicas")
        return seen | dict.fromkeys(counts, live["spec"]["replicas"])
    if kind == ("apps", "DaemonSet"):
        return seen
    if kind == ("batch", "Job") and not dig(live, "status", "succeeded"):
        conditions = [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")]
        return {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    if kind == ("", "Pod"):
        runs_on = live["spec"]["restartPolicy"] == "Always"
        return (
            {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            if runs_on
            else {"phase": "Succeeded"}
        )
    return {"phase": "Bound"} if kind == ("", "PersistentVolumeClaim") else None
