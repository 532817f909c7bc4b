"""One visit to one owner: its finalizer, its children, its status."""

from dataclasses import dataclass, field
from typing import Any

from reconcilekit._clients import wire
from reconcilekit._objects.errors import ApiError, InputError, ReconcileKitError, StalePlanError
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._planning.plan import ActionPlan
from reconcilekit._planning.result import Result
from reconcilekit._reconciling.operating.conditions import AssessedError, Assessment, result_in
from reconcilekit._reconciling.operating.functions import Caller, Children, contained
from reconcilekit._reconciling.operating.options import Settings
from reconcilekit._reconciling.operating.owner import OwnerGoneError, Owners, input_digest, version_of
from reconcilekit._reconciling.operating.status import StatusWriter
from reconcilekit._reconciling.preparing import prepare
from reconcilekit._reconciling.quiet import fingerprint
from reconcilekit._reconciling.reconciler import Reconciler
from reconcilekit._telemetry import log


@dataclass(slots=True)
class Notes:
    """What one visit leaves for the next."""

    collected: bytes | None = None  # the fingerprint of children that are known to need no finalizer
    orphaning: bool = False  # whether the owner was deleted with --cascade=orphan
    written_version: int = 0  # of the owner, after our last write to it
    # Its version when we last added or removed the finalizer, and which we did. Older copies show otherwise.
    finalizer: tuple[int, bool] = (0, False)
    caller: Caller = field(default_factory=Caller)


class _BehindError(StalePlanError):
    """The watch has yet to show the owner as it is. There is nothing to report."""


class Visitor:
    def __init__(self, reconciler: Reconciler, children: Children, settings: Settings) -> None:
        self._reconciler, self._children, self._settings = reconciler, children, settings
        self._flags = (settings.prune, settings.adopt, settings.allow_empty, settings.delete_protected)
        self.owners = Owners(reconciler)
        self.status = StatusWriter(reconciler, plan=settings.plan, events=settings.events)

    def visit(self, owner: Obj, notes: Notes, *, verify: bool, is_cut: bool = False) -> Result | Exception:
        """Raises only OwnerGoneError, and CancelledError. `is_cut` says that `owner` lacks its deepest levels."""
        outcome: Result | Exception
        conditions: Any = ()
        fields: Obj = {}
        try:
            if verify and input_digest(self.owners.read(owner)) != input_digest(owner):
                raise _BehindError
            if owner["metadata"].get("deletionTimestamp"):
                return self._clean_up(owner, notes)
            if is_cut:
                raise InputError("the owner is nested deeper than the limit of 250 levels")
            outcome = self._reconcile(owner, notes)
            if callable(self._settings.status):
                conditions, fields = notes.caller.status(self._settings.status, owner, outcome)
        except OwnerGoneError:
            raise
        except _BehindError as error:
            return error
        except BaseException as error:
            outcome = _logged("reconcile.failed", error)
        return self._conclude(owner, notes, outcome, conditions, fields)

    def report_hang(self, owner: Obj, notes: Notes) -> None:
        """A report on this generation stands, or a function that is merely slow would flip Ready at each visit."""
        observed = dig(owner, "status", "observedGeneration")
        if observed is None or observed != owner["metadata"].get("generation"):
            hang = Assessment("OperatorSlow", "the operator's function has not returned yet", is_trouble=True)
            self._conclude(owner, notes, AssessedError(hang), (), {})

    def _conclude(
        self, owner: Obj, notes: Notes, outcome: Result | Exception, conditions: Any, fields: Obj
    ) -> Result | Exception:
        """Write the status. Returns the outcome, or the error if only this failed."""
        try:
            self._report(owner, notes, outcome, conditions, fields)
        except OwnerGoneError:
            raise
        except Exception as error:
            failure = _logged("status.failed", error)
            if (conditions or fields) and isinstance(error, ApiError) and not wire.is_passing(error):
                # The server may be refusing what the status function returned. Without that, we can say so.
                refusal = InputError(f"what the status function returned: {error}")
                return self._conclude(owner, notes, refusal, (), {})
            return outcome if isinstance(outcome, Exception) else failure
        return outcome

    def _reconcile(self, owner: Obj, notes: Notes) -> Result:
        desired, settings = notes.caller.children(self._children, owner), self._settings
        since, is_held = notes.finalizer
        if version_of(owner) >= since:
            is_held = self.owners.has_finalizer(owner)
        if not is_held and self._needs_finalizer(owner, desired, notes):
            # Before any child exists, so that a crash in between orphans nothing.
            held = self.owners.hold(owner)
            if held["metadata"].get("deletionTimestamp"):
                raise _BehindError
            notes.written_version, notes.finalizer = version_of(held), (version_of(held), True)
            log("info", "finalizer.added", finalizer=self.owners.finalizer)
        result = self._reconciler.reconcile(
            desired,
            owner=owner,
            prune=settings.prune,
            adopt=settings.adopt,
            allow_empty=settings.allow_empty,
            delete_protected=settings.delete_protected,
        )
        is_pruned = settings.prune and all(outcome.status == "done" for outcome in result.outcomes)
        if is_held and is_pruned and not result.needs_cleanup:
            self._release(owner, notes)
        return result

    def _needs_finalizer(self, owner: Obj, desired: list[Any], notes: Notes) -> bool:
        children = fingerprint(desired)
        if children is not None and children == notes.collected:
            return False
        engine, request = self._reconciler._engine, self._reconciler._request(owner, None, None, *self._flags)
        needed = prepare(desired, request, engine._kinds, engine.discovery).needs_cleanup
        notes.collected = None if needed else children
        return needed

    def _clean_up(self, owner: Obj, notes: Notes) -> Result:
        result = Result(ActionPlan())
        if self.owners.has_finalizer(owner):
            if not notes.orphaning:
                protected = self._settings.delete_protected
                result = self._reconciler.delete(owner=owner, delete_protected=protected)
            if all(outcome.status == "done" for outcome in result.outcomes):
                self._release(owner, notes)
        return result

    def _release(self, owner: Obj, notes: Notes) -> None:
        notes.written_version = version_of(self.owners.release(owner))
        notes.finalizer = (notes.written_version, False)
        log("info", "finalizer.removed", finalizer=self.owners.finalizer)

    def _report(
        self, owner: Obj, notes: Notes, outcome: Result | Exception, conditions: Any, fields: Obj
    ) -> None:
        if self._settings.status is False:
            self.status._announce(owner, outcome, None)
            if self._settings.plan == "configmap" and (result := result_in(outcome)) and result.plan:
                self.status._store_plan(owner, result.plan)
            return
        keeper = self.status._memory(owner["metadata"]["uid"]).status
        keeper.trust(owner)
        try:
            self.status._report(owner, outcome, conditions, fields)
        finally:
            notes.written_version = max(notes.written_version, keeper.written_version)


def _logged(event: str, error: BaseException) -> Exception:
    if isinstance(error, AssessedError):  # a function's, which is logged already
        return error
    stand_in = contained(event, error)
    return error if isinstance(error, ReconcileKitError) else stand_in  # ours may hold the set's result
