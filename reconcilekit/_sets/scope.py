"""A set's scope, and its record: the ConfigMap that lists the scope, as kubectl's ApplySets do.

The record is written before the members, so that what a crash leaves behind can be found. It is a stored format.
"""

from collections.abc import Iterable
from typing import NamedTuple

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip
from reconcilekit._sets import marks
from reconcilekit._sets.marks import ObjectSet

_TOOLING = "applyset.kubernetes.io/tooling"
_KINDS = "applyset.kubernetes.io/contains-group-kinds"
_NAMESPACES = "applyset.kubernetes.io/additional-namespaces"
_FORMAT = "reconcilekit/v1"
ANNOTATIONS = (_TOOLING, _KINDS, _NAMESPACES)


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
    written_by = marks.annotation(record, _TOOLING) or _FORMAT
    if written_by != _FORMAT:
        raise InputError(
            f"{object_set.record} was written by {clip(written_by, 80)!r}; this release reads {_FORMAT}. "
            "If no later release wrote it, delete it, and it is made again"
        )
    return Scope.parse(";".join(marks.annotation(record, name) or "" for name in ANNOTATIONS[1:]), object_set)


def is_labelled(record: Obj, object_set: ObjectSet) -> bool:
    return marks.label(record, marks.MANAGER_LABEL) == marks.manager_mark(object_set.manager)


def reference_of(object_set: ObjectSet) -> Obj:
    assert object_set.owner is not None
    return object_set.owner.reference() | {"controller": False, "blockOwnerDeletion": False}


def record_body(object_set: ObjectSet, scope: Scope, labels: dict[str, str], *, collected: bool) -> Obj:
    """`collected` lets the owner's deletion take the record too: right only if no cleanup will need it."""
    kinds, _, namespaces = scope.text(object_set).partition(";")
    metadata: Obj = {
        "name": object_set.record.name,
        "namespace": object_set.namespace,
        "labels": labels
        | {marks.RECORD_LABEL: object_set.id, marks.MANAGER_LABEL: marks.manager_mark(object_set.manager)},
        "annotations": {_TOOLING: _FORMAT, _KINDS: kinds, _NAMESPACES: namespaces},
    }
    if object_set.owner and collected:
        # An orphaning removes the reference and leaves this annotation, which is how we detect it.
        metadata["annotations"][marks.OWNER_ANNOTATION] = object_set.owner.uid
        metadata["ownerReferences"] = [reference_of(object_set)]
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
