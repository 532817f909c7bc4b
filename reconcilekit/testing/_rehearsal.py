"""The cluster around an operator under test: it installs an owner, waits for the operator, and wipes it all again."""

import contextvars
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import ignoring, is_unlistable
from reconcilekit._api.wire import MERGE_PATCH, SECRETS, Resource
from reconcilekit._api.writes import written_by
from reconcilekit._auth.credentials import in_namespace
from reconcilekit._controller.conditions import assess
from reconcilekit._controller.context import Context, Inputs
from reconcilekit._controller.events import timestamp
from reconcilekit._controller.functions import Caller, Functions, described
from reconcilekit._controller.owner import BehindError, as_offered, input_digest
from reconcilekit._controller.reads import Reads
from reconcilekit._http.guards import guarding
from reconcilekit._kinds.table import CRD, NAMESPACE, KindInfo, KindRule, Kinds
from reconcilekit._objects.errors import ApiError, InputError
from reconcilekit._objects.identity import ObjectRef, controller_of, is_going, ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._plan.effect import Effect
from reconcilekit._plan.plan import ActionPlan, Result
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.reconciler import Reconciler, engine_of, twin_of
from reconcilekit._reconciler.request import Options
from reconcilekit._sets.marks import MANAGER_LABEL, MEMBER_ANNOTATION, annotation, label, manager_mark
from reconcilekit._sets.members import generated_keys
from reconcilekit._waiting import backoff, wait_until
from reconcilekit.testing._control_plane import ControlPlane
from reconcilekit.testing._kubelet import Fate, Kubelet
from reconcilekit.testing._operator import LONG_PATIENCE, RUN, Operator, StepFailed, Visit

_CHANGES_AT_MOST = 50  # visits that change a child or run a new effect
_FAILURES_AT_MOST = 3  # in a row: a conflict with a real controller passes
_REPORTS_AT_MOST = 3  # by visits in a row that are ready and change no child: a status may hold the time
_SHORT_PATIENCE = 2.0  # seconds without progress, where only our own watches may be behind
_BEHIND = "the owner changes during every visit"
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_MADE_BY_CONTROLLERS = (
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "ControllerRevision"),
    ("v1", "Pod"),
    ("v1", "PersistentVolumeClaim"),
)
_AUTHOR = "assert-converges"


class _AlwaysReady(Kinds):
    """No pod really runs here, so stages and replacements could wait for ever. CRDs are really established."""

    def of(self, group: str, kind: str) -> KindInfo:
        info = super().of(group, kind)
        return info if (group, kind) == CRD else replace(info, ready=lambda live: True)


class _RepeatingApi(Api):
    """Stores the first value that was generated for a key in place of each later one.

    What a function derives from a generated value, such as a checksum, is then alike in every install.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._values: dict[tuple[str, str], str] = {}

    def request(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, body: Any = None, **options: Any
    ) -> Obj:
        if dig(body, "kind") == "Secret" and (keys := generated_keys(body)):
            ref, data = ref_of(body), dict(body["data"])
            stored = self.get(SECRETS, ref)
            for key in keys - set(dig(stored, "data") or ()):
                data[key] = self._values.setdefault((ref.name, key), data[key])
            body = body | {"data": data}
        return super().request(method, path, query, body, **options)


class Rehearsal:
    """One owner at a time. `wipe` removes it with all that the operator made."""

    def __init__(
        self,
        plane: ControlPlane,
        functions: Functions,
        rules: Iterable[KindRule],
        namespace: str,
        *,
        kubelet: bool,
    ) -> None:
        self._plane, self._functions, self._runs_pods = plane, functions, kubelet
        self._has_controllers = "kube-controller-manager" in plane._binaries
        if kubelet and not self._has_controllers:
            raise InputError(
                "kubelet: nothing makes pods on this plane. Give it a ControlPlane(controller_manager=True), "
                "such as the fixture control_plane_with_controllers"
            )
        self.manager, self.kinds = _AUTHOR, Kinds(rules) if kubelet else _AlwaysReady(rules)
        self.credentials = in_namespace(plane.credentials, namespace)
        self._closing = ExitStack()
        pool = self._closing.enter_context(ClientPool())
        self._api = Api(self.credentials, pool)
        self._operators_api, self._discovery = _RepeatingApi(self.credentials, pool), Discovery(self._api)
        self._operator: Operator | None = None
        self._deleted: list[str] = []  # the paths that wait for a garbage collector, on a plane without one
        # In a context of its own, so that the guard does not take our write for the operator's.
        self._operators_api.write_listeners.append(lambda _: contextvars.Context().run(self._collect))
        self._written: set[str] = set()  # the paths of objects
        self._earlier: dict[str, Obj | None] = {}  # what each path held before the operator first wrote to it
        self._owner_path = ""
        self._older: dict[str, set[str]] = {}  # by namespace, the UIDs from before the operator wrote there
        self._with_kubelet: set[str] = set()  # namespaces
        self.stopped_before = ""  # the write at which `go` last stopped the operator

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
            self.credentials = self._operators_api.credentials = in_namespace(self.credentials, _AUTHOR)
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

    def owner(self) -> Obj | None:
        return self._get(self._owner_path)

    def members(self) -> dict[ObjectRef, Obj]:
        """All that the operator wrote as a member of any set, and that is still there."""
        found = {path: self._get(path) for path in sorted(self._written.copy() - {self._owner_path})}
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
        self.stop()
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
        wait_until(lambda: not self._sweep(), LONG_PATIENCE)

    def _sweep(self) -> bool:
        """Remove what controllers made for the workloads, or the next install would find its claims. True if any."""
        made = [
            live
            for namespace in self._older
            for kind in _MADE_BY_CONTROLLERS
            for live in self._api.list(self._discovery.require(*kind), namespace)
            if self._is_made_for_us(live)
        ]
        for live in made:
            self._remove(self._path(live))
        return bool(made)

    def _is_made_for_us(self, live: Obj) -> bool:
        older = self._older.get(ref_of(live).namespace)
        if older is None or (live["apiVersion"], live["kind"]) not in _MADE_BY_CONTROLLERS:
            return False
        return older.isdisjoint([live["metadata"]["uid"], dig(controller_of(live), "uid")])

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

    def go(self, version: Obj | None, stop_after: int | None = None) -> Result | None:
        """Give the owner this version, or delete it, and let the operator settle. None if it was stopped first.

        An operator that is running takes the change from its watch. Otherwise one is started afterwards.
        """
        if self._operator is not None:
            self._operator.stop_after(stop_after)
        if version is not None:
            self.put_owner(version)
        elif (owner := self.owner()) and not is_going(owner):
            self._api.request("DELETE", self._owner_path)
        if (owner := self.owner()) is None:
            return Result(ActionPlan())
        if self._operator is None:
            self._operator = Operator(
                self._new_reconciler(cache=True), owner, self._functions, self._note_write
            )
            self._operator.stop_after(stop_after)
            self._operator.start()
        result = self._settle(self._operator)
        self.stopped_before = self._operator.stopped_before
        self._operator.stop_after(None)
        if self.stopped_before:
            self.stop()
            return None
        return result

    def stop(self) -> None:
        operator, self._operator = self._operator, None
        if operator is not None:
            operator.close()

    def _settle(self, operator: Operator) -> Result:
        """Until the owner is gone, or is ready after a visit that had nothing to write."""
        changes = failures = reports = idle = 0
        effects: set[str] = set()
        since, delay = time.monotonic(), 0.1
        while True:
            visit = operator.next_visit(delay)
            if operator.stopped_before or (owner := self.owner()) is None:
                return Result(ActionPlan())
            if visit is None:
                continue
            _check(visit)
            outcome, ran = visit.outcome, {what for method, what in visit.writes if method == RUN}
            unmet = _unmet(visit, owner, has_status=bool(self._functions.settings.status))
            has_failed = isinstance(outcome, Exception) and not isinstance(outcome, BehindError)
            if (failures := failures + 1 if has_failed else 0) == _FAILURES_AT_MOST:
                raise StepFailed(unmet)
            if has_failed or ran - effects or (isinstance(outcome, Result) and outcome.changed):
                if (changes := changes + 1) == _CHANGES_AT_MOST:
                    work = (isinstance(outcome, Result) and outcome.plan) or unmet
                    raise StepFailed(f"it does not settle. After {changes} visits it still writes:\n{work}")
                effects, reports, idle, since, delay = effects | ran, 0, 0, time.monotonic(), 0.05 * failures
            elif unmet:
                patience = LONG_PATIENCE if self._has_controllers or effects else _SHORT_PATIENCE
                if (idle := idle + 1) > 3 and time.monotonic() - since > patience:
                    raise StepFailed(f"it never becomes Ready: {unmet}")
                if unmet != _BEHIND:
                    self._help_along()
                delay = backoff(idle - 1, 0.01, 0.5)
            elif not visit.writes or (reports := reports + 1) == _REPORTS_AT_MOST:
                assert isinstance(outcome, Result)
                return outcome
            else:
                delay = 0

    def desired(self, owner: Obj) -> dict[ObjectRef, Obj]:
        """What the function returns now, normalised. Nothing is applied."""
        with self._new_reconciler(cache=False) as reconciler, guarding(self._note_write):
            return desired_by(engine_of(reconciler), self._functions, owner)

    def _new_reconciler(self, *, cache: bool) -> Reconciler:
        """As after a restart. One write at a time, so that they have an order."""
        with Reconciler(self.credentials, manager=self.manager, cache=cache, parallelism=1) as pattern:
            return twin_of(pattern, self._operators_api, self.kinds, self._discovery)

    def _note_write(self, method: str, target: str) -> None:
        path = target.partition("?")[0].removesuffix("/status").removesuffix("/eviction")
        namespace = written_by(method, path, None, None).namespace
        if self._has_controllers and namespace and namespace not in self._older:
            kinds = (*_MADE_BY_CONTROLLERS, *(("apps/v1", kind) for kind in _WORKLOADS))
            lists = (self._api.list(self._discovery.require(*kind), namespace) for kind in kinds)
            self._older[namespace] = {live["metadata"]["uid"] for each in lists for live in each}
            if self._runs_pods:
                self._start_kubelets()
        if path not in self._earlier:
            live = self._get(path)
            self._earlier[path] = None if live and self._is_made_for_us(live) else live
        self._written.add(path)
        if method == "DELETE" and not self._has_controllers:
            self._deleted.append(path)

    # What the rest of a cluster does

    def _collect(self) -> None:
        """Lift the garbage collector's finalizers at once. A recreate waits for that within its visit."""
        while self._deleted:
            held = dig(self._get(path := self._deleted.pop()), "metadata", "finalizers") or []
            if (rest := [each for each in held if each not in ("orphan", "foregroundDeletion")]) != held:
                self._merge(path, {"metadata": {"finalizers": rest}})

    def _start_kubelets(self) -> None:
        for namespace in self._older.keys() - self._with_kubelet:
            self._with_kubelet.add(namespace)
            self._closing.enter_context(Kubelet(self._plane, namespace, _fate))

    def _help_along(self) -> None:
        """The function waits, most likely for a child's status, or a deleted member waits for a controller."""
        if self._has_controllers:
            if not self._runs_pods:
                self._start_kubelets()
            return
        for live in self.members().values():
            if is_going(live):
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
        self._api.request("PATCH", path, {"fieldManager": _AUTHOR}, patch, content_type=MERGE_PATCH)

    def _get(self, path: str) -> Obj | None:
        found = None
        with ignoring(is_unlistable):
            found = self._api.request("GET", path) if path else None
        return found if dig(found, "metadata", "name") else None

    def _path(self, live: Obj) -> str:
        return self._discovery.require(live["apiVersion"], live["kind"]).path_of(ref_of(live))


_OF_AN_EXPORT = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def _check(visit: Visit) -> None:
    """For the faults that no later visit makes good."""
    if visit.dropped:
        raise StepFailed(f"the server drops {', '.join(visit.dropped)}. Declare these in the CRD's schema")
    if isinstance(visit.outcome, Exception) and assess(visit.outcome).reason == "EffectFailed":
        effect = [what for method, what in visit.writes if method == RUN][-1]
        raise StepFailed(f"the effect {effect!r} fails: {described(visit.outcome)}")


def _unmet(visit: Visit, owner: Obj, *, has_status: bool) -> str:
    """Why the owner is not Ready after this visit, or nothing."""
    result = visit.outcome
    if isinstance(result, Exception):
        return _BEHIND if isinstance(result, BehindError) else described(result)
    if visit.input != input_digest(as_offered(owner)):
        return _BEHIND
    if not result.ready:
        reasons = "; ".join(map(str, result.waiting or result.outcomes))
        return f"it keeps waiting: {reasons}. If that is for an object, add it to given="
    for each in maps_in(dig(owner, "status", "conditions")):
        if has_status and each.get("type") == "Ready" and each.get("status") != "True":
            return f"its condition Ready is {each.get('status')}: {each.get('reason', '')} {each.get('message', '')}"
    return "the rollout holds it" if visit.is_held else ""


def desired_by(engine: Engine, functions: Functions, owner: Obj) -> dict[ObjectRef, Obj]:
    with closing(Reads(engine, lambda owners: None)) as reads:
        context = Context(Inputs(engine, reads, owner))
        objects, _ = Caller(functions).objects(functions.children, as_offered(owner), context)
    children = [each for each in objects if not isinstance(each, Effect)]
    desired = engine.desire(children, engine.request(owner, Options()))
    return {ref: intent.desired.at_creation for ref, intent in desired.intents.items()}


def _fate(pod: Obj) -> Fate:
    return Fate.running() if pod["spec"].get("restartPolicy") == "Always" else Fate.exit(0)


def _healthy_status(live: Obj) -> Obj | None:
    kind, now = ref_of(live)[:2], timestamp()
    seen = {"observedGeneration": live["metadata"].get("generation")}
    if kind in (("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "ReplicaSet")):
        counts = ("replicas", "readyReplicas", "availableReplicas", "updatedReplicas")
        return seen | dict.fromkeys(counts, live["spec"]["replicas"])
    if kind == ("apps", "DaemonSet"):
        return seen
    if kind == ("batch", "Job") and not dig(live, "status", "succeeded"):
        conditions = [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")]
        return {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    if kind == ("", "Pod"):
        if live["spec"]["restartPolicy"] != "Always":
            return {"phase": "Succeeded"}
        return {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return {"phase": "Bound"} if kind == ("", "PersistentVolumeClaim") else None
