"""`rk.crd`: the CustomResourceDefinition of a kind whose spec is a model."""

import re
from typing import Any, Literal

from reconcilekit._models.model import Model, model_of
from reconcilekit._models.storing import EMBEDDED, KEEPS_UNKNOWN, dropped_fields
from reconcilekit._models.structural import without_defaults
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_text, group_of
from reconcilekit._objects.paths import Obj, format_path
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.reading import BUILT_IN_GROUPS

_LABEL = r"[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?"
_PART = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_OPEN: Obj = {"type": "object", KEEPS_UNKNOWN: True}
_TEXT, _GENERATION = {"type": "string"}, {"type": "integer", "format": "int64"}
# What the loop and StatusWriter write.
_OUR_STATUS: Obj = {
    "observedGeneration": _GENERATION,
    "plan": _TEXT,
    "planConfigMap": _TEXT,
    "conditions": {
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["type", "status"],
            "properties": {
                **dict.fromkeys(("type", "status", "reason", "message"), _TEXT),
                "observedGeneration": _GENERATION,
                "lastTransitionTime": {"type": "string", "format": "date-time"},
            },
        },
    },
}
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'},
    {"name": "Reason", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].reason'},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]


def crd(
    api_version: str,
    kind: str,
    spec: Any,
    *,
    status: Any = None,
    plural: str | None = None,
    scope: Literal["Namespaced", "Cluster"] = "Namespaced",
) -> dict[str, Any]:
    """The CustomResourceDefinition of a kind, as a dict. A model needs `reconcilekit[models]`.

    spec: any type that pydantic can validate, or None to keep any field.
    status: a type for your own status fields. It gains ours, and requires none. None keeps any field.
    plural: by default the English plural of the kind, in lower case.

    The server takes and keeps all that the model takes. What Kubernetes cannot state, such as most unions, is checked
    in Python alone. A type that contains itself, an invalid default and a secret default raise InputError.
    """
    check_text("api_version", api_version)
    check_text("kind", kind)
    if not re.fullmatch(rf"{_PART}(?:\.{_PART})+/{_LABEL}", api_version):
        raise InputError(
            "api_version: must be a group with a dot in it and a version, such as example.com/v1"
        )
    if not (kind.isascii() and re.fullmatch(_LABEL, kind.lower()) and len(kind) <= 63 - len("List")):
        raise InputError("kind: must be one word of at most 59 letters and digits, such as Site")
    plural = plural_of(kind) if plural is None else plural
    if not (isinstance(plural, str) and re.fullmatch(_LABEL, plural)):
        raise InputError("plural: must be one word in lower case, such as sites")
    if scope not in ("Namespaced", "Cluster"):
        raise InputError('scope: must be "Namespaced" or "Cluster"')
    group, _, version = api_version.partition("/")
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": schema_of(None if spec is None else model_of(spec), _status(status))},
    }
    names = {"kind": kind, "plural": plural, "singular": kind.lower()}
    definition: Obj = to_plain(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {"group": group, "scope": scope, "names": names, "versions": [served]},
        }
    )
    return definition


def plural_of(kind: str) -> str:
    """Right for every built-in kind."""
    name = kind.lower()
    if name == "endpoints":
        return name
    if re.search("[^aeiou]y$", name):
        return name[:-1] + "ies"
    return name + ("es" if name.endswith(("s", "x", "z", "ch", "sh")) else "s")


def schema_of(model: Model | None, status: Obj = _OPEN) -> Obj:
    spec = _OPEN if model is None else model.schema
    required = {"required": ["spec"]} if "required" in spec else {}
    return {"type": "object", **required, "properties": {"spec": spec, "status": status}}


def fields_lost_by(owner: Obj, model: Model) -> list[str]:
    """The paths that the model's CRD would erase at the owner's next write."""
    if group_of(owner["apiVersion"]) in BUILT_IN_GROUPS:
        return []
    try:
        schema = schema_of(model)
    except InputError:  # no CRD can be made of this model, so the kind has one that was written by hand
        return []
    return sorted(map(format_path, dropped_fields(owner, schema | {EMBEDDED: True})))


def _status(annotation: Any) -> Obj:
    # With defaults, the stored status would differ from the one that was written, and be written again.
    schema = _OPEN if annotation is None else without_defaults(model_of(annotation, "status").schema)
    if schema.get("type") != "object" or "additionalProperties" in schema:
        raise InputError("status: must be a type with named fields, so that it can hold ours too")
    theirs = schema.get("properties", {})
    for name, ours in _OUR_STATUS.items():
        if name in theirs and theirs[name].get("type", ours["type"]) != ours["type"]:
            raise InputError(
                f"status.{name}: we write this field, as {ours['type']}. Give yours another name"
            )
    # We write conditions before the function has stated any field of its own.
    optional = {key: value for key, value in schema.items() if key not in ("required", "minProperties")}
    return optional | {"properties": theirs | _OUR_STATUS}
