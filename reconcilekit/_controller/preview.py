"""A visit to every live owner, with a writer that stores nothing."""

import contextvars
from collections.abc import Callable, Iterable
from concurrent import futures
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NoReturn

import orjson

from reconcilekit._api.errors import is_not_permitted
from reconcilekit._controller.calls import Calls
from reconcilekit._controller.conditions import AssessedError
from reconcilekit._controller.functions import Functions, described
from reconcilekit._controller.owner import PAUSED, as_offered
from reconcilekit._controller.pretence import PretendedReads
from reconcilekit._controller.preview_report import OwnerPreview, Preview
from reconcilekit._controller.reads import Reads
from reconcilekit._controller.report import Visited, already_waits
from reconcilekit._controller.roll_forecast import Forecast, forecast
from reconcilekit._controller.rolls import without_drains
from reconcilekit._controller.served import Served
from reconcilekit._controller.strays import strays_by_owner
from reconcilekit._controller.visit import visit
from reconcilekit._http.guards import guarding
from reconcilekit._http.other_clients import guard_other_clients
from reconcilekit._models.definition import fields_lost_by
from reconcilekit._objects.errors import RefusedError
from reconcilekit._objects.hiding import scrub
from reconcilekit._objects.identity import ObjectRef, is_going, ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.plain import packed
from reconcilekit._objects.text import inert
from reconcilekit._plan.action import Action
from reconcilekit._plan.effect import Effect
from reconcilekit._plan.plan import ActionPlan, Result
from reconcilekit._reconciler.execute import execute
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._reconciler.request import Request
from reconcilekit._reconciler.results import Executed, apply_error
from reconcilekit._reconciler.steps import Plan, Step
from reconcilekit._reconciler.volumes import asks_for_more
from reconcilekit._reconciler.waits import what_comes_later
from reconcilekit._reconciler.writers import DryRunWriter
from reconcilekit._rollout.pacer import Census
from reconcilekit._waiting import map_parallel, start_thread

Progress = Callable[[int, int], None]

_NEW_WAIT = "what follows a new Wait cannot be known"
_VISITS_AT_MOST = 5  # to one owner, while its function reads what the last visit would have changed


_refused: contextvars.ContextVar[list[Exception]] = contextvars.ContextVar("reconcilekit_refused")


class WriteRefusedError(RefusedError):
    """A preview writes nothing."""


def refuse_writes(method: str, target: str) -> NoReturn:
    path = target.partition("?")[0]
    error = WriteRefusedError(inert(f"a preview writes nothing, so this was refused: {method} {path}"))
    _refused.get([]).append(error)
    raise error


@cache
def _guard_other_clients_in_previews() -> None:
    """The hook stays for the rest of the process, and lets through all that no preview sends."""

    def guard(method: str, target: str) -> None:
        if _refused.get(None) is not None:
            refuse_writes(method, target)

    guard_other_clients(guard)


def survey(
    reconciler: Reconciler, functions: Functions, owners: Iterable[Obj], progress: Progress | None
) -> Preview:
    engine, census = engine_of(reconciler), Census(functions.settings.rollout, "")
    _guard_other_clients_in_previews()
    with guarding(refuse_writes), closing(Reads(engine, lambda owners: None)) as reads:
        # As JSON, because a fleet's owners are many, and each is needed only for a moment.
        listed = [packed(as_offered(owner)) for owner in owners if not is_going(owner)]
        found: list[OwnerPreview] = []
        strays = {}
        if functions.settings.adopt and listed:
            strays = strays_by_owner(engine, {ref_of(orjson.loads(each)).namespace for each in listed})

        def preview_one(body: bytes) -> None:
            owner, pretended = orjson.loads(body), PretendedReads(reads)
            census.add(ref_of(owner))
            served = Served(reconciler, owner, functions, pretended, census)
            found.append(_preview(served, pretended, strays.get(served.client.uid, [])))
            if progress:
                progress(len(found), len(listed))

        map_parallel(preview_one, listed, functions.settings.workers)
    first, later = map(set, census.turns())
    for each in found:
        each.turn = "first" if each.owner in first else "later" if each.owner in later else None
    return Preview([engine.api.credentials.host], found)


def _preview(served: Served, reads: PretendedReads, strays: list[ObjectRef]) -> OwnerPreview:
    """The loop visits again when it has changed something that the function reads, and so does this."""
    found, model = OwnerPreview(served.client.ref), served.functions.model
    found.dropped = fields_lost_by(served.client.copy.owner, model) if model else ()
    for _ in range(_VISITS_AT_MOST):
        writer = _DryRun(served, found, strays)
        if not contextvars.copy_context().run(_visit_within_timeout, served, writer) or found.error:
            return found
        if unknown := reads.among(writer.unknown):
            found.incomplete = f"its function reads {unknown[0]}, and what that would become is not known"
            return found
        if not (changed := reads.among(reads.pretend(writer.written))):
            _follow_the_roll(served, reads, found, writer)
            return found
    found.incomplete = f"its function reads {changed[0]}, which keeps changing with what the function returns"
    return found


def _follow_the_roll(served: Served, reads: PretendedReads, found: OwnerPreview, first: "_DryRun") -> None:
    """The loop calls the function before each pod, which may bring an effect for that pod."""
    intents = {ref: intent for ref, (intent, _) in first.written.items()}
    for turn in first.roll.turns:
        if not reads.among(reads.pretend(turn)):
            continue
        writer = replace(first, refused=[], written={}, unknown=[])
        has_ended = contextvars.copy_context().run(_visit_within_timeout, served, writer)
        if not has_ended or found.error or found.waiting is not None:
            return
        changed = [ref for ref, (intent, _) in writer.written.items() if intents.get(ref) != intent]
        if unknown := [*reads.among(changed), *(ref for ref in changed if ref in turn)]:
            found.incomplete = (
                f"its function changes {unknown[0]} during the roll, and what follows is not known"
            )
            return


def _visit_within_timeout(served: Served, writer: "_DryRun") -> bool:
    """False if a function has overrun. Its thread is then left behind."""
    _refused.set(writer.refused)
    if served.functions.settings.timeout is None:
        visit(served, writer)
        return True
    ended: futures.Future[Visited] = futures.Future()

    def run() -> None:
        try:
            ended.set_result(visit(served, writer))
        except BaseException as error:
            ended.set_exception(error)

    start_thread(run)
    while not futures.wait([ended], 0.05).done:
        if (overrun := served.caller.overrun()) is not None:
            served.caller.interrupt()
            writer.fail(overrun)
            return False
    ended.result()
    return True


@dataclass(slots=True)
class _DryRun:
    """A visit's writer that stores nothing. It adds what would be done to `_found`."""

    _served: Served
    _found: OwnerPreview
    _strays: list[ObjectRef]
    roll: Forecast = field(default_factory=lambda: Forecast([], []))
    refused: list[Exception] = field(default_factory=list)  # the function's own writes
    written: dict[ObjectRef, tuple[str, Obj | None]] = field(default_factory=dict)  # the intent and the reply
    unknown: list[ObjectRef] = field(default_factory=list)  # written, with no reply to show the result

    def attend_to_halted(self, calls: Calls) -> None:
        self._found.waiting = PAUSED
        if model := self._served.functions.model:
            model.read(calls.owner)  # an invalid spec would fail as soon as the pause ends

    def prepare(self, calls: Calls) -> None:
        pass

    def recall(self, children: list[Any], request: Request, key: object) -> None:
        return None

    def add_finalizer(self, plan: Plan) -> Plan:
        return plan

    def tidy_finalizers(self, executed: Executed, request: Request) -> None:
        pass

    def execute(self, plan: Plan, calls: Calls) -> Executed:
        found, request = self._found, plan.request
        # What a function would yield after its Wait is not known.
        found.strays = [] if calls.wait else sorted(set(self._strays) - plan.desired.intents.keys())
        if plan.record.error:
            self.fail(plan.record.error)
            plan = replace(plan, record=plan.record._replace(error=None))
        elif (
            request.options.prune
            and plan.desired.intents
            and not plan.record.scope.kinds
            and _has_record_elsewhere(calls.owner)
        ):
            found.incomplete = (
                f"it has no record in the namespace {request.set.namespace}, so what would be pruned is unknown. "
                "Preview it in the namespace that the operator runs in (-n)"
            )
        writer = DryRunWriter(self._served.client.engine.tools, plan, calls.trigger)
        executed = execute(plan.past_effect(), writer)
        if not executed.is_stale or not plan.record.is_assumed_absent:
            self._take_in(plan, executed.result, writer.replies)
            if plan.desired.rolled and not self.roll.turns:
                self.roll = forecast(self._served.client.engine.api, plan, writer.replies)
                found.pods, found.incomplete = self.roll.pods, self.roll.doubt or found.incomplete
        return executed

    def run_effects(self, effects: list[Effect], executed: Executed, calls: Calls) -> Result:
        effects = without_drains(effects, self.roll.undrained)
        known, due = self._found.effects, [inert(scrub(each.description)) for each in effects]
        self._found.effects = [*known, *(each for each in due if each not in known)]
        return executed.result

    def report(self, calls: Calls, outcome: Result | BaseException | None) -> Visited:
        found, wait = self._found, calls.wait
        if isinstance(outcome, CancelledError):
            raise outcome
        if calls.has_returned:
            found.waiting = None if wait is None else scrub(wait.message)
            if wait is not None and not already_waits(calls.owner, wait):
                found.incomplete = f"{_NEW_WAIT}: {found.waiting}"
            elif found.incomplete and found.incomplete.startswith(_NEW_WAIT):
                found.incomplete = None  # it waited for a child that an earlier visit would have made
        # A write is reported even if the function swallows its refusal.
        if error := next(iter(self.refused), outcome if isinstance(outcome, BaseException) else None):
            self.fail(error)
        return Visited(Result(found.plan))

    def fail(self, error: BaseException) -> None:
        original = error.original if isinstance(error, AssessedError) else None
        cause = original if isinstance(original, Exception) else error
        if not isinstance(cause, Exception):
            raise error
        self._found.error, self._found.error_text = cause, described(cause)

    def _take_in(self, plan: Plan, result: Result, replies: dict[ObjectRef, Obj]) -> None:
        found = self._found
        planned = {action.ref for action in result.plan}  # a forbidden read leaves no action
        refused = [e for e in result.failures if not (is_not_permitted(e.error) and e.action.ref in planned)]
        found.is_checked &= len(refused) == len(result.failures)
        found.warnings = list(dict.fromkeys([*found.warnings, *result.warnings]))
        if refused:
            only = refused[0].error if len(refused) == 1 else None
            self.fail(only or apply_error(replace(result, outcomes=tuple(refused))))
        # What is skipped only because we may not ask the server would still be done.
        left_out = {"skipped"} if found.is_checked else set()
        outcomes = [
            e
            for e in result.outcomes
            if e.status not in left_out and e not in refused and e.action.ref in planned
        ]
        found.plan = ActionPlan(_joined(found.plan, [each.action for each in outcomes]), result.plan.kept)
        found.later |= what_comes_later(plan) | plan.after_effect
        found.later |= {e.action.ref: e.note for e in outcomes if e.status == "deferred"}
        tokens = {step.action.ref: step.intent.token for step in plan.writes if step.intent}
        for ref, verb in ((each.action.ref, each.action.verb) for each in outcomes):
            if ref in replies or verb == "delete":
                self.written[ref] = (tokens.get(ref, ""), replies.get(ref))
            elif ref in tokens:
                self.unknown.append(ref)
        if not found.is_checked:  # only the server knows which fields are immutable
            found.may_be_recreated = [step.action.ref for step in plan.writes if _may_be_recreated(step)]


def _may_be_recreated(step: Step) -> bool:
    if step.action.verb != "update" or step.intent is None:
        return False
    if step.intent.policy.recreate:
        return not all(change.path.startswith("metadata.") for change in step.action.changes)
    return step.intent.policy.grow and asks_for_more(step.live, step.intent.body)


def _joined(earlier: ActionPlan, later: list[Action]) -> Iterable[Action]:
    """A later visit plans from the same cluster, and so covers an earlier one. Its deletes and restarts stay."""
    actions = {action.ref: action for action in earlier}
    for action in later:
        before = actions.get(action.ref, action)
        is_harsher = before.verb in ("delete", "recreate") and action.verb == "update"
        rolls_pods = action.rolls_pods or before.rolls_pods
        actions[action.ref] = before if is_harsher else replace(action, rolls_pods=rolls_pods)
    return actions.values()


def _has_record_elsewhere(owner: Obj) -> bool:
    """A cluster-scoped owner that has been served has its record in the operator's namespace."""
    conditions = maps_in(dig(owner, "status", "conditions"))
    reasons = {each.get("reason") for each in conditions if each.get("type") == "Ready"}
    return not ref_of(owner).namespace and bool(reasons & {"Ready", "Progressing"})
