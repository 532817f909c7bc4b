"""Running an operator's function for every live owner, and planning what it returns."""

import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent import futures
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any, NoReturn

import orjson

from reconcilekit._api.errors import is_not_permitted
from reconcilekit._controller.cleanup import childrens_request
from reconcilekit._controller.conditions import LONGEST_MESSAGE, shown
from reconcilekit._controller.context import Context, Inputs, Wait
from reconcilekit._controller.finalizer import held_state
from reconcilekit._controller.functions import Caller, Functions, described
from reconcilekit._controller.owner import PAUSED, as_offered, check_whole, is_paused
from reconcilekit._controller.preview_report import OwnerPreview, Preview
from reconcilekit._controller.reads import Reads
from reconcilekit._http.guards import guarding
from reconcilekit._models.definition import fields_lost_by
from reconcilekit._objects.errors import RefusedError
from reconcilekit._objects.hiding import concealing, scrub
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.limits import was_cut
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.plain import packed
from reconcilekit._objects.reading import usable_copies
from reconcilekit._objects.text import inert
from reconcilekit._plan.plan import ActionPlan, ApplyError
from reconcilekit._reconciler.engine import Engine, apply_error, plan_of
from reconcilekit._reconciler.work import Request, Work
from reconcilekit._waiting import map_parallel

Progress = Callable[[int, int], None]


_refused: contextvars.ContextVar[list[Exception]] = contextvars.ContextVar("reconcilekit_refused")


class WriteRefusedError(RefusedError):
    """A preview writes nothing."""


def refuse_writes(method: str, target: str) -> NoReturn:
    path = target.partition("?")[0]
    error = WriteRefusedError(inert(f"a preview writes nothing, so this was refused: {method} {path}"))
    _refused.get([]).append(error)
    raise error


def survey(engine: Engine, functions: Functions, owners: Iterable[Obj], progress: Progress | None) -> Preview:
    with guarding(refuse_writes), closing(Reads(engine, lambda owner: None)) as reads:
        # As JSON, because a fleet's owners are many, and each is needed only for a moment.
        listed = [
            packed(as_offered(owner)) for owner in owners if "deletionTimestamp" not in owner["metadata"]
        ]
        found: list[OwnerPreview] = []

        def preview_one(body: bytes) -> None:
            found.append(_preview(engine, reads, functions, body))
            if progress:
                progress(len(found), len(listed))

        map_parallel(preview_one, listed, functions.settings.workers)
    return Preview([engine.api.credentials.host], found)


def _preview(engine: Engine, reads: Reads, functions: Functions, body: bytes) -> OwnerPreview:
    owner = orjson.loads(body)
    found, inputs, settings = OwnerPreview(ref_of(owner)), Inputs(engine, reads, owner), functions.settings
    found.dropped = fields_lost_by(owner, functions.model) if functions.model else ()
    with concealing(inputs.secrets):
        try:
            if is_paused(owner):
                found.waiting = PAUSED
                if functions.model:
                    functions.model.read(owner)  # it must be valid once it goes on
                return found
            check_whole(was_cut(body))
            desired, wait = contextvars.copy_context().run(_call, functions, owner, inputs)
            inputs.secrets.add(partial(usable_copies, desired))
            found.waiting = None if wait is None else scrub(wait.message)
            if wait is not None and not _already_waits(owner, wait.message):
                found.incomplete = f"what follows a new Wait cannot be known: {found.waiting}"
            if desired or wait is None:
                request = childrens_request(engine, settings, owner, wait)
                request = replace(request, on_owner=held_state(owner, engine.manager).scope)
                _plan(found, engine, desired, request, owner)
        except CancelledError:
            raise
        except Exception as error:
            original = getattr(error, "original", None)
            found.error = original if isinstance(original, Exception) else error
        if found.error is not None:
            found.error_text = described(found.error)
    return found


def _already_waits(owner: Obj, message: str) -> bool:
    """Whether the running release stops at the same Wait, by the owner's status."""
    same = {"type": "Ready", "reason": "Waiting", "message": shown(message, LONGEST_MESSAGE)}
    return any(same.items() <= each.items() for each in maps_in(dig(owner, "status", "conditions")))


def _has_record_elsewhere(owner: Obj) -> bool:
    """A cluster-scoped owner that has been served has its record in the operator's namespace."""
    conditions = maps_in(dig(owner, "status", "conditions"))
    reasons = {each.get("reason") for each in conditions if each.get("type") == "Ready"}
    return not ref_of(owner).namespace and bool(reasons & {"Ready", "Progressing"})


def _call(functions: Functions, owner: Obj, inputs: Inputs) -> tuple[list[Any], Wait | None]:
    """A write is reported even if the function swallows its refusal."""
    caller = Caller(functions)
    refused: list[Exception] = []
    _refused.set(refused)

    def call() -> None:
        try:
            outcome.set_result(caller.objects(functions.children, owner, Context(inputs)))
        except BaseException as error:
            outcome.set_exception(error)

    outcome: futures.Future[tuple[list[Any], Wait | None]] = futures.Future()
    if functions.settings.timeout is None:
        call()
    else:  # in a thread that can be left behind
        threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    while not futures.wait([outcome], 0.05).done:
        if (overrun := caller.overrun()) is not None:
            caller.interrupt()
            raise overrun
    if refused:
        raise refused[0]
    return outcome.result()


def _plan(found: OwnerPreview, engine: Engine, desired: list[Any], request: Request, owner: Obj) -> None:
    with engine.locked(request):
        work = engine.plan(desired, request)
        if work.record_error:
            found.error, work.record_error = work.record_error, None
        elif request.prune and desired and not work.recorded.kinds and _has_record_elsewhere(owner):
            found.incomplete = (
                f"it has no record in the namespace {request.set.namespace}, so what would be pruned is unknown. "
                "Preview it in the namespace that the operator runs in (-n)"
            )
        try:
            result = engine.apply(work, plan_of(work), dry_run=True, progress=None)
        except ApplyError as error:
            result = error.result
    planned = {action.ref for action in result.plan.actions}  # a read that is forbidden leaves no action
    refused = [
        each for each in result.failures if not (is_not_permitted(each.error) and each.action.ref in planned)
    ]
    found.is_checked, found.warnings = len(refused) == len(result.failures), result.warnings
    if refused:
        errors = replace(result, outcomes=tuple(refused))
        found.error = refused[0].error if len(refused) == 1 else apply_error(errors)
    # What is skipped only because we may not ask the server would still be done.
    left_out = {"skipped"} if found.is_checked else set()
    outcomes = [each for each in result.outcomes if each.status not in left_out and each not in refused]
    found.plan = ActionPlan(
        (each.action for each in outcomes if each.action.ref in planned), result.plan.kept
    )
    if not found.is_checked:  # only the server knows which fields are immutable
        found.may_be_recreated = [
            step.action.ref
            for step in work.writes
            if step.action.verb == "update"
            and step.intent
            and step.intent.policy.recreate
            and not all(change.path.startswith("metadata.") for change in step.action.changes)
        ]
    found.later = _later(work) | {o.action.ref: o.note for o in result.outcomes if o.status == "deferred"}


def _later(work: Work) -> dict[ObjectRef, str]:
    """A dry run waits for nothing, so work out what the loop would wait for."""
    unready = (intent.policy.stage for ref, intent in work.intents.items() if not work.readiness[ref])
    first = min(unready, default=inf)
    later = {
        step.action.ref: f"it is in stage {step.intent.policy.stage}, and waits until the earlier stages are ready"
        for step in work.writes
        if step.intent and step.intent.policy.stage > first
    }
    after_stages = "once every stage is applied" if later else ""
    for step in work.deletions:
        why = f"once {step.awaits[0]} is ready" if step.awaits else after_stages
        if why and step.action.verb == "delete" and not step.is_due:
            later[step.action.ref] = why
    return later
