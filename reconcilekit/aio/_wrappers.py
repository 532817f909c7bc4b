"""The synchronous classes for asyncio: calls are awaitable, streams are async iterators, a Controller is a task."""

import asyncio
import concurrent.futures
import contextvars
import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack

from reconcilekit._auth.credentials import Credentials
from reconcilekit._controller import status
from reconcilekit._controller.controller import Runtime
from reconcilekit._controller.options import LoopOptions, read_options
from reconcilekit._controller.preview_report import Preview
from reconcilekit._kinds.table import KindRule
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.paths import Children
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._reconciler import reconciler as core
from reconcilekit._runs import runner
from reconcilekit._watch import machine, subscription
from reconcilekit._watch.machine import Clock, WatchEvent, WatchState
from reconcilekit._watch.subscription import Notice
from reconcilekit.aio._bridge import Threads, awaitable, call_sync_or_async, to_the_end

_RUNS_AT_ONCE = 1024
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
        if (item := await self._next()) is None:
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
        """Whether `close` has been called."""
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
        """End the subscription, and any iteration over it."""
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
        self._sync = machine.Watch(credentials, api_version, kind, **options)
        super().__init__(self._sync, self._sync.stop, self._sync.__exit__)

    @property
    def state(self) -> WatchState:
        """What the watch is doing right now."""
        return self._sync.state

    @property
    def current(self) -> bool:
        """Whether it is connected and known to have caught up."""
        return self._sync.current

    @property
    def error(self) -> ReconcileKitError | None:
        """The last failure, until the watch is current again."""
        return self._sync.error

    async def stop(self) -> None:
        """End the iteration, and free the connection."""
        await self._finish()


class _ReconcilerOptions(TypedDict, total=False):
    pool: ClientPool | None
    rules: Iterable[KindRule]
    cache: bool
    cache_namespaces: Iterable[str] | None
    cache_selector: str | Mapping[str, str] | None
    parallelism: int
    timeout: float
    breaker: bool


class Reconciler:
    """`reconcilekit.Reconciler`, with the same arguments. Up to 64 calls run at once, and the rest wait.

    A call reads its arguments in another thread: do not change them until it has returned.
    """

    def __init__(
        self, credentials: Credentials | None = None, *, manager: str, **options: Unpack[_ReconcilerOptions]
    ) -> None:
        self._sync = core.Reconciler(credentials, manager=manager, **options)
        self._threads = Threads()

    @property
    def manager(self) -> str:
        """The field manager's name."""
        return self._sync.manager

    plan = awaitable(core.Reconciler.plan)
    apply = awaitable(core.Reconciler.apply)
    reconcile = awaitable(core.Reconciler.reconcile)
    delete = awaitable(core.Reconciler.delete)

    def subscribe(self) -> Subscription:
        """Notices of sets that drifted or changed readiness. While one is open, idle watches keep running."""
        return Subscription(self._sync.subscribe())

    async def close(self) -> None:
        """Calls that are still running raise ClosedError."""
        self._threads.close()
        await to_the_end(self._sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class StatusWriter:
    """`reconcilekit.StatusWriter`, with the same arguments."""

    def __init__(
        self, reconciler: Reconciler, *, plan: status.PlanPlace = "status", events: bool = True
    ) -> None:
        self._sync = status.StatusWriter(_inside(reconciler), plan=plan, events=events)
        self._threads = reconciler._threads

    write = awaitable(status.StatusWriter.write)
    report = awaitable(status.StatusWriter.report)
    event = awaitable(status.StatusWriter.event)
    store_plan = awaitable(status.StatusWriter.store_plan)


def _inside(reconciler: Reconciler) -> core.Reconciler:
    if not isinstance(reconciler, Reconciler):
        raise InputError("reconciler: expected a reconcilekit.aio.Reconciler")
    return reconciler._sync


class _RunnerOptions(TypedDict, total=False):
    pool: ClientPool | None
    cluster_wide: bool
    timeout: float


class PodRunner:
    """`reconcilekit.PodRunner`, with the same arguments. Up to 1,024 runs go on at once, and the rest wait."""

    def __init__(
        self, credentials: Credentials | None = None, *, manager: str, **options: Unpack[_RunnerOptions]
    ) -> None:
        self._sync = runner.PodRunner(credentials, manager=manager, **options)
        self._threads = Threads(_RUNS_AT_ONCE)

    run = awaitable(runner.PodRunner.run)
    clean_up = awaitable(runner.PodRunner.clean_up)

    async def close(self, *, cancel: bool = False) -> None:
        """Runs under way raise ClosedError, and their pods go on. With `cancel`, their pods are deleted."""
        try:
            await to_the_end(lambda: self._sync.close(cancel=cancel))
        finally:
            self._threads.close(cancel=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Controller:
    """`reconcilekit.Controller`, with the same arguments. Its functions may be async."""

    def __init__(
        self,
        reconciler: Reconciler,
        api_version: str,
        kind: str,
        children: Children,
        *,
        namespace: str | None = None,
        selector: str | Mapping[str, str] | None = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        settings = replace(read_options(options), bridge=self._call)
        self._runtime = Runtime(
            _inside(reconciler), api_version, kind, children, namespace, selector, settings
        )

    async def run(self) -> None:
        """Work until `stop`, or until this task is cancelled."""
        self._runtime.event_loop = asyncio.get_running_loop()
        try:
            await to_the_end(self._runtime.run)
        finally:
            self.stop()

    def stop(self) -> None:
        """Stop the Controller. This returns at once, and no visit sends another request."""
        self._runtime.stop()

    def enqueue(self, name: str, namespace: str = "") -> bool:
        """Visit an owner soon, because something changed that no Context reads. False if the owner is unknown."""
        return self._runtime.enqueue(name, namespace)

    async def preview(self) -> Preview:
        """What a visit to every live owner would do. It writes nothing, and needs no running loop."""
        runtime = self._runtime
        if runtime.event_loop is None or runtime.event_loop.is_closed():
            runtime.event_loop = asyncio.get_running_loop()
        with closing(Threads(1)) as threads:
            return await threads.run(lambda: runtime.preview(runtime.reconciler))

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        return call_sync_or_async(self._runtime.event_loop, function, *args)
