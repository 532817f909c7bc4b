"""The reads of an operator's functions: cached while a watch vouches for them, and waking the owners that asked.

We remember the query, not its result, so that an object which does not exist yet still wakes its owner. The watch
carries metadata only and starts from now, so objects that nobody reads cost no memory. Our own writes do not wait
for the watch: they outdate the results that they touch at once.
"""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import NamedTuple, Protocol

from reconcilekit._api.client import METADATA, Api
from reconcilekit._api.errors import ignoring, is_missing_object
from reconcilekit._api.wire import Resource
from reconcilekit._api.writes import Written
from reconcilekit._objects.hiding import Source
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.limits import shallow
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import packed
from reconcilekit._objects.selectors import Selector
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.origins import new_origin, origin_of_change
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
    secrets: Source


class _Change(NamedTuple):
    key: _Key
    version: str | None  # None once deleted
    labels: dict[str, str]

    @classmethod
    def to(cls, live: Obj) -> "_Change":
        metadata = live["metadata"]
        return cls(_key_of(live), metadata.get("resourceVersion", ""), metadata.get("labels") or {})


@dataclass(slots=True)
class _Read:
    query: Query
    selector: Selector
    owners: set[ObjectRef] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)  # held while it is fetched
    objects: bytes | None = None  # None once it is out of date
    versions: dict[_Key, str] | None = None  # of the last result
    meanwhile: list[_Change | None] | None = None  # the events during a fetch; None stands for a gap
    was_written: bool = False  # by us, since the last fetch began
    secrets: Source | None = None  # what to hide of the last result, worked out once for all its readers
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
        change = _Change.to(live)
        self._notify((self.resource, self.namespace), change._replace(version=None) if deleted else change)

    def _advance(self) -> None:
        if self._gaps != self._watch.gaps:
            self._gaps = self._watch.gaps
            self._notify((self.resource, self.namespace), None)
        super()._advance()

    def _end(self) -> None:
        if self._watch.has_connected:
            self._notify((self.resource, self.namespace), None)


class Reading(Protocol):
    """What a visit reads through."""

    def read(self, owner: ObjectRef, query: Query, *, afresh: bool = False) -> Answer: ...

    def release(self, owner: ObjectRef, queries: set[Query]) -> None: ...

    def readers_of(self, query: Query, key: _Key) -> set[ObjectRef]: ...


class Reads:
    """`wake` gets the owners whose reads have changed, each with the origin of that change."""

    def __init__(self, engine: Engine, wake: Callable[[Mapping[ObjectRef, int]], object]) -> None:
        self._api, self._wake = engine.api, wake
        self._lock = threading.Lock()
        self._reads: dict[Query, _Read] = {}
        self._lists: dict[Watched, set[Query]] = {}
        self._in_use: Counter[Watched] = Counter()
        self._resources: dict[tuple[str, str], set[Resource]] = {}  # by group and plural, all ever read
        start = partial(_MetadataWatch, engine.api, notify=self._notify)
        self._watches = Informers(
            engine.cache.limits, start, lambda w: (w.resource, w.namespace) in self._in_use
        )
        self._api.write_listeners.append(self._note_write)

    def read(self, owner: ObjectRef, query: Query, *, afresh: bool = False) -> Answer:
        """It registers first, so that no change slips in between. A failed read raises, and never looks empty."""
        watched = (query.resource, query.namespace)
        with self._lock:
            if (read := self._reads.get(query)) is None:
                read = self._reads[query] = _Read(query, Selector(query.selector))
                self._in_use.update({watched, (query.resource, "")})
                resource = query.resource
                self._resources.setdefault((resource.group, resource.plural), set()).add(resource)
                if not query.name:
                    self._lists.setdefault(watched, set()).add(query)
            read.owners.add(owner)
        is_watched = bool(self._watches.current([watched]))
        with holding(read.lock):
            objects = (is_watched and not afresh and read.objects) or self._fetch(read, owner, is_watched)
            if read.secrets is None or read.secrets.objects != objects:
                read.secrets = Source(objects, read.secrets)
            return Answer(objects, read.origin, read.changed_at, is_watched, read.secrets)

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

    def readers_of(self, query: Query, key: _Key) -> set[ObjectRef]:
        """The owners whose functions read an object in which `query` found a change, or would if it existed."""
        with self._lock:
            picking = [
                each
                for each in self._reads_of(query.resource, key)
                if each.query.name or each.query == query or each.versions is None or key in each.versions
            ]
            return {owner for read in picking for owner in read.owners}

    def refresh(self) -> None:
        """Trust no result, and no watch until it has skipped to the present."""
        self._watches.refresh()

    def close(self) -> None:
        with suppress(ValueError):  # closed twice
            self._api.write_listeners.remove(self._note_write)
        self._watches.close()

    def _fetch(self, read: _Read, reader: ObjectRef, is_watched: bool) -> bytes:
        began = time.monotonic()
        with self._lock:
            read.objects, read.meanwhile, read.was_written = None, [], False
        try:
            found = {_key_of(obj): obj for obj in self._request(read.query)}
            for obj in found.values():
                obj["metadata"].pop("managedFields", None)
            objects = packed([shallow(found[key]) for key in sorted(found)])
            versions = {key: obj["metadata"].get("resourceVersion", "") for key, obj in found.items()}
            changed = {key for key, _ in (read.versions or {}).items() ^ versions.items()}
            self._note_origins(read, changed)
            read.fetched_at = began
        except BaseException:
            with self._lock:
                missed, read.meanwhile = read.meanwhile or [], None
                others = read.owners - {reader} if any(map(read.is_changed_by, missed)) else set()
            self._wake(dict.fromkeys(others, new_origin()))
            raise
        with self._lock:
            news = changed if read.versions is not None else set()
            missed, read.versions, read.meanwhile = read.meanwhile or [], versions, None
            # The event of a change that this fetch has seen will look like no change, so tell the others now.
            woken = dict.fromkeys(read.owners - {reader}, read.origin) if news else {}
            late = [change for change in missed if read.is_changed_by(change)]
            for change in late:
                woken |= dict.fromkeys(read.owners, _origin_of(read, change))
            read.objects = objects if is_watched and not (late or read.was_written) else None
        self._wake(woken)
        for key in news:  # other queries may pick the same objects, and the watch may be down
            change = _Change.to(found[key]) if key in found else _Change(key, None, {})
            self._notify((read.query.resource, key[0]), change, but=read)
        return objects

    def _request(self, query: Query) -> list[Obj]:
        resource, namespace, name, selector = query
        if not name:
            return self._api.list(resource, namespace, selector)
        with ignoring(is_missing_object):  # a 404 for the kind, or from a proxy, says nothing of the object
            return [self._api.request("GET", resource.path(namespace, name))]
        return []

    def _note_origins(self, read: _Read, changed: Iterable[_Key]) -> None:
        for key in changed:
            read.origin = max(read.origin, _origin_of(read, _Change(key, None, {})))
            read.changed_at = time.monotonic()

    def _note_write(self, written: Written) -> None:
        key = (written.namespace, written.name)
        for resource in tuple(self._resources.get((written.group, written.plural), ())):
            if written.live is not None:
                self._notify((resource, written.namespace), _Change.to(written.live))
                continue
            # What became of the object is unknown. A failed write wakes nobody, or its retry would not back off.
            with self._lock:
                for read in self._reads_of(resource, key):
                    read.objects, read.was_written = None, True
            if written.has_succeeded:
                self._notify((resource, written.namespace), _Change(key, None, {}))

    def _reads_of(self, resource: Resource, key: _Key) -> list[_Read]:
        """Those that could pick this object."""
        lists = (self._lists.get((resource, each), ()) for each in {"", key[0]})
        return list(filter(None, map(self._reads.get, [Query(resource, *key), *itertools.chain(*lists)])))

    def _notify(self, watched: Watched, change: _Change | None, but: _Read | None = None) -> None:
        """A `change` of None is a gap in the watch, in which anything may have changed."""
        resource, namespace = watched
        woken: dict[ObjectRef, int] = {}
        with self._lock:
            if change is None:
                reads = [
                    read
                    for query, read in self._reads.items()
                    if query.resource == resource and namespace in ("", query.namespace)
                ]
            else:
                reads = [read for read in self._reads_of(resource, change.key) if read is not but]
            for read in reads:
                if read.meanwhile is not None:
                    read.meanwhile.append(change)
                elif read.is_changed_by(change):
                    read.objects = None
                    woken |= dict.fromkeys(read.owners, _origin_of(read, change))
        if woken:
            self._wake(woken)


def _key_of(live: Obj) -> _Key:
    return live["metadata"].get("namespace") or "", live["metadata"]["name"]


def _origin_of(read: _Read, change: _Change | None) -> int:
    if change is None:
        return new_origin()
    resource = read.query.resource
    ref = ObjectRef(resource.group, resource.kind, *change.key)
    return origin_of_change(ref, read.fetched_at or time.monotonic())
