"""For tests of deletion: the parts of the garbage collector and of other controllers, played by hand."""

from tests.support import manifest

RECORD_LABEL = "applyset.kubernetes.io/id"


def uid(other, obj):
    """None once it is gone, or being deleted."""
    metadata = (other.get(obj) or {}).get("metadata", {})
    return None if "deletionTimestamp" in metadata else metadata.get("uid")


def references(other, obj, field="uid"):
    return [reference[field] for reference in other.get(obj)["metadata"].get("ownerReferences", [])]


def set_finalizers(other, obj, *names):
    other.patch(obj, {"metadata": {"finalizers": list(names)}})


def lift_finalizer(other, obj, name):
    index = other.get(obj)["metadata"]["finalizers"].index(name)
    other.patch(obj, [{"op": "remove", "path": f"/metadata/finalizers/{index}"}])


def annotate(other, obj, key, value):
    other.patch(obj, {"metadata": {"annotations": {key: value}}})


def record(other):
    (found,) = other.list("v1", "ConfigMap", labelSelector=RECORD_LABEL)
    return manifest("v1", "ConfigMap", found["metadata"]["name"])


def orphan(other, owner, *, finish=True):
    """`kubectl delete --cascade=orphan`, for ConfigMaps and Secrets."""
    other.delete(owner, propagationPolicy="Orphan")
    for kind in ("ConfigMap", "Secret"):
        for live in other.list("v1", kind):
            child = manifest("v1", kind, live["metadata"]["name"])
            other.patch(child, {"metadata": {"ownerReferences": None}})
    if finish:
        lift_finalizer(other, owner, "orphan")


def claim(name="data", mode="ReadWriteOnce", **spec):
    spec |= {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("v1", "PersistentVolumeClaim", name, spec=spec)


def make_ready(other, workload):
    counts = {f"{name}Replicas": 1 for name in ("updated", "ready", "available")}
    status = counts | {"replicas": 1, "observedGeneration": other.get(workload)["metadata"]["generation"]}
    other.patch(workload, {"status": status}, subresource="status")
