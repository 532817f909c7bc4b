"""The pool for asyncio. Factories and closers run in tasks of their own, out of reach of a lessee's cancellation."""

import asyncio
import contextlib
import functools
import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Self

from reconcilekit._objects.errors import InputError
from reconcilekit._pool.base import BasePool, Entry, K, V


class Pool(BasePool[K, V]):
    """`reconcilekit.Pool` for one event loop. It awaits what `factory` and `closer` return, if that is awaitable.

    A build is cancelled only when all who wait for it are. A closer runs to its end.
    """

    def __init__(
        self,
        factory: Callable[[K], Awaitable[V] | V],
        closer: Callable[[V], object],
        *,
        max_size: int = 256,
        idle_ttl: float = 120,
    ) -> None:
        self._factory, self._closer = factory, closer
        super().__init__(max_size, idle_ttl)

    @contextlib.asynccontextmanager
    async def lease(self, key: K) -> AsyncIterator[V]:
        """The client for `key`, until the block ends. If the factory raises, so does this."""
        entry = await self._acquire(key)
        try:
            yield entry.value
        finally:
            self._leave(entry)
            await self._close_retired()

    async def invalidate(self, key: K) -> bool:
        """Make the next lease build anew; current leases finish first. False if there was no such client."""
        found = self._retire_key(key)
        await self._close_retired()
        return found

    async def close(self) -> None:
        """Close idle clients now, and leased ones as they are returned. Later leases raise ClosedError."""
        self._retire_all()
        self._reap()
        while asyncio.current_task() not in self._ending and self._ending:
            await asyncio.wait(self._ending)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _start_empty(self) -> None:
        super()._start_empty()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._reaper: asyncio.TimerHandle | None = None
        self._ending: set[asyncio.Task[Any]] = set()  # closers, and builds that were given up

    async def _acquire(self, key: K) -> Entry[K, V]:
        self._bind_to_loop()
        while True:
            entry, is_new = self._join(key)
            try:
                if not entry.built:
                    await self._await(entry, is_new)
            except BaseException:
                self._give_up(entry)
                raise
            if entry.built:  # else its builder was interrupted, which is no reason for us to fail
                self._count_lease()
                return entry

    def _bind_to_loop(self) -> None:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            if self._active or len(self):
                raise InputError(
                    "This pool's clients belong to another event loop. Make a pool for each loop."
                )
            self._loop, self._reaper = loop, None

    def _begin_build(self, entry: Entry[K, V]) -> None:
        entry.users += 1  # the build's own use, so that a client that nobody waits for is still returned
        entry.settled = asyncio.Event()
        entry.builder = asyncio.create_task(self._build(entry.key))
        entry.builder.add_done_callback(functools.partial(self._settle, entry))

    async def _build(self, key: K) -> V:
        await asyncio.sleep(0)  # an eager task would run the factory before its entry is listed
        value = self._factory(key)
        return await value if inspect.isawaitable(value) else value

    def _settle(self, entry: Entry[K, V], build: asyncio.Task[V]) -> None:
        try:
            value = build.result()
        except BaseException as error:
            self._note_failed(entry, error)
        else:
            self._note_built(entry, value)
        self._leave(entry)
        self._start_closers()

    async def _await(self, entry: Entry[K, V], is_new: bool) -> None:
        self._refuse_own_key(entry, asyncio.current_task())
        await entry.settled.wait()
        if entry.failure is not None:
            raise entry.failure
        if is_new and not entry.built:
            raise asyncio.CancelledError  # as the factory did; another try could go on for ever

    def _give_up(self, entry: Entry[K, V]) -> None:
        self._leave(entry)
        if entry.users == 1 and not entry.settled.is_set():
            # Nobody waits any more. A factory that hangs must not hold its key against later leases.
            self._unlist(entry)
            self._retire(entry, "invalidated")
            entry.builder.cancel()
            self._keep_until_done(entry.builder)
        self._start_closers()

    async def _close_retired(self) -> None:
        if closers := self._start_closers():
            await asyncio.wait(closers)  # which, unlike gather, passes no cancellation on

    def _start_closers(self) -> list[asyncio.Task[None]]:
        closers = [asyncio.create_task(self._close(entry)) for entry in iter(self._take_retired, None)]
        for closer in closers:
            self._keep_until_done(closer)
        return closers

    async def _close(self, entry: Entry[K, V]) -> None:
        with self._closing(entry):
            if inspect.isawaitable(returned := self._closer(entry.value)):
                await returned

    def _keep_until_done(self, task: asyncio.Task[Any]) -> None:
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)

    def _ensure_reaper(self) -> None:
        if self._reaper is None and self._idle_ttl < math.inf:
            self._reaper = asyncio.get_running_loop().call_later(self._idle_ttl, self._reap)

    def _reap(self) -> None:
        """Close what has expired, and set the timer for the next expiry."""
        if self._reaper is not None:
            self._reaper.cancel()
        seconds, self._reaper = self._idle.seconds_to_next_expiry(), None
        if seconds is not None and seconds < math.inf:
            self._reaper = asyncio.get_running_loop().call_later(seconds, self._reap)
        self._start_closers()
