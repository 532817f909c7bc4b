"""Bringing one existing object to its intent."""

from reconcilekit._clients.api import Api, guarded
from reconcilekit._clients.resource import Resource
from reconcilekit._clients.wire import RETIRED_VERSION
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.paths import Obj
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.once_atomic import are_replaced
from reconcilekit._planning.ownership import Owners
from reconcilekit._planning.takeover import in_own_version, moved_ownership, repair_manager
from reconcilekit._planning.verdict import Verdict, only_marks
from reconcilekit._reconciling.gate import Gate
from reconcilekit._reconciling.refusals import immutable
from reconcilekit._reconciling.repair import Repair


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
            if RETIRED_VERSION in str(error) and not self._dry_run:
                return self._apply(self._store_ownership(live, in_own_version(live)))
            return self._repair(live, verdict, error)
        return self._repair(live, verdict, None)

    def _apply_suffices(self, live: Obj, verdict: Verdict) -> bool:
        """False if a list or map that we shrink has stopped being atomic."""
        if not verdict.shrunk:
            return True
        body = self._intent.for_update(live, Owners.of(live, self._manager))
        applied = self._api.apply(self._resource, body, self._manager, dry_run=True)
        return are_replaced(verdict.shrunk, body, applied, self._manager)

    def _mark(self, live: Obj) -> Obj:
        if self._intent.set.parent and not self._intent.is_collected:
            live = self._gate.drop_reference(self._resource, live, self._intent.set, dry_run=self._dry_run)
        # Under a name of its own, or the apply would remove every field that we created.
        marks = guarded(only_marks(self._intent), resourceVersion=live["metadata"]["resourceVersion"])
        return self._api.apply(self._resource, marks, f"{self._manager}/marks", dry_run=self._dry_run)

    def _check_changeable(self, live: Obj) -> None:
        rule, left = self._intent.traits.unchangeable, self._intent.desired.left_to_others
        if rule and (field := rule(live, self._intent.body)) and tuple(field.split(".")) not in left:
            raise immutable(self._intent.ref, f"{field}: the server would accept this change and not make it")

    def _apply(self, live: Obj, *, exactly: bool = False) -> Obj:
        body = self._intent.for_update(live, Owners.of(live, self._manager))
        guards = {"uid": live["metadata"]["uid"]}
        # It may rest on values that we read. And an orphaning may have taken off the reference that it states.
        if exactly or body is not self._intent.body or self._intent.is_collected:
            guards["resourceVersion"] = live["metadata"]["resourceVersion"]
        return self._api.apply(self._resource, guarded(body, **guards), self._manager, dry_run=self._dry_run)

    def _store_ownership(self, live: Obj, moved: Obj) -> Obj:
        if moved is live:
            return live
        fields = {"/metadata/managedFields": moved["metadata"]["managedFields"]}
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
