"""What goes over the wire: the URLs of a kind, request bodies and replies."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import orjson

from reconcilekit._objects.errors import InputError, UnreachableError
from reconcilekit._objects.identity import ObjectRef, check_name, group_of
from reconcilekit._objects.limits import readable, was_cut
from reconcilekit._objects.paths import Obj

# An apply body is parsed as YAML, which rejects or folds these when they stand bare, and which rejects
# the surrogate pairs that `json.dumps` writes for emoji.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# The test of a JSON patch compares bytes with the server's own JSON, in which Go escapes exactly these.
_ESCAPED_BY_GO = re.compile("[&<>\u2028\u2029]")
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
_LONGEST_LINE = 64 * 2**20


def encode(body: Any, content_type: str = "") -> bytes:
    encoded = orjson.dumps(body)
    if was_cut(encoded):  # writing it back would destroy what was cut off
        raise InputError("the live object is nested too deeply to be written back")
    if content_type != JSON_PATCH and encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    escaped = _ESCAPED_BY_GO if content_type == JSON_PATCH else _UNSAFE_IN_YAML
    return escaped.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded.decode()).encode()


def decode(data: bytes, what: str) -> Obj:
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            document = orjson.loads(readable(data))
        except orjson.JSONDecodeError:
            document = None
    if not isinstance(document, dict):
        raise UnreachableError(f"The reply to {what} is not a JSON object. Is this a Kubernetes API server?")
    return document


def lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Whole lines only: a resume brings a cut one again."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if b"\n" in chunk:
            *whole, rest = pending.split(b"\n")
            pending = rest
            yield from (bytes(line) for line in whole if line.strip())
        elif len(pending) > _LONGEST_LINE:
            raise UnreachableError(f"The watch sent a line of over {_LONGEST_LINE >> 20} MiB.")
    if pending.strip():
        raise UnreachableError("The watch ended inside an event.")


def json_pointer(*path: str | int) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def target(path: str, query: Mapping[str, Any] | None) -> str:
    given = tuple((name, str(value)) for name, value in (query or {}).items() if value not in (None, ""))
    return f"{path}?{urlencode(given)}" if given else path


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool = False  # as a subresource
    watchable: bool = True

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """With no namespace, the path that spans them all."""
        parts = ["namespaces", namespace] if self.namespaced and namespace else []
        parts += filter(None, (self.plural, name, subresource))
        for part in parts:
            check_name("a name in a URL", part)
        return f"{version_path(self.api_version)}/{quote('/'.join(parts), safe='/:')}"

    def path_of(self, ref: ObjectRef, subresource: str = "") -> str:
        return self.path(ref.namespace, ref.name, subresource)


def version_path(api_version: str) -> str:
    parts = api_version.split("/", 1)
    for part in parts:
        check_name("apiVersion", part)
    return "/".join(["/apis" if len(parts) == 2 else "/api", *(quote(part, safe="") for part in parts)])


CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)
PODS = Resource("v1", "Pod", "pods", namespaced=True)
EVENTS = Resource("v1", "Event", "events", namespaced=True)
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", namespaced=True)
SECRETS = Resource("v1", "Secret", "secrets", namespaced=True)
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets", namespaced=True)
