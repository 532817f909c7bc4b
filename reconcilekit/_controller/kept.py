"""Honouring `keep` on live children where no plan covers the whole set: a pause, a Wait, a failure or `prune=False`."""

from collections.abc import Iterator
from contextlib import contextmanager

from reconcilekit._api.errors import is_forbidden
from reconcilekit._api.wire import Resource
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.request import Options
from reconcilekit._sets.marks import SET_LABEL, ObjectSet, Scope, read_record
from reconcilekit._sets.members import is_member
from reconcilekit._sets.policy import is_kept
from reconcilekit._telemetry import log


def release_kept(engine: Engine, owner: Obj) -> None:
    """Take the owner's reference off each kept child, or the garbage collector would delete it with the owner."""
    request = engine.request(owner, Options())

    def is_due(child: Obj) -> bool:
        return is_kept(child) and is_member(child, request.set) and bool(request.set.reference_in(child))

    with engine.locked(request):  # this also makes the set known, so that its members wake the owner
        for resource, seen in _labelled(engine, request.set):
            if is_due(seen) and (live := engine.api.get(resource, ref := ref_of(seen))) and is_due(live):
                engine.gate.drop_reference(resource, live, request.set, dry_run=False)
                log("info", "action.done", verb="update", object=str(ref), reason="kept")


def _labelled(engine: Engine, object_set: ObjectSet) -> Iterator[tuple[Resource, Obj]]:
    """Outlines from the cache, and a list of each kind for which it cannot vouch."""
    cache = engine.cache
    scope = Scope()
    with _unless_forbidden():
        scope = read_record(engine.records.cached(object_set), object_set)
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
            found = []
            with _unless_forbidden():
                found = engine.api.list(resource, namespace, f"{SET_LABEL}={object_set.id}")
        yield from ((resource, each) for each in found)


@contextmanager
def _unless_forbidden() -> Iterator[None]:
    """An operator that does not prune may have no access to the record, or to a kind that has left the set."""
    try:
        yield
    except ApiError as error:
        if not is_forbidden(error):
            raise
