"""Telling an owner's readers how it is doing."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from cachetools import LRUCache

from reconcilekit._api.resource import CONFIG_MAPS
from reconcilekit._controller.conditions import (
    Condition,
    assess,
    check_reason,
    checked_conditions,
    listed,
    result_in,
)
from reconcilekit._controller.events import EventHistory, record_event
from reconcilekit._controller.owner import OwnerClient, digest
from reconcilekit._controller.status_keeper import StatusKeeper
from reconcilekit._controller.status_patch import Wanted
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, check_text
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.reading import read_object
from reconcilekit._objects.text import clip_bytes
from reconcilekit._plan.plan import ActionPlan
from reconcilekit._plan.result import Result
from reconcilekit._reconciler.reconciler import Reconciler
from reconcilekit._sets.marks import readable_name
from reconcilekit._waiting import holding
from reconcilekit._watch.subscription import MAX_SETS

PlanPlace = Literal["status", "configmap"] | None

LONGEST_PLAN = 900 * 1024  # a ConfigMap holds 1 MiB


@dataclass(slots=True)
class _Memory:
    """Of one owner."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    status: StatusKeeper = field(default_factory=StatusKeeper)
    plan: int | None = None
    reason: str = ""  # of the last report
    events: EventHistory = field(default_factory=EventHistory)


class StatusWriter:
    """Writes status, Events and stored plans, each only when its content differs. Keep one; it is thread-safe.

    Pass the owner as it was when you made the desired objects: its generation is the one reported as observed.

    plan: where `report` keeps the last plan that had something to do.
    events: whether `report` records Events.
    """

    def __init__(self, reconciler: Reconciler, *, plan: PlanPlace = "status", events: bool = True) -> None:
        if not isinstance(reconciler, Reconciler):
            raise InputError(f"reconciler: expected a Reconciler, not {type(reconciler).__name__}")
        check_plan_place(plan)
        self._reconciler, self._owners = reconciler, OwnerClient(reconciler)
        self._plan_place, self._records_events = plan, events
        self._lock = threading.Lock()
        self._memories: LRUCache[str, _Memory] = LRUCache(MAX_SETS)

    def write(
        self, owner: Any, conditions: Iterable[Condition] = (), fields: Mapping[str, Any] | None = None
    ) -> bool:
        """Set conditions and top-level fields of the status, and leave the rest. True if that took a write.

        A field set to None is removed. Nothing is written over a report on a later generation. There is no
        retry: StalePlanError means that the owner is gone, or that someone made or reordered its conditions
        in the same instant.
        """
        owner = _read_owner(owner)
        wanted = _wanted(owner, conditions, fields)
        with self._turn(owner) as memory:
            return memory.status.write(self._owners, owner, wanted)

    def report(
        self,
        owner: Any,
        outcome: Result | Exception,
        conditions: Iterable[Condition] = (),
        fields: Mapping[str, Any] | None = None,
    ) -> bool:
        """Turn a reconcile's result, or its error, into the Ready and Stalled conditions, the plan and Events."""
        if not isinstance(outcome, Result | Exception):
            raise InputError(f"outcome: expected a Result or an exception, not {type(outcome).__name__}")
        return self._report(_read_owner(owner), outcome, conditions, fields)

    def _report(
        self,
        owner: Obj,
        outcome: Result | Exception,
        conditions: Iterable[Condition],
        fields: Mapping[str, Any] | None,
    ) -> bool:
        """The loop enters here: an owner that is past the limits on input must still get its status."""
        result = result_in(outcome)
        wanted = _wanted(owner, [*assess(outcome).conditions, *checked_conditions(conditions)], fields)
        written = None
        try:
            if result and result.plan and self._plan_place == "status":
                wanted.fields.setdefault("plan", result.plan.summary())
            try:
                if result and result.plan and self._plan_place == "configmap":
                    wanted.fields.setdefault("planConfigMap", self._store_plan(owner, result.plan))
            finally:  # the conditions matter more than the plan
                with self._turn(owner) as memory:
                    written = memory.status.write(self._owners, owner, wanted)
        finally:
            self._announce(owner, outcome, written)
        return written

    def event(self, owner: Any, reason: str, message: str, *, warning: bool = False) -> bool:
        """Record an Event, once for each generation and content. A refusal is logged, not raised."""
        check_reason(reason)
        check_text("message", message)
        return self._event(_read_owner(owner), reason, message, warning=warning, again=False)

    def store_plan(self, owner: Any, plan: ActionPlan) -> str:
        """Keep a plan's text in a ConfigMap that is deleted with the owner. Returns the ConfigMap's name."""
        if not isinstance(plan, ActionPlan):
            raise InputError(f"plan: expected an ActionPlan, not {type(plan).__name__}")
        return self._store_plan(_read_owner(owner), plan)

    def _store_plan(self, owner: Obj, plan: ActionPlan) -> str:
        api, manager = self._reconciler._api, self._reconciler.manager
        metadata = owner["metadata"]
        name = readable_name(metadata["name"], "plan-" + digest([manager, metadata["uid"]]).hex()[:10])
        ref = ObjectRef("", "ConfigMap", metadata.get("namespace") or api.credentials.namespace, name)
        with self._turn(owner) as memory:
            if memory.plan == hash(plan):
                return name
            data = {"summary": plan.summary(), "plan": clip_bytes(str(plan), LONGEST_PLAN)}
            if dig(api.get(CONFIG_MAPS, ref), "data") != data:
                reference = {key: owner[key] for key in ("apiVersion", "kind")}
                reference |= {key: metadata[key] for key in ("name", "uid")}
                about = {"name": name, "namespace": ref.namespace, "ownerReferences": [reference]}
                body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": about, "data": data}
                api.apply(CONFIG_MAPS, body, manager)
            memory.plan = hash(plan)
        return name

    def _announce(self, owner: Obj, outcome: Result | Exception, written: bool | None) -> None:
        """`written` is None where the status cannot tell whether this is news."""
        if not self._records_events:
            return
        result, verdict = result_in(outcome), assess(outcome)
        if result and result.changed:
            done = [item.action.headline for item in result.outcomes if item.status == "done"]
            self._event(owner, "Changed", listed(done), warning=False, again=True)
        memory = self._memory(owner["metadata"]["uid"])
        is_back = memory.reason not in ("", verdict.reason)
        memory.reason = verdict.reason
        if written is False:
            return
        if verdict.is_trouble:
            self._event(owner, verdict.reason, verdict.message, warning=True, again=is_back)
        if result and result.warnings:
            self._event(owner, "ReconcileWarning", listed(result.warnings), warning=True, again=False)
        if result and result.plan.kept:
            message = f"No longer desired, but kept: {listed(result.plan.kept)}"
            self._event(owner, "Kept", message, warning=False, again=False)

    def _event(self, owner: Obj, reason: str, message: str, *, warning: bool, again: bool) -> bool:
        with self._turn(owner) as memory:
            return record_event(
                self._reconciler, memory.events, owner, reason, message, warning=warning, happened_again=again
            )

    def _memory(self, uid: str) -> _Memory:
        with self._lock:
            if uid not in self._memories:
                self._memories[uid] = _Memory()
            return self._memories[uid]

    def _forget(self, uid: str) -> None:
        with self._lock:
            self._memories.pop(uid, None)

    @contextmanager
    def _turn(self, owner: Obj) -> Iterator[_Memory]:
        memory = self._memory(owner["metadata"]["uid"])
        with holding(memory.lock):
            yield memory


def check_plan_place(plan: object) -> None:
    if plan not in ("status", "configmap", None):
        raise InputError('plan: must be "status", "configmap" or None')


def _read_owner(given: Any) -> Obj:
    owner = read_object(given, "owner")
    check_text("owner: metadata.uid", owner["metadata"].get("uid"))
    return owner


def _wanted(owner: Obj, conditions: Iterable[Condition], fields: Mapping[str, Any] | None) -> Wanted:
    given = checked_conditions(conditions)
    if not isinstance(fields, Mapping | None):
        raise InputError(f"fields: expected a map, not {type(fields).__name__}")
    if fields and "conditions" in fields:
        raise InputError("fields: may not hold conditions, which would erase those of others")
    plain = dict.fromkeys(map(str, fields or ())) | to_plain(dict(fields or {}))
    by_type = {condition.type: condition for condition in given}
    return Wanted(tuple(by_type.values()), plain, owner["metadata"].get("generation"))
