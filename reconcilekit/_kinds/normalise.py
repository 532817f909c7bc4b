"""Bringing a private copy of a desired object into the form that server-side apply can take."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from reconcilekit._diff.equality import TEXT_MAPS
from reconcilekit._diff.lists import Fields, item_key, key_values
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import not_text
from reconcilekit._objects.paths import Obj, Path, dig, format_path, locate, maps_in
from reconcilekit._objects.text import clip, inert

_SERVER_METADATA = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "generateName", "clusterName"),
)
# An exported object carries these annotations. If we applied them, their controllers would fight us.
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
    misplaced = obj.keys() - known if known else obj.keys() & (_NEVER_AT_THE_TOP if built_in else ())
    paths = [
        *((name,) for name in misplaced),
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
    """Check a map of texts, and drop an empty one: applying it would claim a map that others fill."""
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
    """An empty value here asks the platform to choose, so we do not state it."""
    if isinstance(parent, dict):
        for name in names:
            if name in parent and not parent[name]:
                del parent[name]


# Normalising the pod inside any workload.

_REFERENCE = re.compile(r"(\$\$|\$\([^)]*\))")
_NAME = ("name",)
# Where a pod names another object: the field that holds the name, by the map that it stands in.
_REFERENCES = {
    "configMap": ("ConfigMap", "name"),
    "configMapRef": ("ConfigMap", "name"),
    "configMapKeyRef": ("ConfigMap", "name"),
    "secretRef": ("Secret", "name"),
    "secretKeyRef": ("Secret", "name"),
    "imagePullSecrets": ("Secret", "name"),
    "secret": ("Secret", "secretName"),
    "persistentVolumeClaim": ("PersistentVolumeClaim", "claimName"),
}


def normalise_pod(template: Any, path: Path) -> None:
    """Tidy a Pod or a pod template in place."""
    tidy_metadata(template, path)
    if path and isinstance(template, dict) and template.get("kind") == "Pod":  # a Pod, used as a template
        del template["kind"]
        template.pop("apiVersion", None)
        template.pop("status", None)
    spec = dig(template, "spec")
    if not isinstance(spec, dict):
        return
    path = (*path, "spec")
    if spec.get("nodeSelector"):
        check_texts(spec, "nodeSelector", path)
    # The server copies the name to its old alias, which would bring a removed name back. So own both.
    account = spec.pop("serviceAccountName", None) or spec.get("serviceAccount")
    spec.pop("serviceAccount", None)
    if account:
        spec["serviceAccountName"] = spec["serviceAccount"] = account
    drop_unset(spec, "nodeName")
    _join_host_aliases(spec)
    _drop_repeats(spec, "imagePullSecrets", _NAME, path)
    for group in ("initContainers", "containers"):
        for container in maps_in(spec.get(group)):
            place = (*path, group, item_key(container, _NAME))
            for port in maps_in(container.get("ports")):
                drop_unset(port, "protocol")
            _drop_repeats(container, "ports", ("containerPort", "protocol"), place)
            _normalise_env(container, (*place, "env"))


def _drop_repeats(parent: Obj, name: str, fields: Fields, path: Path) -> None:
    items = maps_in(parent.get(name))
    if len(items) < 2:
        return
    unique: dict[tuple[Any, ...], Obj] = {}
    for item in items:
        if unique.setdefault(key_values(item, fields), item) != item:
            place = format_path((*path, name, item_key(item, fields)))
            raise InputError(f"{place}: given twice, differently. Server-side apply can keep only one")
    if len(unique) < len(items):
        parent[name] = list(unique.values())


def _join_host_aliases(spec: Obj) -> None:
    aliases = maps_in(spec.get("hostAliases"))
    by_address: dict[str, list[Any]] = {}
    for alias in aliases:
        if not isinstance(alias.get("ip"), str) or not isinstance(alias.get("hostnames"), list):
            return
        by_address.setdefault(alias["ip"], []).extend(alias["hostnames"])
    if len(by_address) < len(aliases):
        spec["hostAliases"] = [{"ip": ip, "hostnames": names} for ip, names in by_address.items()]


def _normalise_env(container: Obj, path: Path) -> None:
    variables = maps_in(container.get("env"))
    for variable in variables:
        for field in ("name", "value"):
            if type(variable.get(field, "")) is not str:
                raise not_text(format_path((*path, item_key(variable, _NAME), field)), variable[field])
    last = {variable.get("name"): variable for variable in variables}
    if len(last) == len(variables):
        return
    meanings: dict[object, int] = {}
    expected = _expand(variables, meanings)
    at_last_place = [variable for variable in variables if last[variable.get("name")] is variable]
    for candidate in (at_last_place, list(last.values())):
        if _expand(candidate, meanings) == expected:
            container["env"] = candidate
            return
    repeated = next(variable for variable in variables if last[variable.get("name")] is not variable)
    raise InputError(
        f"{format_path(path)}: {inert(repeated.get('name', ''))} is set twice, and keeping only the last would "
        "change what a $(VAR) expands to. Server-side apply can keep only one: rename the other"
    )


def _expand(variables: list[Obj], meanings: dict[object, int]) -> dict[Any, int]:
    """What each variable comes to, as a number: real expansion could grow without bound."""
    values: dict[Any, int] = {}
    for variable in variables:
        parts = _REFERENCE.split(variable.get("value", ""))
        expanded = tuple(values.get(part[2:-1], part) if part.startswith("$(") else part for part in parts)
        meaning = (expanded, repr(variable.get("valueFrom")))
        values[variable.get("name")] = meanings.setdefault(meaning, len(meanings))
    return values


def references(value: Any, under: str = "") -> Iterator[tuple[str, str]]:
    """The kind and name of each object that a pod needs in its own namespace."""
    if isinstance(value, list):
        for item in value:
            yield from references(item, under)
    elif isinstance(value, dict):
        kind, field = _REFERENCES.get(under, ("ServiceAccount", "serviceAccountName"))
        name = value.get(field) or (value.get("name") if under == "secret" else None)
        if isinstance(name, str):
            yield kind, name
        for key, item in value.items():
            yield from references(item, key)
