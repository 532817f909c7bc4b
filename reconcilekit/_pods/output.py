"""Turning a template into a Pod, a Job or one of the official client's models."""

import re
import sys
from typing import Any

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_name, check_text
from reconcilekit._objects.paths import Obj, Path, dig, format_path
from reconcilekit._sets.marks import readable_name, short_hash

LONGEST_NAME = 63  # a pod's name is its host name, and a Job's is the value of a label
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
