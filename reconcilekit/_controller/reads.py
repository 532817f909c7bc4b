"""The reads of an operator's functions: cached while a watch vouches for them, and waking the owners that asked.

We remember the query, not its result, so that an object which does not exist yet still wakes its owner. The watch
carries metadata only and starts from now, so objects that nobody reads cost no memory.
"""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import NamedTuple

from reconcilekit._api.client import METADATA, Api
from reconcilekit._api.errors import is_missing_object
from reconcilekit._api.wire import Resource
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.limits import shallow
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import packed
from reconcilekit._objects.selectors import Selector
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.origins import origin_of_change
from reconcilekit._waiting import holding
from reconcilekit._watch.informers import Informer, Informers, Watched
from reconcilekit._watch.machine import WatchFromNow

_Key = tuple[str, str]  # a namespace and a name


class Query(NamedTuple):
    """One object by its name, or without a name all that a selector picks."""

    resource: Resource
    namespace: str
    name: str = ""
    selector: str = ""


class Answer(NamedTuple):
    objects: bytes  # a JSON list, so that each reader gets a copy of its own
    origin: int
    changed_at: float
    is_watched: bool


class _Change(NamedTuple):
    key: _Key
    version: str | None  # None once deleted
    labels: dict[str, str]


@dataclass(slots=True)
class _Read:
    query: Query
    selector: Selector
    owners: set[ObjectRef] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)  # held while it is fetched
    objects: bytes | None = None  # None once it is out of date
    versions: dict[_Key, str] | None = None  # of the last result
    meanwhile: list[_Change | None] | None = None  # the events during a fetch; None stands for a gap
    origin: int = 0
    fetched_at: float = 0.0
    changed_at: float = 0.0

    def is_changed_by(self, change: _Change | None) -> bool:
        """The last result says whether the object was picked before, and its labels whether it is now."""
        if change is None or self.versions is None:
            return self.versions is not None
        is_picked = change.version is not None and self.selector.matches(change.labels)
        return self.versions.get(change.key) != (change.version if is_picked else None)


class _MetadataWatch(Informer):
    def __init__(
        self, api: Api, resource: Resource, namespace: str, notify: Callable[[Watched, _Change | None], None]
    ) -> None:
        super().__init__(resource, namespace)
        self._notify, self._gaps = notify, 0
        self._watch = WatchFromNow(
            api, resource, namespace, accept=METADATA, patience=inf, on_progress=self._advance
        )
        self._start(self._watch, self._watch.follow())

    def _take(self, deleted: bool, live: Obj) -> None:
        metadata = live["metadata"]
        version = None if deleted else metadata["resourceVersion"]
        change = _Change(
            (metadata.get("namespace") or "", metadata["name"]), version, metadata.get("labels") or {}
        )
        self._notify((self.resource, self.namespace), change)

    def _advance(self) -> None:
        if self._gaps != self._watch.gaps:
            self._gaps = self._watch.gaps
            self._notify((self.resource, self.namespace), None)
        with self._lock:
            self._lock.notify_all()

    def _end(self) -> None:
        if self._watch.has_connected:
            self._notify((self.resource, self.namespace), None)


class Reads:
    def __init__(self, engine: Engine, wake: Callable[[ObjectRef], object]) -> None:
        self._api, self._wake = engine.api, wake
        self._lock = threading.Lock()
        self._reads: dict[Query, _Read] = {}
        self._lists: dict[Watched, set[Query]] = {}
        self._in_use: Counter[Watched] = Counter()
        start = partial(_MetadataWatch, engine.api, notify=self._notify)
        self._watches = Informers(
            engine.cache.limits, start, lambda w: (w.resource, w.namespace) in self._in_use
        )

    def read(self, owner: ObjectRef, query: Query) -> Answer:
        """It registers first, so that no change slips in between. A failed read raises, and never looks empty."""
        watched = (query.resource, query.namespace)
        with self._lock:
            if (read := self._reads.get(query)) is None:
                read = self._reads[query] = _Read(query, Selector(query.selector))
                self._in_use.update({watched, (query.resource, "")})
                if not query.name:
                    self._lists.setdefault(watched, set()).add(query)
            read.owners.add(owner)
        is_watched = bool(self._watches.current([watched]))
        with holding(read.lock):
            objects = (is_watched and read.objects) or self._fetch(read, is_watched)
            return Answer(objects, read.origin, read.changed_at, is_watched)

    def release(self, owner: ObjectRef, queries: set[Query]) -> None:
        with self._lock:
            kinds_in_use = len(self._in_use)
            for query in queries & self._reads.keys():
                self._reads[query].owners.discard(owner)
                if not self._reads[query].owners:
                    del self._reads[query]
                    watched = (query.resource, query.namespace)
                    self._lists.get(watched, set()).discard(query)
                    for each in {watched, (query.resource, "")}:
                        self._in_use[each] -= 1
                        if not self._in_use[each]:
                            del self._in_use[each]
                            self._lists.pop(each, None)
            is_fewer = len(self._in_use) < kinds_in_use
        if is_fewer:
            self._watches.sweep()

    def close(self) -> None:
        self._watches.close()

    def _fetch(self, read: _Read, is_watched: bool) -> bytes:
        began = time.monotonic()
        with self._lock:
            read.objects, read.meanwhile = None, []
        try:
            found = {
                (o["metadata"].get("namespace") or "", o["metadata"]["name"]): o
                for o in self._request(read.query)
            }
            for obj in found.values():
                obj["metadata"].pop("managedFields", None)
            objects = packed([shallow(found[key]) for key in sorted(found)])
            versions = {key: obj["metadata"].get("resourceVersion", "") for key, obj in found.items()}
            self._note_changes(read, versions)
            read.fetched_at = began
        except BaseException:
            read.meanwhile = None
            raise
        with self._lock:
            read.versions = versions
            is_outdated = any(map(read.is_changed_by, read.meanwhile or ()))
            read.objects, read.meanwhile = objects if is_watched and not is_outdated else None, None
            owners = list(read.owners) if is_outdated else []
        for owner in owners:
            self._wake(owner)
        return objects

    def _request(self, query: Query) -> list[Obj]:
        resource, namespace, name, selector = query
        if not name:
            return self._api.list(resource, namespace, selector)
        try:
            return [self._api.request("GET", resource.path(namespace, name))]
        except ApiError as error:
            if not is_missing_object(
                error
            ):  # a 404 for the kind, or from a proxy, says nothing of the object
                raise
        return []

    def _note_changes(self, read: _Read, versions: dict[_Key, str]) -> None:
        resource, since = read.query.resource, read.fetched_at or time.monotonic()
        changed = {key for key, _ in (read.versions or {}).items() ^ versions.items()}
        for key in changed:
            origin = origin_of_change(ObjectRef(resource.group, resource.kind, *key), since)
            read.origin, read.changed_at = max(read.origin, origin), time.monotonic()

    def _notify(self, watched: Watched, change: _Change | None) -> None:
        resource, namespace = watched
        owners: set[ObjectRef] = set()
        with self._lock:
            if change is None:
                queries = [
                    q for q in self._reads if q.resource == resource and namespace in ("", q.namespace)
                ]
            else:
                lists = (self._lists.get((resource, each), ()) for each in {"", change.key[0]})
                queries = [Query(resource, *change.key), *itertools.chain(*lists)]
            for read in filter(None, map(self._reads.get, queries)):
                if read.meanwhile is not None:
                    read.meanwhile.append(change)
                if read.is_changed_by(change) and read.meanwhile is None:
                    read.objects = None
                    owners |= read.owners
        for owner in owners:
            self._wake(owner)
