"""The command line and the entry point. It imports a command only to run it, so that `--help` is quick."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h)"


def duration(text: str) -> float:
    """Seconds, from `90`, `30s` or `1m30s`."""
    spelt = text + "s" if text[-1:].isdigit() else text
    if not re.fullmatch(f"(?:{_PART})+", spelt, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 30s or 5m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, spelt))


def _filled(text: str) -> str:
    """An unset shell variable must not stand for the current context, namespace or folder."""
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty. Is a variable unset? Give it a value, or leave it out")
    return text


def _dangers(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not set(names) <= {"rolls", "deletes", "effects"}:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not rolls, deletes or effects, or several with commas between"
        )
    return names


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("reconcilekit", version("reconcilekit"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="reconcilekit",
        description="Keep Kubernetes objects as desired, and find what will not settle.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    _add_cluster(root, None)
    commands = root.add_subparsers(title="commands", dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str, exits: str, *aliases: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, aliases=aliases, help=summary, description=summary, epilog=exits, allow_abbrev=False
        )
        added.set_defaults(module=module, command=name)
        if name not in ("demo", "manifests"):
            # As with kubectl, these flags may precede or follow the command.
            _add_cluster(added, argparse.SUPPRESS)
            added.add_argument(
                "-o",
                "--output",
                choices=("text", "json"),
                default="text",
                help="the format of stdout (default: text)",
            )
        return added

    plan = command(
        "plan",
        "sets",
        "show what apply would change",
        "Exits 0 with nothing to do, 1 with changes, 2 on an error.",
        "diff",
    )
    apply = command(
        "apply", "sets", "bring the cluster to the manifests", "Exits 0 on success, 2 on an error."
    )
    delete = command("delete", "sets", "delete a whole set", "Exits 0 on success, 2 on an error.")
    for each in (plan, apply):
        _add_manifests(each)
    for each in (plan, apply, delete):
        _add_set(each)
        _add_detail(each)
    for each in (apply, delete):
        each.add_argument(
            "--dry-run",
            nargs="?",
            const="server",
            choices=("server",),
            help="have the server check it, and store nothing",
        )
    apply.add_argument(
        "--wait", action="store_true", help="go through every stage, and wait until all is ready"
    )
    apply.add_argument(
        "--timeout", type=duration, metavar="DURATION", help="how long to wait (default: 5m); implies --wait"
    )

    preview = command(
        "preview",
        "preview",
        "show what an operator would do to every owner, without starting it",
        "Exits 0 with nothing to do, 1 with changes or an incomplete answer, 2 on an error.",
    )
    preview.add_argument(
        "operator", type=_filled, metavar="FILE_OR_MODULE", help="where its Controllers or kopf functions are"
    )
    preview.add_argument(
        "--fail-on",
        type=_dangers,
        action="extend",
        metavar="rolls,deletes,effects",
        help="exit with 1 only if pods would restart or drop out of a Service, objects would be deleted or "
        "recreated, effects would run, or that cannot be known",
    )

    manifests = command(
        "manifests",
        "manifests",
        "print the CRD, roles and Deployment of an operator, with no cluster",
        "Exits 0 on success, 2 on an error.",
    )
    manifests.add_argument(
        "operator", metavar="FILE_OR_MODULE", help="where its Controllers or kopf functions are"
    )
    manifests.add_argument(
        "-f",
        "--filename",
        action="extend",
        nargs="+",
        required=True,
        metavar="PATH",
        help="sample owners, what they read, and further CRDs and roles: a file, a folder, or - for stdin",
    )
    manifests.add_argument("--image", required=True, help="the operator's image")
    manifests.add_argument(
        "-n", "--namespace", default=argparse.SUPPRESS, help="where the operator runs (default: default)"
    )
    manifests.add_argument("--port", type=int, help="add probes on this port, which rk.run must serve")

    doctor = command(
        "doctor",
        "doctor",
        "watch a cluster, read-only, for loops and fights",
        "Exits 0 when healthy, 1 with findings, 2 on an error.",
    )
    doctor.add_argument("-A", "--all-namespaces", action="store_true", help="watch every namespace")
    doctor.add_argument(
        "--for", dest="duration", type=duration, default=30.0, help="how long to watch (default: 30s)"
    )
    command(
        "demo",
        "demo",
        "show the library at work on a control plane of its own",
        "Needs reconcilekit[testing].",
    )
    return root


def _add_cluster(to: argparse.ArgumentParser, default: str | None) -> None:
    to.add_argument(
        "--kubeconfig",
        type=_filled,
        default=default,
        metavar="FILE",
        help="default: $KUBECONFIG, ~/.kube/config, or the pod's account",
    )
    to.add_argument(
        "--context", type=_filled, default=default, help="the kubeconfig's context (default: its current one)"
    )
    to.add_argument(
        "-n", "--namespace", type=_filled, default=default, help="the namespace (default: the context's)"
    )


def _add_manifests(to: argparse.ArgumentParser) -> None:
    to.add_argument(
        "-f",
        "--filename",
        type=_filled,
        action="extend",
        nargs="+",
        required=True,
        metavar="PATH",
        help="a file, a folder, or - for stdin",
    )
    to.add_argument("-R", "--recursive", action="store_true", help="read subfolders too")
    to.add_argument(
        "--prune", action="store_true", help="delete the set's members that are no longer desired"
    )
    to.add_argument(
        "--adopt", action="store_true", help="take over objects that exist and are not in the set"
    )
    to.add_argument(
        "--allow-empty",
        action="store_true",
        help="accept input with no objects, and let --prune delete despite an empty file, or delete every member",
    )


def _add_set(to: argparse.ArgumentParser) -> None:
    to.add_argument(
        "--name", type=_filled, required=True, metavar="SET", help="the set's name, within the namespace"
    )
    to.add_argument(
        "--delete-protected", action="store_true", help="also delete claims, volumes, Namespaces and CRDs"
    )
    to.add_argument(
        "--field-manager",
        type=_filled,
        default="reconcilekit",
        metavar="NAME",
        help="whose set it is (default: reconcilekit)",
    )
    to.add_argument(
        "--request-timeout",
        type=duration,
        default=30.0,
        metavar="DURATION",
        help="for each request (default: 30s)",
    )


def _add_detail(to: argparse.ArgumentParser) -> None:
    detail = to.add_mutually_exclusive_group()
    detail.add_argument("--full", action="store_true", help="cut no value short; Secrets stay hidden")
    detail.add_argument("--summary", action="store_true", help="show a line for each object, and no values")


ERROR = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    from reconcilekit._cli.terminal import complain, prepare_streams
    from reconcilekit._objects.errors import ReconcileKitError

    prepare_streams(prints_json=getattr(arguments, "output", "") == "json")
    try:
        status: int = import_module(f"reconcilekit._cli.{arguments.module}").run(arguments)
        sys.stdout.flush()
    except ReconcileKitError as error:
        complain(str(error))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:  # Python's own status for a crash is 1, which here means "there are changes"
        import traceback

        traceback.print_exc()
    else:
        return status
    return ERROR
