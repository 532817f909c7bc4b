"""What follows an owner's deletion: `finalize`, then the children, then what `finalize` made, then our finalizer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._controller.conditions import AssessedError
from reconcilekit._controller.context import Wait
from reconcilekit._controller.finalizer import Finalizer, finalizer_of, finalizers_on, released
from reconcilekit._controller.options import Settings
from reconcilekit._controller.owner import RELEASE_ANNOTATION, OwnerClient, input_digest
from reconcilekit._controller.status import Reporter
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Children, Obj
from reconcilekit._plan.plan import ActionPlan, Result, Waiting
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.gate import foreign_finalizers
from reconcilekit._reconciler.work import Request
from reconcilekit._sets.marks import Scope
from reconcilekit._telemetry import log

Call = Callable[[Children], tuple[list[Any], Wait | None]]


@dataclass(slots=True)
class Cleanup:
    _owners: OwnerClient
    _children: Children
    _settings: Settings
    _finalizer: Finalizer
    _reporter: Reporter
    is_orphaning: bool = False  # whether the owner was seen with the finalizer of --cascade=orphan
    _finalized: tuple[bytes, list[Any]] | None = (
        None  # the owner's input, and what `finalize` returned for it
    )

    def run(self, owner: Obj, call: Call) -> Result | None:
        """What holds the owner, or None if there is nothing left to say about it."""
        manager, state = self._owners.manager, self._finalizer.state(owner)
        ours, lifted = finalizer_of(manager), released(owner, manager)
        if lifted:
            self._give_up(owner, lifted, call)
        if state.is_held and ours not in lifted:
            for step in (self._finalize, self._delete_children, self._delete_finalizes_objects):
                if (result := step(owner, call)) is not None and not result.ready:
                    return result
            self._finalizer.remove(owner, [ours])
            return None
        theirs = [name for name in finalizers_on(owner) if name != ours and name not in lifted]
        return waiting_on(owner, f"it is held by {', '.join(theirs)}") if theirs else None

    def _finalize(self, owner: Obj, call: Call) -> Result | None:
        """Once it has returned and its objects are ready, a mark on the owner says so: the children may go next."""
        if self._settings.finalize is None or self._finalizer.state(owner).is_finalized:
            return None
        wait, stated = None, input_digest(owner)
        if self._finalized is not None and self._finalized[0] == stated:
            objects = self._finalized[1]
        else:
            objects, wait = call(self._settings.finalize)
            self._finalized = None if wait else (stated, objects)
        request = self._finalizes_set(owner, is_partial=wait is not None)
        request = replace(request, add_finalizer=partial(self._finalizer.add, owner, request.set))
        result = self._owners.engine.reconcile(objects, request) if objects else Result(ActionPlan())
        if wait is not None:
            return waiting_on(owner, wait.message, result)
        if result.ready:
            self._finalizer.mark_finalized(owner)
        return result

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
        objects, wait = call(self._children)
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
    return engine.request(owner, in_loop=True, **flags)


def waiting_on(owner: Obj, reason: str, result: Result | None = None) -> Result:
    result = result or Result(ActionPlan())
    return replace(result, waiting=(Waiting(ref_of(owner), reason), *result.waiting))
