"""The rules of a pool: which client is shared, kept or retired. `Pool` and `aio.Pool` build, wait and close."""

from __future__ import annotations

import abc
import contextlib
import math
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cachetools import Cache, TTLCache

from reconcilekit import _telemetry
from reconcilekit._objects.errors import ClosedError, InputError
from reconcilekit._objects.pickling import pickled_by_public_name

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Entry(Generic[K, V]):
    value: V
    builder: Any  # the thread or task that runs the factory
    settled: Any  # an Event of threading or asyncio, set when the build has ended

    def __init__(self, key: K) -> None:
        self.key = key
        self.users = 0
        self.idle_since = 0.0
        self.pid = os.getpid()
        self.built = False
        self.failure: Exception | None = None
        self.closing_reason = ""


class IdleEntries(TTLCache[Any, Any]):
    """Almost any use of a TTLCache drops what has expired. This one hands it over, to be closed."""

    def __init__(self, ttl: float, expired: Callable[[Any, str], None]) -> None:
        super().__init__(math.inf, ttl)
        self._expired = expired

    def expire(self, time: Any = None) -> Any:
        items = list(super().expire(time))
        for _, entry in items:
            self._expired(entry, "idle")
        return items

    def seconds_to_next_expiry(self) -> float | None:
        """Expires what is due. None if that leaves nothing."""
        with self.timer as now:  # holds the cache's clock still
            self.expire()
            for key in self:  # in order of expiry
                # Reading through TTLCache would count as a use, and put it last in line for eviction.
                return float(Cache.__getitem__(self, key).idle_since + self.ttl - now)
        return None


@pickled_by_public_name
@dataclass(frozen=True, kw_only=True)
class PoolStats:
    """A pool's numbers, from `stats()`.

    `clients` and `leased` are the clients that are open, and in use, right now. The other fields are totals since the
    pool was made. `evictions` counts the clients that were closed to stay within `max_size`.
    """

    clients: int
    leased: int
    leases: int
    builds: int
    build_failures: int
    closes: int
    evictions: int


class BasePool(abc.ABC, Generic[K, V]):
    """Nothing here waits, or calls a factory or a closer."""

    def __init__(self, max_size: int, idle_ttl: float) -> None:
        if not isinstance(max_size, int) or max_size < 1:
            raise InputError(f"max_size must be a whole number of at least 1, not {max_size!r}.")
        if not (isinstance(idle_ttl, int | float) and idle_ttl >= 0):
            raise InputError(f"idle_ttl must be zero or more seconds, not {idle_ttl!r}.")
        self._max_size, self._idle_ttl = max_size, idle_ttl
        self._closed = False
        self._start_empty()
        _pools.add(self)

    def stats(self) -> PoolStats:
        """How many clients are open and leased now, and totals since the pool was made."""
        with self._lock:
            totals = self._totals
            return PoolStats(
                clients=totals["builds"] - totals["closes"],
                leased=totals["leased"],
                leases=totals["leases"],
                builds=totals["builds"],
                build_failures=totals["build_failures"],
                closes=totals["closes"],
                evictions=totals["evicted"],
            )

    def __len__(self) -> int:
        """The clients that are built and not yet closed."""
        return self.stats().clients

    def __bool__(self) -> bool:
        return True  # or `pool or Pool(...)` would replace an empty one

    @abc.abstractmethod
    def _begin_build(self, entry: Entry[K, V]) -> None:
        """Give a new entry its `builder` and its `settled`."""

    @abc.abstractmethod
    def _ensure_reaper(self) -> None:
        """See to it that idle clients are closed when they expire."""

    def _start_empty(self) -> None:
        # Reentrant, since the garbage collector may end an abandoned lease at any allocation.
        self._lock = threading.RLock()
        self._active: dict[K, Entry[K, V]] = {}  # being built, or leased
        self._idle = IdleEntries(self._idle_ttl, self._retire)
        self._retired: list[Entry[K, V]] = []  # to be closed once the lock is released
        self._totals: Counter[str] = Counter()

    def _join(self, key: K) -> tuple[Entry[K, V], bool]:
        """The key's entry with one more user, and whether it is new. `_leave` must follow."""
        try:
            hash(key)
        except TypeError:
            raise InputError(
                f"A pool's key must be hashable, and this {type(key).__name__} is not."
            ) from None
        with self._lock:
            if self._closed:
                raise ClosedError("This pool is closed.")
            found: Entry[K, V] | None = self._active.get(key) or self._idle.pop(key, None)
            entry = found or Entry(key)
            if not found:
                self._begin_build(entry)
            self._active[key] = entry
            entry.users += 1
            self._totals["leased"] += entry.built and entry.users == 1
            return entry, not found

    def _refuse_own_key(self, entry: Entry[K, V], caller: object) -> None:
        if entry.builder is caller:
            raise InputError("A pool's factory cannot lease the key that it is building.")

    def _count_lease(self) -> None:
        with self._lock:
            self._totals["leases"] += 1
        _telemetry.measure("pool_leases")

    def _note_built(self, entry: Entry[K, V], value: V) -> None:
        with self._lock:
            entry.value, entry.built, entry.builder = value, True, None
            entry.settled.set()
            self._totals.update(("builds", "leased"))
            self._trim()  # only now, so that a key that cannot be built evicts nothing
        _telemetry.measure("pool_builds")
        _telemetry.measure("pool_clients", +1)
        _telemetry.log("debug", "pool.built")

    def _note_failed(self, entry: Entry[K, V], error: BaseException) -> None:
        """Those who wait share an error. After an interruption they build for themselves."""
        with self._lock:
            self._unlist(entry)
            self._totals["build_failures"] += 1
            entry.failure = error if isinstance(error, Exception) else None
            entry.settled.set()
        _telemetry.measure("pool_build_failures")
        _telemetry.log("debug", "pool.build_failed", error=type(error).__name__)

    def _unlist(self, entry: Entry[K, V]) -> None:
        if self._active.get(entry.key) is entry:
            del self._active[entry.key]

    def _leave(self, entry: Entry[K, V]) -> None:
        if entry.pid != os.getpid():
            return
        with self._lock:
            entry.users -= 1
            if entry.users or not entry.built:
                return
            self._totals["leased"] -= 1
            if entry.closing_reason:
                self._retired.append(entry)
            else:
                del self._active[entry.key]
                self._idle[entry.key] = entry
                entry.idle_since = time.monotonic()
                self._trim()
                self._ensure_reaper()

    def _retire_key(self, key: K) -> bool:
        with self._lock:
            entry = self._active.pop(key, None) or self._idle.pop(key, None)
            if entry:
                self._retire(entry, "invalidated")
        return entry is not None

    def _retire_all(self) -> None:
        with self._lock:
            self._closed = True
            while self._active:
                self._retire(self._active.popitem()[1], "closed")
            while self._retire_oldest("closed"):
                pass

    def _trim(self) -> None:
        while len(self._active) + len(self._idle) > self._max_size and self._retire_oldest("evicted"):
            pass

    def _retire_oldest(self, reason: str) -> bool:
        try:
            _, entry = self._idle.popitem()
        except KeyError:
            return False
        self._retire(entry, reason)
        return True

    def _retire(self, entry: Entry[K, V], reason: str) -> None:
        entry.closing_reason = reason
        if not entry.users:
            self._retired.append(entry)

    def _take_retired(self) -> Entry[K, V] | None:
        if not self._retired:
            return None
        with self._lock:
            return self._retired.pop() if self._retired else None

    @contextlib.contextmanager
    def _closing(self, entry: Entry[K, V]) -> Iterator[None]:
        """Around the call of the closer."""
        try:
            yield
        except Exception as error:  # whoever happens to close a client did not cause this
            _telemetry.log("warning", "pool.close_failed", error=type(error).__name__)
        finally:
            with self._lock:
                self._totals.update(("closes", entry.closing_reason))
            _telemetry.measure("pool_closes", reason=entry.closing_reason)
            _telemetry.measure("pool_clients", -1)
            _telemetry.log("debug", "pool.closed", reason=entry.closing_reason)


_pools: weakref.WeakSet[BasePool[Any, Any]] = weakref.WeakSet()
_inherited: list[object] = []


def _empty_after_fork() -> None:
    for pool in _pools:
        # The clients are the parent's. A closer or a finaliser run here could end its connections.
        _inherited.append(dict(vars(pool)))
        pool._start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_empty_after_fork)
