"""Kubernetes Events that are neither repeated nor allowed to flood."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from reconcilekit._api.errors import ignoring, is_conflict, is_forbidden
from reconcilekit._api.wire import EVENTS
from reconcilekit._controller.conditions import shown
from reconcilekit._controller.owner import digest
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.creation import create
from reconcilekit._reconciler.engine import Engine
from reconcilekit._sets.marks import manager_mark, readable_name
from reconcilekit._telemetry import log, measure

# For each owner and type of Event, as in client-go.
BURST = 25
SECONDS_PER_EVENT = 300
_LONGEST_MESSAGE = 1024


class _Tally(NamedTuple):
    since: str
    times: int


@dataclass(slots=True)
class EventHistory:
    """Of one owner."""

    names: LRUCache[str, _Tally] = field(default_factory=lambda: LRUCache(BURST))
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
    known = history.names.get(name)
    if known and not happened_again:
        return False
    if not history.admit(event_type):
        measure("events", result="dropped")
        return False
    # The server accepts Events about a cluster-scoped object in "default".
    ref = ObjectRef("", "Event", metadata.get("namespace") or "default", name)
    body: Obj = _body(ref, owner, engine.manager) | content
    try:
        history.names[name], is_written = _write(engine, body, known, happened_again)
    except ReconcileKitError as error:  # an Event is never worth failing a reconcile for
        measure("events", result="failed")
        log("warning", "event.failed", object=str(ref_of(owner)), reason=reason, error=str(error))
        return False
    if is_written:
        measure("events", result="written")
    return is_written


def _write(engine: Engine, body: Obj, known: _Tally | None, happened_again: bool) -> tuple[_Tally, bool]:
    """The Event's tally afterwards, and whether it took a write."""
    # What happened again takes a write in any case, so we try that before we look.
    if happened_again and known is None and _created(engine, body):
        return _Tally(body["firstTimestamp"], 1), True
    earlier = known or _earlier(engine, ref_of(body))
    if earlier and not happened_again:
        return earlier, False
    since, times = earlier or ("", 0)
    tally = _Tally(since or body["firstTimestamp"], times + 1)
    engine.api.apply(EVENTS, body | {"firstTimestamp": tally.since, "count": tally.times}, engine.manager)
    return tally, True


def _created(engine: Engine, body: Obj) -> bool:
    with ignoring(is_conflict):
        return bool(create(engine.api, EVENTS, body, engine.manager))
    return False


def _earlier(engine: Engine, ref: ObjectRef) -> _Tally | None:
    with ignoring(is_forbidden):  # many roles may write Events and not read them
        if live := engine.api.get(EVENTS, ref):
            return _Tally(live.get("firstTimestamp") or "", live.get("count", 0))
    return None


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
