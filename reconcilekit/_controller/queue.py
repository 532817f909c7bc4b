"""A work queue: each key at most once, and never with two workers."""

import heapq
import itertools
import threading
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

from reconcilekit._telemetry import measure

_Key = TypeVar("_Key", bound=Hashable)


class WorkQueue(Generic[_Key]):
    """Keys come out in the order in which they fell due. One added while it is worked on comes out again."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._changed = threading.Condition()
        self._due: dict[_Key, float] = {}
        self._heap: list[tuple[float, int, _Key]] = []  # entries that `_due` does not confirm are void
        self._order = itertools.count()
        self._busy: set[_Key] = set()
        self._closed = False

    def add(self, key: _Key, delay: float = 0) -> None:
        """Of two times for one key, the earlier holds."""
        due = time.monotonic() + delay
        with self._changed:
            if due < self._due.get(key, float("inf")):
                self._due[key] = due
                self._push(key)

    def discard(self, key: _Key) -> None:
        with self._changed:
            self._due.pop(key, None)

    def take(self) -> _Key | None:
        """Wait for a key, which the caller must hand to `done`. None once closed."""
        with self._changed:
            while not self._closed:
                if not self._heap:
                    self._changed.wait()
                    continue
                due, _, key = self._heap[0]
                if self._due.get(key) != due or key in self._busy:
                    heapq.heappop(self._heap)
                elif (late := time.monotonic() - due) < 0:
                    self._changed.wait(min(-late, threading.TIMEOUT_MAX))
                else:
                    del self._due[key]
                    self._busy.add(key)
                    self._changed.notify()  # another worker must now wait for the next key
                    measure("queue_wait_seconds", late, kind=self._kind)
                    return key
        return None

    def done(self, key: _Key) -> None:
        with self._changed:
            self._busy.discard(key)
            if key in self._due:
                self._push(key)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _push(self, key: _Key) -> None:
        if len(self._heap) > 2 * len(self._due) + 64:
            self._heap = sorted((due, next(self._order), other) for other, due in self._due.items())
        else:
            heapq.heappush(self._heap, (self._due[key], next(self._order), key))
        self._changed.notify()
