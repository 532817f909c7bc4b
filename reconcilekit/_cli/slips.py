"""Refusing a plan that most likely comes from a slip on the command line, before anything is written."""

from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.manifests import Manifests, load_manifests, unread_files
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.text import inert
from reconcilekit._plan.plan import ActionPlan

_NAMED_AT_MOST = 3


def may_ignore_namespace(objects: list[Obj], namespace: str | None) -> bool:
    """Known without the server, which alone can say which kinds have a namespace."""
    return namespace is not None and any(
        dig(each, "metadata", "namespace") not in (None, "", namespace) for each in objects
    )


def check_namespace(desired: Collection[ObjectRef], plan: ActionPlan, arguments: Namespace) -> None:
    """`-n` also says where a set's record is, so a set that already has such members may go on using it."""
    placed = [ref for ref in desired if ref.namespace]
    namespaces = sorted({ref.namespace for ref in placed})
    if arguments.namespace and placed and arguments.namespace not in namespaces and _are_new(placed, plan):
        raise InputError(
            inert(
                f"-n {arguments.namespace} would apply to no object, because each names its own namespace: "
                f"{_named(namespaces)}. Remove metadata.namespace from the manifests, or pass -n {namespaces[0]}"
            )
        )


def check_pruning(
    desired: Collection[ObjectRef], plan: ActionPlan, manifests: Manifests, arguments: Namespace
) -> None:
    doomed = [action.ref for action in plan if action.verb == "delete"]
    if not (arguments.prune and doomed):
        return
    for file, link in unread_files(arguments.filename, manifests.files):
        if held := list(_held_by(file, doomed)):
            if link is None:
                raise _refusal(
                    held,
                    f"{file} was not read, because it is in a subfolder",
                    "Pass -R. To leave subfolders out, give -f the files and not their folder",
                )
            raise _refusal(
                held,
                f"{file} was not read, because links to folders are not followed",
                f"Add -f {link}, or remove the link",
            )
    if arguments.allow_empty:
        return
    if manifests.empty:
        raise _refusal(
            doomed,
            f"there is no object in {_named(manifests.empty)}, as after a failed export",
            "Fill or remove what is empty, or pass --allow-empty",
        )
    if _are_new(desired, plan):
        raise _refusal(
            doomed,
            f"none of these manifests is in the set {arguments.name}, so that may be another set's name",
            "Check --name and -n. To replace all of the set, pass --allow-empty",
        )


def _are_new(refs: Collection[ObjectRef], plan: ActionPlan) -> bool:
    """Whether none of them is a member yet."""
    joining = {action.ref for action in plan if action.verb == "create" or action.reason == "adoption"}
    return joining.issuperset(refs)


def _held_by(file: Path, doomed: list[ObjectRef]) -> Iterator[ObjectRef]:
    """Those that an unread file may define. A subfolder of unrelated files is no reason to refuse."""
    try:
        content = file.read_bytes()
    except OSError:
        content = b""
    if not content.strip():  # it is lost, or a link to what is gone
        yield from doomed
        return
    try:
        defined = [(each.get("kind"), dig(each, "metadata", "name")) for each in load_manifests(file)]
    except InputError:  # a template, a chart's values or a broken manifest
        yield from (ref for ref in doomed if ref.name.encode() in content and ref.kind.encode() in content)
        return
    yield from (ref for ref in doomed if (ref.kind, ref.name) in defined)


def _refusal(doomed: list[ObjectRef], cause: str, way_on: str) -> InputError:
    return InputError(inert(f"--prune would delete {_named(doomed)}, but {cause}. {way_on}"))


def _named(items: Sequence[object]) -> str:
    more = f" and {len(items) - _NAMED_AT_MOST:,} more" if len(items) > _NAMED_AT_MOST else ""
    return ", ".join(map(str, items[:_NAMED_AT_MOST])) + more
