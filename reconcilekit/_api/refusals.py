"""The reads that we can do without and may not make, so that each is not refused over and over."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import TTLCache

from reconcilekit._api.errors import is_forbidden
from reconcilekit._api.wire import Resource
from reconcilekit._objects.errors import ApiError
from reconcilekit._telemetry import log

_ASK_AGAIN_AFTER = 3600.0


class Refusals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._refused: TTLCache[tuple[Resource, str], None] = TTLCache(2**16, _ASK_AGAIN_AFTER)

    @contextmanager
    def asking(self, resource: Resource, namespace: str) -> Iterator[bool]:
        """Gives whether to ask. A 403 ends the block, and is not raised."""
        with self._lock:
            may_ask = (resource, namespace) not in self._refused
        try:
            yield may_ask
        except ApiError as error:
            if not is_forbidden(error):
                raise
            with self._lock:
                self._refused[resource, namespace] = None
            log("info", "read.not_allowed", error=str(error))
