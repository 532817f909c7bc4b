"""Finding the pod in whatever a caller gives us, and turning a template into a Pod, a Job or a client's model."""

import os
import re
import sys
from typing import Any

from reconcilekit._kinds.names import LONGEST_LABEL
from reconcilekit._kinds.normalise import check_wire_names, snake_case, strip_server_fields
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.documents import read_documents
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_name, check_text
from reconcilekit._objects.manifests import load_manifests
from reconcilekit._objects.paths import Obj, Path, dig, format_path, lookup, maps_in
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.reading import type_of
from reconcilekit._sets.marks import readable_name, short_hash, strip_marks

CONTAINER_LISTS = ("initContainers", "containers")
# Where the pod stands in a kind that we do not know, or in an object that names none.
_USUAL_PLACES: tuple[Path, ...] = (
    (),
    ("spec", "template"),
    ("template",),
    ("spec", "jobTemplate", "spec", "template"),
)
# A pod that kept these would be claimed by the controller of the pod that it was copied from.
_CONTROLLER_LABELS = (
    *("pod-template-hash", "controller-revision-hash", "pod-template-generation"),
    *("controller-uid", "job-name", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"),
)
_EXPECTED = "expected a Pod, a pod template or a workload that has one"


def read_pod(source: Any) -> tuple[Obj, Obj]:
    """A private, plain Pod or pod template, and the labels that it has as a part of a workload."""
    obj = read_source(source)
    place = _place_of_pod(obj) or ()
    pod: Obj = lookup(obj, place)
    check_shape(pod)
    is_of_workload = _is_workload(obj) if place else _is_workloads_pod(obj)
    if dig(obj, "metadata", "uid"):
        _drop_cluster_state(pod, is_pod=not place)
    return pod, dict(dig(pod, "metadata", "labels") or {}) if is_of_workload else {}


def _is_workload(obj: Obj) -> bool:
    """Whether it keeps pods running. A kind that we do not know does if it selects them."""
    known = BUILT_IN_KINDS.of_object(obj)
    return known.is_workload or (obj.get("kind") != "Job" and dig(obj, "spec", "selector") is not None)


def _is_workloads_pod(pod: Obj) -> bool:
    references = maps_in(dig(pod, "metadata", "ownerReferences")) if dig(pod, "metadata", "uid") else []
    return any(each.get("controller") and each.get("kind") != "Job" for each in references)


def read_source(source: Any) -> Obj:
    """A private, plain copy of the one object in `source` that has a pod."""
    if isinstance(source, os.PathLike):
        candidates = load_manifests(source)
    elif isinstance(source, str | bytes):
        candidates = read_documents(source, "<pod template>")
    else:
        candidates = [source]
    found = [obj for obj in map(_plain, candidates) if _place_of_pod(obj) is not None]
    if len(found) > 1:
        raise InputError(f"{_EXPECTED}, and found {len(found)}. Pass one of them")
    if not found:
        advice = ". Text is read as YAML: give a file as a Path" if isinstance(source, str) else ""
        raise InputError(f"{_EXPECTED}, and found no spec.containers{advice}")
    return found[0]


def _plain(source: Any) -> Obj:
    obj = to_plain(source)
    if not isinstance(obj, dict):
        return {}
    # A model may leave `kind` unset, so the name of its class stands in.
    return {"spec": obj} if "containers" in obj else type_of(source) | obj


def _place_of_pod(obj: Obj) -> Path | None:
    known = BUILT_IN_KINDS.of_object(obj).pod
    places = _USUAL_PLACES if known is None else (known,)
    found = (place for place in places if dig(lookup(obj, place), "spec", "containers") is not None)
    return next(found, None)


def _drop_cluster_state(pod: Obj, *, is_pod: bool) -> None:
    """Drop what ties an object that was read from a cluster to its own node and controller."""
    pod["metadata"] = metadata = pod.get("metadata") or {}
    strip_server_fields(pod)
    for name in list(labels := metadata.get("labels") or {}):
        if name in _CONTROLLER_LABELS or name.startswith("batch.kubernetes.io/"):
            del labels[name]
    if is_pod:
        strip_marks(pod)
        for name in ("ownerReferences", "finalizers"):
            metadata.pop(name, None)
        for name in ("nodeName", "ephemeralContainers", "priority", "preemptionPolicy", "overhead"):
            pod["spec"].pop(name, None)


def check_shape(pod: Obj) -> None:
    """Check the parts that derivations reach into. The server checks the rest."""
    _check(pod, (), maps=("metadata", "spec"))
    _check(pod.get("metadata") or {}, ("metadata",), maps=("labels", "annotations"))
    spec = pod.get("spec") or {}
    if "restart_policy" in spec or "init_containers" in spec:
        raise snake_case(("spec",))
    lists = (*CONTAINER_LISTS, "volumes", "tolerations", "topologySpreadConstraints")
    _check(spec, ("spec",), maps=("nodeSelector", "affinity"), lists=lists)
    check_wire_names({"metadata": pod.get("metadata"), "spec": spec})
    if not spec.get("containers"):
        raise InputError("spec.containers: a pod needs at least one")
    for group in CONTAINER_LISTS:
        for index, container in enumerate(spec.get(group) or ()):
            path = ("spec", group, index)
            _check(container, path, maps=("resources",), lists=("env", "envFrom", "volumeMounts"))
            _check(container.get("resources") or {}, (*path, "resources"), maps=("requests", "limits"))


def _check(parent: Obj, path: Path, *, maps: tuple[str, ...], lists: tuple[str, ...] = ()) -> None:
    for name in maps:
        if not isinstance(parent.get(name), dict | None):
            raise InputError(f"{format_path((*path, name))}: must be a map")
    for name in lists:
        items = parent.get(name)
        if items is not None and not (type(items) is list and all(type(item) is dict for item in items)):
            raise InputError(f"{format_path((*path, name))}: must be a list of maps")


LONGEST_NAME = LONGEST_LABEL  # a pod's name is its host name, and a Job's is the value of a label
_DNS_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?")
# Up to version 35 the client writes list[X] and dict(str, X); later, List[X] and Dict[str, X].
_COLLECTION = re.compile(r"[Ll]ist\[(?P<item>.+)\]|[Dd]ict[(\[]str, ?(?P<value>.+)[)\]]")


def valid_name(text: str, limit: int = LONGEST_NAME) -> str:
    """`text` if it is a DNS label. Otherwise one that starts like it, and differs when it does."""
    check_text("name", text)
    if len(text) <= limit and _DNS_LABEL.fullmatch(text):
        return text
    return readable_name(text, short_hash(text.encode(errors="surrogatepass"), 10), limit)


def template_of(pod: Obj) -> Obj:
    metadata = {name: texts for name in ("labels", "annotations") if (texts := dig(pod, "metadata", name))}
    return ({"metadata": metadata} if metadata else {}) | {"spec": pod["spec"]}


def pod_of(pod: Obj, name: str | None, namespace: str | None) -> Obj:
    metadata = _identity(pod, name, namespace, LONGEST_NAME) | template_of(pod).get("metadata", {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}


def job_of(pod: Obj, name: str | None, namespace: str | None, spec: Obj) -> Obj:
    if "template" in spec:
        raise InputError("spec.template: is this template. Derive another instead")
    let_it_end(pod["spec"])
    metadata = _identity(pod, name, namespace, longest_job_name(spec))
    if labels := dig(pod, "metadata", "labels"):
        metadata["labels"] = dict(labels)
    spec = spec | {"template": template_of(pod)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def let_it_end(pod_spec: Obj) -> None:
    if pod_spec.get("restartPolicy") in (None, "", "Always"):
        pod_spec["restartPolicy"] = "Never"


def longest_job_name(spec: Obj) -> int:
    """The host name of an indexed Job's pod also holds its index."""
    return LONGEST_NAME - len(f"-{2**31}") if spec.get("completionMode") == "Indexed" else LONGEST_NAME


def _identity(pod: Obj, name: str | None, namespace: str | None, limit: int) -> Obj:
    identity = {"name": valid_name(dig(pod, "metadata", "name") if name is None else name, limit)}
    if namespace := namespace or dig(pod, "metadata", "namespace"):
        check_name("namespace", namespace)
        identity["namespace"] = namespace
    if owners := dig(pod, "metadata", "ownerReferences"):
        identity["ownerReferences"] = owners
    return identity


def model_of(value: Any, model: Any, path: Path = ()) -> Any:
    """The client's own deserialiser is private, differs by version, and drops unknown fields in silence."""
    place = format_path(path) or "the template"
    if not isinstance(value, dict):
        raise InputError(f"{place}: must be a map")
    models = sys.modules[model.__module__.rpartition(".")[0]]
    names = {wire: name for name, wire in model.attribute_map.items()}
    fields = {}
    for wire, item in value.items():
        if wire not in names:
            raise InputError(
                f"{format_path((*path, wire))}: the installed {model.__name__} has no such field"
            )
        fields[names[wire]] = _typed(item, model.openapi_types[names[wire]], models, (*path, wire))
    try:
        return model(**fields)
    except (TypeError, ValueError):
        pass  # the model's error quotes values, which may be secret
    raise InputError(f"{place}: a field that {model.__name__} requires is missing, or has the wrong type")


def _typed(value: Any, type_name: str, models: Any, path: Path) -> Any:
    collection = _COLLECTION.fullmatch(type_name)
    if collection and collection["item"] and isinstance(value, list):
        return [_typed(item, collection["item"], models, (*path, index)) for index, item in enumerate(value)]
    if collection and collection["value"] and isinstance(value, dict):
        return {key: _typed(item, collection["value"], models, (*path, key)) for key, item in value.items()}
    if type_name == "str" and type(value) in (int, float):
        return str(value)  # a quantity, such as `cpu: 1`
    is_model = value is not None and not collection and type_name[0].isupper()
    return model_of(value, getattr(models, type_name), path) if is_model else value
