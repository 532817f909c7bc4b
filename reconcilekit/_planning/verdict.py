"""Is a live object settled, and if not, why not?"""

from dataclasses import dataclass, field

from reconcilekit._objects.errors import OwnershipError
from reconcilekit._objects.identity import controller_of
from reconcilekit._objects.paths import ABSENT, Obj, Path
from reconcilekit._objects.text import inert
from reconcilekit._planning import marks
from reconcilekit._planning.action import Reason
from reconcilekit._planning.desired import identity_of
from reconcilekit._planning.diff import Edit, find_edits
from reconcilekit._planning.drift import Finding, Sign, find_drift
from reconcilekit._planning.exclusive import intrusions_at, is_spared
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.merge import Merge
from reconcilekit._planning.ownership import NOBODY, Owners
from reconcilekit._planning.policy import KEEP_ANNOTATION
from reconcilekit._planning.takeover import is_half_repaired, moved_ownership


@dataclass(slots=True)
class Verdict:
    """Why an object needs a write, and what that write would change."""

    reason: Reason
    edits: list[Edit]
    managers: set[str] = field(default_factory=set)
    evictions: list[Path] = field(default_factory=list)  # foreign fields that an apply would leave there
    moves_ownership: bool = False
    doubtful: bool = False  # admission may explain it all, and only the server can tell
    inexact: bool = False  # only the server can tell exactly what would change


def judge(intent: Intent, live: Obj, *, adopt: bool) -> Verdict | None:
    """None means settled. Raises if the object is not ours."""
    owners = Owners.of(live, intent.set.manager)
    adopting = not intent.set.holds(live, owners)
    if adopting:
        _check_adoptable(intent, live, adopt)
    if intent.policy.create_only:
        return _judge_marks(intent, live, adopting)
    if adopting or owners.ours is None or is_half_repaired(live, intent.set.manager):
        return _predict(intent, live, "adoption" if adopting else "ownership", [])

    findings = find_all_drift(intent, live, owners) + _secret_findings(intent, live, owners)
    drifts = [finding for finding in findings if finding.sign is not Sign.SHARED]
    digest = marks.annotation(live, marks.DIGEST_ANNOTATION)
    if digest is None:
        return _predict(intent, live, "drift", drifts)
    if digest != intent.digest:
        verdict = _predict(intent, live, "intent", drifts)
        # The same state, spelt otherwise or digested by another release, is no reason to write.
        return verdict if verdict.edits or verdict.inexact or _beyond_digest(findings) else None
    if not drifts:
        return None
    edits = sorted((edit for finding in drifts for edit in finding.edits), key=lambda edit: repr(edit.path))
    doubtful = all(finding.sign is Sign.DOUBTFUL for finding in drifts)
    reason: Reason = "intent" if doubtful and intent.is_secret else "drift"
    # What was removed may have been replaced by something that has to go, such as a port of the same name.
    inexact = not doubtful and any(edit.before is ABSENT for edit in edits) and bool(owners.others)
    return Verdict(reason, edits, _managers(drifts), _evictions(drifts), doubtful=doubtful, inexact=inexact)


def find_all_drift(intent: Intent, live: Obj, owners: Owners) -> list[Finding]:
    body = intent.for_update(live, owners)
    findings = find_drift(body, live, owners, built_in=intent.traits.built_in)
    for path in intent.policy.exclusive:
        findings += intrusions_at(body, live, owners, path)
    spared = intent.desired.left_to_others
    return [
        f for f in findings if f.sign is not Sign.INTRUDED or not is_spared(f.edits[0].path, live, spared)
    ]


def _secret_findings(intent: Intent, live: Obj, owners: Owners) -> list[Finding]:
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


def _beyond_digest(findings: list[Finding]) -> bool:
    """Whether we want a field that we do not own yet. Owning it is what lets us remove it later."""
    return any(f.sign is Sign.SHARED or f.edits[0].path[-1] != marks.DIGEST_ANNOTATION for f in findings)


def _predict(intent: Intent, live: Obj, reason: Reason, drifts: list[Finding]) -> Verdict:
    moved = moved_ownership(live, intent, adopting=reason == "adoption")
    owners = Owners.of(moved, intent.set.manager)
    body = intent.for_update(moved, owners)
    likely, literal = (
        [
            edit
            for edit in find_edits(
                moved, Merge(built_in=intent.traits.built_in, literal=literal)(moved, body, owners)
            )
            if edit.path[-1] != marks.DIGEST_ANNOTATION
        ]
        for literal in (False, True)
    )
    removes = any(edit.after is ABSENT for edit in literal)
    evicted = [edit for finding in drifts if finding.sign is Sign.INTRUDED for edit in finding.edits]
    return Verdict(
        reason,
        (likely or literal) + [edit for edit in evicted if edit not in likely],
        _managers(drifts),
        _evictions(drifts),
        moves_ownership=moved is not live and (removes or reason in ("adoption", "ownership")),
        inexact=likely != literal or (removes and reason == "adoption"),
    )


def _judge_marks(intent: Intent, live: Obj, adopting: bool) -> Verdict | None:
    """A create-only object gets nothing from us but its marks."""
    wanted = only_marks(intent)
    edits = find_edits(live, Merge(built_in=True)(live, wanted, NOBODY))
    return Verdict("adoption" if adopting else "drift", edits) if edits else None


def only_marks(intent: Intent) -> Obj:
    marked = intent.marked(identity_of(intent.body))
    annotations = marked["metadata"]["annotations"]
    marked["metadata"]["annotations"] = {marks.SEAL_ANNOTATION: annotations[marks.SEAL_ANNOTATION]}
    if intent.policy.keep:
        marked["metadata"]["annotations"][KEEP_ANNOTATION] = intent.body["metadata"]["annotations"][
            KEEP_ANNOTATION
        ]
    return marked


def _managers(findings: list[Finding]) -> set[str]:
    return {manager for finding in findings for manager in finding.managers}


def _evictions(findings: list[Finding]) -> list[Path]:
    return [edit.path for finding in findings if finding.sign is Sign.INTRUDED for edit in finding.edits]


def _check_adoptable(intent: Intent, live: Obj, adopt: bool) -> None:
    controller, parent = controller_of(live), intent.set.parent
    if controller:
        named = (controller.get("kind"), controller.get("name"))
        stated = controller_of(intent.body) or {}
        is_namesake = parent is not None and named == (parent.ref.kind, parent.ref.name)
        if not is_namesake and controller.get("uid") != stated.get("uid"):
            raise OwnershipError(inert(f"{intent.ref} exists and is controlled by {named[0]} {named[1]}"))
    if not adopt:
        whose = "belongs to another set than" if marks.label(live, marks.SET_LABEL) else "is not part of"
        if controller and parent and controller.get("uid") != parent.uid:
            whose = "belongs to an earlier owner of the same name as"
        raise OwnershipError(
            f"{intent.ref} exists and {whose} {intent.set}. To take it over, pass adopt=True (--adopt)"
        )
