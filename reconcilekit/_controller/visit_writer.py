"""All that a visit writes. The loop has a writer that does, and a preview one that only takes note."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from reconcilekit._api.errors import is_forbidden
from reconcilekit._controller.calls import Calls
from reconcilekit._controller.cleanup import Cleanup
from reconcilekit._controller.conditions import AssessedError, result_in, waiting_on
from reconcilekit._controller.finalizer import Finalizer, finalizer_of, held_state, released
from reconcilekit._controller.kept import release_data, release_kept
from reconcilekit._controller.owner import PAUSED
from reconcilekit._controller.report import Report, Visited
from reconcilekit._controller.rivals import refuse_shared, rivals_for
from reconcilekit._controller.served import Served
from reconcilekit._controller.status import Reporter
from reconcilekit._objects.errors import InputError, ReconcileKitError, StalePlanError
from reconcilekit._objects.identity import is_going
from reconcilekit._plan.effect import Effect
from reconcilekit._plan.plan import Result
from reconcilekit._reconciler.execute import execute
from reconcilekit._reconciler.request import Request
from reconcilekit._reconciler.results import Executed
from reconcilekit._reconciler.steps import Plan
from reconcilekit._reconciler.writers import LiveWriter
from reconcilekit._sets.marks import Scope


class VisitWriter(Protocol):
    """In the order in which a visit calls them."""

    def attend_to_halted(self, calls: Calls) -> Result | None:
        """For an owner that is paused or being deleted. None if there is nothing left to say about it."""

    def prepare(self, calls: Calls) -> None:
        """Before the function is called."""

    def recall(self, children: list[Any], request: Request, key: object) -> Executed | None:
        """What an earlier visit gave, if this one would give the same."""

    def add_finalizer(self, plan: Plan) -> Plan:
        """If the plan has a child that the garbage collector would not delete."""

    def execute(self, plan: Plan, calls: Calls) -> Executed: ...

    def tidy_finalizers(self, executed: Executed, request: Request) -> None: ...

    def run_effects(self, effects: list[Effect], executed: Executed, calls: Calls) -> Result:
        """Returns the visit's result, or raises its failure."""

    def report(self, calls: Calls, outcome: Result | BaseException | None) -> Visited: ...


class LiveVisitWriter:
    """For one owner."""

    __slots__ = ("_cleanup", "_finalizer", "_is_data_free", "_served", "reporting")

    def __init__(self, served: Served) -> None:
        client, settings = served.client, served.functions.settings
        reporter = Reporter(client, settings.plan, settings.events)
        self._served, self.reporting = served, Report(served, reporter)
        self._finalizer = Finalizer(client, served.functions.selector)
        self._cleanup = Cleanup(client, served.functions, self._finalizer, served.effects, reporter)
        self._is_data_free = False

    def attend_to_halted(self, calls: Calls) -> Result | None:
        if is_going(calls.owner):
            if self._served.functions.picks(calls.owner):
                with suppress(ReconcileKitError):  # this must not hold up the deletion
                    release_kept(self._served.client.engine, calls.owner)
            return self._cleanup.run(calls)
        self._finalizer.take_over(calls.owner)
        self._free_children(calls, is_cut_short=True)
        return waiting_on(calls.owner, PAUSED)

    def prepare(self, calls: Calls) -> None:
        functions = self._served.functions
        self._finalizer.take_over(calls.owner)
        refuse_shared(functions, calls.owner)
        self._served.effects.keep_inherited_marks(calls.owner)
        # The function may itself make what `finalize` is to clean up.
        if functions.settings.finalize is not None and not self._finalizer.state().is_held:
            self._finalizer.add(Scope())

    def recall(self, children: list[Any], request: Request, key: object) -> Executed | None:
        return self._served.client.engine.recall(children, request, key)

    def add_finalizer(self, plan: Plan) -> Plan:
        scope, notes = plan.scope_for_owner(), plan.orphan_notes
        try:
            if scope is not None:
                self._finalizer.add(scope)
            if notes or plan.leftovers.searched is not None:  # only a prune has read the record
                self._finalizer.copy_orphan_notes(notes)
        except StalePlanError:  # the owner is gone or going
            raise
        except ReconcileKitError as error:
            if is_forbidden(error) and not plan.needs_cleanup() and plan.request.on_owner is None:
                # It was only to cover a recreate, which a role without `patch` on owners must still allow.
                warning = f"if the owner is deleted during a recreate, its pods stay: {error}"
                return replace(plan, warnings=(*plan.warnings, warning))
            return plan.without_finalizer(error)
        return plan if scope is None else plan.with_finalizer(scope)

    def execute(self, plan: Plan, calls: Calls) -> Executed:
        # `prepare` has refused rivals on our own Reconciler. These have another, as a second release would.
        if is_shared := rivals_for(self._served.functions, calls.owner):
            plan = plan.without_deletes("another Controller of this manager picks the owner")
        executed = execute(plan, LiveWriter(self._served.client.engine.tools, plan, calls.trigger))
        return executed._replace(is_repeatable=False) if is_shared else executed

    def tidy_finalizers(self, executed: Executed, request: Request) -> None:
        finalizer, result, client = self._finalizer, executed.result, self._served.client
        owner = client.copy.owner
        if retired := released(owner, client.manager):
            finalizer.remove(retired)
        if executed.has_failed or not held_state(owner, client.manager).is_held:
            return
        is_pruned = request.options.prune and all(outcome.status == "done" for outcome in result.outcomes)
        if is_pruned and not (result.needs_cleanup or request.options.has_finalize):
            finalizer.remove([finalizer_of(client.manager)])
        elif executed.narrowed is not None and result.needs_cleanup:
            with suppress(ReconcileKitError):  # a list that is too long only costs the cleanup a look
                finalizer.narrow(*executed.narrowed)

    def run_effects(self, effects: list[Effect], executed: Executed, calls: Calls) -> Result:
        effects = self._served.rolls.in_turn(effects)
        return self._served.effects.run(effects, executed, calls, self.reporting.reporter)

    def report(self, calls: Calls, outcome: Result | BaseException | None) -> Visited:
        is_cut_short = calls.wait is not None or isinstance(outcome, AssessedError | InputError)
        result = result_in(outcome) if isinstance(outcome, Result | Exception) else None
        if result is not None and result.changed:
            self._is_data_free = False  # a claim may be new
        is_cut_short |= self._served.pacing.is_held or _has_undone_update(result)
        is_whole = self._served.functions.settings.prune and not is_cut_short
        if not is_whole and not self._served.client.copy.is_halted:
            # No plan has covered the whole set, and `keep` on a child must work all the same.
            try:
                self._free_children(calls, is_cut_short=is_cut_short)
            except ReconcileKitError as error:
                outcome = outcome if isinstance(outcome, BaseException) else error
        return self.reporting.conclude(calls, outcome)

    def _free_children(self, calls: Calls, *, is_cut_short: bool) -> None:
        engine, settings = self._served.client.engine, self._served.functions.settings
        if release_kept(engine, calls.owner):
            self._is_data_free = False  # it may be a claim
        if is_cut_short and not self._is_data_free:
            release_data(engine, calls.owner, delete_protected=settings.delete_protected)
            self._is_data_free = True


def _has_undone_update(result: Result | None) -> bool:
    """Such a child still has its old owner reference."""
    return result is not None and any(
        each.status != "done" and each.action.verb in ("update", "recreate") for each in result.outcomes
    )
