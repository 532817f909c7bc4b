"""All that was seen, within a fixed amount of memory. What changed longest ago is forgotten first."""

import heapq
from collections.abc import Callable
from typing import Any, TypeVar

from cachetools import LRUCache

from reconcilekit._api.resource import Resource
from reconcilekit._doctor.families import LEAST_CHILDREN, Demand, Family, family_key, owner_of
from reconcilekit._doctor.findings import Finding, Moment
from reconcilekit._doctor.history import History
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._watch.machine import WatchEvent

MEMORY = 96 * 2**20
MOST_FINDINGS = 100
_BYTES_PER_DEMAND = 512
_V = TypeVar("_V")


class _Store(LRUCache[Any, _V]):
    def __init__(self, size: int, size_of: Callable[[_V], int], on_evict: Callable[[_V], None]) -> None:
        super().__init__(size, lambda value: min(size_of(value), size))
        self._on_evict = on_evict

    def popitem(self) -> tuple[Any, _V]:
        key, value = super().popitem()
        self._on_evict(value)
        return key, value


class Observations:
    """Not thread-safe."""

    def __init__(self, memory: int = MEMORY) -> None:
        self.forgotten = 0
        self._closed: list[Finding] = []
        self._histories = _Store[History](memory * 2 // 3, lambda history: history.size, self._evict)
        self._families = _Store[Family](memory // 6, lambda family: family.size, self._count_forgotten)
        self._demands = _Store[Demand](memory // 6, lambda _: _BYTES_PER_DEMAND, self._count_forgotten)

    def take(self, resource: Resource, event: WatchEvent, moment: Moment) -> None:
        obj: Obj = event.object | {"apiVersion": resource.api_version, "kind": resource.kind}
        uid = obj["metadata"].get("uid") or ref_of(obj)
        history = self._histories.pop(uid, None)
        is_going = event.type == "DELETED" or "deletionTimestamp" in obj["metadata"]
        if owner := owner_of(obj):
            has_gone = is_going and not (history and history.is_going)
            if event.type == "ADDED" or has_gone:
                self._count_child(resource, obj, owner, None if has_gone else moment)
        if event.type == "DELETED":
            self._close(history)
            return
        if history is None:
            history = History(ref_of(obj), obj)
        else:
            history.add(obj, moment)
        self._histories[uid] = history
        if resource.kind != "Pod":
            self._demands.setdefault(uid, Demand()).add(obj)

    def findings(self) -> list[Finding]:
        """The findings about single objects. Families are judged later, once their owners have been read."""
        return [*self._closed, *filter(None, (history.finding() for history in self._histories.values()))]

    def large_families(self) -> list[Family]:
        families = [family for family in self._families.values() if family.created.count >= LEAST_CHILDREN]
        return sorted(families, key=lambda family: -family.created.count)

    def demand_of(self, uid: str) -> Demand:
        return self._demands.get(uid) or Demand()

    def last_seen(self, uid: str) -> Obj | None:
        history = self._histories.get(uid)
        return history.latest if history else None

    def _count_child(self, resource: Resource, child: Obj, owner: Obj, born: Moment | None) -> None:
        key = family_key(child, owner)
        family = self._families.pop(key, None) or Family(owner, resource)
        if born:
            family.add(child, born)
        else:
            family.deleted += 1
        self._families[key] = family

    def _count_forgotten(self, _: object) -> None:
        self.forgotten += 1

    def _evict(self, history: History) -> None:
        self.forgotten += 1
        self._close(history)

    def _close(self, history: History | None) -> None:
        if history and (finding := history.finding()):
            self._closed = heapq.nsmallest(MOST_FINDINGS + 1, [*self._closed, finding], key=lambda f: f.rank)
