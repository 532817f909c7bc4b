"""The way to one server: proxy, sockets and TLS, and what their failures mean."""

from __future__ import annotations

import base64
import contextlib
import http.client
import ipaddress
import os
import re
import socket
import ssl
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url, parse_url
from urllib3.util.connection import create_connection
from urllib3.util.ssl_match_hostname import CertificateError

from reconcilekit._auth.authenticator import Authentication
from reconcilekit._auth.config import Cluster, proxy_url
from reconcilekit._auth.tls import proxy_context
from reconcilekit._http.guards import before_sending
from reconcilekit._objects.errors import CredentialsError, ReconcileKitError, UnreachableError
from reconcilekit._objects.text import clip, inert


def proxy_for(cluster: Cluster) -> Url | None:
    """The cluster's own proxy, else the environment's, by the rules of Go's net/http."""
    if cluster.proxy:
        return proxy_url(cluster.proxy)
    server = parse_url(cluster.host)
    proxy = _variable("HTTPS_PROXY" if cluster.uses_tls else "HTTP_PROXY")
    port = server.port or (443 if cluster.uses_tls else 80)
    if not proxy or _is_exempt(str(server.host).strip("[]"), port):
        return None
    return proxy_url(proxy if "://" in proxy else f"http://{proxy}")


def proxy_login(proxy: Url) -> tuple[bytes, bytes] | None:
    user, _, password = (proxy.auth or "").partition(":")
    return (unquote(user).encode(), unquote(password).encode()) if proxy.auth else None


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_exempt(host: str, port: int) -> bool:
    address = _address(host)
    if host == "localhost" or (address is not None and address.is_loopback):
        return True
    rules = (rule.strip() for rule in _variable("NO_PROXY").lower().split(","))
    return any(_matches(rule, host, port) for rule in rules if rule)


def _matches(rule: str, host: str, port: int) -> bool:
    if rule == "*":
        return True
    if rule.count(":") == 1 or "]:" in rule:
        rule, _, only_port = rule.rpartition(":")
        if only_port != str(port):
            return False
    if (address := _address(host)) is not None:
        with contextlib.suppress(ValueError):
            return address in ipaddress.ip_network(rule.strip("[]"), strict=False)
        return False
    rule = rule.removeprefix("*") if rule.startswith("*.") else rule
    return host.endswith(rule) if rule.startswith(".") else host == rule or host.endswith(f".{rule}")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def socks_connect(sock: socket.socket, proxy: Url, host: str, port: int) -> None:
    """Ask a SOCKS5 proxy for a connection (RFC 1928 and 1929). The proxy resolves the name."""
    login = proxy_login(proxy)
    sock.sendall(b"\x05\x02\x00\x02" if login else b"\x05\x01\x00")
    greeting = _receive(sock, 2)
    if login and greeting == b"\x05\x02":
        sock.sendall(b"\x01" + b"".join(map(_counted, login)))
        if _receive(sock, 2)[1]:
            raise ConnectionError("the SOCKS5 proxy refused the user name and password")
    elif greeting != b"\x05\x00":
        raise ConnectionError("the proxy does not speak SOCKS5, or wants another way to log in")
    if (address := _address(host)) is None:
        destination = b"\x03" + _counted(host.encode("idna"))
    else:
        destination = (b"\x01" if address.version == 4 else b"\x04") + address.packed
    sock.sendall(b"\x05\x01\x00" + destination + port.to_bytes(2))
    _, refusal, _, address_type = _receive(sock, 4)
    if refusal:
        raise ConnectionError(f"the SOCKS5 proxy could not connect (reply {refusal})")
    bound_address = {1: 4, 4: 16}.get(address_type) or _receive(sock, 1)[0]
    _receive(sock, bound_address + 2)


def _counted(field: bytes) -> bytes:
    if len(field) > 255:
        raise ConnectionError("a name or password is too long for SOCKS5")
    return bytes([len(field)]) + field


def _receive(sock: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := sock.recv(count - len(data))):
            raise ConnectionError("the SOCKS5 proxy closed the connection")
        data += more
    return data


Dial = Callable[[tuple[str, int], float | None], socket.socket]
NETWORK_ERRORS = (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError)

# Probes find a peer that vanished under a watch, and keep load balancers from dropping an idle watch.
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
                # A mismatch's own text would list the names in the certificate.
                reason = getattr(cause, "verify_message", None) or "hostname mismatch"
                reason = inert(clip(reason, 300)).rstrip(".")
                return CredentialsError(f"The certificate of {where} is not trusted: {reason}.")
            if isinstance(cause, ssl.SSLError) and _refuses_certificate(str(getattr(cause, "reason", ""))):
                return CredentialsError(f"{where} refused our client certificate: {cause.reason}.")
        return UnreachableError(f"No complete reply from {where}: {_describe(causes)}.")


class _Connection(HTTPConnection):
    def __init__(self, *args: Any, dial: Dial, **options: Any) -> None:
        super().__init__(*args, **options)
        self._dial = dial

    def request(self, *args: Any, **options: Any) -> None:
        if self.sock is None:  # without TLS, urllib3 connects only as it sends
            self.connect()
        before_sending()
        super().request(*args, **options)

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
    if tunnel := re.match(r"Tunnel connection failed: \d{3}", str(root)):
        return tunnel[0]  # the words after the status are the other side's own
    if isinstance(root, OSError):
        return inert(clip(root.strerror or str(root), 300))
    if isinstance(root, http.client.BadStatusLine):
        return "the answer is not HTTP"
    return f"the reply broke off or was malformed ({type(root).__name__})"
