"""Backing off, polling and running requests in parallel. Each wait ends when its caller cancels."""

import contextvars
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

# The asyncio API and the controller set this, to stop synchronous work between two requests.
cancellation: ContextVar[threading.Event | None] = ContextVar("reconcilekit_cancellation", default=None)
# Set by a worker of the loop. Other owners are visited beside its own, so threads for a few requests gain little.
among_workers: ContextVar[bool] = ContextVar("reconcilekit_among_workers", default=False)
FEW_REQUESTS = 4
CANCEL_SECONDS = 1.0  # how long cancelled work has to end


def backoff(
    attempt: int, first: float, longest: float, *, factor: float = 2, jitter: tuple[float, float] = (1, 1)
) -> float:
    """The delay after attempt 0, 1, 2, ...: it grows from `first` to `longest`.

    It is then scaled by a random number within `jitter`, so that callers that failed together do not
    come back together.
    """
    return min(first * factor ** min(attempt, 32), longest) * random.uniform(*jitter)


def pause(seconds: float = 0) -> None:
    """Sleep, and raise CancelledError as soon as the work is cancelled."""
    cancelled = cancellation.get()
    if cancelled is not None and cancelled.wait(seconds):
        raise CancelledError
    if cancelled is None and seconds:
        time.sleep(seconds)


def wait_until(check: Callable[[], object], seconds: float) -> bool:
    """Poll, ever less often. False if the time ran out first."""
    deadline, polls = time.monotonic() + seconds, 0
    while not check():
        if (remaining := deadline - time.monotonic()) <= 0:
            return False
        pause(min(backoff(polls, 0.02, 1), remaining))
        polls += 1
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


def start_thread(job: Callable[[], None], name: str | None = None) -> threading.Thread:
    """A daemon with the caller's context: log fields, guards and cancellation."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[job], name=name, daemon=True)
    thread.start()
    return thread


_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


def map_parallel(
    function: Callable[[_Item], _Value], items: Sequence[_Item], width: int, *, are_slow: bool = False
) -> list[_Value]:
    """Map on at most `width` threads. Each gets the caller's context: log fields and cancellation."""
    if width < 2 or len(items) <= (FEW_REQUESTS if among_workers.get() and not are_slow else 1):
        return [function(item) for item in items]
    threads = ThreadPoolExecutor(min(width, len(items)), thread_name_prefix="reconcilekit-request")
    try:
        futures = [threads.submit(contextvars.copy_context().run, function, item) for item in items]
        return [future.result() for future in futures]
    finally:
        threads.shutdown(cancel_futures=True)
