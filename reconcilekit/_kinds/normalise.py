"""Bringing a private copy of a desired object into the form that server-side apply can take.

The functions for single kinds come last. `table.py` says which kind gets which, and why.
"""

import base64
import binascii
import re
from collections.abc import Callable, Iterator
from typing import Any

import orjson

from reconcilekit._diff.compare import TEXT_MAPS, Fields, item_key, key_values
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import not_text
from reconcilekit._objects.paths import Obj, Path, dig, format_path, locate, maps_in
from reconcilekit._objects.plain import clone
from reconcilekit._objects.text import clip, inert

_SERVER_METADATA = frozenset(
    {"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}
    | {"deletionTimestamp", "deletionGracePeriodSeconds", "generateName", "clusterName"}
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
_SNAKE_CASE_KEY = re.compile(rb'_[a-z0-9]+":')
# The maps of built-in kinds whose keys are the user's.
_FREE_FORM = frozenset(
    {"labels", "annotations", "matchLabels", "data", "stringData", "binaryData", "status", "fieldsV1"}
    | {"limits", "requests", "overhead", "podFixed", "hard", "capacity", "counters", "attributes"}
    | {"default", "defaultRequest", "max", "min", "maxLimitRequestRatio"}
    | {"parameters", "options", "volumeAttributes", "openAPIV3Schema", "extra", "deprecatedTopology"}
    | {"unverifiedUserAnnotations", "userAnnotations", "nodeAllocatableResources"}
)
_LABELS_OR_SELECTOR = ("selector", "nodeSelector")


def strip_server_fields(obj: Obj) -> None:
    obj.pop("status", None)
    metadata = obj["metadata"]
    for name in _SERVER_METADATA.intersection(metadata):
        del metadata[name]
    if not metadata.get("namespace"):
        metadata.pop("namespace", None)
    if isinstance(metadata.get("annotations"), dict):
        for name in SERVER_ANNOTATIONS:
            metadata["annotations"].pop(name, None)


def check_placement(obj: Obj, *, built_in: bool) -> None:
    """A line with a wrong indent is still valid YAML, and may put a Secret's value where it would be shown."""
    known = _TOP_LEVEL.get(obj["kind"]) if built_in else None
    misplaced = obj.keys() - known if known else obj.keys() & (_NEVER_AT_THE_TOP if built_in else ())
    if misplaced or not _METADATA.issuperset(obj["metadata"]):
        paths: list[Path] = [(name,) for name in misplaced]
        paths += [("metadata", name) for name in obj["metadata"].keys() - _METADATA]
        raise InputError(
            f"{clip(format_path(min(paths)), 200)}: no such field here. Check its spelling and indentation"
        )


def check_wire_names(obj: Obj, *, even_unset: bool = False) -> None:
    """Refuse a model's `to_dict()` inside a built-in kind, where no field has an underscore in its name."""
    if _SNAKE_CASE_KEY.search(orjson.dumps(obj)):
        for path, value in _fields(obj, ()):
            if re.fullmatch(r"[a-z0-9]*_[a-z0-9_]+", str(path[-1])) and (even_unset or value is not None):
                raise snake_case(path)


def snake_case(path: Path) -> InputError:
    place = clip(format_path(path), 200)
    return InputError(
        f"{place}: Kubernetes has no snake_case fields. Pass the model itself, not its to_dict()"
    )


def _fields(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Every field whose name is Kubernetes' choice, and not the user's."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _fields(item, (*path, index))
    elif isinstance(value, dict) and not (path and path[-1] in _FREE_FORM):
        may_be_labels = bool(path) and path[-1] in _LABELS_OR_SELECTOR
        for name, item in value.items():
            if not may_be_labels or isinstance(item, dict | list):
                yield (*path, name), item
                yield from _fields(item, (*path, name))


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

VARIABLE_REFERENCE = re.compile(r"(\$\$|\$\([^)]*\))")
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
        parts = VARIABLE_REFERENCE.split(variable.get("value", ""))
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
            if type(item) is not str:
                yield from references(item, key)


JOB_LABELS = (
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
)
_CA_PLACEHOLDERS = ("", "Cg==")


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
    is_dropped = is_headless and wants_address and dig(desired, "spec", "type") != "ExternalName"
    return "spec.clusterIP" if is_dropped else None


def with_fresh_ip_families(merged: Obj, live: Obj, is_default: Callable[[str], bool]) -> Obj:
    """A headless Service defaults to both IP families without a selector, and to one with it.

    An update keeps the old default, which a single-stack cluster rejects beside a selector.
    """
    spec, old = merged.get("spec"), live.get("spec") or {}
    if not isinstance(spec, dict) or not spec.get("clusterIP") == old.get("clusterIP") == "None":
        return merged
    if bool(spec.get("selector")) == bool(old.get("selector")) or spec.get("type") == "ExternalName":
        return merged
    spec = dict(spec)
    if spec.get("selector") and is_default("ipFamilies") and len(spec.get("ipFamilies", ())) > 1:
        del spec["ipFamilies"]
    if is_default("ipFamilyPolicy") and not (spec.get("selector") and len(spec.get("ipFamilies", ())) > 1):
        spec["ipFamilyPolicy"] = "SingleStack" if spec.get("selector") else "RequireDualStack"
    return merged if spec == merged["spec"] else merged | {"spec": spec}


def without_held_addresses(new: Obj, old: Obj) -> Obj:
    """While the old Service holds them, the server stops at "already allocated" and validates nothing."""
    new, held = clone(new), old.get("spec") or {}
    spec = new.get("spec") or {}
    ports = {held.get("healthCheckNodePort"), *(port.get("nodePort") for port in maps_in(held.get("ports")))}
    places = [(spec, "healthCheckNodePort"), *((port, "nodePort") for port in maps_in(spec.get("ports")))]
    for holder, name in places:
        if isinstance(holder.get(name), int) and holder[name] in ports:
            del holder[name]
    address = held.get("clusterIP")
    if address != "None" and address in (spec.get("clusterIP"), *spec.get("clusterIPs", ())):
        spec.pop("clusterIP", None)
        spec.pop("clusterIPs", None)
    return new


def node_ports(old: Obj) -> Obj:
    """A Service's node ports, with the names by which the server matches them in an update."""
    spec = old.get("spec") or {}
    named = {
        port.get("name", ""): port["nodePort"] for port in maps_in(spec.get("ports")) if "nodePort" in port
    }
    health = spec.get("healthCheckNodePort")
    return {"ports": named, "health": health} if named or health else {}


def with_node_ports(new: Obj, held: Obj) -> Obj:
    """As in an update, a port that `new` needs and does not state stays as it was."""
    new, stated = clone(new), held_by_service(new)
    spec = new.get("spec") or {}
    is_balanced, wanted = spec.get("type") == "LoadBalancer", []
    if spec.get("type") == "NodePort" or (is_balanced and spec.get("allocateLoadBalancerNodePorts", True)):
        wanted = [
            (port, "nodePort", held["ports"].get(port.get("name", ""))) for port in maps_in(spec.get("ports"))
        ]
    if is_balanced and spec.get("externalTrafficPolicy") == "Local":
        wanted.append((spec, "healthCheckNodePort", held["health"]))
    for holder, name, number in wanted:
        if number and str(number) not in stated:
            holder.setdefault(name, number)
    return new


def network_policy(obj: Obj) -> None:
    if isinstance(spec := obj.get("spec"), dict) and not spec.get("policyTypes"):
        spec["policyTypes"] = ["Ingress", "Egress"] if spec.get("egress") else ["Ingress"]


def expiring_job(obj: Obj) -> str | None:
    if dig(obj, "spec", "ttlSecondsAfterFinished") is None:
        return None
    return "ttlSecondsAfterFinished is left out, or the Job would run again. Pruning deletes it once it is not desired"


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


def drop_ttl(obj: Obj) -> None:
    if isinstance(obj.get("spec"), dict):
        obj["spec"].pop("ttlSecondsAfterFinished", None)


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


def held_by_service(obj: Obj) -> set[str]:
    spec = obj.get("spec") or {}
    ports = [spec.get("healthCheckNodePort"), *(port.get("nodePort") for port in maps_in(spec.get("ports")))]
    addresses = [spec.get("clusterIP"), *(spec.get("clusterIPs") or ())]
    return {str(held) for held in (*ports, *addresses) if held and held != "None"}


def held_by_pods(obj: Obj) -> set[str]:
    """A workload's claims, as `claim/<name>`, and its ports on the node."""
    spec = dig(obj, "spec", "template", "spec") or obj.get("spec") or {}
    claims = (dig(volume, "persistentVolumeClaim", "claimName") for volume in maps_in(spec.get("volumes")))
    held = {f"claim/{name}" for name in claims if name}
    for container in (*maps_in(spec.get("initContainers")), *maps_in(spec.get("containers"))):
        for port in maps_in(container.get("ports")):
            if number := port.get("containerPort" if spec.get("hostNetwork") else "hostPort"):
                held.add(f"{port.get('protocol') or 'TCP'}/{number}")
    return held


def pods_of_stateful_set(old: Obj, new: Obj) -> str | None:
    """How to delete a StatefulSet for a recreate: orphan its pods only if the new one will take them over."""
    selector = dig(new, "spec", "selector") or {}
    is_rolled_out = dig(old, "status", "currentRevision") == dig(old, "status", "updateRevision")
    on_every_pod = ("template", "metadata", "labels") if is_rolled_out else ("selector", "matchLabels")
    selects_them = selector == dig(old, "spec", "selector") or (
        not selector.get("matchExpressions")
        and (selector.get("matchLabels") or {}).items() <= (dig(old, "spec", *on_every_pod) or {}).items()
    )
    # An adopted pod can gain no volume, and keeps its subdomain.
    had, wanted = (
        {dig(each, "metadata", "name") for each in maps_in(dig(obj, "spec", "volumeClaimTemplates"))}
        for obj in (old, new)
    )
    is_same_service = (dig(old, "spec", "serviceName") or "") == (dig(new, "spec", "serviceName") or "")
    if selects_them and wanted <= had and is_same_service:
        return "Orphan"
    takes_claims = dig(old, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
    return None if takes_claims and dig(old, "spec", "volumeClaimTemplates") else "Background"
