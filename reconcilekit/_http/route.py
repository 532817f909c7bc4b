"""The way to one server: sockets, proxy and TLS, and what their failures mean."""

from __future__ import annotations

import base64
import http.client
import socket
import ssl
from collections.abc import Callable, Iterator
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import parse_url
from urllib3.util.connection import create_connection
from urllib3.util.ssl_match_hostname import CertificateError

from reconcilekit._auth.authenticator import Authentication
from reconcilekit._auth.config import Cluster
from reconcilekit._auth.tls import proxy_context
from reconcilekit._http.proxies import proxy_for, proxy_login, socks_connect
from reconcilekit._objects.errors import CredentialsError, ReconcileKitError, UnreachableError
from reconcilekit._objects.text import clip, inert

Dial = Callable[[tuple[str, int], float | None], socket.socket]
NETWORK_ERRORS = (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError)

# Probes find a peer that vanished under a watch, and keep load balancers from dropping a quiet one.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, k), v) for k, v in _KEEPALIVE.items() if hasattr(socket, k)),
]


class Route:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.proxy = proxy = proxy_for(cluster)
        self._socks = proxy if proxy and str(proxy.scheme).startswith("socks") else None
        is_forwarded = proxy and not self._socks and not cluster.uses_tls
        # What goes before a target on the request line.
        self.prefix = cluster.host if is_forwarded else parse_url(cluster.host).path or ""

    def connections(
        self, auth: Authentication, size: int, dial: Dial = create_connection
    ) -> urllib3.HTTPConnectionPool:
        """A pool that keeps `size` connections. None is made yet."""
        options: dict[str, Any] = {"maxsize": size}
        if auth.context is not None:
            options |= {
                "ssl_context": auth.context,
                "cert_reqs": auth.context.verify_mode,
                "server_hostname": self.cluster.server_name or None,
            }
        if self.proxy is None or self._socks:
            manager = urllib3.PoolManager(**options)
        else:
            manager = urllib3.ProxyManager(
                self.proxy._replace(auth=None).url,
                proxy_headers=self.proxy_headers(),
                proxy_ssl_context=proxy_context(auth.material.ca) if self.proxy.scheme == "https" else None,
                **options,
            )
        pool = manager.connection_from_url(self.cluster.host)
        pool.ConnectionCls = _TlsConnection if pool.scheme == "https" else _Connection
        pool.conn_kw["dial"] = _prepared(dial, self._socks)
        return pool

    def proxy_headers(self) -> dict[str, str]:
        login = proxy_login(self.proxy) if self.proxy else None
        return (
            {"proxy-authorization": f"Basic {base64.b64encode(b':'.join(login)).decode()}"} if login else {}
        )

    def failure(self, error: BaseException) -> ReconcileKitError:
        """The error to raise for one of NETWORK_ERRORS."""
        where = self.cluster.host + (f" through the proxy {self.proxy.netloc}" if self.proxy else "")
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError | CertificateError):
                reason = inert(clip(getattr(cause, "verify_message", None) or str(cause), 300)).rstrip(".")
                return CredentialsError(f"The certificate of {where} is not trusted: {reason}.")
            if isinstance(cause, ssl.SSLError) and _refuses_certificate(str(getattr(cause, "reason", ""))):
                return CredentialsError(f"{where} refused our client certificate: {cause.reason}.")
        return UnreachableError(f"No complete reply from {where}: {_describe(causes)}.")


class _Connection(HTTPConnection):
    def __init__(self, *args: Any, dial: Dial, **options: Any) -> None:
        super().__init__(*args, **options)
        self._dial = dial

    def _new_conn(self) -> socket.socket:  # the hook that urllib3's own SOCKS support uses
        timeout = self.timeout if isinstance(self.timeout, int | float) else None
        return self._dial((self._dns_host.strip("[]"), self.port), timeout)


class _TlsConnection(_Connection, HTTPSConnection):
    pass


def _prepared(dial: Dial, socks: urllib3.util.Url | None) -> Dial:
    def connect(address: tuple[str, int], timeout: float | None) -> socket.socket:
        sock = dial((str(socks.host).strip("[]"), socks.port or 1080) if socks else address, timeout)
        try:
            for option in _SOCKET_OPTIONS:
                sock.setsockopt(*option)
            if socks:
                socks_connect(sock, socks, *address)
        except BaseException:
            sock.close()
            raise
        return sock

    return connect


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """urllib3 keeps what went wrong among an error's arguments."""
    while error is not None:
        yield error
        error = next((arg for arg in error.args if isinstance(arg, BaseException)), error.__cause__)


def _refuses_certificate(reason: str) -> bool:
    return "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason)


def _describe(causes: list[BaseException]) -> str:
    root = causes[-1]
    if isinstance(root, TimeoutError | urllib3.exceptions.ReadTimeoutError):
        return "timed out"
    if isinstance(root, socket.gaierror):
        return f"the name cannot be resolved ({root.strerror})"
    if isinstance(root, OSError):
        return inert(clip(root.strerror or str(root), 300))
    if isinstance(root, http.client.BadStatusLine):
        return "the answer is not HTTP"
    return f"the reply broke off or was malformed ({type(root).__name__})"
