"""Stopping synchronous work between two requests, on behalf of a caller that has gone."""

import threading
import time
from collections.abc import Iterator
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


@contextmanager
def holding(lock: "threading.Lock | threading.Semaphore") -> Iterator[None]:
    """As `with lock`, except that cancelled work stops waiting for it."""
    while not lock.acquire(timeout=0.1):
        pause()
    try:
        yield
    finally:
        lock.release()
