"""One call of `reconcile`: skip it if nothing has changed, or else plan and apply, as often as it takes."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import is_not_found
from reconcilekit._kinds.table import Kinds
from reconcilekit._objects.errors import ReconcileKitError, StalePlanError
from reconcilekit._objects.hiding import concealing, scrub
from reconcilekit._plan.action import Action
from reconcilekit._plan.plan import ActionPlan, ApplyError, NotReadyError, Outcome, Result, Waiting
from reconcilekit._reconciler.breaker import Breaker
from reconcilekit._reconciler.claims import Claims
from reconcilekit._reconciler.executor import Executor, Progress
from reconcilekit._reconciler.gate import Gate, left_alone, why_it_lingers
from reconcilekit._reconciler.intents import IntentReader
from reconcilekit._reconciler.memory import Memory, SetMemory
from reconcilekit._reconciler.planner import Planner
from reconcilekit._reconciler.policy_paths import PolicyPaths
from reconcilekit._reconciler.pruner import Pruner
from reconcilekit._reconciler.reader import Reader
from reconcilekit._reconciler.records import Records
from reconcilekit._reconciler.remnants import Remnants
from reconcilekit._reconciler.work import OwnerState, Request, Work, identify
from reconcilekit._reconciler.writer import Writer
from reconcilekit._telemetry import bound, log, measure
from reconcilekit._waiting import backoff, holding, pause
from reconcilekit._watch.cache import Cache
from reconcilekit._watch.informers import CacheLimits
from reconcilekit._watch.subscription import Subscribers

_PLANS_AT_MOST = 4
_LINES_IN_MESSAGE = 50


class Engine:
    def __init__(
        self,
        api: Api,
        manager: str,
        kinds: Kinds,
        cached: CacheLimits,
        width: int,
        breaker: bool,
        *,
        discovery: Discovery | None = None,
    ) -> None:
        self.pid = os.getpid()
        self.api, self.manager = api, manager
        self.discovery = discovery or Discovery(api)
        self._memory = memory = Memory()
        self.subscribers = Subscribers(memory.set_with_id)
        self.cache = Cache(api, manager, kinds, self.subscribers, cached)
        self._gate = gate = Gate(api, self.discovery, kinds)
        self.breaker = Breaker(enabled=breaker)
        reader, records = Reader(api, width), Records(api, self.cache, gate, self.breaker)
        self._remnants = Remnants(api, self.discovery, records)
        writer, claims = Writer(api, gate, self._remnants), Claims(api, self.discovery, gate)
        self._intents = IntentReader(kinds, self.discovery)
        self._planner = Planner(self.cache, reader, writer, gate, memory, self.breaker, width)
        self._policy_paths = PolicyPaths(api)
        self._pruner = Pruner(self.cache, reader, records, gate, claims, self.discovery, kinds, width)
        self._executor = Executor(api, self.cache, writer, gate, records, memory, self.breaker, kinds, width)

    def request(
        self, owner: Any, name: str | None = None, namespace: str | None = None, **flags: Any
    ) -> Request:
        return identify(self.manager, owner, name, namespace, self.api.credentials.namespace, **flags)

    def reconcile(
        self,
        objects: list[Any],
        request: Request,
        *,
        dry_run: bool = False,
        wait: float | None = None,
        progress: Progress | None = None,
        on_wait: Callable[[Result], None] | None = None,
    ) -> Result:
        began, outcome, polls = time.monotonic(), "failed", 0
        try:
            result, was_free = self._until_not_stale(objects, request, None, dry_run, progress)
            while wait is not None and not dry_run and not result.ready:
                remaining = began + wait - time.monotonic()
                if any(waiting.failed for waiting in result.waiting):
                    raise _not_ready(result, f"{request.set} will not become ready")
                if remaining <= 0:
                    raise _not_ready(result, f"{request.set} is not ready after {wait:g} s")
                if on_wait:
                    on_wait(result)
                pause(min(backoff(polls, 0.05, 2, factor=1.5), remaining))
                result, was_free = self._until_not_stale(objects, request, result, dry_run, progress)
                polls = 0 if was_free else polls + 1
            outcome = "changed" if result.outcomes else "settled"
            return result
        finally:
            measure("reconcile_seconds", time.monotonic() - began, result=outcome)

    def _until_not_stale(
        self,
        objects: list[Any],
        request: Request,
        earlier: Result | None,
        dry_run: bool,
        progress: Progress | None,
    ) -> tuple[Result, bool]:
        """The result, with what `earlier` did, and whether it cost nothing."""
        known = self._memory.of(request.set).recall(request, objects)
        if known is not None and not (known.outcomes and (dry_run or progress)):
            return _joined(earlier, known), True
        plans_left, work = _PLANS_AT_MOST, None
        while True:
            plans_left -= 1
            try:
                with self.locked(request) as memory:
                    memory.answer = None
                    work = self.plan(objects, request)
                    result = self.apply(work, plan_of(work), dry_run=dry_run, progress=progress)
                    is_idle = all(outcome.status == "deferred" for outcome in result.outcomes)
                    if is_idle and work.cache_versions and not dry_run:
                        memory.remember(request, objects, work.cache_versions, result)
                return _joined(earlier, result), False
            except ApplyError as error:
                earlier = _joined(earlier, error.result)
                if not plans_left or not any(isinstance(f.error, StalePlanError) for f in earlier.failures):
                    raise apply_error(earlier) from error.__cause__
            except StalePlanError:
                if not (request.may_create_unseen and work and work.is_first):
                    raise
            request = replace(request, may_create_unseen=False)

    @contextmanager
    def locked(self, request: Request) -> Iterator[SetMemory]:
        """One pass at a time for each set, so that threads do not plan against each other's half-done work."""
        memory = self._memory.of(request.set)
        with bound(set=str(request.set)), holding(memory.lock):
            yield memory

    def prepare(self, objects: list[Any], request: Request) -> Work:
        self._memory.forget_vanished(self.cache.set_ids)
        work = Work(request, self._memory.of(request.set))
        self._intents.read(objects, work)
        work.secrets.add([intent.desired.at_creation for intent in work.intents.values()])
        return work

    def plan(self, objects: list[Any], request: Request) -> Work:
        if (
            request.owner_is_going and not objects and not request.in_loop
        ):  # a finalizer may spell `delete` as an empty prune
            request = replace(request, deletes_set=request.prune)
        work = self.prepare(objects, request)
        if request.owner_is_going and objects:
            return _nothing_to_do(work, OwnerState.DELETING)
        with concealing(work.secrets):
            self._planner.plan_writes(work)
        self._intents.keep_settled(work)
        self._policy_paths.check(((step.intent, step.live) for step in work.writes), work.intents.values())
        missing = {step.action.ref for step in work.writes if step.action.verb == "create" and not step.error}
        existing = work.memory.existing or (missing if request.was_reconciled else ())
        if request.confirm_owner and not missing.isdisjoint(existing):
            request.confirm_owner()  # a child may have vanished because its owner did
        if missing and not request.in_loop:
            work.owner_state = state = self._gate.owner_state(request.set.owner)
            if state in (OwnerState.DELETING, OwnerState.ORPHANING):
                return _nothing_to_do(work, state)
            if state is OwnerState.GONE:
                advice = "For an owner in another cluster, give name= in place of owner="
                work.warn(
                    f"{request.set} {state.value}, so its children are collected at once, or never. {advice}"
                )
                log("warning", "owner.missing", advice=advice)
        try:
            self._pruner.plan_deletions(work)
        except ReconcileKitError as error:  # rule 8: that stops pruning, and mending goes on
            work.record_error, work.deletions, work.cache_versions = error, [], None
        if work.is_first and (work.deletions or work.going or work.lingering):  # nothing goes for a guess
            return self.plan(objects, replace(request, may_create_unseen=False))
        return work

    def apply(self, work: Work, plan: ActionPlan, *, dry_run: bool, progress: Progress | None) -> Result:
        if not dry_run:
            work.memory = self._memory.of(work.request.set)  # a plan may have been kept for long
            writes = [(step.action, step.intent) for step in work.writes if step.intent]
            for warning in self.breaker.begin(work.memory, work.request.input_version, writes, work.intents):
                work.warn(warning)
        with concealing(work.secrets):
            outcomes = self._executor.run(work, dry_run=dry_run, progress=progress)
        if not dry_run and work.request.confirm_owner:
            _note_existing(work, outcomes)
        if not dry_run and work.record_error is None:
            try:
                self._remnants.tidy(work)
                self._pruner.update_record(work, outcomes)
            except ReconcileKitError as error:  # no reason to lose the result: the next pass does it again
                log("warning", "record.failed", error=str(error))
                work.cache_versions = None
        if not dry_run and outcomes:  # a kind whose CRD was new could not be watched until now
            self.cache.current({(work.resources[ref], ref.namespace) for ref in work.definitions})
        for outcome in outcomes:
            is_unserved = is_not_found(outcome.error)
            if is_unserved and outcome.action.ref in work.resources:
                self.discovery.forget(work.resources[outcome.action.ref])  # its CRD may be gone
        if work.record_error is not None:
            if not any(outcome.status in ("done", "failed") for outcome in outcomes):
                raise work.record_error
            on_record = Action("update", work.request.set.record, "v1", "ownership")
            outcomes += (Outcome(on_record, "failed", error=work.record_error),)
        result = _result_of(work, plan, outcomes)
        if result.failures:
            raise apply_error(result)
        if work.has_timed_out:
            raise _not_ready(result, f"{work.request.set} is not taken down after {self.api.timeout:g} s")
        return result

    def close(self) -> None:
        self.subscribers.close()
        self.cache.close()


def plan_of(work: Work) -> ActionPlan:
    return ActionPlan((step.action for step in (*work.writes, *work.deletions) if not step.error), work.kept)


def _note_existing(work: Work, outcomes: tuple[Outcome, ...]) -> None:
    unmade = {each.action.ref for each in outcomes if each.action.verb == "create" and each.status != "done"}
    ever = (work.intents.keys() - unmade).union(work.memory.existing)
    work.memory.existing = tuple(ever if work.request.is_partial else ever & work.intents.keys())


def _nothing_to_do(work: Work, state: OwnerState) -> Work:
    """The garbage collector is deleting the children. Making them again would fight it for ever."""
    request = replace(work.request, prune=False, add_finalizer=None)
    return Work(request, work.memory, warnings=[left_alone(request.set, state)], cache_versions=None)


def _result_of(work: Work, plan: ActionPlan, outcomes: tuple[Outcome, ...]) -> Result:
    states = ((ref, work.readiness[ref]) for ref in work.intents)
    with concealing(work.secrets):
        waiting = [Waiting(ref, scrub(state.reason), state.failed) for ref, state in states if not state]
        warnings = tuple(map(scrub, work.warnings))
        outcomes = tuple(replace(each, note=scrub(each.note)) if each.note else each for each in outcomes)
    waiting += [Waiting(ref, why_it_lingers(leaver.live)) for ref, leaver in sorted(work.going.items())]
    owner = work.request.set.owner
    if owner and work.owner_state is OwnerState.GONE and any(i.is_collected for i in work.intents.values()):
        reason = "it is not in this cluster, so the garbage collector deletes its children"
        waiting.insert(0, Waiting(owner.ref, reason, failed=True))
    return Result(plan, outcomes, tuple(waiting), warnings, work.needs_cleanup)


def _joined(earlier: Result | None, latest: Result) -> Result:
    """The latest result, with what earlier passes of the same call did and warned of."""
    done = {o.action.ref: o for o in earlier.outcomes if o.status == "done"} if earlier else {}
    if earlier is None or not done:
        return latest
    outcomes = tuple((done | {outcome.action.ref: outcome for outcome in latest.outcomes}).values())
    plan = ActionPlan((outcome.action for outcome in outcomes), latest.plan.kept)
    warnings = tuple(dict.fromkeys(earlier.warnings + latest.warnings))
    return replace(latest, plan=plan, outcomes=outcomes, warnings=warnings)


def apply_error(result: Result) -> ApplyError:
    failures, skipped = result.failures, sum(outcome.status == "skipped" for outcome in result.outcomes)
    summary = f"{len(failures)} of {len(result.outcomes)} actions failed"
    summary += f", {skipped} skipped" if skipped else ""
    error = ApplyError(_message(summary, failures, "failures"), result)
    error.__cause__ = failures[0].error
    return error


def _not_ready(result: Result, headline: str) -> NotReadyError:
    waiting = sorted(result.waiting, key=lambda item: not item.failed)
    undone = [outcome for outcome in result.outcomes if outcome.status != "done"]
    return NotReadyError(_message(headline, waiting or undone, "waiting"), result)


def _message(headline: str, items: Sequence[object], attribute: str) -> str:
    lines = [str(item) for item in items[:_LINES_IN_MESSAGE]]
    if len(items) > len(lines):
        lines.append(f"and {len(items) - len(lines)} more: see result.{attribute}")
    return "\n  ".join([f"{headline}:", *lines])
