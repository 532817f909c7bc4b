"""The official ApiClient, sending through our transport."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from typing import Any

from kubernetes.client import ApiClient
from kubernetes.client.rest import RESTClientObject
from urllib3 import BaseHTTPResponse, Timeout
from urllib3._request_methods import RequestMethods

from reconcilekit._http.route import NETWORK_ERRORS
from reconcilekit._http.transport import Transport
from reconcilekit._objects.errors import InputError, UnreachableError
from reconcilekit._pool.official_websocket import PATCHED_METHOD, PerThreadMethod, WebSocketConfiguration

_ASYNC_THREADS = 4
_LONG_RUNNING = re.compile(r"[?&](?:watch|follow)=(?:true|1)(?:&|$)", re.IGNORECASE)
_SERVER_TIMEOUT = re.compile(r"[?&]timeoutSeconds=([1-9]\d{0,8})(?:&|$)")


class SharedApiClient(ApiClient):  # type: ignore[misc]
    """An ApiClient that many threads use at once, and that only its pool closes."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        super().__init__(WebSocketConfiguration(transport), pool_threads=_ASYNC_THREADS)
        self.rest_client = _RestClient(self.configuration, _Sender(transport, timeout))
        self._threads_lock = threading.Lock()

    def close(self) -> None:
        """Does nothing, since other leases may be using this client."""

    def stop_threads(self) -> None:
        """Wait for `async_req` calls, and end the threads that ran them."""
        super().close()

    @property
    def pool(self) -> Any:
        with self._threads_lock:  # older releases start a pool for each thread that races here
            return super().pool

    def update_params_for_auth(self, headers: dict[str, str], *args: Any, **options: Any) -> None:
        if authorization := self.configuration.websocket_authorization():
            headers["authorization"] = authorization
        super().update_params_for_auth(headers, *args, **options)


setattr(SharedApiClient, PATCHED_METHOD, PerThreadMethod(getattr(ApiClient, PATCHED_METHOD)))


class _RestClient(RESTClientObject):  # type: ignore[misc]
    def __init__(self, configuration: WebSocketConfiguration, sender: _Sender) -> None:
        super().__init__(configuration)
        self.pool_manager = sender

    def request(self, *args: Any, _request_timeout: Any = None, **options: Any) -> Any:
        if isinstance(_request_timeout, float) and _request_timeout:  # which older releases ignore
            _request_timeout = (_request_timeout, _request_timeout)
        return super().request(*args, _request_timeout=_request_timeout, **options)


class _Sender(RequestMethods):
    """Stands in for the urllib3.PoolManager, the one seam that every supported release has."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        super().__init__()
        self._transport = transport
        self._host = transport.identity.cluster.host
        self._seconds = timeout
        self._timeout = Timeout(connect=timeout, read=timeout)

    def urlopen(  # type: ignore[override]
        self,
        method: str,
        url: str,
        body: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: Timeout | None = None,
        preload_content: bool = True,
        **_: Any,
    ) -> BaseHTTPResponse:
        if not url.startswith(f"{self._host}/"):
            raise InputError(f"This client's credentials are for {self._host}, and go nowhere else.")
        target = url[len(self._host) :]
        request = method, target, headers or {}, body, timeout or self._default_timeout(target)
        try:
            response = self._transport.send(*request)
        except UnreachableError as error:
            # The server may close a kept connection just as we use it. A read is safe to repeat.
            if method not in ("GET", "HEAD") or not _was_dropped(error):
                raise
            response = self._transport.send(*request)
        if preload_content:
            try:
                response.read(cache_content=True)
            except NETWORK_ERRORS as error:
                raise self._transport.route.failure(error) from error
        return response

    def clear(self) -> None:
        """The transport owns the connections."""

    def _default_timeout(self, target: str) -> Timeout:
        if not _LONG_RUNNING.search(target):
            return self._timeout
        # Silence is normal here, until the time at which the server promised to end it.
        promised = _SERVER_TIMEOUT.search(target)
        return Timeout(connect=self._seconds, read=int(promised[1]) + self._seconds if promised else None)


def _was_dropped(error: UnreachableError) -> bool:
    reasons = error.__cause__.args if error.__cause__ else ()
    return any(isinstance(reason, ConnectionResetError) for reason in reasons)
