"""Bringing a private copy of a desired object into the form that server-side apply can take."""

import base64
import binascii
from typing import Any

import orjson

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import not_text
from reconcilekit._objects.paths import Obj, Path, dig, format_path, locate, maps_in
from reconcilekit._objects.plain import clone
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
_METADATA = frozenset(
    {"name", "namespace", "labels", "annotations", "ownerReferences", "finalizers", *_SERVER_METADATA}
)
_OF_DATA = frozenset({"apiVersion", "kind", "metadata", "status", "immutable", "data"})
_TOP_LEVEL = {"ConfigMap": _OF_DATA | {"binaryData"}, "Secret": _OF_DATA | {"stringData", "type"}}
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
    if obj.get("type") == "kubernetes.io/service-account-token":
        drop_unset(obj.get("data"), "token", "ca.crt", "namespace")
        drop_unset(obj, "data")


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


def without_held_addresses(new: Obj, old: Obj) -> Obj:
    """While the old Service holds them, the server stops at "already allocated" and validates nothing."""
    new, held = clone(new), old.get("spec") or {}
    spec = new.get("spec") or {}
    ports = {held.get("healthCheckNodePort"), *(port.get("nodePort") for port in maps_in(held.get("ports")))}
    for holder, name in (
        (spec, "healthCheckNodePort"),
        *((port, "nodePort") for port in maps_in(spec.get("ports"))),
    ):
        if isinstance(holder.get(name), int) and holder[name] in ports:
            del holder[name]
    if held.get("clusterIP") != "None" and held.get("clusterIP") in (
        spec.get("clusterIP"),
        *spec.get("clusterIPs", ()),
    ):
        spec.pop("clusterIP", None)
        spec.pop("clusterIPs", None)
    return new


def network_policy(obj: Obj) -> None:
    if isinstance(spec := obj.get("spec"), dict) and not spec.get("policyTypes"):
        spec["policyTypes"] = ["Ingress", "Egress"] if spec.get("egress") else ["Ingress"]


def expiring_job(obj: Obj) -> str | None:
    if dig(obj, "spec", "ttlSecondsAfterFinished") is None:
        return None
    return "ttlSecondsAfterFinished deletes it, and while it is desired it will then run again"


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
