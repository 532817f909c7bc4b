"""Finding the pod in whatever a caller gives us."""

import os
from typing import Any

from reconcilekit._kinds.normalise import strip_server_fields
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.builtin_kinds import type_of_model
from reconcilekit._objects.documents import read_documents
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import group_of
from reconcilekit._objects.manifests import load_manifests
from reconcilekit._objects.paths import Obj, Path, dig, format_path, lookup
from reconcilekit._objects.plain import to_plain
from reconcilekit._sets.marks import strip_marks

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


def read_pod(source: Any) -> Obj:
    """A private, plain Pod or pod template."""
    obj = read_source(source)
    place = _place_of_pod(obj) or ()
    pod: Obj = lookup(obj, place)
    check_shape(pod)
    if dig(obj, "metadata", "uid"):
        _drop_cluster_state(pod, is_pod=not place)
    return pod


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
    return {"spec": obj} if "containers" in obj else type_of_model(type(source).__name__) | obj


def _place_of_pod(obj: Obj) -> Path | None:
    known = BUILT_IN_KINDS.of(group_of(str(obj.get("apiVersion"))), str(obj.get("kind"))).pod
    places = _USUAL_PLACES if known is None else (known,)
    return next(
        (place for place in places if dig(lookup(obj, place), "spec", "containers") is not None), None
    )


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
        raise InputError("spec: has snake_case keys. Pass the model itself, not its to_dict()")
    lists = (*CONTAINER_LISTS, "volumes", "tolerations", "topologySpreadConstraints")
    _check(spec, ("spec",), maps=("nodeSelector", "affinity"), lists=lists)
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
