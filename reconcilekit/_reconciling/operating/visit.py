"""One visit to one owner: its finalizer, its children, its status."""

import inspect
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from reconcilekit._clients.cancellation import pause
from reconcilekit._objects.errors import InputError, ReconcileKitError, StalePlanError
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import clone
from reconcilekit._objects.reading import as_list
from reconcilekit._objects.text import clip, inert
from reconcilekit._planning.plan import ActionPlan
from reconcilekit._planning.result import Result
from reconcilekit._reconciling.operating.conditions import result_in
from reconcilekit._reconciling.operating.options import Settings
from reconcilekit._reconciling.operating.owner import OwnerGoneError, Owners, input_digest, version_of
from reconcilekit._reconciling.operating.status import StatusWriter
from reconcilekit._reconciling.preparing import prepare
from reconcilekit._reconciling.quiet import fingerprint
from reconcilekit._reconciling.reconciler import Reconciler
from reconcilekit._telemetry import log

Children = Callable[[dict[str, Any]], Any]


@dataclass(slots=True)
class Notes:
    """What one visit leaves for the next."""

    collected: bytes | None = None  # the fingerprint of children that are known to need no finalizer
    orphaning: bool = False  # whether the owner was deleted with --cascade=orphan
    written_version: int = 0  # of the owner, after our last write to it
    # Its version when we last added or removed the finalizer, and which we did. Older copies show otherwise.
    finalizer: tuple[int, bool] = (0, False)


class _BehindError(StalePlanError):
    """The watch has yet to show the owner as it is. There is nothing to report."""


class Visitor:
    def __init__(self, reconciler: Reconciler, children: Children, settings: Settings) -> None:
        self._reconciler, self._children, self._settings = reconciler, children, settings
        self._flags = (settings.prune, settings.adopt, settings.allow_empty, settings.delete_protected)
        self.owners = Owners(reconciler)
        self.status = StatusWriter(reconciler, plan=settings.plan, events=settings.events)

    def visit(self, owner: Obj, notes: Notes, *, verify: bool) -> Result | Exception:
        """Raises only OwnerGoneError, and CancelledError."""
        outcome: Result | Exception
        conditions, fields = (), {}
        try:
            if verify and input_digest(self.owners.read(owner)) != input_digest(owner):
                raise _BehindError
            if owner["metadata"].get("deletionTimestamp"):
                return self._clean_up(owner, notes)
            outcome = self._reconcile(owner, notes)
            if callable(self._settings.status):
                fields = dict(self._settings.status(clone(owner), outcome))
                conditions = fields.pop("conditions", ())
        except OwnerGoneError:
            raise
        except _BehindError as error:
            return error
        except Exception as error:
            outcome = _logged("reconcile.failed", error)
        try:
            self._report(owner, notes, outcome, conditions, fields)
        except OwnerGoneError:
            raise
        except Exception as error:
            _logged("status.failed", error)
            return outcome if isinstance(outcome, Exception) else error
        return outcome

    def _reconcile(self, owner: Obj, notes: Notes) -> Result:
        returned = self._children(clone(owner))
        if returned is None or inspect.iscoroutine(returned):
            getattr(returned, "close", str)()
            found = "None" if returned is None else "a coroutine: use reconcilekit.aio.Controller"
            raise InputError(f"the function must return the desired children, and returned {found}")
        desired, settings = as_list(returned), self._settings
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
                self.status.store_plan(owner, result.plan)
            return
        keeper = self.status._memory(owner["metadata"]["uid"]).status
        keeper.trust(owner)
        try:
            self.status.report(owner, outcome, conditions, fields)
        finally:
            notes.written_version = max(notes.written_version, keeper.written_version)


def _logged(event: str, error: Exception) -> Exception:
    if isinstance(error, CancelledError):
        pause()  # raises if it is we who are cancelled, and not a future of the user's
    if isinstance(error, ReconcileKitError):
        log("warning", event, error=inert(clip(str(error), 4000)))
    else:
        trace = inert("".join(traceback.format_exception(error))[-8000:])
        log("error", event, error=type(error).__name__, traceback=trace)
    return error
