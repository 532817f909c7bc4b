"""A set's record: the ConfigMap that lists its kinds and namespaces, as kubectl's ApplySets do.

It is written before the members, so that what a crash leaves behind can be found. It is a stored format.
"""

from collections.abc import Iterable
from typing import NamedTuple

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip
from reconcilekit._planning import marks
from reconcilekit._planning.marks import ObjectSet

_TOOLING = "applyset.kubernetes.io/tooling"
_KINDS = "applyset.kubernetes.io/contains-group-kinds"
_NAMESPACES = "applyset.kubernetes.io/additional-namespaces"
_FORMAT = "reconcilekit/v1"
ANNOTATIONS = (_TOOLING, _KINDS, _NAMESPACES)


class Reach(NamedTuple):
    """Where a set's members may be."""

    kinds: frozenset[tuple[str, str]] = frozenset()
    namespaces: frozenset[str] = frozenset()

    @classmethod
    def of(cls, refs: Iterable[ObjectRef], object_set: ObjectSet) -> "Reach":
        refs = list(refs)
        namespaces = {object_set.namespace, *(ref.namespace for ref in refs)} - {""}
        return cls(frozenset((ref.group, ref.kind) for ref in refs), frozenset(namespaces))

    def including(self, other: "Reach") -> "Reach":
        return Reach(self.kinds | other.kinds, self.namespaces | other.namespaces)


def read_record(record: Obj | None, object_set: ObjectSet) -> Reach:
    if record is None:
        return Reach()
    written_by = marks.annotation(record, _TOOLING) or _FORMAT
    if written_by != _FORMAT:
        raise InputError(
            f"{object_set.record} was written by {clip(written_by, 80)!r}; this release reads {_FORMAT}"
        )
    kinds, namespaces = (
        (marks.annotation(record, name) or "").replace(",", " ").split() for name in ANNOTATIONS[1:]
    )
    return Reach(
        frozenset((group, kind) for kind, _, group in (text.partition(".") for text in kinds)),
        frozenset([object_set.namespace, *namespaces]),
    )


def is_labelled(record: Obj, object_set: ObjectSet) -> bool:
    return marks.label(record, marks.MANAGER_LABEL) == marks.manager_mark(object_set.manager)


def record_body(object_set: ObjectSet, reach: Reach, labels: dict[str, str], *, collected: bool) -> Obj:
    """`collected` lets the owner's deletion take the record too: right only if it takes every member."""
    metadata: Obj = {
        "name": object_set.record.name,
        "namespace": object_set.namespace,
        "labels": labels
        | {marks.RECORD_LABEL: object_set.id, marks.MANAGER_LABEL: marks.manager_mark(object_set.manager)},
        "annotations": {
            _TOOLING: _FORMAT,
            _KINDS: ",".join(sorted(f"{kind}.{group}".rstrip(".") for group, kind in reach.kinds)),
            _NAMESPACES: ",".join(sorted(reach.namespaces - {object_set.namespace})),
        },
    }
    if object_set.parent and collected:
        metadata["ownerReferences"] = [
            object_set.parent.reference() | {"controller": False, "blockOwnerDeletion": False}
        ]
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
