"""Stopping synchronous work between two requests, on behalf of a caller that has gone."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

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
