"""A bounded pool of anything that is costly to build and must be closed."""

from __future__ import annotations

import contextlib
import inspect
import math
import threading
from collections.abc import Callable, Iterator
from typing import Self

from reconcilekit._objects.errors import InputError
from reconcilekit._pool.base import BasePool, Entry, K, V


class Pool(BasePool[K, V]):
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
        for role, function in (("factory", factory), ("closer", closer)):
            if _is_async(function):
                raise _async_refusal(role)
        self._factory, self._closer = factory, closer
        self._closer_is_async = False  # a lambda shows it only when it is called
        super().__init__(max_size, idle_ttl)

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
            found = self._retire_key(key)
            self._wake.notify()
        self._close_retired()
        return found

    def close(self) -> None:
        """Close idle clients now, and leased ones as they are returned. Later leases raise ClosedError."""
        with self._lock:
            self._retire_all()
            self._wake.notify()
            reaper = self._reaper
        self._close_retired()
        if reaper is not None and reaper is not threading.current_thread():
            reaper.join()
        if self._closer_is_async:
            raise _async_refusal("closer")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_empty(self) -> None:
        super()._start_empty()
        self._wake = threading.Condition(self._lock)
        self._reaper: threading.Thread | None = None

    def _acquire(self, key: K) -> Entry[K, V]:
        if self._closer_is_async:
            raise _async_refusal("closer")
        while True:
            entry, is_new = self._join(key)
            try:
                if not entry.built:
                    self._build(entry) if is_new else self._await(entry)
            except BaseException:
                self._release(entry)
                raise
            if entry.built:  # else its builder was interrupted, which is no reason for us to fail
                self._count_lease()
                return entry

    def _begin_build(self, entry: Entry[K, V]) -> None:
        entry.builder, entry.settled = threading.current_thread(), threading.Event()

    def _await(self, entry: Entry[K, V]) -> None:
        self._refuse_own_key(entry, threading.current_thread())
        entry.settled.wait()
        if entry.failure is not None:
            raise entry.failure

    def _build(self, entry: Entry[K, V]) -> None:
        try:
            value = self._factory(entry.key)
            if inspect.iscoroutine(value):
                value.close()
                raise _async_refusal("factory")
        except BaseException as error:
            self._note_failed(entry, error)
            raise
        self._note_built(entry, value)
        self._close_retired()

    def _release(self, entry: Entry[K, V]) -> None:
        self._leave(entry)
        self._close_retired()

    def _close_retired(self) -> None:
        while entry := self._take_retired():
            with self._closing(entry):
                if inspect.iscoroutine(returned := self._closer(entry.value)):
                    returned.close()
                    self._closer_is_async = True
                    raise _async_refusal("closer")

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


def _is_async(function: object) -> bool:
    calls = function, type(function).__call__
    return any(inspect.iscoroutinefunction(call) or inspect.isasyncgenfunction(call) for call in calls)


def _async_refusal(role: str) -> InputError:
    return InputError(f"The {role} is async, and Pool cannot await it. Use reconcilekit.aio.Pool.")
