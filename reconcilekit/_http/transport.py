"""Authenticated HTTP to one server. Every request of the library and of a leased client passes here."""

from __future__ import annotations

import contextlib
import errno
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPHeaderDict, Timeout
from urllib3.exceptions import ClosedPoolError

from reconcilekit._auth.authenticator import Authentication, Authenticator
from reconcilekit._auth.config import Identity
from reconcilekit._http.guards import send_guarded
from reconcilekit._http.route import NETWORK_ERRORS, Route
from reconcilekit._objects.errors import ClosedError, InputError, UnreachableError

CONNECTIONS = 32
READ_SIZE = 2**16
COMPRESSED = {"Accept-Encoding": "gzip"}  # the API server compresses replies of over 128 KiB


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str] = field(repr=False)  # case-insensitive
    data: bytes = field(repr=False)


class Transport:
    """Thread-safe. It follows no redirect, and repeats a request only once, with new credentials."""

    _current: tuple[Authentication, HTTPConnectionPool] | None

    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.route = Route(identity.cluster)
        self._impersonation = identity.impersonation.headers() if identity.impersonation else []
        self._closed = False
        self._start_afresh()

    def request(
        self,
        method: str,
        target: str,
        *,
        headers: Mapping[str, str],
        body: bytes | None = None,
        timeout: float,
    ) -> Reply:
        """`target` is a quoted path and query. `timeout` bounds each wait, and the reading of the body."""
        response = self.send(method, target, headers, body, Timeout(connect=timeout, read=timeout))
        try:
            return Reply(response.status, response.headers, read_body(response, timeout))
        except NETWORK_ERRORS as error:
            raise self.route.failure(error) from error

    def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | str | None,
        timeout: Timeout,
    ) -> BaseHTTPResponse:
        """A response whose body is still to be read."""

        def attempt(auth: Authentication) -> BaseHTTPResponse:
            while True:
                try:
                    return self.exchange(self._pooled(auth), auth, method, target, headers, body, timeout)
                except ClosedPoolError:  # a new certificate replaced the connections; nothing was sent
                    auth = self.authenticator.current()

        try:
            auth = self.authenticator.current()
            return self.refreshing(attempt, auth, self._authenticator.after_rejection)
        except NETWORK_ERRORS as error:
            raise self.route.failure(error) from error

    @property
    def authenticator(self) -> Authenticator:
        if self._closed:
            raise ClosedError("This client was closed. Use a client only inside the block that leased it.")
        if self._pid != os.getpid():
            self._start_afresh()
        return self._authenticator

    @staticmethod
    def refreshing(
        attempt: Callable[[Authentication], BaseHTTPResponse],
        auth: Authentication,
        renew: Callable[[Authentication], Authentication | None],
    ) -> BaseHTTPResponse:
        """One attempt, and after a 401 one more if the credentials have changed."""
        response = attempt(auth)
        if response.status != 401:
            return response
        try:
            renewed = renew(auth)
        except BaseException:
            discard(response)
            raise
        if renewed is None:
            return response
        discard(response)
        return attempt(renewed)

    def exchange(
        self,
        connections: HTTPConnectionPool,
        auth: Authentication,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | str | None,
        timeout: Timeout,
    ) -> BaseHTTPResponse:
        if not target.startswith("/"):
            raise InputError("A request's path must begin with a slash.")

        def send() -> BaseHTTPResponse:
            try:
                return connections.urlopen(
                    method,
                    self.route.prefix + target,
                    body,
                    self._headers(headers, auth),
                    retries=False,
                    redirect=False,
                    assert_same_host=False,
                    timeout=timeout,
                    preload_content=False,
                )
            except NETWORK_ERRORS:
                raise
            except ValueError:
                pass  # its message quotes the header
            raise InputError("A request's method, path or header holds characters that HTTP cannot carry.")

        return send_guarded(method, target, body, send)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            current, self._current = self._current, None
        if current:
            current[1].close()

    def _start_afresh(self) -> None:
        """Also after a fork, when the sockets are the parent's and the locks may be held for ever."""
        self._lock = threading.Lock()
        self._authenticator = Authenticator(self.identity)
        self._current = None
        self._pid = os.getpid()

    def _pooled(self, auth: Authentication) -> HTTPConnectionPool:
        """A connection keeps the certificate that it was made with, so a new one needs new connections."""
        current = self._current
        if current and current[0].context is auth.context:
            return current[1]
        with self._lock:
            if self._closed:
                raise ClosedError("This client was closed during a request.")
            current = self._current
            if current and current[0].context is auth.context:
                return current[1]
            connections = self.route.connections(auth, CONNECTIONS)
            self._current = auth, connections
        if current:
            current[1].close()  # requests in flight finish first
        return connections

    def _headers(self, given: Mapping[str, str], auth: Authentication) -> Mapping[str, str]:
        """As in client-go, a request's own Authorization or Impersonate-User stands."""
        names = {name.lower() for name in given}
        headers = dict(given)
        if auth.authorization and "authorization" not in names:
            headers["Authorization"] = auth.authorization
        if "user-agent" not in names:
            headers["User-Agent"] = "reconcilekit"
        if not self._impersonation or "impersonate-user" in names:
            return headers
        repeatable = HTTPHeaderDict(headers)
        repeatable.extend(self._impersonation)
        return repeatable


def read_body(response: BaseHTTPResponse, timeout: float) -> bytes:
    """The whole body. A server that drips it, or never ends it, times out too."""
    deadline = time.monotonic() + timeout
    parts = []
    try:
        while part := response.read1(READ_SIZE, decode_content=True):
            parts.append(part)
            if time.monotonic() > deadline and not response.closed:
                raise TimeoutError
    except BaseException:
        discard(response)
        raise
    response.release_conn()
    return b"".join(parts)


def discard(response: BaseHTTPResponse) -> None:
    response.close()
    response.release_conn()


T = TypeVar("T")


class Stream:
    """A GET. One thread calls `open` and then `chunks`. Any thread may call `close`.

    Closing a socket does not wake a thread that waits on it; shutting it down does. TLS takes the
    socket object away during the handshake, so `close` shuts down a duplicate of its descriptor.
    """

    def __init__(
        self,
        transport: Transport,
        target: str,
        headers: Mapping[str, str],
        connect_timeout: float,
        read_timeout: float,
    ) -> None:
        self._transport = transport
        self._target = target
        self._headers = dict(headers)
        self._connect_timeout = connect_timeout
        self._read_timeout = read_timeout
        self._changed = threading.Condition()  # never held during I/O
        self._closed = False
        self._busy = False
        self._handle: socket.socket | None = None
        self._connections: HTTPConnectionPool | None = None
        self._response: BaseHTTPResponse | None = None

    def open(self) -> Reply:
        """Connect, and wait for the headers. Unless the status is 200, `data` is the body and all is over."""
        with self._working():
            authenticator = self._transport.authenticator
            response = self._response = self._transport.refreshing(
                self._attempt,
                self._aside(authenticator.current),
                lambda rejected: self._aside(lambda: authenticator.after_rejection(rejected)),
            )
            data = b"" if response.status == 200 else read_body(response, self._read_timeout)
        if response.status != 200:
            self.close()
        return Reply(response.status, response.headers, data)

    def chunks(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        try:
            while chunk := self._read():
                yield chunk
        finally:
            self.close()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            if self._handle is not None:
                with contextlib.suppress(OSError):
                    self._handle.shutdown(socket.SHUT_RDWR)
            if not self._busy:  # else the reader frees them as it wakes
                self._free()

    def _read(self) -> bytes:
        with self._working():
            if self._response is None:
                raise InputError("A stream must be opened before it is read.")
            return self._response.read1(READ_SIZE, decode_content=True)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with self._changed:
            self._require_open()
            self._busy = True
        try:
            yield
            self._require_open()  # our own shutdown can look like a clean end
        except BaseException as error:
            interrupted, self._closed = self._closed, True
            if not isinstance(error, NETWORK_ERRORS):
                raise
            raise (self._interruption() if interrupted else self._transport.route.failure(error)) from error
        finally:
            with self._changed:
                self._busy = False
                if self._closed:
                    self._free()

    def _attempt(self, auth: Authentication) -> BaseHTTPResponse:
        with self._changed:
            self._free()
        self._connections = connections = self._transport.route.connections(auth, 1, self._dial)
        timeout = Timeout(connect=self._connect_timeout, read=self._read_timeout)
        return self._transport.exchange(connections, auth, "GET", self._target, self._headers, None, timeout)

    def _dial(self, address: tuple[str, int], timeout: float | None) -> socket.socket:
        failure = OSError("the name has no address")
        candidates = self._aside(lambda: socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        for family, kind, protocol, _, endpoint in candidates:
            try:
                with contextlib.ExitStack() as unless_connected:
                    sock = unless_connected.enter_context(socket.socket(family, kind, protocol))
                    self._connect(sock, endpoint, timeout)
                    unless_connected.pop_all()
                    return sock
            except OSError as error:
                failure = error
        raise failure

    def _connect(self, sock: socket.socket, endpoint: Any, timeout: float | None) -> None:
        sock.setblocking(False)
        with self._changed:
            self._require_open()
            if self._handle is not None:
                self._handle.close()
            self._handle = sock.dup()
            code = sock.connect_ex(endpoint)  # begun under the lock, so that `close` has something to end
        if code in (errno.EINPROGRESS, errno.EWOULDBLOCK):
            with selectors.DefaultSelector() as selector:
                selector.register(sock, selectors.EVENT_WRITE)
                if not selector.select(timeout):
                    raise TimeoutError
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        sock.settimeout(timeout)

    def _aside(self, work: Callable[[], T]) -> T:
        """Nothing interrupts a name lookup or a credential source, so another thread waits for those."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
            with self._changed:
                self._changed.notify_all()

        helper = threading.Thread(target=run, name="reconcilekit-connect", daemon=True)
        helper.start()
        with self._changed:
            self._changed.wait_for(lambda: self._closed or outcome.done())
            self._require_open()
        helper.join()
        return outcome.result()

    def _require_open(self) -> None:
        if self._closed:
            raise self._interruption()

    def _interruption(self) -> UnreachableError:
        return UnreachableError(f"The stream from {self._transport.identity.cluster.host} was closed.")

    def _free(self) -> None:
        response, connections, handle = self._response, self._connections, self._handle
        self._response = self._connections = self._handle = None
        if response is not None:
            discard(response)
        if connections is not None:
            connections.close()
        if handle is not None:
            handle.close()
