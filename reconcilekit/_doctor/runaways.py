"""Counting each owner's children, telling those that multiply from those that are many, and finding the cause."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from reconcilekit._api.wire import Resource
from reconcilekit._diff.compare import Edit, find_edits
from reconcilekit._diff.managed_fields import managers_of
from reconcilekit._doctor.findings import MOST_FIELDS, Field, Finding, Moment, Tally
from reconcilekit._doctor.history import shown, timeless
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.identity import ObjectRef, controller_of, group_of
from reconcilekit._objects.paths import ABSENT, Obj, Path, dig, lookup, maps_in
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.reading import BUILT_IN_GROUPS

LEAST_CHILDREN = 5
_CONTENTS_TRACKED = 32
_COUNT = re.compile(
    "replica|count|size|instances|parallelism|completions|workers|shards|members|nodes|num|copies|children"
    "|desired|scale",
    re.I,
)
_ORDINAL = re.compile(r"\d{1,4}$")
# A hash, a time, or the letters that the server adds to a generateName.
_GENERATED = re.compile(r"[-.](?:(?=[a-z]*\d)[a-z\d]{5,}|[b-df-hj-np-tv-xz]{5,}|[a-f]{6,})(?=[-.]|$)")
_TOKEN_VOLUME = re.compile(r"kube-api-access-\w{5}")


@dataclass(slots=True)
class Demand:
    """How many children an owner has asked for at most, and how often it changed its mind."""

    wanted: int = 0
    changes: int = 0
    generation: int | None = None

    def add(self, owner: Obj) -> None:
        generation = owner["metadata"].get("generation")
        if generation is None or self.generation is None:
            self.changes += 1
        else:
            self.changes += max(generation - self.generation, 0)
        self.generation = generation
        self.wanted = max(self.wanted, wanted_by(owner))


@dataclass(slots=True)
class Family:
    """The children of one kind, and with names of one stem, that one owner got while we watched."""

    owner: Obj  # the reference to it
    resource: Resource
    created: Tally = field(default_factory=Tally)
    deleted: int = 0
    numbered: int = 0
    contents: Counter[int] = field(default_factory=Counter)
    newest: bytes = b""

    @property
    def twins(self) -> int:
        return max(self.contents.values(), default=0)

    @property
    def size(self) -> int:
        return len(self.newest) + 4096

    def add(self, child: Obj, moment: Moment) -> None:
        self.created.add(moment)
        self.numbered += _stem(child).endswith("#")
        content = _content(child)
        if content not in self.contents and len(self.contents) >= _CONTENTS_TRACKED:
            del self.contents[min(self.contents, key=self.contents.__getitem__)]
        self.contents[content] += 1
        if self.created.count >= LEAST_CHILDREN:
            self.newest = orjson.dumps(child)


def owner_of(child: Obj) -> Obj | None:
    """The controller, or else another owner: many operators do not set `controller: true`."""
    return controller_of(child) or next(iter(maps_in(child["metadata"].get("ownerReferences"))), None)


def family_key(child: Obj, owner: Obj) -> tuple[str, ...]:
    """Children that are named for their roles are no copies of each other, however alike."""
    stem = "" if (owner.get("kind"), child["kind"]) == ("Deployment", "ReplicaSet") else _stem(child)
    return str(owner.get("uid")), child["kind"], child["metadata"].get("namespace", ""), stem


def wanted_by(owner: Obj) -> int:
    """A generous guess for a kind that we do not know: all that it counts, or its longest list."""
    spec = owner.get("spec") or (owner.get("data") if owner["kind"] == "ConfigMap" else None)
    return max(_counted(spec, "", 0), _counted(dig(owner, "status", "desiredNumberScheduled"), "desired", 0))


def _counted(value: Any, name: str, depth: int) -> int:
    if isinstance(value, dict) and depth < 8 and "containers" not in value:
        return sum(_counted(item, key, depth + 1) for key, item in value.items())
    if isinstance(value, list) and depth < 8:
        return max(len(value), sum(_counted(item, name, depth + 1) for item in value))
    is_number = type(value) is int or (isinstance(value, str) and value.isdecimal() and len(value) < 10)
    return max(int(value), 0) if is_number and _COUNT.search(name) else 0


def _stem(child: Obj) -> str:
    metadata = child["metadata"]
    if metadata.get("generateName"):
        return _ORDINAL.sub("", metadata["generateName"].rstrip("-"))
    # A UUID's groups are too short to be told from words one by one.
    name = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "", metadata["name"])
    stem = _GENERATED.sub("", name)
    return _ORDINAL.sub("#", stem) if stem == metadata["name"] else stem


def _content(child: Obj) -> int:
    """All but its metadata, its name wherever that appears, times, and what the server allocates."""
    body = {key: value for key, value in child.items() if key not in ("metadata", "status")}
    if child["kind"] == "Service":
        body = {name: dig(child, "spec", name) for name in ("selector", "type", "externalName")}
    text = canonical(body).decode()
    metadata = child["metadata"]
    labels = metadata.get("labels") or {}
    hashes = [value for key, value in labels.items() if key.endswith(("hash", "revision")) and len(value) > 4]
    for unique in filter(None, [metadata["name"], metadata.get("uid"), *hashes]):
        text = text.replace(unique, "")
    return hash(timeless(_TOKEN_VOLUME.sub("", text)))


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
    place = BUILT_IN_KINDS.of_object(child).pod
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
    added = [edit for edit in edits if edit.before is ABSENT]
    return stated + [edit for edit in added if edit.path[-2] in ("containers", "initContainers")]
