"""The official DynamicClient, with its discovery in memory."""

import os
import threading
from pathlib import Path
from typing import Any

from kubernetes.client import ApiClient
from kubernetes.dynamic import DynamicClient, LazyDiscoverer


def dynamic_client(api_client: ApiClient) -> DynamicClient:
    return DynamicClient(api_client, discoverer=_MemoryDiscoverer)


class _MemoryDiscoverer(LazyDiscoverer):  # type: ignore[misc]
    """The stock one shares a temporary file among all users of a host, and has no lock."""

    def __init__(self, client: DynamicClient, cache_file: str | None) -> None:
        self._lock = threading.RLock()
        super().__init__(client, str(Path(os.devnull, "never-exists")))

    def search(self, **query: Any) -> Any:
        with self._lock:
            return super().search(**query)

    def invalidate_cache(self) -> None:
        with self._lock:
            super().invalidate_cache()

    def _write_cache(self) -> None:
        pass
