"""Counting the children of each owner, and what each owner asks for."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import orjson

from reconcilekit._api.resource import Resource
from reconcilekit._doctor.findings import Moment, Tally
from reconcilekit._doctor.noise import timeless
from reconcilekit._objects.identity import controller_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.plain import canonical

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
