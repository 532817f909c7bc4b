"""One call of `reconcile`: as many passes as stale plans and waiting take."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from reconcilekit._clients.cancellation import pause
from reconcilekit._objects.errors import ApplyError, NotReadyError, StalePlanError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._planning.plan import ActionPlan
from reconcilekit._planning.result import Outcome, Result
from reconcilekit._reconciling.engine import Engine, apply_error, plan_of
from reconcilekit._reconciling.executor import Progress
from reconcilekit._reconciling.work import Request

_PLANS_AT_MOST = 4
_WAITING_IN_MESSAGE = 20


@dataclass(slots=True)
class Passes:
    engine: Engine
    objects: list[Any]
    request: Request
    key: Hashable
    arguments: Hashable
    dry_run: bool
    progress: Progress | None
    _outcomes: dict[ObjectRef, Outcome] = field(default_factory=dict)
    _is_free: bool = False  # whether the last pass needed no request

    def run(self, wait: float | None) -> Result:
        deadline, delay = time.monotonic() + (wait or 0), 0.05
        result = self._until_not_stale()
        while wait is not None and not self.dry_run and not result.ready:
            remaining = deadline - time.monotonic()
            if remaining <= 0 or any(waiting.failed for waiting in result.waiting):
                raise _not_ready(result, self.request, wait if remaining <= 0 else None)
            pause(min(delay, remaining))
            delay = 0.05 if self._is_free else min(delay * 1.5, 2)
            if self.engine.quiet.recall(self.key, self.arguments, self.objects) is None or not self._is_free:
                result = self._until_not_stale()
        return result

    def _until_not_stale(self) -> Result:
        plans_left = _PLANS_AT_MOST
        while True:
            plans_left -= 1
            try:
                return self._with_earlier(self._once())
            except ApplyError as error:
                result = self._with_earlier(error.result)
                if not plans_left or not any(isinstance(f.error, StalePlanError) for f in result.failures):
                    raise apply_error(result) from error.__cause__

    def _once(self) -> Result:
        engine = self.engine
        with engine.turn_of(self.request):
            engine.quiet.forget(self.key)
            work = engine.plan(self.objects, self.request)
            result = engine.apply(work, plan_of(work), dry_run=self.dry_run, progress=self.progress)
            self._is_free = work.evidence is not None and not result.outcomes
            if work.evidence and not result.outcomes and not self.dry_run:
                engine.quiet.remember(
                    self.key, self.arguments, self.objects, self.request.set.id, work.evidence, result
                )
        return result

    def _with_earlier(self, latest: Result) -> Result:
        """The latest result, with what earlier passes of this call did."""
        done = {ref: outcome for ref, outcome in self._outcomes.items() if outcome.status == "done"}
        self._outcomes = done | {outcome.action.ref: outcome for outcome in latest.outcomes}
        if not done:
            return latest
        outcomes = tuple(self._outcomes.values())
        return replace(
            latest, plan=ActionPlan((o.action for o in outcomes), latest.plan.kept), outcomes=outcomes
        )


def _not_ready(result: Result, request: Request, waited: float | None) -> NotReadyError:
    waiting = sorted(result.waiting, key=lambda item: not item.failed)
    lines = [str(item) for item in waiting[:_WAITING_IN_MESSAGE]]
    if len(waiting) > len(lines):
        lines.append(f"and {len(waiting) - len(lines)} more: see result.waiting")
    headline = "will not become ready" if waited is None else f"is not ready after {waited:g} s"
    return NotReadyError("\n  ".join([f"{request.set} {headline}:", *lines]), result)
