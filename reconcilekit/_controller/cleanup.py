"""What follows an owner's deletion: `finalize`, then the children, then what `finalize` made, then our finalizer."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._controller.calls import Calls
from reconcilekit._controller.conditions import AssessedError, waiting_on
from reconcilekit._controller.context import Wait
from reconcilekit._controller.effects import Effects, waits_for
from reconcilekit._controller.finalizer import (
    Finalizer,
    finalizer_of,
    held_state,
    is_deletion_held,
    is_left_to,
    released,
)
from reconcilekit._controller.functions import Functions
from reconcilekit._controller.namesakes import beside_namesakes
from reconcilekit._controller.options import Settings
from reconcilekit._controller.owner import RELEASE_ANNOTATION, as_offered, has_current_report
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._controller.rivals import refuse_shared
from reconcilekit._controller.status import Reporter
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import inert
from reconcilekit._plan.plan import Result
from reconcilekit._reconciler import orphans
from reconcilekit._reconciler.request import DueEffect, Options, Request
from reconcilekit._reconciler.results import Executed
from reconcilekit._reconciler.rules import foreign_finalizers
from reconcilekit._sets.marks import Scope
from reconcilekit._telemetry import log

_OTHER_SHARDS_SECONDS = 5.0  # for another shard to report on a deletion, before we explain it


@dataclass(frozen=True, slots=True)
class Cleanup:
    _client: OwnerClient
    _functions: Functions
    _finalizer: Finalizer
    _effects: Effects
    _reporter: Reporter

    @property
    def _settings(self) -> Settings:
        return self._functions.settings

    def run(self, calls: Calls) -> Result | None:
        """What holds the owner, or None if there is nothing left to say about it."""
        owner, manager, selector = calls.owner, self._client.manager, self._functions.selector
        is_picked = self._functions.picks(owner)
        # Another shard may have taken it since our copy was made.
        if not is_picked and not is_left_to(selector, manager, owner := as_offered(self._client.read())):
            self._explain_if_unattended(calls, owner)
            return None
        self._finalizer.take_over(owner)
        state = self._finalizer.state()
        ours, lifted = finalizer_of(manager), released(owner, manager)
        if lifted:
            self._give_up(calls, lifted)
        if state.is_held and ours not in lifted:
            if not (is_picked or state.is_served_by(selector)):
                self._explain_unpicked(owner)
                return None
            for step in (self._finalize, self._delete_children, self._delete_finalizes_objects):
                if (result := step(calls)) is not None and (calls.wait or not result.ready):
                    return result
            self._finalizer.remove([ours])
        present = owner["metadata"].get("finalizers") or ()
        theirs = [name for name in present if name not in (ours, "orphan", *lifted)]
        return waiting_on(owner, inert(f"it is held by {', '.join(theirs)}")) if theirs else None

    def _explain_if_unattended(self, calls: Calls, owner: Obj) -> None:
        """The selector that the owner names may be another shard's, or one that no Controller has any more."""
        if has_current_report(owner) or not is_deletion_held(owner, self._client.manager):
            return
        age = time.time() - datetime.fromisoformat(owner["metadata"]["deletionTimestamp"]).timestamp()
        if age < _OTHER_SHARDS_SECONDS:
            calls.inputs.revisit = _OTHER_SHARDS_SECONDS - age
        else:
            self._explain_unpicked(owner)

    def _explain_unpicked(self, owner: Obj) -> None:
        """It may be another shard's, so its status is not ours to write."""
        message = (
            f"It is held by {finalizer_of(self._client.manager)}, and the operator's selector "
            f"{self._functions.selector.text!r} does not pick it. If no other operator does, label it again so that it "
            f'is cleaned up, or annotate it {RELEASE_ANNOTATION}="true"'
        )
        log("info", "deletion.held", detail=message)
        if self._settings.events:
            self._reporter.event(owner, "Deleting", message, warning=True)

    def _finalize(self, calls: Calls) -> Result | None:
        """Once it has returned and its objects are ready, a mark on the owner says so: the children may go next.

        Until then each visit calls it. What it no longer yields is not waited for, and is deleted last with the rest.
        """
        if self._finalizer.state().is_finalized:
            return None
        refuse_shared(self._functions, calls.owner)
        if self._settings.finalize is None:
            return None
        objects, effects, wait = calls.call(self._settings.finalize)
        engine, request = self._client.engine, self._finalizes_set(is_partial=wait is not None)
        # The owner lists these kinds too, since nothing else leads to this set's record.
        scope = Scope.of(engine.desire(objects, request).intents, request.set)
        listed = request.on_owner
        if scope.kinds and (listed is None or listed.including(scope) != listed):
            self._finalizer.add(scope, for_finalize=True)
            request = self._finalizes_set(is_partial=wait is not None)
        due = self._effects.due(effects)
        executed = self._apply(calls, objects, request, waits_for(due))
        result = self._effects.run(due, executed, calls, self._reporter)
        if result.ready and calls.wait is None:
            self._finalizer.mark_finalized()
        return result

    def _apply(
        self, calls: Calls, objects: list[Any], request: Request, effect: DueEffect | None
    ) -> Executed:
        engine = self._client.engine
        objects, adopts, warnings = beside_namesakes(engine, engine.desire(objects, request))
        for message in warnings:
            log("warning", "finalize.inherited", detail=message)
            if self._settings.events:
                self._reporter.event(calls.owner, "ReconcileWarning", message, warning=True)
        request = replace(request, options=request.options._replace(adopt=adopts))
        return engine.passes(objects, request, trigger=calls.trigger, effect=effect)

    def _delete_children(self, calls: Calls) -> Result | None:
        if self._client.copy.was_orphaning:
            return None
        if others := foreign_finalizers(calls.owner):
            return waiting_on(calls.owner, f"its children stay until {', '.join(others)} has finished")
        result = self._delete(self._childrens_set(calls))
        ended = {orphans.note_name(each.action.ref) for each in result.outcomes if each.status == "done"}
        notes = self._finalizer.orphan_notes
        self._finalizer.copy_orphan_notes({name: notes[name] for name in notes.keys() - ended})
        return result

    def _delete_finalizes_objects(self, _: Calls) -> Result | None:
        return self._delete(self._finalizes_set(**_DELETES)) if self._finalizer.state().is_finalized else None

    def _delete(self, request: Request) -> Result:
        result = self._client.engine.reconcile([], request)
        # The finalizer goes only once a fresh look finds nothing.
        return self._client.engine.reconcile([], request) if result.changed and result.ready else result

    def _childrens_set(self, calls: Calls) -> Request:
        engine = self._client.engine
        request = _request(self._client, self._settings, self._client.copy.owner, **_DELETES)
        if request.on_owner is not None or engine.api.get(CONFIG_MAPS, request.set.record):
            return request
        # The first release listed nothing on the owner, and the record is lost. The function knows where to look.
        objects, _, wait = calls.call(self._functions.children)
        if wait is not None:
            raise InputError(f"its record is lost, and the function waits: {wait.message}")
        return replace(request, on_owner=Scope.of(engine.desire(objects, request).intents, request.set))

    def _finalizes_set(self, **flags: bool) -> Request:
        """A set with no owner, whose members the garbage collector therefore leaves alone."""
        request = _request(self._client, self._settings, self._client.copy.owner, **flags)
        name = f"{request.set.name}-finalize-{self._client.uid}"
        object_set = replace(request.set, name=name, owner=None, finalizes=self._client.ref)
        options = request.options._replace(adopt=False)
        return replace(request, set=object_set, owner_is_going=False, options=options)

    def _give_up(self, calls: Calls, finalizers: list[str]) -> None:
        left = "whatever the garbage collector cannot reach"
        if finalizer_of(self._client.manager) in finalizers:
            with suppress(ReconcileKitError, AssessedError):
                requests = [self._childrens_set(calls), self._finalizes_set(**_DELETES)]
                plans = [self._client.engine.plan([], request) for request in requests]
                found = [ref for plan in plans for ref in plan.leftovers.going]
                found += [s.action.ref for plan in plans for s in plan.deletions if s.action.verb == "delete"]
                if not any(plan.record.error for plan in plans):
                    left = ", ".join(map(str, found)) or "nothing"
                elif plans[0].record.scope.kinds:
                    left = f"any of {plans[0].record.scope.text(requests[0].set).rstrip(';')}"
        message = f"Released by {RELEASE_ANNOTATION}. Left behind: {left}"
        log("warning", "finalizer.released", detail=message)  # a terminating namespace takes no Event
        if self._settings.events:
            self._reporter.event(calls.owner, "Released", message, warning=True)
        self._finalizer.remove(finalizers)


_DELETES = {"prune": True, "allow_empty": True, "deletes_set": True}


def childrens_request(
    client: OwnerClient, settings: Settings, owner: Obj, wait: Wait | None, *, has_only_effects: bool = False
) -> Request:
    """For a living owner, as its function saw it. A function that waits has not dropped its other children."""
    flags = {"prune": settings.prune and wait is None, "is_partial": wait is not None}
    flags |= {"allow_empty": settings.allow_empty, "has_only_effects": has_only_effects}
    return _request(client, settings, owner, **flags)


def _request(client: OwnerClient, settings: Settings, owner: Obj, **flags: Any) -> Request:
    options = Options(
        adopt=settings.adopt,
        delete_protected=settings.delete_protected,
        has_finalize=settings.finalize is not None,
        fails_alone=True,
        is_owner_watched=True,
        next_pass="certain",
        **flags,
    )
    request = client.engine.request(owner, options)
    # Our finalizer may be newer than `owner`. Without it, nobody keeps what the owner lists up to date.
    listed = held_state(client.copy.owner, client.manager).scope
    return replace(request, on_owner=None if listed is None else Scope.parse(listed, request.set))
