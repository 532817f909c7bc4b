"""One visit to one owner: call its function, reconcile its children, write its status."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from reconcilekit._api.errors import is_forbidden, is_passing
from reconcilekit._controller.cleanup import Cleanup, childrens_request, waiting_on
from reconcilekit._controller.conditions import (
    AssessedError,
    Assessment,
    Condition,
    assess,
    checked_conditions,
    result_in,
)
from reconcilekit._controller.context import Context, Inputs, Wait
from reconcilekit._controller.finalizer import BehindError, Finalizer, finalizer_of, finalizers_on, released
from reconcilekit._controller.functions import Caller, Functions, checked_status, contained
from reconcilekit._controller.kept import release_kept
from reconcilekit._controller.owner import (
    PAUSED,
    RELEASE_ANNOTATION,
    OwnerClient,
    OwnerGoneError,
    check_whole,
    input_digest,
    is_paused,
    spec_digest,
)
from reconcilekit._controller.reads import Query, Reads
from reconcilekit._controller.rivals import refuse_shared
from reconcilekit._controller.status import Reporter
from reconcilekit._controller.status_patch import differing
from reconcilekit._objects.errors import ApiError, InputError, ReconcileKitError, RunawayError
from reconcilekit._objects.hiding import concealing
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Children, Obj, dig
from reconcilekit._objects.reading import usable_copies
from reconcilekit._objects.versions import Version, version_of
from reconcilekit._plan.plan import ActionPlan, Result
from reconcilekit._reconciler.gate import state_of
from reconcilekit._reconciler.origins import Causes
from reconcilekit._reconciler.work import OwnerState, Request
from reconcilekit._sets.marks import Scope


class Visited(NamedTuple):
    """What the loop needs in order to time the next visit."""

    outcome: Result | Exception
    revisit: float | None = None
    are_reads_watched: bool = True


@dataclass(slots=True)
class _Visit:
    owner: Obj
    inputs: Inputs
    context: Context
    wait: Wait | None = None
    has_overrun: bool = False  # a function ran past `timeout`, so all that it stated is dropped
    has_run: bool = False  # whether a function ran to its end, or to a Wait
    has_stated_all: bool = False  # the functions of a living owner all ran to their end
    conditions: list[Condition] = field(default_factory=list)  # from the `status` function
    fields: Obj = field(default_factory=dict)


class Visitor:
    """Visits one owner, and keeps what one visit leaves for the next."""

    def __init__(self, owners: OwnerClient, reads: Reads, functions: Functions) -> None:
        children, settings = functions.children, functions.settings
        self._owners, self._reads, self._children, self._settings = owners, reads, children, settings
        self._reporter = Reporter(owners, settings.plan, settings.events)
        self._finalizer = Finalizer(owners, functions.selector)
        self._functions = functions
        self._cleanup = Cleanup(owners, functions, self._finalizer, self._reporter)
        self.caller = Caller(functions)
        self._queries: set[Query] = set()
        self.causes = Causes()
        self._has_visited = False
        self._noted_version: Version = 0
        self._was_reconciled = False  # by us, or by an earlier process
        self._is_halted = False  # by the newest copy

    @property
    def written_versions(self) -> set[Version]:
        """The owner's resourceVersions after our last writes to its finalizers and to its status."""
        return {self._finalizer.written_version, self._reporter.keeper.written_version}

    @property
    def dropped(self) -> list[str]:
        """What the functions stated in the status, and the server did not store."""
        return self._reporter.dropped

    def note(self, owner: Obj, *, is_new_input: bool) -> None:
        """Take in a copy from the watch, perhaps during a visit."""
        state = state_of(owner, owner["metadata"]["uid"])
        self._cleanup.is_orphaning |= state is OwnerState.ORPHANING
        self._noted_version = version_of(owner)
        self._is_halted = _is_halted(owner)
        if is_new_input:
            self.causes.note_edit(ref_of(owner))

    def close(self, ref: ObjectRef) -> None:
        self.caller.interrupt()
        self._reads.release(ref, self._queries)

    def visit(self, owner: Obj, *, verify: bool, is_cut: bool = False) -> Visited:
        """Raises only OwnerGoneError and CancelledError. `is_cut`: `owner` lacks its deep levels."""
        self.causes.begin_visit()
        if not self._has_visited:
            self._was_reconciled = dig(owner, "status", "observedGeneration") is not None
        inputs = Inputs(self._owners.engine, self._reads, owner)
        visit = _Visit(owner, inputs, Context(inputs))
        try:
            with concealing(inputs.secrets):
                outcome = self._visit(visit, verify, is_cut)
        finally:
            inputs.is_open = False
            # After a failure the old queries stay too: the function may not have come as far as to ask again.
            dropped = self._queries - inputs.queries if visit.has_run else set()
            self._queries = (self._queries | inputs.queries) - dropped
            self._reads.release(ref_of(owner), dropped)
            self._has_visited = True
        times = [seconds for seconds in (inputs.revisit, visit.wait and visit.wait.after) if seconds]
        return Visited(outcome, min(times, default=None), inputs.are_watched)

    def report_overdue(self, owner: Obj, overrun: AssessedError | None) -> None:
        """For a function that is still running. Short of its `timeout`, a report on this generation stands."""
        observed = dig(owner, "status", "observedGeneration")
        if overrun is not None:
            self._report(owner, overrun, overrun.assessment, [], {})
        elif observed is None or observed != owner["metadata"].get("generation"):
            slow = Assessment("OperatorSlow", "the operator's function has not returned yet", is_trouble=True)
            self._report(owner, AssessedError(slow), slow, [], {})

    def _visit(self, visit: _Visit, verify: bool, is_cut: bool) -> Result | Exception:
        owner, is_deleted = visit.owner, "deletionTimestamp" in visit.owner["metadata"]
        outcome: Result | Exception | None
        try:
            if verify and input_digest(self._owners.read(owner)) != input_digest(owner):
                raise BehindError
            if is_deleted:
                outcome = self._cleanup.run(owner, partial(self._call, visit), self._with_inputs)
            else:
                outcome = self._serve(visit, is_cut)
        except OwnerGoneError:
            raise
        except BehindError as error:
            return error
        except BaseException as error:
            outcome = _logged("reconcile.failed", error)
        return Result(ActionPlan()) if outcome is None else self._conclude(visit, outcome)

    def _serve(self, visit: _Visit, is_cut: bool) -> Result:
        """For a living owner. Where no plan covers its whole set, `keep` on a child must work all the same."""
        owner, engine = visit.owner, self._owners.engine
        self._finalizer.take_over(owner)
        if is_paused(owner):
            release_kept(engine, owner)
            return waiting_on(owner, PAUSED)
        try:
            check_whole(is_cut)
            refuse_shared(self._functions, owner)
            result = self._reconcile(visit)
        except (AssessedError, InputError):
            with suppress(
                ReconcileKitError
            ):  # the first error is the one to report, and brings another visit
                release_kept(engine, owner)
            raise
        if visit.wait is not None:
            release_kept(engine, owner)
        return result

    def _with_inputs(self, request: Request) -> Request:
        version = self.causes.input_version
        return replace(request, input_version=version, origin=self.causes.origin, is_echo=self.causes.is_echo)

    def _confirm(self, owner: Obj) -> None:
        """Other metadata is no reason to stop: a heartbeat may change it more often than the function can run."""
        live = self._owners.read(owner)
        if _is_halted(live) or spec_digest(live) != spec_digest(owner):
            raise BehindError

    def _call(self, visit: _Visit, function: Children) -> tuple[list[Any], Wait | None]:
        try:
            objects, visit.wait = self.caller.objects(function, visit.owner, visit.context)
        finally:
            self.causes.note_reads(visit.inputs.origin, visit.inputs.changed_at)
            visit.has_overrun = self.caller.overrun() is not None
        visit.inputs.secrets.add(partial(usable_copies, objects))
        visit.has_run = True
        return objects, visit.wait

    def _reconcile(self, visit: _Visit) -> Result:
        owner, settings, manager = visit.owner, self._settings, self._owners.manager
        engine = self._owners.engine
        if settings.finalize is not None and not self._finalizer.state(owner).is_held:
            # Before the function runs, since that may itself make what `finalize` is to clean up.
            self._finalizer.add(owner, engine.request(owner).set, Scope())
        desired, wait = self._call(visit, self._children)
        if self._is_halted:
            raise BehindError
        visit.has_stated_all = wait is None and not callable(settings.status)
        if retired := released(owner, manager):
            self._finalizer.remove(owner, retired)
        request = self._with_inputs(childrens_request(engine, settings, owner, wait))
        request = replace(
            request,
            on_owner=self._finalizer.state(owner).scope,
            add_finalizer=partial(self._finalizer.add, owner, request.set),
            confirm_owner=partial(self._confirm, owner),
            was_reconciled=self._was_reconciled,
            may_create_unseen=True,
        )
        result = engine.reconcile(desired, request) if desired or not wait else Result(ActionPlan())
        self._was_reconciled |= bool(desired)
        is_pruned = request.prune and all(outcome.status == "done" for outcome in result.outcomes)
        if (
            is_pruned
            and not (result.needs_cleanup or settings.finalize)
            and self._finalizer.state(owner).is_held
        ):
            self._finalizer.remove(owner, [finalizer_of(manager)])
        result = waiting_on(owner, wait.message, result) if wait else result
        if callable(settings.status):
            visit.conditions, visit.fields = self.caller.status(settings.status, owner, result)
            visit.has_stated_all = wait is None
        return result

    def _conclude(self, visit: _Visit, outcome: Result | Exception) -> Result | Exception:
        """Write the status. Returns the outcome, or the error if only this failed."""
        owner = visit.owner
        try:
            conditions, fields = self._stated(visit)
        except (InputError, RunawayError) as error:
            conditions, fields, outcome = [], {}, _logged("reconcile.failed", error)
            visit.has_stated_all = False
        try:
            try:
                found = _assessed(visit, outcome)
                self._report(owner, outcome, found, conditions, fields, is_all=visit.has_stated_all)
            except ApiError as error:
                if not (conditions or fields) or is_passing(error) or is_forbidden(error):
                    raise
                # The server may be refusing what the functions stated. Without that, we can say so.
                outcome = _logged(
                    "status.failed", InputError(f"the status that the function stated: {error}")
                )
                self._report(owner, outcome, _assessed(visit, outcome), [], {})
        except OwnerGoneError:
            raise
        except Exception as error:
            failure = _logged("status.failed", error)
            return outcome if isinstance(outcome, Exception) else failure
        return outcome

    def _stated(self, visit: _Visit) -> tuple[list[Condition], Obj]:
        """What the functions want in the status. Two owners that read each other's can feed a loop too."""
        if visit.has_overrun:
            return [], {}
        conditions, fields = checked_status(visit.context.status, "ctx.status")
        conditions += [*checked_conditions(visit.context.conditions, "ctx.conditions"), *visit.conditions]
        fields |= visit.fields
        status = visit.owner.get("status")
        if visit.inputs.queries and (changed := differing(status, conditions, fields)):
            self._owners.engine.breaker.admit_echo(
                ref_of(visit.owner), self.causes.origin, self.causes.is_echo, changed
            )
        return conditions, fields

    def _report(
        self,
        owner: Obj,
        outcome: Result | Exception,
        found: Assessment,
        conditions: list[Condition],
        fields: Obj,
        *,
        is_all: bool = False,
    ) -> None:
        if self._settings.status is False:
            self._reporter.announce(owner, outcome, found, None)
            if self._settings.plan == "configmap" and (result := result_in(outcome)) and result.plan:
                self._reporter.store_plan(owner, result.plan)
            return
        self._reporter.keeper.trust(
            owner, is_newest=self._noted_version in (version_of(owner), *self.written_versions)
        )
        self._reporter.keeper.origin = self.causes.origin
        self._reporter.report_visit(owner, outcome, found, conditions, fields, is_all=is_all)


def _is_halted(owner: Obj) -> bool:
    return "deletionTimestamp" in owner["metadata"] or is_paused(owner)


def _assessed(visit: _Visit, outcome: Result | Exception) -> Assessment:
    owner, found = visit.owner, assess(outcome)
    if visit.wait is not None and not found.is_trouble:
        found = Assessment("Waiting", visit.wait.message)
    if "deletionTimestamp" in owner["metadata"]:
        # The status says what holds the owner, and names the way out.
        way_out = (
            f'To give up on the children, annotate it {RELEASE_ANNOTATION}="true"'
            if finalizers_on(owner)
            else "If a finalizer's controller no longer runs, remove it from metadata.finalizers"
        )
        reason = "Deleting" if found.reason == "Progressing" else found.reason
        return found._replace(reason=reason, message=f"{found.message}. {way_out}")
    return found._replace(reason="Paused") if is_paused(owner) and not found.is_trouble else found


def _logged(event: str, error: BaseException) -> Exception:
    if isinstance(error, AssessedError):  # a function's, which is logged already
        return error
    stand_in = contained(event, error)
    return error if isinstance(error, ReconcileKitError) else stand_in  # ours may hold the set's result
