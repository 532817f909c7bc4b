"""The official DynamicClient, with its discovery in memory."""

import copy
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kubernetes.client import ApiClient
from kubernetes.dynamic import DynamicClient, LazyDiscoverer
from kubernetes.dynamic.resource import ResourceList

from reconcilekit._pool.official import copier


class SharedDiscovery:
    """One identity's discovery. It asks through a client that no lessee holds."""

    def __init__(self, api_client: ApiClient) -> None:
        self._discoverer = DynamicClient(api_client, discoverer=_MemoryDiscoverer).resources

    def client_on(self, api_client: ApiClient) -> DynamicClient:
        return DynamicClient(
            api_client, discoverer=lambda client, _: _LeaseDiscoverer(client, self._discoverer)
        )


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

    def __iter__(self) -> Iterator[Any]:
        with self._lock:
            return iter(list(super().__iter__()))

    def _write_cache(self) -> None:
        pass


class _LeaseDiscoverer(LazyDiscoverer):  # type: ignore[misc]
    """A resource sends through the client that found it. So each lease gets copies that send through its own."""

    def __init__(self, client: DynamicClient, shared: _MemoryDiscoverer) -> None:
        self.client, self._shared = client, shared
        self._cache: dict[str, Any] = {}

    @property
    def version(self) -> Any:
        return copy.deepcopy(self._shared.version)

    def search(self, **query: Any) -> list[Any]:
        return [self._own(resource) for resource in self._shared.search(**query)]

    def invalidate_cache(self) -> None:
        self._shared.invalidate_cache()

    def __iter__(self) -> Iterator[Any]:
        return ([self._own(resource) for resource in resources] for resources in self._shared)

    def _write_cache(self) -> None:
        pass

    def _own(self, resource: Any) -> Any:
        if isinstance(resource, ResourceList):  # which remembers the resource of its items
            return copier(resource)(client=self.client, _ResourceList__base_resource=None)
        own = copier(resource)(client=self.client)
        own.subresources = {name: copier(each)(parent=own) for name, each in own.subresources.items()}
        return own
