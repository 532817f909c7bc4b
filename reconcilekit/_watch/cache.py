"""The cache of our own objects: a store for each kind in use."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from reconcilekit._api.client import Api
from reconcilekit._api.wire import Resource
from reconcilekit._kinds.table import Kinds
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.selectors import Selector
from reconcilekit._sets.lifetimes import STATEFUL_SET
from reconcilekit._sets.marks import MANAGER_LABEL, manager_mark
from reconcilekit._watch.claims import CLAIMS, ClaimStore
from reconcilekit._watch.informers import CacheLimits, Informers, Watched
from reconcilekit._watch.store import Entry, Store
from reconcilekit._watch.subscription import Subscribers

IDLE_TIMEOUT = 900.0


class Cache(Informers[Store]):
    def __init__(
        self, api: Api, manager: str, kinds: Kinds, subscribers: Subscribers, limits: CacheLimits
    ) -> None:
        super().__init__(limits, self._new_store, self._is_in_use)
        self._api, self._manager, self._kinds, self._subscribers = api, manager, kinds, subscribers
        self.limits, self.selector = limits, limits.selector
        self._ours = Selector({MANAGER_LABEL: manager_mark(manager)}) & self.selector
        self.claims = Informers(limits, partial(ClaimStore, api, subscribers.notify), self._is_in_use)
        self._closed = threading.Event()
        self._janitor: threading.Thread | None = None

    def watches(self, ref: ObjectRef) -> bool:
        """Whether a change to this object would bring a notice."""
        if ref[:2] == STATEFUL_SET and self.claims.is_refused((CLAIMS, ref.namespace)):
            return False  # it may be waiting for its claims
        return any(store.get(ref) is not None and store.is_current() for store in self.all())

    def members(self, set_id: str) -> dict[ObjectRef, Entry]:
        """All that it has seen with a set's label, current or not."""
        return {ref: entry for store in self.all() for ref, entry in store.members(set_id).items()}

    def set_ids(self) -> set[str]:
        """The sets of which it holds anything."""
        return {set_id for store in self.all() for set_id in store.set_ids()}

    @contextmanager
    def writing(self, watched: Watched, ref: ObjectRef) -> Iterator[Store | None]:
        """Write inside this block, and tell the store of the reply before it ends."""
        store = self.running(watched)
        with store.writing(ref) if store else nullcontext():
            yield store

    def refresh(self) -> None:
        super().refresh()
        self.claims.refresh()

    def close(self) -> None:
        self._closed.set()
        self.claims.close()
        super().close()
        if (janitor := self._janitor) is not None:
            janitor.join(1)

    def _new_store(self, resource: Resource, namespace: str) -> Store:
        kind_info = self._kinds.of(resource.group, resource.kind)
        if self._janitor is None:
            self._janitor = threading.Thread(target=self._tidy, name="reconcilekit-cache", daemon=True)
            self._janitor.start()
        make_entry = partial(Entry, manager=self._manager, kind_info=kind_info, resource=resource)
        return Store(self._api, resource, namespace, self._ours, make_entry, self._subscribers.notify)

    def _is_in_use(self, store: Store | ClaimStore) -> bool:
        return bool(self._subscribers) or time.monotonic() - store.last_used <= IDLE_TIMEOUT

    def _tidy(self) -> None:
        while not self._closed.wait(IDLE_TIMEOUT / 10):
            self.sweep()
            self.claims.sweep()
            with self._lock:
                if not (self._running or self.claims.all()):
                    self._janitor = None
                    return
