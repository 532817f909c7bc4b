"""Carrying out one step, safely against whatever happened since it was planned."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from reconcilekit._api.client import ONLY_IF_ABSENT, Api, guarded
from reconcilekit._api.errors import (
    blamed_fields,
    is_already_exists,
    is_circumstantial,
    is_conflict,
    is_for_good,
    is_immutable,
    is_invalid,
    is_not_found,
    is_outdated,
    is_over_limit,
    is_quota_conflict,
    is_retired_version,
)
from reconcilekit._api.resource import CRDS, Resource
from reconcilekit._diff.compare import identical
from reconcilekit._diff.managed_fields import FieldOwners, in_own_version, ownership_patch
from reconcilekit._kinds.table import CRD
from reconcilekit._objects.errors import ApiError, OwnershipError, RefusedError, StalePlanError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, Path, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.secrets import concealing
from reconcilekit._ownership.drift import is_spared
from reconcilekit._ownership.intent import Intent, carry, private_hash
from reconcilekit._ownership.merge import Merge
from reconcilekit._ownership.takeover import (
    are_replaced,
    fewest,
    leftovers,
    moved_ownership,
    repair_manager,
    suspects,
    with_fresh_defaults,
    without,
)
from reconcilekit._ownership.verdict import Verdict, content_hash, intent_stamp, judge, only_marks
from reconcilekit._reconciler import refusals
from reconcilekit._reconciler.gate import Gate
from reconcilekit._reconciler.refusals import immutable
from reconcilekit._reconciler.work import Step, Work
from reconcilekit._sets import members
from reconcilekit._waiting import wait_until

_ATTEMPTS = 5
# How long a recreate waits for the old object to go, before it leaves the rest to the next reconcile.
_DELETION_WAIT = 10


class Writer:
    def __init__(self, api: Api, gate: Gate) -> None:
        self._api, self._gate = api, gate
        self._refusals = refusals.Refusals()

    def write(self, work: Work, step: Step, intent: Intent, *, dry_run: bool) -> Obj | None:
        """The object afterwards. None if it must be created once its predecessor has gone."""
        if step.action.verb != "create" and step.live is None:
            step.live, step.verdict = self._look_again(work, step, intent)
            if step.verdict is None:
                return step.live
        with self._explained(step, intent):
            if step.live is None or step.verdict is None:
                return self._create(step.resource, intent, intent.for_creation(), dry_run)
            if step.action.verb == "recreate":
                return self._recreate(work, step, intent, step.live, dry_run)
            return self._update(work, step, intent, step.live, step.verdict, dry_run)

    def preview(self, step: Step, intent: Intent, live: Obj, verdict: Verdict) -> Obj:
        """What an update would make of the object, by a dry run. A refusal is not remembered."""
        self._check_refusals(step, intent)
        try:
            with concealing(live):
                return update(self._api, self._gate, step.resource, intent, live, verdict, dry_run=True)
        except ApiError as error:
            if is_immutable(error, step.action.changes):
                raise refusals.ImmutableError(f"{intent.ref}: refused") from None
            raise

    def can_create(self, resource: Resource, intent: Intent, body: Obj, beside: list[Obj]) -> bool:
        """Whether the server finds a new object valid. It validates before it finds the name taken."""
        for old in beside:
            body = intent.kind_info.beside(body, old) if intent.kind_info.beside else body
        try:
            self._api.create(resource, body, intent.set.manager, dry_run=True)
        except ApiError as error:
            return is_already_exists(error)
        return True

    def forget_refusal(self, ref: ObjectRef) -> None:
        self._refusals.check(ref, None)

    def _create(self, resource: Resource, intent: Intent, body: Obj, dry_run: bool) -> Obj:
        try:
            only_new = guarded(body, resourceVersion=ONLY_IF_ABSENT)
            return self._api.apply(resource, only_new, intent.set.manager, dry_run=dry_run)
        except ApiError as error:
            if not is_conflict(error) or is_quota_conflict(error):
                raise
        # An earlier attempt whose reply was lost, or a twin of this process, may have made this very object.
        live = self._api.get(resource, intent.ref)
        with suppress(OwnershipError):
            if live is not None and judge(intent, live, adopt=False) is None:
                return live
        raise StalePlanError(f"{intent.ref} was created by someone else after planning")

    def _update(
        self, work: Work, step: Step, intent: Intent, live: Obj, verdict: Verdict, dry_run: bool
    ) -> Obj:
        attempts_left = _ATTEMPTS
        while True:
            write = partial(
                update, self._api, self._gate, step.resource, intent, live, verdict, dry_run=dry_run
            )
            adds_reference = intent.is_collected and intent.set.reference_in(live) is None
            try:
                if adds_reference or members.is_inherited(live, intent.set, intent.kind_info):
                    return self._gate.claiming(intent.set, step.resource, live, write, dry_run=dry_run)
                return write()
            except ApiError as error:
                attempts_left -= 1
                if not (is_outdated(error) or is_not_found(error)) or not attempts_left:
                    raise
            live, again = self._look_again(work, step, intent)
            if again is None:
                return live
            verdict = again

    def _look_again(self, work: Work, step: Step, intent: Intent) -> tuple[Obj, Verdict | None]:
        live = self._api.get(step.resource, intent.ref)
        if live is None or live["metadata"]["uid"] != step.action.uid:
            raise StalePlanError(f"{intent.ref} was deleted or replaced after planning")
        if intent.is_collected and members.is_kept_by_hand(live, intent.set.manager):
            raise StalePlanError(f"{intent.ref} was marked to keep after planning")
        verdict = judge(intent, live, adopt=work.request.adopt and step.action.reason == "adoption")
        if verdict is not None and intent_stamp(live) not in (step.stamp, intent.digest):
            raise StalePlanError(f"{intent.ref} was given another intent after planning")
        return live, verdict

    def _recreate(self, work: Work, step: Step, intent: Intent, live: Obj, dry_run: bool) -> Obj | None:
        body, resource = intent.for_recreation(live), step.resource
        if not self.can_create(resource, intent, body, [live, *step.displaces]):
            raise RefusedError(f"{intent.ref}: not deleted, because the server would refuse its replacement")
        propagation = (
            intent.kind_info.propagation(live, body) if intent.kind_info.propagation else "Background"
        )
        if propagation is None:
            raise RefusedError(
                f"{intent.ref}: not deleted, because its pods do not match the new selector, and deleting them "
                "with it would delete its claims. First set persistentVolumeClaimRetentionPolicy.whenDeleted: Retain"
            )
        lingers = self._gate.delete(work, step, dry_run=dry_run, propagation=propagation)

        def is_gone() -> bool:
            return bool(dig(self._api.get(resource, intent.ref), "metadata", "uid") != step.action.uid)

        if dry_run or (lingers and not wait_until(is_gone, min(_DELETION_WAIT, self._api.timeout))):
            return None
        return self._create(resource, intent, body, dry_run)

    @contextmanager
    def _explained(self, step: Step, intent: Intent) -> Iterator[None]:
        self._check_refusals(step, intent)
        changes = step.action.changes if step.live else ()
        try:
            with concealing(step.live):
                yield
        except ApiError as error:
            if not (is_for_good(error) or is_immutable(error, changes)):
                message = f"{intent.ref}: {error}"
                raise ApiError(message, error.status, error.reason, error.causes, error.retry_after) from None
            refusal = refusals.refusal(intent.ref, error, changes)
            if not is_circumstantial(error):
                self._refusals.remember(intent.ref, self._circumstances(step, intent), refusal)
            raise refusal from None

    def _check_refusals(self, step: Step, intent: Intent) -> None:
        if intent.ref in self._refusals:
            self._refusals.check(intent.ref, self._circumstances(step, intent))

    def _circumstances(self, step: Step, intent: Intent) -> Hashable:
        schema = None
        if not intent.kind_info.built_in:  # a new schema may take what the old one did not
            with suppress(ApiError):
                crd = ObjectRef(*CRD, "", f"{step.resource.plural}.{step.resource.group}")
                schema = dig(self._api.get(CRDS, crd), "metadata", "generation")
        initial = (
            private_hash(canonical(intent.desired.at_creation)) if intent.desired.left_to_others else None
        )
        return step.action.verb, intent.token, initial, content_hash(step.live) if step.live else None, schema


# Bringing one existing object to its intent.


def update(
    api: Api, gate: Gate, resource: Resource, intent: Intent, live: Obj, verdict: Verdict, *, dry_run: bool
) -> Obj:
    """The object afterwards. In a dry run, as it would be."""
    return _Update(api, gate, resource, intent, dry_run).run(live, verdict)


class _Update:
    def __init__(self, api: Api, gate: Gate, resource: Resource, intent: Intent, dry_run: bool) -> None:
        self._api, self._gate, self._resource, self._intent, self._dry_run = (
            api,
            gate,
            resource,
            intent,
            dry_run,
        )
        self._manager = intent.set.manager

    def run(self, live: Obj, verdict: Verdict) -> Obj:
        if self._intent.policy.create_only:
            return self._mark(live)
        adopting = verdict.reason == "adoption"
        moved = moved_ownership(live, self._intent, adopting=adopting) if verdict.moves_ownership else live
        self._check_changeable(moved)
        # One patch moves ownership and makes the change, so that a refusal leaves the object as it was.
        if verdict.needs_patch or moved is not live:
            return self._repair(moved, verdict, None)
        try:
            if self._apply_suffices(live, verdict):
                return self._apply(live, exactly=adopting)
        except ApiError as error:
            if is_retired_version(error) and not self._dry_run:
                return self._apply(self._store_ownership(live, in_own_version(live)))
            return self._repair(live, verdict, error)
        return self._repair(live, verdict, None)

    def _apply_suffices(self, live: Obj, verdict: Verdict) -> bool:
        """False if a list or map that we shrink has stopped being atomic."""
        if not verdict.shrunk:
            return True
        body = self._intent.for_update(live, FieldOwners.of(live, self._manager))
        applied = self._api.apply(self._resource, body, self._manager, dry_run=True)
        return are_replaced(verdict.shrunk, body, applied, self._manager)

    def _mark(self, live: Obj) -> Obj:
        if self._intent.set.owner and not self._intent.is_collected:
            live = self._gate.drop_reference(self._resource, live, self._intent.set, dry_run=self._dry_run)
        # Under a name of its own, or the apply would remove every field that we created.
        marks = guarded(only_marks(self._intent), resourceVersion=live["metadata"]["resourceVersion"])
        return self._api.apply(self._resource, marks, f"{self._manager}/marks", dry_run=self._dry_run)

    def _check_changeable(self, live: Obj) -> None:
        rule, left = self._intent.kind_info.unchangeable, self._intent.desired.left_to_others
        if rule and (field := rule(live, self._intent.body)) and tuple(field.split(".")) not in left:
            raise immutable(self._intent.ref, f"{field}: the server would accept this change and not make it")

    def _apply(self, live: Obj, *, exactly: bool = False) -> Obj:
        body = self._intent.for_update(live, FieldOwners.of(live, self._manager))
        guards = {"uid": live["metadata"]["uid"]}
        # It may rest on values that we read. And an orphaning may have taken off the reference that it states.
        if exactly or body is not self._intent.body or self._intent.is_collected:
            guards["resourceVersion"] = live["metadata"]["resourceVersion"]
        return self._api.apply(self._resource, guarded(body, **guards), self._manager, dry_run=self._dry_run)

    def _store_ownership(self, live: Obj, moved: Obj) -> Obj:
        if moved is live:
            return live
        fields = ownership_patch(moved)
        return self._api.replace_fields(self._resource, live, fields, repair_manager(self._manager))

    def _repair(self, live: Obj, verdict: Verdict, error: ApiError | None) -> Obj:
        repair = Repair(self._api, self._resource, self._intent, live, verdict.evictions)
        after_apply = error is not None
        if error is None:
            try:
                return self._finish(repair.send(dry_run=self._dry_run))
            except ApiError as rejected:
                error = rejected
        obstacles = repair.find_obstacles(error, after_apply=after_apply)
        if obstacles is None:
            raise error
        return self._finish(repair.send(obstacles, dry_run=self._dry_run))

    def _finish(self, patched: Obj) -> Obj:
        """A patch leaves its fields with an update's entry, where a later apply could not remove them."""
        if self._dry_run:
            return patched
        moved = moved_ownership(patched, self._intent, adopting=False)
        return self._apply(self._store_ownership(patched, moved))


# Changing an object by one guarded JSON patch, where an apply cannot.
#
# An apply leaves other managers' fields and the server's defaults in place, and the result may be invalid:
# two ports of one name, `rollingUpdate` beside `Recreate`. Dry runs find the least that must go. The patch
# then carries the whole change, so that a workload rolls once.


class Repair:
    def __init__(
        self, api: Api, resource: Resource, intent: Intent, live: Obj, evictions: Sequence[Path]
    ) -> None:
        self._api, self._resource, self._live, self._manager = api, resource, live, intent.set.manager
        self._spared = (*intent.desired.left_to_others, *intent.kind_info.handed_over, ("spec", "replicas"))
        self._owners = FieldOwners.of(live, self._manager)
        self._body = intent.for_update(live, self._owners)
        merged = Merge(built_in=intent.kind_info.built_in, literal=True)(live, self._body, self._owners)
        if (
            not intent.kind_info.built_in
        ):  # an ignored field in a once atomic value has no owner to protect it
            for path in intent.desired.left_to_others:
                merged = carry(merged, live, self._owners, path, atomic=True)
        self._target = with_fresh_defaults(intent, without(merged, evictions), live, self._owners)

    def find_obstacles(self, error: ApiError, *, after_apply: bool) -> list[Path] | None:
        """What must go to make the object valid. None if the fault is in the desired object itself."""
        if not is_invalid(error) or is_immutable(error):
            return None
        if is_over_limit(error):
            return None  # making room is no reason to take what others put there
        if after_apply and self._suffices([]):
            return []
        found = leftovers(self._target, self._body, self._owners)
        candidates = [path for path in found if not is_spared(path, self._target, self._spared)]
        for selection in suspects(candidates, blamed_fields(error)):
            if self._suffices(selection):
                return fewest(selection, self._suffices)
        return None

    def send(self, obstacles: Sequence[Path] = (), *, dry_run: bool) -> Obj:
        target, live = without(self._target, obstacles), self._live
        fields = {
            "/" + name.replace("~", "~0").replace("/", "~1"): target.get(name)
            for name in sorted((target.keys() | live.keys()) - {"metadata", "status"})
            if not identical(target.get(name), live.get(name))
        }
        for name in ("labels", "annotations", "ownerReferences", "finalizers"):
            if target["metadata"].get(name) != live["metadata"].get(name):
                fields[f"/metadata/{name}"] = target["metadata"].get(name)
        fields |= ownership_patch(live)  # with whatever ownership is to move
        return self._api.replace_fields(
            self._resource, live, fields, repair_manager(self._manager), dry_run=dry_run
        )

    def _suffices(self, obstacles: list[Path]) -> bool:
        try:
            self.send(obstacles, dry_run=True)
        except ApiError as error:
            if not is_invalid(error):
                raise
            return False
        return True
