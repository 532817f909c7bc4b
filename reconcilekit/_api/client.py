"""The Kubernetes verbs, on plain dicts, with timeouts and bounded retries."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from reconcilekit._api import wire
from reconcilekit._api.errors import error_from_reply, ignoring, is_not_found, is_passing
from reconcilekit._api.wire import Resource
from reconcilekit._api.writes import Written, written_by
from reconcilekit._auth.credentials import Credentials
from reconcilekit._http.transport import COMPRESSED, Stream
from reconcilekit._objects.errors import ApiError, InputError, UnreachableError
from reconcilekit._objects.hiding import concealing, scrub
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.limits import shallow
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip, inert
from reconcilekit._pool.client_pool import ClientPool, lease_transport
from reconcilekit._telemetry import log, measure
from reconcilekit._waiting import backoff, pause

JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
PAGE_SIZE = 500

# Set by a worker of the loop. Its queue brings failed work back, and a sleep would hold up other owners.
requeueing: ContextVar[bool] = ContextVar("reconcilekit_requeueing", default=False)

_ATTEMPTS = 5
_FIRST_DELAY = 0.2


class Api:
    """One identity's requests. It holds no client: each request leases one from the pool."""

    def __init__(
        self, credentials: Credentials | None, pool: ClientPool | None = None, timeout: float = 30
    ) -> None:
        if not isinstance(credentials, Credentials | None):
            raise InputError(f"credentials: expected Credentials, not {type(credentials).__name__}")
        if not timeout > 0:
            raise InputError("timeout: must be a positive number of seconds")
        self.credentials = credentials or Credentials.default()
        self.timeout = timeout
        self._pool = pool or ClientPool(timeout=timeout)
        self._owns_pool = pool is None
        self.write_listeners: list[Callable[[Written], None]] = []  # called after each write, failed or not

    def close(self) -> None:
        if self._owns_pool:
            self._pool.close()

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Obj:
        """Passing faults are retried, so a write must be one that is safe to repeat."""
        reply = None
        try:
            reply = self._retried(method, path, query, body, content_type, accept)
            return reply
        finally:
            if method != "GET" and self.write_listeners and not (query or {}).get("dryRun"):
                written = written_by(method, path, body, reply)
                for listener in tuple(self.write_listeners):
                    listener(written)

    def _retried(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None,
        body: Any,
        content_type: str,
        accept: str,
    ) -> Obj:
        target = wire.target(path, query)
        headers = {"Accept": accept} | (COMPRESSED if body is None else {"Content-Type": content_type})
        encoded = None if body is None else wire.encode(body, content_type)
        deadline = time.monotonic() + self.timeout
        attempt = 0
        while True:
            pause()
            try:
                with concealing(body):
                    return self._once(method, target, headers, encoded)
            except (ApiError, UnreachableError) as error:
                delay = backoff(attempt, _FIRST_DELAY, self.timeout, jitter=(1, 1.5))
                delay = max(delay, getattr(error, "retry_after", None) or 0)
                attempt += 1
                if not is_passing(error) or attempt == _ATTEMPTS or time.monotonic() + delay > deadline:
                    raise
                if requeueing.get():
                    if attempt > 1 or isinstance(error, ApiError):
                        raise
                    delay = 0  # an idle connection may have been closed, and a new one needs no wait
                log("debug", "request.retry", method=method, path=path, status=getattr(error, "status", None))
            pause(delay)

    def _once(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> Obj:
        measure("requests", method=method)
        with lease_transport(self._pool, self.credentials) as transport:
            reply = transport.request(method, target, headers=headers, body=body, timeout=self.timeout)
        if not 200 <= reply.status < 300:
            raise error_from_reply(reply.status, reply.headers, reply.data)
        path = target.partition("?")[0]
        if method != "GET" and (warning := reply.headers.get("Warning")) and "/secrets" not in target:
            log("warning", "request.warning", path=path, warning=inert(clip(scrub(warning), 1000)))
        what = f"{method} {path}"
        document = wire.decode(reply.data, what)
        if target.startswith("/api") and not isinstance(document.get("kind"), str):
            raise UnreachableError(f"The reply to {what} has no kind. Is this a Kubernetes API server?")
        return shallow(document)

    @contextmanager
    def stream(
        self, path: str, query: Mapping[str, Any], read_timeout: float, accept: str = JSON
    ) -> Iterator[Stream]:
        """A GET, not yet opened, that another thread can end at any moment."""
        with lease_transport(self._pool, self.credentials) as transport:
            stream = Stream(
                transport,
                wire.target(path, query),
                headers={"Accept": accept} | ({} if query.get("watch") else COMPRESSED),
                connect_timeout=self.timeout,
                read_timeout=read_timeout,
            )
            try:
                yield stream
            finally:
                stream.close()

    def get(self, resource: Resource, ref: ObjectRef) -> Obj | None:
        with ignoring(is_not_found):
            return self.request("GET", resource.path_of(ref))
        return None

    def pages(
        self, resource: Resource, namespace: str = "", selector: str = "", accept: str = JSON
    ) -> Iterator[list[Obj]]:
        query = {"labelSelector": selector, "limit": PAGE_SIZE}
        while True:
            page = self.request("GET", resource.path(namespace), query, accept=accept)
            yield items_of(page, resource)
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def list(self, resource: Resource, namespace: str = "", selector: str = "") -> list[Obj]:
        return [item for page in self.pages(resource, namespace, selector) for item in page]

    def apply(self, resource: Resource, body: Obj, manager: str, *, dry_run: bool = False) -> Obj:
        """A forced server-side apply. It rejects unknown fields anyway, and strictness would parse it twice."""
        query = _write_query(manager, dry_run) | {"force": "true", "fieldValidation": ""}
        path = resource.path_of(ref_of(body))
        return self.request("PATCH", path, query, body, content_type="application/apply-patch+yaml")

    def create(self, resource: Resource, body: Obj, manager: str, *, dry_run: bool = False) -> Obj:
        return self.request(
            "POST", resource.path(ref_of(body).namespace), _write_query(manager, dry_run), body
        )

    def replace_fields(
        self, resource: Resource, live: Obj, fields: Mapping[str, Any], manager: str, *, dry_run: bool = False
    ) -> Obj:
        """Set values by JSON pointer, None to remove one. It fails with 409 if `live` is out of date."""
        guarded = {"/metadata/resourceVersion": live["metadata"]["resourceVersion"], **fields}
        # Setting a field to null removes it, and unlike "remove" does not fail when it is gone already.
        patch = [{"op": "add", "path": pointer, "value": value} for pointer, value in guarded.items()]
        path, query = resource.path_of(ref_of(live)), _write_query(manager, dry_run)
        written = {"kind": live["kind"], **{pointer[1:]: value for pointer, value in fields.items()}}
        with concealing(live, written):
            return self.request("PATCH", path, query, patch, content_type=wire.JSON_PATCH)

    def delete(
        self,
        resource: Resource,
        ref: ObjectRef,
        preconditions: Mapping[str, str],
        *,
        propagation: str = "Background",
        dry_run: bool = False,
    ) -> Obj | None:
        """The server's reply. An object that is gone already counts as deleted."""
        options = {"preconditions": preconditions, "propagationPolicy": propagation}
        dry = {"dryRun": "All"} if dry_run else {}
        # With a body the server reads dryRun there alone; the audit log shows it only in the URL.
        body = options | {name: [value] for name, value in dry.items()}
        with ignoring(is_not_found):
            return self.request("DELETE", resource.path_of(ref), dry, body)
        return None

    def evict(self, pod: ObjectRef, preconditions: Mapping[str, str], *, dry_run: bool = False) -> None:
        """Delete a pod, if its disruption budget allows."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": preconditions},
        }
        self.request("POST", wire.PODS.path_of(pod, "eviction"), {"dryRun": "All"} if dry_run else {}, body)


def items_of(page: Obj, resource: Resource) -> list[Obj]:
    """The items of a list of a built-in kind do not say what they are."""
    items: list[Obj] = page.get("items") or []
    for item in items:
        item["apiVersion"], item["kind"] = resource.api_version, resource.kind
    return items


def guarded(body: Obj, **preconditions: str) -> Obj:
    """`body` with a `uid` or a `resourceVersion` that the server will check."""
    return body | {"metadata": body["metadata"] | preconditions}


def _write_query(manager: str, dry_run: bool) -> dict[str, str]:
    return {"fieldManager": manager, "fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
