"""The command `preview`: import an operator without starting it, and show what it would do."""

import importlib
import logging
import sys
from argparse import Namespace
from contextlib import closing, redirect_stdout
from pathlib import Path

from reconcilekit._auth.credentials import Credentials, in_namespace, make_default
from reconcilekit._cli.connection import credentials_from
from reconcilekit._cli.main import ERROR
from reconcilekit._cli.terminal import Progress, paint_plan
from reconcilekit._controller.controller import Runtime
from reconcilekit._controller.functions import described
from reconcilekit._controller.loading import import_file, load_safely
from reconcilekit._controller.preview_report import Preview, incomplete_owners, joined, unchecked_recreations
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.errors import InputError
from reconcilekit._reconciler.reconciler import credentials_of, engine_of, twin_of
from reconcilekit.aio._bridge import EventLoop


def run(arguments: Namespace) -> int:
    runtimes = load_safely()
    logging.getLogger("reconcilekit").setLevel(logging.CRITICAL)  # the preview reports each failure itself
    credentials = credentials_from(arguments) if arguments.kubeconfig or arguments.context else None
    if credentials:
        make_default(in_namespace(credentials, arguments.namespace))
    with redirect_stdout(sys.stderr), Progress(f"importing {arguments.operator}") as progress:
        _import(arguments.operator)
        if not runtimes:
            raise InputError(
                f"{arguments.operator} makes no Controller and has no function under reconcilekit.kopf.children. "
                'Make the Controller at the top level, and keep only rk.run under `if __name__ == "__main__"`'
            )
        preview = joined(
            [_preview(each, credentials, arguments.namespace, progress) for each in list(runtimes)]
        )
    print(preview.to_json() if arguments.output == "json" else paint_plan(str(preview)))
    if preview.errors:
        return ERROR
    return int(_fails_gate(preview, arguments.fail_on) if arguments.fail_on else bool(preview))


def _fails_gate(preview: Preview, dangers: list[str]) -> bool:
    """A gate passes only what is known to be harmless."""
    doubted = unchecked_recreations(preview)
    found = {
        "rolls": preview.rolls or any(BUILT_IN_KINDS.of(*ref[:2]).is_workload for ref in doubted),
        "deletes": preview.deletes or doubted,
    }
    return bool(incomplete_owners(preview)) or any(found[name] for name in dangers)


def _import(operator: str) -> None:
    is_file = operator.endswith(".py") or Path(operator).is_file()
    if is_file and not Path(operator).is_file():
        raise InputError(f"{operator}: no such file")
    sys.argv[:] = [operator]  # it may parse its own arguments
    try:
        if is_file:
            import_file(Path(operator))
        else:
            sys.path.insert(0, str(Path.cwd()))
            importlib.import_module(operator)
    except SystemExit as ending:  # as after `sys.exit(rk.run(...))`
        if ending.code:
            raise InputError(f"{operator} exited with {ending.code} when it was imported") from None
    except Exception as error:
        raise InputError(f"{operator} cannot be imported: {described(error)}") from None


def _preview(
    runtime: Runtime, credentials: Credentials | None, namespace: str | None, progress: Progress
) -> Preview:
    """With a Reconciler of its own: the module may have closed its one, or aimed it at another cluster."""
    credentials, kind = (
        in_namespace(credentials or credentials_of(runtime.reconciler), namespace),
        runtime.type[1],
    )
    with twin_of(runtime.reconciler, credentials) as reconciler, closing(EventLoop()) as event_loop:
        runtime.event_loop = event_loop.loop
        progress.update(f"listing each {kind} on {credentials.host}")
        return runtime.preview(
            engine_of(reconciler), namespace, lambda done, total: progress.update(f"{kind} {done} of {total}")
        )
