"""A long response on a connection of its own, which any thread can end at any moment."""

from __future__ import annotations

import contextlib
import errno
import os
import selectors
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, Timeout

from reconcilekit._auth.authenticator import Authentication
from reconcilekit._http.route import NETWORK_ERRORS
from reconcilekit._http.transport import READ_SIZE, Reply, Transport, discard, read_body
from reconcilekit._objects.errors import InputError, UnreachableError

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
