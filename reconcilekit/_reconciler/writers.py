"""The two ways of taking a plan's steps: on the cluster, or as a dry run. A writer serves one pass."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import is_forbidden, is_not_found, is_passing
from reconcilekit._diff.managed_fields import FieldOwners
from reconcilekit._kinds import readiness
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._kinds.table import CRD, NAMESPACE
from reconcilekit._objects.errors import (
    ApiError,
    ReconcileKitError,
    RefusedError,
    RunawayError,
    StalePlanError,
)
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.remnant import has_extra_replicas
from reconcilekit._ownership.reply import happened, rewritten
from reconcilekit._ownership.verdict import judge
from reconcilekit._plan.action import object_changes
from reconcilekit._plan.plan import Outcome
from reconcilekit._plan.rollout import with_fate_of_pods
from reconcilekit._reconciler import pods, volumes
from reconcilekit._reconciler.applier import Applier
from reconcilekit._reconciler.breaker import Breaker
from reconcilekit._reconciler.claims import claims_note
from reconcilekit._reconciler.gate import Gate, Withheld
from reconcilekit._reconciler.membership import Membership
from reconcilekit._reconciler.memory import Memory
from reconcilekit._reconciler.origins import note_write
from reconcilekit._reconciler.records import RecordKeeper, Records
from reconcilekit._reconciler.remnants import Remnants
from reconcilekit._reconciler.request import Trigger
from reconcilekit._reconciler.rules import Leaver, OwnerState
from reconcilekit._reconciler.steps import Plan, Step
from reconcilekit._reconciler.waits import first_unready
from reconcilekit._sets.lifetimes import CLAIMS_NOTE
from reconcilekit._sets.marks import Scope
from reconcilekit._telemetry import Level, log, measure
from reconcilekit._waiting import pause, wait_until
from reconcilekit._watch.cache import Cache
from reconcilekit._watch.store import Store

_SCHEMA_RELOAD = 2.0
# Admission looks these up, and refuses a binding or a Pod whose role or account it does not find.
_LOOKED_UP = ("Role", "ClusterRole", "ServiceAccount")


class Tools(NamedTuple):
    api: Api
    discovery: Discovery
    cache: Cache
    applier: Applier
    gate: Gate
    records: Records
    membership: Membership
    memory: Memory
    breaker: Breaker
    width: int


class Writer(ABC):
    """It also knows what the cluster looks like after the steps so far. This base class waits for nothing."""

    is_real = False  # whether its results tell how the cluster is, and so may be remembered

    def __init__(self, tools: Tools, plan: Plan, trigger: Trigger) -> None:
        self._tools, self._plan, self._trigger, self.width = tools, plan, trigger, tools.width
        self.readiness = dict(plan.readiness)
        self.going = dict(plan.leftovers.going)  # deleted, and held by a finalizer
        self.gone: set[ObjectRef] = set()
        self.timed_out_after: float | None = None
        self._record = RecordKeeper(tools.records, plan, trigger, self.gone)
        self._remnants = Remnants(tools.api, plan, self._record)
        self._done: dict[ObjectRef, str] = {}  # each with its verb

    @abstractmethod
    def write(self, step: Step, intent: Intent) -> Outcome: ...

    @abstractmethod
    def delete(self, step: Step) -> Outcome: ...

    @abstractmethod
    def update_reference(self, step: Step) -> Outcome: ...

    def grow(self, step: Step) -> Outcome:
        volumes.grow(self._tools.api, step.action, self._plan.request.set.manager, dry_run=not self.is_real)
        return Outcome(step.action, "done", step.action.changes)

    def rehearse(self, step: Step) -> None:
        """Raise if the server would refuse to grow this claim, or to write this StatefulSet."""
        applier, plan = self._tools.applier, self._plan
        if step.error:
            raise step.error
        if step.intent is None:
            volumes.grow(self._tools.api, step.action, plan.request.set.manager, dry_run=True)
        else:
            applier.write(
                plan, applier.refreshed(plan, step, step.intent), step.intent, self._remnants, dry_run=True
            )

    def replace_pods(self, step: Step) -> Outcome:
        api, action, seen = self._tools.api, step.action, self._plan.pods
        if step.error:
            raise step.error
        if self._plan.was_kept:
            now = pods.look_at(api, pods.read_workloads(api, seen))
            if pods.versions_of(now) != pods.versions_of(seen):
                raise StalePlanError(
                    f"{action.ref} or its pods have changed since this plan was made. Plan again."
                )
        for pod in step.pods:
            if not pods.remove(api, pod, dry_run=not self.is_real):
                note = f"its disruption budget has no room for {ref_of(pod)}"
                self.readiness[action.ref] = Readiness(False, f"{self.readiness[action.ref].reason}; {note}")
                return Outcome(action, "deferred", note=note)
        return Outcome(action, "done", action.changes)

    def begin(self) -> list[str]:
        """Returns warnings."""
        return []

    def open_record(self) -> None:
        """Before the members are written."""
        return

    def close_record(self, outcomes: tuple[Outcome, ...]) -> Scope | None:
        """After the last step. Returns where members can still be, if that has narrowed."""
        return None

    def await_definitions(self) -> None:
        """After the last write."""
        return

    def first_unready(self, refs: tuple[ObjectRef, ...], undone: Container[ObjectRef]) -> ObjectRef | None:
        return None

    def first_present(self, refs: list[ObjectRef]) -> ObjectRef | None:
        """Of members that are `going`."""
        return None

    def account_for(self, step: Step, outcome: Outcome) -> None:
        if outcome.status == "done":
            self._done[step.action.ref] = step.action.verb
        if is_not_found(outcome.error):
            self._tools.discovery.forget(step.resource)  # its CRD may be gone

    @property
    def needs_cleanup(self) -> bool:
        has_orphans = self._plan.request.set.owner is not None and bool(self._remnants.orphaned)
        return has_orphans or self._plan.needs_cleanup(self.gone)

    def could_find_again(self, intent: Intent) -> bool:
        """Whether an object that is created now could be pruned later, although the record cannot be written."""
        is_unnumbered = intent.policy.revision_of and not intent.initial_marks
        return self._record.scope.covers(intent.ref) and not is_unnumbered

    def is_valid_beside_displaced(self, step: Step, intent: Intent) -> bool:
        beside = [*step.displaces, *filter(None, [step.live])]
        return self._tools.applier.can_create(step.resource, intent, intent.for_creation(), beside)


class DryRunWriter(Writer):
    """The server checks each write and stores none. So that every step is checked, all counts as ready."""

    def __init__(self, tools: Tools, plan: Plan, trigger: Trigger) -> None:
        super().__init__(tools, plan, trigger)
        self.replies: dict[ObjectRef, Obj] = {}  # each object as it would be stored

    def write(self, step: Step, intent: Intent) -> Outcome:
        action, definition = step.action, self._plan.desired.definitions.get(intent.ref)
        pretended = [ref for ref in (*map(ref_of, step.displaces), *step.uses) if ref in self._done]
        for ref in pretended:
            is_new_namespace = ref[:2] == NAMESPACE and self._done[ref] == "create"
            if is_new_namespace or ref == definition or self._done[ref] == "delete":
                return _unchecked(step, ref)
        if holder := next((ref for ref in map(ref_of, step.displaces) if ref in self.going), None):
            return Outcome(action, "deferred", note=f"waiting for {holder} to go")
        try:
            step = self._tools.applier.refreshed(self._plan, step, intent)
            reply = self._tools.applier.write(self._plan, step, intent, self._remnants, dry_run=True)
        except ApiError as error:
            absent = [ref for ref in pretended if ref.kind in _LOOKED_UP and self._done[ref] == "create"]
            if not (absent and (is_not_found(error) or is_forbidden(error))):
                raise
            return _unchecked(step, absent[0])
        if reply is None:
            if step.only_grows and (grown := self._as_grown(step, intent)):
                self.replies[action.ref] = grown
            return Outcome(action, "done", action.changes)
        self.replies[action.ref] = reply
        if step.live and step.verdict and action.verb == "update":  # admission may undo or add a change
            step = replace(step, action=with_fate_of_pods(action, step.live, reply))
        return _written(step, intent, reply)

    def _as_grown(self, step: Step, intent: Intent) -> Obj | None:
        """A recreate has no reply in a dry run. One that only grows claims comes to the same as an update."""
        live = step.live
        body = live and self._tools.applier.replacement_of(step.resource, intent, live)
        return volumes.as_grown(self._tools.api, step.resource, live, body) if live and body else None

    def delete(self, step: Step) -> Outcome:
        self._tools.gate.delete(self._plan, step, dry_run=True)
        return Outcome(step.action, "done")

    def update_reference(self, step: Step) -> Outcome:
        self._tools.gate.update_reference(self._plan, step, dry_run=True)
        return Outcome(step.action, "done", step.action.changes)


class LiveWriter(Writer):
    """It writes, and tells the cache, the breaker and the memory of each write."""

    is_real = True

    def __init__(self, tools: Tools, plan: Plan, trigger: Trigger) -> None:
        super().__init__(tools, plan, trigger)
        self._memory = tools.memory.of(plan.request.set)
        self._patience = tools.api.timeout  # the seconds left to wait for deleted members to vanish

    def begin(self) -> list[str]:
        plan, options = self._plan, self._plan.request.options
        if options.prune and not (options.is_partial or plan.record.error):
            self._memory.members = frozenset([*plan.desired.intents, *(s.action.ref for s in plan.deletions)])
        if plan.owner_state is OwnerState.GONE and plan.creates:
            advice = "For an owner in another cluster, give name= in place of owner="
            log("warning", "owner.missing", advice=advice)
        writes = [(step.action, step.intent) for step in plan.writes if step.intent]
        return self._tools.breaker.begin(
            self._memory, self._trigger.input_version, writes, plan.desired.intents
        )

    def account_for(self, step: Step, outcome: Outcome) -> None:
        super().account_for(step, outcome)
        action = outcome.action
        if outcome.status not in ("done", "failed"):
            return
        measure("writes", verb=action.verb, kind=action.ref.kind, result=outcome.status)
        context = {"verb": action.verb, "object": str(action.ref), "reason": action.reason}
        if outcome.error:
            # The breaker logs each hold once, and a hot caller must not repeat it on every pass.
            level: Level = "debug" if isinstance(outcome.error, RunawayError) else "warning"
            log(level, "action.failed", **context, error=str(outcome.error))
        else:
            fields = [change.path for change in outcome.changes[:10]]
            log("info", "action.done", **context, fields=fields, managers=list(action.managers))

    # The record

    def open_record(self) -> None:
        plan, options, record = self._plan, self._plan.request.options, self._record
        if plan.was_kept:
            self._tools.gate.check_kept_plan(plan)
        try:
            if (plan.writes or options.prune) and not options.deletes_set:
                record.cover()
            keeps_record = options.prune or ((plan.writes or plan.replacements) and record.scope.kinds)
            if keeps_record and (claims := claims_note(plan, record.notes)):
                record.note(CLAIMS_NOTE, claims)
            for name, text in plan.new_notes.items() - record.notes.items() if keeps_record else ():
                record.note(name, text)
        except ReconcileKitError as error:
            if is_passing(error) and plan.new_notes.items() - record.notes.items():
                raise Withheld(f"nothing is written before {plan.request.set.record} is: {error}") from None
            raise

    def close_record(self, outcomes: tuple[Outcome, ...]) -> Scope | None:
        """One process may narrow the record while another creates, so each looks again afterwards."""
        plan, record, object_set = self._plan, self._record, self._plan.request.set
        self._remnants.tidy()
        if deleted := {ref for ref, verb in self._done.items() if verb == "delete"}:
            self._memory.members -= deleted
        # A new set's record was made just now, and a caller that prunes is woken by any change to it.
        if "create" in self._done.values() and not (record.is_new and plan.request.options.prune):
            record.cover_afresh(Scope.of(plan.desired.intents, object_set))
        if plan.leftovers.searched is None or any(outcome.status != "done" for outcome in outcomes):
            return None
        # The record of a `finalize` is never read again, so it need not list what stays.
        staying = () if object_set.finalizes else plan.leftovers.staying
        left = Scope.of([*plan.desired.intents, *staying, *self.going, *self._remnants.orphaned], object_set)
        before = plan.leftovers.searched.including(left)
        if before == left and left.kinds:
            return None
        record.narrow(before, left)
        dropped = before
        if before.namespaces == left.namespaces:
            dropped = before._replace(kinds=before.kinds - left.kinds)
        listed = self._tools.membership.listed(plan.desired, dropped)
        latecomers = Scope.of((ref for ref in listed if ref not in plan.leftovers.staying), object_set)
        record.cover_afresh(latecomers)
        return left.including(latecomers)

    # The steps

    def write(self, step: Step, intent: Intent) -> Outcome:
        tools, action, trigger = self._tools, step.action, self._trigger
        if holder := next((ref for ref in map(ref_of, step.displaces) if ref in self.going), None):
            return Outcome(action, "deferred", note=f"waiting for {holder} to go")
        definition = self._plan.desired.definitions.get(intent.ref)
        if definition and self.first_unready((definition,), ()):
            raise RefusedError(
                f"{intent.ref}: {definition} is not usable: {self.readiness[definition].reason}"
            )
        tools.breaker.admit(self._memory, action, intent, origin=trigger.origin, is_echo=trigger.is_echo)
        note_write(action.ref, trigger.origin)
        patience = _SCHEMA_RELOAD if definition in self._done else 0
        with tools.cache.writing((step.resource, action.ref.namespace), action.ref) as store:
            step, reply = self._write_patiently(step, intent, patience)
            if reply is None:
                return Outcome(action, "deferred", note="waiting for the old object to go")
            self._take_in(step, intent, reply, store)
        outcome = _written(step, intent, reply)
        tools.breaker.count(self._memory, action, intent, outcome, is_echo=trigger.is_echo)
        return outcome

    def _write_patiently(self, step: Step, intent: Intent, seconds: float) -> tuple[Step, Obj | None]:
        """A changed CRD is established all along, and the server takes a moment to serve what is new in it."""
        applier, deadline = self._tools.applier, time.monotonic() + seconds
        while True:
            try:
                step = applier.refreshed(self._plan, step, intent)
                return step, applier.write(self._plan, step, intent, self._remnants, dry_run=False)
            except ReconcileKitError:
                if time.monotonic() >= deadline:
                    raise
            applier.forget_refusal(intent.ref)
            pause(0.3)

    def _take_in(self, step: Step, intent: Intent, reply: Obj, store: Store | None) -> None:
        if step.action.verb != "update" and has_extra_replicas(reply):
            # The cache is not told of this write, so its event brings the pass that scales down.
            self.readiness[intent.ref] = Readiness(False, "it has adopted more pods than it is to keep")
            return
        state = self._plan.desired.readiness_of(reply)
        self.readiness[intent.ref] = self._plan.with_storage(intent.ref, state)

        def has_intruder() -> bool:
            """Someone may have added what only a patch removes, just before an apply that had no guard."""
            if intent.is_collected or not FieldOwners.of(reply, intent.set.manager).others:
                return False
            verdict = judge(intent, reply, adopt=True)
            return verdict is not None and bool(verdict.evictions)

        if step.live is None:
            self._tools.memory.note_created(intent, reply, store)
        else:
            self._tools.memory.note_settled(intent, reply, store, unless=has_intruder)

    def delete(self, step: Step) -> Outcome:
        ref, tools = step.action.ref, self._tools
        with (
            tools.breaker.repeating(ref, self._plan.request.set, self._trigger.input_version, "pruned"),
            tools.cache.writing((step.resource, ref.namespace), ref) as store,
        ):
            note_write(ref, self._trigger.origin)
            if lingering := tools.gate.delete(self._plan, step, dry_run=False):
                self.going[ref] = Leaver(ref, step.resource, lingering, step.wave)
                if store:
                    store.remember(lingering)
            else:
                self._remnants.end_orphans(ref)
                self.gone.add(ref)
                if store:
                    store.forget(ref, step.action.uid or "")
        tools.breaker.forget_mends(ref)
        return Outcome(step.action, "done")

    def update_reference(self, step: Step) -> Outcome:
        ref, tools, done = step.action.ref, self._tools, "given our owner reference"
        with (
            tools.breaker.repeating(ref, self._plan.request.set, self._trigger.input_version, done),
            tools.cache.writing((step.resource, ref.namespace), ref) as store,
        ):
            live = tools.gate.update_reference(self._plan, step, dry_run=False)
            if store and live:
                store.remember(live)
        return Outcome(step.action, "done", step.action.changes)

    # Waiting

    def first_unready(self, refs: tuple[ObjectRef, ...], undone: Container[ObjectRef]) -> ObjectRef | None:
        self._await_established(ref for ref in refs if ref not in undone)
        return first_unready(refs, self.readiness)

    def await_definitions(self) -> None:
        desired = self._plan.desired
        self._await_established(self._done.keys() & desired.intents.keys())
        if self._done and desired.definitions:  # a kind whose CRD was new could not be watched until now
            self._tools.cache.current(
                {(desired.resources[ref], ref.namespace) for ref in desired.definitions}
            )

    def _await_established(self, refs: Iterable[ObjectRef]) -> None:
        """A new CRD is established within moments."""
        api, resources = self._tools.api, self._plan.desired.resources

        def is_decided(ref: ObjectRef) -> bool:
            if not (self.readiness[ref] or self.readiness[ref].failed):
                try:
                    live = api.request("GET", resources[ref].path_of(ref))
                    self.readiness[ref] = readiness.definition(live)
                    if store := self._tools.cache.running((resources[ref], "")):
                        store.remember(live)
                except ApiError as error:
                    self.readiness[ref] = Readiness(False, str(error), failed=True)
            return self.readiness[ref].ready or self.readiness[ref].failed

        deadline = time.monotonic() + api.timeout
        for ref in sorted(ref for ref in refs if ref[:2] == CRD):
            if not wait_until(partial(is_decided, ref), deadline - time.monotonic()):
                self.readiness[ref] = Readiness(False, f"not established in {api.timeout:g} s", failed=True)

    def first_present(self, refs: list[ObjectRef]) -> ObjectRef | None:
        """A caller that will not come back waits for them."""
        if refs and not (self._plan.desired.defers or self.timed_out_after):
            began = time.monotonic()
            if not wait_until(partial(self._have_vanished, refs), self._patience):
                self.timed_out_after = self._tools.api.timeout
            self._patience -= time.monotonic() - began
        return next((ref for ref in refs if ref in self.going), None)

    def _have_vanished(self, refs: Collection[ObjectRef]) -> bool:
        for ref in (ref for ref in refs if ref in self.going):
            old = self.going[ref]
            live = self._tools.api.get(old.resource, ref)
            if live and live["metadata"]["uid"] == old.live["metadata"]["uid"]:
                self.going[ref] = old._replace(live=live)
                return False
            del self.going[ref]
            self.gone.add(ref)
        return True


def _written(step: Step, intent: Intent, reply: Obj) -> Outcome:
    action, changes = step.action, step.action.changes
    if step.live and step.verdict is None:
        changes = ()  # someone else did it for us
    elif step.live and action.verb == "update":
        changes = object_changes(happened(step.live, reply), action.ref.kind, action.reason)
    altered = [] if has_extra_replicas(reply) else rewritten(intent, step.live, reply)
    return Outcome(action, "done", changes, object_changes(altered, action.ref.kind))


def _unchecked(step: Step, because_of: ObjectRef) -> Outcome:
    note = f"not checked by the server, because {because_of} is not as planned yet"
    return Outcome(step.action, "done", step.action.changes, note=note)
