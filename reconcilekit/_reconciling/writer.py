"""Carrying out one step, safely against whatever happened since it was planned."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from reconcilekit._clients.api import ONLY_IF_ABSENT, Api, guarded
from reconcilekit._clients.cancellation import wait_until
from reconcilekit._clients.resource import CRDS, Resource
from reconcilekit._objects.errors import ApiError, OwnershipError, RefusedError, StalePlanError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.secrets import concealing
from reconcilekit._planning import members
from reconcilekit._planning.intent import Intent, private_hash
from reconcilekit._planning.kinds import CRD
from reconcilekit._planning.outline import content_hash, intent_stamp
from reconcilekit._planning.verdict import Verdict, judge
from reconcilekit._reconciling import refusals
from reconcilekit._reconciling.gate import Gate
from reconcilekit._reconciling.updating import update
from reconcilekit._reconciling.work import Step, Work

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
            if refusals.is_immutable(error, step.action.changes):
                raise refusals.ImmutableError(f"{intent.ref}: refused") from None
            raise

    def can_create(self, resource: Resource, intent: Intent, body: Obj, beside: list[Obj]) -> bool:
        """Whether the server finds a new object valid. It validates before it finds the name taken."""
        for old in beside:
            body = intent.traits.beside(body, old) if intent.traits.beside else body
        try:
            self._api.create(resource, body, intent.set.manager, dry_run=True)
        except ApiError as error:
            return error.reason == "AlreadyExists"
        return True

    def forget_refusal(self, ref: ObjectRef) -> None:
        self._refusals.check(ref, None)

    def _create(self, resource: Resource, intent: Intent, body: Obj, dry_run: bool) -> Obj:
        try:
            only_new = guarded(body, resourceVersion=ONLY_IF_ABSENT)
            return self._api.apply(resource, only_new, intent.set.manager, dry_run=dry_run)
        except ApiError as error:
            if error.status != 409 or "quota" in str(error):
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
                if adds_reference or members.is_inherited(live, intent.set, intent.traits):
                    return self._gate.claiming(intent.set, step.resource, live, write, dry_run=dry_run)
                return write()
            except ApiError as error:
                attempts_left -= 1
                if not (refusals.is_outdated(error) or error.status == 404) or not attempts_left:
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
        propagation = intent.traits.propagation(live, body) if intent.traits.propagation else "Background"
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
            if not (refusals.is_for_good(error) or refusals.is_immutable(error, changes)):
                message = f"{intent.ref}: {error}"
                raise ApiError(message, error.status, error.reason, error.causes, error.retry_after) from None
            refusal = refusals.refusal(intent.ref, error, changes)
            self._refusals.remember(intent.ref, self._circumstances(step, intent), refusal)
            raise refusal from None

    def _check_refusals(self, step: Step, intent: Intent) -> None:
        if intent.ref in self._refusals:
            self._refusals.check(intent.ref, self._circumstances(step, intent))

    def _circumstances(self, step: Step, intent: Intent) -> Hashable:
        schema = None
        if not intent.traits.built_in:  # a new schema may take what the old one did not
            with suppress(ApiError):
                crd = ObjectRef(*CRD, "", f"{step.resource.plural}.{step.resource.group}")
                schema = dig(self._api.get(CRDS, crd), "metadata", "generation")
        initial = (
            private_hash(canonical(intent.desired.at_creation)) if intent.desired.left_to_others else None
        )
        return step.action.verb, intent.token, initial, content_hash(step.live) if step.live else None, schema
