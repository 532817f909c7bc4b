"""Reading and keeping a set's record: the kinds and namespaces that its members may be in, and its notes."""

import threading
from collections.abc import Collection
from contextlib import AbstractContextManager

from reconcilekit._api.client import Api
from reconcilekit._api.errors import is_conflict, is_forbidden, is_not_found, reworded
from reconcilekit._api.wire import CONFIG_MAPS, MERGE_PATCH
from reconcilekit._objects.errors import ApiError, InputError, StalePlanError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._reconciler import orphans
from reconcilekit._reconciler.breaker import Breaker
from reconcilekit._reconciler.creation import apply_over, create
from reconcilekit._reconciler.gate import Gate
from reconcilekit._reconciler.memory import Proof
from reconcilekit._reconciler.request import Request, Trigger
from reconcilekit._reconciler.steps import Plan, Record
from reconcilekit._sets import marks
from reconcilekit._sets.marks import ObjectSet, Scope, is_labelled, read_record, record_body, reference_of
from reconcilekit._sets.notes import NOTE_PREFIX, notes_in
from reconcilekit._telemetry import log
from reconcilekit._watch.cache import Cache
from reconcilekit._watch.store import Store

_ATTEMPTS = 5


class Records:
    def __init__(self, api: Api, cache: Cache, gate: Gate, breaker: Breaker) -> None:
        self.api, self.cache, self.gate, self.breaker = api, cache, gate, breaker
        self.has_warned = False

    def read(self, request: Request) -> tuple[Record, Proof | None]:
        """Pruning needs the record on every pass, and so watches it."""
        object_set, watched = request.set, (CONFIG_MAPS, request.set.namespace)
        store = self.cache.current([watched]).get(watched)
        proof: Proof | None = {store: store.version(object_set.id)} if store else None
        entry = store.get(object_set.record) if store else None
        record, scope = entry.outline if entry else self.fetch(object_set), request.on_owner or Scope()
        try:
            scope = scope.including(read_record(record, object_set))
        except InputError:
            # For a cleanup, the owner's copy of the scope is enough.
            if not (request.options.deletes_set and request.on_owner):
                raise
        notes = notes_in(record)
        if record is None and request.options.deletes_set:
            notes = orphans.copied_to(request.owner_annotations, object_set.manager)
        return Record(scope, notes), proof if entry else None

    def cached(self, object_set: ObjectSet) -> Obj | None:
        """Its outline. It costs a request only if the cache cannot watch it."""
        watched = (CONFIG_MAPS, object_set.namespace)
        if (store := self.cache.current([watched]).get(watched)) is None:
            return self.fetch(object_set)
        return entry.outline if (entry := store.get(object_set.record)) else None

    def fetch(self, object_set: ObjectSet) -> Obj | None:
        try:
            return self.api.get(CONFIG_MAPS, object_set.record)
        except ApiError as error:
            raise _explained(error, object_set) from None

    def note(self, object_set: ObjectSet, name: str, text: str | None) -> bool:
        """Store a text in the record, or remove it with None. False if there is no record.

        Notes have a field manager of their own, so no other write of the record touches them, in any release.
        """
        path, query = CONFIG_MAPS.path_of(object_set.record), {"fieldManager": f"{object_set.manager}/notes"}
        patch = {"metadata": {"annotations": {NOTE_PREFIX + name: text}}}
        with self.writing(object_set) as store:
            try:
                reply = self.api.request("PATCH", path, query, patch, content_type=MERGE_PATCH)
            except ApiError as error:
                if is_not_found(error):
                    return False
                raise _explained(error, object_set) from None
            if store:
                store.remember(reply)
        return True

    def writing(self, object_set: ObjectSet) -> AbstractContextManager[Store | None]:
        return self.cache.writing((CONFIG_MAPS, object_set.namespace), object_set.record)


class RecordKeeper:
    """Keeps one set's record during one pass. `gone` are the members that the pass has deleted so far."""

    def __init__(self, records: Records, plan: Plan, trigger: Trigger, gone: Collection[ObjectRef]) -> None:
        self._records, self._plan, self._set = records, plan, plan.request.set
        self._trigger, self._gone = trigger, gone
        self.scope, self.notes = plan.record.scope, dict(plan.record.notes)
        self.is_new = False  # whether this pass has made it
        self._noting = threading.Lock()  # the steps of one pass run side by side

    def read_notes(self) -> None:
        with self._noting:
            self.notes = notes_in(self._records.fetch(self._set))

    def note(self, name: str, text: str | None) -> None:
        if not self._records.note(self._set, name, text) and text is not None:
            self.cover_afresh(self._all_members())  # the record was lost
            if not self._records.note(self._set, name, text):
                raise StalePlanError(f"{self._set.record}, the record of {self._set}, keeps being deleted")
        with self._noting:
            others = {key: value for key, value in self.notes.items() if key != name}
            self.notes = others if text is None else others | {name: text}

    def cover(self) -> None:
        """Make the record list every member that the plan knows of."""
        wanted = self._all_members()
        store = self._records.cache.running((CONFIG_MAPS, self._set.namespace))
        entry = store.get(self._set.record) if store and store.is_current() else None
        if entry is None or not self._covers(entry.outline, wanted):
            self.cover_afresh(wanted, is_assumed_absent=self._plan.record.is_assumed_absent and entry is None)

    def cover_afresh(self, wanted: Scope, *, is_assumed_absent: bool = False) -> None:
        """A caller that does not prune can do without a record."""
        try:
            for _ in range(_ATTEMPTS if wanted.kinds else 0):
                live = None if is_assumed_absent else self._records.fetch(self._set)
                is_covered = live and self._covers(live, wanted)
                if is_covered or self._write(live, read_record(live, self._set).including(wanted)):
                    self.scope, self.is_new = self.scope.including(wanted), self.is_new or is_assumed_absent
                    return
                if is_assumed_absent:
                    raise StalePlanError(f"{self._set.record} exists, though the cache does not hold it")
        except ApiError as error:
            if not is_forbidden(error) or self._plan.request.options.prune:
                raise
            if not self._records.has_warned:
                self._records.has_warned = True
                advice = "a later prune will not find kinds that have left the set"
                log("warning", "record.not_allowed", error=str(error), advice=advice)
            return
        if wanted.kinds:
            raise StalePlanError(f"{self._set.record}, the record of {self._set}, keeps changing")

    def narrow(self, before: Scope, left: Scope) -> None:
        """Drop what is gone, and the record itself with the last kind. Not if another process has widened it."""
        records, live = self._records, self._records.fetch(self._set)
        recorded = read_record(live, self._set)
        if live is None or before.including(recorded) != before or (recorded == left and left.kinds):
            return
        if left.kinds:
            self._write(live, left)  # a conflict may be with our own write, whose reply was lost
            return
        with records.writing(self._set) as store:
            try:
                records.gate.delete_record(live)
            except ApiError as error:
                if is_conflict(error):
                    return
                raise _explained(error, self._set) from None
            if store:
                store.forget(self._set.record, live["metadata"]["uid"])
        records.breaker.forget_repeats(self._set.record)

    def _all_members(self) -> Scope:
        plan = self._plan
        refs = [*plan.desired.intents, *plan.leftovers.staying, *(step.action.ref for step in plan.deletions)]
        return Scope.of(refs, self._set)

    def _is_collected(self) -> bool:
        """Whether the owner may take the record along: no cleanup will need it, or the owner has a copy."""
        has_copy = self._plan.request.on_owner is not None
        return self._set.owner is not None and (has_copy or not self._plan.needs_cleanup(self._gone))

    def _covers(self, record: Obj, wanted: Scope) -> bool:
        """It also takes in what the record says."""
        recorded = read_record(record, self._set)
        self.scope, self.notes = self.scope.including(recorded), notes_in(record)
        references = dig(record, "metadata", "ownerReferences") or []
        return (
            recorded.including(wanted) == recorded
            and references == ([reference_of(self._set)] if self._is_collected() else [])
            and is_labelled(record, self._set)
        )

    def _write(self, live: Obj | None, scope: Scope) -> bool:
        """False after a conflict."""
        records, object_set, is_collected = self._records, self._set, self._is_collected()
        # So that a cache which is limited by a selector holds the record along with the members.
        given: Obj = next(
            (intent.body["metadata"]["labels"] for intent in self._plan.desired.intents.values()), {}
        )
        labels = {key: given[key] for key in records.cache.selector.keys if key in given}
        body = record_body(object_set, scope, labels, collected=is_collected)

        def write() -> Obj:
            if live is None:
                return create(records.api, CONFIG_MAPS, body, object_set.manager)
            return apply_over(records.api, CONFIG_MAPS, live, body, object_set.manager)

        is_claimed = live is not None and is_collected and object_set.reference_in(live) is None
        # The record of a deleted set lists only what is kept, and may go with the owner.
        deletes_set = self._plan.request.options.deletes_set
        is_spent = deletes_set and not (live and marks.annotation(live, marks.OWNER_ANNOTATION))
        version, content = self._trigger.input_version, (scope, is_collected)
        with (
            records.breaker.repeating(object_set.record, object_set, version, "written", content),
            records.writing(object_set) as store,
        ):
            try:
                if live and is_claimed and not is_spent:
                    reply = records.gate.claiming(object_set, CONFIG_MAPS, live, write, dry_run=False)
                else:
                    reply = write()
            except ApiError as error:
                if is_conflict(error):
                    return False
                raise _explained(error, object_set) from None
            if store:
                store.remember(reply)
        return True


def _explained(error: ApiError, object_set: ObjectSet) -> ApiError:
    return reworded(error, f"cannot keep the record of {object_set}: {error}")
