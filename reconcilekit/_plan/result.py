"""What came of applying a plan."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from reconcilekit._diff.changes import Change
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.pickling import pickled_by_public_name, public_class
from reconcilekit._plan import plan_json
from reconcilekit._plan.action import Action
from reconcilekit._plan.plan import ActionPlan

Status = Literal["done", "failed", "skipped", "deferred"]


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Outcome:
    """What happened to one action.

    It is "skipped" when something that it depends on failed, and "deferred" when it waits for an earlier
    stage. `changes` are what the server's reply shows to have changed. `rewritten` are the fields that
    the server or admission stored otherwise than we sent them, from ours to theirs.
    """

    action: Action
    status: Status
    changes: tuple[Change, ...] = ()
    rewritten: tuple[Change, ...] = ()
    error: ReconcileKitError | None = None
    note: str = ""

    def __str__(self) -> str:
        why = str(self.error or self.note).removeprefix(f"{self.action.ref}: ")
        return f"{self.action.verb} {self.action.ref}: {self.status}" + (f": {why}" if why else "")


@pickled_by_public_name
class Waiting(NamedTuple):
    """An object that is not ready, and why. `failed` means that waiting will not help."""

    ref: ObjectRef
    reason: str
    failed: bool = False

    def __str__(self) -> str:
        return f"{self.ref}: {self.reason}"


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Result:
    """`needs_cleanup` says that deleting the owner would leave members behind: call `Reconciler.delete`."""

    plan: ActionPlan
    outcomes: tuple[Outcome, ...] = ()
    waiting: tuple[Waiting, ...] = ()
    warnings: tuple[str, ...] = ()
    needs_cleanup: bool = False

    @property
    def changed(self) -> bool:
        return any(outcome.status == "done" for outcome in self.outcomes)

    @property
    def ready(self) -> bool:
        """Whether every action is done and every object is ready."""
        return not self.waiting and all(outcome.status == "done" for outcome in self.outcomes)

    @property
    def failures(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if outcome.status == "failed")

    def to_json(self) -> str:
        """The plan's JSON, with what came of it."""
        outcomes = [
            {
                **outcome.action.ref._asdict(),
                "verb": outcome.action.verb,
                "status": outcome.status,
                "message": str(outcome.error or outcome.note),
                "changed": [change.path for change in outcome.changes],
                "rewritten": [plan_json.change_document(change) for change in outcome.rewritten],
            }
            for outcome in self.outcomes
        ]
        waiting = [
            {**item.ref._asdict(), "reason": item.reason, "failed": item.failed} for item in self.waiting
        ]
        document = plan_json.plan_document(self.plan.actions, self.plan.kept)
        return plan_json.dumps(
            document | {"outcomes": outcomes, "waiting": waiting, "warnings": self.warnings}
        )


class _WithResult(ReconcileKitError):
    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(type(self)), (str(self), self.result)


class ApplyError(_WithResult):
    """Some actions failed. `result` says what happened to every action, and holds each failure."""


class NotReadyError(_WithResult):
    """The set was applied, and did not become ready in time. See `result.waiting`."""
