"""Running requests side by side, with a bound, and leaving no thread behind."""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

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
