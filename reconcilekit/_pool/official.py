"""The official ApiClient, sending through our transport.

`kubernetes.stream` (exec, attach and port-forward) bypasses the transport. For the length of a call it replaces
a method of the client, and it opens a websocket from the file paths in the client's Configuration.
"""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Mapping
from multiprocessing.pool import ThreadPool
from typing import Any, Self, TypeVar

from kubernetes.client import ApiClient, Configuration
from kubernetes.client.rest import RESTClientObject
from urllib3 import BaseHTTPResponse, Timeout
from urllib3._request_methods import RequestMethods

from reconcilekit._auth.tls import as_file
from reconcilekit._http.route import NETWORK_ERRORS
from reconcilekit._http.transport import COMPRESSED, Transport
from reconcilekit._objects.errors import CredentialsError, InputError, UnreachableError

T = TypeVar("T")
PATCHED_METHOD = "request" if hasattr(ApiClient, "request") else "call_api"


class _Call(threading.local):
    """This thread's websocket call, if it is in one."""

    method: Callable[..., Any] | None = None
    cleanup: contextlib.ExitStack | None = None
    authorization: str | None = None
    ssl_ca_cert: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


def _during_call(name: str) -> property:
    # Configuration.__init__ assigns its defaults, which must not stick.
    return property(lambda self: getattr(self._call, name), lambda self, value: None)


class WebSocketConfiguration(Configuration):  # type: ignore[misc]
    """Holds credentials only for the thread that opens a websocket, and only while it does."""

    _call = _Call()  # always empty: a configuration gets its own with its first call
    ssl_ca_cert = _during_call("ssl_ca_cert")
    cert_file = _during_call("cert_file")
    key_file = _during_call("key_file")

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        cluster, proxy = transport.identity.cluster, transport.route.proxy
        super().__init__(host=cluster.host)
        self.verify_ssl = not cluster.insecure
        self.tls_server_name = cluster.server_name or None
        self.proxy = proxy._replace(auth=None).url if proxy and proxy.scheme == "http" else None
        self.proxy_headers = transport.route.proxy_headers() if self.proxy else None
        self.no_proxy = None

    def __deepcopy__(self, memo: object) -> WebSocketConfiguration:
        return WebSocketConfiguration(self._transport)

    def websocket_authorization(self) -> str | None:
        return self._call.authorization

    def _begin_call(self, method: Callable[..., Any]) -> None:
        if self._transport.identity.impersonation:
            raise CredentialsError(
                "kubernetes.stream drops impersonation headers, and would act as the impersonator."
            )
        if self._transport.route.proxy and not self.proxy:
            raise CredentialsError("kubernetes.stream can use an http:// proxy, and no other kind.")
        auth = self._transport.authenticator.current()
        material, call = auth.material, self.__dict__.setdefault("_call", _Call())
        self._end_call()
        call.method, call.authorization, call.cleanup = method, auth.authorization, contextlib.ExitStack()
        files = {"ssl_ca_cert": material.ca, "cert_file": material.certificate, "key_file": material.key}
        for name, content in files.items():
            if content:
                setattr(call, name, call.cleanup.enter_context(as_file(content)))

    def _end_call(self) -> None:
        if self._call.cleanup is not None:
            self._call.cleanup.close()
        vars(self._call).clear()


class PerThreadMethod:
    """A method whose replacement only the replacing thread sees. Others' requests would become websockets."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self._original = original

    def __get__(self, client: Any, owner: type | None = None) -> Any:
        if client is None:
            return self._original
        return client.configuration._call.method or self._original.__get__(client)

    def __set__(self, client: Any, method: Callable[..., Any]) -> None:
        if getattr(method, "__func__", None) is self._original:
            client.configuration._end_call()
        else:
            client.configuration._begin_call(method)

    def __delete__(self, client: Any) -> None:
        client.configuration._end_call()


_ASYNC_THREADS = 4
_LONG_RUNNING = re.compile(r"[?&](?:watch|follow)=(?:true|1)(?:&|$)", re.IGNORECASE)
_SERVER_TIMEOUT = re.compile(r"[?&]timeoutSeconds=([1-9]\d{0,8})(?:&|$)")


def copier(original: T) -> Callable[..., T]:
    """Makes shallow copies that have dicts and lists of their own. Its keywords replace attributes.

    `copy.copy` costs several times as much, and trips over a dynamic resource's __getattr__.
    """
    kind, state = type(original), vars(original)
    containers = [name for name, value in state.items() if isinstance(value, dict | list | set)]

    def copy(**attributes: Any) -> T:
        twin, own = object.__new__(kind), state | attributes
        for name in containers:
            own[name] = own[name].copy()
        object.__setattr__(twin, "__dict__", own)
        return twin

    return copy


class _AsyncThreads:
    """The threads for `async_req` calls, which all leases share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ThreadPool | None = None

    def get(self) -> ThreadPool:
        with self._lock:
            self._pool = self._pool or ThreadPool(_ASYNC_THREADS)
            return self._pool

    def stop(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.close()
            pool.join()


class SharedApiClient(ApiClient):  # type: ignore[misc]
    """An ApiClient whose connections and threads many use at once, and only its pool closes."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        super().__init__(WebSocketConfiguration(transport), pool_threads=_ASYNC_THREADS)
        self.rest_client = _RestClient(self.configuration, _Sender(transport, timeout))
        self._identity = transport.identity  # for Credentials.from_client
        self._threads = _AsyncThreads()
        self._copiers: tuple[Callable[..., Any], ...] = tuple(
            map(copier, (self, self.configuration, self.rest_client, self.rest_client.pool_manager))
        )

    def for_lease(self) -> Self:
        """A copy with settings of its own. A new ApiClient would cost as much as a request."""
        client, configuration, rest_client, sender = self._copiers
        own = configuration()
        copy: Self = client(
            configuration=own, rest_client=rest_client(configuration=own, pool_manager=sender())
        )
        return copy

    def close(self) -> None:
        """Does nothing, since other leases may be using the connections."""

    def stop_threads(self) -> None:
        """Wait for `async_req` calls, and end the threads that ran them."""
        self._threads.stop()

    def _get_pool(self) -> ThreadPool:  # newer releases call this, and older ones read `pool`
        return self._threads.get()

    pool = property(_get_pool)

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
        headers, is_long = headers or {}, bool(_LONG_RUNNING.search(target))
        if method == "GET" and not is_long and "accept-encoding" not in map(str.lower, headers):
            headers = {**headers, **COMPRESSED}
        request = (
            method,
            target,
            headers,
            body,
            timeout or (self._long_timeout(target) if is_long else self._timeout),
        )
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

    def _long_timeout(self, target: str) -> Timeout:
        # Silence is normal here, until the time at which the server promised to end it.
        promised = _SERVER_TIMEOUT.search(target)
        return Timeout(connect=self._seconds, read=int(promised[1]) + self._seconds if promised else None)


def _was_dropped(error: UnreachableError) -> bool:
    reasons = error.__cause__.args if error.__cause__ else ()
    return any(isinstance(reason, ConnectionResetError) for reason in reasons)
