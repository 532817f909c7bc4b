"""Writing one object, safely against whatever has happened since that was planned."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from cachetools import TTLCache

from reconcilekit._api.client import Api, guarded
from reconcilekit._api.errors import (
    blamed_fields,
    ignoring,
    is_allocated,
    is_already_exists,
    is_circumstantial,
    is_conflict,
    is_for_good,
    is_immutable,
    is_invalid,
    is_not_found,
    is_outdated,
    is_over_limit,
    is_retired_version,
    reworded,
)
from reconcilekit._api.wire import CRDS, Resource, json_pointer
from reconcilekit._diff.changes import Change
from reconcilekit._diff.compare import identical
from reconcilekit._diff.managed_fields import FieldOwners, in_own_version, ownership_patch
from reconcilekit._kinds.table import CRD
from reconcilekit._objects.errors import ApiError, OwnershipError, RefusedError, StalePlanError
from reconcilekit._objects.hiding import concealing
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, Path, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.text import clip
from reconcilekit._ownership.drift import is_spared
from reconcilekit._ownership.intent import Intent, carry, private_hash
from reconcilekit._ownership.merge import Merge
from reconcilekit._ownership.remnant import ALLOCATED, remnant_of, replacement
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
from reconcilekit._ownership.verdict import Verdict, content_hash, intent_stamp, judge
from reconcilekit._reconciler import volumes
from reconcilekit._reconciler.creation import create
from reconcilekit._reconciler.gate import Gate
from reconcilekit._reconciler.remnants import Remnants
from reconcilekit._reconciler.steps import Plan, Step
from reconcilekit._sets import members
from reconcilekit._waiting import wait_until

_ATTEMPTS = 5
_NAMED_AT_MOST = 8
_ASK_AGAIN_AFTER = 600  # the cluster's own rules can change, so even the same input is tried again
# How long a recreate waits for the old object to go, before it leaves the rest to the next reconcile.
_DELETION_WAIT = 10


class ImmutableError(RefusedError):
    """The server will not change a field of this object, and a new object could have the value."""


class Applier:
    def __init__(self, api: Api, gate: Gate) -> None:
        self._api, self._gate = api, gate
        self._lock = threading.Lock()
        # The last refusal of each object, with its circumstances. We do not ask again until those change.
        self._refusals: TTLCache[ObjectRef, tuple[Hashable, RefusedError]] = TTLCache(4096, _ASK_AGAIN_AFTER)

    def refreshed(self, plan: Plan, step: Step, intent: Intent) -> Step:
        """A plan that a caller has kept holds no live objects, so they are read again."""
        if step.action.verb == "create" or step.live is not None:
            return step
        live, verdict = self._look_again(plan, step, intent)
        return replace(step, live=live, verdict=verdict)

    def write(
        self, plan: Plan, step: Step, intent: Intent, remnants: Remnants, *, dry_run: bool
    ) -> Obj | None:
        """The object afterwards. None if it must be created once its predecessor has gone."""
        if step.live and step.verdict is None:
            return step.live
        if step.live and not dry_run and remnants.finish(step.resource, intent, step.live) is not step.live:
            raise StalePlanError(f"{intent.ref}: an earlier recreate had to be finished first")
        with self._explained(step, intent):
            if step.live is None or step.verdict is None:
                return self._create_missing(remnants, step.resource, intent, dry_run)
            if step.action.verb == "recreate":
                return self._recreate(plan, step, intent, remnants, step.live, dry_run)
            return self._update(plan, step, intent, step.live, step.verdict, dry_run)

    def preview(self, step: Step, intent: Intent, live: Obj, verdict: Verdict) -> Obj:
        """What an update would make of the object, by a dry run. A refusal is not remembered."""
        self._check_refusals(step, intent)
        try:
            with concealing(live):
                return _Update(self._api, self._gate, step.resource, intent, live, verdict, True).run()
        except ApiError as error:
            if is_immutable(error, step.action.changes):
                raise ImmutableError(f"{intent.ref}: refused") from None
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

    def replacement_of(
        self, resource: Resource, intent: Intent, live: Obj, beside: Sequence[Obj] = ()
    ) -> Obj | None:
        """What a recreate would create. None if the server would refuse it."""
        return self._valid_replacement(resource, intent, remnant_of(intent, live), [live, *beside])

    def only_grows(self, resource: Resource, live: Obj, body: Obj) -> bool:
        """Whether larger claims are all that keeps `live` from being updated to `body`."""
        return volumes.as_grown(self._api, resource, live, body) is not None

    def _valid_replacement(
        self, resource: Resource, intent: Intent, remnant: Obj, beside: list[Obj]
    ) -> Obj | None:
        """As in an update, the fewest of others' fields go, and only if they make the object invalid."""
        body = replacement(intent, remnant)

        def is_valid_without(paths: list[Path]) -> bool:
            return self.can_create(resource, intent, without(body, paths), beside)

        if is_valid_without([]):
            return body
        theirs = list(leftovers(body, intent.for_recreation(remnant), FieldOwners.of(remnant, None)))
        if theirs and is_valid_without(theirs):
            lesser: Obj | None = without(body, fewest(theirs, is_valid_without))
        elif ALLOCATED in remnant:  # another Service may have taken a port since the old one went
            lesser = self._valid_replacement(resource, intent, without(remnant, [(ALLOCATED,)]), beside)
        else:
            return None
        return body if is_valid_without([]) else lesser  # the first refusal may have passed

    def forget_refusal(self, ref: ObjectRef) -> None:
        with self._lock:
            self._refusals.pop(ref, None)

    def _create_missing(self, remnants: Remnants, resource: Resource, intent: Intent, dry_run: bool) -> Obj:
        """This may be the second half of a recreate, which another pass or process began."""
        remnant = remnants.load(intent)
        if remnant is None:
            return self._create(resource, intent, intent.for_creation(), dry_run)
        body = self._valid_replacement(resource, intent, remnant, []) or replacement(intent, remnant)
        live = self._create(resource, intent, body, dry_run)
        return live if dry_run else remnants.finish(resource, intent, live)

    def _create(self, resource: Resource, intent: Intent, body: Obj, dry_run: bool) -> Obj:
        try:
            return create(self._api, resource, body, intent.set.manager, dry_run=dry_run)
        except ApiError as error:
            # Admission answers 409 too, as when it loses a race to update a quota. Only a look tells them apart.
            live = self._api.get(resource, intent.ref) if is_conflict(error) else None
            if live is None:
                raise
        # An earlier attempt whose reply was lost, or a twin of this process, may have made this very object.
        with suppress(OwnershipError):
            if judge(intent, live, adopt=False) is None:
                return live
        raise StalePlanError(f"{intent.ref} was created by someone else after planning")

    def _update(
        self, plan: Plan, step: Step, intent: Intent, live: Obj, verdict: Verdict, dry_run: bool
    ) -> Obj:
        attempts_left = _ATTEMPTS
        while True:
            write = _Update(self._api, self._gate, step.resource, intent, live, verdict, dry_run).run
            adds_reference = intent.is_collected and intent.set.reference_in(live) is None
            try:
                if adds_reference or members.is_inherited(live, intent.set, intent.kind_info):
                    return self._gate.claiming(intent.set, step.resource, live, write, dry_run=dry_run)
                return write()
            except ApiError as error:
                attempts_left -= 1
                if not (is_outdated(error) or is_not_found(error)) or not attempts_left:
                    raise
            live, again = self._look_again(plan, step, intent)
            if again is None:
                return live
            verdict = again

    def _look_again(self, plan: Plan, step: Step, intent: Intent) -> tuple[Obj, Verdict | None]:
        live = self._api.get(step.resource, intent.ref)
        if live is None or live["metadata"]["uid"] != step.action.uid:
            raise StalePlanError(f"{intent.ref} was deleted or replaced after planning")
        if intent.is_collected and members.is_kept_by_hand(live, intent.set.manager):
            raise StalePlanError(f"{intent.ref} was marked to keep after planning")
        verdict = judge(intent, live, adopt=plan.request.options.adopt and step.action.reason == "adoption")
        if verdict is not None and intent_stamp(live) not in (step.stamp, intent.digest):
            raise StalePlanError(
                f"{intent.ref} was updated by another reconcile after this plan was made. Plan again"
            )
        return live, verdict

    def _recreate(
        self, plan: Plan, step: Step, intent: Intent, remnants: Remnants, live: Obj, dry_run: bool
    ) -> Obj | None:
        resource, save = step.resource, partial(remnants.save, intent)
        body = self.replacement_of(resource, intent, live, step.displaces)
        if body is None:
            raise RefusedError(f"{intent.ref}: not deleted, because the server would refuse its replacement")
        choose = intent.kind_info.propagation
        propagation = choose(live, body) if choose else "Background"
        if propagation is None:
            raise RefusedError(
                f"{intent.ref}: not deleted, because the new selector, serviceName or claim templates need new pods, "
                "and deleting the old pods with it would delete its claims. "
                "First set persistentVolumeClaimRetentionPolicy.whenDeleted: Retain"
            )
        lingers = self._gate.delete(plan, step, dry_run=dry_run, propagation=propagation, first=save)

        def is_gone() -> bool:
            old = self._api.get(resource, intent.ref)
            if old is None or old["metadata"]["uid"] != step.action.uid:
                return True
            save(old)  # an autoscaler may still be at work on it
            return False

        if dry_run or (lingers and not wait_until(is_gone, min(_DELETION_WAIT, self._api.timeout))):
            return None
        return self._create_missing(remnants, resource, intent, dry_run)

    @contextmanager
    def _explained(self, step: Step, intent: Intent) -> Iterator[None]:
        self._check_refusals(step, intent)
        changes = step.action.changes if step.live else ()
        try:
            with concealing(step.live):
                yield
        except ApiError as error:
            if not (is_for_good(error) or is_immutable(error, changes)):
                raise reworded(error, f"{intent.ref}: {error}") from None
            refusal = _refusal(intent.ref, error, changes, _advice(intent, step.live))
            if not is_circumstantial(error):
                remembered = (self._circumstances(step, intent), type(refusal)(str(refusal)))
                with self._lock:
                    self._refusals[intent.ref] = remembered
            raise refusal from None

    def _check_refusals(self, step: Step, intent: Intent) -> None:
        with self._lock:
            last = self._refusals.get(intent.ref)
        if last and last[0] == self._circumstances(step, intent):
            raise type(last[1])(str(last[1]))
        if last:
            self.forget_refusal(intent.ref)

    def _circumstances(self, step: Step, intent: Intent) -> Hashable:
        schema = None
        if not intent.kind_info.built_in:  # a new schema may take what the old one did not
            with suppress(ApiError):
                crd = ObjectRef(*CRD, "", f"{step.resource.plural}.{step.resource.group}")
                schema = dig(self._api.get(CRDS, crd), "metadata", "generation")
        initial = intent.desired.left_to_others and private_hash(canonical(intent.desired.at_creation))
        return step.action.verb, intent.token, initial, content_hash(step.live) if step.live else None, schema


@dataclass(slots=True)
class _Update:
    """Brings one existing object to its intent: by an apply where that suffices, or else by one guarded patch."""

    _api: Api
    _gate: Gate
    _resource: Resource
    _intent: Intent
    _live: Obj
    _verdict: Verdict
    _dry_run: bool

    def run(self) -> Obj:
        """The object afterwards. In a dry run, as it would be."""
        intent, live, verdict = self._intent, self._live, self._verdict
        if intent.policy.create_only:
            return self._mark(live)
        rule, left = intent.kind_info.unchangeable, intent.desired.left_to_others
        if rule and (field := rule(verdict.base, intent.body)) and tuple(field.split(".")) not in left:
            why = f"{field}: the server would accept this change and not make it"
            raise ImmutableError(f"{intent.ref}: refused: {why}. {_advice(intent, live)}")
        # One patch moves ownership and makes the change, so that a refusal leaves the object as it was.
        if verdict.needs_patch or verdict.base is not live:
            return self._repair(None)
        try:
            if not verdict.shrunk or self._is_still_atomic():
                return self._apply(live, verdict.body)
        except ApiError as error:
            if is_retired_version(error) and not self._dry_run:
                return self._move_and_apply(live, in_own_version(live))
            return self._repair(error)
        return self._repair(None)

    def _mark(self, live: Obj) -> Obj:
        if self._intent.set.owner and not self._intent.is_collected:
            live = self._gate.drop_reference(self._resource, live, self._intent.set, dry_run=self._dry_run)
        # Under a name of its own, or the apply would remove every field that we created.
        marks = guarded(self._verdict.body, resourceVersion=live["metadata"]["resourceVersion"])
        return self._api.apply(
            self._resource, marks, f"{self._intent.set.manager}/marks", dry_run=self._dry_run
        )

    def _is_still_atomic(self) -> bool:
        body, manager = self._verdict.body, self._intent.set.manager
        applied = self._api.apply(self._resource, body, manager, dry_run=True)
        return are_replaced(self._verdict.shrunk, body, applied, manager)

    def _apply(self, live: Obj, body: Obj) -> Obj:
        intent, guards = self._intent, {"uid": live["metadata"]["uid"]}
        # The body may rest on values that we read. And an orphaning may have taken off the reference that it states.
        if body is not intent.body or intent.is_collected or self._verdict.reason == "adoption":
            guards["resourceVersion"] = live["metadata"]["resourceVersion"]
        return self._api.apply(
            self._resource, guarded(body, **guards), intent.set.manager, dry_run=self._dry_run
        )

    def _move_and_apply(self, live: Obj, moved: Obj) -> Obj:
        manager = self._intent.set.manager
        if moved is not live:
            live = self._api.replace_fields(
                self._resource, live, ownership_patch(moved), repair_manager(manager)
            )
        return self._apply(live, self._intent.for_update(live, FieldOwners.of(live, manager)))

    def _repair(self, error: ApiError | None) -> Obj:
        """An apply leaves others' fields and the server's defaults in place, and the result may be invalid.

        Dry runs find the least that must go, such as `rollingUpdate` beside `Recreate`. One patch then carries the
        whole change, so that a workload rolls once.
        """
        intent, verdict, built_in = self._intent, self._verdict, self._intent.kind_info.built_in
        base, owners = verdict.base, verdict.owners
        merged = verdict.merged or Merge(built_in=built_in, literal=True)(base, verdict.body, owners)
        # An ignored field in a value that was once atomic has no owner to protect it.
        for path in () if built_in else intent.desired.left_to_others:
            merged = carry(merged, base, owners, path, atomic=True)
        target = with_fresh_defaults(intent, without(merged, verdict.evictions), base, owners)
        try:
            obstacles = self._obstacles(target, error) if error else []
            patched = self._patch(without(target, obstacles), self._dry_run)
        except ApiError as rejected:
            if error is not None:
                raise
            obstacles = self._obstacles(target, rejected, is_tried=True)
            patched = self._patch(without(target, obstacles), self._dry_run)
        if self._dry_run:
            return patched
        # A patch leaves its fields with an update's entry, where a later apply could not remove them.
        return self._move_and_apply(patched, moved_ownership(patched, intent, adopting=False))

    def _obstacles(self, target: Obj, error: ApiError, *, is_tried: bool = False) -> list[Path]:
        """What must go to make `target` valid. It raises `error` if the fault is in the desired object itself."""
        intent, verdict = self._intent, self._verdict

        def suffices(obstacles: list[Path]) -> bool:
            with ignoring(is_invalid):
                return bool(self._patch(without(target, obstacles), dry_run=True))
            return False

        # Making room is no reason to take what others put there.
        if is_invalid(error) and not is_immutable(error) and not is_over_limit(error):
            if not is_tried and suffices([]):
                return []
            spared = (*intent.desired.left_to_others, *intent.kind_info.handed_over, ("spec", "replicas"))
            found = [
                path
                for path in leftovers(target, verdict.body, verdict.owners)
                if not is_spared(path, target, spared)
            ]
            for selection in filter(suffices, suspects(found, blamed_fields(error))):
                return fewest(selection, suffices)
        raise error

    def _patch(self, target: Obj, dry_run: bool) -> Obj:
        live, manager = self._verdict.base, repair_manager(self._intent.set.manager)
        fields = {
            json_pointer(name): target.get(name)
            for name in sorted((target.keys() | live.keys()) - {"metadata", "status"})
            if not identical(target.get(name), live.get(name))
        }
        for name in ("labels", "annotations", "ownerReferences", "finalizers"):
            if target["metadata"].get(name) != live["metadata"].get(name):
                fields[f"/metadata/{name}"] = target["metadata"].get(name)
        fields |= ownership_patch(live)  # with whatever ownership is to move
        return self._api.replace_fields(self._resource, live, fields, manager, dry_run=dry_run)


def _refusal(ref: ObjectRef, error: ApiError, changes: Sequence[Change], advice: str) -> RefusedError:
    causes = [f"{cause.field}: {_shortened(cause.message)}" for cause in dict.fromkeys(error.causes)]
    why = "; ".join(causes[:_NAMED_AT_MOST]) or _shortened(str(error))
    if is_allocated(error):
        why += ". If an object that has left the set holds it, reconcile with prune=True"
    if paths := [clip(change.path, 200) for change in changes[:_NAMED_AT_MOST]]:
        why += f". The plan changes {', '.join(paths)}"  # the server may name no more than "spec"
    message = f"{ref}: refused: {why}"
    return ImmutableError(f"{message}. {advice}") if is_immutable(error, changes) else RefusedError(message)


def _advice(intent: Intent, live: Obj | None) -> str:
    """For an immutable change."""
    recreate = 'To delete and create it instead, give it the policy on_immutable="recreate"'
    if volumes.asks_for_more(intent.body, live):
        sizes = ", ".join(f"{size} for {name}" for name, size in volumes.sizes_of(live).items())
        return f"A claim cannot shrink, so ask for at least {sizes}"
    if intent.policy.grow and not intent.policy.recreate:
        return f'on_immutable="grow" allows larger claim templates, and no other immutable change. {recreate}'
    if volumes.asks_for_more(live, intent.body) and not intent.policy.grow:
        return (
            'To grow its claims while its pods keep running, give it the policy on_immutable="grow". '
            'For other immutable changes too, there is on_immutable="recreate"'
        )
    return recreate


def _shortened(message: str) -> str:
    """The server may print a whole pod template in the middle of a sentence."""
    return message if len(message) <= 400 else f"{message[:100]}…{message[-200:]}"
