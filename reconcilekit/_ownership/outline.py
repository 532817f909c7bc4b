"""The little of a live object that is enough to prove it settled.

An outline has our field set, the order of our list items, and what others put inside what we own whole.
It has no long value, no Secret's value and no status. If it cannot prove an object settled, the object
is read. It changes when our fields may have, and not when others change theirs.
"""

from typing import Any

from reconcilekit._diff.managed_fields import FieldOwners, FieldSet, entries_of, fields_of, is_our_apply
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._ownership.intent import Intent, private_hash
from reconcilekit._ownership.takeover import is_half_repaired
from reconcilekit._ownership.verdict import edits_of_marks, find_all_drift
from reconcilekit._sets import marks, members
from reconcilekit._sets import scope as record
from reconcilekit._sets.policy import KEEP_ANNOTATION, REVISION_ANNOTATION, REVISION_NUMBER_ANNOTATION

_SOMETHING = "…"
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
    """It stays the same across a change of status, and across nothing else."""
    entries = [entry for entry in entries_of(live) if entry.get("subresource") != "status"]
    owners = sorted((entry.get("manager", ""), canonical(fields_of(entry))) for entry in entries)
    return private_hash(canonical(content_of(live)) + repr(owners).encode())


def intent_stamp(live: Obj) -> str | None:
    """What tells one applied intent from another: the digest, and the values that it leaves out."""
    digest = marks.annotation(live, marks.DIGEST_ANNOTATION)
    return (
        f"{digest}{private_hash(canonical(live.get('data'))).hex()}" if live["kind"] == "Secret" else digest
    )


def outline(live: Obj, manager: str) -> Obj:
    owners = FieldOwners.of(live, manager)
    shape, inside_ours = _shape(live, owners)
    shape = shape if isinstance(shape, dict) else {}
    given = live["metadata"]
    metadata = shape.setdefault("metadata", {})
    metadata |= {name: given[name] for name in _METADATA if name in given}
    if "deletionTimestamp" in given:
        metadata["finalizers"] = given.get("finalizers") or []
    for field, names in (("labels", marks.LABELS), ("annotations", _ANNOTATIONS)):
        stated = {name: value for name in names if (value := dig(given, field, name)) is not None}
        metadata[field] = metadata.get(field, {}) | stated
    ours = (
        [] if is_half_repaired(live, manager) else [e for e in entries_of(live) if is_our_apply(e, manager)]
    )
    # The time of our last apply matters only where no UID says whose the member is.
    wanted = (
        "manager",
        "operation",
        "fieldsV1",
        *([] if marks.annotation(live, marks.OWNER_ANNOTATION) else ["time"]),
    )
    metadata["managedFields"] = [
        *({name: entry.get(name) for name in wanted} for entry in ours),
        {"manager": "", "fieldsV1": inside_ours},
    ]
    if live["kind"] == "Secret":
        shape["data"] = _hashed(live.get("data") or {})
    return shape | {"apiVersion": live["apiVersion"], "kind": live["kind"]}


def proves_settled(intent: Intent, shape: Obj) -> bool:
    owners = FieldOwners.of(shape, intent.set.manager)
    if not marks.has_member_hash(shape, intent.set.id) or not intent.set.holds(shape, owners):
        return False
    if members.is_inherited(shape, intent.set, intent.traits):
        return False
    if intent.policy.create_only:
        return not edits_of_marks(intent, shape)
    if intent.policy.exclusive or owners.ours is None:
        return False
    if marks.annotation(shape, marks.DIGEST_ANNOTATION) != intent.digest:
        return False
    if intent.is_secret and not _hashed(intent.body.get("data", {})).items() <= shape["data"].items():
        return False
    return not find_all_drift(intent, shape, owners)


def _hashed(values: dict[str, str | None]) -> dict[str, str]:
    return {key: private_hash((value or "").encode()).hex() for key, value in values.items()}


def _shape(value: Any, owners: FieldOwners) -> tuple[Any, FieldSet]:
    """The shape of what we own of a value, and the others' fields that matter there."""
    theirs: FieldSet
    if isinstance(value, dict):
        if owners.ours_whole:
            theirs = {key: {} for _, node in owners.others for key in node if key != "."}
            return dict.fromkeys(value, 0), theirs
        shape, theirs = {}, {}
        ours = owners.ours or {}
        for key, item in value.items():
            field = "f:" + key
            if not isinstance(item, dict | list):
                continue
            if field in ours:
                shape[key], inside = _shape(item, owners.field(key))
                if inside:
                    theirs[field] = inside
            elif isinstance(item, list) and item and owners.field(key).theirs_whole:
                # An empty list of ours that someone filled looks like this.
                shape[key], theirs[field] = _SOMETHING, {}
        return shape, theirs
    fields = owners.key_fields()
    if not fields:
        return [], {}
    items, theirs = [], {}
    for item, item_owners in zip(value, owners.items(value, fields), strict=True):
        if item_owners.ours is not None:
            shape, inside = _shape(item, item_owners)
            items.append(shape | {field: item[field] for field in fields if field in item})
            if inside:
                theirs[item_owners.key] = inside
    return items, theirs
