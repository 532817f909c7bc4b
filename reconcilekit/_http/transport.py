"""Authenticated HTTP to one server. Every request of the library and of a leased client passes here."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPHeaderDict, Timeout
from urllib3.exceptions import ClosedPoolError

from reconcilekit._auth.authenticator import Authentication, Authenticator
from reconcilekit._auth.config import Identity
from reconcilekit._http.route import NETWORK_ERRORS, Route
from reconcilekit._objects.errors import ClosedError, InputError

CONNECTIONS = 32
READ_SIZE = 2**16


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
