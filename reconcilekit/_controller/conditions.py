"""Conditions, and the ones that say how a reconcile went."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reconcilekit._objects.errors import (
    InputError,
    OwnershipError,
    ReconcileKitError,
    RefusedError,
    RunawayError,
)
from reconcilekit._objects.hiding import scrub
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.reading import as_list
from reconcilekit._objects.text import clip, clip_bytes, inert
from reconcilekit._plan.plan import ActionPlan, ApplyError, NotReadyError, Result, Waiting

LONGEST_MESSAGE = 4096
UP_TO_DATE = "UpToDate"  # the type of the condition by which a rollout shows
STATUS_WORDS = {True: "True", False: "False", None: "Unknown"}
_ALL_READY = "Every object is ready"
_ITEMS_IN_MESSAGE = 5
# The rules of metav1.Condition.
_FIELDS = {"type", "status", "reason", "message", "lastTransitionTime", "observedGeneration"}
_TYPE = re.compile(r"([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")
_REASON = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?")
# Numbers that move from pass to pass while nothing has happened.
_COUNTERS = (
    (re.compile(r"held back for \d+ s"), "held back"),
    (re.compile(r"on \d+ passes in a row"), "on several passes in a row"),
)
# Failures that trying again will not cure, the most telling first.
_LASTING = (
    (RunawayError, "Runaway"),
    (OwnershipError, "NotOwned"),
    (RefusedError, "Refused"),
    (InputError, "InvalidInput"),
)


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Condition:
    """One entry of `status.conditions`. A `status` of None is "Unknown". `reason` is one CamelCase word."""

    type: str
    status: bool | None
    reason: str
    message: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.type, str) and len(self.type) <= 316 and _TYPE.fullmatch(self.type)):
            raise InputError("type: must be a name such as Ready or example.com/Ready")
        if not isinstance(self.status, bool | None):
            raise InputError("status: must be True, False or None")
        check_reason(self.reason)
        if not isinstance(self.message, str):
            raise InputError("message: must be text")


def checked_conditions(conditions: Any, what: str = "conditions") -> list[Condition]:
    """From Conditions, or from dicts in the form that a status has."""
    try:
        given = as_list(conditions) if isinstance(conditions, Iterable) else [conditions]
        return [each if isinstance(each, Condition) else _from_dict(each) for each in given]
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


def _from_dict(given: Any) -> Condition:
    if not isinstance(given, Mapping):
        raise InputError("each must be a Condition or a dict")
    for name in given.keys() - _FIELDS:
        raise InputError(f"{inert(clip(str(name), 60))}: a condition has no such field")
    status: Any = given.get("status", "")
    status = next((value for value, word in STATUS_WORDS.items() if word == status), status)
    return Condition(given.get("type", ""), status, given.get("reason", ""), given.get("message") or "")


def check_reason(reason: str) -> None:
    if not (isinstance(reason, str) and len(reason) <= 128 and _REASON.fullmatch(reason)):
        raise InputError("reason: must be one CamelCase word of at most 128 characters")


def shown(message: str, limit: int) -> str:
    """kubectl prints these to terminals, and many may read them."""
    message = message if message in ("", _ALL_READY) else scrub(message[: 2 * limit])
    return clip_bytes(inert(clip(message, limit)), limit)


class Assessment(NamedTuple):
    reason: str
    message: str
    is_trouble: bool = False
    is_stalled: bool = False
    change_cause: str = ""  # for the Event, if children were changed

    @property
    def conditions(self) -> list[Condition]:
        stalled = self.message if self.is_stalled else ""
        return [
            Condition("Ready", self.reason == "Ready", self.reason, self.message),
            Condition("Stalled", self.is_stalled, self.reason if self.is_stalled else "NotStalled", stalled),
        ]


class AssessedError(Exception):
    """Stands in for an error, with all that the loop needs to know of it."""

    def __init__(self, assessment: Assessment, retry_after: float = 0, *, is_timed: bool = False) -> None:
        super().__init__(assessment.message)
        self.assessment, self.retry_after, self.is_timed = assessment, retry_after, is_timed
        self.original: BaseException | None = None
        self.result: Result | None = None  # what the visit had done to the children by then

    def of_effect(self, description: str, result: Result) -> "AssessedError":
        found = self.assessment
        reason = found.reason if found.reason in ("Timeout", "InvalidInput") else "EffectFailed"
        self.assessment = found._replace(reason=reason, message=f"{description}: {found.message}")
        self.result, self.args = result, (self.assessment.message,)
        return self


def condition_in(owner: Obj, wanted: str) -> Obj:
    """Empty if the status has none of this type."""
    return next((e for e in maps_in(dig(owner, "status", "conditions")) if e.get("type") == wanted), {})


def result_in(outcome: Result | Exception) -> Result | None:
    if isinstance(outcome, ApplyError | NotReadyError | AssessedError):
        return outcome.result
    return outcome if isinstance(outcome, Result) else None


def waiting_on(owner: Obj, reason: str, result: Result | None = None) -> Result:
    result = result or Result(ActionPlan())
    return replace(result, waiting=(Waiting(ref_of(owner), reason), *result.waiting))


def assess(outcome: Result | Exception) -> Assessment:
    """The same state of affairs always gives the same words, also in another process."""
    if isinstance(outcome, AssessedError):
        return outcome.assessment
    result = result_in(outcome)
    if result is None:
        assert isinstance(outcome, Exception)
        return assess_error(outcome, str(outcome) if isinstance(outcome, ReconcileKitError) else "")
    if result.failures:
        found = _failure([(failure.error, str(failure)) for failure in result.failures], "ApplyFailed")
    elif failed := [waiting for waiting in result.waiting if waiting.failed]:
        found = Assessment("ChildFailed", listed(failed), is_trouble=True, is_stalled=True)
    elif not result.ready:
        named = {item.ref for item in result.waiting}
        undone = [item for item in result.outcomes if item.status != "done" and item.action.ref not in named]
        # A due effect comes first, and names the child that it waits for.
        waiting = [each for each in result.waiting if not result.waiting[0].reason.endswith(f" {each}")]
        message = ". ".join(listed(part) for part in (waiting, undone) if part)
        found = Assessment("Progressing", message)
    else:
        found = Assessment("Ready", _ALL_READY)
    notes = [f"Warning: {listed(result.warnings)}"] if result.warnings else []
    notes += [f"No longer desired, but kept: {listed(result.plan.kept)}"] if result.plan.kept else []
    return found._replace(message=". ".join([found.message, *notes]))


def assess_error(error: BaseException, text: str) -> Assessment:
    """Only our own errors come with a `text`: another's may hold anything, and many can read a status."""
    if text and isinstance(error, ReconcileKitError):
        return _failure([(error, text)], "ReconcileFailed")
    message = f"the operator raised {type(error).__name__}; see its log"
    return Assessment("OperatorError", message, is_trouble=True)


def listed(items: Iterable[object]) -> str:
    texts = [str(item) for item in items]
    more = [f"and {len(texts) - _ITEMS_IN_MESSAGE} more"] if len(texts) > _ITEMS_IN_MESSAGE else []
    text = "; ".join([*(clip(text, 1000) for text in texts[:_ITEMS_IN_MESSAGE]), *more])
    for counter, words in _COUNTERS:
        text = counter.sub(words, text)
    return text


def _failure(failures: list[tuple[Exception | None, str]], fallback: str) -> Assessment:
    for kind, reason in _LASTING:
        if any(isinstance(error, kind) for error, _ in failures):
            ordered = sorted(failures, key=lambda failure: not isinstance(failure[0], kind))
            return Assessment(reason, listed(text for _, text in ordered), is_trouble=True, is_stalled=True)
    return Assessment(fallback, listed(text for _, text in failures), is_trouble=True)
