"""What a change to an owner's children answers, for its Event."""

from reconcilekit._controller.calls import Calls
from reconcilekit._controller.reads import Query
from reconcilekit._objects.identity import is_going
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._plan.plan import Result

_EDIT, _DRIFT = "an edit of the owner", "drift"
_RELEASE = "a new release of the operator, or a change while none ran"
_ROLL = "an earlier change of the pod template"
_UNKNOWN = "what the function found outside the cluster, or by the clock"
_CAUSES_AT_MOST = 4


class ChangeCauses:
    """Of one owner. A cause stays until all that follows from it is applied, which stages or a rollout may delay."""

    __slots__ = ("_input", "_pending", "_read")

    def __init__(self) -> None:
        self._input = b""
        self._read: dict[Query, int] = {}
        self._pending: tuple[str, ...] = ()

    def explain(self, calls: Calls, stated: bytes, result: Result | None, *, is_whole: bool) -> str:
        """Once for each visit. `stated` is the owner's digest, and `is_whole` says that the plan left nothing out."""
        news = []
        if stated != self._input:
            news.append(_EDIT if self._input else _at_first_sight(calls.owner, result))
        read = calls.inputs.digests
        news += [_changed(query) for query, digest in read.items() if self._read.get(query, digest) != digest]
        self._input, self._read = stated, read if calls.has_returned else self._read | read
        pending = tuple(dict.fromkeys([*self._pending, *news]))[:_CAUSES_AT_MOST]
        outcomes = result.outcomes if result else ()
        is_through = is_whole and result is not None and all(each.status == "done" for each in outcomes)
        self._pending = () if is_through else pending

        if is_going(calls.owner):
            return "the owner's deletion"
        causes: list[str] = []
        for reason in {each.action.reason: None for each in outcomes if each.status == "done"}:
            is_drift = reason in ("drift", "ownership", "kept") or (reason == "missing" and not pending)
            causes += [_DRIFT] if is_drift else [_ROLL] if reason == "outdated" else pending or [_UNKNOWN]
        return "; ".join(dict.fromkeys(causes))


def _at_first_sight(owner: Obj, result: Result | None) -> str:
    """For what happened while no operator ran, there is only the status to go by."""
    observed, generation = dig(owner, "status", "observedGeneration"), owner["metadata"].get("generation")
    if observed is None and all(each.verb == "create" for each in (result.plan if result else ())):
        return "a new owner" if result is None or result.plan else _RELEASE
    return _EDIT if isinstance(observed, int) and observed != generation else _RELEASE


def _changed(query: Query) -> str:
    what = f"{query.resource.kind} {query.name}" if query.name else f"the list of {query.resource.plural}"
    return f"a read that changed ({what})"
