"""Freeing the live children that must outlive their owner, where no plan is carried out for the whole set.

That is during a pause, a Wait, a failure, a held release, a stuck update or a held deletion, and with `prune=False`.
"""

from collections.abc import Callable, Iterator

from reconcilekit._api.errors import ignoring, is_forbidden
from reconcilekit._api.wire import Resource
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.request import Options
from reconcilekit._reconciler.rules import Rules
from reconcilekit._sets import lifetimes
from reconcilekit._sets.marks import SET_LABEL, ObjectSet, Scope, read_record
from reconcilekit._sets.members import generated_keys, is_member
from reconcilekit._sets.policy import is_kept
from reconcilekit._telemetry import log


def release_kept(engine: Engine, owner: Obj) -> bool:
    """Take the owner's reference off each kept child, or the garbage collector would delete it with the owner.

    True if there was one.
    """
    request, has_released = engine.request(owner, Options()), False

    def is_due(child: Obj) -> bool:
        return is_kept(child) and is_member(child, request.set) and bool(request.set.reference_in(child))

    with engine.locked(request):  # this also makes the set known, so that its members wake the owner
        for resource, seen in _labelled(engine, request.set):
            if is_due(seen):
                has_released |= _release(engine, request.set, resource, seen, is_due)
    return has_released


def release_data(engine: Engine, owner: Obj, *, delete_protected: bool) -> None:
    """Free what holds data, and the generated values that claims need. Release 0.2.0 let those go with the owner."""
    request = engine.request(owner, Options(delete_protected=delete_protected))
    object_set, rules = request.set, Rules(request.set, request.options, engine.kinds)

    def is_due(child: Obj) -> bool:
        is_owned = bool(object_set.reference_in(child))
        if generated_keys(child):
            return is_owned or lifetimes.needed_by(child) == {lifetimes.FINALIZE}
        return is_owned and rules.keeps(child)

    with engine.locked(request):
        found = [each for each in _labelled(engine, object_set) if is_member(each[1], object_set)]
        due = [(resource, seen) for resource, seen in found if is_due(seen)]
        has_values = any(generated_keys(seen) for _, seen in due)
        claims = lifetimes.as_text(_lasting_claims(engine, rules, found)) if has_values else ""
        for resource, seen in due:
            if not generated_keys(seen):
                _release(engine, object_set, resource, seen, is_due)
            elif claims:
                _release(engine, object_set, resource, seen, is_due, needed_by=claims)


def _release(
    engine: Engine,
    object_set: ObjectSet,
    resource: Resource,
    seen: Obj,
    is_due: Callable[[Obj], bool],
    needed_by: str = "",
) -> bool:
    """Drop the owner's reference if a fresh read agrees with `seen`, which may come from the cache."""
    live = engine.api.get(resource, ref := ref_of(seen))
    if not (live and is_member(live, object_set) and is_due(live)):
        return False
    engine.gate.drop_reference(resource, live, object_set, needed_by=needed_by)
    log("info", "action.done", verb="update", object=str(ref), reason="kept")
    return True


def _lasting_claims(engine: Engine, rules: Rules, found: list[tuple[Resource, Obj]]) -> frozenset[str]:
    words: frozenset[str] = frozenset()
    for resource, seen in found:
        is_stateful = ref_of(seen)[:2] == lifetimes.STATEFUL_SET  # its outline has no claim templates
        live = engine.api.get(resource, ref_of(seen)) if is_stateful else seen
        if live and (rules.keeps(live) or lifetimes.leaves_claims(live)):
            words |= lifetimes.claims_of(live)
    return words


def _labelled(engine: Engine, object_set: ObjectSet) -> Iterator[tuple[Resource, Obj]]:
    """Outlines from the cache, and a list of each kind for which it cannot vouch."""
    cache, scope = engine.cache, Scope()
    # An operator that does not prune may have no access to the record, or to a kind that has left the set.
    with ignoring(is_forbidden):
        scope = read_record(engine.records.cached(object_set), object_set)
    scope = scope.including(Scope.of(cache.members(object_set.id), object_set))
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
            with ignoring(is_forbidden):
                found = engine.api.list(resource, namespace, f"{SET_LABEL}={object_set.id}")
        yield from ((resource, each) for each in found)
