"""Remembering that an object is settled, so that it is not walked or asked about again."""

import threading

from cachetools import LRUCache

from reconcilekit._objects.paths import Obj
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.outline import content_hash, proves_settled
from reconcilekit._watching.store import Entry, Store


class Verdicts:
    """Most objects are proven by their outline in the cache. This holds the rest, by UID."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._settled: LRUCache[str, tuple[bytes, str]] = LRUCache(50_000)

    def by_entry(self, intent: Intent, entry: Entry) -> bool:
        if entry.proven == intent.token:
            return True
        if proves_settled(intent, entry.outline):
            entry.proven, entry.sensitive = intent.token, False
            return True
        entry.sensitive = True
        return self._recall(entry.uid) == (entry.content, intent.token)

    def by_object(self, intent: Intent, live: Obj) -> bool:
        known = self._recall(live["metadata"].get("uid", ""))
        return known is not None and known == (content_hash(live), intent.token)

    def remember(self, intent: Intent, live: Obj, store: Store | None) -> None:
        """`live` is as settled as it can be: we have just written it, or found nothing to write."""
        entry = store.remember(live) if store else None
        if entry is None or not self.by_entry(intent, entry):
            content = entry.content if entry else content_hash(live)
            with self._lock:
                self._settled[live["metadata"].get("uid", "")] = (content, intent.token)

    def _recall(self, uid: str) -> tuple[bytes, str] | None:
        with self._lock:
            return self._settled.get(uid)
