"""The end of a visit: its status and Events, and what the loop needs to know of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconcilekit._api.errors import is_forbidden, is_passing
from reconcilekit._controller.calls import Calls
from reconcilekit._controller.conditions import (
    LONGEST_MESSAGE,
    AssessedError,
    Assessment,
    Condition,
    assess,
    condition_in,
    listed,
    result_in,
    shown,
    waiting_on,
)
from reconcilekit._controller.context import Wait
from reconcilekit._controller.finalizer import finalizers_on
from reconcilekit._controller.functions import contained
from reconcilekit._controller.owner import RELEASE_ANNOTATION, OwnerGoneError, has_current_report, is_paused
from reconcilekit._controller.served import Served
from reconcilekit._controller.status import Reporter
from reconcilekit._controller.status_patch import differing
from reconcilekit._objects.errors import ApiError, InputError, ReconcileKitError, RunawayError
from reconcilekit._objects.identity import is_going
from reconcilekit._objects.paths import Obj
from reconcilekit._plan.plan import ActionPlan, Result, Waiting

_WITHHELD, _DUE, _CAUSE = ". Withheld: ", ". Effects ", ". Cause: "


class Visited(NamedTuple):
    """What the loop needs in order to time the next visit."""

    outcome: Result | Exception
    revisit: float | None = None
    are_reads_watched: bool = True


@dataclass(frozen=True, slots=True)
class Report:
    """For one owner."""

    _served: Served
    reporter: Reporter

    def conclude(self, calls: Calls, outcome: Result | BaseException | None) -> Visited:
        served, wait = self._served, calls.wait
        if served.pacing.hides_wait:
            wait = calls.wait = None
        if isinstance(outcome, Result) and wait is not None:
            outcome = waiting_on(calls.owner, wait.message, outcome)
        if outcome is None:
            final: Result | Exception = Result(ActionPlan())
        else:
            final = self._write(calls, self._with_status_function(calls, outcome))
        times = (
            calls.inputs.revisit,
            wait.after if wait else None,
            served.effects.revisit,
            served.pacing.revisit,
            served.rolls.revisit,
            served.pod_trouble.revisit,
        )
        return Visited(final, min(filter(None, times), default=None), calls.inputs.are_watched)

    def overdue(self, overrun: AssessedError | None) -> None:
        """For a function or an effect that is still running. Short of `timeout`, a report on this generation stands."""
        owner, running = self._served.client.copy.owner, self._served.effects.running
        if overrun is not None:
            found = overrun.assessment
            found = found._replace(message=f"{running}: {found.message}") if running else found
        elif running:
            found = Assessment("Progressing", f"running: {running}")
        elif not has_current_report(owner):
            message = "the operator's function has not returned yet"
            found = Assessment("OperatorSlow", message, is_trouble=True)
        else:
            return
        self._send(owner, overrun or AssessedError(found), found, [], {})

    def _with_status_function(self, calls: Calls, outcome: Result | BaseException) -> Result | Exception:
        function = self._served.functions.settings.status
        try:
            if isinstance(outcome, BaseException):
                return _logged("reconcile.failed", outcome)
            if callable(function) and calls.has_returned and not is_going(calls.owner):
                calls.call_status(function, outcome)
        except AssessedError as error:
            return error
        return outcome

    def _write(self, calls: Calls, outcome: Result | Exception) -> Result | Exception:
        """Returns the outcome, or the error if only the report failed."""
        owner, served = calls.owner, self._served
        is_all = calls.has_returned and not calls.wait and not served.pacing.is_held
        is_all &= calls.has_status or not callable(served.functions.settings.status)
        try:
            conditions, fields = self._stated(calls, result_in(outcome))
        except (InputError, RunawayError) as error:
            conditions, fields, outcome, is_all = [], {}, _logged("reconcile.failed", error), False
        try:
            result, said = result_in(outcome), str(condition_in(owner, "Ready").get("message"))
            faults = served.pod_trouble.find(result, was_reported=_CAUSE in said) if result else []
            is_whole = not (calls.wait or served.pacing.is_held or calls.due)
            if is_whole and result and all(each.status == "done" for each in result.outcomes):
                served.earlier_secrets.clear()
            cause = served.change_causes.explain(calls, served.input, result, is_whole=is_whole)
            found = _assessed(calls, outcome, faults)._replace(change_cause=cause)
            is_vetoed = any(each.type == "Ready" and not each.status for each in conditions)
            is_ready, is_failing = found.reason == "Ready" and not is_vetoed, found.is_trouble or bool(faults)
            served.pacing.end(calls, has_plan=result is not None, is_ready=is_ready, is_failing=is_failing)
            try:
                self._send(owner, outcome, found, conditions, fields, is_all=is_all)
            except ApiError as error:
                if not (conditions or fields) or is_passing(error) or is_forbidden(error):
                    raise
                # The server may be refusing what the functions stated. Without that, we can say so.
                refusal = InputError(f"the status that the function stated: {error}")
                outcome = _logged("status.failed", refusal)
                self._send(owner, outcome, _assessed(calls, outcome), [], {})
        except OwnerGoneError:
            raise
        except Exception as error:
            failure = _logged("status.failed", error)
            return outcome if isinstance(outcome, Exception) else failure
        return outcome

    def _stated(self, calls: Calls, result: Result | None) -> tuple[list[Condition], Obj]:
        """Two owners that read each other's status can feed a loop too, so the breaker is asked."""
        conditions, fields = calls.stated_status()
        changed = differing(calls.owner.get("status"), conditions, fields) if calls.inputs.queries else []
        # A Wait may count the children as they are made, which is progress.
        is_idle = calls.inputs.queries and result is not None and not result.changed
        if is_idle and calls.wait and not already_waits(calls.owner, calls.wait):
            changed.append("the message of its Wait")
        if changed:
            client, trigger = self._served.client, calls.trigger
            client.engine.breaker.admit_echo(client.ref, trigger.origin, trigger.is_echo, changed)
        return conditions, fields

    def _send(
        self,
        owner: Obj,
        outcome: Result | Exception,
        found: Assessment,
        conditions: list[Condition],
        fields: Obj,
        *,
        is_all: bool = False,
    ) -> None:
        served, reporter, settings = self._served, self.reporter, self._served.functions.settings
        up_to_date = served.pacing.condition(owner)
        reporter.keeper.origin = served.causes.origin
        if settings.status is False:
            reporter.announce(owner, outcome, found, None)
            if settings.plan == "configmap" and (result := result_in(outcome)) and result.plan:
                reporter.store_plan(result.plan)
        else:
            reporter.report_visit(owner, outcome, found, conditions, fields, up_to_date, is_all=is_all)
        is_shown = settings.status is not False and reporter.shows_conditions(owner)
        if served.pacing.why_held and settings.events and not is_shown:
            reporter.event(owner, "RolloutHeld", served.pacing.why_held)


def already_waits(owner: Obj, wait: Wait) -> bool:
    """Whether the owner's status tells of the same Wait."""
    ready, said = condition_in(owner, "Ready"), shown(wait.message, LONGEST_MESSAGE)
    message, with_more = str(ready.get("message")), tuple(said + each for each in (_WITHHELD, _DUE, _CAUSE))
    return ready.get("reason") == wait.reason and (message == said or message.startswith(with_more))


def _assessed(calls: Calls, outcome: Result | Exception, faults: Sequence[Waiting] = ()) -> Assessment:
    """`faults` are what keeps pods from coming up."""
    owner, found, result = calls.owner, assess(outcome), result_in(outcome)
    if calls.wait is not None and not found.is_trouble:
        withheld = [each for each in (result.outcomes if result else ()) if each.status == "deferred"]
        message = calls.wait.message + (_WITHHELD + listed(withheld) if withheld else "")
        found = Assessment(calls.wait.reason, message + (_DUE + calls.due if calls.due else ""))
    if faults:
        found = found._replace(message=found.message + _CAUSE + listed(faults))
    if is_going(owner):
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
