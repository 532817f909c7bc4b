"""Bringing a private copy of a desired object into the form that server-side apply can take."""

from typing import Any

import orjson

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import not_text
from reconcilekit._objects.paths import Obj, Path, format_path, locate
from reconcilekit._objects.text import clip
from reconcilekit._planning.equality import TEXT_MAPS

_SERVER_METADATA = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "generateName", "clusterName"),
)
# Exports carry these, and their real writers would fight us for them.
SERVER_ANNOTATIONS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
)
_NEVER_AT_THE_TOP = frozenset(
    {
        "name",
        "namespace",
        "labels",
        "annotations",
        "containers",
        "volumes",
        "replicas",
        "selector",
        "image",
        "env",
    }
)
_METADATA = frozenset(
    {"name", "namespace", "labels", "annotations", "ownerReferences", "finalizers", *_SERVER_METADATA}
)
_OF_DATA = frozenset({"apiVersion", "kind", "metadata", "status", "immutable", "data"})
_TOP_LEVEL = {"ConfigMap": _OF_DATA | {"binaryData"}, "Secret": _OF_DATA | {"stringData", "type"}}


def strip_server_fields(obj: Obj) -> None:
    obj.pop("status", None)
    metadata = obj["metadata"]
    for name in _SERVER_METADATA:
        metadata.pop(name, None)
    if not metadata.get("namespace"):
        metadata.pop("namespace", None)
    if isinstance(metadata.get("annotations"), dict):
        for name in SERVER_ANNOTATIONS:
            metadata["annotations"].pop(name, None)


def check_placement(obj: Obj, *, built_in: bool) -> None:
    """A line with a wrong indent is still valid YAML, and may put a Secret's value where it would be shown."""
    known = _TOP_LEVEL.get(obj["kind"]) if built_in else None
    strays = obj.keys() - known if known else obj.keys() & (_NEVER_AT_THE_TOP if built_in else ())
    paths = [
        *((name,) for name in strays),
        *(("metadata", name) for name in obj["metadata"].keys() - _METADATA),
    ]
    if paths:
        raise InputError(
            f"{clip(format_path(min(paths)), 200)}: no such field here. Check its spelling and indentation"
        )


def drop_nulls(obj: Obj, nullable: tuple[Path, ...], *, built_in: bool) -> None:
    """None means "unset". An apply that sends null for a typed field of a custom resource is rejected."""
    if b":null" in orjson.dumps(obj):
        spared = {(id(container), slot) for path in nullable for container, slot in locate(obj, path)}
        _drop_nulls(obj, None, spared, TEXT_MAPS - {"parameters"} if built_in else frozenset())


def _drop_nulls(
    value: Any, name: str | None, spared: set[tuple[int, Any]], text_maps: frozenset[str]
) -> None:
    if isinstance(value, list):
        for item in value:
            _drop_nulls(item, None, spared, text_maps)
    elif isinstance(value, dict):
        for key, item in list(value.items()):
            if spared and (id(value), key) in spared:
                continue
            if item is not None:
                _drop_nulls(item, key, spared, text_maps)
            elif name in text_maps:
                value[key] = ""  # as the server reads `key:` in a map of texts
            else:
                del value[key]


def check_texts(parent: Any, name: str, path: Path) -> None:
    """Check a map of texts, and drop it if it is empty: those are for others to fill."""
    if not isinstance(parent, dict) or name not in parent:
        return
    texts = parent[name]
    if not isinstance(texts, dict):
        raise InputError(f"{format_path((*path, name))}: must be a map")
    if not texts:
        del parent[name]
    for key, value in texts.items():
        if type(value) is not str:
            raise not_text(format_path((*path, name, key)), value)


def tidy_metadata(parent: Any, path: Path) -> None:
    if isinstance(parent, dict) and isinstance(metadata := parent.get("metadata"), dict):
        metadata.pop("creationTimestamp", None)
        for name in ("labels", "annotations"):
            check_texts(metadata, name, (*path, "metadata"))
        if not isinstance(metadata.get("ownerReferences", []), list):
            raise InputError(f"{format_path((*path, 'metadata', 'ownerReferences'))}: must be a list")
        if not metadata:
            del parent["metadata"]


def drop_unset(parent: Any, *names: str) -> None:
    """An empty value here asks the platform to choose, so it is no value of ours."""
    if isinstance(parent, dict):
        for name in names:
            if name in parent and not parent[name]:
                del parent[name]
