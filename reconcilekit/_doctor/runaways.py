"""Telling an owner whose children multiply from one that has many, and finding the field behind it."""

from typing import NamedTuple

import orjson

from reconcilekit._diff.compare import Edit, find_edits
from reconcilekit._diff.managed_fields import managers_of
from reconcilekit._doctor.families import Demand, Family, wanted_by
from reconcilekit._doctor.findings import MOST_FIELDS, Field, Finding, Tally
from reconcilekit._doctor.writes import shown
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.builtin_kinds import BUILT_IN_GROUPS
from reconcilekit._objects.identity import ObjectRef, group_of
from reconcilekit._objects.paths import ABSENT, Obj, Path, dig, lookup

DEPLOYMENT = ("apps", "Deployment")
_SURPLUS = 4
_KEEPERS_OF_PODS = ("DaemonSet", "ReplicaSet", "ReplicationController", "StatefulSet")
_HASH_LABEL: Path = ("metadata", "labels", "pod-template-hash")


class Window(NamedTuple):
    began: float
    ended: float

    def is_filled_by(self, tally: Tally) -> bool:
        """Whether it went on for much of the time, and to the end. A scale-up stops."""
        length = self.ended - self.began
        return tally.ended - tally.began >= length / 3 and self.ended - tally.ended <= length / 4


def owner_kind(family: Family) -> tuple[str, str]:
    return group_of(str(family.owner.get("apiVersion"))), str(family.owner.get("kind"))


def is_explained(family: Family, demand: Demand) -> bool:
    """Whether what the owner was seen to ask for accounts for its children."""
    if owner_kind(family) in (("batch", "Job"), ("batch", "CronJob")):
        return True  # making one child after another is their work, and they have limits of their own
    created = family.created.count
    if owner_kind(family) == DEPLOYMENT and family.resource.kind == "ReplicaSet":
        return created < max(demand.changes, 1) + _SURPLUS
    # Each change of the owner may replace every child, and so may a drain.
    allowed = max(demand.wanted, 1) * max(demand.changes, 1)
    return created - family.deleted < allowed + _SURPLUS and created < 3 * allowed + 10


def judge(
    family: Family, ref: ObjectRef, owner: Obj | None, demand: Demand, *, was_watched: bool, window: Window
) -> Finding | None:
    """`owner` is None if it cannot be read, and `was_watched` says whether we saw all its changes."""
    demand = Demand(max(demand.wanted, wanted_by(owner) if owner else 0), demand.changes)
    if is_explained(family, demand) or dig(owner, "spec", "schedule"):
        return None
    child = orjson.loads(family.newest)
    edits = mismatch(owner, child) if owner else []
    is_rewritten = any(edit.before is not ABSENT for edit in edits)
    are_twins = family.twins > max(family.created.count // 2, _SURPLUS)
    if ref[:2] == DEPLOYMENT and child["kind"] == "ReplicaSet":
        is_runaway = was_watched or are_twins
    elif ref.group in BUILT_IN_GROUPS and ref.kind in _KEEPERS_OF_PODS:
        is_runaway = owner is not None and was_watched
    elif family.numbered and not demand.wanted:
        is_runaway = are_twins and is_rewritten  # it may count them somewhere that we do not look
    else:
        is_runaway = (are_twins and is_rewritten) or (
            (are_twins or is_rewritten) and window.is_filled_by(family.created)
        )
    if not is_runaway:
        return None
    summary = f"got {family.created.count} new {child['kind']} objects, which nothing in it asks for"
    return finding(ref, summary, child, edits, family.created)


def finding(ref: ObjectRef, summary: str, child: Obj, edits: list[Edit], tally: Tally) -> Finding:
    fields = tuple(map(shown, edits[:MOST_FIELDS])) or (Field("metadata.name"),)
    remedy = (
        "Its controller does not find the child that it made, or the child does not last. Derive a child's "
        "name from the owner's spec alone, and check that the controller's selector matches it."
    )
    if edits:
        summary += "; each differs from the template"
        remedy = (
            f"Something, most often a mutating webhook, changes each {child['kind']}, so its controller does "
            f"not recognise it. Have it change the {ref.kind} and leave children alone. Until then, put the "
            "child's value in the template."
        )
    return Finding("multiplying", ref, summary, fields, tuple(managers_of(child)), tally, remedy)


def mismatch(owner: Obj, child: Obj) -> list[Edit]:
    """From the owner's template to the child, with the paths that the owner has."""
    template = dig(owner, "spec", "template")
    if not isinstance(template, dict):
        return []
    place = BUILT_IN_KINDS.of(group_of(child["apiVersion"]), child["kind"]).pod
    is_pod_template = dig(template, "spec", "containers") is not None
    made = lookup(child, place if place is not None and is_pod_template else (), None)
    if is_pod_template and place is None:
        made = dig(child, "spec", "template")
    if not isinstance(made, dict) or (template.get("kind") or child["kind"]) != child["kind"]:
        return []
    if not (template.keys() & made.keys()) - {"metadata"}:
        return []  # the template of some other child
    hide = {"kind": "Secret"} if child["kind"] == "Secret" else {}
    edits = find_edits(template | hide, made | hide, ("spec", "template"))
    edits = [edit for edit in edits if edit.path[2:] != _HASH_LABEL]
    if (owner["kind"], child["kind"]) == ("Deployment", "ReplicaSet"):
        return edits  # both have their defaults, so every difference counts
    stated = [edit for edit in edits if edit.before is not ABSENT and edit.before not in (None, "", [], {})]
    return stated + [
        e for e in edits if e.before is ABSENT and e.path[-2] in ("containers", "initContainers")
    ]
