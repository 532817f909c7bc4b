"""Letting `kubernetes.stream` (exec, attach and port-forward) work on a shared client.

It bypasses the transport. For the length of a call it replaces a method of the client, and it opens a
websocket from the file paths in the client's Configuration.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from kubernetes.client import ApiClient, Configuration

from reconcilekit._auth.files import as_file
from reconcilekit._http.transport import Transport
from reconcilekit._objects.errors import CredentialsError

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

    ssl_ca_cert = _during_call("ssl_ca_cert")
    cert_file = _during_call("cert_file")
    key_file = _during_call("key_file")

    def __init__(self, transport: Transport) -> None:
        self._call = _Call()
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
        material, call = auth.material, self._call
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
