"""Taking a plan's steps in order, side by side where order does not matter. A step goes once its needs are met."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence

from reconcilekit._kinds.table import NAMESPACE
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.hiding import concealing, scrub
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._plan.plan import Outcome, Result, Waiting
from reconcilekit._reconciler.gate import Withheld
from reconcilekit._reconciler.results import Executed
from reconcilekit._reconciler.rules import OwnerState, Wave
from reconcilekit._reconciler.steps import NOT_RECORDED, Hold, Need, Plan, Step, Until
from reconcilekit._reconciler.writers import Writer
from reconcilekit._telemetry import log
from reconcilekit._waiting import map_parallel

Progress = Callable[[Outcome, int, int], None]


def execute(plan: Plan, writer: Writer, progress: Progress | None = None) -> Executed:
    with concealing(plan.desired.secrets):
        return _Run(plan, writer, progress).everything()


class _Run:
    def __init__(self, plan: Plan, writer: Writer, progress: Progress | None) -> None:
        self._plan, self._writer, self._progress = plan, writer, progress
        self._lock, self._total = threading.Lock(), len(plan.steps)
        self._outcomes: dict[ObjectRef, Outcome] = {}
        self._failed: set[ObjectRef] = set()  # or skipped
        self._deferred: set[ObjectRef] = set()
        self._warnings = [*plan.warnings, *writer.begin()]
        self._record_error = plan.record.error

    def everything(self) -> Executed:
        plan, writer = self._plan, self._writer
        # The record comes before every member, except the Namespace that must hold it.
        home = ObjectRef(*NAMESPACE, "", plan.request.set.namespace)
        self._take(
            self._write, [s for s in plan.writes if s.action.ref == home and s.action.verb == "create"]
        )
        is_recorded = home not in self._failed and self._open_record()
        for _, wave in itertools.groupby(plan.writes, lambda step: step.wave):
            steps = self._rehearsed(self._unblocked(wave))
            for step in steps:
                self._make_way(step)
            self._take(self._write, steps)
        writer.await_definitions()
        self._take(
            writer.update_reference, self._open(s for s in plan.deletions if s.action.verb == "update")
        )
        if self._record_error:
            self._leave(self._open(plan.deletions), Hold("skipped", "the record cannot be kept"))
        for _, wave in itertools.groupby(plan.deletions, lambda step: step.wave):
            self._take(writer.delete, self._unblocked(wave))
        self._take(writer.replace_pods, self._unblocked(plan.replacements))

        outcomes = tuple(self._outcomes[step.action.ref] for step in plan.steps)
        left, is_tidy = None, False
        if is_recorded and not self._record_error:
            try:
                left, is_tidy = writer.close_record(outcomes), True
            except ReconcileKitError as error:  # no reason to lose the result: the next pass does it again
                log("warning", "record.failed", error=str(error))
        listed = plan.request.on_owner
        effect_hold = self._unmet(plan.effect_needs, (0, 0))
        return Executed(
            self._result(outcomes),
            plan.request.set,
            record_error=self._record_error,
            timed_out_after=writer.timed_out_after,
            is_repeatable=is_tidy and writer.is_real and len(self._deferred) == len(outcomes),
            narrowed=(listed, left) if listed and left and left != listed else None,
            effect_waits=scrub(effect_hold.note) if effect_hold else "",
        )

    def _open_record(self) -> bool:
        """If the record cannot be written, skip deletes and unrecorded creates. Updates still run."""
        try:
            self._writer.open_record()
        except Withheld as withheld:
            self._warnings.append(str(withheld))
            self._leave(self._open(self._plan.steps), Hold("skipped", str(withheld)))
            return False
        except ReconcileKitError as error:
            self._record_error = self._record_error or error
        return True

    def _open(self, steps: Iterable[Step]) -> list[Step]:
        return [step for step in steps if step.action.ref not in self._outcomes]

    def _unblocked(self, wave: Iterable[Step]) -> list[Step]:
        """Those of one wave that may go now. The rest get their outcome."""
        holds: dict[int, Hold | None] = {}  # the steps of a stage share their needs, which may be long
        for step in (steps := self._open(wave)):
            if id(step.needs) not in holds:
                holds[id(step.needs)] = self._unmet(step.needs, step.wave)
            if hold := holds[id(step.needs)] or (None if step.error else step.hold):
                self._leave([step], hold)
        return self._open(steps)

    def _unmet(self, needs: Sequence[Need], wave: Wave) -> Hold | None:
        writer = self._writer
        for until, refs, note in needs:
            if until is Until.NOT_FAILED and (ref := _first_among(refs, self._failed)):
                return Hold("skipped", note.format(ref=ref))
            if until is Until.NOT_DEFERRED and (ref := _first_among(refs, self._deferred)):
                return Hold("deferred", note.format(ref=ref))
            if until is Until.READY and (ref := writer.first_unready(refs, self._failed | self._deferred)):
                return Hold("deferred", note.format(ref=ref, why=writer.readiness[ref].reason))
            if until is Until.GONE and writer.going:
                ahead = [ref for ref in refs if ref in writer.going and writer.going[ref].goes_before(wave)]
                if ref := writer.first_present(ahead):
                    return Hold("deferred", note.format(ref=ref, why=writer.going[ref].why_it_lingers))
        return None

    def _rehearsed(self, steps: list[Step]) -> list[Step]:
        """A claim cannot shrink again, so none grows until the server has accepted all of its StatefulSet's growth."""
        for ref in dict.fromkeys(filter(None, (step.claim_of for step in steps))):
            claims = [step for step in steps if step.claim_of == ref]
            is_asked = claims[0].action.reason == "intent"
            own = [step for step in self._plan.writes if step.action.ref == ref and is_asked]
            if own and own[0].hold:
                self._leave(claims, own[0].hold)
                continue
            for group in (own, claims):
                self._take(self._writer.rehearse, self._open(group))
                if failed := _first_among((step.action.ref for step in group), self._failed):
                    self._leave(self._open(claims), Hold("skipped", f"{failed} failed"))
        return self._open(steps)

    def _make_way(self, step: Step) -> None:
        """Delete what holds a port or an address that this write needs, if all else about the write is valid."""
        holders = sorted(map(ref_of, step.displaces))
        if holders and step.intent and not self._record_error:
            steps = self._open(each for each in self._plan.deletions if each.action.ref in holders)
            steps = [each for each in steps if not each.hold]
            if steps and self._writer.is_valid_beside_displaced(step, step.intent):
                self._take(self._writer.delete, steps)
            self._writer.first_present([ref for ref in holders if ref in self._writer.going])

    def _write(self, step: Step) -> Outcome:
        if step.claim_of:
            return self._writer.grow(step)
        assert step.intent is not None
        if step.error:
            raise step.error
        is_unrecorded = self._record_error and step.action.verb != "update"
        if is_unrecorded and not self._writer.could_find_again(step.intent):
            return Outcome(step.action, "skipped", note=NOT_RECORDED)
        if failed := _first_among(step.uses, self._failed):
            return Outcome(step.action, "skipped", note=f"{failed} failed")
        return self._writer.write(step, step.intent)

    def _take(self, perform: Callable[[Step], Outcome | None], steps: list[Step]) -> None:
        """A step for which `perform` returns None stays open."""

        def attempt(step: Step) -> None:
            try:
                outcome = perform(step)
            except Withheld as withheld:
                self._warnings.append(str(withheld))
                outcome = Outcome(step.action, "skipped", note=str(withheld))
            except ReconcileKitError as error:
                outcome = Outcome(step.action, "failed", error=error.with_traceback(None))
            if outcome is not None:
                self._writer.account_for(step, outcome)
                self._report(outcome)

        map_parallel(attempt, steps, self._writer.width)

    def _leave(self, steps: list[Step], hold: Hold) -> None:
        for step in steps:
            self._report(Outcome(step.action, hold.status, note=scrub(hold.note)))

    def _report(self, outcome: Outcome) -> None:
        with self._lock:
            self._outcomes[outcome.action.ref] = outcome
            if outcome.status != "done":
                (self._deferred if outcome.status == "deferred" else self._failed).add(outcome.action.ref)
            if self._progress:
                try:
                    self._progress(outcome, len(self._outcomes), self._total)
                except Exception as error:  # a broken progress bar must not leave the set half applied
                    self._progress, name = None, type(error).__name__
                    self._warnings.append(f"the progress callback raised {name}, and got no further outcomes")
                    log("warning", "progress.failed", error=name)

    def _result(self, outcomes: tuple[Outcome, ...]) -> Result:
        plan, writer, owner = self._plan, self._writer, self._plan.request.set.owner
        states = ((ref, writer.readiness[ref]) for ref in plan.desired.intents)
        waiting = [Waiting(ref, scrub(state.reason), state.failed) for ref, state in states if not state]
        waiting += [Waiting(ref, leaver.why_it_lingers) for ref, leaver in sorted(writer.going.items())]
        is_ownerless = plan.owner_state is OwnerState.GONE
        if owner and is_ownerless and any(each.is_collected for each in plan.desired.intents.values()):
            reason = "it is not in this cluster, so the garbage collector deletes its children"
            waiting.insert(0, Waiting(owner.ref, reason, failed=True))
        warnings = tuple(dict.fromkeys(map(scrub, self._warnings)))
        return Result(plan.action_plan(), outcomes, tuple(waiting), warnings, writer.needs_cleanup)


def _first_among(refs: Iterable[ObjectRef], among: set[ObjectRef]) -> ObjectRef | None:
    return next(filter(among.__contains__, refs), None) if among else None
