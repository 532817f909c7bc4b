"""Why the pods of an owner's workloads do not come up.

Most workloads become ready by themselves, so we look only at one that has failed, or has stayed unready for a while.
Its pods are read like a function's reads, and so cost no request until they change. They are no input of the function.
"""

import time
from dataclasses import dataclass
from math import inf

import orjson

from reconcilekit._api.wire import EVENTS
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._controller.reads import Query, Reading
from reconcilekit._kinds import pod_faults
from reconcilekit._kinds.readiness import UNSEEN
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, is_going
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.selectors import selector_of
from reconcilekit._plan.plan import Result, Waiting

PATIENCE = 5.0
_PODS_A_SECOND = 100  # each change of a pod means a new list, so a large workload is looked at less often
_RETRY_AFTER = 30.0
WORKLOADS = (("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet"), ("batch", "Job"))


@dataclass(slots=True)
class _Unready:
    """What is known of one workload."""

    next_look: float
    queries: frozenset[Query] = frozenset()
    pod: str = ""  # the UID of the one that has the fault
    fault: str = ""
    version: str = ""  # of the workload, when it was last seen to lack pods
    events_due: float = inf
    refusal: str = ""


class PodTrouble:
    """Of one owner."""

    __slots__ = ("_client", "_is_first", "_reads", "_unready", "revisit")

    def __init__(self, client: OwnerClient, reads: Reading) -> None:
        self._client, self._reads, self._is_first = client, reads, True
        self._unready: dict[ObjectRef, _Unready] = {}
        self.revisit: float | None = None

    @property
    def queries(self) -> set[Query]:
        """Those that are to wake the owner."""
        return {query for each in self._unready.values() for query in each.queries}

    def find(self, result: Result, *, was_reported: bool) -> list[Waiting]:
        """`was_reported` says that the status gives a cause, which a restart should not take away and bring back."""
        earlier, self._unready, now = self._unready, {}, time.monotonic()
        patience, self._is_first = 0 if self._is_first and was_reported else PATIENCE, False
        in_the_plan = {each.action.ref for each in result.outcomes}
        for ref, reason, has_failed in result.waiting:
            if ref[:2] not in WORKLOADS or ref == self._client.ref or reason == UNSEEN.reason:
                continue
            is_changing = ref in in_the_plan
            known = None if is_changing else earlier.get(ref)
            known = self._unready[ref] = known or _Unready(now + (PATIENCE if is_changing else patience))
            if not is_changing and (now >= known.next_look or (has_failed and not known.queries)):
                try:
                    self._look(ref, known)
                except ReconcileKitError:  # the status can do without a cause for now
                    self._come_back_at(now + _RETRY_AFTER)
            elif not is_changing or any(e.action.ref == ref and e.status == "done" for e in result.outcomes):
                self._come_back_at(known.next_look)
        causes = ((ref, each.fault or each.refusal) for ref, each in self._unready.items())
        return [Waiting(ref, cause) for ref, cause in causes if cause]

    def _look(self, ref: ObjectRef, known: _Unready) -> None:
        resource_of, is_first_look = self._client.engine.discovery.require, not known.queries
        query = Query(resource_of(f"{ref.group}/v1", ref.kind), ref.namespace, ref.name)
        for workload in self._read(query, known):
            if is_going(workload):
                return
            selector = selector_of(dig(workload, "spec", "selector")).text
            pods = self._read(Query(resource_of("v1", "Pod"), ref.namespace, selector=selector), known)
            known.next_look = time.monotonic() + len(pods) / _PODS_A_SECOND
            pods = [each for each in pods if pod_faults.is_down(each, workload)]
            faults = {pod["metadata"]["uid"]: why for pod in pods if (why := pod_faults.fault_of(pod))}
            if faults:
                known.pod, known.fault = next(iter(faults.items()))
            elif all(pod["metadata"]["uid"] != known.pod for pod in pods):
                known.fault = ""  # else it is only between two crashes, or two attempts to pull
            self._find_refusal(workload, known, is_first_look=is_first_look)

    def _find_refusal(self, workload: Obj, known: _Unready, *, is_first_look: bool) -> None:
        """Only a Deployment's status tells of a refused create. The other controllers record an Event."""
        metadata, now, engine = workload["metadata"], time.monotonic(), self._client.engine
        if not pod_faults.lacks_pods(workload):
            known.refusal = pod_faults.refusal_in_status(workload)
            return
        if known.version != metadata["resourceVersion"]:  # the Event may come after the status
            known.version, known.events_due = metadata["resourceVersion"], now + PATIENCE
        if is_first_look or now >= known.events_due:
            query = pod_faults.query_for_refusals(metadata["uid"])
            with engine.refusals.asking(EVENTS, metadata["namespace"]) as may_ask:
                if may_ask:
                    events = engine.api.request("GET", EVENTS.path(metadata["namespace"]), query)["items"]
                    known.refusal = pod_faults.refusal_in_events(events)
            if known.refusal or now >= known.events_due:
                known.events_due = inf
        if known.events_due < inf:
            self._come_back_at(known.events_due)

    def _read(self, query: Query, known: _Unready) -> list[Obj]:
        with self._client.engine.refusals.asking(query.resource, query.namespace) as may_ask:
            if may_ask:
                known.queries |= {query}
                found: list[Obj] = orjson.loads(self._reads.read(self._client.ref, query).objects)
                return found
        return []

    def _come_back_at(self, moment: float) -> None:
        seconds = max(moment - time.monotonic(), 0.05)
        self.revisit = min(seconds, self.revisit or seconds)
