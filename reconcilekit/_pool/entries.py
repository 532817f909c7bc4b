"""What a pool knows of each client, and the cache of those that nobody has leased."""

import math
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from cachetools import Cache, TTLCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Entry(Generic[K, V]):
    value: V

    def __init__(self, key: K) -> None:
        self.key = key
        self.users = 0
        self.idle_since = 0.0
        self.builder = threading.current_thread()
        self.pid = os.getpid()
        self.settled = threading.Event()
        self.built = False
        self.failure: Exception | None = None
        self.closing_reason = ""


class IdleEntries(TTLCache[Any, Any]):
    """Almost any use of a TTLCache drops what has expired. This one hands it over, to be closed."""

    def __init__(self, ttl: float, expired: Callable[[Any, str], None]) -> None:
        super().__init__(math.inf, ttl)
        self._expired = expired

    def expire(self, time: Any = None) -> Any:
        items = list(super().expire(time))
        for _, entry in items:
            self._expired(entry, "idle")
        return items

    def seconds_to_next_expiry(self) -> float | None:
        """Expires what is due. None if that leaves nothing."""
        with self.timer as now:  # holds the cache's clock still
            self.expire()
            for key in self:  # in order of expiry
                # Reading through TTLCache would count as a use, and put it last in line for eviction.
                return float(Cache.__getitem__(self, key).idle_since + self.ttl - now)
        return None
