"""Kubernetes Events that are neither repeated nor allowed to flood."""

import time
from dataclasses import dataclass, field

from cachetools import LRUCache

from reconcilekit._api.errors import is_conflict, is_forbidden
from reconcilekit._api.wire import Resource
from reconcilekit._controller.conditions import shown
from reconcilekit._controller.owner import digest
from reconcilekit._objects.errors import ApiError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.creation import create
from reconcilekit._reconciler.engine import Engine
from reconcilekit._sets.marks import manager_mark, readable_name
from reconcilekit._telemetry import log, measure

EVENTS = Resource("v1", "Event", "events", namespaced=True)
# For each owner and type of Event, as in client-go.
BURST = 25
SECONDS_PER_EVENT = 300
_LONGEST_MESSAGE = 1024
_TALLY = ("firstTimestamp", "count")


@dataclass(slots=True)
class EventHistory:
    """Of one owner."""

    # Of each Event, by name, its `firstTimestamp` and `count`.
    names: LRUCache[str, tuple[str, int]] = field(default_factory=lambda: LRUCache(BURST))
    paid_until: dict[str, float] = field(default_factory=dict)

    def admit(self, event_type: str) -> bool:
        now = time.monotonic()
        until = max(self.paid_until.get(event_type, now), now) + SECONDS_PER_EVENT
        if until > now + BURST * SECONDS_PER_EVENT + 1:
            return False
        self.paid_until[event_type] = until
        return True


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def record_event(
    engine: Engine,
    history: EventHistory,
    owner: Obj,
    reason: str,
    message: str,
    *,
    warning: bool,
    happened_again: bool,
) -> bool:
    """An Event's name comes from its content, so a restarted process finds the one that it wrote."""
    metadata, event_type = owner["metadata"], "Warning" if warning else "Normal"
    content = {"type": event_type, "reason": reason, "message": shown(message, _LONGEST_MESSAGE)}
    suffix = digest([engine.manager, metadata["uid"], metadata.get("generation"), content]).hex()[:16]
    name = readable_name(metadata["name"], suffix)
    if history.names.get(name) and not happened_again:
        return False
    if not history.admit(event_type):
        measure("events", result="dropped")
        return False
    # The server accepts Events about a cluster-scoped object in "default".
    ref = ObjectRef("", "Event", metadata.get("namespace") or "default", name)
    body: Obj = _body(ref, owner, engine.manager) | content
    known = history.names.get(name)
    try:
        # What happened again takes a write in any case, so we try that before we look.
        is_due = happened_again and known is None and _created(engine, body)
        if not is_due:
            earlier: Obj = dict(zip(_TALLY, known, strict=True)) if known else _earlier(engine, ref)
            is_due = happened_again or not earlier
            body["firstTimestamp"] = earlier.get("firstTimestamp") or body["firstTimestamp"]
            body["count"] = earlier.get("count", 0) + is_due
            if is_due:
                engine.api.apply(EVENTS, body, engine.manager)
        if is_due:
            measure("events", result="written")
    except ReconcileKitError as error:  # an Event is never worth failing a reconcile for
        measure("events", result="failed")
        log("warning", "event.failed", object=str(ref_of(owner)), reason=reason, error=str(error))
        return False
    history.names[name] = body["firstTimestamp"], body["count"]
    return is_due


def _created(engine: Engine, body: Obj) -> bool:
    try:
        return bool(create(engine.api, EVENTS, body, engine.manager))
    except ApiError as error:
        if not is_conflict(error):
            raise
    return False


def _earlier(engine: Engine, ref: ObjectRef) -> Obj:
    try:
        return engine.api.get(EVENTS, ref) or {}
    except ApiError as error:
        if not is_forbidden(error):  # many roles may write Events and not read them
            raise
    return {}


def _body(ref: ObjectRef, owner: Obj, manager: str) -> Obj:
    about = {key: value for key in ("name", "namespace", "uid") if (value := owner["metadata"].get(key))}
    now = timestamp()
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": ref.name, "namespace": ref.namespace},
        "involvedObject": {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **about},
        "source": {"component": manager},
        "reportingComponent": f"reconcilekit/{manager_mark(manager)}",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
