"""The labels and annotations that tie an object to its set. They are a stored format."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache

import orjson

from reconcilekit._diff.managed_fields import FieldOwners
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, controller_of, ref_of
from reconcilekit._objects.paths import Obj, dig

SET_LABEL = "applyset.kubernetes.io/part-of"
RECORD_LABEL = "applyset.kubernetes.io/id"
MANAGER_LABEL = "reconcilekit/manager"
DIGEST_ANNOTATION = "reconcilekit/digest"
MEMBER_ANNOTATION = "reconcilekit/member"
ENTRIES_ANNOTATION = "reconcilekit/entries"
OWNER_ANNOTATION = "reconcilekit/owner-uid"
GENERATED_ANNOTATION = "reconcilekit/generated"  # a Secret's generated keys that are no longer desired
REPLACES_ANNOTATION = "reconcilekit/replaces"
SCOPE_PREFIX = "reconcilekit/scope-"  # on an owner, followed by a hash of the manager
_LONGEST_MANAGER = 120  # the server takes 128 bytes, and we add suffixes

LABELS = (SET_LABEL, MANAGER_LABEL)
ANNOTATIONS = (
    *(DIGEST_ANNOTATION, MEMBER_ANNOTATION, ENTRIES_ANNOTATION),
    *(OWNER_ANNOTATION, GENERATED_ANNOTATION, REPLACES_ANNOTATION),
)


def short_hash(content: bytes, length: int = 32) -> str:
    return hashlib.sha256(content).hexdigest()[:length]


def readable_name(text: str, suffix: str, limit: int = 63) -> str:
    """A DNS label that starts like `text` and ends in `suffix`."""
    letters = "".join(c if c.isascii() and c.isalnum() else "-" for c in text.lower())
    return f"{letters.strip('-')[: limit - len(suffix) - 1].rstrip('-')}-{suffix}".lstrip("-")


def check_manager(manager: object) -> None:
    if not (
        isinstance(manager, str) and manager.isprintable() and 0 < len(manager.encode()) <= _LONGEST_MANAGER
    ):
        raise InputError(f"manager: must be printable text of 1 to {_LONGEST_MANAGER} bytes")


def manager_mark(manager: str) -> str:
    """A manager's name may be any text; a label's value may not."""
    return readable_name(manager, short_hash(manager.encode(), 8))


@lru_cache(maxsize=256)
def scope_annotation(manager: str) -> str:
    return SCOPE_PREFIX + short_hash(manager.encode(), 8)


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
            for name in [name for name in marks if name in names or name.startswith(SCOPE_PREFIX)]:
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
        return {SET_LABEL: self.id, MANAGER_LABEL: manager_mark(self.manager)}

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
        set_label_is_ours = metadata.field("labels").field(SET_LABEL).ours is not None
        if set_label_is_ours:
            return label(live, SET_LABEL) == self.id
        return label(live, SET_LABEL) is None and annotation(live, MEMBER_ANNOTATION) is None
