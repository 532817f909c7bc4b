"""When a watch may next ask the server for something."""

from collections import deque

from reconcilekit._waiting import backoff

FIRST_DELAY = 0.8
LONGEST_DELAY = 30.0
LONGEST_RETRY_AFTER = 300.0
# Between two watch connections, whatever became of the first.
LEAST_INTERVAL = 1.0
# Lists and watch connections together, in any one minute.
ATTEMPTS_PER_MINUTE = 10


class Pacer:
    """Jittered back-off as in client-go, under two limits that no behaviour of the server can defeat."""

    def __init__(self) -> None:
        self.failures = 0
        self._not_before = self._last_connection = float("-inf")
        self._attempts: deque[float] = deque(maxlen=ATTEMPTS_PER_MINUTE)

    def delay(self, now: float, *, connecting: bool) -> float:
        earliest = self._not_before
        if connecting:
            earliest = max(earliest, self._last_connection + LEAST_INTERVAL)
        if len(self._attempts) == ATTEMPTS_PER_MINUTE:
            earliest = max(earliest, self._attempts[0] + 61)
        return max(earliest - now, 0)

    def attempted(self, now: float, *, connecting: bool) -> None:
        self._attempts.append(now)
        if connecting:
            self._last_connection = now

    def failed(self, now: float, retry_after: float | None) -> None:
        delay = backoff(self.failures, FIRST_DELAY, LONGEST_DELAY / 1.5, jitter=(1, 1.5))
        self._not_before = now + max(delay, min(retry_after or 0, LONGEST_RETRY_AFTER))
        self.failures += 1
