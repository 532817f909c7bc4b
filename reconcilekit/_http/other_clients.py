"""Putting a guard before the Kubernetes writes of clients that an operator builds itself.

It hooks the HTTP libraries, which change less than the clients do. The official client uses urllib3, aiohttp and
websocket-client. kr8s and lightkube use httpx.
"""

import functools
import importlib
import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from reconcilekit._http.guards import Guard, is_write

# A POST to any other path may be a login or a query. A proxy such as Rancher's puts a prefix before these.
_KUBERNETES_PATH = re.compile(r"/api/v1/(namespaces|nodes|persistentvolumes)(/|$)|/apis/[^/]+/v\d[^/]*/")
# Reviews, such as "may I?", are sent by POST and store nothing.
_REVIEW = re.compile(r"/apis/(authentication|authorization)\.k8s\.io/[^/]+/(namespaces/[^/]+/)?\w+reviews$")
# These begin as a GET, and can then do anything to the pod.
_SESSION = re.compile(r"/namespaces/[^/]+/pods/[^/]+/(exec|attach|portforward)/?$")

_Request = tuple[str, object, Any]  # the method, the URL and the body


def guard_other_clients(guard: Guard) -> None:
    """For the rest of the process."""
    for module, owner, method, read in _SENDERS:
        try:
            sender = getattr(importlib.import_module(module), owner)
        except (ImportError, AttributeError):  # not installed, or another library of that name
            continue
        setattr(sender, method, _guarded(getattr(sender, method), read, guard))


def _guarded(send: Callable[..., Any], read: Callable[..., _Request], guard: Guard) -> Callable[..., Any]:
    @functools.wraps(send)
    def guarded(self: object, /, *args: Any, **options: Any) -> Any:
        method, url, body = read(*args, **options)
        method, parts = method.upper(), urlsplit(str(url))
        target = f"{parts.path}?{parts.query}"
        is_in_cluster = _KUBERNETES_PATH.search(parts.path) and not _REVIEW.search(parts.path)
        if is_in_cluster and (_SESSION.search(parts.path) or is_write(method, target, body)):
            guard(method, target)
        return send(self, *args, **options)

    return guarded


def _urllib3(method: str, url: str, body: Any = None, *_: Any, **__: Any) -> _Request:
    return method, url, body


def _aiohttp(method: str, str_or_url: object, **options: Any) -> _Request:
    document = options.get("json")
    return method, str_or_url, options.get("data") if document is None else json.dumps(document, default=str)


def _httpx(request: Any, **_: Any) -> _Request:
    return request.method, request.url, request.content if request.method == "DELETE" else None


def _websocket(url: str, **_: Any) -> _Request:
    return "GET", url, None


_SENDERS: tuple[tuple[str, str, str, Callable[..., _Request]], ...] = (
    ("urllib3", "HTTPConnectionPool", "urlopen", _urllib3),
    ("websocket", "WebSocket", "connect", _websocket),
    ("aiohttp", "ClientSession", "_request", _aiohttp),
    ("httpx", "Client", "send", _httpx),
    ("httpx", "AsyncClient", "send", _httpx),
    ("httpx2", "Client", "send", _httpx),
    ("httpx2", "AsyncClient", "send", _httpx),
)
