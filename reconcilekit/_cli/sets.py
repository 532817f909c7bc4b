"""The commands `plan`, `apply` and `delete`."""

import gc
from argparse import Namespace
from collections import Counter

from reconcilekit._cli.connection import credentials_from
from reconcilekit._cli.slips import check_namespace, check_pruning, may_ignore_namespace
from reconcilekit._cli.terminal import Progress, note, paint, paint_plan
from reconcilekit._diff.changes import change_lines
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.manifests import Manifests, read_manifests
from reconcilekit._objects.text import inert
from reconcilekit._plan.action import SIGNS, action_title
from reconcilekit._plan.plan import ActionPlan, ApplyError, NotReadyError, Outcome, Result, plan_text
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._reconciler.request import Options
from reconcilekit._reconciler.steps import Plan
from reconcilekit._reconciler.writers import DryRunWriter, LiveWriter

_DEFAULT_WAIT = 300.0
_PAST = {"create": "created", "update": "updated", "recreate": "recreated", "delete": "deleted"}


def run(arguments: Namespace) -> int:
    gc.set_threshold(200_000)  # manifests are many small containers, and hold no cycles
    if arguments.summary and arguments.output == "json":
        raise InputError("--summary shows no values, and JSON has them all: choose one")
    so_far: dict[ObjectRef, Outcome] = {}
    try:
        with Progress("reading the manifests") as progress:
            answer = _carry_out(arguments, progress, so_far)
    except KeyboardInterrupt:
        _show_interruption(tuple(so_far.values()), arguments)
        raise
    except (ApplyError, NotReadyError) as error:
        _show_result(error.result, arguments)
        raise
    if isinstance(answer, Result):
        _show_result(answer, arguments)
        return 0
    _show_plan(answer, arguments)
    return 1 if answer else 0


def _carry_out(
    arguments: Namespace, progress: Progress, so_far: dict[ObjectRef, Outcome]
) -> ActionPlan | Result:
    manifests = Manifests([], [], []) if arguments.command == "delete" else _read(arguments)
    objects = manifests.objects
    where = {"name": arguments.name, "namespace": arguments.namespace}

    def report(outcome: Outcome, done: int, total: int) -> None:
        so_far[outcome.action.ref] = outcome
        progress.update(f"{done} of {total}: {outcome}")

    def report_wait(result: Result) -> None:
        first, *rest = result.waiting or [each for each in result.outcomes if each.status != "done"]
        progress.announce(f"waiting for {first}" + (f", and for {len(rest)} more" if rest else ""))

    credentials, manager = credentials_from(arguments), arguments.field_manager
    with Reconciler(
        credentials, manager=manager, cache=False, timeout=arguments.request_timeout
    ) as reconciler:
        progress.update(f"reading from {credentials.host}")
        engine = engine_of(reconciler)
        writer = DryRunWriter if getattr(arguments, "dry_run", None) else LiveWriter
        if arguments.command == "delete":
            options = Options(
                True, allow_empty=True, delete_protected=arguments.delete_protected, deletes_set=True
            )
            request = engine.request(None, options, **where)
            wait = engine.api.timeout  # a member that a finalizer holds is not deleted yet
            return engine.reconcile([], request, writer, wait=wait, progress=report, on_wait=report_wait)
        flags = {
            name: getattr(arguments, name) for name in ("prune", "adopt", "allow_empty", "delete_protected")
        }
        may_be_a_slip = arguments.prune or may_ignore_namespace(objects, arguments.namespace)
        if arguments.command == "plan" or may_be_a_slip:
            plan = reconciler.plan(objects, **where, **flags)
            assert isinstance(plan._steps, Plan)
            check_namespace(plan._steps.desired.intents, plan, arguments)
            check_pruning(plan._steps.desired.intents, plan, manifests, arguments)
            if arguments.command == "plan":
                return plan
        wait = _DEFAULT_WAIT if arguments.wait and arguments.timeout is None else arguments.timeout
        request = engine.request(None, Options(**flags, next_pass="none"), **where)
        return engine.reconcile(objects, request, writer, wait=wait, progress=report, on_wait=report_wait)


def _read(arguments: Namespace) -> Manifests:
    manifests = read_manifests(arguments.filename, recursive=arguments.recursive)
    if not manifests.objects and not arguments.allow_empty:
        raise InputError(
            f"no objects in {', '.join(arguments.filename)}. If that is meant, pass --allow-empty"
        )
    return manifests


def _show_plan(plan: ActionPlan, arguments: Namespace) -> None:
    for warning in plan._steps.warnings if isinstance(plan._steps, Plan) else ():
        note(f"warning: {warning}")
    if arguments.output == "json":
        print(plan.to_json())
    elif plan:
        print(paint_plan(plan_text(plan, full=arguments.full, values=not arguments.summary)))
    else:
        _note_nothing_to_do(plan)


def _show_interruption(outcomes: tuple[Outcome, ...], arguments: Namespace) -> None:
    if outcomes:
        _show_result(Result(ActionPlan(outcome.action for outcome in outcomes), outcomes), arguments)
    if arguments.command == "plan" or arguments.dry_run:
        note("Interrupted. Nothing was stored.")
    else:
        done = sum(outcome.status == "done" for outcome in outcomes)
        note(
            f"Interrupted, with {done} done. A write that was under way may have been stored too. "
            f"Run {arguments.command} again to finish."
        )


def _note_nothing_to_do(plan: ActionPlan) -> None:
    for ref in plan.kept:
        note(f"{ref} is no longer desired, but protected, so it is kept.")
    note("Nothing to do.")


def _show_result(result: Result, arguments: Namespace) -> None:
    for warning in result.warnings:
        note(f"warning: {warning}")
    if arguments.output == "json":
        print(result.to_json())
        return
    if not result.outcomes and not result.plan.kept and arguments.command == "delete":
        which = f"{arguments.name} of the field manager {arguments.field_manager}"
        note(inert(f"No set {which} has members in this namespace."))
        return
    if not result.outcomes:
        _note_nothing_to_do(result.plan)
        return
    for outcome in result.outcomes:
        print(_describe(outcome, arguments))
    for ref in result.plan.kept:
        print(paint_plan(f"= kept {ref} (no longer desired, but protected)"))
    counts = Counter(_PAST[o.action.verb] if o.status == "done" else o.status for o in result.outcomes)
    summary = ", ".join(f"{count} {word}" for word, count in counts.items())
    print(paint(f"Dry run, nothing stored: {summary}." if arguments.dry_run else f"{summary}.", "bold"))
    if counts["deferred"]:
        note("Apply again for what was deferred, or pass --wait.")


def _describe(outcome: Outcome, arguments: Namespace) -> str:
    action = outcome.action
    if outcome.status != "done":
        return paint(
            f"{outcome.status}: {action.verb} {action.ref}" + (f" ({outcome.note})" if outcome.note else ""),
            "red" if outcome.error else "dim",
        )
    if action.verb == "create":
        lines = [f"+ created {action.ref}"]
    else:
        lines = [f"{SIGNS[action.verb]} {_PAST[action.verb]}{action_title(action).removeprefix(action.verb)}"]
        for change in () if arguments.summary else outcome.changes:
            lines += change_lines(change, full=arguments.full)
    for change in outcome.rewritten:
        first, *rest = (
            [f"~ {inert(change.path)}"] if arguments.summary else change_lines(change, full=arguments.full)
        )
        lines += [f"! the server rewrote {first[2:]}", *rest]
    return paint_plan("\n    ".join(lines + ([f"= {outcome.note}"] if outcome.note else [])))
