"""All that a Reconciler remembers between calls. None of it is needed to be right: a restart only costs reads."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from cachetools import LRUCache

from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import quick_snapshot, snapshot
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.verdict import content_hash, proves_settled
from reconcilekit._reconciler.results import Executed
from reconcilekit._sets.marks import ObjectSet
from reconcilekit._watch.store import Entry, Store

MAX_SETS = 50_000
_FIRST_CLEAN_UP = 256


class Witness(Protocol):
    """A store, or a part of one."""

    def is_current(self) -> bool: ...

    def version(self, set_id: str) -> int | None: ...


# The stores that watch all that a plan rests on, each with the set's version in it. While those stay, so does the plan.
Proof = Mapping[Witness, int | None]


def both(one: Proof | None, other: Proof | None) -> Proof | None:
    """The proof of what rests on two things. There is none if either lacks one."""
    return None if one is None or other is None else {**one, **other}


@dataclass(slots=True)
class Hold:
    """The breaker's hold on an offender, which doubles each time."""

    until: float = 0.0
    count: int = 0
    is_reported: bool = False


@dataclass(slots=True)
class Streak:
    """The passes in a row that have created something in one set."""

    input_version: Hashable
    last: float
    passes: int = 0
    suspect_passes: int = 0
    # Of the last such pass: each child's content, and what the server rewrote in it.
    created: dict[ObjectRef, tuple[bytes, str]] = field(default_factory=dict)
    suspects: dict[ObjectRef, str] = field(default_factory=dict)  # of this pass, with the reason
    has_counted: bool = False
    hold: Hold = field(default_factory=Hold)
    is_held: bool = False


@dataclass(slots=True)
class _Answer:
    request: object
    fingerprint: bytes
    proof: tuple[tuple[Witness, int | None], ...]
    executed: Executed
    quick: bytes | None = None  # a cheaper digest, of the last input that had the fingerprint


@dataclass(slots=True)
class SetMemory:
    set: ObjectSet
    lock: threading.Lock = field(default_factory=threading.Lock)  # held for one pass
    members: frozenset[ObjectRef] = frozenset()  # as of the last prune, to find one that lost its label
    streak: Streak | None = None
    # The input's version. For each field, how many passes in a row wanted something new, and the last intent.
    unstable: tuple[Hashable, dict[tuple[ObjectRef, str], tuple[int, str]]] | None = None
    answer: _Answer | None = None

    def recall(self, request: object, objects: list[Any]) -> Executed | None:
        answer = self.answer
        if answer is None or answer.request != request:
            return None
        for store, version in answer.proof:
            if not store.is_current() or store.version(self.set.id) != version:
                self.answer = None
                return None
        quick = _digest(quick_snapshot(objects))
        if quick is None or quick != answer.quick:
            if _digest(snapshot(objects)) != answer.fingerprint:
                return None
            answer.quick = quick
        return answer.executed

    def remember(self, request: object, objects: list[Any], proof: Proof | None, executed: Executed) -> None:
        self.answer = None
        if proof and executed.is_repeatable and (fingerprint := _digest(snapshot(objects))):
            self.answer = _Answer(request, fingerprint, tuple(proof.items()), executed)


def _digest(content: bytes | None) -> bytes | None:
    return content and hashlib.sha256(content).digest()


class Memory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sets: dict[ObjectSet, SetMemory] = {}
        self._by_id: dict[str, SetMemory] = {}
        self._next_clean_up = _FIRST_CLEAN_UP
        # By UID, the content and intent of the settled objects that their outline cannot prove settled.
        self._settled: LRUCache[str, tuple[bytes, str]] = LRUCache(MAX_SETS)

    def __len__(self) -> int:
        return len(self._by_id)

    def of(self, object_set: ObjectSet) -> SetMemory:
        """A new owner of the same name has the same set ID, and inherits the lock."""
        if (memory := self._sets.get(object_set)) is None:
            with self._lock:
                memory = self._by_id.setdefault(object_set.id, SetMemory(object_set))
                self._sets.pop(memory.set, None)
                memory.set, self._sets[object_set] = object_set, memory
        return memory

    def set_with_id(self, set_id: str) -> ObjectSet | None:
        memory = self._by_id.get(set_id)
        return memory.set if memory else None

    def forget_vanished(self, cached_ids: Callable[[], set[str]]) -> None:
        """Owners are deleted without a word to us. So whenever the sets have doubled, drop those with no member."""
        if len(self._by_id) < self._next_clean_up:
            return
        cached = cached_ids()
        with self._lock:
            for age, (set_id, memory) in enumerate(reversed(list(self._by_id.items()))):
                is_suspect = memory.streak and memory.streak.suspect_passes
                if not memory.lock.locked() and (age >= MAX_SETS or not (set_id in cached or is_suspect)):
                    del self._by_id[set_id], self._sets[memory.set]
            self._next_clean_up = max(2 * len(self._by_id), _FIRST_CLEAN_UP)

    def is_entry_settled(self, intent: Intent, entry: Entry) -> bool:
        if entry.proven == intent.token:
            return True
        if proves_settled(intent, entry.outline):
            entry.proven, entry.sensitive = intent.token, False
            with self._lock:
                self._settled.pop(entry.uid, None)
            return True
        entry.sensitive = True
        return self._recall(entry.uid) == (entry.content, intent.token)

    def is_object_settled(self, intent: Intent, live: Obj) -> bool:
        known = self._recall(live["metadata"].get("uid", ""))
        return known is not None and known == (content_hash(live), intent.token)

    def note_settled(
        self, intent: Intent, live: Obj, store: Store | None, unless: Callable[[], object] = lambda: False
    ) -> None:
        """We have just written `live`, or found nothing to write. `unless` is asked if its outline is no proof."""
        entry = store.remember(live) if store else None
        if (entry is None or not self.is_entry_settled(intent, entry)) and not unless():
            self._note(intent, live, entry)

    def note_created(self, intent: Intent, live: Obj, store: Store | None) -> None:
        """The proof is left to the next plan. Until then, any change to the object counts as drift."""
        if entry := store.remember(live) if store else None:
            entry.sensitive = True
        self._note(intent, live, entry)

    def _note(self, intent: Intent, live: Obj, entry: Entry | None) -> None:
        content = entry.content if entry else content_hash(live)
        with self._lock:
            self._settled[live["metadata"].get("uid", "")] = (content, intent.token)

    def _recall(self, uid: str) -> tuple[bytes, str] | None:
        with self._lock:
            return self._settled.get(uid)
