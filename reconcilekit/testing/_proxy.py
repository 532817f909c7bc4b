"""A loopback proxy that injects faults between a client and a real API server."""

import contextlib
import http.client
import socket
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import parse_qs, urlsplit

import orjson

from reconcilekit._auth.credentials import Credentials
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit.testing._control_plane import ControlPlane, context_for

Fault = Literal["close", "one_event", "cut_line", "stall", "lose_reply"] | int | None


@pickled_by_public_name
class ProxiedRequest(NamedTuple):
    """A request that reached a FaultyProxy. The proxy's `fault` function gets one, and picks its fault."""

    method: str
    uri: str

    @property
    def is_watch(self) -> bool:
        """Whether it opens a watch."""
        return parse_qs(urlsplit(self.uri).query).get("watch", [""])[0] in ("true", "True", "1")

    @property
    def is_write(self) -> bool:
        """Whether it asks for a change. A dry run does not."""
        return self.method != "GET" and "dryRun=" not in self.uri


class FaultyProxy:
    """Forwards requests as `user`, who may do anything. Use it in a `with` block, with its `credentials`.

    Set `watch_fault` for every new watch, or `fault` to a function that picks one for each request:

    close: answer 200 and end at once.       one_event: end after one event.
    cut_line: break off inside an event.     stall: send the headers, then nothing.
    lose_reply: forward, then hang up.       a number: answer with that status; 429 has Retry-After: 1.
    """

    def __init__(self, plane: ControlPlane, user: str = "proxied") -> None:
        self.watch_fault: Fault = None
        self.fault: Callable[[ProxiedRequest], Fault] = lambda request: None
        self.requests: list[ProxiedRequest] = []
        self._plane, self._user = plane, user
        self._upstream = context_for(plane, user, ("system:masters",), serving=False)
        self._front = context_for(plane, "proxy", serving=True)
        self._front.verify_mode = ssl.CERT_REQUIRED
        self._lock = threading.Lock()
        self._open: set[_Handler] = set()
        self._server = _Server(self)
        threading.Thread(
            target=self._server.serve_forever, args=(0.1,), name="faulty-proxy", daemon=True
        ).start()

    @property
    def kubeconfig(self) -> dict[str, Any]:
        """A kubeconfig, as a dict, that reaches the server through this proxy."""
        config = self._plane.kubeconfig_for(self._user)
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self._server.server_port}"
        return config

    @property
    def credentials(self) -> Credentials:
        """Credentials that reach the server through this proxy."""
        return Credentials.from_kubeconfig(self.kubeconfig)

    def cut_watches(self) -> None:
        """Break the watches that are open now."""
        for handler in self._handlers():
            if handler.is_watching:
                handler.hang_up()

    def silence_watches(self) -> None:
        """Leave the watches that are open now connected, and pass nothing more along them."""
        for handler in self._handlers():
            handler.is_silenced = handler.is_watching

    def close(self) -> None:
        """Stop the proxy. A `with` block calls it for you."""
        self._server.shutdown()
        self._server.server_close()
        for handler in self._handlers():
            handler.hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handlers(self) -> list["_Handler"]:
        with self._lock:
            return list(self._open)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, proxy: FaultyProxy) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.proxy = proxy

    def finish_request(self, request: Any, client_address: Any) -> None:
        # Either side may hang up at any moment: that is the point.
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            self.proxy._front.wrap_socket(request, server_side=True) as secured,
        ):
            super().finish_request(secured, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server
    is_watching = is_silenced = False

    def handle(self) -> None:
        proxy = self.server.proxy
        port = urlsplit(proxy._plane.url).port
        self._upstream = http.client.HTTPSConnection("127.0.0.1", port, context=proxy._upstream)
        with proxy._lock:
            proxy._open.add(self)
        try:
            super().handle()
        finally:
            with proxy._lock:
                proxy._open.discard(self)
            self._upstream.close()

    def hang_up(self) -> None:
        for connection in (self.connection, self._upstream.sock):
            with contextlib.suppress(OSError, TypeError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        proxy, request = self.server.proxy, ProxiedRequest(self.command, self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append(request)
        fault = proxy.fault(request) or (proxy.watch_fault if request.is_watch else None)
        self.is_watching = request.is_watch
        if isinstance(fault, int):
            status = {"kind": "Status", "status": "Failure", "code": fault, "message": "an injected fault"}
            self._answer(fault, orjson.dumps(status), {"Retry-After": "1"} if fault == 429 else {})
        elif fault in ("close", "stall"):
            self._begin_stream()
            if fault == "stall":
                self.rfile.read()
            self._send_chunk(b"")
        else:
            headers = {name: value for name in ("Accept", "Content-Type") if (value := self.headers[name])}
            self._upstream.request(self.command, self.path, body or None, headers)
            self._relay(self._upstream.getresponse(), request, fault)
        self.is_watching = False

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _relay(self, reply: http.client.HTTPResponse, request: ProxiedRequest, fault: Fault) -> None:
        if fault == "lose_reply":
            self.close_connection = True
        elif not request.is_watch or reply.status != 200:
            self._answer(reply.status, reply.read(), {})
        else:
            self.close_connection = True
            self._begin_stream()
            while line := reply.readline():
                if fault == "cut_line":
                    return self._send_chunk(line[: len(line) // 2])
                if not self.is_silenced:
                    self._send_chunk(line)
                if fault == "one_event":
                    break
            if self.is_silenced:
                self.rfile.read()
            self._send_chunk(b"")
        return None

    def _answer(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self._send_headers(status, headers | {"Content-Length": str(len(body))})
        self.wfile.write(body)

    def _begin_stream(self) -> None:
        self._send_headers(200, {"Transfer-Encoding": "chunked"})

    def _send_headers(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_chunk(self, content: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))
