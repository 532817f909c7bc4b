"""A desired object as a member of its set: marked, digested and ready to send."""

import hashlib
import secrets
from collections.abc import Iterable

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import controller_of
from reconcilekit._objects.paths import Obj, Path, lookup, maps_in, remove
from reconcilekit._objects.plain import canonical, clone
from reconcilekit._objects.quantity import nano_units
from reconcilekit._planning import marks, members
from reconcilekit._planning.desired import Desired
from reconcilekit._planning.kinds import SECRET
from reconcilekit._planning.marks import ObjectSet
from reconcilekit._planning.ownership import NOBODY, Owners
from reconcilekit._planning.shared_fields import carry, keep_appended, our_entries

_REPLACES = ("metadata", "annotations", marks.REPLACES_ANNOTATION)
_PROCESS_KEY = secrets.token_bytes(32)


def private_hash(content: bytes) -> bytes:
    """For comparing in this process only. Without the key, a short password cannot be guessed from it."""
    return hashlib.blake2b(content, key=_PROCESS_KEY, digest_size=16).digest()


class Intent:
    """`digest` is stored, and leaves a Secret's values out. `token` covers them, and stays in memory."""

    __slots__ = (
        "_keeps_generated",
        "_marks",
        "body",
        "desired",
        "digest",
        "initial_marks",
        "outlives_set",
        "policy",
        "ref",
        "set",
        "token",
        "traits",
    )

    def __init__(
        self, desired: Desired, object_set: ObjectSet, *, delete_protected: bool, keep: bool = False
    ) -> None:
        self.desired, self.set = desired, object_set
        self.ref, self.policy, self.traits = desired.ref, desired.policy, desired.traits
        self._marks: Obj = {"labels": object_set.labels}
        self.initial_marks: dict[str, str] = {}  # annotations that are set at creation only
        self.outlives_set = keep or self.policy.keep or (self.traits.protected and not delete_protected)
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
        if parent:  # outside the digest, so that a member without it needs no write
            self._marks["annotations"][marks.OWNER_ANNOTATION] = parent.uid
            self.token += parent.uid  # what is settled for one owner is not for its namesake
        self.body = self.marked(desired.body)
        self._keeps_generated = self.is_secret and parent is not None and not delete_protected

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
        body = self.marked(self.desired.at_creation)
        body["metadata"]["annotations"] |= self.initial_marks
        return self.desired.with_generated(body)

    def for_recreation(self, live: Obj) -> Obj:
        """The new object starts where others had put the old one: at its replicas, say."""
        body = self.for_creation()
        body, traits = _without_grown(body, live, self.traits.grows), self.traits
        for path in (*traits.ignore, *self.policy.ignore, *traits.handed_over, *traits.grows, _REPLACES):
            body = carry(body, live, NOBODY, path, atomic=True)
        return body

    def for_update(self, live: Obj, owners: Owners) -> Obj:
        """What to apply over `live`. It is `body` itself unless it depends on what is live."""
        body = _without_grown(self.body, live, [p for p in self.traits.grows if not _is_only_ours(owners, p)])
        for path in (*self.desired.left_to_others, *self.traits.handed_over):
            body = carry(body, live, owners, path)
        if self.traits.is_workload and marks.annotation(live, marks.REPLACES_ANNOTATION):
            body = carry(body, live, owners, _REPLACES)
        if self._keeps_generated:
            body = self._with_retired_keys(body, live, owners)
        return self.desired.with_generated(keep_appended(body, live, self.traits.appended), live)

    def _with_retired_keys(self, body: Obj, live: Obj, owners: Owners) -> Obj:
        """A generated value stays when its key is no longer desired: a rollback may want it again."""
        retired = sorted(members.generated_keys(live) - {*self.policy.generate, *self.body.get("data", ())})
        if not retired:
            return body
        for key in retired:
            body = carry(body, live, owners, ("data", key))
        annotations = body["metadata"]["annotations"] | {marks.GENERATED_ANNOTATION: ", ".join(retired)}
        return body | {"metadata": body["metadata"] | {"annotations": annotations}}

    def _references(self, ours: Obj) -> list[Obj]:
        stated = maps_in(self.desired.body["metadata"].get("ownerReferences"))
        others = [reference for reference in stated if reference.get("uid") != ours["uid"]]
        if controller_of({"metadata": {"ownerReferences": others}}):
            with self.desired.source:
                raise InputError(f"metadata.ownerReferences: names another controller than {self.set}")
        return [*others, ours]


def _is_only_ours(owners: Owners, path: Path) -> bool:
    for name in path:
        owners = owners.field(str(name))
    return owners.ours is not None and not owners.others


def _without_grown(body: Obj, live: Obj, paths: Iterable[Path]) -> Obj:
    """`body`, less the sizes that are larger in `live`. They cannot shrink, so they stay with who grew them."""
    for path in paths:
        wanted, present = (nano_units(lookup(obj, path)) for obj in (body, live))
        if wanted is not None and present is not None and present > wanted:
            body = clone(body)
            remove(body, path)
            for length in range(len(path) - 1, 1, -1):  # an empty map would claim all that is in it
                if lookup(body, path[:length]) == {}:
                    remove(body, path[:length])
    return body
