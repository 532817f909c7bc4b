"""The guard that refuses writes unless this process leads."""

import threading
import time
from collections.abc import Sequence

from reconcilekit._objects.errors import ClosedError


def now() -> float:
    """Seconds that never go back. On Linux `time.monotonic` stands still during a suspend, and a Lease does not."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic()


class Fence:
    """Shut at first, then open until a deadline that each renewal moves. Once that has passed, it stays shut."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadline: float | None = None
        self._is_closed = False

    def open_until(self, deadline: float) -> None:
        with self._lock:
            if not self._has_expired():
                self._deadline = deadline

    def expire(self) -> None:
        with self._lock:
            self._deadline = float("-inf")

    def close(self) -> None:
        """For good, although the deadline has not passed."""
        self._is_closed = True

    @property
    def has_opened(self) -> bool:
        return self._deadline is not None

    @property
    def has_expired(self) -> bool:
        with self._lock:
            return self._has_expired()

    def check(self, method: str, target: str) -> None:
        if self.has_expired:
            reason = "has lost its Lease"
        elif self._is_closed:
            reason = "is shutting down"
        elif not self.has_opened:
            reason = "does not hold its Lease yet"
        else:
            return
        raise ClosedError(f"{method} {target.partition('?')[0]} was not sent: this process {reason}.")

    def _has_expired(self) -> bool:
        return self._deadline is not None and now() >= self._deadline


class Fences:
    """A process writes only while the fence of each of its Leases is open, and until it shuts down."""

    def __init__(self, of_leases: Sequence[Fence]) -> None:
        self._own = Fence()
        self._own.open_until(float("inf"))
        self._all = [*of_leases, self._own]

    def close(self) -> None:
        self._own.close()

    @property
    def has_expired(self) -> bool:
        return any(fence.has_expired for fence in self._all)

    def check(self, method: str, target: str) -> None:
        for fence in self._all:
            fence.check(method, target)
