"""Watches and subscriptions as async iterators."""

import asyncio
import concurrent.futures
import contextvars
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, Self, TypedDict, TypeVar, Unpack

from reconcilekit._auth.credentials import Credentials
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._watch import subscription, watch
from reconcilekit._watch.clock import Clock
from reconcilekit._watch.machine import WatchEvent, WatchState
from reconcilekit._watch.subscription import Notice
from reconcilekit.aio._bridge import to_the_end

_Item = TypeVar("_Item")
_Orders = queue.SimpleQueue[concurrent.futures.Future[_Item | None] | None]


class _Stream(Generic[_Item]):
    """A thread fetches an item only when one is asked for. A cancelled wait leaves its item for the next."""

    def __init__(
        self, source: Iterator[_Item], stop: Callable[[], None], release: Callable[[], None]
    ) -> None:
        self._orders: _Orders[_Item] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=[_serve, self._orders, source, release],
            name="reconcilekit-aio-stream",
            daemon=True,
        )
        self._ordered: asyncio.Future[_Item | None] | None = None
        self._turn = asyncio.Lock()
        self._ended = False
        self._end = weakref.finalize(self, _end, self._orders, stop)

    async def _next(self) -> _Item | None:
        async with self._turn:
            if self._ended:
                return None
            if self._ordered is None:
                if self._thread.ident is None:
                    self._thread.start()
                order: concurrent.futures.Future[_Item | None] = concurrent.futures.Future()
                self._orders.put(order)
                self._ordered = asyncio.wrap_future(order)
            await asyncio.wait([self._ordered])
            ordered, self._ordered = self._ordered, None
            return ordered.result()

    async def _finish(self) -> None:
        self._ended = True
        await to_the_end(self._end)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Item:
        item = await self._next()
        if item is None:
            raise StopAsyncIteration
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._finish()


def _serve(orders: _Orders[_Item], source: Iterator[_Item], release: Callable[[], None]) -> None:
    while (order := orders.get()) is not None:
        if order.set_running_or_notify_cancel():
            try:
                order.set_result(next(source, None))
            except Exception as error:
                order.set_exception(error)
    release()


def _end(orders: _Orders[_Item], stop: Callable[[], None]) -> None:
    orders.put(None)
    stop()


class Subscription(_Stream[Notice]):
    """From `Reconciler.subscribe`. Use `async with` and `async for`."""

    def __init__(self, notices: subscription.Subscription) -> None:
        super().__init__(iter(notices), notices.close, notices.close)
        self._sync = notices

    @property
    def closed(self) -> bool:
        return self._sync.closed

    async def get(self, timeout: float | None = None) -> Notice | None:
        """The next notice, or None after `timeout` seconds or once closed."""
        if self._ordered is None and (notice := self._sync.get(0)) is not None:
            return notice
        try:
            async with asyncio.timeout(timeout):
                return await self._next()
        except TimeoutError:
            return None

    async def close(self) -> None:
        await self._finish()


class _WatchOptions(TypedDict, total=False):
    namespace: str | None
    selector: str | Mapping[str, str] | None
    field_selector: str | None
    pool: ClientPool | None
    timeout: float
    silence_timeout: float
    clock: Clock | None


class Watch(_Stream[WatchEvent]):
    """`reconcilekit.Watch`, with the same arguments. Use `async with` and `async for`."""

    def __init__(
        self, credentials: Credentials | None, api_version: str, kind: str, **options: Unpack[_WatchOptions]
    ) -> None:
        self._sync = watch.Watch(credentials, api_version, kind, **options)
        super().__init__(self._sync, self._sync.stop, self._sync.__exit__)

    @property
    def state(self) -> WatchState:
        return self._sync.state

    @property
    def current(self) -> bool:
        return self._sync.current

    @property
    def error(self) -> ReconcileKitError | None:
        return self._sync.error

    async def stop(self) -> None:
        await self._finish()
