"""The commands `plan`, `apply` and `delete`."""

import gc
from argparse import Namespace
from collections import Counter
from typing import Any

from reconcilekit._cli.connection import credentials_from
from reconcilekit._cli.terminal import Progress, note, paint, paint_plan
from reconcilekit._diff.changes import change_lines
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.manifests import load_manifests
from reconcilekit._objects.text import inert
from reconcilekit._plan.action import SIGNS
from reconcilekit._plan.plan import ActionPlan, ApplyError, NotReadyError, Outcome, Result
from reconcilekit._reconciler.reconciler import Reconciler, engine_of

_DEFAULT_WAIT = 300.0
_PAST = {"create": "created", "update": "updated", "recreate": "recreated", "delete": "deleted"}


def run(arguments: Namespace) -> int:
    gc.set_threshold(200_000)  # manifests are many small containers, and hold no cycles
    try:
        with Progress("reading the manifests") as progress:
            answer = _carry_out(arguments, progress)
    except (ApplyError, NotReadyError) as error:
        _show_result(error.result, arguments)
        raise
    if isinstance(answer, Result):
        _show_result(answer, arguments)
        return 0
    _show_plan(answer, arguments)
    return 1 if answer else 0


def _carry_out(arguments: Namespace, progress: Progress) -> ActionPlan | Result:
    objects = [] if arguments.command == "delete" else _read(arguments)
    options: dict[str, Any] = {
        "name": arguments.name,
        "namespace": arguments.namespace or None,
        "delete_protected": arguments.delete_protected,
    }

    def report(outcome: Outcome, done: int, total: int) -> None:
        waits = done == total and arguments.wait
        progress.update("waiting until all is ready" if waits else f"{done} of {total}: {outcome}")

    credentials, manager = credentials_from(arguments), arguments.field_manager
    with Reconciler(
        credentials, manager=manager, cache=False, timeout=arguments.request_timeout
    ) as reconciler:
        progress.update(f"reading from {credentials.host}")
        if arguments.command == "delete":
            return reconciler.delete(**options, dry_run=bool(arguments.dry_run))
        options |= {"prune": arguments.prune, "adopt": arguments.adopt, "allow_empty": arguments.allow_empty}
        if arguments.command == "plan":
            return reconciler.plan(objects, **options)
        wait = _DEFAULT_WAIT if arguments.wait and arguments.timeout is None else arguments.timeout
        request = engine_of(reconciler).request(None, **options, is_only_call=True)
        return engine_of(reconciler).reconcile(
            objects, request, dry_run=bool(arguments.dry_run), wait=wait, progress=report
        )


def _read(arguments: Namespace) -> list[dict[str, Any]]:
    objects = load_manifests(*arguments.filename, recursive=arguments.recursive)
    if not objects and not arguments.allow_empty:
        raise InputError(
            f"no objects in {', '.join(arguments.filename)}. If that is meant, pass --allow-empty"
        )
    return objects


def _show_plan(plan: ActionPlan, arguments: Namespace) -> None:
    if arguments.output == "json":
        print(plan.to_json())
    elif plan:
        print(paint_plan(str(plan)))
    else:
        _note_nothing_to_do(plan)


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
        note(
            inert(
                f"No set {arguments.name} of the field manager {arguments.field_manager} has members in this namespace."
            )
        )
        return
    if not result.outcomes:
        _note_nothing_to_do(result.plan)
        return
    for outcome in result.outcomes:
        print(_describe(outcome))
    for ref in result.plan.kept:
        print(paint_plan(f"= kept {ref} (no longer desired, but protected)"))
    counts = Counter(_PAST[o.action.verb] if o.status == "done" else o.status for o in result.outcomes)
    summary = ", ".join(f"{count} {word}" for word, count in counts.items())
    print(paint(f"Dry run, nothing stored: {summary}." if arguments.dry_run else f"{summary}.", "bold"))
    if counts["deferred"]:
        note("Apply again for what was deferred, or pass --wait.")


def _describe(outcome: Outcome) -> str:
    action = outcome.action
    if outcome.status != "done":
        return paint(
            f"{outcome.status}: {action.verb} {action.ref}" + (f" ({outcome.note})" if outcome.note else ""),
            "red" if outcome.error else "dim",
        )
    lines = [f"{SIGNS[action.verb]} {_PAST[action.verb]}{action.headline.removeprefix(action.verb)}"]
    if action.verb == "create":
        lines = [f"+ created {action.ref}"]
    else:
        lines += [line for change in outcome.changes for line in change_lines(change)]
    lines += [
        f"! the server rewrote {line[2:]}" for change in outcome.rewritten for line in change_lines(change)
    ]
    return paint_plan("\n    ".join(lines + ([f"= {outcome.note}"] if outcome.note else [])))
