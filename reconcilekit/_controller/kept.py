"""Honouring `keep` on live children in a visit that cannot plan the whole set: a pause, a Wait or a failure."""

from collections.abc import Iterator

from reconcilekit._api.wire import CONFIG_MAPS, Resource
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.gate import Gate
from reconcilekit._sets.marks import SET_LABEL, ObjectSet, read_record
from reconcilekit._sets.members import is_member
from reconcilekit._sets.policy import is_kept
from reconcilekit._telemetry import log


def release_kept(engine: Engine, owner: Obj) -> None:
    """Take the owner's reference off each kept child, or the garbage collector would delete it with the owner."""
    request, gate = engine.request(owner), Gate(engine.api, engine.discovery, BUILT_IN_KINDS)

    def is_due(child: Obj) -> bool:
        return is_kept(child) and is_member(child, request.set) and bool(request.set.reference_in(child))

    with engine.locked(
        request
    ):  # which also makes the set known, so that its members' changes wake the owner
        for resource, seen in _labelled(engine, request.set):
            if is_due(seen) and (live := engine.api.get(resource, ref := ref_of(seen))) and is_due(live):
                gate.drop_reference(resource, live, request.set, dry_run=False)
                log("info", "action.done", verb="update", object=str(ref), reason="kept")


def _labelled(engine: Engine, object_set: ObjectSet) -> Iterator[tuple[Resource, Obj]]:
    """Outlines from the cache, and a list of each kind for which it cannot vouch."""
    cache, home = engine.cache, (CONFIG_MAPS, object_set.namespace)
    if store := cache.current([home]).get(home):
        record = entry.outline if (entry := store.get(object_set.record)) else None
    else:
        record = engine.api.get(CONFIG_MAPS, object_set.record)
    scope = read_record(record, object_set)
    scope = scope.including(scope.of(cache.members(object_set.id), object_set))
    owner = object_set.owner
    watched = [
        (resource, namespace)
        for kind in sorted(scope.kinds)
        if (resource := engine.discovery.find_any_version(*kind))
        for namespace in (sorted(scope.namespaces) if resource.namespaced else [""])
        if owner and owner.can_own(namespace)
    ]
    stores = cache.current(watched)
    for resource, namespace in watched:
        if store := stores.get((resource, namespace)):
            found = [entry.outline for entry in store.members(object_set.id).values()]
        else:
            found = engine.api.list(resource, namespace, f"{SET_LABEL}={object_set.id}")
        yield from ((resource, each) for each in found)
