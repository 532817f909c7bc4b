"""Telling an owner's readers how it is doing."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from cachetools import LRUCache

from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._controller.conditions import (
    LONGEST_MESSAGE,
    UP_TO_DATE,
    Assessment,
    Condition,
    assess,
    check_reason,
    checked_conditions,
    listed,
    result_in,
    shown,
)
from reconcilekit._controller.events import EventHistory, record_event
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._controller.stated import StatedConditions
from reconcilekit._controller.status_patch import StatusKeeper, Wanted, pointer
from reconcilekit._kinds.table import BUILT_IN_KINDS, NAMESPACE
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_text, is_going, ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.reading import read_object
from reconcilekit._objects.text import clip_bytes
from reconcilekit._plan.plan import ActionPlan, Result, summary_line
from reconcilekit._reconciler.memory import MAX_SETS
from reconcilekit._reconciler.origins import note_write
from reconcilekit._reconciler.reconciler import Reconciler
from reconcilekit._telemetry import log
from reconcilekit._waiting import holding

PlanPlace = Literal["status", "configmap"] | None

LONGEST_PLAN = 900 * 1024  # a ConfigMap holds 1 MiB
_OUR_CONDITIONS = frozenset({"Ready", "Stalled"})


class StatusWriter:
    """Writes status, Events and stored plans, each only when its content differs. Keep one; it is thread-safe.

    Pass the owner as it was when you made the desired objects: its generation is the one reported as observed.

    plan: where `report` keeps the last plan that had something to do.
    events: whether `report` records Events.

    - A write is one read and one JSON patch of our own conditions and fields. It carries no resourceVersion, so
      writes by others are no conflict, and their conditions stay, whether the CRD's list is keyed or atomic.
    - It compares with the newer of your copy and what it last saw, and cannot know of a change that neither shows.
    - `lastTransitionTime` moves only with the condition's status. Messages are cut to 4 KiB, and those of Events to
      1 KiB.
    - Without a status subresource, each write raises the generation, and `observedGeneration` allows for that. Two
      such writers on one object stop following each other after three rounds, and then one of them lags.
    """

    def __init__(self, reconciler: Reconciler, *, plan: PlanPlace = "status", events: bool = True) -> None:
        if not isinstance(reconciler, Reconciler):
            raise InputError(f"reconciler: expected a Reconciler, not {type(reconciler).__name__}")
        check_plan_place(plan)
        self._reconciler, self._plan, self._events = reconciler, plan, events
        self._lock = threading.Lock()
        self._reporters: LRUCache[str, Reporter] = LRUCache(MAX_SETS)

    def write(
        self,
        owner: Any,
        conditions: Iterable[Condition | Mapping[str, Any]] = (),
        fields: Mapping[str, Any] | None = None,
    ) -> bool:
        """Set conditions and top-level fields of the status, and leave the rest. True if that took a write.

        A field set to None is removed. Nothing is written over a report on a later generation. There is no
        retry: StalePlanError means that the owner is gone, or that someone made or reordered its conditions
        in the same instant.
        """
        owner = _read_owner(owner)
        return self._reporter(owner).write(owner, _wanted(owner, conditions, fields))

    def report(
        self,
        owner: Any,
        outcome: Result | Exception,
        conditions: Iterable[Condition | Mapping[str, Any]] = (),
        fields: Mapping[str, Any] | None = None,
    ) -> bool:
        """Turn a reconcile's result, or its error, into the Ready and Stalled conditions, the plan and Events."""
        if not isinstance(outcome, Result | Exception):
            raise InputError(f"outcome: expected a Result or an exception, not {type(outcome).__name__}")
        owner = _read_owner(owner)
        return self._reporter(owner).report(owner, outcome, assess(outcome), conditions, fields)

    def event(self, owner: Any, reason: str, message: str, *, warning: bool = False) -> bool:
        """Record an Event, once for each generation and content. A refusal is logged, not raised."""
        check_reason(reason)
        check_text("message", message)
        owner = _read_owner(owner)
        return self._reporter(owner).event(owner, reason, message, warning=warning)

    def store_plan(self, owner: Any, plan: ActionPlan) -> str:
        """Keep a plan's text in a ConfigMap that is deleted with the owner. Returns the ConfigMap's name."""
        if not isinstance(plan, ActionPlan):
            raise InputError(f"plan: expected an ActionPlan, not {type(plan).__name__}")
        owner = _read_owner(owner)
        return self._reporter(owner).store_plan(plan)

    def _reporter(self, owner: Obj) -> "Reporter":
        with self._lock:
            if (reporter := self._reporters.get(uid := owner["metadata"]["uid"])) is None:
                client = OwnerClient(self._reconciler, owner, is_watched=False)
                reporter = self._reporters[uid] = Reporter(client, self._plan, self._events)
        reporter.client.copy.offer(owner)
        return reporter


class Reporter:
    """Reports on one owner. The loop uses it directly: an owner past the limits on input must still get a status."""

    __slots__ = (
        "_announces",
        "_events",
        "_last_plan",
        "_last_reason",
        "_lock",
        "_plan_place",
        "_stated",
        "client",
        "dropped",
        "keeper",
    )

    def __init__(self, client: OwnerClient, plan: PlanPlace, events: bool) -> None:
        self.client, self._plan_place, self._announces = client, plan, events
        self._lock = threading.Lock()
        self.keeper = StatusKeeper()
        self._stated = StatedConditions(client)
        self.dropped: list[str] = []  # of the caller's fields and conditions, in the last report
        self._events: EventHistory | None = None
        self._last_plan: int | None = None
        self._last_reason = ""

    def write(self, owner: Obj, wanted: Wanted) -> bool:
        with holding(self._lock):
            return self.keeper.write(self.client, owner, wanted)

    def report_visit(
        self,
        owner: Obj,
        outcome: Result | Exception,
        found: Assessment,
        conditions: list[Condition],
        fields: Obj,
        up_to_date: Condition | bool,
        *,
        is_all: bool,
    ) -> None:
        """`is_all` says that the functions ran to their end, so a condition that they left out is to be removed.

        `up_to_date` is the rollout's condition: True leaves it as it is, and False removes it.
        """
        stated = frozenset(condition.type for condition in conditions) - _OUR_CONDITIONS
        ours = retired = frozenset[str]()
        if not is_going(owner) and (stated or is_all):
            present = _types_in(owner.get("status")) - _OUR_CONDITIONS
            ours = self._stated.recall(present - ({UP_TO_DATE} if up_to_date is not True else set())) | stated
            self._stated.store(ours)  # first, so that a crash leaves no condition that we do not know as ours
            retired = ours - stated if is_all else retired
        if isinstance(up_to_date, Condition) and _takes_our_conditions(owner):
            conditions = [up_to_date, *conditions]
        through = {UP_TO_DATE} - stated if up_to_date is False else set()
        self.report(owner, outcome, found, conditions, fields, retired | through)
        if retired:
            self._stated.store(ours - (retired - _types_in(self.client.copy.owner.get("status"))))

    def shows_conditions(self, owner: Obj) -> bool:
        return _takes_our_conditions(owner) and not self._loses_reports()

    def report(
        self,
        owner: Obj,
        outcome: Result | Exception,
        found: Assessment,
        conditions: Iterable[Any],
        fields: Mapping[str, Any] | None,
        retired: frozenset[str] = frozenset(),
    ) -> bool:
        result, takes_ours = result_in(outcome), _takes_our_conditions(owner)
        ours = found.conditions if takes_ours else ()
        theirs = checked_conditions(conditions)
        wanted = _wanted(owner, [*ours, *theirs], fields)._replace(retired=retired)
        about_plan, written = {} if _is_built_in(owner) else wanted.fields, None
        try:
            if result and result.plan and self._plan_place == "status":
                about_plan.setdefault("plan", result.plan.summary())
            try:
                if result and result.plan and self._plan_place == "configmap":
                    about_plan.setdefault("planConfigMap", self.store_plan(result.plan))
            finally:  # the conditions matter more than the plan
                if wanted.conditions or wanted.fields or retired:
                    written = self.write(owner, wanted)
                self._tell_of_dropped(owner, theirs, fields or {})
        finally:
            self.announce(owner, outcome, found, written if takes_ours else None)
        return bool(written)

    def _tell_of_dropped(self, owner: Obj, conditions: list[Condition], fields: Mapping[str, Any]) -> None:
        places = {*((str(name),) for name in fields), *(("conditions", each.type) for each in conditions)}
        self.dropped = [pointer(path) for path in self.keeper.dropped if path[:1] in places or path in places]
        if self.dropped and self._announces:
            message = f"The server drops {listed(self.dropped)}. Declare these in the CRD's schema"
            self.event(owner, "StatusDropped", message, warning=True)

    def store_plan(self, plan: ActionPlan) -> str:
        api, ref = self.client.engine.api, self.client.note_ref("plan")
        with holding(self._lock):
            if self._last_plan == hash(plan):
                return ref.name
            data = {"summary": plan.summary(), "plan": clip_bytes(str(plan), LONGEST_PLAN)}
            if dig(api.get(CONFIG_MAPS, ref), "data") != data:
                note_write(ref, self.keeper.origin)  # a function that lists ConfigMaps reads this one too
                self.client.write_note("plan", data)
            self._last_plan = hash(plan)
        return ref.name

    def announce(
        self, owner: Obj, outcome: Result | Exception, found: Assessment, written: bool | None
    ) -> None:
        """Record an outcome's Events. `written` is None where the status cannot tell whether this is news."""
        is_held = is_going(owner) and not found.is_trouble and found.reason != "Ready"
        is_unexplained = is_held and (written is None or self._loses_reports())
        if is_unexplained:  # a terminating namespace takes no Event
            log("info", "deletion.held", detail=shown(found.message, LONGEST_MESSAGE))
        if not self._announces:
            return
        if is_unexplained:
            self.event(owner, "Deleting", found.message, warning=True)
        result = result_in(outcome)
        if result and result.changed:
            done = [summary_line(e.action, e.action.headline) for e in result.outcomes if e.status == "done"]
            cause = f"Caused by {found.change_cause}: " if found.change_cause else ""
            self.event(owner, "Changed", cause + listed(done), again=True)
        is_back, self._last_reason = self._last_reason not in ("", found.reason), found.reason
        if written is False:
            return
        if found.is_trouble:
            self.event(owner, found.reason, found.message, warning=True, again=is_back)
        if result and result.warnings:
            self.event(owner, "ReconcileWarning", listed(result.warnings), warning=True)
        if result and result.plan.kept:
            self.event(owner, "Kept", f"No longer desired, but kept: {listed(result.plan.kept)}")

    def _loses_reports(self) -> bool:
        dropped = self.keeper.dropped
        return ("conditions", "Ready") in dropped or ("conditions", "Ready", "message") in dropped

    def event(
        self, owner: Obj, reason: str, message: str, *, warning: bool = False, again: bool = False
    ) -> bool:
        with holding(self._lock):
            history = self._events = self._events or EventHistory()
            engine = self.client.engine
            return record_event(
                engine, history, owner, reason, message, warning=warning, happened_again=again
            )


def check_plan_place(plan: object) -> None:
    if plan not in ("status", "configmap", None):
        raise InputError('plan: must be "status", "configmap" or None')


def _types_in(status: Any) -> frozenset[str]:
    return frozenset(str(entry.get("type")) for entry in maps_in(dig(status, "conditions")))


def _read_owner(given: Any) -> Obj:
    owner = read_object(given, "owner")
    check_text("owner: metadata.uid", owner["metadata"].get("uid"))
    return owner


def _wanted(owner: Obj, conditions: Iterable[Any], fields: Mapping[str, Any] | None) -> Wanted:
    given = checked_conditions(conditions)
    if not isinstance(fields, Mapping | None):
        raise InputError(f"fields: expected a map, not {type(fields).__name__}")
    if fields and "conditions" in fields:
        raise InputError("fields: may not hold conditions, which would erase those of others")
    plain = dict.fromkeys(map(str, fields or ())) | to_plain(dict(fields or {}))
    by_type = {condition.type: condition for condition in given}
    generation = None if _is_built_in(owner) else owner["metadata"].get("generation")
    return Wanted(tuple(by_type.values()), plain, generation)


def _is_built_in(owner: Obj) -> bool:
    """Then `observedGeneration` is the word of one of Kubernetes' own controllers."""
    return BUILT_IN_KINDS.of_object(owner).built_in


def _takes_our_conditions(owner: Obj) -> bool:
    """A Node's or a Pod's Ready is the kubelet's. These two kinds keep others' conditions, and use neither of ours."""
    return not _is_built_in(owner) or ref_of(owner)[:2] in (("", "Service"), NAMESPACE)
