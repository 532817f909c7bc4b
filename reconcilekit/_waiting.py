"""Stopping synchronous work between two requests, on behalf of a caller that has gone."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

cancellation: ContextVar[threading.Event | None] = ContextVar("reconcilekit_cancellation", default=None)


def pause(seconds: float = 0) -> None:
    """Sleep, and raise CancelledError as soon as the work is cancelled."""
    cancelled = cancellation.get()
    if cancelled is not None and cancelled.wait(seconds):
        raise CancelledError
    if cancelled is None and seconds:
        time.sleep(seconds)


def wait_until(check: Callable[[], object], seconds: float) -> bool:
    """Poll, ever less often. False if the time ran out first."""
    deadline, delay = time.monotonic() + seconds, 0.02
    while not check():
        if (remaining := deadline - time.monotonic()) <= 0:
            return False
        pause(min(delay, remaining))
        delay = min(delay * 2, 1)
    return True


@contextmanager
def holding(lock: "threading.Lock | threading.Semaphore") -> Iterator[None]:
    """As `with lock`, except that cancelled work stops waiting for it."""
    while not lock.acquire(timeout=0.1):
        pause()
    try:
        yield
    finally:
        lock.release()


# Running requests side by side, with a bound, and leaving no thread behind.

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


def map_parallel(function: Callable[[_Item], _Value], items: Sequence[_Item], width: int) -> list[_Value]:
    """The caller's context goes along: it holds the log's bound values, and cancellation."""
    if len(items) < 2 or width < 2:
        return [function(item) for item in items]
    threads = ThreadPoolExecutor(min(width, len(items)), thread_name_prefix="reconcilekit-request")
    try:
        futures = [threads.submit(contextvars.copy_context().run, function, item) for item in items]
        return [future.result() for future in futures]
    finally:
        threads.shutdown(cancel_futures=True)
