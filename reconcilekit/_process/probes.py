"""The HTTP server behind /healthz, /readyz and /metrics."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from reconcilekit._objects.errors import InputError
from reconcilekit._telemetry import log

Check = Callable[[], str | None]  # it returns what is wrong, which anyone who reaches the port may read

_TEXT = "text/plain; charset=utf-8"


@contextmanager
def serving(host: str, port: int, checks: Mapping[str, Check]) -> Iterator[None]:
    """`checks` has one for each path."""
    with ExitStack() as stack:
        server = stack.enter_context(_Server(_listen(host, port), checks))
        with suppress(ImportError):  # the extra is not installed
            from reconcilekit.metrics import _exposed

            server.metrics = stack.enter_context(_exposed())
        threading.Thread(
            target=server.serve_forever, args=[0.1], name="reconcilekit-probes", daemon=True
        ).start()
        stack.callback(server.shutdown)
        log("info", "probes.listening", host=host, port=server.socket.getsockname()[1])
        yield


def _listen(host: str, port: int) -> socket.socket:
    is_dual = not host and socket.has_dualstack_ipv6()  # a pod's address may be of either family
    family = socket.AF_INET6 if is_dual or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=is_dual)
    except (OSError, TypeError) as error:  # the latter for a host that cannot be encoded
        raise InputError(f"host, port: cannot listen on {host!r}, port {port}: {error}") from None


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, checks: Mapping[str, Check]) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.checks = listener, checks
        self.metrics: Callable[[str], tuple[str, bytes]] | None = None

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):  # a prober hangs up when it likes
            super().finish_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10  # so that a silent client does not keep its thread

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path in self.server.checks:
            problem = self.server.checks[path]()
            self._answer(503 if problem else 200, _TEXT, f"{problem or 'ok'}\n".encode())
        elif path != "/metrics":
            self._answer(404, _TEXT, b"There are /healthz, /readyz and /metrics.\n")
        elif self.server.metrics is None:
            self._answer(404, _TEXT, b"/metrics needs the extra: install reconcilekit[metrics].\n")
        else:
            self._answer(200, *self.server.metrics(self.headers.get("Accept", "")))

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """Probes come every few seconds, and are not worth a line."""

    def _answer(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
