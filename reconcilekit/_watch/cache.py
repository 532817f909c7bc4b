"""One watch for each kind in use, as wide as RBAC and the caller allow."""

import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from reconcilekit._api.client import Api
from reconcilekit._api.wire import Resource
from reconcilekit._kinds.table import Kinds
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.selectors import Selector
from reconcilekit._sets.marks import MANAGER_LABEL, manager_mark
from reconcilekit._telemetry import log
from reconcilekit._watch.store import Entry, Store
from reconcilekit._watch.subscription import Subscribers

Watched = tuple[Resource, str]  # a kind in a namespace, or in "" for all of them

IDLE_TIMEOUT = 900.0
_ASK_AGAIN_AFTER = 300.0


class CacheLimits(NamedTuple):
    enabled: bool
    namespaces: Collection[str] | None
    selector: Selector


class Cache:
    def __init__(
        self, api: Api, manager: str, kinds: Kinds, subscribers: Subscribers, limits: CacheLimits
    ) -> None:
        self._api, self._manager, self._kinds, self._subscribers = api, manager, kinds, subscribers
        self._enabled, self._namespaces, self.selector = limits
        self._ours = Selector({MANAGER_LABEL: manager_mark(manager)}) & self.selector
        self._lock = threading.Condition()
        self._stores: dict[Watched, Store] = {}
        self._refused: dict[Watched, float] = {}
        self._reported: set[Resource] = set()
        self._janitor: threading.Thread | None = None

    def current(self, scopes: Iterable[Watched]) -> dict[Watched, Store]:
        """The stores that can be trusted now, started if need be. Other scopes must be read directly."""
        found: dict[Watched, Store] = {}
        waiting = list(scopes)
        # A second round for the namespaces of a kind that may not be watched across the cluster.
        for _ in range(2):
            started = {scope: store for scope in waiting if (store := self._started(scope))}
            for store in started.values():
                store.await_start()
            found |= {scope: store for scope, store in started.items() if store.is_current()}
            with self._lock:
                self._sweep()
            waiting = [scope for scope, store in started.items() if store.ended]
        return found

    def running(self, scope: Watched) -> Store | None:
        """The store that must hear of a write, current or not."""
        return self._stores.get((scope[0], "")) or self._stores.get(scope)

    def watches(self, ref: ObjectRef) -> bool:
        """Whether a change to this object would bring a notice."""
        with self._lock:
            stores = list(self._stores.values())
        return any(store.get(ref) is not None and store.is_current() for store in stores)

    def members(self, set_id: str) -> set[ObjectRef]:
        """All that it has seen with a set's label, current or not."""
        with self._lock:
            return {ref for store in self._stores.values() for ref in store.members(set_id)}

    def set_ids(self) -> set[str]:
        """The sets of which it holds anything."""
        with self._lock:
            return {set_id for store in self._stores.values() for set_id in store.set_ids()}

    @contextmanager
    def writing(self, scope: Watched, ref: ObjectRef) -> Iterator[Store | None]:
        """Write inside this block, and tell the store of the reply before it ends."""
        store = self.running(scope)
        with store.writing(ref) if store else nullcontext():
            yield store

    def close(self) -> None:
        with self._lock:
            self._enabled = False
            stores, self._stores, janitor = list(self._stores.values()), {}, self._janitor
            self._lock.notify_all()
        for store in stores:
            store.stop()
        for store in stores:
            store.join()
        if janitor is not None:
            janitor.join(1)

    def _started(self, scope: Watched) -> Store | None:
        resource, namespace = scope
        if not self._enabled or not resource.watchable:
            return None
        if namespace and self._namespaces is not None and namespace not in self._namespaces:
            return None
        with self._lock:
            if (store := self.running(scope)) is not None or not self._enabled:
                return store
            is_narrow = self._namespaces is not None or any(kind == resource for kind, _ in self._stores)
            for candidate in [scope] if is_narrow else [(resource, ""), scope]:
                if candidate not in self._refused:
                    return self._start(*candidate)
            if resource not in self._reported:
                self._reported.add(resource)
                advice = "reading it directly on every reconcile; grant list and watch to stop that"
                log("warning", "cache.not_allowed", kind=resource.kind, namespace=namespace, advice=advice)
        return None

    def _start(self, resource: Resource, namespace: str) -> Store:
        kind_info = self._kinds.of(resource.group, resource.kind)
        store = self._stores[resource, namespace] = Store(
            self._api,
            resource,
            namespace,
            self._ours,
            lambda live: Entry(live, self._manager, kind_info, resource),
            self._subscribers.notify,
        )
        log("debug", "cache.started", kind=resource.kind, namespace=namespace)
        if self._janitor is None:
            self._janitor = threading.Thread(target=self._tidy, name="reconcilekit-cache", daemon=True)
            self._janitor.start()
        return store

    def _sweep(self) -> None:
        now = time.monotonic()
        self._refused = {scope: until for scope, until in self._refused.items() if until > now}
        for scope, store in list(self._stores.items()):
            if store.ended:
                del self._stores[scope]
                # A kind that was removed may be back at any moment, and discovery stands in the way until then.
                if store.failure and getattr(store.failure, "status", None) != 404:
                    self._refused[scope] = now + _ASK_AGAIN_AFTER
            elif now - store.last_used > IDLE_TIMEOUT and not self._subscribers:
                del self._stores[scope]
                store.stop()
                log("debug", "cache.stopped", kind=store.resource.kind, namespace=store.namespace)

    def _tidy(self) -> None:
        with self._lock:
            while self._stores:
                self._lock.wait(IDLE_TIMEOUT / 10)
                self._sweep()
            self._janitor = None
