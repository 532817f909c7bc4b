"""Which members may be deleted, and which must stay. Planning asks, and the gate asks again just before it acts."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from reconcilekit._api.wire import Resource
from reconcilekit._kinds.table import CRD, NAMESPACE, Kinds
from reconcilekit._objects.identity import ObjectRef, is_going
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.text import inert
from reconcilekit._ownership.intent import Intent
from reconcilekit._reconciler.request import Options
from reconcilekit._sets import marks, members
from reconcilekit._sets.marks import ObjectSet
from reconcilekit._sets.policy import is_kept

_GARBAGE_COLLECTORS = ("orphan", "foregroundDeletion")
# These finalizers hold a claim or a volume while a pod uses it. It then delays only the deletions of lower stages.
_IN_USE = frozenset({"kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"})

Wave = tuple[int, int]  # an object's stage, and the order of its kind


class OwnerState(Enum):
    ALIVE = "exists"
    DELETING = "is being deleted"
    ORPHANING = "was deleted with --cascade=orphan"
    GONE = "is not in this cluster"
    UNREADABLE = "may not be read (grant get on its kind)"


class Leaver(NamedTuple):
    """A member that is no longer desired. `live` may be the cache's outline of it."""

    ref: ObjectRef
    resource: Resource
    live: Obj
    wave: Wave

    @property
    def is_going(self) -> bool:
        return is_going(self.live)

    def goes_before(self, wave: Wave) -> bool:
        """For one that is being deleted: whether it must vanish before the members of `wave` are deleted."""
        finalizers = self.live["metadata"].get("finalizers")
        if finalizers and _IN_USE.issuperset(finalizers):
            return self.wave[0] > wave[0]
        return self.wave > wave

    @property
    def why_it_lingers(self) -> str:
        of_namespace = dig(self.live, "spec", "finalizers") if self.ref[:2] == NAMESPACE else None
        finalizers = [*(self.live["metadata"].get("finalizers") or ()), *(of_namespace or ())]
        held = inert(f", and is held by {', '.join(map(str, finalizers))}") if finalizers else ""
        return f"it is being deleted{held}"


class Rules(NamedTuple):
    """For the members of one set."""

    set: ObjectSet
    options: Options
    kinds: Kinds

    def keeps(self, live: Obj) -> bool:
        """Whether a member that is no longer desired stays all the same."""
        return (
            is_kept(live)
            or (self.kinds.of_object(live).protected and not self.options.delete_protected)
            or self.is_inherited(live)
            or (self.goes_with_owner(live) and not self.options.deletes_set)
        )

    def is_inherited(self, live: Obj) -> bool:
        """Whether it was made for an earlier owner of the same name. Nothing is deleted on a namesake's behalf."""
        return members.is_inherited(live, self.set, self.kinds.of_object(live))

    def goes_with_owner(self, live: Obj) -> bool:
        """A generated value is made once, so its Secret is deleted only with the owner."""
        is_owned = self.set.owner is not None and not is_kept(live)
        return is_owned and not self.options.delete_protected and bool(members.generated_keys(live))

    def holds_any(self, ref: ObjectRef, *staying: Mapping[ObjectRef, Resource]) -> bool:
        """Whether `ref` is a Namespace or a CRD whose deletion would take along any of the members that stay."""
        others = (item for each in staying for item in each.items())
        if ref[:2] == NAMESPACE:  # the set's own holds the record, which lists them all
            return any(ref.name in (other.namespace, self.set.namespace) for other, _ in others)
        return ref[:2] == CRD and any(f"{each.plural}.{each.group}" == ref.name for _, each in others)

    def may_recreate(self, intent: Intent, live: Obj) -> bool:
        """Whether the policy asks for it, and the old object holds nothing that we must keep."""
        return (
            intent.policy.grow
            and not (intent.outlives_set or is_kept(live))
            and (self.options.delete_protected or not members.generated_keys(live))
            and not self.is_inherited(live)
        )

    def shows_orphaning(self, record: Obj | None, children: Iterable[Obj]) -> bool:
        """An orphaning takes the owner's reference off everything, so it shows also if we were down at the time."""
        owner = self.set.owner
        if owner and record and marks.annotation(record, marks.OWNER_ANNOTATION) == owner.uid:
            return self.set.reference_in(record) is None
        return any(map(self._was_orphaned, children))

    def spares(self, state: OwnerState, live: Obj) -> bool:
        """Whether the owner's state forbids deleting this member: it was orphaned, or others finish first."""
        if state is OwnerState.ALIVE:
            return False
        if state is OwnerState.ORPHANING or (state is OwnerState.DELETING and not self.options.deletes_set):
            return True
        return self._was_orphaned(live)

    def _was_orphaned(self, live: Obj) -> bool:
        owner, made_for = self.set.owner, marks.annotation(live, marks.OWNER_ANNOTATION)
        is_this_owners = owner is not None and made_for in (None, owner.uid)
        return is_this_owners and members.has_lost_reference(live, self.set, self.kinds.of_object(live))


def state_of(owner: Obj | None, uid: str) -> OwnerState:
    if owner is None or owner["metadata"]["uid"] != uid:
        return OwnerState.GONE
    if not owner["metadata"].get("deletionTimestamp"):
        return OwnerState.ALIVE
    is_orphaning = "orphan" in (owner["metadata"].get("finalizers") or ())
    return OwnerState.ORPHANING if is_orphaning else OwnerState.DELETING


def left_alone(object_set: ObjectSet, state: OwnerState) -> str:
    return f"{object_set} {state.value}, so its children are left alone"


def foreign_finalizers(owner: Obj) -> list[str]:
    """Those that must finish before we delete a child. Ours do not count, so two of our managers never deadlock."""

    def is_foreign(finalizer: str) -> bool:
        domain = "." + finalizer.partition("/")[0]
        is_kubernetes = finalizer in _GARBAGE_COLLECTORS or domain.endswith((".kubernetes.io", ".k8s.io"))
        return not is_kubernetes and domain not in (".reconcilekit", ".kubernetes")

    return list(filter(is_foreign, owner["metadata"].get("finalizers") or ()))
