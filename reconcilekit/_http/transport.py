"""Authenticated HTTP to one server. Every request of the library and of a leased client passes here."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPHeaderDict, Timeout
from urllib3.exceptions import ClosedPoolError

from reconcilekit._auth.authenticator import Authenticator, Proof
from reconcilekit._auth.config import Identity
from reconcilekit._http.route import NETWORK_ERRORS, Route
from reconcilekit._objects.errors import ClosedError, InputError

if TYPE_CHECKING:
    from reconcilekit._http.stream import Stream

CONNECTIONS = 32
READ_SIZE = 2**16


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str] = field(repr=False)  # case-insensitive
    data: bytes = field(repr=False)


class Transport:
    """Thread-safe. It follows no redirect, and repeats a request only once, with new credentials."""

    _current: tuple[Proof, HTTPConnectionPool] | None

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

    def stream(
        self, target: str, *, headers: Mapping[str, str], connect_timeout: float, read_timeout: float
    ) -> Stream:
        """A GET on a connection of its own. Nothing happens until it is opened."""
        from reconcilekit._http.stream import Stream

        return Stream(self, target, headers, connect_timeout, read_timeout)

    def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | str | None,
        timeout: Timeout,
    ) -> BaseHTTPResponse:
        """A response whose body is still to be read."""

        def attempt(proof: Proof) -> BaseHTTPResponse:
            while True:
                try:
                    return self.exchange(self._pooled(proof), proof, method, target, headers, body, timeout)
                except ClosedPoolError:  # a new certificate replaced the connections; nothing was sent
                    proof = self.authenticator.current()

        try:
            proof = self.authenticator.current()
            return self.refreshing(attempt, proof, self._authenticator.after_rejection)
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
        attempt: Callable[[Proof], BaseHTTPResponse], proof: Proof, renew: Callable[[Proof], Proof | None]
    ) -> BaseHTTPResponse:
        """One attempt, and after a 401 one more if there is something new to show."""
        response = attempt(proof)
        if response.status != 401:
            return response
        try:
            renewed = renew(proof)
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
        proof: Proof,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | str | None,
        timeout: Timeout,
    ) -> BaseHTTPResponse:
        if not target.startswith("/"):
            raise InputError("A request's path must begin with a slash.")
        try:
            return connections.urlopen(
                method,
                self.route.prefix + target,
                body,
                self._headers(headers, proof),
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

    def _pooled(self, proof: Proof) -> HTTPConnectionPool:
        """A connection keeps the certificate that it was made with, so a new one needs new connections."""
        current = self._current
        if current and current[0].context is proof.context:
            return current[1]
        with self._lock:
            if self._closed:
                raise ClosedError("This client was closed during a request.")
            current = self._current
            if current and current[0].context is proof.context:
                return current[1]
            connections = self.route.connections(proof, CONNECTIONS)
            self._current = proof, connections
        if current:
            current[1].close()  # requests in flight finish first
        return connections

    def _headers(self, given: Mapping[str, str], proof: Proof) -> Mapping[str, str]:
        """As in client-go, a request's own Authorization or Impersonate-User stands."""
        names = {name.lower() for name in given}
        headers = dict(given)
        if proof.authorization and "authorization" not in names:
            headers["Authorization"] = proof.authorization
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
