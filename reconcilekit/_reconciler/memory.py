"""Recognising, at the cost of serialising it once, a call that has been answered before."""

import hashlib
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import quick_snapshot, snapshot
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.outline import content_hash
from reconcilekit._ownership.verdict import proves_settled
from reconcilekit._plan.result import Result
from reconcilekit._watch.store import Entry, Store
from reconcilekit._watch.subscription import MAX_SETS


@dataclass(slots=True)
class _Answer:
    arguments: Hashable
    fingerprint: bytes
    set_id: str
    cache_versions: tuple[tuple[Store, int | None], ...]
    result: Result
    quick: bytes | None = None  # the quick snapshot's digest, of the last input that had the fingerprint


class QuietSets:
    """The last settled result of each set. It holds while the input and the set's cache entries stay the same."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[Hashable, _Answer] = {}

    def recall(self, key: Hashable, arguments: Hashable, objects: list[Any]) -> Result | None:
        answer = self._answers.get(key)
        if answer is None or answer.arguments != arguments:
            return None
        for store, version in answer.cache_versions:
            if not store.is_current() or store.version(answer.set_id) != version:
                self._answers.pop(key, None)
                return None
        quick = _digest(quick_snapshot(objects))
        if quick is None or quick != answer.quick:
            if fingerprint(objects) != answer.fingerprint:
                return None
            answer.quick = quick
        return answer.result

    def remember(
        self,
        key: Hashable,
        arguments: Hashable,
        objects: list[Any],
        set_id: str,
        cache_versions: Mapping[Store, int | None],
        result: Result,
    ) -> None:
        digest = fingerprint(objects)
        with self._lock:
            self._answers.pop(key, None)
            if digest and cache_versions:
                self._answers[key] = _Answer(arguments, digest, set_id, tuple(cache_versions.items()), result)
            if len(self._answers) > MAX_SETS:
                self._answers = dict(list(self._answers.items())[MAX_SETS // 10 :])

    def retain(self, set_ids: set[str]) -> None:
        with self._lock:
            self._answers = {
                key: answer for key, answer in list(self._answers.items()) if answer.set_id in set_ids
            }

    def forget(self, key: Hashable) -> None:
        self._answers.pop(key, None)


def fingerprint(objects: list[Any]) -> bytes | None:
    """Equal objects that share their parts differently may differ in it. That costs one plan, from the cache."""
    return _digest(snapshot(objects))


def _digest(content: bytes | None) -> bytes | None:
    return content and hashlib.sha256(content).digest()


# Remembering that an object is settled, so that it is not walked or asked about again.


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
