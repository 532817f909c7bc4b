"""The Controllers at work in this process. Two with one manager's name would share an owner's set, and prune it."""

from typing import NamedTuple

from reconcilekit._controller.functions import Functions
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import is_going
from reconcilekit._objects.paths import Obj


class Reach(NamedTuple):
    """Where a Controller looks for owners. An empty namespace means all of them."""

    host: str
    manager: str
    group: str
    kind: str
    namespace: str = ""
    reconciler: int = 0  # its id, or 0 for all of kopf's decorators


_at_work: dict[Functions, Reach] = {}  # with no lock, because a signal handler may stop a Controller


def begin_work(functions: Functions, reach: Reach) -> None:
    _at_work[functions] = reach


def end_work(functions: Functions) -> None:
    _at_work.pop(functions, None)


def refuse_shared(functions: Functions, owner: Obj) -> None:
    """Each Controller that picks the owner raises the same words, so that they do not fight over its status."""
    ours = _at_work.get(functions)
    if ours and (count := sum(each.reconciler == ours.reconciler for each in rivals_for(functions, owner))):
        raise InputError(
            f"{count + 1} Controllers of the manager {ours.manager!r} pick this owner, and each would delete "
            "what the other makes. Give each a Reconciler with a manager of its own, or join their functions"
        )


def rivals_for(functions: Functions, owner: Obj) -> list[Reach]:
    """The Controllers of the same manager that pick this owner with another function.

    Whether two selectors such as `backups` and `metrics` overlap shows only in the owners' labels.
    """
    if len(_at_work) < 2 or (ours := (at_work := _at_work.copy()).get(functions)) is None:
        return []
    namespace, is_deleted = owner["metadata"].get("namespace"), is_going(owner)

    def called(each: Functions) -> object:
        return each.settings.finalize if is_deleted else each.children

    return [
        reach
        for each, reach in at_work.items()
        if reach[:4] == ours[:4]
        and (not namespace or reach.namespace in ("", namespace))
        and each.picks(owner)
        and called(each) != called(functions)
    ]
