"""Counting requests from the API server's own audit log."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import orjson

from reconcilekit._objects.pickling import pickled_by_public_name

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        {"level": "None", "users": ["system:apiserver", "system:kube-controller-manager"]},
        {"level": "Metadata"},
    ],
}
_WRITE_VERBS = frozenset({"create", "update", "patch", "delete", "deletecollection"})


@pickled_by_public_name
@dataclass(frozen=True)
class Request:
    """One request, as the server saw it. `status` is None until the server has logged its answer."""

    user: str
    verb: str
    uri: str
    resource: str
    subresource: str
    namespace: str
    name: str
    status: int | None

    @property
    def is_write(self) -> bool:
        """Whether it asked for a change. A dry run does not."""
        return self.verb in _WRITE_VERBS and "dryRun" not in parse_qs(urlsplit(self.uri).query)


class AuditLog:
    """The requests that arrived since this object was made, or since `reset()`.

    The server logs a request before it handles it, so a call that has returned is always counted.
    """

    def __init__(self, path: Path, user: str | None) -> None:
        self._path = path
        self._user = user
        self.reset()

    def reset(self) -> None:
        self._offset = self._path.stat().st_size
        self._seen: dict[str, Request] = {}

    @property
    def requests(self) -> list[Request]:
        with self._path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self._take(line)
        return list(self._seen.values())

    @property
    def writes(self) -> list[Request]:
        return [request for request in self.requests if request.is_write]

    def _take(self, line: bytes) -> None:
        try:
            event = orjson.loads(line)
        except orjson.JSONDecodeError:  # we began inside a line, or the server was killed inside one
            return
        user = event["user"].get("username", "")
        began_earlier = event["stage"] != "RequestReceived" and event["auditID"] not in self._seen
        if began_earlier or self._user not in (None, user):
            return
        target = event.get("objectRef", {})
        self._seen[event["auditID"]] = Request(
            user=user,
            verb=event["verb"],
            uri=event["requestURI"],
            resource=target.get("resource", ""),
            subresource=target.get("subresource", ""),
            namespace=target.get("namespace", ""),
            name=target.get("name", ""),
            status=event.get("responseStatus", {}).get("code"),
        )
