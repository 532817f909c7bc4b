"""The gate that every delete, recreate, prune and added owner reference passes.

An owner reference destroys too: later, through the garbage collector. So the gate reads the object and its owner
afresh, and asks the rules again, just before it acts.
"""

from collections.abc import Callable

from reconcilekit._api.client import Api, items_of
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import ignoring, is_conflict, is_forbidden, is_missing_object, is_not_found
from reconcilekit._api.wire import CONFIG_MAPS, Resource, json_pointer
from reconcilekit._objects.errors import ApiError, ReconcileKitError, RefusedError, StalePlanError
from reconcilekit._objects.hiding import concealing
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._ownership.takeover import repair_manager
from reconcilekit._reconciler import orphans
from reconcilekit._reconciler.rules import OwnerState, left_alone, state_of
from reconcilekit._reconciler.steps import Plan, Step
from reconcilekit._sets import lifetimes, marks, members
from reconcilekit._sets.marks import ObjectSet, Owner

_ATTEMPTS = 5


class Withheld(ReconcileKitError):
    """The gate does not let a write pass. That is no failure: the step is skipped."""


class Gate:
    def __init__(self, api: Api, discovery: Discovery) -> None:
        self._api, self._discovery = api, discovery

    # The owner

    def owner_state(self, owner: Owner | None) -> OwnerState:
        """By a fresh read, never from a cache. A set without an owner counts as alive."""
        if owner is None:
            return OwnerState.ALIVE
        with ignoring(is_forbidden):
            return state_of(self._read_owner(owner), owner.uid)
        return OwnerState.UNREADABLE

    def _read_owner(self, owner: Owner) -> Obj | None:
        ref, discovery = owner.ref, self._discovery
        resource = discovery.find(owner.api_version, ref.kind) or discovery.find_any_version(*ref[:2])
        if resource is None:
            return None
        with ignoring(is_forbidden):
            return self._api.get(resource, ref)
        # A kopf operator's role often has list and watch without get.
        return next(iter(self._list_by_name(resource, ref).get("items") or ()), None)

    def _list_by_name(self, resource: Resource, ref: ObjectRef) -> Obj:
        query = {"fieldSelector": f"metadata.name={ref.name}"}
        return self._api.request("GET", resource.path(ref.namespace), query)

    # Acting

    def delete(
        self,
        plan: Plan,
        step: Step,
        *,
        dry_run: bool,
        propagation: str = "Background",
        first: Callable[[Obj], None] | None = None,
    ) -> Obj | None:
        """Delete a member, to prune or to recreate it. Returns the object if a finalizer still holds it.

        `first` is called with the very version that is then deleted.
        """
        request, rules, ref = plan.request, plan.desired.rules, step.action.ref
        if step.live and step.live == orphans.noted(plan.record.notes, request.set).get(ref):
            self._check_owner(plan, step.live)  # only its pods are left
            return None
        if step.intent is not None and rules.holds_any(ref, plan.desired.resources, plan.leftovers.staying):
            raise RefusedError(f"{ref}: not recreated, because deleting it would delete other members")

        def checked_delete(live: Obj) -> Obj | None:
            if step.intent is not None:
                is_allowed = rules.may_recreate(step.intent, live)
            else:
                is_allowed = members.is_member(live, request.set) and not rules.keeps(live)
            if not is_allowed:
                raise StalePlanError(f"{ref} was moved to another set or marked to keep after planning")
            self._check_owner(plan, live)
            if first and not dry_run:
                first(live)
            return self._delete(step.resource, live, propagation, dry_run)

        return self._on_fresh_copy(step, checked_delete)

    def _check_owner(self, plan: Plan, live: Obj) -> None:
        """Raise if the owner's state forbids deleting this member now."""
        state = self.owner_state(plan.request.set.owner)
        has_vanished = state is OwnerState.GONE and plan.owner_state is not OwnerState.GONE
        if has_vanished or plan.desired.rules.spares(state, live):
            raise Withheld(left_alone(plan.request.set, state))

    def check_kept_plan(self, plan: Plan) -> None:
        """For a plan that was kept: children made for an owner that has gone since would never be cleaned up."""
        if plan.creates:
            state = self.owner_state(plan.request.set.owner)
            if state not in (OwnerState.ALIVE, OwnerState.UNREADABLE, plan.owner_state):
                raise Withheld(left_alone(plan.request.set, state))

    def delete_record(self, record: Obj) -> None:
        """The caller has found no member left."""
        self._delete(CONFIG_MAPS, record, "Background", False)

    def _delete(self, resource: Resource, live: Obj, propagation: str, dry_run: bool) -> Obj | None:
        ref, guards = ref_of(live), {name: live["metadata"][name] for name in ("uid", "resourceVersion")}
        with concealing(live):
            reply = self._api.delete(resource, ref, guards, propagation=propagation, dry_run=dry_run)
        # An accepted DELETE does not mean that the object is gone.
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
            page = self._list_by_name(resource, ref)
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
        """Run a write that makes an existing object this owner's, only while the owner is alive.

        The write must be guarded by `live`'s resourceVersion.
        """
        state = self.owner_state(object_set.owner)
        made_for = marks.annotation(live, marks.OWNER_ANNOTATION)
        was_marked = marks.has_member_hash(live, object_set.id) or made_for
        if state is not OwnerState.ALIVE and (state is not OwnerState.UNREADABLE or was_marked):
            raise Withheld(left_alone(object_set, state))
        reply = write()
        # An orphaning that began after our read has not seen the new reference, so it would not remove it.
        if not dry_run and self.owner_state(object_set.owner) in (OwnerState.ORPHANING, OwnerState.GONE):
            return self._set_reference(resource, reply, object_set, None, dry_run=False)
        return reply

    def update_reference(self, plan: Plan, step: Step, *, dry_run: bool) -> Obj | None:
        """For a member that is not desired and stays: drop the owner's reference, or bring it up to date."""
        object_set = plan.request.set
        wanted = object_set.owner.reference() if object_set.owner and step.action.reason != "kept" else None

        def update(live: Obj) -> Obj:
            finalize = [lifetimes.FINALIZE] if plan.request.options.has_finalize else []
            needs = plan.leftovers.claims or frozenset(finalize)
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
        if ours is None and not (needed_by and lifetimes.needed_by(live)):  # it may have been orphaned
            return live
        present = live["metadata"].get("ownerReferences") or ()
        references = [wanted if each is ours else each for each in present]
        fields: Obj = {"/metadata/ownerReferences": list(filter(None, references)) or None}
        if needed_by:
            fields[json_pointer("metadata", "annotations", marks.NEEDED_BY_ANNOTATION)] = needed_by
        return self._api.replace_fields(
            resource, live, fields, repair_manager(object_set.manager), dry_run=dry_run
        )

    def drop_reference(
        self,
        resource: Resource,
        live: Obj,
        object_set: ObjectSet,
        *,
        dry_run: bool = False,
        needed_by: str = "",
    ) -> Obj:
        return self._set_reference(resource, live, object_set, None, dry_run=dry_run, needed_by=needed_by)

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
