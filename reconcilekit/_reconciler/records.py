"""Keeping a set's record, and the copy of it on an owner that has our finalizer."""

import threading

from reconcilekit._api.client import Api
from reconcilekit._api.errors import is_conflict, is_forbidden, is_not_found
from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._objects.errors import ApiError, InputError, StalePlanError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._reconciler.breaker import Breaker
from reconcilekit._reconciler.creation import apply_over, create
from reconcilekit._reconciler.gate import Gate
from reconcilekit._reconciler.work import Work
from reconcilekit._sets import marks, members, notes
from reconcilekit._sets.marks import ObjectSet, Scope, is_labelled, read_record, record_body, reference_of
from reconcilekit._telemetry import log
from reconcilekit._watch.cache import Cache

_ATTEMPTS = 5


class Records:
    def __init__(self, api: Api, cache: Cache, gate: Gate, breaker: Breaker) -> None:
        self._api, self._cache, self._gate, self._breaker = api, cache, gate, breaker
        self._warned = threading.Event()
        self._noting = threading.Lock()  # the steps of one pass run side by side

    def read(self, work: Work) -> Scope:
        """Where members may be. Pruning needs that on every pass, and so watches the record."""
        object_set, watched = work.request.set, (CONFIG_MAPS, work.request.set.namespace)
        store = self._cache.current([watched]).get(watched)
        if store is not None and work.cache_versions is not None:
            work.cache_versions.setdefault(store, store.version(object_set.id))
        if store is not None and (entry := store.get(object_set.record)) is not None:
            record: Obj | None = entry.outline
        else:
            record, work.cache_versions = None if work.is_first else self.fetch(object_set), None
        work.notes = notes.notes_in(record)
        try:
            work.recorded = work.recorded.including(read_record(record, object_set))
        except InputError:
            if not (work.request.deletes_set and work.on_owner):  # the owner's copy is enough for a cleanup
                raise
        # A lost record is not an empty set, and the cache may show what it listed only after it was made again.
        unlisted = [
            ref
            for ref, seen in self._cache.members(object_set.id).items()
            if not (work.recorded.covers(ref) or ref == object_set.record)
            and members.is_member(seen.outline, object_set)
        ]
        return work.recorded.including(Scope.of(unlisted, object_set))

    def fetch(self, object_set: ObjectSet) -> Obj | None:
        try:
            return self._api.get(CONFIG_MAPS, object_set.record)
        except ApiError as error:
            raise _explained(error, object_set) from None

    def read_notes(self, work: Work) -> None:
        """From the server. `read` and `cover` fill `work.notes` too, but from the cache where they can."""
        with self._noting:
            work.notes = notes.notes_in(self.fetch(work.request.set))

    def note(self, work: Work, name: str, text: str | None) -> None:
        """Store a text in the record, or remove it with None. It lasts as long as the record does.

        Notes have a field manager of their own, so no other write of the record touches them, in any release.
        """
        object_set = work.request.set
        path, query = CONFIG_MAPS.path_of(object_set.record), {"fieldManager": f"{object_set.manager}/notes"}
        patch = {"metadata": {"annotations": {notes.NOTE_PREFIX + name: text}}}

        def write() -> None:
            with self._cache.writing((CONFIG_MAPS, object_set.namespace), object_set.record) as store:
                reply = self._api.request(
                    "PATCH", path, query, patch, content_type="application/merge-patch+json"
                )
                if store:
                    store.remember(reply)

        try:
            write()
        except ApiError as error:
            if not is_not_found(error):
                raise _explained(error, object_set) from None
            if text is not None:  # the record was lost
                self.cover(work, Scope.of(_known_members(work), object_set), from_cache=False)
                write()
        with self._noting:
            others = {key: value for key, value in work.notes.items() if key != name}
            work.notes = others if text is None else others | {name: text}

    def cover_on_owner(self, work: Work) -> None:
        """Before any child exists that needs the finalizer, so that a crash in between leaks nothing."""
        add_finalizer, object_set = work.request.add_finalizer, work.request.set
        if add_finalizer is not None and (work.needs_cleanup or work.on_owner is not None):
            members = Scope.of([*work.intents, *work.uncollected], object_set)
            wanted = members.including(work.on_owner or work.recorded)
            if wanted != work.on_owner:
                add_finalizer(wanted)
                work.on_owner, work.recorded = wanted, work.recorded.including(wanted)

    def narrow_on_owner(self, work: Work, left: Scope) -> None:
        if (
            work.request.add_finalizer is not None
            and work.needs_cleanup
            and work.on_owner not in (None, left)
        ):
            work.request.add_finalizer(left, instead_of=work.on_owner)

    def cover(self, work: Work, wanted: Scope | None = None, *, from_cache: bool = True) -> None:
        """Make the record cover every member that we know of, or `wanted`. Without pruning, we can do without it."""
        object_set = work.request.set
        wanted = wanted or Scope.of(_known_members(work) if from_cache else work.intents, object_set)
        try:
            if not wanted.kinds or (from_cache and self._is_known_to_cover(work, wanted)):
                return
            if work.is_first and from_cache and not work.has_record:
                if not self._write(work, None, wanted):
                    raise StalePlanError(f"{object_set.record} exists, though the cache does not hold it")
                work.recorded, work.has_record = work.recorded.including(wanted), True
                return
            for _ in range(_ATTEMPTS):
                live = self.fetch(object_set)
                recorded, work.notes = read_record(live, object_set), notes.notes_in(live)
                work.recorded = work.recorded.including(recorded)
                if (live and self._covers(work, live, wanted)) or self._write(
                    work, live, recorded.including(wanted)
                ):
                    work.recorded = work.recorded.including(wanted)
                    return
        except ApiError as error:
            if not is_forbidden(error) or work.request.prune:
                raise
            if not self._warned.is_set():
                self._warned.set()
                advice = "a later prune will not find kinds that have left the set"
                log("warning", "record.not_allowed", error=str(error), advice=advice)
            return
        raise StalePlanError(f"{object_set.record}, the record of {object_set}, keeps changing")

    def narrow(self, work: Work, before: Scope, left: Scope) -> None:
        """Drop what is gone, and the record itself with the last kind. Not if another process has widened it."""
        object_set = work.request.set
        live = self.fetch(object_set)
        recorded = read_record(live, object_set)
        if live is None or before.including(recorded) != before or (recorded == left and left.kinds):
            return
        if left.kinds:
            self._write(work, live, left)  # a conflict may be with our own write, whose reply was lost
            return
        with self._cache.writing((CONFIG_MAPS, object_set.namespace), object_set.record) as store:
            try:
                self._gate.delete_record(live)
            except ApiError as error:
                if is_conflict(error):
                    return
                raise _explained(error, object_set) from None
            if store:
                store.forget(object_set.record, live["metadata"]["uid"])
        self._breaker.forget_repeats(object_set.record)

    def _is_known_to_cover(self, work: Work, wanted: Scope) -> bool:
        store = self._cache.running((CONFIG_MAPS, work.request.set.namespace))
        entry = store.get(work.request.set.record) if store and store.is_current() else None
        if entry is None:
            return False
        record = entry.outline
        work.notes = notes.notes_in(record)
        work.recorded = work.recorded.including(read_record(record, work.request.set))
        return self._covers(work, record, wanted)

    def _covers(self, work: Work, record: Obj, wanted: Scope) -> bool:
        object_set = work.request.set
        recorded, references = (
            read_record(record, object_set),
            dig(record, "metadata", "ownerReferences") or [],
        )
        return (
            recorded.including(wanted) == recorded
            and references == ([reference_of(object_set)] if _is_collected(work) else [])
            and is_labelled(record, object_set)
        )

    def _write(self, work: Work, live: Obj | None, scope: Scope) -> bool:
        """False after a conflict."""
        request, object_set = work.request, work.request.set
        # So that a cache which is limited by a selector holds the record along with the members.
        given: Obj = next((intent.body["metadata"]["labels"] for intent in work.intents.values()), {})
        labels = {key: given[key] for key in self._cache.selector.keys if key in given}
        body = record_body(object_set, scope, labels, collected=_is_collected(work))

        def write() -> Obj:
            if live is None:
                return create(self._api, CONFIG_MAPS, body, object_set.manager)
            return apply_over(self._api, CONFIG_MAPS, live, body, object_set.manager)

        is_claimed = live is not None and _is_collected(work) and object_set.reference_in(live) is None
        # The record of a deleted set lists only what is kept, and may go with the owner.
        is_spent = request.deletes_set and not (live and marks.annotation(live, marks.OWNER_ANNOTATION))
        with (
            self._breaker.repeating(
                object_set.record,
                object_set,
                request.input_version,
                "written",
                content=(scope, _is_collected(work)),
            ),
            self._cache.writing((CONFIG_MAPS, object_set.namespace), object_set.record) as store,
        ):
            try:
                if live and is_claimed and not is_spent:
                    reply = self._gate.claiming(object_set, CONFIG_MAPS, live, write, dry_run=False)
                else:
                    reply = write()
            except ApiError as error:
                if is_conflict(error):
                    return False
                raise _explained(error, object_set) from None
            if store:
                store.remember(reply)
        return True


def _known_members(work: Work) -> list[ObjectRef]:
    return [*work.intents, *work.lingering, *(step.action.ref for step in work.deletions)]


def _is_collected(work: Work) -> bool:
    """Whether the owner may take the record along: no cleanup will need it, or the owner has a copy."""
    return work.request.set.owner is not None and (not work.needs_cleanup or work.on_owner is not None)


def _explained(error: ApiError, object_set: ObjectSet) -> ApiError:
    message = f"cannot keep the record of {object_set}: {error}"
    return ApiError(message, error.status, error.reason, error.causes, error.retry_after)
