"""A desired object as a member of its set: marked, digested and ready to send."""

import hashlib
import secrets

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, controller_of
from reconcilekit._objects.paths import Obj, dig, lookup, maps_in
from reconcilekit._objects.plain import canonical
from reconcilekit._planning import marks
from reconcilekit._planning.desired import Desired
from reconcilekit._planning.kinds import NAMESPACE, SECRET
from reconcilekit._planning.marks import ObjectSet
from reconcilekit._planning.ownership import NOBODY, Owners
from reconcilekit._planning.pod_specs import references
from reconcilekit._planning.shared_fields import carry, keep_appended, our_entries

_PROCESS_KEY = secrets.token_bytes(32)


def private_hash(content: bytes) -> bytes:
    """For comparing in this process only. Without the key, a short password cannot be guessed from it."""
    return hashlib.blake2b(content, key=_PROCESS_KEY, digest_size=16).digest()


class Intent:
    """`digest` is stored, and leaves a Secret's values out. `token` covers them, and stays in memory."""

    __slots__ = (
        "_marks",
        "body",
        "desired",
        "digest",
        "outlives_set",
        "policy",
        "ref",
        "set",
        "token",
        "traits",
    )

    def __init__(self, desired: Desired, object_set: ObjectSet, *, delete_protected: bool) -> None:
        self.desired, self.set = desired, object_set
        self.ref, self.policy, self.traits = desired.ref, desired.policy, desired.traits
        self._marks: Obj = {"labels": object_set.labels}
        self.outlives_set = self.policy.keep or (self.traits.protected and not delete_protected)
        parent = object_set.parent
        if parent and parent.can_own(self.ref.namespace) and not self.outlives_set:
            self._marks["ownerReferences"] = self._references(parent.reference())
        self._marks["annotations"] = {marks.SEAL_ANNOTATION: marks.seal(object_set.id, self.ref)}
        if entries := our_entries(desired.body, self.traits.appended):
            self._marks["annotations"][marks.ENTRIES_ANNOTATION] = entries

        digested = self.marked(desired.body)
        values = digested.get("data") if self.is_secret else None
        if values:
            digested["data"] = sorted(values)
        self.digest = "v1:" + marks.short_hash(canonical(digested))
        self.token = self.digest + private_hash(canonical(values)).hex() if values else self.digest
        self._marks["annotations"][marks.DIGEST_ANNOTATION] = self.digest
        self.body = self.marked(desired.body)

    @property
    def is_secret(self) -> bool:
        return self.ref[:2] == SECRET

    @property
    def is_collected(self) -> bool:
        """Whether deleting the owner deletes it."""
        return "ownerReferences" in self._marks

    def marked(self, obj: Obj) -> Obj:
        metadata = obj["metadata"] | self._marks
        for field in ("labels", "annotations"):
            metadata[field] = obj["metadata"].get(field, {}) | self._marks[field]
        return obj | {"metadata": metadata}

    def for_creation(self) -> Obj:
        return self.desired.with_generated(self.marked(self.desired.at_creation))

    def for_recreation(self, live: Obj) -> Obj:
        """The new object starts where others had put the old one: at its replicas, say."""
        body = self.for_creation()
        for path in (*self.traits.ignore, *self.policy.ignore, *self.traits.handed_over):
            body = carry(body, live, NOBODY, path, atomic=True)
        return body

    def for_update(self, live: Obj, owners: Owners) -> Obj:
        """What to apply over `live`. It is `body` itself unless it depends on what is live."""
        body = self.body
        for path in (*self.desired.left_to_others, *self.traits.handed_over):
            body = carry(body, live, owners, path)
        return self.desired.with_generated(keep_appended(body, live, self.traits.appended), live)

    def needs(self) -> set[ObjectRef]:
        """The objects without which this one is of no use, its CRD aside."""
        namespace = self.ref.namespace
        needed = {ObjectRef(*NAMESPACE, "", namespace)}
        if self.traits.pod is not None:
            pod = lookup(self.body, (*self.traits.pod, "spec"))
            needed |= {ObjectRef("", kind, namespace, name) for kind, name in references(pod)}
        if self.ref.group == "rbac.authorization.k8s.io" and "roleRef" in self.body:
            kind, name = (str(dig(self.body, "roleRef", field)) for field in ("kind", "name"))
            needed.add(ObjectRef(self.ref.group, kind, namespace if kind == "Role" else "", name))
        return needed

    def _references(self, ours: Obj) -> list[Obj]:
        stated = maps_in(self.desired.body["metadata"].get("ownerReferences"))
        others = [reference for reference in stated if reference.get("uid") != ours["uid"]]
        if controller_of({"metadata": {"ownerReferences": others}}):
            with self.desired.source:
                raise InputError(f"metadata.ownerReferences: names another controller than {self.set}")
        return [*others, ours]
