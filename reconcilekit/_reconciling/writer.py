"""Carrying out one step, safely against whatever happened since it was planned."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

from reconcilekit._clients.api import ONLY_IF_ABSENT, Api, guarded
from reconcilekit._clients.cancellation import pause
from reconcilekit._clients.resource import CRDS, Resource
from reconcilekit._objects.errors import ApiError, OwnershipError, RefusedError, StalePlanError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._planning import marks
from reconcilekit._planning.intent import Intent, private_hash
from reconcilekit._planning.kinds import CRD
from reconcilekit._planning.marks import ObjectSet
from reconcilekit._planning.outline import content_hash, intent_stamp
from reconcilekit._planning.policy import is_kept
from reconcilekit._planning.verdict import Verdict, judge
from reconcilekit._reconciling import refusals
from reconcilekit._reconciling.updating import release, update
from reconcilekit._reconciling.work import Step

_ATTEMPTS = 5
# How long a recreate waits for the old object to go, before it leaves the rest to the next reconcile.
_DELETION_WAIT = 10


class Writer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._refusals = refusals.Refusals()

    def write(self, step: Step, intent: Intent, *, dry_run: bool) -> Obj | None:
        """The object afterwards. None if it must be created once its predecessor has gone."""
        if step.action.verb != "create" and step.live is None:
            step.live, step.verdict = self._look_again(step, intent)
            if step.verdict is None:
                return step.live
        with self._explained(step, intent):
            if step.live is None or step.verdict is None:
                return self._create(step.resource, intent, intent.for_creation(), dry_run)
            if step.action.verb == "recreate":
                return self._recreate(step.resource, intent, step.live, dry_run)
            return self._update(step, intent, step.live, step.verdict, dry_run)

    def preview(self, step: Step, intent: Intent, live: Obj, verdict: Verdict) -> Obj:
        """What an update would make of the object, by a dry run. A refusal is not remembered."""
        self._check_refusals(step, intent)
        try:
            return update(self._api, step.resource, intent, live, verdict, dry_run=True)
        except ApiError as error:
            if refusals.is_invalid(error):
                raise RefusedError(f"{intent.ref}: refused") from None
            raise

    def can_create(self, resource: Resource, intent: Intent, live: Obj) -> bool:
        """Whether the server finds the new object valid. It validates before it finds the name taken."""
        body = intent.for_recreation(live)
        body = intent.traits.beside(body, live) if intent.traits.beside else body
        try:
            self._api.create(resource, body, intent.set.manager, dry_run=True)
        except ApiError as error:
            return error.reason == "AlreadyExists"
        return True

    def remove(self, step: Step, object_set: ObjectSet, *, dry_run: bool) -> Obj | None:
        """Delete a member that has left, or let go of one that is kept, and return that."""
        ref, is_deletion = step.action.ref, step.action.verb == "delete"
        attempts_left = _ATTEMPTS
        while (live := self._api.get(step.resource, ref)) is not None:
            is_as_planned = live["metadata"]["uid"] == step.action.uid and marks.is_sealed(
                live, object_set.id
            )
            if not is_as_planned or (is_deletion and is_kept(live)):
                raise StalePlanError(
                    f"{ref} was replaced, moved to another set or marked to keep after planning"
                )
            try:
                if not is_deletion:
                    return release(self._api, step.resource, live, object_set, dry_run=dry_run)
                self._api.delete(step.resource, ref, _preconditions(live), dry_run=dry_run)
                break
            except ApiError as error:
                attempts_left -= 1
                if error.status != 409 or not attempts_left:
                    raise
        return None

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

    def _update(self, step: Step, intent: Intent, live: Obj, verdict: Verdict, dry_run: bool) -> Obj:
        attempts_left = _ATTEMPTS
        while True:
            try:
                return update(self._api, step.resource, intent, live, verdict, dry_run=dry_run)
            except ApiError as error:
                attempts_left -= 1
                if not (refusals.is_outdated(error) or error.status == 404) or not attempts_left:
                    raise
            live, again = self._look_again(step, intent)
            if again is None:
                return live
            verdict = again

    def _look_again(self, step: Step, intent: Intent) -> tuple[Obj, Verdict | None]:
        live = self._api.get(step.resource, intent.ref)
        if live is None or live["metadata"]["uid"] != step.action.uid:
            raise StalePlanError(f"{intent.ref} was deleted or replaced after planning")
        verdict = judge(intent, live, adopt=step.action.reason == "adoption")
        if verdict is not None and intent_stamp(live) not in (step.stamp, intent.digest):
            raise StalePlanError(f"{intent.ref} was given another intent after planning")
        return live, verdict

    def _recreate(self, resource: Resource, intent: Intent, live: Obj, dry_run: bool) -> Obj | None:
        if not self.can_create(resource, intent, live):
            raise RefusedError(f"{intent.ref}: not deleted, because the server would refuse its replacement")
        propagation = "Orphan" if intent.traits.orphans else "Background"
        uid = live["metadata"]["uid"]
        self._api.delete(resource, intent.ref, {"uid": uid}, propagation=propagation, dry_run=dry_run)
        if dry_run:
            return None
        deadline, delay = time.monotonic() + min(_DELETION_WAIT, self._api.timeout), 0.05
        while dig(self._api.get(resource, intent.ref), "metadata", "uid") == uid:
            if time.monotonic() > deadline:
                return None
            pause(delay)
            delay = min(delay * 2, 1)
        return self._create(resource, intent, intent.for_recreation(live), dry_run)

    @contextmanager
    def _explained(self, step: Step, intent: Intent) -> Iterator[None]:
        self._check_refusals(step, intent)
        try:
            yield
            return
        except ApiError as raised:
            error = raised
        # Outside the handler, so that the unscrubbed error is not chained to ours.
        if intent.is_secret:
            error = refusals.without_values(error, intent.desired.at_creation, step.live)
        if not refusals.is_for_good(error):
            raise ApiError(
                f"{intent.ref}: {error}", error.status, error.reason, error.causes, error.retry_after
            ) from None
        refusal = refusals.refusal(intent.ref, error, step.action.changes if step.live else ())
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
        return intent.token, initial, content_hash(step.live) if step.live else None, schema


def _preconditions(live: Obj) -> dict[str, str]:
    return {name: live["metadata"][name] for name in ("uid", "resourceVersion")}
