"""One run of the doctor: watch, remember within a fixed amount of memory, then judge."""

import contextlib
import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self, TypeVar

import orjson
from cachetools import LRUCache

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.wire import Resource
from reconcilekit._auth.credentials import Credentials
from reconcilekit._doctor import runaways as multiplying
from reconcilekit._doctor.findings import Finding, Moment, Report
from reconcilekit._doctor.history import RESTLESS_KINDS, History
from reconcilekit._doctor.lookups import NAMESPACES, REPLICA_SETS, Lookups, read_counts, unseen_write_notes
from reconcilekit._doctor.runaways import LEAST_CHILDREN, Demand, Family, family_key, owner_of
from reconcilekit._doctor.survey import CONNECTIONS, Survey
from reconcilekit._objects.errors import ApiError, InputError
from reconcilekit._objects.identity import ObjectRef, check_name, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip, inert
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


_MOST_OWNERS_READ = 500


class Examination:
    """It watches from the start of a `with` block until `report`. With no namespace, the whole cluster."""

    def __init__(
        self,
        credentials: Credentials,
        namespace: str = "",
        *,
        connections: int = CONNECTIONS,
        memory: int = MEMORY,
    ) -> None:
        if namespace:
            check_name("namespace", namespace)
        self._credentials, self._namespace, self._connections = credentials, namespace, connections
        self._seen = Observations(memory)
        self._changes: Counter[Resource] = Counter()
        self._notes: list[str] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._api = stack.enter_context(contextlib.closing(Api(self._credentials)))
            discovery = Discovery(self._api)
            self._resources = [resource for resource in discovery.preferred() if self._is_watched(resource)]
            self._require_namespace()
            self._lookups = Lookups(self._api, discovery)
            survey = Survey(self._api, self._resources, self._namespace, self._take, self._connections)
            self._survey = stack.enter_context(survey)
            survey.start()
            self._began = time.monotonic()
            self._counts = None if self._namespace else read_counts(self._api)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @property
    def progress(self) -> str:
        return f"{self._survey.kinds} kinds, {self._survey.events} changes"

    def report(self, *, catch_up: bool = True, say: Callable[[str], None] = lambda _: None) -> Report:
        window = multiplying.Window(self._began, time.monotonic())
        seconds = window.ended - window.began
        counts = None if self._counts is None else read_counts(self._api)
        say("catching up")
        self._survey.finish(catch_up=catch_up)
        findings = self._seen.findings()
        if (total_failure := self._survey.total_failure()) and not (findings or self._seen.large_families()):
            raise total_failure
        say("reading owners")
        runaways = list(self._runaways(window))
        if total_failure and not (findings or runaways):
            raise total_failure
        findings = sorted([*runaways, *findings], key=lambda finding: finding.rank)
        notes = [*self._survey.notes(), *self._lookups.notes.values(), *self._notes]
        if not self._namespace:
            watched = [r for r in self._resources if self._survey.saw_all_of(r.group, r.kind)]
            notes += unseen_write_notes(self._counts, counts, {r: self._changes[r] for r in watched}, seconds)
        if self._seen.forgotten:
            notes.append("More objects changed than fit in memory, so slow loops may have been missed")
        if len(findings) > MOST_FINDINGS:
            notes.append(f"Only the first {MOST_FINDINGS} findings are shown")
        kinds, events = self._survey.kinds, self._survey.events
        return Report(self._namespace, seconds, kinds, events, tuple(findings[:MOST_FINDINGS]), tuple(notes))

    def _is_watched(self, resource: Resource) -> bool:
        is_in_scope = resource.namespaced or not self._namespace
        return resource.watchable and is_in_scope and (resource.group, resource.kind) not in RESTLESS_KINDS

    def _require_namespace(self) -> None:
        """A misspelt namespace would look healthy."""
        ref = ObjectRef("", "Namespace", "", self._namespace)
        with contextlib.suppress(ApiError):
            if self._namespace and self._api.get(NAMESPACES, ref) is None:
                raise InputError(inert(f"namespace: the cluster has no {clip(self._namespace, 100)!r}"))

    def _take(self, resource: Resource, event: WatchEvent, moment: Moment) -> None:
        self._changes[resource] += event.type != "ADDED"
        try:
            self._seen.take(resource, event, moment)
        except (orjson.JSONEncodeError, RecursionError):
            note = f"Skipped {resource.kind} objects that are nested too deeply to compare"
            self._notes += [] if note in self._notes else [note]

    def _runaways(self, window: multiplying.Window) -> Iterator[Finding]:
        families = [(f, self._seen.demand_of(str(f.owner.get("uid")))) for f in self._seen.large_families()]
        suspects = [pair for pair in families if not multiplying.is_explained(*pair)]
        if len(suspects) > _MOST_OWNERS_READ:
            self._notes.append(f"Only the {_MOST_OWNERS_READ} owners with the most new children were read")
        known: set[ObjectRef] = set()
        for family, demand in suspects[:_MOST_OWNERS_READ]:
            child = orjson.loads(family.newest)
            ref, owner = self._lookups.owner(family.owner, child["metadata"].get("namespace", ""))
            owner = owner or self._seen.last_seen(str(family.owner.get("uid")))
            was_watched = self._survey.saw_all_of(*ref[:2]) and bool(
                demand.changes or not self._seen.forgotten
            )
            if found := multiplying.judge(family, ref, owner, demand, was_watched=was_watched, window=window):
                known.add(ref)
                yield replace(found, webhooks=self._lookups.webhooks_for(family.resource, child))
        for found, child in self._lookups.stalled_runaways(self._namespace, known):
            yield replace(found, webhooks=self._lookups.webhooks_for(REPLICA_SETS, child))
