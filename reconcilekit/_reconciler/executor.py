"""Carrying out a plan's steps in order, side by side where order does not matter."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from reconcilekit._api.client import Api
from reconcilekit._diff.managed_fields import FieldOwners
from reconcilekit._kinds import readiness
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._kinds.table import CRD, NAMESPACE, Kinds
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
from reconcilekit._ownership.reply import happened, rewritten
from reconcilekit._ownership.verdict import judge
from reconcilekit._plan.action import object_changes
from reconcilekit._plan.plan import Outcome, Status
from reconcilekit._plan.rollout import update_rolls
from reconcilekit._reconciler.breaker import Breaker
from reconcilekit._reconciler.claims import claims_note
from reconcilekit._reconciler.gate import Gate, Withheld, goes_first, why_it_lingers
from reconcilekit._reconciler.memory import Memory
from reconcilekit._reconciler.origins import note_write
from reconcilekit._reconciler.records import Records
from reconcilekit._reconciler.work import Leaver, Step, Work
from reconcilekit._reconciler.writer import Writer
from reconcilekit._sets import members
from reconcilekit._sets.lifetimes import CLAIMS_NOTE
from reconcilekit._telemetry import Level, log, measure
from reconcilekit._waiting import map_parallel, pause, wait_until
from reconcilekit._watch.cache import Cache
from reconcilekit._watch.store import Store

_SCHEMA_RELOAD = 2.0

Progress = Callable[[Outcome, int, int], None]


@dataclass(frozen=True, slots=True)
class Executor:
    api: Api
    cache: Cache
    writer: Writer
    gate: Gate
    records: Records
    memory: Memory
    breaker: Breaker
    kinds: Kinds
    width: int

    def run(self, work: Work, *, dry_run: bool, progress: Progress | None) -> tuple[Outcome, ...]:
        return _Run(self, work, dry_run, progress).everything()


class _Run:
    def __init__(self, tools: Executor, work: Work, dry_run: bool, progress: Progress | None) -> None:
        self._tools, self._work, self._dry_run, self._progress = tools, work, dry_run, progress
        self._readiness = work.readiness
        self._outcomes: dict[ObjectRef, Outcome] = {}
        self._lock = threading.Lock()
        self._lacks_finalizer = False
        self._patience = tools.api.timeout  # the seconds left to wait for deleted members to vanish

    def everything(self) -> tuple[Outcome, ...]:
        work = self._work
        # The record comes before every member, except the Namespace that must hold it.
        home = ObjectRef(*NAMESPACE, "", work.request.set.namespace)
        creates = [step for step in work.writes if step.action.verb == "create"]
        self._each(self._write, [step for step in creates if step.action.ref == home])
        if not (self._dry_run or self._has_failed(home)):
            try:
                self._keep_record()
            except Withheld as withheld:
                work.warn(str(withheld))
                work.searched = work.cache_versions = None
                self._leave(self._open([*work.writes, *work.deletions]), "skipped", str(withheld))
        for (stage, _), wave in itertools.groupby(work.writes, self._wave_of):
            steps = self._open(wave)
            if self._has_failed(home):
                self._leave(steps, "skipped", f"{home} failed")
            elif not self._hold_for_stages(steps, stage):
                self._await_definitions({work.definitions.get(step.action.ref) for step in steps})
                for step in steps:
                    self._make_way(step)
                self._each(self._write, steps)
        self._await_definitions(set(self._outcomes))
        self._prune()
        return tuple(self._outcomes[step.action.ref] for step in (*work.writes, *work.deletions))

    def _keep_record(self) -> None:
        """Rule 8: trouble here stops pruning, and creating what we could not find again. Mending goes on."""
        work, records = self._work, self._tools.records
        if work.is_late:
            self._tools.gate.check_late(work)
        try:
            records.cover_on_owner(work)
        except StalePlanError:  # the owner is gone or going
            raise
        except ReconcileKitError as error:
            work.record_error = error
            self._lacks_finalizer = True
        try:
            if (work.writes or work.request.prune) and not work.request.deletes_set:
                records.cover(work)
            if (work.request.prune or (work.writes and work.recorded.kinds)) and (
                claims := claims_note(work)
            ):
                records.note(work, CLAIMS_NOTE, claims)
        except Withheld:
            raise
        except ReconcileKitError as error:
            work.record_error = work.record_error or error

    def _open(self, steps: Iterable[Step]) -> list[Step]:
        return [step for step in steps if step.action.ref not in self._outcomes]

    def _wave_of(self, step: Step) -> tuple[int, int]:
        return step.intent.policy.stage if step.intent else 0, self._tools.kinds.position(step.action.ref)[0]

    def _hold_for_stages(self, steps: list[Step], stage: int) -> bool:
        earlier = [ref for ref, intent in self._work.intents.items() if intent.policy.stage < stage]
        self._await_definitions(earlier)
        if failed := next(filter(self._has_failed, earlier), None):
            self._leave(steps, "skipped", f"{failed}, of an earlier stage, failed")
        elif not self._dry_run and (
            unready := next((ref for ref in earlier if not self._readiness[ref]), None)
        ):
            self._leave(steps, "deferred", f"waiting for {unready}: {self._readiness[unready].reason}")
        else:
            return False
        return True

    def _prune(self) -> None:
        """What is old goes once all that might replace it is in place, in the reverse of the order of setting up."""
        work = self._work
        undone = [outcome for outcome in self._outcomes.values() if outcome.status != "done"]
        undone.sort(key=lambda outcome: outcome.status == "deferred")
        updates = [step for step in self._open(work.deletions) if step.action.verb == "update"]
        self._each(self._update_reference, updates)
        for wave, group in itertools.groupby(self._open(work.deletions), lambda step: step.wave):
            steps = list(group)
            for step in steps:
                if work.record_error:
                    self._leave([step], "skipped", "the record cannot be kept")
                elif cause := next((each for each in undone if self._holds_up(each, step)), None):
                    status: Status = "deferred" if cause.status == "deferred" else "skipped"
                    self._leave([step], status, f"{cause.action.ref} is not done")
            ahead = [each for each in work.going.values() if goes_first(each, wave)]
            if (steps := self._open(steps)) and (holder := self._await_gone(ahead)):
                self._leave(steps, "deferred", f"waiting for {holder.ref}: {why_it_lingers(holder.live)}")
            else:
                self._each(self._delete, steps)
                undone += [self._outcomes[s.action.ref] for s in steps if self._has_failed(s.action.ref)]

    def _holds_up(self, undone: Outcome, deletion: Step) -> bool:
        """In the loop, a child that fails holds up only what it might replace: the rest of its namespace."""
        ref, old = undone.action.ref, deletion.action.ref
        if undone.status == "deferred":
            return not deletion.is_due or ref[:2] == old[:2]
        if not self._work.request.in_loop or ref.namespace == old.namespace:
            return True
        if old[:2] in (NAMESPACE, CRD):  # it may hold what is not done
            return old[:2] == CRD or old.name == ref.namespace
        return not (ref.namespace and old.namespace) and ref.group == old.group != ""

    def _make_way(self, step: Step) -> None:
        """Delete what holds a port or an address that this write needs, if all else about the write is valid."""
        work, intent, holders = self._work, step.intent, set(map(ref_of, step.displaces))
        if not holders or intent is None or work.record_error:
            return
        steps = [each for each in self._open(work.deletions) if each.action.ref in holders]
        beside = [*step.displaces, *filter(None, [step.live])]
        if steps and self._tools.writer.can_create(step.resource, intent, intent.for_creation(), beside):
            self._each(self._delete, [replace(each, is_due=True) for each in steps])
        self._await_gone([work.going[ref] for ref in sorted(holders) if ref in work.going])

    def _await_gone(self, leavers: list[Leaver]) -> Leaver | None:
        """The first of these deleted members that is still there. A caller that will not come back waits for them."""
        work, api = self._work, self._tools.api
        if work.defers or self._dry_run or work.has_timed_out:
            return None if self._dry_run else next(iter(leavers), None)

        def are_gone() -> bool:
            while leavers:
                ref, resource, old, _ = leavers[0]
                live = api.get(resource, ref)
                if live and live["metadata"]["uid"] == old["metadata"]["uid"]:
                    work.going[ref] = leavers[0] = leavers[0]._replace(live=live)
                    return False
                del work.going[leavers.pop(0).ref]
                work.uncollected.discard(ref)
            return True

        began = time.monotonic()
        work.has_timed_out = not wait_until(are_gone, self._patience)
        self._patience -= time.monotonic() - began
        return next(iter(leavers), None)

    def _each(self, perform: Callable[[Step], Outcome], steps: list[Step]) -> None:
        def attempt(step: Step) -> None:
            try:
                outcome = perform(step)
            except Withheld as withheld:
                self._work.warn(str(withheld))
                outcome = Outcome(step.action, "skipped", note=str(withheld))
            except ReconcileKitError as error:
                outcome = Outcome(step.action, "failed", error=error.with_traceback(None))
            self._report(outcome)

        map_parallel(attempt, steps, self._tools.width)

    def _leave(self, steps: list[Step], status: Status, note: str) -> None:
        for step in steps:
            self._report(Outcome(step.action, status, note=note))

    def _report(self, outcome: Outcome) -> None:
        action = outcome.action
        if not self._dry_run and outcome.status in ("done", "failed"):
            measure("writes", verb=action.verb, kind=action.ref.kind, result=outcome.status)
            context = {"verb": action.verb, "object": str(action.ref), "reason": action.reason}
            if outcome.error:
                # The breaker logs each hold once; a hot caller must not repeat it on every pass.
                level: Level = "debug" if isinstance(outcome.error, RunawayError) else "warning"
                log(level, "action.failed", **context, error=str(outcome.error))
            else:
                fields = [change.path for change in outcome.changes[:10]]
                log("info", "action.done", **context, fields=fields, managers=list(action.managers))
        with self._lock:
            self._outcomes[action.ref] = outcome
            if self._progress:
                total = len(self._work.writes) + len(self._work.deletions)
                try:
                    self._progress(outcome, len(self._outcomes), total)
                except Exception as error:  # a broken progress bar must not leave the set half applied
                    self._progress, name = None, type(error).__name__
                    self._work.warn(f"the progress callback raised {name}, and got no further outcomes")
                    log("warning", "progress.failed", error=name)

    def _has_failed(self, ref: ObjectRef) -> bool:
        return ref in self._outcomes and self._outcomes[ref].status in ("failed", "skipped")

    def _write(self, step: Step) -> Outcome:
        intent, action, tools = step.intent, step.action, self._tools
        assert intent is not None
        if obstacle := self._obstacle(step, intent):
            return obstacle
        if not self._dry_run:
            request = self._work.request
            tools.breaker.admit(
                self._work.memory, step.action, intent, origin=request.origin, is_echo=request.is_echo
            )
            note_write(action.ref, self._work.request.origin)
        with tools.cache.writing((step.resource, action.ref.namespace), action.ref) as store:
            reply = self._write_patiently(step, intent)
            if reply is None and self._dry_run:
                return Outcome(action, "done", action.changes)
            if reply is None:
                return Outcome(action, "deferred", note="waiting for the old object to go")
            if not self._dry_run:
                self._take_in(step, intent, reply, store)
        changes = action.changes
        if step.live and step.verdict and action.verb == "update":
            changes = object_changes(happened(step.live, reply), action.ref.kind, action.reason)
            if self._dry_run and self._work.request.in_loop:  # a preview: admission may undo or add a change
                action = replace(action, rolls_pods=update_rolls(action.ref, step.live, reply))
        elif step.live and step.verdict is None:
            changes = ()  # someone else did it for us
        outcome = Outcome(
            action, "done", changes, object_changes(rewritten(intent, step.live, reply), action.ref.kind)
        )
        if not self._dry_run:
            tools.breaker.count(
                self._work.memory, step.action, intent, outcome, is_echo=self._work.request.is_echo
            )
        return outcome

    def _write_patiently(self, step: Step, intent: Intent) -> Obj | None:
        """A changed CRD is established all along, and the server takes a moment to serve what is new in it."""
        follows_its_crd = self._work.definitions.get(intent.ref) in self._outcomes and not self._dry_run
        deadline = time.monotonic() + _SCHEMA_RELOAD * follows_its_crd
        while True:
            try:
                return self._tools.writer.write(self._work, step, intent, dry_run=self._dry_run)
            except ReconcileKitError:
                if time.monotonic() >= deadline:
                    raise
            self._tools.writer.forget_refusal(intent.ref)
            pause(0.3)

    def _take_in(self, step: Step, intent: Intent, reply: Obj, store: Store | None) -> None:
        self._readiness[intent.ref] = intent.kind_info.readiness(reply, has_status=step.resource.has_status)

        def has_intruder() -> bool:
            """Someone may have added what only a patch removes, just before an apply that had no guard."""
            has_others = FieldOwners.of(reply, intent.set.manager).others
            if intent.is_collected or not has_others:
                return False
            verdict = judge(intent, reply, adopt=True)
            return verdict is not None and bool(verdict.evictions)

        if step.live is None:
            self._tools.memory.note_created(intent, reply, store)
        else:
            self._tools.memory.note_settled(intent, reply, store, unless=has_intruder)

    def _obstacle(self, step: Step, intent: Intent) -> Outcome | None:
        work, definition = self._work, self._work.definitions.get(intent.ref)
        if step.error:
            return Outcome(step.action, "failed", error=step.error)
        if work.request.is_partial and step.action.verb == "recreate":
            return Outcome(step.action, "deferred", note="nothing is deleted while the function waits")
        if intent.ref in work.unserved:
            work.cache_versions = None
            return Outcome(step.action, "deferred", note=work.unserved[intent.ref])
        if work.record_error and step.action.verb != "update":
            is_findable = work.recorded.covers(intent.ref) and (
                intent.is_collected or not self._lacks_finalizer
            )
            if not is_findable or (intent.policy.revision_of and not intent.initial_marks):
                return Outcome(step.action, "skipped", note="it could not be recorded")
        for holder in map(ref_of, step.displaces):
            if self._dry_run and holder in self._outcomes and not self._has_failed(holder):
                return Outcome(step.action, "done", step.action.changes, note=_unchecked(holder))
            if holder in work.going:
                return Outcome(step.action, "deferred", note=f"waiting for {holder} to go")
        needs = members.needs(intent.body, intent.kind_info)
        for needed in sorted(needs | {definition} if definition else needs):
            if self._has_failed(needed):
                return Outcome(step.action, "skipped", note=f"{needed} failed")
            is_new = needed in self._outcomes and self._outcomes[needed].action.verb == "create"
            if self._dry_run and (
                (is_new and needed[:2] == NAMESPACE) or (needed == definition and needed in self._outcomes)
            ):
                return Outcome(step.action, "done", step.action.changes, note=_unchecked(needed))
        if definition and not self._dry_run and not self._readiness[definition]:
            raise RefusedError(
                f"{intent.ref}: {definition} is not usable: {self._readiness[definition].reason}"
            )
        return None

    def _await_definitions(self, refs: Iterable[ObjectRef | None]) -> None:
        """A new CRD is established within moments."""
        work, api = self._work, self._tools.api

        def is_decided(ref: ObjectRef) -> bool:
            if not (self._readiness[ref] or self._readiness[ref].failed):
                try:
                    live = api.request("GET", work.resources[ref].path_of(ref))
                    self._readiness[ref] = readiness.definition(live)
                    if store := self._tools.cache.running((work.resources[ref], "")):
                        store.remember(live)
                except ApiError as error:
                    self._readiness[ref] = Readiness(False, str(error), failed=True)
            return self._readiness[ref].ready or self._readiness[ref].failed

        deadline = time.monotonic() + api.timeout
        for ref in sorted(ref for ref in refs if ref and ref[:2] == CRD and ref in work.intents):
            if self._dry_run or self._is_unwritten(ref):
                continue
            if not wait_until(partial(is_decided, ref), deadline - time.monotonic()):
                self._readiness[ref] = Readiness(False, f"not established in {api.timeout:g} s", failed=True)

    def _is_unwritten(self, ref: ObjectRef) -> bool:
        return ref in self._outcomes and self._outcomes[ref].status != "done"

    def _delete(self, step: Step) -> Outcome:
        ref, tools, work = step.action.ref, self._tools, self._work
        awaited = () if self._dry_run or step.is_due else step.awaits
        if new := next((new for new in awaited if not self._readiness[new]), None):
            return Outcome(step.action, "deferred", note=f"it stays until {new} is ready")
        if self._dry_run:
            tools.gate.delete(work, step, dry_run=True)
            return Outcome(step.action, "done")
        with (
            tools.breaker.repeating(ref, work.request.set, work.request.input_version, "pruned"),
            tools.cache.writing((step.resource, ref.namespace), ref) as store,
        ):
            note_write(ref, work.request.origin)
            if lingering := tools.gate.delete(work, step, dry_run=False):
                work.going[ref] = Leaver(ref, step.resource, lingering, step.wave)
                if store:
                    store.remember(lingering)
            else:
                work.uncollected.discard(ref)
                if store:
                    store.forget(ref, step.action.uid or "")
        tools.breaker.forget_mends(ref)
        return Outcome(step.action, "done")

    def _update_reference(self, step: Step) -> Outcome:
        ref, tools = step.action.ref, self._tools
        with (
            tools.breaker.repeating(
                ref, self._work.request.set, self._work.request.input_version, "given our owner reference"
            ),
            tools.cache.writing((step.resource, ref.namespace), ref) as store,
        ):
            live = tools.gate.update_reference(self._work, step, dry_run=self._dry_run)
            if store and live and not self._dry_run:
                store.remember(live)
        return Outcome(step.action, "done", step.action.changes)


def _unchecked(because_of: ObjectRef) -> str:
    return f"not checked by the server, because {because_of} is not as planned yet"
