"""Is a live object settled, and if not, why not?

`judge` answers for a whole object, and `proves_settled` for the outline that the cache keeps of it.

An outline has our field set, the order of our list items, and what others put inside what we own whole.
It has no long value, no Secret's value and no status. If it cannot prove an object settled, the object
is read. It changes when our fields may have, and not when others change theirs.
"""

from dataclasses import dataclass, field
from typing import Literal

from reconcilekit._diff.compare import Edit, find_edits
from reconcilekit._diff.managed_fields import NOBODY, FieldOwners, apply_versions, ownership_bytes, shape_of
from reconcilekit._objects.errors import OwnershipError
from reconcilekit._objects.identity import controller_of
from reconcilekit._objects.paths import ABSENT, Obj, Path, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.text import inert
from reconcilekit._ownership import takeover
from reconcilekit._ownership.drift import Drift, DriftType, find_drift, intrusions_at, is_spared
from reconcilekit._ownership.intent import Intent, private_hash
from reconcilekit._ownership.merge import Merge
from reconcilekit._sets import marks, members, notes
from reconcilekit._sets.desired import identity_of
from reconcilekit._sets.policy import REVISION_ANNOTATION, REVISION_NUMBER_ANNOTATION, keep_marks

_METADATA = ("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "ownerReferences")
_ANNOTATIONS = (
    *marks.ANNOTATIONS,
    *marks.RECORD_ANNOTATIONS,
    members.GENERATE_ANNOTATION,
    members.STAGE_ANNOTATION,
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
    if live["kind"] != "Secret":
        return digest
    return f"{digest}{private_hash(canonical(live.get('data'))).hex()}"


def outline(live: Obj, manager: str) -> Obj:
    # The time of our last apply matters only where no annotation has the owner's UID.
    with_time = not marks.annotation(live, marks.OWNER_ANNOTATION)
    with_ours = not takeover.is_half_repaired(live, manager)
    shape = shape_of(live, manager, with_ours=with_ours, with_time=with_time)
    given = live["metadata"]
    metadata = shape["metadata"]
    metadata |= {name: given[name] for name in _METADATA if name in given}
    if "deletionTimestamp" in given:
        metadata["finalizers"] = given.get("finalizers") or []
    keeping = keep_marks(live)
    for part, names in (("labels", marks.LABELS), ("annotations", _ANNOTATIONS)):
        stated = {name: value for name in names if (value := dig(given, part, name)) is not None}
        metadata[part] = metadata.get(part, {}) | stated | keeping.get(part, {})
    if marks.label(live, marks.RECORD_LABEL):
        metadata["annotations"] |= {notes.NOTE_PREFIX + k: text for k, text in notes.notes_in(live).items()}
    if live["kind"] == "Secret":
        shape["data"] = hashed_values(live.get("data") or {})
    return shape | {"apiVersion": live["apiVersion"], "kind": live["kind"]}


def hashed_values(values: dict[str, str | None]) -> dict[str, str]:
    return {key: private_hash((value or "").encode()).hex() for key, value in values.items()}


Unsettled = Literal["intent", "drift", "adoption", "ownership"]

_NO_REASON_TO_WRITE = (marks.DIGEST_ANNOTATION, marks.OWNER_ANNOTATION)
_EVICTED = (DriftType.INTRUDED, DriftType.RENAMED)
_OWNER_MARK = ("metadata", "annotations", marks.OWNER_ANNOTATION)  # its absence is no reason to write


@dataclass(slots=True)
class Verdict:
    """Why an object needs a write, what to send, and what that would change."""

    reason: Unsettled
    edits: list[Edit]
    base: Obj = field(repr=False)  # the live object, or a copy in which ownership is already moved
    owners: FieldOwners  # of `base`
    body: Obj = field(repr=False)  # what to apply over `base`
    merged: Obj | None = field(default=None, repr=False)  # `body` merged literally into `base`, if known
    likely: Obj | None = field(default=None, repr=False)  # the same, with what may be defaults left in place
    managers: set[str] = field(default_factory=set)
    evictions: list[Path] = field(default_factory=list)  # foreign fields that an apply would leave there
    empties: bool = False  # a map or list, which an apply would remove instead
    redefaults: bool = False  # a default has to change, which an apply would keep
    shrunk: list[Path] = field(default_factory=list)  # need a patch if they are no longer atomic
    doubtful: bool = False  # admission may explain it all, and only the server can tell
    inexact: bool = False  # only the server can tell exactly what would change

    @property
    def needs_patch(self) -> bool:
        return bool(self.evictions) or self.empties or self.redefaults


def judge(intent: Intent, live: Obj, *, adopt: bool) -> Verdict | None:
    """None means settled. Raises if the object is not ours."""
    owners = FieldOwners.of(live, intent.set.manager)
    claim = _claim_needed(intent, live, owners)
    if claim == "adoption":
        _check_adoptable(intent, live, adopt)
    if intent.policy.create_only:
        body = only_marks(intent)
        edits = _edits_of_marks(intent, live, body)
        reason: Unsettled = "adoption" if claim == "adoption" else "drift"
        return Verdict(reason, edits, live, owners, body) if edits or claim == "ownership" else None
    body = intent.for_update(live, owners)
    if claim:
        return _predict(intent, live, owners, body, claim, [])

    digest = marks.annotation(live, marks.DIGEST_ANNOTATION)
    reason = "intent" if digest else "drift"
    # With no other manager, drift has nobody to name and nothing to evict. A new intent's edits then say it all.
    is_new_and_only_ours = digest != intent.digest and not owners.others
    if is_new_and_only_ours and (verdict := _predict(intent, live, owners, body, reason, [])).edits:
        return verdict

    found = _all_drift(intent, live, owners, body) + _secret_drift(intent, live, owners)
    drifts = [drift for drift in found if drift.type is not DriftType.SHARED]
    if digest != intent.digest:
        # An item may be missing because it is new, and then what resembles it is no renaming.
        drifts = [drift for drift in drifts if drift.type is not DriftType.RENAMED]
        verdict = _predict(intent, live, owners, body, reason, drifts)
        # The same state, spelt otherwise or digested by another release, is no reason to write.
        is_needed = verdict.edits or verdict.inexact or found or not _is_in_our_version(intent, live)
        return verdict if is_needed else None
    if not drifts:
        has_lost = _has_lost_ownership(intent, live, found)
        return Verdict("ownership", [], live, owners, body) if has_lost else None
    edits = sorted((edit for drift in drifts for edit in drift.edits), key=lambda edit: repr(edit.path))
    doubtful = all(drift.type is DriftType.DOUBTFUL for drift in drifts)
    return Verdict(
        "intent" if doubtful and intent.is_secret else "drift",
        edits,
        live,
        owners,
        body,
        managers=_managers(drifts),
        evictions=_evictions(drifts),
        doubtful=doubtful,
        # What was removed may have been replaced by something that has to go, such as a port of the same name.
        inexact=not doubtful and any(edit.before is ABSENT for edit in edits) and bool(owners.others),
    )


def proves_settled(intent: Intent, outline: Obj) -> bool:
    """Whether `judge` would find the outline's object settled. False also where only the object can tell."""
    owners = FieldOwners.of(outline, intent.set.manager)
    if not marks.has_member_hash(outline, intent.set.id) or _claim_needed(intent, outline, owners):
        return False
    if intent.policy.create_only:
        return not _edits_of_marks(intent, outline, only_marks(intent))
    if intent.policy.exclusive or marks.annotation(outline, marks.DIGEST_ANNOTATION) != intent.digest:
        return False
    if intent.is_secret and not hashed_values(intent.body.get("data", {})).items() <= outline["data"].items():
        return False
    return not _all_drift(intent, outline, owners, intent.for_update(outline, owners))


def _claim_needed(intent: Intent, live: Obj, owners: FieldOwners) -> Unsettled | None:
    """Whether the object, or its fields, must first become ours."""
    if not intent.set.holds(live, owners):
        return "adoption"
    if members.is_inherited(live, intent.set, intent.kind_info):
        return "ownership"
    lacks_fields = owners.ours is None or takeover.is_half_repaired(live, intent.set.manager)
    return "ownership" if lacks_fields and not intent.policy.create_only else None


def _all_drift(intent: Intent, live: Obj, owners: FieldOwners, body: Obj) -> list[Drift]:
    drifts = find_drift(body, live, owners, built_in=intent.kind_info.built_in)
    for path in intent.policy.exclusive:
        drifts += intrusions_at(body, live, owners, path)
    spared = intent.desired.left_to_others
    return [
        f
        for f in drifts
        if f.path != _OWNER_MARK
        and (f.type is not DriftType.INTRUDED or not is_spared(f.edits[0].path, live, spared))
    ]


def _secret_drift(intent: Intent, live: Obj, owners: FieldOwners) -> list[Drift]:
    """The digest leaves a Secret's values out, so they are compared directly."""
    if not intent.is_secret:
        return []
    present = live.get("data") or {}
    edits = [
        Edit(("data", key), present.get(key, ABSENT), value)
        for key, value in intent.body.get("data", {}).items()
        if (present.get(key) or "") != value and owners.field("data").field(key).ours is not None
    ]
    return [Drift(DriftType.DOUBTFUL, set(), edits)] if edits else []


def _is_in_our_version(intent: Intent, live: Obj) -> bool:
    """An entry that stayed in an old version would block every apply once that version is retired."""
    return apply_versions(live, intent.set.manager) <= {intent.desired.api_version}


def _has_lost_ownership(intent: Intent, live: Obj, drifts: list[Drift]) -> bool:
    """Whether someone edited a field and put it back. Unless we own it again, we could never remove it."""
    shared = (*intent.desired.left_to_others, *intent.kind_info.appended, *intent.kind_info.handed_over)
    return any(drift.managers and not is_spared(drift.path, live, shared) for drift in drifts)


def _predict(
    intent: Intent, live: Obj, owners: FieldOwners, body: Obj, reason: Unsettled, drifts: list[Drift]
) -> Verdict:
    """Work out what an apply would change, where the drift alone does not say."""
    verdict = Verdict(reason, [], live, owners, body)
    verdict.managers, verdict.evictions = _managers(drifts), _evictions(drifts)
    moved = takeover.moved_ownership(live, intent, adopting=reason == "adoption")
    if moved is not live:
        owners = FieldOwners.of(moved, intent.set.manager)
        body = intent.for_update(moved, owners)
    built_in = intent.kind_info.built_in
    merge = Merge(built_in=built_in, literal=True)
    merged = merge(moved, body, owners)
    likely = literal = _edits_worth_a_write(moved, merged)
    verdict.likely = merged
    if merge.is_ambiguous:
        verdict.likely = Merge(built_in=built_in)(moved, body, owners)
        likely = _edits_worth_a_write(moved, verdict.likely)
    removes = any(edit.after is ABSENT or edit.after == [] for edit in literal)
    evicted = [edit for drift in drifts if drift.type is DriftType.INTRUDED for edit in drift.edits]

    verdict.edits = (likely or literal) + [edit for edit in evicted if edit not in likely]
    if moved is live or removes or reason in ("adoption", "ownership"):
        verdict.base, verdict.owners, verdict.body, verdict.merged = moved, owners, body, merged
    verdict.empties = removes and takeover.empties_ours(intent, body, owners)
    verdict.redefaults = takeover.with_fresh_defaults(intent, merged, moved, owners) is not merged
    verdict.shrunk = [] if built_in else list(takeover.shrunk_wholes(moved, merged, owners))
    verdict.inexact = likely != literal or verdict.redefaults or (removes and reason == "adoption")
    return verdict


def _edits_worth_a_write(live: Obj, merged: Obj) -> list[Edit]:
    return [edit for edit in find_edits(live, merged) if edit.path[-1] not in _NO_REASON_TO_WRITE]


def _edits_of_marks(intent: Intent, live: Obj, wanted: Obj) -> list[Edit]:
    """A create-only object gets nothing from us but its marks."""
    edits = find_edits(live, Merge(built_in=True)(live, wanted, NOBODY))
    edits += [] if intent.is_collected else reference_edits(live, intent.set, None)
    return [edit for edit in edits if edit.path != _OWNER_MARK]


def reference_edits(live: Obj, object_set: marks.ObjectSet, wanted: Obj | None) -> list[Edit]:
    """What turns an object's reference to the set's owner, if it has one, into `wanted`."""
    present = object_set.reference_in(live)
    path = ("metadata", "ownerReferences", (("uid", (present or {}).get("uid")),))
    return find_edits(present, wanted or ABSENT, path) if present else []


def only_marks(intent: Intent) -> Obj:
    marked = intent.marked(identity_of(intent.body))
    stated = marked["metadata"]["annotations"]
    names = (marks.MEMBER_ANNOTATION, marks.OWNER_ANNOTATION, marks.NEEDED_BY_ANNOTATION)
    marked["metadata"]["annotations"] = {name: stated[name] for name in names if name in stated}
    for part, keeping in keep_marks(intent.body).items():
        marked["metadata"][part] |= keeping
    return marked


def _managers(drifts: list[Drift]) -> set[str]:
    return {manager for drift in drifts for manager in drift.managers}


def _evictions(drifts: list[Drift]) -> list[Path]:
    return [edit.path for drift in drifts if drift.type in _EVICTED for edit in drift.edits]


def _check_adoptable(intent: Intent, live: Obj, adopt: bool) -> None:
    """Raise unless an object that is not in the set may be taken into it."""
    ours, controller = intent.set, controller_of(live)
    if controller:
        named = (controller.get("kind"), controller.get("name"))
        is_namesake = ours.owner is not None and named == (ours.owner.ref.kind, ours.owner.ref.name)
        if not is_namesake and controller.get("uid") != (controller_of(intent.body) or {}).get("uid"):
            raise OwnershipError(inert(f"{intent.ref} exists and is controlled by {named[0]} {named[1]}"))

    set_id, manager = marks.label(live, marks.SET_LABEL), marks.label(live, marks.MANAGER_LABEL)
    is_in_a_set = set_id is not None and set_id != ours.id and marks.has_member_hash(live, set_id)
    is_our_managers = manager == ours.labels[marks.MANAGER_LABEL]
    # Such a child has no owner reference to say whose it is, and two owners would take it from each other.
    if is_in_a_set and is_our_managers and ours.owner and not intent.is_collected:
        raise OwnershipError(
            f"{intent.ref} belongs to another set than {ours}. Give each owner a child of its own name"
        )
    if adopt:
        return
    if is_in_a_set:
        whose = "" if is_our_managers else f", of the field manager {(manager or '').rpartition('-')[0]}"
        state = f"belongs to another set than {ours}{inert(whose)}"
    elif controller and ours.owner and controller.get("uid") != ours.owner.uid:
        state = f"belongs to an earlier owner of the same name as {ours}"
    else:
        state = f"is not part of {ours}"
    raise OwnershipError(f"{intent.ref} exists and {state}. To take it over, pass adopt=True (--adopt)")
