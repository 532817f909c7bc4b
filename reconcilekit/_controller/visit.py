"""One visit to one owner: its finalizer, its children, its status."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from reconcilekit._api.errors import is_passing
from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._controller.conditions import AssessedError, Assessment, assess, result_in
from reconcilekit._controller.finalizer import (
    RELEASE_ANNOTATION,
    BehindError,
    Finalizer,
    finalizer_of,
    finalizers_on,
    released,
)
from reconcilekit._controller.functions import Caller, contained
from reconcilekit._controller.options import Settings
from reconcilekit._controller.owner import OwnerClient, OwnerGoneError, input_digest, version_of
from reconcilekit._controller.status import Reporter
from reconcilekit._objects.errors import ApiError, InputError, ReconcileKitError
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Children, Obj, dig
from reconcilekit._plan.plan import ActionPlan, Result, Waiting
from reconcilekit._reconciler.gate import foreign_finalizers
from reconcilekit._reconciler.work import Request
from reconcilekit._sets.marks import Scope
from reconcilekit._telemetry import log


class Visitor:
    """Visits one owner, and keeps what one visit leaves for the next."""

    def __init__(self, owners: OwnerClient, children: Children, settings: Settings) -> None:
        self._owners, self._manager = owners, owners.manager
        self._children, self._settings = children, settings
        self._reporter = Reporter(owners, settings.plan, settings.events)
        self._finalizer = Finalizer(owners)
        self.caller = Caller()
        self.orphaning = False  # whether the owner was deleted with --cascade=orphan

    @property
    def written_version(self) -> int:
        """The owner's resourceVersion after our last write to it."""
        return max(self._finalizer.written_version, self._reporter.keeper.written_version)

    def visit(self, owner: Obj, *, verify: bool, is_cut: bool = False) -> Result | Exception:
        """Raises only OwnerGoneError, and CancelledError. `is_cut` says that `owner` lacks its deepest levels."""
        outcome: Result | Exception
        conditions: Any = ()
        fields: Obj = {}
        try:
            if verify and input_digest(self._owners.read(owner)) != input_digest(owner):
                raise BehindError
            if owner["metadata"].get("deletionTimestamp"):
                return self._visit_deleted(owner)
            if is_cut:
                raise InputError("the owner is nested deeper than the limit of 250 levels")
            outcome = self._reconcile(owner)
            if callable(self._settings.status):
                conditions, fields = self.caller.status(self._settings.status, owner, outcome)
        except OwnerGoneError:
            raise
        except BehindError as error:
            return error
        except BaseException as error:
            outcome = _logged("reconcile.failed", error)
        return self._conclude(owner, outcome, conditions, fields)

    def _visit_deleted(self, owner: Obj) -> Result | Exception:
        """Rule 10: while a finalizer of ours holds the owner, its status says why, and names the way out."""
        outcome: Result | Exception | None
        try:
            outcome = self._clean_up(owner)
        except OwnerGoneError:
            raise
        except Exception as error:
            outcome = _logged("reconcile.failed", error)
        if outcome is None:
            lifted = {finalizer_of(self._manager), *released(owner, self._manager)}
            theirs = set(finalizers_on(owner)) - lifted
            if not theirs or self._finalizer.written_version > version_of(owner):
                return Result(ActionPlan())
            outcome = _waiting(owner, f"it is held by {', '.join(sorted(theirs))}")
        found = assess(outcome)
        message = f'{found.message}. To give up on the children, annotate it {RELEASE_ANNOTATION}="true"'
        said = AssessedError(
            found._replace(reason=found.reason if found.is_trouble else "Deleting", message=message)
        )
        return outcome if (concluded := self._conclude(owner, said, (), {})) is said else concluded

    def report_hang(self, owner: Obj) -> None:
        """A report on this generation stands, or a function that is merely slow would flip Ready at each visit."""
        observed = dig(owner, "status", "observedGeneration")
        if observed is None or observed != owner["metadata"].get("generation"):
            hang = Assessment("OperatorSlow", "the operator's function has not returned yet", is_trouble=True)
            self._conclude(owner, AssessedError(hang), (), {})

    def _conclude(
        self, owner: Obj, outcome: Result | Exception, conditions: Any, fields: Obj
    ) -> Result | Exception:
        """Write the status. Returns the outcome, or the error if only this failed."""
        try:
            self._report(owner, outcome, conditions, fields)
        except OwnerGoneError:
            raise
        except Exception as error:
            failure = _logged("status.failed", error)
            if (conditions or fields) and isinstance(error, ApiError) and not is_passing(error):
                # The server may be refusing what the status function returned. Without that, we can say so.
                refusal = InputError(f"what the status function returned: {error}")
                return self._conclude(owner, refusal, (), {})
            return outcome if isinstance(outcome, Exception) else failure
        return outcome

    def _reconcile(self, owner: Obj) -> Result:
        desired, settings = self.caller.children(self._children, owner), self._settings
        if retired := released(owner, self._manager):
            self._finalizer.remove(owner, retired)
        request = self._request(owner, prune=settings.prune, allow_empty=settings.allow_empty)

        add_finalizer = partial(self._finalizer.add, owner, request.set)
        result = self._owners.engine.reconcile(desired, replace(request, add_finalizer=add_finalizer))
        is_pruned = settings.prune and all(outcome.status == "done" for outcome in result.outcomes)
        if is_pruned and not result.needs_cleanup and self._finalizer.state(owner)[0]:
            self._finalizer.remove(owner, [finalizer_of(self._manager)])
        return result

    def _request(self, owner: Obj, **flags: bool) -> Request:
        flags |= {"adopt": self._settings.adopt, "delete_protected": self._settings.delete_protected}
        request = self._owners.engine.request(owner, None, None, in_loop=True, **flags)
        return replace(request, on_owner=self._finalizer.state(owner)[1])

    def _clean_up(self, owner: Obj) -> Result | None:
        """For an owner that is being deleted. None if there is nothing left to say about it."""
        ours = finalizer_of(self._manager)
        is_held = self._finalizer.state(owner)[0]
        lifted = released(owner, self._manager)
        if lifted:
            self._give_up(owner, lifted)
        if is_held and ours not in lifted:
            if not self.orphaning:
                if others := foreign_finalizers(owner):
                    return _waiting(owner, f"its children stay until {', '.join(others)} has finished")
                if not (result := self._delete_children(owner)).ready:
                    return result
            self._finalizer.remove(owner, [ours])
        return None

    def _delete_children(self, owner: Obj) -> Result:
        engine, request = self._owners.engine, self._deletion(owner)
        result = engine.reconcile([], request)
        # The finalizer goes only once a fresh look finds nothing.
        return engine.reconcile([], request) if result.changed and result.ready else result

    def _deletion(self, owner: Obj) -> Request:
        request = self._request(owner, prune=True, allow_empty=True, deletes_set=True)
        engine = self._owners.engine
        if request.on_owner is not None or engine.api.get(CONFIG_MAPS, request.set.record):
            return request
        # The first release listed nothing on the owner, and the record is lost. The function knows where to look.
        work = engine.prepare(self.caller.children(self._children, owner), request)
        return replace(request, on_owner=Scope.of(work.intents, request.set).text(request.set))

    def _give_up(self, owner: Obj, finalizers: list[str]) -> None:
        left = "whatever the garbage collector cannot reach"
        if finalizer_of(self._manager) in finalizers:
            with suppress(ReconcileKitError, AssessedError):
                work = self._owners.engine.plan([], self._deletion(owner))
                found = [*work.going, *(s.action.ref for s in work.deletions if s.action.verb == "delete")]
                if not work.record_error:
                    left = ", ".join(map(str, found)) or "nothing"
                elif work.recorded.kinds:
                    left = f"any of {work.recorded.text(work.request.set).rstrip(';')}"
        message = f"Released by {RELEASE_ANNOTATION}. Left behind: {left}"
        log("warning", "finalizer.released", detail=message)  # a terminating namespace takes no Event
        if self._settings.events:
            self._reporter.event(owner, "Released", message, warning=True)
        self._finalizer.remove(owner, finalizers)

    def _report(self, owner: Obj, outcome: Result | Exception, conditions: Any, fields: Obj) -> None:
        if self._settings.status is False:
            self._reporter.announce(owner, outcome, None)
            if self._settings.plan == "configmap" and (result := result_in(outcome)) and result.plan:
                self._reporter.store_plan(owner, result.plan)
            return
        self._reporter.keeper.trust(owner)
        self._reporter.report(owner, outcome, conditions, fields)


def _waiting(owner: Obj, reason: str) -> Result:
    return Result(ActionPlan(), waiting=(Waiting(ref_of(owner), reason),))


def _logged(event: str, error: BaseException) -> Exception:
    if isinstance(error, AssessedError):  # a function's, which is logged already
        return error
    stand_in = contained(event, error)
    return error if isinstance(error, ReconcileKitError) else stand_in  # ours may hold the set's result
