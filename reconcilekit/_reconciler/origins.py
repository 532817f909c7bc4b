"""Telling a change that someone made from an echo of our own write.

Each change from outside gets a number, its origin. A visit has the latest origin among its inputs, and hands it on
to what it writes. So in a circle of reads and writes the origin stays the same, however many owners it passes through.
"""

import itertools
import threading
import time

from cachetools import LRUCache

from reconcilekit._objects.identity import ObjectRef

_ECHO_SECONDS = 1.0  # a controller answers our write with a status, which is no new input either

_numbers = itertools.count(1)
_lock = threading.Lock()
# For the whole process, because a circle may pass through several Reconcilers.
_writes: LRUCache[ObjectRef, tuple[int, float]] = LRUCache(4096)


def new_origin() -> int:
    return next(_numbers)


def note_write(ref: ObjectRef, origin: int) -> None:
    """Before the request, because its event can overtake the reply."""
    if origin:
        with _lock:
            _writes[ref] = (origin, time.monotonic())


def origin_of_change(ref: ObjectRef, last_read: float) -> int:
    """For an object that differs from when it was last read."""
    with _lock:
        origin, written = _writes.get(ref, (0, 0.0))
    return origin if origin and written > min(last_read, time.monotonic() - _ECHO_SECONDS) else new_origin()
