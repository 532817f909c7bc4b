"""Telling a change that someone made from an echo of our own write.

Each change from outside gets a number, its origin. A visit has the latest origin among its inputs, and hands it on
to what it writes. So in a circle of reads and writes the origin stays the same, however many owners it passes through.
"""

import itertools
import threading
import time
from dataclasses import dataclass

from cachetools import LRUCache

from reconcilekit._objects.identity import ObjectRef

_ECHO_SECONDS = 1.0  # a controller answers our write with a status, which is no new input either

_numbers = itertools.count(1)
_lock = threading.Lock()
# The origin and the time of the last write to an object, and of the last that was to more than its status.
# They are for the whole process, because a circle may pass through several Reconcilers.
_writes: LRUCache[ObjectRef, tuple[int, float]] = LRUCache(4096)
_edits: LRUCache[ObjectRef, tuple[int, float]] = LRUCache(4096)


def new_origin() -> int:
    return next(_numbers)


def note_write(ref: ObjectRef, origin: int, *, is_status: bool = False) -> None:
    """Call it before the request, because its event can overtake the reply."""
    if origin:
        with _lock:
            _writes[ref] = (origin, time.monotonic())
            if not is_status:
                _edits[ref] = _writes[ref]


def origin_of_change(ref: ObjectRef, last_read: float) -> int:
    """For an object that differs from when it was last read."""
    return _origin_in(_writes, ref, last_read)


def _origin_in(table: LRUCache[ObjectRef, tuple[int, float]], ref: ObjectRef, since: float) -> int:
    with _lock:
        origin, written = table.get(ref, (0, 0.0))
    return origin if origin and written > min(since, time.monotonic() - _ECHO_SECONDS) else new_origin()


@dataclass(slots=True)
class Causes:
    """Why one owner is visited: the origins of its inputs, from one visit to the next."""

    input_version: int = 0  # the latest origin in the owner itself, and in what its function has read
    origin: int = 0  # of the present visit, or else the last
    _prompt: int = 0
    _last_origin: int = 0
    _edited_at: float = 0.0
    _changed_at: float = 0.0
    _began: float = 0.0
    _last_began: float = 0.0

    @property
    def is_echo(self) -> bool:
        """Whether the inputs have changed since the last visit, and only through our own writes."""
        return self.origin == self._last_origin and self._changed_at > self._last_began

    def note_edit(self, owner: ObjectRef) -> None:
        """The owner's spec, labels or annotations have changed. We did that ourselves if it is another's child."""
        now = time.monotonic()
        self.input_version = max(self.input_version, _origin_in(_edits, owner, self._edited_at or now))
        self._edited_at = now

    def note_prompt(self, origin: int) -> None:
        """Something that is no input brings the next visit, such as a timer. The function may find news outside."""
        self._prompt = max(self._prompt, origin)

    def begin_visit(self) -> None:
        self._last_origin, self._last_began, self._began = self.origin, self._began, time.monotonic()
        self.origin, self._prompt = max(self.input_version, self._prompt), 0
        self._changed_at = self._edited_at

    def note_reads(self, origin: int, changed_at: float) -> None:
        """The latest origin in what the function has read, and when any of that last changed."""
        self.input_version, self.origin = max(self.input_version, origin), max(self.origin, origin)
        self._changed_at = max(self._changed_at, changed_at)
