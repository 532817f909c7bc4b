"""The command `preview`: import an operator without starting it, and show what it would do."""

import logging
import sys
from argparse import Namespace
from contextlib import closing, redirect_stdout

from reconcilekit._api.errors import is_not_permitted
from reconcilekit._auth.credentials import Credentials, in_namespace, make_default
from reconcilekit._cli.connection import credentials_from
from reconcilekit._cli.main import ERROR
from reconcilekit._cli.operator import import_operator
from reconcilekit._cli.terminal import Progress, paint_plan
from reconcilekit._controller.controller import Runtime
from reconcilekit._controller.loading import load_safely
from reconcilekit._controller.preview import WriteRefusedError, refuse_writes
from reconcilekit._controller.preview_report import (
    Preview,
    emptied_services,
    incomplete_owners,
    joined,
    left_outdated,
    owners_losing_fields,
    unchecked_recreations,
)
from reconcilekit._http.guards import add_guard
from reconcilekit._http.other_clients import guard_other_clients
from reconcilekit._kinds.table import BUILT_IN_KINDS, NAMESPACE
from reconcilekit._objects.errors import ApiError, InputError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.text import inert
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.reconciler import credentials_of, engine_of, twin_of
from reconcilekit.aio._bridge import EventLoop


def run(arguments: Namespace) -> int:
    refused: list[WriteRefusedError] = []

    def refuse(method: str, target: str) -> None:
        try:
            refuse_writes(method, target)
        except WriteRefusedError as error:
            refused.append(error)
            raise

    add_guard(refuse)
    guard_other_clients(refuse)
    runtimes = load_safely()
    logging.getLogger("reconcilekit").setLevel(logging.CRITICAL)  # the preview reports each failure itself
    credentials = credentials_from(arguments) if arguments.kubeconfig or arguments.context else None
    if credentials:
        make_default(in_namespace(credentials, arguments.namespace))
    with redirect_stdout(sys.stderr), Progress(f"importing {arguments.operator}") as progress:
        import_operator(arguments.operator, runtimes)
        if arguments.namespace and all(each.namespace not in ("", arguments.namespace) for each in runtimes):
            served = ", ".join(sorted({each.namespace for each in runtimes}))
            problem = f"-n {arguments.namespace}: the operator serves only {served}"
            raise InputError(inert(f"{problem}. Name that, or leave -n out"))
        preview = joined(
            [_preview(each, credentials, arguments.namespace, progress) for each in list(runtimes)]
        )
    if refused and not preview.errors:  # no owner's call saw it
        raise InputError(
            f"{refused[0]}. The operator sent it on import or from a thread, and went on, so the answer is unknown"
        )
    print(preview.to_json() if arguments.output == "json" else paint_plan(str(preview)))
    if preview.errors:
        return ERROR
    return int(_fails_gate(preview, arguments.fail_on) if arguments.fail_on else bool(preview))


def _fails_gate(preview: Preview, dangers: list[str]) -> bool:
    """A gate passes only what is known to be harmless."""
    doubted = unchecked_recreations(preview)
    found = {
        "effects": preview.effects,
        "rolls": preview.rolls
        or emptied_services(preview)
        or left_outdated(preview)
        or any(BUILT_IN_KINDS.of(*ref[:2]).is_workload for ref in doubted),
        "deletes": preview.deletes or doubted or owners_losing_fields(preview),
    }
    return bool(incomplete_owners(preview)) or any(found[name] for name in dangers)


def _preview(
    runtime: Runtime, credentials: Credentials | None, namespace: str | None, progress: Progress
) -> Preview:
    """With a Reconciler of its own: the module may have closed its one, or aimed it at another cluster."""
    credentials = in_namespace(credentials or credentials_of(runtime.reconciler), namespace)
    kind = runtime.type[1]
    with twin_of(runtime.reconciler, credentials) as reconciler, closing(EventLoop()) as event_loop:
        runtime.event_loop = event_loop.loop
        progress.update(f"listing each {kind} on {credentials.host}")
        engine = engine_of(reconciler)
        preview = runtime.preview(
            reconciler, namespace, lambda done, total: progress.update(f"{kind} {done} of {total}")
        )
        if (where := namespace or runtime.namespace) and runtime.namespace in ("", where):
            _check_namespace(engine, runtime, where, has_owners=bool(preview._owners))
        return preview


def _check_namespace(engine: Engine, runtime: Runtime, namespace: str, *, has_owners: bool) -> None:
    """The server lists no owners in a namespace that does not exist, which would pass for a calm release."""
    if has_owners and engine.discovery.require(*runtime.type).namespaced:
        return
    try:
        found = engine.api.get(
            engine.discovery.require("v1", "Namespace"), ObjectRef(*NAMESPACE, "", namespace)
        )
    except ApiError as error:
        if not is_not_permitted(error):
            raise
        if has_owners:
            return
        raise InputError(
            f"there is no {runtime.type[1]} in the namespace {namespace}, and these credentials may not ask whether "
            "it exists. Check its name, or allow them to get that namespace"
        ) from None
    if found is None:
        raise InputError(
            f"the namespace {namespace} does not exist on {engine.api.credentials.host}. Check -n and --context"
        )
