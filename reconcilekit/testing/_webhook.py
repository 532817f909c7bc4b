"""A real admission webhook on loopback."""

import base64
import contextlib
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import orjson

from reconcilekit._api.client import Api
from reconcilekit._api.wire import CONFIG_MAPS, Resource
from reconcilekit._objects.errors import ApiError, InputError
from reconcilekit._objects.identity import check_name, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit.admission import Review
from reconcilekit.testing._control_plane import ControlPlane, context_for
from reconcilekit.testing._programs import ControlPlaneError

Handler = Callable[[Review], Mapping[str, Any]]

_MANAGER = "reconcilekit-testing"
_PROBE_LABEL = "reconcilekit/webhook-probe"
_PATIENCE = 60


class Webhook:
    """Serves `mutate` and `validate` over TLS on 127.0.0.1, for one namespace, inside a `with` block.

    Each takes a `Review` and returns its reply, on a thread of the server. The block begins once the API
    server calls the webhook, and ends once it no longer does. If a handler raises, the request is denied,
    and the first such error is raised again at the end of the block.

    resources: plural names, in any group, such as "replicasets" or "pods/status".
    """

    def __init__(
        self,
        plane: ControlPlane,
        namespace: str,
        resources: Iterable[str],
        *,
        mutate: Handler | None = None,
        validate: Handler | None = None,
        operations: Iterable[str] = ("CREATE", "UPDATE"),
    ) -> None:
        check_name("namespace", namespace)
        given = {"Mutating": mutate, "Validating": validate}
        self._handlers = {phase: handler for phase, handler in given.items() if handler}
        if not self._handlers:
            raise InputError("a Webhook needs mutate, validate or both")
        self._plane, self._namespace = plane, namespace
        self._resources, self._operations = _listed(resources), _listed(operations)
        self._name = f"test-{secrets.token_hex(4)}"
        self._probed: set[str] = set()
        self._failure: Exception | None = None
        self._running = contextlib.ExitStack()

    @property
    def name(self) -> str:
        """The name of its webhook configurations."""
        return self._name

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            api = stack.enter_context(contextlib.closing(Api(self._plane.credentials)))
            server = _Server(self._plane, self._answer)
            stack.callback(server.close)
            stack.callback(self._await_calls, api, set())
            for phase in self._handlers:
                kind = f"{phase}WebhookConfiguration"
                resource = Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", False)
                configuration = self._configuration(resource, f"{server.url}/{phase}")
                api.create(resource, configuration, _MANAGER)
                stack.callback(api.delete, resource, ref_of(configuration), {})
            self._await_calls(api, set(self._handlers))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _configuration(self, resource: Resource, url: str) -> Obj:
        def hook(name: str, resources: list[str], operations: list[str], selected: Obj) -> Obj:
            rule = {
                "apiGroups": ["*"],
                "apiVersions": ["*"],
                "resources": resources,
                "operations": operations,
            }
            authority = base64.b64encode(self._plane.ca_certificate).decode()
            return {
                "name": f"{name}.{self._name}.reconcilekit.test",
                "clientConfig": {"url": f"{url}/{name}", "caBundle": authority},
                # A namespace selector alone would let every cluster-scoped object through to us.
                "rules": [rule | {"scope": "Namespaced"}],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self._namespace}},
                "objectSelector": {"matchExpressions": [{"key": _PROBE_LABEL, **selected}]},
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
            }

        hooks = [
            hook("probe", ["configmaps"], ["CREATE"], {"operator": "In", "values": [self._name]}),
            hook("handler", self._resources, self._operations, {"operator": "DoesNotExist"}),
        ]
        identity = {"apiVersion": resource.api_version, "kind": resource.kind}
        return identity | {"metadata": {"name": self._name}, "webhooks": hooks}

    def _await_calls(self, api: Api, phases: set[str]) -> None:
        """The API server learns of a configuration a moment after it stores it. A dry run shows when."""
        metadata = {"name": self._name, "namespace": self._namespace, "labels": {_PROBE_LABEL: self._name}}
        probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            self._probed.clear()
            try:
                api.create(CONFIG_MAPS, probe, _MANAGER, dry_run=True)
            except ApiError:
                if phases and not self._probed:  # at the end, the namespace may be gone
                    raise
            if self._probed == phases:
                return
            time.sleep(0.02)
        raise ControlPlaneError(f"The API server did not notice the webhook's change in {_PATIENCE} s.")

    def _answer(self, path: str, review: Review) -> bytes:
        phase, _, hook = path.partition("?")[0].strip("/").partition("/")
        if phase not in self._handlers:
            raise InputError("no such webhook")
        if hook == "probe":
            self._probed.add(phase)
            return orjson.dumps(review.allow())
        try:
            reply = self._handlers[phase](review)
            if not isinstance(reply, Mapping) or "response" not in reply:
                raise InputError("a webhook's handler must return review.allow(...) or review.deny(...)")
            return orjson.dumps(dict(reply))
        except Exception as error:
            self._failure = self._failure or error
            return orjson.dumps(review.deny(f"its handler raised {type(error).__name__}"))


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plane: ControlPlane, answer: Callable[[str, Review], bytes]) -> None:
        self.answer = answer
        self.connections: set[socket.socket] = set()
        self._context = context_for(plane, "webhook", serving=True)
        super().__init__(("127.0.0.1", 0), _Request)
        self.url = f"https://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), name="webhook", daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        """The handshake happens here, on the connection's own thread."""
        with contextlib.suppress(OSError), self._context.wrap_socket(request, server_side=True) as secured:
            self.connections.add(secured)
            try:
                super().finish_request(secured, client_address)
            finally:
                self.connections.discard(secured)

    def close(self) -> None:
        self.shutdown()
        for connection in self.connections.copy():  # the API server keeps idle ones open
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        try:
            body = self.rfile.read(max(int(self.headers.get("Content-Length", 0)), 0))
            reply = self.server.answer(self.path, Review(body))
        except ValueError:
            self.send_error(400)
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: Any) -> None:
        pass
