"""Reading and writing a set's record."""

import threading

from reconcilekit._clients.api import ONLY_IF_ABSENT, Api, guarded
from reconcilekit._clients.resource import CONFIG_MAPS
from reconcilekit._objects.errors import ApiError, StalePlanError
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._planning.marks import ObjectSet
from reconcilekit._planning.record import Reach, is_labelled, read_record, record_body
from reconcilekit._reconciling.work import Work
from reconcilekit._telemetry import log
from reconcilekit._watching.cache import Cache

_ATTEMPTS = 5


class Records:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._warned = threading.Event()

    def read(self, work: Work) -> Reach:
        """For pruning, which needs it on every pass, and so watches it."""
        object_set = work.request.set
        store = self._cache.current([(CONFIG_MAPS, object_set.namespace)]).get(
            (CONFIG_MAPS, object_set.namespace)
        )
        if store is not None and work.evidence is not None:
            work.evidence.setdefault(store, store.version(object_set.id))
        if store is not None and (entry := store.get(object_set.record)) is not None:
            return read_record(entry.outline, object_set)
        work.evidence = None
        return read_record(self._fetch(object_set), object_set)

    def cover(self, work: Work, wanted: Reach | None = None, *, from_cache: bool = True) -> None:
        """Make the record reach every desired object, or `wanted`. Without pruning, we can do without it."""
        wanted = wanted or Reach.of(work.intents, work.request.set)
        try:
            if not wanted.kinds or (from_cache and self._is_known_to_cover(work, wanted)):
                return
            for _ in range(_ATTEMPTS):
                live = self._fetch(work.request.set)
                if live and self._covers(work, live, wanted):
                    return
                if self._write(work, live, read_record(live, work.request.set).including(wanted)):
                    return
        except ApiError as error:
            if error.status != 403 or work.request.prune:
                raise
            if not self._warned.is_set():
                self._warned.set()
                advice = "a later prune will not find kinds that have left the set"
                log("warning", "record.not_allowed", error=str(error), advice=advice)
            return
        raise StalePlanError(f"{work.request.set.record}, the record of {work.request.set}, keeps changing")

    def narrow(self, work: Work, before: Reach, left: Reach) -> bool:
        """Drop what is gone, and the record itself with the last kind. False if it was left untouched."""
        object_set = work.request.set
        live = self._fetch(object_set)
        if live is None or read_record(live, object_set) != before:
            return False
        if left.kinds:
            self._write(work, live, left)  # a conflict may be with our own write, whose reply was lost
            return True
        with self._cache.writing((CONFIG_MAPS, object_set.namespace), object_set.record) as store:
            try:
                self._api.delete(
                    CONFIG_MAPS, object_set.record, {"resourceVersion": live["metadata"]["resourceVersion"]}
                )
            except ApiError as error:
                if error.status == 409:
                    return True
                raise _explained(error, object_set) from None
            if store:
                store.forget(object_set.record, live["metadata"]["uid"])
        return True

    def _is_known_to_cover(self, work: Work, wanted: Reach) -> bool:
        store = self._cache.running((CONFIG_MAPS, work.request.set.namespace))
        entry = store.get(work.request.set.record) if store and store.is_current() else None
        return entry is not None and self._covers(work, entry.outline, wanted)

    def _covers(self, work: Work, record: Obj, wanted: Reach) -> bool:
        recorded, parent = read_record(record, work.request.set), work.request.set.parent
        owners = [reference["uid"] for reference in dig(record, "metadata", "ownerReferences") or ()]
        is_tied_rightly = owners == ([parent.uid] if parent and not work.needs_cleanup else [])
        return (
            recorded.including(wanted) == recorded
            and is_tied_rightly
            and is_labelled(record, work.request.set)
        )

    def _fetch(self, object_set: ObjectSet) -> Obj | None:
        try:
            return self._api.get(CONFIG_MAPS, object_set.record)
        except ApiError as error:
            raise _explained(error, object_set) from None

    def _write(self, work: Work, live: Obj | None, reach: Reach) -> bool:
        object_set = work.request.set
        # So that a cache which is limited by a selector holds the record along with the members.
        given: Obj = next((intent.body["metadata"]["labels"] for intent in work.intents.values()), {})
        labels = {key: given[key] for key in self._cache.selector.keys if key in given}
        body = record_body(object_set, reach, labels, collected=not work.needs_cleanup)
        version = live["metadata"]["resourceVersion"] if live else ONLY_IF_ABSENT
        with self._cache.writing((CONFIG_MAPS, object_set.namespace), object_set.record) as store:
            try:
                reply = self._api.apply(
                    CONFIG_MAPS, guarded(body, resourceVersion=version), object_set.manager
                )
            except ApiError as error:
                if error.status == 409:
                    return False
                raise _explained(error, object_set) from None
            if store:
                store.remember(reply)
        return True


def _explained(error: ApiError, object_set: ObjectSet) -> ApiError:
    return ApiError(f"cannot keep the record of {object_set}: {error}", error.status, error.reason)
