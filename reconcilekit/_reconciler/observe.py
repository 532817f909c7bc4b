"""Finding the live form of a set: ask the cache about each desired object, and read what it cannot prove settled."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import defined_by
from reconcilekit._api.wire import CONFIG_MAPS, STATEFUL_SETS
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._kinds.rolling import has_outdated_pods
from reconcilekit._objects.errors import ApiError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._ownership.intent import Intent
from reconcilekit._reconciler import orphans
from reconcilekit._reconciler.claims import needed_by_live_claims, with_lifetime
from reconcilekit._reconciler.gate import Gate
from reconcilekit._reconciler.intents import DesiredSet
from reconcilekit._reconciler.membership import Members, Membership
from reconcilekit._reconciler.memory import Memory, Proof, both
from reconcilekit._reconciler.pods import Pods, look_at, read_workloads
from reconcilekit._reconciler.reader import Reader
from reconcilekit._reconciler.records import Records
from reconcilekit._reconciler.rules import Leaver, OwnerState
from reconcilekit._reconciler.steps import Record
from reconcilekit._reconciler.volumes import Volumes, growing, look_at_volumes
from reconcilekit._sets import members
from reconcilekit._sets.marks import Scope
from reconcilekit._watch.cache import Cache
from reconcilekit._watch.informers import Watched
from reconcilekit._watch.store import Store


class Observed(NamedTuple):
    """A desired object that is in none of `settled`, `live` and `forbidden` counts as absent."""

    intents: Mapping[ObjectRef, Intent]  # the desired ones, less the owner references that live marks forbid
    settled: Mapping[ObjectRef, Readiness] = {}  # known to need no write
    live: Mapping[ObjectRef, Obj] = {}
    forbidden: Mapping[ObjectRef, ApiError] = {}
    members: Members = Members()
    owner_state: OwnerState | None = None  # if anything depends on it
    proof: Proof | None = None
    pods: Mapping[ObjectRef, Pods] = {}  # of the StatefulSets with `roll`, if any of them has an outdated one
    volumes: Mapping[ObjectRef, Volumes] = {}  # of the StatefulSets whose claims grow

    @property
    def has_absent(self) -> bool:
        return len(self.settled) + len(self.live) + len(self.forbidden) < len(self.intents)


class _Cached(NamedTuple):
    intents: dict[ObjectRef, Intent]
    settled: dict[ObjectRef, Readiness]
    unlabelled: set[ObjectRef]  # the cache would hold these if they existed with the set's labels
    unwatched: set[ObjectRef]


@dataclass(frozen=True, slots=True)
class Observer:
    _api: Api
    _cache: Cache
    _reader: Reader
    _records: Records
    _membership: Membership
    _gate: Gate
    _memory: Memory

    def observe(self, desired: DesiredSet, *, may_assume_new: bool) -> Observed:
        """With `may_assume_new`, a set of which the cache holds nothing is taken to be absent, without a read.

        That is safe because creating is atomic: if a name is taken, the plan turns out stale.
        """
        if desired.request.owner_is_going and desired.intents:
            return Observed(desired.intents, owner_state=OwnerState.DELETING)
        observed = self._objects(desired, may_assume_new)
        return self._with_volumes(desired, self._with_pods(desired, observed) if desired.rolled else observed)

    def _with_volumes(self, desired: DesiredSet, observed: Observed) -> Observed:
        volumes, proof = {}, observed.proof
        for ref, intent in growing(desired).items():
            found = look_at_volumes(self._api, self._cache, desired, intent, observed.live.get(ref))
            volumes[ref], proof = found, both(proof, found.versions)
        return observed._replace(volumes=volumes, proof=proof) if volumes else observed

    def _objects(self, desired: DesiredSet, may_assume_new: bool) -> Observed:
        request, options = desired.request, desired.request.options
        watched = {(desired.resources[ref], ref.namespace) for ref in desired.intents}
        stores = self._cache.current(
            watched | {(CONFIG_MAPS, request.set.namespace)} if options.prune else watched
        )
        versions: Proof = {store: store.version(request.set.id) for store in stores.values()}
        cached = self._ask_the_cache(desired, stores)
        if may_assume_new and self._looks_new(desired, cached):
            record = Record(request.on_owner or Scope(), is_assumed_absent=True)
            searched = record.scope.including(Scope.of(desired.intents, request.set))
            if record.scope.kinds <= Scope.of(desired.intents, request.set).kinds:
                return Observed(cached.intents, members=Members(record, searched if options.prune else None))

        # A later stage is not looked for while it must wait anyway, so that waiting costs no request.
        stages = {ref: intent.policy.stage for ref, intent in desired.intents.items()}
        waits_at = min((stages[ref] for ref, state in cached.settled.items() if not state), default=inf)
        unread = {*desired.unserved, *(ref for ref in cached.unlabelled if stages[ref] > waits_at)}
        observed = self._read(desired, cached, unread)
        try:
            as_found = desired._replace(intents=observed.intents)
            found = self._membership.find(as_found, observed.settled)
            if needed := needed_by_live_claims(as_found, found.leavers):
                again = desired._replace(intents={**desired.intents, **needed})
                observed = self._read(again, self._ask_the_cache(again, stores), unread)
            observed = observed._replace(members=_with_orphans(as_found, found))
            observed = observed._replace(owner_state=self._owner_state(desired, observed))
        except ReconcileKitError as error:  # this stops pruning, and no other write
            observed = observed._replace(members=Members(Record(request.on_owner or Scope(), error=error)))
        if observed.owner_state is None and observed.has_absent and not options.is_owner_watched:
            observed = observed._replace(owner_state=self._gate.owner_state(request.set.owner))

        is_covered = (
            not cached.unwatched
            and all(stages[ref] > waits_at for ref in desired.unserved)  # no watch tells of a new kind
            and observed.owner_state in (None, OwnerState.ALIVE)
        )
        return observed._replace(proof=both(observed.members.proof, versions) if is_covered else None)

    def _ask_the_cache(self, desired: DesiredSet, stores: Mapping[Watched, Store]) -> _Cached:
        cached = _Cached({}, {}, set(), set())
        for ref, intent in desired.intents.items():
            store = stores.get((desired.resources[ref], ref.namespace))
            entry = store.get(ref) if store else None
            if entry is not None and entry.is_kept_by_hand:
                intent = _kept(desired, intent)
            if intent.is_secret or intent.kind_info.protected:
                intent = with_lifetime(intent, entry.outline if entry and intent.is_secret else None, desired)
            cached.intents[ref] = intent
            if entry is not None:
                if self._memory.is_entry_settled(intent, entry):
                    cached.settled[ref] = entry.readiness
            elif store and self._cache.selector.matches(intent.body["metadata"]["labels"]):
                cached.unlabelled.add(ref)
            elif ref not in desired.unserved:
                cached.unwatched.add(ref)
        return cached

    def _looks_new(self, desired: DesiredSet, cached: _Cached) -> bool:
        object_set = desired.request.set
        return 0 < len(cached.unlabelled) == len(desired.intents) and not (
            desired.request.options.adopt
            or self._memory.of(object_set).members
            or self._cache.members(object_set.id)
        )

    def _read(self, desired: DesiredSet, cached: _Cached, unread: set[ObjectRef]) -> Observed:
        request, intents, settled = desired.request, dict(cached.intents), dict(cached.settled)
        unsettled = [ref for ref in intents if ref not in settled]
        if not unsettled:
            return Observed(intents, settled)
        wanted = {ref: desired.resources[ref] for ref in unsettled if ref not in unread}
        live, forbidden = self._reader.read(
            wanted, cached.unlabelled & wanted.keys(), request.set, in_fleet=request.options.is_owner_watched
        )
        live |= self._in_older_versions(desired, [ref for ref in unsettled if ref not in live], live)
        for ref, obj in list(live.items()):
            is_kept = members.is_kept_by_hand(obj, request.set.manager)
            intent = _kept(desired, intents[ref]) if is_kept else intents[ref]
            intent = intents[ref] = with_lifetime(intent, obj, desired)
            if self._memory.is_object_settled(intent, obj):
                settled[ref] = desired.readiness_of(live.pop(ref))
                store = self._cache.running((desired.resources[ref], ref.namespace))
                self._memory.note_settled(intent, obj, store)
        forbidden = {ref: why for ref, why in forbidden.items() if ref not in live}
        return Observed(intents, settled, live, forbidden)

    def _with_pods(self, desired: DesiredSet, observed: Observed) -> Observed:
        """Pods are judged by a StatefulSet that was read just now, so that one is judged again too."""
        known = [ref for ref in desired.rolled if ref in observed.settled]
        found = [observed.live[ref] for ref in desired.rolled if ref in observed.live]
        found += read_workloads(self._api, (ref for ref in known if not observed.settled[ref]))
        if not any(map(has_outdated_pods, found)):
            return observed
        found += read_workloads(self._api, (ref for ref in known if observed.settled[ref]))
        pods = look_at(self._api, found)
        return observed._replace(
            settled={ref: state for ref, state in observed.settled.items() if ref not in pods},
            live={**observed.live, **{ref: each.workload for ref, each in pods.items()}},
            pods=pods,
            proof=None,  # no watch of ours covers pods
        )

    def _in_older_versions(
        self, desired: DesiredSet, missing: list[ObjectRef], found: dict[ObjectRef, Obj]
    ) -> dict[ObjectRef, Obj]:
        """An object is not absent just because its CRD is yet to serve the version that we want."""
        older = {}
        for ref in missing:
            crd = found.get(desired.definitions.get(ref, ref))
            if crd and not defined_by(crd, desired.resources[ref].api_version, ref.kind):
                versions = (f"{ref.group}/{version['name']}" for version in crd["spec"]["versions"])
                if served := next(filter(None, (defined_by(crd, each, ref.kind) for each in versions)), None):
                    older[ref] = served
        return self._reader.require(older, desired.request.set)

    def _owner_state(self, desired: DesiredSet, observed: Observed) -> OwnerState | None:
        """Only if a member may have to go."""
        request, found = desired.request, observed.members
        if not found.may_go:
            return None
        if request.options.is_owner_watched and not request.options.deletes_set:
            return OwnerState.ALIVE  # the gate reads it before it deletes
        state = self._gate.owner_state(request.set.owner)
        if state in (OwnerState.ALIVE, OwnerState.ORPHANING):
            return state
        seen = [*(each.live for each in found.leavers), *observed.live.values()]
        is_orphaning = desired.rules.shows_orphaning(self._records.fetch(request.set), seen)
        return OwnerState.ORPHANING if is_orphaning else state


def _with_orphans(desired: DesiredSet, found: Members) -> Members:
    """A StatefulSet that was dropped halfway through a recreate is a leaver still, because its pods are there."""
    for ref, old in orphans.noted(found.record.notes, desired.request.set).items():
        if ref in desired.intents or orphans.keeps_pods(found.found.get(ref)) or desired.rules.keeps(old):
            continue
        wave = (members.stage_of(old), desired.kinds.of(*ref[:2]).order)
        others = (each for each in found.leavers if each.ref != ref)
        found = found._replace(
            found={**found.found, ref: old},
            leavers=(*others, Leaver(ref, STATEFUL_SETS, old, wave)),
            may_go=found.may_go | {ref},
        )
    return found


def _kept(desired: DesiredSet, intent: Intent) -> Intent:
    """Someone marked the live object to keep, so it must lose its owner reference."""
    if intent.outlives_set and not intent.needed_by:
        return intent
    protected = desired.request.options.delete_protected
    return Intent(intent.desired, intent.set, delete_protected=protected, keep=True)
