"""A work queue: each key at most once, never with two workers, and the urgent ones first."""

import heapq
import itertools
import threading
import time
from collections.abc import Hashable
from enum import IntEnum
from typing import Generic, TypeVar

from reconcilekit._telemetry import measure

_Key = TypeVar("_Key", bound=Hashable)
_TURNS_MISSED_AT_MOST = 4


class Urgency(IntEnum):
    """The more urgent go first. Each lesser urgency still gets about one turn in five, so that none starves."""

    EDITED = 0  # a person has just changed the owner
    DRIFTED = 1  # a child, or something that its function read, has changed
    ROUTINE = 2  # a retry, a resync, or the backlog of a restart


class WorkQueue(Generic[_Key]):
    """Keys of one urgency come out in the order in which they fell due. One added while it is worked on comes again."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._changed = threading.Condition()
        self._queued: dict[_Key, tuple[float, Urgency]] = {}
        # A heap for each urgency. Entries that `_queued` does not confirm are void.
        self._heaps: dict[Urgency, list[tuple[float, int, _Key]]] = {urgency: [] for urgency in Urgency}
        self._order = itertools.count()
        self._busy: set[_Key] = set()
        self._turns_missed = dict.fromkeys(Urgency, 0)  # since a key of that urgency was last taken
        self._is_closed = False

    def add(self, key: _Key, delay: float = 0, urgency: Urgency = Urgency.ROUTINE) -> None:
        """Of two times for one key the earlier holds, and of two urgencies the greater."""
        due = time.monotonic() + delay
        with self._changed:
            earlier = self._queued.get(key, (due, urgency))
            merged = (min(due, earlier[0]), min(urgency, earlier[1]))
            if self._queued.get(key) != merged:
                self._queued[key] = merged
                self._push(key)

    def discard(self, key: _Key) -> None:
        with self._changed:
            self._queued.pop(key, None)

    def take(self) -> _Key | None:
        """Wait for a key, which the caller must hand to `done`. None once closed."""
        with self._changed:
            while not self._is_closed:
                now, heads = time.monotonic(), [head for urgency in Urgency if (head := self._head(urgency))]
                if ready := {urgency: (due, key) for due, urgency, key in heads if due <= now}:
                    due, key = ready[self._next_turn(list(ready))]
                    del self._queued[key]
                    self._busy.add(key)
                    self._changed.notify()  # another worker must now wait for the next key
                    measure("queue_wait_seconds", now - due, kind=self._kind)
                    return key
                self._changed.wait(min([due - now for due, _, _ in heads] + [threading.TIMEOUT_MAX]))
        return None

    def done(self, key: _Key) -> None:
        with self._changed:
            self._busy.discard(key)
            if key in self._queued:
                self._push(key)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _next_turn(self, ready: list[Urgency]) -> Urgency:
        overdue = [each for each in ready if self._turns_missed[each] >= _TURNS_MISSED_AT_MOST]
        chosen = min(overdue or ready)
        self._turns_missed = {
            each: missed + 1 if each in ready and each is not chosen else 0
            for each, missed in self._turns_missed.items()
        }
        return chosen

    def _head(self, urgency: Urgency) -> tuple[float, Urgency, _Key] | None:
        heap = self._heaps[urgency]
        while heap:
            due, _, key = heap[0]
            if self._queued.get(key) == (due, urgency) and key not in self._busy:
                return due, urgency, key
            heapq.heappop(heap)
        return None

    def _push(self, key: _Key) -> None:
        due, urgency = self._queued[key]
        heap = self._heaps[urgency]
        if len(heap) > 2 * len(self._queued) + 64:
            heap[:] = sorted(
                (at, next(self._order), k) for k, (at, u) in self._queued.items() if u is urgency
            )
        else:
            heapq.heappush(heap, (due, next(self._order), key))
        if heap[0][0] >= due:  # else a worker wakes for an earlier key, and passes the turn on
            self._changed.notify()
