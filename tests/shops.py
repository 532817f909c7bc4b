"""Owner kinds with every shape of status, and ways to read what was reported on them."""

import contextlib
from pathlib import Path

from tests.support import crd, eventually

SHOP = Path(__file__).parents[1] / "examples" / "shop"
GROUP = "operating.example.com"


def _conditions(*names, keyed):
    properties = {name: {"type": "integer" if name == "observedGeneration" else "string"} for name in names}
    items = {"type": "object", "required": ["type"], "properties": properties}
    keys = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]} if keyed else {}
    return {"type": "array", "items": items, **keys}


_ALL = ("type", "status", "reason", "message", "lastTransitionTime", "observedGeneration")
_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_SHAPES = {
    "keyed": _OPEN | {"properties": {"conditions": _conditions(*_ALL, keyed=True)}},
    "atomic": _OPEN | {"properties": {"conditions": _conditions(*_ALL, keyed=False)}},
    "narrow": {
        "type": "object",
        "properties": {
            "conditions": _conditions("type", "status", keyed=False),
            "count": {"type": "integer"},
        },
    },
}


def install_kind(other, shape="keyed", subresource=True):
    kind = shape.title() + ("Shop" if subresource else "Stall")
    definition = crd(kind, GROUP)
    version = definition["spec"]["versions"][0]
    version["schema"]["openAPIV3Schema"]["properties"]["status"] = _SHAPES[shape]
    if not subresource:
        del version["subresources"]
    if other.get(definition) is None:
        other.apply(definition)
        eventually(lambda: conditions(other.get(definition)).get("Established", {}).get("status") == "True")
    return f"{GROUP}/v1", kind


def conditions(obj):
    return {entry["type"]: entry for entry in (obj.get("status") or {}).get("conditions") or []}


def await_reason(other, owner, reason="Ready"):
    """The owner, once its Ready condition has this reason for its present generation."""

    def reported():
        live = other.get(owner)
        ready = conditions(live).get("Ready", {})
        is_current = ready.get("observedGeneration") == live["metadata"]["generation"]
        return is_current and ready["reason"] == reason and live

    return eventually(reported)


def await_message(other, owner, part):
    """The Ready condition, once its message holds this text."""

    def said():
        ready = conditions(other.get(owner)).get("Ready", {})
        return part in ready.get("message", "") and ready

    return eventually(said)


def events(other, owner):
    return other.list("v1", "Event", fieldSelector=f"involvedObject.uid={owner['metadata']['uid']}")


class Calls:
    """A children function that counts its calls."""

    def __init__(self, function):
        self.function, self.count = function, 0

    def __call__(self, owner):
        self.count += 1
        return self.function(owner)

    def await_more(self, more=3):
        wanted = self.count + more
        eventually(lambda: self.count >= wanted)


@contextlib.contextmanager
def installed(other, objects):
    for obj in objects:
        other.apply(obj)
    try:
        yield
    finally:
        for obj in objects:
            other.delete(obj)
        eventually(lambda: not any(map(other.get, objects)))
