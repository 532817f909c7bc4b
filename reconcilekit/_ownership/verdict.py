"""Is a live object settled, and if not, why not?"""

from dataclasses import dataclass, field

from reconcilekit._diff.changes import Reason
from reconcilekit._diff.edits import Edit, find_edits
from reconcilekit._diff.managed_fields import NOBODY, FieldOwners, entries_of, is_our_apply
from reconcilekit._objects.errors import OwnershipError
from reconcilekit._objects.identity import controller_of
from reconcilekit._objects.paths import ABSENT, Obj, Path
from reconcilekit._objects.text import inert
from reconcilekit._ownership.drift import Finding, Sign, find_drift, intrusions_at, is_spared
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.leftovers import empties_ours, shrunk_wholes, with_fresh_defaults
from reconcilekit._ownership.merge import Merge
from reconcilekit._ownership.takeover import is_half_repaired, moved_ownership
from reconcilekit._sets import marks, members
from reconcilekit._sets.desired import identity_of
from reconcilekit._sets.policy import KEEP_ANNOTATION

_NO_REASON_TO_WRITE = (marks.DIGEST_ANNOTATION, marks.OWNER_ANNOTATION)
_EVICTED = (Sign.INTRUDED, Sign.RENAMED)
_OWNER_MARK = ("metadata", "annotations", marks.OWNER_ANNOTATION)  # its absence is no reason to write


@dataclass(slots=True)
class Verdict:
    """Why an object needs a write, and what that write would change."""

    reason: Reason
    edits: list[Edit]
    managers: set[str] = field(default_factory=set)
    evictions: list[Path] = field(default_factory=list)  # foreign fields that an apply would leave there
    moves_ownership: bool = False
    empties: bool = False  # a custom resource's map or list, which an apply would remove instead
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
    adopting = not intent.set.holds(live, owners)
    if adopting:
        check_adoptable(intent, live, adopt)
    inherited = not adopting and members.is_inherited(live, intent.set, intent.traits)
    if intent.policy.create_only:
        edits = edits_of_marks(intent, live)
        return Verdict("adoption" if adopting else "drift", edits) if edits or inherited else None
    if adopting or inherited or owners.ours is None or is_half_repaired(live, intent.set.manager):
        return _predict(intent, live, "adoption" if adopting else "ownership", [])

    findings = find_all_drift(intent, live, owners) + _secret_findings(intent, live, owners)
    drifts = [finding for finding in findings if finding.sign is not Sign.SHARED]
    digest = marks.annotation(live, marks.DIGEST_ANNOTATION)
    if digest != intent.digest:
        # An item may be missing because it is new, and then what resembles it is no renaming.
        drifts = [finding for finding in drifts if finding.sign is not Sign.RENAMED]
        verdict = _predict(intent, live, "intent" if digest else "drift", drifts)
        # The same state, spelt otherwise or digested by another release, is no reason to write.
        is_needed = verdict.edits or verdict.inexact or findings or not _is_in_our_version(intent, live)
        return verdict if is_needed else None
    if not drifts:
        return Verdict("ownership", []) if _has_lost_hold(intent, live, findings) else None
    edits = sorted((edit for finding in drifts for edit in finding.edits), key=lambda edit: repr(edit.path))
    doubtful = all(finding.sign is Sign.DOUBTFUL for finding in drifts)
    reason: Reason = "intent" if doubtful and intent.is_secret else "drift"
    # What was removed may have been replaced by something that has to go, such as a port of the same name.
    inexact = not doubtful and any(edit.before is ABSENT for edit in edits) and bool(owners.others)
    return Verdict(reason, edits, _managers(drifts), _evictions(drifts), doubtful=doubtful, inexact=inexact)


def find_all_drift(intent: Intent, live: Obj, owners: FieldOwners) -> list[Finding]:
    body = intent.for_update(live, owners)
    findings = find_drift(body, live, owners, built_in=intent.traits.built_in)
    for path in intent.policy.exclusive:
        findings += intrusions_at(body, live, owners, path)
    spared = intent.desired.left_to_others
    return [
        f
        for f in findings
        if f.path != _OWNER_MARK
        and (f.sign is not Sign.INTRUDED or not is_spared(f.edits[0].path, live, spared))
    ]


def _secret_findings(intent: Intent, live: Obj, owners: FieldOwners) -> list[Finding]:
    """The digest leaves a Secret's values out, so they are compared directly."""
    if not intent.is_secret:
        return []
    present = live.get("data") or {}
    edits = [
        Edit(("data", key), present.get(key, ABSENT), value)
        for key, value in intent.body.get("data", {}).items()
        if (present.get(key) or "") != value and owners.field("data").field(key).ours is not None
    ]
    return [Finding(Sign.DOUBTFUL, set(), edits)] if edits else []


def _is_in_our_version(intent: Intent, live: Obj) -> bool:
    """An entry that stayed in an old version would block every apply once that version is retired."""
    ours = (entry for entry in entries_of(live) if is_our_apply(entry, intent.set.manager))
    return all(entry.get("apiVersion") == intent.desired.api_version for entry in ours)


def _has_lost_hold(intent: Intent, live: Obj, findings: list[Finding]) -> bool:
    """Whether someone edited a field and put it back. Unless we own it again, we could never remove it."""
    shared = (*intent.desired.left_to_others, *intent.traits.appended, *intent.traits.handed_over)
    return any(finding.managers and not is_spared(finding.path, live, shared) for finding in findings)


def _predict(intent: Intent, live: Obj, reason: Reason, drifts: list[Finding]) -> Verdict:
    moved = moved_ownership(live, intent, adopting=reason == "adoption")
    owners = FieldOwners.of(moved, intent.set.manager)
    body = intent.for_update(moved, owners)
    merges = [
        Merge(built_in=intent.traits.built_in, literal=each)(moved, body, owners) for each in (False, True)
    ]
    likely, literal = (
        [edit for edit in find_edits(moved, merged) if edit.path[-1] not in _NO_REASON_TO_WRITE]
        for merged in merges
    )
    redefaults = with_fresh_defaults(intent, merges[1], moved, owners) is not merges[1]
    removes = any(edit.after is ABSENT or edit.after == [] for edit in literal)
    evicted = [edit for finding in drifts if finding.sign is Sign.INTRUDED for edit in finding.edits]
    return Verdict(
        reason,
        (likely or literal) + [edit for edit in evicted if edit not in likely],
        _managers(drifts),
        _evictions(drifts),
        moves_ownership=moved is not live and (removes or reason in ("adoption", "ownership")),
        empties=removes and not intent.traits.built_in and empties_ours(body, owners),
        redefaults=redefaults,
        shrunk=[] if intent.traits.built_in else list(shrunk_wholes(moved, merges[1], owners)),
        inexact=likely != literal or redefaults or (removes and reason == "adoption"),
    )


def edits_of_marks(intent: Intent, live: Obj) -> list[Edit]:
    """A create-only object gets nothing from us but its marks."""
    wanted = only_marks(intent)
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
    annotations = marked["metadata"]["annotations"]
    marked["metadata"]["annotations"] = {
        name: annotations[name]
        for name in (marks.MEMBER_ANNOTATION, marks.OWNER_ANNOTATION)
        if name in annotations
    }
    if intent.policy.keep:
        marked["metadata"]["annotations"][KEEP_ANNOTATION] = intent.body["metadata"]["annotations"][
            KEEP_ANNOTATION
        ]
    return marked


def _managers(findings: list[Finding]) -> set[str]:
    return {manager for finding in findings for manager in finding.managers}


def _evictions(findings: list[Finding]) -> list[Path]:
    return [edit.path for finding in findings if finding.sign in _EVICTED for edit in finding.edits]


# Whether an object that is not in a set may be taken into it.


def check_adoptable(intent: Intent, live: Obj, adopt: bool) -> None:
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
