"""What came of a pass, and the errors that tell a caller of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from reconcilekit._objects.errors import ReconcileKitError, StalePlanError
from reconcilekit._plan.action import Action
from reconcilekit._plan.plan import ActionPlan, ApplyError, NotReadyError, Outcome, Result
from reconcilekit._sets.marks import ObjectSet, Scope

PLANS_AT_MOST = 4  # in one call, while each turns out stale
_LINES_IN_MESSAGE = 50


class Executed(NamedTuple):
    result: Result
    set: ObjectSet
    record_error: ReconcileKitError | None = None
    timed_out_after: float | None = None  # the seconds for which it waited in vain for a member to go
    is_repeatable: bool = False  # it changed nothing, so the same input and cluster give the same result
    narrowed: tuple[Scope, Scope] | None = None  # the scope that the owner lists, and what a prune has left
    effect_waits: str = ""  # why the next effect may not run yet

    @property
    def is_stale(self) -> bool:
        """Whether a new plan would get further."""
        errors = (self.record_error, *(failure.error for failure in self.result.failures))
        return any(isinstance(error, StalePlanError) for error in errors)

    @property
    def has_failed(self) -> bool:
        return bool(self.record_error or self.result.failures or self.timed_out_after)

    def after(self, earlier: Self | None) -> Self:
        """With what an earlier pass of the same call did and warned of."""
        done = {_subject(o): o for o in earlier.result.outcomes if o.status == "done"} if earlier else {}
        if earlier is None or not done:
            return self
        outcomes = tuple((done | {_subject(outcome): outcome for outcome in self.result.outcomes}).values())
        plan = ActionPlan((outcome.action for outcome in outcomes), self.result.plan.kept)
        warnings = tuple(dict.fromkeys(earlier.result.warnings + self.result.warnings))
        return self._replace(result=replace(self.result, plan=plan, outcomes=outcomes, warnings=warnings))

    def result_or_raise(self) -> Result:
        result = self.result
        if self.record_error is not None:
            if not (result.changed or result.failures):
                raise self.record_error
            action = Action("update", self.set.record, "v1", "ownership")
            on_record = Outcome(action, "failed", error=self.record_error)
            result = replace(result, outcomes=(*result.outcomes, on_record))
        if result.failures:
            raise apply_error(result)
        if self.timed_out_after is not None:
            raise not_ready(result, f"{self.set} is not taken down after {self.timed_out_after:g} s")
        return result


def _subject(outcome: Outcome) -> object:
    """A roll has one outcome for each pod, beside that of the update."""
    action = outcome.action
    return (action.ref, action.changes) if action.reason == "outdated" else action.ref


def apply_error(result: Result) -> ApplyError:
    failures, skipped = result.failures, sum(outcome.status == "skipped" for outcome in result.outcomes)
    summary = f"{len(failures)} of {len(result.outcomes)} actions failed"
    summary += f", {skipped} skipped" if skipped else ""
    error = ApplyError(_message(summary, failures, "failures"), result)
    error.__cause__ = failures[0].error
    return error


def not_ready(result: Result, headline: str) -> NotReadyError:
    waiting = sorted(result.waiting, key=lambda item: not item.failed)
    undone = [outcome for outcome in result.outcomes if outcome.status != "done"]
    return NotReadyError(_message(headline, waiting or undone, "waiting"), result)


def _message(headline: str, items: Sequence[object], attribute: str) -> str:
    lines = [str(item) for item in items[:_LINES_IN_MESSAGE]]
    if len(items) > len(lines):
        lines.append(f"and {len(items) - len(lines)} more: see result.{attribute}")
    return "\n  ".join([f"{headline}:", *lines])
