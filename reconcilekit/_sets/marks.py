"""What we store to find a set again: its members' labels and annotations, and its record. They are stored formats.

The record is the ConfigMap that lists the set's scope, as kubectl's ApplySets do. It is written before the
members, so that what a crash leaves behind can be found.
"""

import base64
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import orjson

from reconcilekit._diff.managed_fields import FieldOwners
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, controller_of, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.text import clip

SET_LABEL = "applyset.kubernetes.io/part-of"
RECORD_LABEL = "applyset.kubernetes.io/id"
MANAGER_LABEL = "reconcilekit/manager"
FINALIZES_LABEL = "reconcilekit/finalizes"  # the same for an owner and its namesakes
DIGEST_ANNOTATION = "reconcilekit/digest"
MEMBER_ANNOTATION = "reconcilekit/member"
ENTRIES_ANNOTATION = "reconcilekit/entries"
OWNER_ANNOTATION = "reconcilekit/owner-uid"
GENERATED_ANNOTATION = "reconcilekit/generated"  # a Secret's generated keys that are no longer desired
REPLACES_ANNOTATION = "reconcilekit/replaces"
NEEDED_BY_ANNOTATION = "reconcilekit/needed-by"  # why a member has no owner reference; see lifetimes.py
# On an owner, each followed by a hash of the manager's name.
FINALIZER_MARKS = SCOPE_PREFIX, FINALIZED_PREFIX, SELECTOR_PREFIX, ORPHANS_PREFIX = (
    "reconcilekit/scope-",
    "reconcilekit/finalized-",
    "reconcilekit/selector-",
    "reconcilekit/orphans-",
)
ONCE_PREFIX = "reconcilekit/once-"
OWNER_MARKS = (*FINALIZER_MARKS, ONCE_PREFIX)
_LONGEST_MANAGER = 120  # the server takes 128 bytes, and we add suffixes
_NOT_IN_A_LABEL = re.compile("[^a-z0-9]")

LABELS = (SET_LABEL, MANAGER_LABEL, FINALIZES_LABEL)
ANNOTATIONS = (
    *(DIGEST_ANNOTATION, MEMBER_ANNOTATION, ENTRIES_ANNOTATION),
    *(OWNER_ANNOTATION, GENERATED_ANNOTATION, REPLACES_ANNOTATION, NEEDED_BY_ANNOTATION),
)


def short_hash(content: bytes, length: int = 32) -> str:
    return hashlib.sha256(content).hexdigest()[:length]


def readable_name(text: str, suffix: str, limit: int = 63) -> str:
    """A DNS label that starts like `text` and ends in `suffix`."""
    letters = _NOT_IN_A_LABEL.sub("-", text.lower())
    return f"{letters.strip('-')[: limit - len(suffix) - 1].rstrip('-')}-{suffix}".lstrip("-")


def check_manager(manager: object) -> None:
    size = len(manager.encode()) if isinstance(manager, str) and manager.isprintable() else 0
    if not 0 < size <= _LONGEST_MANAGER:
        raise InputError(f"manager: must be printable text of 1 to {_LONGEST_MANAGER} bytes")


def manager_mark(manager: str) -> str:
    """A manager's name may be any text; a label's value may not."""
    return readable_name(manager, short_hash(manager.encode(), 8))


def key_for(prefix: str, manager: str) -> str:
    """The annotation in which one manager keeps something on an owner. `prefix` is one of OWNER_MARKS."""
    return prefix + short_hash(manager.encode(), 8)


def label(obj: Obj, name: str) -> str | None:
    value: str | None = dig(obj, "metadata", "labels", name)
    return value


def annotation(obj: Obj, name: str) -> str | None:
    value: str | None = dig(obj, "metadata", "annotations", name)
    return value


def member_hash(set_id: str, ref: ObjectRef) -> str:
    """Binds membership to the object's identity, so that a copy of our marks proves nothing."""
    return "v1:" + short_hash(orjson.dumps([set_id, *ref]))


def has_member_hash(live: Obj, set_id: str) -> bool:
    return annotation(live, MEMBER_ANNOTATION) == member_hash(set_id, ref_of(live))


def strip_marks(obj: Obj) -> None:
    for field, names in (("labels", LABELS), ("annotations", ANNOTATIONS)):
        marks = obj["metadata"].get(field)
        if marks is not None:
            for name in list(marks):
                if name in names or name.startswith(OWNER_MARKS):
                    del marks[name]
            if not marks:
                del obj["metadata"][field]


@dataclass(frozen=True)
class Owner:
    """The owner of a set."""

    api_version: str
    ref: ObjectRef
    uid: str
    created: str = ""

    def can_own(self, namespace: str) -> bool:
        """An owner reference cannot reach out of the owner's namespace."""
        return self.ref.namespace in ("", namespace)

    def reference(self) -> Obj:
        return {
            "apiVersion": self.api_version,
            "kind": self.ref.kind,
            "name": self.ref.name,
            "uid": self.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }


@dataclass(frozen=True)
class ObjectSet:
    """The objects that are reconciled together: an owner's children, or those given one name."""

    manager: str
    name: str
    namespace: str  # of the set's record
    owner: Owner | None = None
    finalizes: ObjectRef | None = None  # the deleted owner whose `finalize` yields this set

    @cached_property
    def record(self) -> ObjectRef:
        """The ConfigMap that lists the set's kinds."""
        identity = [self.manager, self.name, *(self.owner.ref if self.owner else ())]
        name = readable_name(f"reconcilekit-{self.name}", short_hash(orjson.dumps(identity), 12))
        return ObjectRef("", "ConfigMap", self.namespace, name)

    @cached_property
    def id(self) -> str:
        """As kubectl derives an ApplySet's ID from its parent."""
        digest = hashlib.sha256(f"{self.record.name}.{self.namespace}.ConfigMap.".encode()).digest()
        return f"applyset-{base64.urlsafe_b64encode(digest).decode().rstrip('=')}-v1"

    @cached_property
    def labels(self) -> dict[str, str]:
        labels = {SET_LABEL: self.id, MANAGER_LABEL: manager_mark(self.manager)}
        if self.finalizes:
            labels[FINALIZES_LABEL] = short_hash(orjson.dumps([*self.finalizes]))
        return labels

    def __str__(self) -> str:
        return str(self.owner.ref if self.owner else ObjectRef("", "set", self.namespace, self.name))

    def reference_in(self, live: Obj) -> Obj | None:
        """An object's reference to this set's owner."""
        references: list[Obj] = live["metadata"].get("ownerReferences") or []
        return next((each for each in references if self.owner and each.get("uid") == self.owner.uid), None)

    def holds(self, live: Obj, owners: FieldOwners) -> bool:
        """Whether an object is a member, even if someone stripped some of its marks."""
        controller = controller_of(live)
        if controller and self.owner and controller.get("uid") != self.owner.uid:
            return False
        if has_member_hash(live, self.id):
            return True
        metadata = owners.field("metadata")
        if owners.ours is None or metadata.field("annotations").field(MEMBER_ANNOTATION).ours is not None:
            return False
        if metadata.field("labels").field(SET_LABEL).ours is not None:
            return label(live, SET_LABEL) == self.id
        return label(live, SET_LABEL) is None and annotation(live, MEMBER_ANNOTATION) is None


_TOOLING = "applyset.kubernetes.io/tooling"
_KINDS = "applyset.kubernetes.io/contains-group-kinds"
_NAMESPACES = "applyset.kubernetes.io/additional-namespaces"
_FORMAT = "reconcilekit/v1"
RECORD_ANNOTATIONS = (_TOOLING, _KINDS, _NAMESPACES)


class Scope(NamedTuple):
    """Where a set's members may be."""

    kinds: frozenset[tuple[str, str]] = frozenset()
    namespaces: frozenset[str] = frozenset()

    @classmethod
    def of(cls, refs: Iterable[ObjectRef], object_set: ObjectSet) -> "Scope":
        refs = list(refs)
        namespaces = {object_set.namespace, *(ref.namespace for ref in refs)} - {""}
        return cls(frozenset((ref.group, ref.kind) for ref in refs), frozenset(namespaces))

    def including(self, other: "Scope") -> "Scope":
        return Scope(self.kinds | other.kinds, self.namespaces | other.namespaces)

    def covers(self, ref: ObjectRef) -> bool:
        return ref[:2] in self.kinds and (not ref.namespace or ref.namespace in self.namespaces)

    @classmethod
    def parse(cls, text: str, object_set: ObjectSet) -> "Scope":
        """From the kinds, a semicolon, and the namespaces other than the set's own."""
        kinds, namespaces = (part.replace(",", " ").split() for part in text.partition(";")[::2])
        return cls(
            frozenset((group, kind) for kind, _, group in (each.partition(".") for each in kinds)),
            frozenset([object_set.namespace, *namespaces]),
        )

    def text(self, object_set: ObjectSet) -> str:
        kinds = sorted(f"{kind}.{group}".rstrip(".") for group, kind in self.kinds)
        return f"{','.join(kinds)};{','.join(sorted(self.namespaces - {object_set.namespace}))}"


def read_record(record: Obj | None, object_set: ObjectSet) -> Scope:
    if record is None:
        return Scope()
    written_by = annotation(record, _TOOLING) or _FORMAT
    if written_by != _FORMAT:
        raise InputError(
            f"{object_set.record} was written by {clip(written_by, 80)!r}; this release reads {_FORMAT}. "
            "If no later release wrote it, delete it, and it is made again"
        )
    kinds, namespaces = (annotation(record, name) or "" for name in (_KINDS, _NAMESPACES))
    return Scope.parse(f"{kinds};{namespaces}", object_set)


def is_labelled(record: Obj, object_set: ObjectSet) -> bool:
    return label(record, MANAGER_LABEL) == manager_mark(object_set.manager)


def reference_of(object_set: ObjectSet) -> Obj:
    assert object_set.owner is not None
    return object_set.owner.reference() | {"controller": False, "blockOwnerDeletion": False}


def record_body(object_set: ObjectSet, scope: Scope, labels: dict[str, str], *, collected: bool) -> Obj:
    """`collected` lets the owner's deletion take the record too: right only if no cleanup will need it."""
    kinds, _, namespaces = scope.text(object_set).partition(";")
    metadata: Obj = {
        "name": object_set.record.name,
        "namespace": object_set.namespace,
        "labels": labels | {RECORD_LABEL: object_set.id, MANAGER_LABEL: manager_mark(object_set.manager)},
        "annotations": {_TOOLING: _FORMAT, _KINDS: kinds, _NAMESPACES: namespaces},
    }
    if object_set.owner and collected:
        # An orphaning removes the reference and leaves this annotation, which is how we detect it.
        metadata["annotations"][OWNER_ANNOTATION] = object_set.owner.uid
        metadata["ownerReferences"] = [reference_of(object_set)]
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
