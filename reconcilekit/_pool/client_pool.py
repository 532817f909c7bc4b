"""The pool of Kubernetes clients."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from reconcilekit._auth.config import Identity
from reconcilekit._auth.credentials import Credentials
from reconcilekit._http.transport import Transport
from reconcilekit._objects.errors import InputError
from reconcilekit._pool.base import PoolStats
from reconcilekit._pool.pool import Pool

if TYPE_CHECKING:
    from kubernetes.client import ApiClient
    from kubernetes.dynamic import DynamicClient

    from reconcilekit._pool.official import SharedApiClient
    from reconcilekit._pool.official_dynamic import SharedDiscovery


class ClientPool:
    """One client for each identity, shared by all threads, and closed when nobody has used it for a while.

    `max_size` bounds the clients that are kept, and `idle_ttl` is in seconds. `timeout` is the seconds
    that a request waits for the server, unless it has a `_request_timeout` or is a watch or a log follow.

    Each client keeps up to 32 connections.
    """

    def __init__(self, max_size: int = 256, idle_ttl: float = 120, timeout: float = 60) -> None:
        if isinstance(timeout, bool) or not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        build = functools.partial(_Client, timeout=timeout)
        self._pool: Pool[Identity, _Client] = Pool(build, _Client.close, max_size=max_size, idle_ttl=idle_ttl)

    @contextlib.contextmanager
    def lease(self, credentials: Credentials) -> Iterator[ApiClient]:
        """An official `ApiClient` for a `with` block. Its settings are its own, and its connections are shared."""
        with self._pool.lease(_identity(credentials)) as client:
            yield client.official().for_lease()

    @contextlib.contextmanager
    def lease_dynamic(self, credentials: Credentials) -> Iterator[DynamicClient]:
        """The same client as a DynamicClient, whose discovery is kept in memory for every lease."""
        with self._pool.lease(_identity(credentials)) as client:
            yield client.dynamic()

    def invalidate(self, credentials: Credentials) -> bool:
        """Make the next lease build anew; current leases finish first. False if there was no such client."""
        return self._pool.invalidate(_identity(credentials))

    def stats(self) -> PoolStats:
        """How many clients are open and leased now, and totals since the pool was made."""
        return self._pool.stats()

    def close(self) -> None:
        """Close idle clients now, and leased ones as they are returned. Later leases raise ClosedError."""
        self._pool.close()

    def __len__(self) -> int:
        return len(self._pool)

    def __bool__(self) -> bool:
        return True  # or `pool or ClientPool()` would replace an empty one

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextlib.contextmanager
def lease_transport(pool: ClientPool, credentials: Credentials) -> Iterator[Transport]:
    """The lease for the library's own requests. It is a function so that ClientPool gains no public method."""
    with pool._pool.lease(_identity(credentials)) as client:
        yield client.transport


class _Client:
    """A transport, and the official clients on it. Those are lazy, since `kubernetes` imports slowly."""

    def __init__(self, identity: Identity, timeout: float) -> None:
        self.transport = Transport(identity)
        self.transport.authenticator.current()  # credentials that cannot be had fail the build
        self._timeout = timeout
        self._official: SharedApiClient | None = None
        self._discovery: SharedDiscovery | None = None
        self._official_lock, self._dynamic_lock = threading.Lock(), threading.Lock()

    def official(self) -> SharedApiClient:
        with self._official_lock:
            if self._official is None:
                from reconcilekit._pool.official import SharedApiClient

                self._official = SharedApiClient(self.transport, self._timeout)
            return self._official

    def dynamic(self) -> DynamicClient:
        with self._dynamic_lock:
            if self._discovery is None:
                from reconcilekit._pool.official_dynamic import SharedDiscovery

                self._discovery = SharedDiscovery(self.official())
        return self._discovery.client_on(self.official().for_lease())

    def close(self) -> None:
        try:
            if self._official is not None:
                self._official.stop_threads()
        finally:
            self.transport.close()


def _identity(credentials: Credentials) -> Identity:
    if not isinstance(credentials, Credentials):
        raise InputError(f"A ClientPool takes Credentials, not {type(credentials).__name__}.")
    return credentials._identity
