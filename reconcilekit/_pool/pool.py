"""A bounded pool of anything that is costly to build and must be closed."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from cachetools import Cache, TTLCache

from reconcilekit import _telemetry
from reconcilekit._objects.errors import ClosedError, InputError
from reconcilekit._objects.pickling import pickled_by_public_name

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Entry(Generic[K, V]):
    value: V

    def __init__(self, key: K) -> None:
        self.key = key
        self.users = 0
        self.idle_since = 0.0
        self.builder = threading.current_thread()
        self.pid = os.getpid()
        self.settled = threading.Event()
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
    """`clients` and `leased` count clients now. The rest are totals since the pool was made."""

    clients: int
    leased: int
    leases: int
    builds: int
    build_failures: int
    closes: int
    evictions: int


class Pool(Generic[K, V]):
    """Shares one `factory(key)` among all who lease an equal key, and calls `closer` on it exactly once.

    A client is closed after `idle_ttl` seconds without a lease, or sooner to stay within `max_size`, but
    never while it is leased. A lease never waits for room: with more than `max_size` keys leased at
    once, the surplus is closed as it is returned. Keys are never logged.
    """

    def __init__(
        self,
        factory: Callable[[K], V],
        closer: Callable[[V], object],
        *,
        max_size: int = 256,
        idle_ttl: float = 120,
    ) -> None:
        if not isinstance(max_size, int) or max_size < 1:
            raise InputError(f"max_size must be a whole number of at least 1, not {max_size!r}.")
        if not (isinstance(idle_ttl, int | float) and idle_ttl >= 0):
            raise InputError(f"idle_ttl must be zero or more seconds, not {idle_ttl!r}.")
        self._factory, self._closer = factory, closer
        self._max_size, self._idle_ttl = max_size, idle_ttl
        self._closed = False
        self._start_empty()
        _pools.add(self)

    @contextlib.contextmanager
    def lease(self, key: K) -> Iterator[V]:
        """The client for `key`, until the block ends. If the factory raises, so does this."""
        entry = self._acquire(key)
        try:
            yield entry.value
        finally:
            self._release(entry)

    def invalidate(self, key: K) -> bool:
        """Make the next lease build anew; current leases finish first. False if there was no such client."""
        with self._lock:
            entry = self._active.pop(key, None) or self._idle.pop(key, None)
            if entry:
                self._retire(entry, "invalidated")
                self._wake.notify()
        self._close_retired()
        return entry is not None

    def stats(self) -> PoolStats:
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

    def close(self) -> None:
        """Close idle clients now, and leased ones as they are returned. Later leases raise ClosedError."""
        with self._lock:
            self._closed = True
            while self._active:
                self._retire(self._active.popitem()[1], "closed")
            while self._retire_oldest("closed"):
                pass
            self._wake.notify()
            reaper = self._reaper
        self._close_retired()
        if reaper is not None and reaper is not threading.current_thread():
            reaper.join()

    def __len__(self) -> int:
        """The clients that are built and not yet closed."""
        return self.stats().clients

    def __bool__(self) -> bool:
        return True  # or `pool or Pool(...)` would replace an empty one

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_empty(self) -> None:
        # Reentrant, since the garbage collector may end an abandoned lease at any allocation.
        self._lock = threading.RLock()
        self._wake = threading.Condition(self._lock)
        self._active: dict[K, Entry[K, V]] = {}  # being built, or leased
        self._idle = IdleEntries(self._idle_ttl, self._retire)
        self._retired: list[Entry[K, V]] = []  # to be closed once the lock is released
        self._totals: Counter[str] = Counter()
        self._reaper: threading.Thread | None = None

    def _acquire(self, key: K) -> Entry[K, V]:
        try:
            hash(key)
        except TypeError:
            raise InputError(
                f"A pool's key must be hashable, and this {type(key).__name__} is not."
            ) from None
        while True:
            with self._lock:
                if self._closed:
                    raise ClosedError("This pool is closed.")
                found: Entry[K, V] | None = self._active.get(key) or self._idle.pop(key, None)
                entry = self._active[key] = found or Entry(key)
                entry.users += 1
                if entry.built:
                    self._totals["leased"] += entry.users == 1
                    self._totals["leases"] += 1
                    break
            try:
                self._await(entry) if found else self._build(entry)
            except BaseException:
                self._release(entry)
                raise
            if entry.built:
                with self._lock:
                    self._totals["leases"] += 1
                break
            # Its builder was interrupted, which is no reason for us to fail.
        _telemetry.measure("pool_leases")
        return entry

    def _await(self, entry: Entry[K, V]) -> None:
        if entry.builder is threading.current_thread():
            raise InputError("A pool's factory cannot lease the key that it is building.")
        entry.settled.wait()
        if entry.failure is not None:
            raise entry.failure

    def _build(self, entry: Entry[K, V]) -> None:
        try:
            entry.value = self._factory(entry.key)
        except BaseException as error:
            with self._lock:
                if self._active.get(entry.key) is entry:
                    del self._active[entry.key]
                self._totals["build_failures"] += 1
                entry.failure = error if isinstance(error, Exception) else None
                entry.settled.set()
            _telemetry.measure("pool_build_failures")
            _telemetry.log("debug", "pool.build_failed", error=type(error).__name__)
            raise
        with self._lock:
            entry.built = True
            entry.settled.set()
            self._totals.update(("builds", "leased"))
            self._trim()  # only now, so that a key that cannot be built evicts nothing
        _telemetry.measure("pool_builds")
        _telemetry.measure("pool_clients", +1)
        _telemetry.log("debug", "pool.built")
        self._close_retired()

    def _release(self, entry: Entry[K, V]) -> None:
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
        self._close_retired()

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

    def _close_retired(self) -> None:
        while self._retired:
            with self._lock:
                if not self._retired:
                    return
                entry = self._retired.pop()
            try:
                self._closer(entry.value)
            except Exception as error:  # the thread that closes a client did not cause this
                _telemetry.log("warning", "pool.close_failed", error=type(error).__name__)
            with self._lock:
                self._totals.update(("closes", entry.closing_reason))
            _telemetry.measure("pool_closes", reason=entry.closing_reason)
            _telemetry.measure("pool_clients", -1)
            _telemetry.log("debug", "pool.closed", reason=entry.closing_reason)

    def _ensure_reaper(self) -> None:
        if self._reaper is None and self._idle_ttl < math.inf:
            reaper = threading.Thread(target=self._reap, name="reconcilekit-pool", daemon=True)
            with contextlib.suppress(RuntimeError):  # out of threads, or exiting; the next return tries again
                reaper.start()
                self._reaper = reaper

    def _reap(self) -> None:
        """Runs only while something is idle."""
        while True:
            with self._lock:
                seconds = self._idle.seconds_to_next_expiry()
                if not self._retired:
                    if seconds is None:
                        self._reaper = None
                        return
                    self._wake.wait(min(seconds, threading.TIMEOUT_MAX))
            self._close_retired()


_pools: weakref.WeakSet[Pool[Any, Any]] = weakref.WeakSet()
_inherited: list[object] = []


def _empty_after_fork() -> None:
    for pool in _pools:
        # The clients are the parent's. A closer or a finaliser run here could end its connections.
        _inherited.append(dict(vars(pool)))
        pool._start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_empty_after_fork)
