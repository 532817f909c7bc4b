"""The little of a live object that is enough to prove it settled.

An outline has our field set, the order of our list items, and what others put inside what we own whole.
It has no long value, no Secret's value and no status. If it cannot prove an object settled, the object
is read. It changes when our fields may have, and not when others change theirs.
"""

from reconcilekit._diff.managed_fields import ownership_bytes, shape_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._ownership.intent import private_hash
from reconcilekit._ownership.takeover import is_half_repaired
from reconcilekit._sets import marks, members
from reconcilekit._sets import scope as record
from reconcilekit._sets.policy import KEEP_ANNOTATION, REVISION_ANNOTATION, REVISION_NUMBER_ANNOTATION

_METADATA = ("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "ownerReferences")
_ANNOTATIONS = (
    *marks.ANNOTATIONS,
    *record.ANNOTATIONS,
    members.GENERATE_ANNOTATION,
    members.STAGE_ANNOTATION,
    KEEP_ANNOTATION,
    REVISION_ANNOTATION,
    REVISION_NUMBER_ANNOTATION,
)
_MOVES_WITH_STATUS = frozenset({"resourceVersion", "generation", "managedFields"})


def content_of(live: Obj) -> Obj:
    """An object without its status and the server's bookkeeping."""
    metadata = {name: value for name, value in live["metadata"].items() if name not in _MOVES_WITH_STATUS}
    return {name: value for name, value in live.items() if name != "status"} | {"metadata": metadata}


def content_hash(live: Obj) -> bytes:
    """A hash that changes with any change to the object or its ownership, except to its status."""
    return private_hash(canonical(content_of(live)) + ownership_bytes(live))


def intent_stamp(live: Obj) -> str | None:
    """What tells one applied intent from another: the digest, and the values that it leaves out."""
    digest = marks.annotation(live, marks.DIGEST_ANNOTATION)
    return (
        f"{digest}{private_hash(canonical(live.get('data'))).hex()}" if live["kind"] == "Secret" else digest
    )


def outline(live: Obj, manager: str) -> Obj:
    # The time of our last apply matters only where no annotation has the owner's UID.
    with_time = not marks.annotation(live, marks.OWNER_ANNOTATION)
    shape = shape_of(live, manager, with_ours=not is_half_repaired(live, manager), with_time=with_time)
    given = live["metadata"]
    metadata = shape["metadata"]
    metadata |= {name: given[name] for name in _METADATA if name in given}
    if "deletionTimestamp" in given:
        metadata["finalizers"] = given.get("finalizers") or []
    for field, names in (("labels", marks.LABELS), ("annotations", _ANNOTATIONS)):
        stated = {name: value for name in names if (value := dig(given, field, name)) is not None}
        metadata[field] = metadata.get(field, {}) | stated
    if live["kind"] == "Secret":
        shape["data"] = hashed_values(live.get("data") or {})
    return shape | {"apiVersion": live["apiVersion"], "kind": live["kind"]}


def hashed_values(values: dict[str, str | None]) -> dict[str, str]:
    return {key: private_hash((value or "").encode()).hex() for key, value in values.items()}
