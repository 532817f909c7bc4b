"""What follows an owner's deletion: `finalize`, then the children, then what `finalize` made, then our finalizer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._controller.conditions import AssessedError
from reconcilekit._controller.context import Wait
from reconcilekit._controller.finalizer import Finalizer, finalizer_of, is_left_to, released
from reconcilekit._controller.functions import Functions
from reconcilekit._controller.options import Settings
from reconcilekit._controller.owner import RELEASE_ANNOTATION, OwnerClient, as_offered
from reconcilekit._controller.rivals import refuse_shared
from reconcilekit._controller.status import Reporter
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.errors import InputError, OwnershipError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Children, Obj
from reconcilekit._objects.selectors import Selector
from reconcilekit._objects.text import inert
from reconcilekit._plan.plan import ActionPlan, ApplyError, Result, Waiting
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.gate import foreign_finalizers
from reconcilekit._reconciler.work import Request
from reconcilekit._sets import marks
from reconcilekit._sets.marks import ObjectSet, Scope
from reconcilekit._sets.policy import is_kept
from reconcilekit._telemetry import log

Call = Callable[[Children], tuple[list[Any], Wait | None]]
WithInputs = Callable[
    [Request], Request
]  # adds what the function has read, by which the breaker judges repeats

# A finished one cannot run again, so taking an earlier owner's would pass its old backup off as this one's.
_RUN_ONCE = (("batch", "Job"), ("", "Pod"))


@dataclass(slots=True)
class Cleanup:
    _owners: OwnerClient
    _functions: Functions
    _finalizer: Finalizer
    _reporter: Reporter
    is_orphaning: bool = False  # whether the owner was seen with the finalizer of --cascade=orphan

    @property
    def _settings(self) -> Settings:
        return self._functions.settings

    def run(self, owner: Obj, call: Call, with_inputs: WithInputs) -> Result | None:
        """What holds the owner, or None if there is nothing left to say about it."""
        manager, selector, is_picked = (
            self._owners.manager,
            self._functions.selector,
            self._functions.picks(owner),
        )
        # Another shard may have taken it since our copy was made.
        if not is_picked and not is_left_to(selector, manager, owner := as_offered(self._owners.read(owner))):
            return None
        self._finalizer.take_over(owner)
        state = self._finalizer.state(owner)
        ours, lifted = finalizer_of(manager), released(owner, manager)
        if lifted:
            self._give_up(owner, lifted, call)
        if state.is_held and ours not in lifted:
            if not (is_picked or state.is_served_by(selector)):
                self._explain_unpicked(owner)
                return None
            finalize = partial(self._finalize, with_inputs=with_inputs)
            for step in (finalize, self._delete_children, self._delete_finalizes_objects):
                if (result := step(owner, call)) is not None and not result.ready:
                    return result
            self._finalizer.remove(owner, [ours])
        present = owner["metadata"].get("finalizers") or ()
        theirs = [name for name in present if name not in (ours, "orphan", *lifted)]
        return waiting_on(owner, inert(f"it is held by {', '.join(theirs)}")) if theirs else None

    def _explain_unpicked(self, owner: Obj) -> None:
        """It may be another shard's, so its status is not ours to write."""
        message = (
            f"It is held by {finalizer_of(self._owners.manager)}, and the operator's selector "
            f"{self._functions.selector.text!r} does not pick it. If no other operator does, label it again so that it "
            f'is cleaned up, or annotate it {RELEASE_ANNOTATION}="true"'
        )
        log("info", "deletion.held", detail=message)
        if self._settings.events:
            self._reporter.event(owner, "Deleting", message, warning=True)

    def _finalize(self, owner: Obj, call: Call, with_inputs: WithInputs) -> Result | None:
        """Once it has returned and its objects are ready, a mark on the owner says so: the children may go next.

        Until then each visit calls it. What it no longer yields is not waited for, and is deleted last with the rest.
        """
        if self._finalizer.state(owner).is_finalized:
            return None
        refuse_shared(self._functions, owner)
        if self._settings.finalize is None:
            return None
        objects, wait = call(self._settings.finalize)
        request = with_inputs(self._finalizes_set(owner, is_partial=wait is not None))
        request = replace(request, add_finalizer=partial(self._finalizer.add, owner, request.set))
        result = self._apply(owner, objects, request) if objects else Result(ActionPlan())
        if wait is not None:
            return waiting_on(owner, wait.message, result)
        if result.ready:
            self._finalizer.mark_finalized(owner)
        return result

    def _apply(self, owner: Obj, objects: list[Any], request: Request) -> Result:
        """Each namesake's `finalize` has a set of its own, so what an earlier one kept has to be adopted."""
        engine = self._owners.engine
        try:
            return engine.reconcile(objects, request)
        except ApplyError as error:
            refused = [
                each.action for each in error.result.failures if isinstance(each.error, OwnershipError)
            ]
            if not refused or not all(
                self._is_namesakes_backup(each.api_version, each.ref, request.set) for each in refused
            ):
                raise
        names = ", ".join(str(each.ref) for each in refused)
        message = f"Left by an earlier owner of the same name, and taken for this one's `finalize`: {names}"
        log("warning", "finalize.inherited", detail=message)
        if self._settings.events:
            self._reporter.event(owner, "ReconcileWarning", message, warning=True)
        return engine.reconcile(objects, replace(request, adopt=True))

    def _is_namesakes_backup(self, api_version: str, ref: ObjectRef, ours: ObjectSet) -> bool:
        engine = self._owners.engine
        live = engine.api.get(engine.discovery.require(api_version, ref.kind), ref)
        if (
            live is None
            or ref[:2] in _RUN_ONCE
            or not (is_kept(live) or BUILT_IN_KINDS.of(*ref[:2]).protected)
        ):
            return False
        set_id = marks.label(live, marks.SET_LABEL) or ""
        if not (marks.is_labelled(live, ours) and marks.has_member_hash(live, set_id)):
            return False
        if finalizes := marks.label(live, marks.FINALIZES_LABEL):
            return finalizes == ours.labels[marks.FINALIZES_LABEL]
        # Release 0.2.0 set no such label. But only a `finalize` leaves a member that has no owner and no record.
        return not marks.annotation(live, marks.OWNER_ANNOTATION) and not engine.api.list(
            CONFIG_MAPS, ours.namespace, Selector({marks.RECORD_LABEL: set_id}).text
        )

    def _delete_children(self, owner: Obj, call: Call) -> Result | None:
        if self.is_orphaning:
            return None
        if others := foreign_finalizers(owner):
            return waiting_on(owner, f"its children stay until {', '.join(others)} has finished")
        return self._delete(self._childrens_set(owner, call))

    def _delete_finalizes_objects(self, owner: Obj, _: Call) -> Result | None:
        has_run = self._finalizer.state(owner).is_finalized
        return self._delete(self._finalizes_set(owner, **_DELETES)) if has_run else None

    def _delete(self, request: Request) -> Result:
        result = self._owners.engine.reconcile([], request)
        # The finalizer goes only once a fresh look finds nothing.
        return self._owners.engine.reconcile([], request) if result.changed and result.ready else result

    def _childrens_set(self, owner: Obj, call: Call) -> Request:
        engine, request = self._owners.engine, self._request(owner, **_DELETES)
        if request.on_owner is not None or engine.api.get(CONFIG_MAPS, request.set.record):
            return request
        # The first release listed nothing on the owner, and the record is lost. The function knows where to look.
        objects, wait = call(self._functions.children)
        if wait is not None:
            raise InputError(f"its record is lost, and the function waits: {wait.message}")
        return replace(
            request,
            on_owner=Scope.of(engine.prepare(objects, request).intents, request.set).text(request.set),
        )

    def _finalizes_set(self, owner: Obj, **flags: bool) -> Request:
        """A set with no owner, whose members the garbage collector therefore leaves alone."""
        request = self._request(owner, **flags)
        name = f"{request.set.name}-finalize-{owner['metadata']['uid']}"
        object_set = replace(request.set, name=name, owner=None, finalizes=ref_of(owner))
        return replace(request, set=object_set, owner_is_going=False, adopt=False)

    def _request(self, owner: Obj, **flags: bool) -> Request:
        request = _loop_request(self._owners.engine, self._settings, owner, **flags)
        return replace(request, on_owner=self._finalizer.state(owner).scope)

    def _give_up(self, owner: Obj, finalizers: list[str], call: Call) -> None:
        left = "whatever the garbage collector cannot reach"
        if finalizer_of(self._owners.manager) in finalizers:
            with suppress(ReconcileKitError, AssessedError):
                requests = [self._childrens_set(owner, call), self._finalizes_set(owner, **_DELETES)]
                works = [self._owners.engine.plan([], request) for request in requests]
                found = [*(ref for work in works for ref in work.going)]
                found += [s.action.ref for work in works for s in work.deletions if s.action.verb == "delete"]
                if not any(work.record_error for work in works):
                    left = ", ".join(map(str, found)) or "nothing"
                elif works[0].recorded.kinds:
                    left = f"any of {works[0].recorded.text(requests[0].set).rstrip(';')}"
        message = f"Released by {RELEASE_ANNOTATION}. Left behind: {left}"
        log("warning", "finalizer.released", detail=message)  # a terminating namespace takes no Event
        if self._settings.events:
            self._reporter.event(owner, "Released", message, warning=True)
        self._finalizer.remove(owner, finalizers)


_DELETES = {"prune": True, "allow_empty": True, "deletes_set": True}


def childrens_request(engine: Engine, settings: Settings, owner: Obj, wait: Wait | None) -> Request:
    """For a living owner. A function that waits has not dropped its other children."""
    flags = {"prune": settings.prune and wait is None, "is_partial": wait is not None}
    return _loop_request(engine, settings, owner, allow_empty=settings.allow_empty, **flags)


def _loop_request(engine: Engine, settings: Settings, owner: Obj, **flags: Any) -> Request:
    flags |= {"adopt": settings.adopt, "delete_protected": settings.delete_protected}
    return engine.request(owner, in_loop=True, has_finalize=settings.finalize is not None, **flags)


def waiting_on(owner: Obj, reason: str, result: Result | None = None) -> Result:
    result = result or Result(ActionPlan())
    return replace(result, waiting=(Waiting(ref_of(owner), reason), *result.waiting))
