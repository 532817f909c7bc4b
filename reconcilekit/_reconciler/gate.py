"""The gate that every delete, recreate, prune and added owner reference passes.

An owner reference destroys too: later, through the garbage collector. The numbers are those of the rules in
docs/deleting.md. Planning asks the gate what may go, and the gate looks again just before it acts.
"""

from collections.abc import Callable, Iterable

from reconcilekit._api.client import Api, items_of
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import is_conflict, is_forbidden, is_missing_object, is_not_found
from reconcilekit._api.wire import CONFIG_MAPS, Resource
from reconcilekit._kinds.table import CRD, NAMESPACE, Kinds
from reconcilekit._objects.errors import ApiError, ReconcileKitError, RefusedError, StalePlanError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.text import concealing, inert
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.takeover import repair_manager
from reconcilekit._reconciler.work import Leaver, OwnerState, Request, Step, Work
from reconcilekit._sets import lifetimes, marks, members
from reconcilekit._sets.marks import ObjectSet, Owner
from reconcilekit._sets.policy import is_kept

_ATTEMPTS = 5
_GARBAGE_COLLECTORS = ("orphan", "foregroundDeletion")
# These wait for pods to go, and for nothing that comes before a claim within its stage.
_IN_USE = frozenset({"kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"})


class Withheld(ReconcileKitError):
    """The gate does not let a write pass. That is no failure: the step is skipped."""


class Gate:
    def __init__(self, api: Api, discovery: Discovery, kinds: Kinds) -> None:
        self._api, self._discovery, self._kinds = api, discovery, kinds

    # What may go

    def keeps(self, request: Request, live: Obj) -> bool:
        """Whether a member that is no longer desired stays all the same."""
        return (
            is_kept(live)
            or (self._kinds.of(*ref_of(live)[:2]).protected and not request.delete_protected)
            or self.is_inherited(request, live)
            or (self.goes_with_owner(request, live) and not request.deletes_set)
        )

    def is_inherited(self, request: Request, live: Obj) -> bool:
        """Rule 2: nothing is deleted on behalf of another UID than the one that it was made for."""
        return members.is_inherited(live, request.set, self._kinds.of(*ref_of(live)[:2]))

    def goes_with_owner(self, request: Request, live: Obj) -> bool:
        """Rule 7: a generated value is made once, so its Secret is deleted only with the owner."""
        is_owned = request.set.owner is not None and not is_kept(live)
        return is_owned and not request.delete_protected and bool(members.generated_keys(live))

    def holds_what_stays(self, work: Work, ref: ObjectRef) -> bool:
        """Deleting a Namespace or a CRD would take along the members that are desired or kept."""
        if ref[:2] not in (NAMESPACE, CRD):
            return False
        staying = [*work.intents, *work.kept]
        if ref[:2] == NAMESPACE:
            holds_record = bool(staying) and ref.name == work.request.set.namespace
            return holds_record or any(other.namespace == ref.name for other in staying)
        defined = (self._discovery.find_any_version(*kind) for kind in {other[:2] for other in staying})
        return any(found and f"{found.plural}.{found.group}" == ref.name for found in defined)

    def may_recreate(self, request: Request, intent: Intent, live: Obj) -> bool:
        """Whether the policy asks for it, and the old object holds nothing that we must keep."""
        return (
            intent.policy.recreate
            and not (intent.outlives_set or is_kept(live))
            and (request.delete_protected or not members.generated_keys(live))
            and not self.is_inherited(request, live)
        )

    def shows_orphaning(self, object_set: ObjectSet, record: Obj | None, children: Iterable[Obj]) -> bool:
        """Rule 9: an orphaning takes the owner's reference off everything, and that outlasts the process."""
        owner = object_set.owner
        if owner and record and marks.annotation(record, marks.OWNER_ANNOTATION) == owner.uid:
            return object_set.reference_in(record) is None
        return any(self._was_orphaned(object_set, child) for child in children)

    def _was_orphaned(self, object_set: ObjectSet, live: Obj) -> bool:
        made_for = marks.annotation(live, marks.OWNER_ANNOTATION)
        is_this_owners = object_set.owner is not None and made_for in (None, object_set.owner.uid)
        return is_this_owners and members.has_lost_reference(
            live, object_set, self._kinds.of(*ref_of(live)[:2])
        )

    def spares(self, request: Request, state: OwnerState, live: Obj) -> bool:
        """Whether the owner's state forbids deleting this member: it was orphaned, or others finish first."""
        if state is OwnerState.ALIVE:
            return False
        if state is OwnerState.ORPHANING or (state is OwnerState.DELETING and not request.deletes_set):
            return True
        return self._was_orphaned(request.set, live)

    # The owner

    def owner_state(self, owner: Owner | None) -> OwnerState:
        """By a fresh read, never from a cache. A set without an owner counts as alive."""
        if owner is None:
            return OwnerState.ALIVE
        try:
            return state_of(self._read_owner(owner), owner.uid)
        except ApiError as error:
            if not is_forbidden(error):
                raise
        return OwnerState.UNREADABLE

    def _read_owner(self, owner: Owner) -> Obj | None:
        ref = owner.ref
        resource = self._discovery.find(owner.api_version, ref.kind) or self._discovery.find_any_version(
            *ref[:2]
        )
        if resource is None:
            return None
        try:
            return self._api.get(resource, ref)
        except ApiError as error:
            if not is_forbidden(error):
                raise
        # A kopf operator's role often has list and watch without get.
        query = {"fieldSelector": f"metadata.name={ref.name}"}
        listed = self._api.request("GET", resource.path(ref.namespace), query)
        return next(iter(listed.get("items") or ()), None)

    # Acting

    def delete(
        self,
        work: Work,
        step: Step,
        *,
        dry_run: bool,
        propagation: str = "Background",
        first: Callable[[Obj], None] | None = None,
    ) -> Obj | None:
        """Delete a member, to prune or to recreate it. Returns the object if a finalizer still holds it.

        `first` is called with the very version that is then deleted.
        """
        request, ref = work.request, step.action.ref
        if step.intent is not None and self.holds_what_stays(work, ref):
            raise RefusedError(f"{ref}: not recreated, because deleting it would delete other members")

        def checked_delete(live: Obj) -> Obj | None:
            if step.intent is not None:
                is_allowed = self.may_recreate(request, step.intent, live)
            else:
                is_allowed = members.is_member(live, request.set) and not self.keeps(request, live)
            if not is_allowed:
                raise StalePlanError(f"{ref} was moved to another set or marked to keep after planning")
            state = self.owner_state(request.set.owner)
            has_vanished = state is OwnerState.GONE and work.owner_state is not OwnerState.GONE
            if has_vanished or self.spares(request, state, live):
                raise Withheld(left_alone(request.set, state))
            if first and not dry_run:
                first(live)
            return self._delete(step.resource, live, propagation, dry_run)

        return self._on_fresh_copy(step, checked_delete)

    def check_late(self, work: Work) -> None:
        """For a plan that was kept: children made for an owner that has gone since would never be cleaned up."""
        if any(step.action.verb == "create" for step in work.writes):
            state = self.owner_state(work.request.set.owner)
            if state not in (OwnerState.ALIVE, OwnerState.UNREADABLE, work.owner_state):
                raise Withheld(left_alone(work.request.set, state))

    def delete_record(self, record: Obj) -> None:
        """The caller has found no member left."""
        self._delete(CONFIG_MAPS, record, "Background", False)

    def _delete(self, resource: Resource, live: Obj, propagation: str, dry_run: bool) -> Obj | None:
        ref, guards = ref_of(live), {name: live["metadata"][name] for name in ("uid", "resourceVersion")}
        with concealing(live):
            reply = self._api.delete(resource, ref, guards, propagation=propagation, dry_run=dry_run)
        # Rule 4: an accepted DELETE does not mean that the object is gone.
        if dry_run or (reply is not None and not dig(reply, "metadata", "deletionTimestamp")):
            return None
        after = self._read(resource, ref)
        if dig(after, "metadata", "uid") != guards["uid"]:
            return None
        if not dig(after, "metadata", "deletionTimestamp"):
            raise ApiError(f"{ref}: its deletion was answered with 404, but it still exists", 404)
        return after

    def _read(self, resource: Resource, ref: ObjectRef) -> Obj | None:
        """None only with proof. A 404 that names no object may be a proxy's, so a list must confirm it."""
        try:
            return self._api.request("GET", resource.path_of(ref))
        except ApiError as error:
            if not is_not_found(error):
                raise
            if is_missing_object(error):
                return None
        try:
            page = self._api.request(
                "GET", resource.path(ref.namespace), {"fieldSelector": f"metadata.name={ref.name}"}
            )
        except ApiError as error:
            if not is_not_found(error):
                raise
            self._discovery.forget(resource)
            if self._discovery.find_any_version(*ref[:2]):
                raise
            return None
        return next((item for item in items_of(page, resource) if ref_of(item) == ref), None)

    def claiming(
        self, object_set: ObjectSet, resource: Resource, live: Obj, write: Callable[[], Obj], *, dry_run: bool
    ) -> Obj:
        """Rule 3: run a write that makes an existing object this owner's, only while the owner is alive.

        The write must be guarded by `live`'s resourceVersion.
        """
        state = self.owner_state(object_set.owner)
        was_marked = marks.has_member_hash(live, object_set.id) or marks.annotation(
            live, marks.OWNER_ANNOTATION
        )
        if state is not OwnerState.ALIVE and (state is not OwnerState.UNREADABLE or was_marked):
            raise Withheld(left_alone(object_set, state))
        reply = write()
        # An orphaning that began after our read has not seen the new reference, so it would not remove it.
        if not dry_run and self.owner_state(object_set.owner) in (OwnerState.ORPHANING, OwnerState.GONE):
            return self._set_reference(resource, reply, object_set, None, dry_run=False)
        return reply

    def update_reference(self, work: Work, step: Step, *, dry_run: bool) -> Obj | None:
        """For a member that is not desired and stays: drop the owner's reference, or bring it up to date."""
        object_set = work.request.set
        wanted = object_set.owner.reference() if object_set.owner and step.action.reason != "kept" else None

        def update(live: Obj) -> Obj:
            needs = work.claims or frozenset([lifetimes.FINALIZE] if work.request.has_finalize else [])
            # Without the mark, the missing reference would look like an orphaning.
            mark = lifetimes.as_text(needs) if wanted is None and members.generated_keys(live) else ""
            return self._set_reference(
                step.resource, live, object_set, wanted, dry_run=dry_run, needed_by=mark
            )

        return self._on_fresh_copy(step, update)

    def _set_reference(
        self,
        resource: Resource,
        live: Obj,
        object_set: ObjectSet,
        wanted: Obj | None,
        *,
        dry_run: bool,
        needed_by: str = "",
    ) -> Obj:
        """It never adds one."""
        ours = object_set.reference_in(live)
        if ours is None:
            return live
        references = [wanted if each is ours else each for each in live["metadata"]["ownerReferences"]]
        fields: Obj = {"/metadata/ownerReferences": list(filter(None, references)) or None}
        if needed_by:
            fields["/metadata/annotations/" + lifetimes.NEEDED_BY_ANNOTATION.replace("/", "~1")] = needed_by
        return self._api.replace_fields(
            resource, live, fields, repair_manager(object_set.manager), dry_run=dry_run
        )

    def drop_reference(self, resource: Resource, live: Obj, object_set: ObjectSet, *, dry_run: bool) -> Obj:
        return self._set_reference(resource, live, object_set, None, dry_run=dry_run)

    def _on_fresh_copy(self, step: Step, act: Callable[[Obj], Obj | None]) -> Obj | None:
        """Read the planned object and act on it, again if it changed in between."""
        attempts_left = _ATTEMPTS
        while (live := self._read(step.resource, step.action.ref)) is not None:
            if live["metadata"]["uid"] != step.action.uid:
                raise StalePlanError(f"{step.action.ref} was replaced after planning")
            try:
                return act(live)
            except ApiError as error:
                attempts_left -= 1
                if not (is_conflict(error) or is_not_found(error)) or not attempts_left:
                    raise
        return None


def state_of(owner: Obj | None, uid: str) -> OwnerState:
    if owner is None or owner["metadata"]["uid"] != uid:
        return OwnerState.GONE
    if not owner["metadata"].get("deletionTimestamp"):
        return OwnerState.ALIVE
    return (
        OwnerState.ORPHANING
        if "orphan" in (owner["metadata"].get("finalizers") or ())
        else OwnerState.DELETING
    )


def left_alone(object_set: ObjectSet, state: OwnerState) -> str:
    return f"{object_set} {state.value}, so its children are left alone"


def foreign_finalizers(owner: Obj) -> list[str]:
    """Rule 6: those that finish before we delete a child. Ours do not count, so two of us never deadlock."""

    def is_foreign(finalizer: str) -> bool:
        domain = "." + finalizer.partition("/")[0]
        is_kubernetes = finalizer in _GARBAGE_COLLECTORS or domain.endswith((".kubernetes.io", ".k8s.io"))
        return not is_kubernetes and domain not in (".reconcilekit", ".kubernetes")

    return list(filter(is_foreign, owner["metadata"].get("finalizers") or ()))


def goes_first(leaver: Leaver, wave: tuple[int, int]) -> bool:
    """Rule 4: whether a member that is being deleted must vanish before this stage and order is taken down."""
    finalizers = leaver.live["metadata"].get("finalizers")
    if finalizers and _IN_USE.issuperset(finalizers):
        return leaver.wave[0] > wave[0]
    return leaver.wave > wave


def why_it_lingers(live: Obj) -> str:
    of_namespace = dig(live, "spec", "finalizers") if ref_of(live)[:2] == NAMESPACE else None
    finalizers = [*(live["metadata"].get("finalizers") or ()), *(of_namespace or ())]
    return "it is being deleted" + (
        inert(f", and is held by {', '.join(map(str, finalizers))}") if finalizers else ""
    )
