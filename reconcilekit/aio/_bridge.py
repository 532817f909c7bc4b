"""Crossing between an event loop and the threads of the synchronous core, in both directions."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from reconcilekit._controller.context import Wait
from reconcilekit._controller.loop import HUNG_AFTER
from reconcilekit._objects.errors import ClosedError
from reconcilekit._objects.reading import Tally
from reconcilekit._waiting import CANCEL_SECONDS, cancellation, pause

_Value = TypeVar("_Value")
_Arguments = ParamSpec("_Arguments")

CALLS_AT_ONCE = 64


class Threads:
    """Threads of our own: long waits must not use up the loop's default executor, which also resolves names."""

    def __init__(self, width: int = CALLS_AT_ONCE) -> None:
        self._executor = concurrent.futures.ThreadPoolExecutor(width, thread_name_prefix="reconcilekit-aio")
        self._running: set[threading.Event] = set()
        self._closed = False

    async def run(self, function: Callable[[], _Value]) -> _Value:
        if self._closed:
            raise ClosedError("This object is closed.")
        cancelled, context = threading.Event(), contextvars.copy_context()
        context.run(cancellation.set, cancelled)

        def call() -> _Value:
            try:
                pause()
                return function()
            except concurrent.futures.CancelledError:
                if self._closed:  # as a cancellation, it would end the caller's task in silence
                    raise ClosedError("This object was closed during the call.") from None
                raise

        self._running.add(cancelled)
        try:
            return await asyncio.wrap_future(self._executor.submit(context.run, call))
        finally:
            cancelled.set()
            self._running.discard(cancelled)

    def close(self, *, cancel: bool = True) -> None:
        self._closed = True
        for cancelled in list(self._running) if cancel else ():
            cancelled.set()
        self._executor.shutdown(wait=False)


async def to_the_end(function: Callable[[], _Value]) -> _Value:
    """For closing, which must finish even if its caller is cancelled."""
    threads = concurrent.futures.ThreadPoolExecutor(1, thread_name_prefix="reconcilekit-aio")
    future = asyncio.wrap_future(threads.submit(contextvars.copy_context().run, function))
    threads.shutdown(wait=False)
    return await asyncio.shield(future)


class _Facade(Protocol):
    @property
    def _sync(self) -> Any: ...

    @property
    def _threads(self) -> Threads: ...


def awaitable(
    method: Callable[Concatenate[Any, _Arguments], _Value],
) -> Callable[Concatenate[_Facade, _Arguments], Coroutine[Any, Any, _Value]]:
    """The async twin of a method, with its signature and its text. Callbacks that it is given run on the loop."""

    async def twin(self: _Facade, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Value:
        loop = asyncio.get_running_loop()
        named: Any = {
            name: on_loop(loop, value) if callable(value) else value for name, value in kwargs.items()
        }
        return await self._threads.run(lambda: method(self._sync, *args, **named))

    twin.__name__, twin.__qualname__, twin.__doc__ = method.__name__, method.__qualname__, method.__doc__
    twin.__dict__["__signature__"] = inspect.signature(method)
    return twin


def on_loop(loop: asyncio.AbstractEventLoop, function: Callable[..., Any]) -> Callable[..., Any]:
    """For a thread to call: it runs `function` on the loop, and waits."""

    async def call(*args: Any) -> Any:
        return await _finished(function(*args))

    return lambda *args: _wait(loop, call(*args))


def call_sync_or_async(loop: asyncio.AbstractEventLoop, function: Callable[..., Any], *args: Any) -> Any:
    """For a thread to call: a sync function runs in that thread, and an async one on the loop."""
    returned = function(*args)
    is_async = inspect.isawaitable(returned) or inspect.isasyncgen(returned)
    return _wait_for_function(loop, returned) if is_async else returned


async def _finished(returned: Any) -> Any:
    if not inspect.isasyncgen(returned):
        return await returned if isinstance(returned, Awaitable) else returned
    items, tally = [], Tally()
    try:
        async for item in returned:
            items.append(tally.take(item))
    except Wait as wait:
        return _yield_then_raise(items, wait)
    return items


def _yield_then_raise(items: list[Any], error: Exception) -> Iterator[Any]:
    yield from items
    raise error


def _wait_for_function(loop: asyncio.AbstractEventLoop, returned: Any) -> Any:
    """Errors cross as values, because a SystemExit that leaves a task ends the whole event loop."""

    async def caught() -> tuple[Any, BaseException | None]:
        try:
            return await _finished(returned), None
        except BaseException as error:
            is_signal = isinstance(error, KeyboardInterrupt) and _may_be_interrupted()
            if is_signal or isinstance(error, asyncio.CancelledError):
                raise
            return None, error

    value, error = _wait(loop, caught())
    if error is not None:
        raise error
    return value


def _may_be_interrupted() -> bool:
    """Whether Ctrl-C raises in this thread. Under `asyncio.run` and kopf it cancels a task instead."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def _wait(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, _Value]) -> _Value:
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        while not (future.done() or concurrent.futures.wait([future], 0.05).done):
            pause()
        return future.result()
    finally:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            future.cancel()


class EventLoop:
    """Where async functions run. It has its own thread, so that one that blocks holds up no signal or probe."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._closed = asyncio.Event()
        self._ran_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="reconcilekit-event-loop", daemon=True)
        self._thread.start()

    @property
    def is_blocked(self) -> bool:
        return time.monotonic() - self._ran_at > HUNG_AFTER

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closed.set)
        self._thread.join(CANCEL_SECONDS)

    def _run(self) -> None:
        self.loop.call_soon(self._beat)
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._closed.wait())

    def _beat(self) -> None:
        self._ran_at = time.monotonic()
        self.loop.call_later(HUNG_AFTER / 10, self._beat)
