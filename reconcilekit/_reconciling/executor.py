"""Carrying out a plan's steps in order, side by side where order does not matter."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reconcilekit._clients.api import Api
from reconcilekit._clients.cancellation import pause
from reconcilekit._objects.errors import ApiError, ReconcileKitError, RefusedError, RunawayError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._planning import readiness
from reconcilekit._planning.changes import object_changes
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.kinds import CRD, NAMESPACE, Kinds
from reconcilekit._planning.readiness import Readiness
from reconcilekit._planning.reply import happened, rewritten
from reconcilekit._planning.result import Outcome, Status
from reconcilekit._planning.verdict import judge
from reconcilekit._reconciling.breaker import Breaker
from reconcilekit._reconciling.parallel import map_parallel
from reconcilekit._reconciling.records import Records
from reconcilekit._reconciling.verdicts import Verdicts
from reconcilekit._reconciling.work import Step, Work
from reconcilekit._reconciling.writer import Writer
from reconcilekit._telemetry import Level, log, measure
from reconcilekit._watching.cache import Cache
from reconcilekit._watching.store import Store

_SCHEMA_RELOAD = 2.0

Progress = Callable[[Outcome, int, int], None]


@dataclass(frozen=True, slots=True)
class Executor:
    api: Api
    cache: Cache
    writer: Writer
    records: Records
    verdicts: Verdicts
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

    def everything(self) -> tuple[Outcome, ...]:
        work, tools = self._work, self._tools
        # The record comes before every member, except the Namespace that must hold it.
        home = ObjectRef(*NAMESPACE, "", work.request.set.namespace)
        self._each(
            self._write, [s for s in work.writes if s.action.ref == home and s.action.verb == "create"]
        )
        if not self._dry_run and (work.writes or work.request.prune) and not self._has_failed(home):
            tools.records.cover(work)
        for (stage, _), wave in itertools.groupby(work.writes, self._wave_of):
            steps = [step for step in wave if step.action.ref not in self._outcomes]
            if self._has_failed(home):
                self._leave(steps, "skipped", f"{home} failed")
            elif not self._hold_for_stages(steps, stage):
                self._await_definitions({work.definitions.get(step.action.ref) for step in steps})
                self._each(self._write, steps)
        self._await_definitions(set(self._outcomes))
        self._prune()
        return tuple(self._outcomes[step.action.ref] for step in (*work.writes, *work.deletions))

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
        """What is old goes only once all that is new is in place."""
        undone = next((outcome for outcome in self._outcomes.values() if outcome.status != "done"), None)
        for _, wave in itertools.groupby(self._work.deletions, self._wave_of):
            if undone is None:
                self._each(self._delete, list(wave))
            else:
                status: Status = "deferred" if undone.status == "deferred" else "skipped"
                self._leave(list(wave), status, f"{undone.action.ref} is not done")

    def _each(self, perform: Callable[[Step], Outcome], steps: list[Step]) -> None:
        def attempt(step: Step) -> None:
            try:
                outcome = perform(step)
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
                self._progress(
                    outcome, len(self._outcomes), len(self._work.writes) + len(self._work.deletions)
                )

    def _has_failed(self, ref: ObjectRef) -> bool:
        return ref in self._outcomes and self._outcomes[ref].status in ("failed", "skipped")

    def _write(self, step: Step) -> Outcome:
        intent, action, tools = step.intent, step.action, self._tools
        assert intent is not None
        if obstacle := self._obstacle(step, intent):
            return obstacle
        if not self._dry_run:
            tools.breaker.admit(step, intent, self._work.request)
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
        elif step.live and step.verdict is None:
            changes = ()  # someone else did it for us
        outcome = Outcome(
            action, "done", changes, object_changes(rewritten(intent, step.live, reply), action.ref.kind)
        )
        if not self._dry_run:
            tools.breaker.count(step, intent, outcome)
        return outcome

    def _write_patiently(self, step: Step, intent: Intent) -> Obj | None:
        """A changed CRD is established all along, and the server takes a moment to serve what is new in it."""
        follows_its_crd = self._work.definitions.get(intent.ref) in self._outcomes and not self._dry_run
        deadline = time.monotonic() + _SCHEMA_RELOAD * follows_its_crd
        while True:
            try:
                return self._tools.writer.write(step, intent, dry_run=self._dry_run)
            except ReconcileKitError:
                if time.monotonic() >= deadline:
                    raise
            self._tools.writer.forget_refusal(intent.ref)
            pause(0.3)

    def _take_in(self, step: Step, intent: Intent, reply: Obj, store: Store | None) -> None:
        self._readiness[intent.ref] = intent.traits.readiness(reply, has_status=step.resource.has_status)
        # Someone may have added what only a patch removes, just before our apply.
        verdict = judge(intent, reply, adopt=True) if step.live else None
        if verdict is None or not verdict.evictions:
            self._tools.verdicts.remember(intent, reply, store)
        elif store:
            store.remember(reply)

    def _obstacle(self, step: Step, intent: Intent) -> Outcome | None:
        definition = self._work.definitions.get(intent.ref)
        for needed in sorted(intent.needs() | ({definition} if definition else set())):
            if self._has_failed(needed):
                return Outcome(step.action, "skipped", note=f"{needed} failed")
            is_new = needed in self._outcomes and self._outcomes[needed].action.verb == "create"
            if self._dry_run and (
                (is_new and needed[:2] == NAMESPACE) or (needed == definition and needed in self._outcomes)
            ):
                note = f"not checked by the server, because {needed} is not as planned yet"
                return Outcome(step.action, "done", step.action.changes, note=note)
        if definition and not self._dry_run and not self._readiness[definition]:
            raise RefusedError(
                f"{intent.ref}: {definition} is not usable: {self._readiness[definition].reason}"
            )
        return None

    def _await_definitions(self, refs: Iterable[ObjectRef | None]) -> None:
        """A new CRD is established within moments."""
        work, api = self._work, self._tools.api
        deadline = time.monotonic() + api.timeout
        for ref in sorted(ref for ref in refs if ref and ref[:2] == CRD and ref in work.intents):
            delay = 0.02
            while not (
                self._dry_run
                or self._readiness[ref]
                or self._readiness[ref].failed
                or self._is_unwritten(ref)
            ):
                try:
                    live = api.request("GET", work.resources[ref].path_of(ref))
                    self._readiness[ref] = readiness.definition(live)
                    if store := self._tools.cache.running((work.resources[ref], "")):
                        store.remember(live)
                except ApiError as error:
                    self._readiness[ref] = Readiness(False, str(error), failed=True)
                if not self._readiness[ref] and time.monotonic() > deadline:
                    self._readiness[ref] = Readiness(
                        False, f"not established in {api.timeout:g} s", failed=True
                    )
                pause(0 if self._readiness[ref] else delay)
                delay = min(delay * 2, 1)

    def _is_unwritten(self, ref: ObjectRef) -> bool:
        return ref in self._outcomes and self._outcomes[ref].status != "done"

    def _delete(self, step: Step) -> Outcome:
        ref, tools = step.action.ref, self._tools
        with tools.cache.writing((step.resource, ref.namespace), ref) as store:
            kept = tools.writer.remove(step, self._work.request.set, dry_run=self._dry_run)
            if store and not self._dry_run and kept:
                store.remember(kept)
            elif store and not self._dry_run:
                store.forget(ref, step.action.uid or "")
        tools.breaker.forget(ref)
        return Outcome(step.action, "done", step.action.changes)
