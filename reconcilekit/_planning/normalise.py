"""Bringing a private copy of a desired object into the form that server-side apply can take."""

import base64
import binascii
from typing import Any

import orjson

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import not_text
from reconcilekit._objects.paths import Obj, Path, dig, format_path, locate, maps_in
from reconcilekit._planning.equality import TEXT_MAPS

_SERVER_METADATA = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "generateName"),
)
# Exports carry these, and their real writers would fight us for them.
SERVER_ANNOTATIONS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
)
JOB_LABELS = (
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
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
_CA_PLACEHOLDERS = ("", "Cg==")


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


def check_top_level(obj: Obj) -> None:
    """A line that lost its indent is still valid YAML. In a built-in kind, it cannot hide at the top."""
    for name in sorted(obj.keys() & _NEVER_AT_THE_TOP):
        raise InputError(f"{name}: does not belong at the top of the object. Check its indentation")


def drop_nulls(obj: Obj, nullable: tuple[Path, ...]) -> None:
    """None means "unset". An apply that sends null for a typed field of a custom resource is rejected."""
    if b":null" in orjson.dumps(obj):
        spared = {(id(container), slot) for path in nullable for container, slot in locate(obj, path)}
        _drop_nulls(obj, None, spared)


def _drop_nulls(value: Any, name: str | None, spared: set[tuple[int, Any]]) -> None:
    if isinstance(value, list):
        for item in value:
            _drop_nulls(item, None, spared)
    elif isinstance(value, dict):
        for key, item in list(value.items()):
            if spared and (id(value), key) in spared:
                continue
            if item is not None:
                _drop_nulls(item, key, spared)
            elif name in TEXT_MAPS - {"parameters"}:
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


def config_map(obj: Obj) -> None:
    check_texts(obj, "data", ())
    check_texts(obj, "binaryData", ())
    _canonical_base64(obj, "binaryData")


def secret(obj: Obj) -> None:
    check_texts(obj, "data", ())
    check_texts(obj, "stringData", ())
    _canonical_base64(obj, "data")
    for key, text in obj.pop("stringData", {}).items():
        obj.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()


def _canonical_base64(obj: Obj, name: str) -> None:
    for key, text in obj.get(name, {}).items():
        try:
            content = base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
        except (binascii.Error, ValueError):
            plain = "stringData" if name == "data" else "data"
            raise InputError(
                f"{format_path((name, key))}: not valid base64. Plain text goes in {plain}"
            ) from None
        obj[name][key] = base64.b64encode(content).decode()


def service(obj: Obj) -> None:
    spec = obj.get("spec")
    drop_unset(spec, "clusterIP", "clusterIPs", "healthCheckNodePort", "ipFamilies", "type")
    if isinstance(dig(spec, "selector"), dict) and dig(spec, "selector"):
        check_texts(spec, "selector", ("spec",))
    for port in maps_in(dig(spec, "ports")):
        drop_unset(port, "nodePort", "targetPort", "protocol")


def headless_is_dropped(live: Obj, desired: Obj) -> str | None:
    is_headless = dig(live, "spec", "clusterIP") == "None"
    wants_address = not (dig(desired, "spec", "clusterIP") or dig(desired, "spec", "clusterIPs"))
    return (
        "spec.clusterIP"
        if is_headless and wants_address and dig(desired, "spec", "type") != "ExternalName"
        else None
    )


def cluster_role(obj: Obj) -> None:
    if obj.get("aggregationRule"):
        obj.pop("rules", None)


def binding(obj: Obj) -> None:
    for part in (obj.get("roleRef"), *maps_in(obj.get("subjects"))):
        drop_unset(part, "apiGroup")


def claim(obj: Obj) -> None:
    drop_unset(obj.get("spec"), "volumeName")


def stateful_set(obj: Obj) -> None:
    for index, template in enumerate(maps_in(dig(obj, "spec", "volumeClaimTemplates"))):
        template.pop("status", None)
        tidy_metadata(template, ("spec", "volumeClaimTemplates", index))


def job(obj: Obj) -> None:
    selected = dig(obj, "spec", "selector", "matchLabels")
    if isinstance(selected, dict) and selected.keys() & JOB_LABELS and not obj["spec"].get("manualSelector"):
        del obj["spec"]["selector"]
        for labels in (dig(obj, "metadata", "labels"), dig(obj, "spec", "template", "metadata", "labels")):
            for name in JOB_LABELS if isinstance(labels, dict) else ():
                labels.pop(name, None)


def cron_job(obj: Obj) -> None:
    tidy_metadata(dig(obj, "spec", "jobTemplate"), ("spec", "jobTemplate"))


def injected_ca(obj: Obj) -> None:
    holders = [webhook.get("clientConfig") for webhook in maps_in(obj.get("webhooks"))]
    for holder in (*holders, obj.get("spec"), dig(obj, "spec", "conversion", "webhook", "clientConfig")):
        if isinstance(holder, dict) and holder.get("caBundle") in _CA_PLACEHOLDERS:
            del holder["caBundle"]
