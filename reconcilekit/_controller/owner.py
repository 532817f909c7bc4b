"""What an owner states, and the steps of a JSON patch on it."""

import hashlib
from typing import Any

from reconcilekit._api.wire import json_pointer
from reconcilekit._objects.errors import InputError, StalePlanError
from reconcilekit._objects.limits import shallow
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._sets.marks import OWNER_MARKS
from reconcilekit._sets.switches import marks_switching_on

PAUSED_ANNOTATION = "reconcilekit/paused"
RELEASE_ANNOTATION = "reconcilekit/release"
ROLLOUT_ANNOTATION = "reconcilekit/rollout"
PAUSED = f"paused by the annotation {PAUSED_ANNOTATION}"
ANNOTATIONS = ("metadata", "annotations")
# What changes when we, or anyone, merely report on an owner.
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields", "finalizers")


class OvertakenError(StalePlanError):
    """A patch of the owner failed one of its tests."""


class BehindError(StalePlanError):
    """The owner has changed since the visit began. There is nothing to report."""


class OwnerGoneError(StalePlanError):
    """The owner was deleted, or another object has taken its name."""


def digest(value: Any) -> bytes:
    return hashlib.sha256(canonical(value)).digest()[:16]


def spec_digest(owner: Obj) -> bytes:
    return digest({key: value for key, value in owner.items() if key not in ("metadata", "status")})


def input_digest(owner: Obj) -> bytes:
    """Of all that people state: the spec, labels and annotations, and the wish to delete."""
    metadata = _without(owner, OWNER_MARKS)["metadata"]
    stated = {key: value for key, value in metadata.items() if key not in _BOOKKEEPING}
    return spec_digest(owner) + digest(stated)


def as_stated(owner: Obj) -> Obj:
    """Without the annotations that are between us and the owner. Copied into a pod template, they would roll pods."""
    return _without(owner, (*OWNER_MARKS, PAUSED_ANNOTATION, RELEASE_ANNOTATION, ROLLOUT_ANNOTATION))


def _without(owner: Obj, prefixes: tuple[str, ...]) -> Obj:
    metadata = dict(owner["metadata"])
    given = metadata.pop("annotations", None) or {}
    rest = {key: value for key, value in given.items() if not key.startswith(prefixes)}
    return owner | {"metadata": metadata | ({"annotations": rest} if rest else {})}


def as_offered(owner: Obj) -> Obj:
    """What the loop keeps of an owner: no managedFields, and nothing past the limit on nesting."""
    metadata = {key: value for key, value in owner["metadata"].items() if key != "managedFields"}
    return shallow(owner | {"metadata": metadata})


def check_whole(is_cut: bool) -> None:
    if is_cut:
        raise InputError("the owner is nested deeper than the limit of 250 levels")


def has_current_report(owner: Obj) -> bool:
    """Whether its status is about its present generation."""
    observed = dig(owner, "status", "observedGeneration")
    return observed is not None and observed == owner["metadata"].get("generation")


def is_paused(owner: Obj) -> bool:
    return bool(marks_switching_on(owner, PAUSED_ANNOTATION))


def operation(op: str, path: tuple[str | int, ...], value: Any = None) -> Obj:
    """One step of a JSON patch. A test for None passes where the key is absent."""
    return {"op": op, "path": json_pointer(*path)} | ({} if op == "remove" else {"value": value})


def setting(path: tuple[str, ...], present: object, wanted: object) -> list[Obj]:
    return [operation("test", path, present), operation("add", path, wanted)]


def annotating(live: Obj, wanted: dict[str, str]) -> list[Obj]:
    if not (present := live["metadata"].get("annotations")):
        return setting(ANNOTATIONS, present, wanted)
    return [
        step
        for key, value in wanted.items()
        for step in setting((*ANNOTATIONS, key), present.get(key), value)
    ]
