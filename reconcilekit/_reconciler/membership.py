"""Finding the members that have left a set, and reading what decides how they go."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import ignoring, is_not_found
from reconcilekit._api.wire import Resource
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._objects.errors import ApiError, InputError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._reconciler.claims import Claims
from reconcilekit._reconciler.intents import DesiredSet
from reconcilekit._reconciler.memory import Memory, Proof, both
from reconcilekit._reconciler.reader import Reader
from reconcilekit._reconciler.records import Records
from reconcilekit._reconciler.rules import Leaver
from reconcilekit._reconciler.steps import Plan, Record
from reconcilekit._sets import members
from reconcilekit._sets.desired import earlier_revisions
from reconcilekit._sets.lifetimes import CLAIM
from reconcilekit._sets.marks import ObjectSet, Scope, read_record
from reconcilekit._waiting import map_parallel
from reconcilekit._watch.cache import Cache

_Found = dict[ObjectRef, Obj]  # outlines from the cache, or whole objects
_Resources = dict[tuple[str, str], Resource]  # by group and kind


class Members(NamedTuple):
    record: Record = Record()
    searched: Scope | None = None  # where a prune has looked
    found: Mapping[ObjectRef, Obj] = {}  # the leavers, and the desired members of their kinds
    leavers: tuple[Leaver, ...] = ()
    revisions: Mapping[ObjectRef, list[ObjectRef]] = {}  # the earlier ones of each revision, newest first
    may_go: frozenset[ObjectRef] = frozenset()  # the leavers that neither a rule nor a history keeps
    # Of those, the ones that may hold a claim, a port or an address which a desired object needs. They are read whole.
    rivals: Mapping[ObjectRef, Obj] = {}
    exclusive_claims: frozenset[ObjectRef] = frozenset()  # those of the rivals that only one node can mount
    lasting_claims: frozenset[str] = frozenset()  # see lifetimes.py
    proof: Proof | None = None

    def expired(self, desired: DesiredSet) -> set[ObjectRef]:
        """The earlier revisions beyond their history limit."""
        return {
            old
            for ref, earlier in self.revisions.items()
            for old in earlier[desired.intents[ref].policy.revision_history :]
        }

    def unwanted(self, desired: DesiredSet) -> set[ObjectRef]:
        """The leavers that the caller wants gone. Without `prune`, those are only the expired revisions."""
        options, expired = desired.request.options, self.expired(desired)
        if options.is_partial:
            return set()
        revisions = {old for earlier in self.revisions.values() for old in earlier}
        return expired | {each.ref for each in self.leavers if options.prune and each.ref not in revisions}


@dataclass(frozen=True, slots=True)
class Membership:
    _cache: Cache
    _reader: Reader
    _records: Records
    _claims: Claims
    _discovery: Discovery
    _memory: Memory
    _width: int

    def find(self, desired: DesiredSet, settled: Mapping[ObjectRef, Readiness]) -> Members:
        request, options = desired.request, desired.request.options
        revisioned = [ref for ref, intent in desired.intents.items() if intent.policy.revision_of]
        record = Record(request.on_owner or Scope())
        record_proof: Proof | None = {}
        if options.prune:
            record, record_proof = self._records.read(request)
            scope = self._where_to_look(desired, record)
        elif revisioned:
            scope = Scope.of(revisioned, request.set)
        else:
            return Members(record, proof={})

        resources = self._resources(desired, scope)
        found, proof = self._labelled(desired, resources.values(), scope)
        # No list finds a member that lost its label just before it left the set, but we may remember it.
        remembered = self._memory.of(request.set).members if options.prune else frozenset()
        if missing := sorted(remembered - desired.intents.keys() - found.keys()):
            resources |= self._resources(desired, Scope.of(missing, request.set))
            wanted = {ref: resources[ref[:2]] for ref in missing if ref[:2] in resources}
            present = self._reader.require(wanted, request.set, are_unlabelled=True)
            found |= {ref: live for ref, live in present.items() if members.is_member(live, request.set)}
            proof = None if wanted else proof

        others = {ref: live for ref, live in found.items() if ref not in desired.intents}
        leavers = tuple(
            Leaver(ref, resources[ref[:2]], live, (members.stage_of(live), desired.kinds.of(*ref[:2]).order))
            for ref, live in others.items()
        )
        revisions = {ref: earlier_revisions(ref, desired.intents[ref].policy, others) for ref in revisioned}
        basics = Members(record, scope if options.prune else None, found, leavers, revisions)
        may_go = frozenset(ref for ref in basics.unwanted(desired) if not desired.rules.keeps(others[ref]))
        rivals = self._rivals(desired, settled, [each for each in leavers if each.ref in may_go])
        exclusive = self._exclusive_claims(desired, rivals)
        lasting = self._claims.that_stay(desired, leavers, record.notes) if options.prune else frozenset()
        return basics._replace(
            may_go=may_go,
            rivals=rivals,
            exclusive_claims=exclusive,
            lasting_claims=lasting,
            proof=both(proof, record_proof),
        )

    def listed(self, desired: DesiredSet, scope: Scope) -> list[ObjectRef]:
        """The members within `scope`, by a fresh list."""
        object_set = desired.request.set
        return [
            ref
            for resource in self._resources(desired, scope).values()
            for ref, live in self._list(object_set, resource, sorted(scope.namespaces)).items()
            if members.is_member(live, object_set)
        ]

    def are_workloads_ready(self, plan: Plan, *, if_none: bool = True) -> tuple[bool, Proof | None]:
        """Whether all of the set's live workloads are, also those that the plan does not know of."""
        desired, object_set = plan.desired, plan.request.set
        scope = plan.record.scope.including(Scope.of(desired.intents, object_set))
        with suppress(ApiError, InputError):  # a caller that does not prune may have no record
            scope = scope.including(read_record(self._records.cached(object_set), object_set))
        scope = scope._replace(
            kinds=frozenset(kind for kind in scope.kinds if desired.kinds.of(*kind).is_workload)
        )
        watched = [
            (each, name) for each in self._resources(desired, scope).values() for name in scope.namespaces
        ]
        stores = self._cache.current(watched)
        proof = {store: store.version(object_set.id) for store in stores.values()}
        written = [step.live for step in plan.writes if step.live and step.action.ref[:2] in scope.kinds]
        states = [(live, desired.readiness_of(live)) for live in written]
        seen = [
            (entry.outline, entry.readiness)
            for store in proof
            for entry in store.members(object_set.id).values()
        ]
        for resource, name in (unseen := [each for each in watched if each not in stores]):
            kind = desired.kinds.of(resource.group, resource.kind)
            listed = self._list(object_set, resource, [name]).values()
            seen += [(live, kind.readiness(live, has_status=resource.has_status)) for live in listed]
        states += [(live, state) for live, state in seen if members.is_member(live, object_set)]
        # Pods that are only outdated still serve, so replacing them can do harm, and needs a slot.
        whole = {ref for ref, pods in plan.pods.items() if pods.is_whole}
        are_ready = all(state or ref_of(live) in whole for live, state in states) if states else if_none
        return are_ready, None if unseen else dict(proof.items())

    def _where_to_look(self, desired: DesiredSet, record: Record) -> Scope:
        """A lost record is not an empty set, so every other trace of the members counts too."""
        object_set, options = desired.request.set, desired.request.options
        traces = [*desired.intents]
        traces += [
            ref
            for ref, seen in self._cache.members(object_set.id).items()
            if not (record.scope.covers(ref) or ref == object_set.record)
            and members.is_member(seen.outline, object_set)
        ]
        # With no record, search every kind. A Controller need not: beside its finalizer, the owner lists the kinds.
        if options.deletes_set and not (record.scope.kinds or options.is_owner_watched):
            traces += self._reader.search(self._discovery.preferred(), object_set)
        return record.scope.including(Scope.of(traces, object_set))

    def _resources(self, desired: DesiredSet, scope: Scope) -> _Resources:
        in_use = {ref[:2]: resource for ref, resource in desired.resources.items()}
        found = {
            kind: in_use.get(kind) or self._discovery.find_any_version(*kind)
            for kind in sorted(scope.kinds - {ref[:2] for ref in desired.unserved})
        }
        return {kind: resource for kind, resource in found.items() if resource is not None}

    def _labelled(
        self, desired: DesiredSet, resources: Iterable[Resource], scope: Scope
    ) -> tuple[_Found, Proof | None]:
        """The members that are not desired. For a kind that has one, the desired members too."""
        object_set, intents, selector = desired.request.set, desired.intents, self._cache.selector
        scopes = {each: sorted(scope.namespaces) if each.namespaced else [""] for each in resources}
        sees_all = intents and all(
            selector.matches(each.body["metadata"]["labels"]) for each in intents.values()
        )
        watched = [(resource, name) for resource, names in scopes.items() for name in names]
        stores = self._cache.current(watched) if sees_all else {}
        proof = {store: store.version(object_set.id) for store in stores.values()}
        labelled: _Found = {}
        for store in proof:
            entries = store.members(object_set.id)
            if entries.keys() - intents.keys() - {object_set.record}:
                labelled |= {ref: entry.outline for ref, entry in entries.items()}
        unseen = [
            (resource, missed)
            for resource, names in scopes.items()
            if (missed := [name for name in names if (resource, name) not in stores])
        ]
        for listed in map_parallel(
            lambda each: self._list(object_set, *each), unseen, self._width, are_slow=True
        ):
            labelled |= listed if listed.keys() - intents.keys() else {}
        found = {ref: live for ref, live in labelled.items() if members.is_member(live, object_set)}
        return found, None if unseen else dict(proof.items())

    def _list(self, object_set: ObjectSet, resource: Resource, namespaces: list[str]) -> _Found:
        with ignoring(is_not_found):
            return self._reader.members(resource, namespaces, object_set)
        # Only this version may be gone, and then the members are still there.
        self._discovery.forget(resource)
        successor = self._discovery.find_any_version(resource.group, resource.kind)
        return self._reader.members(successor, namespaces, object_set) if successor else {}

    def _rivals(
        self, desired: DesiredSet, settled: Mapping[ObjectRef, Readiness], leavers: list[Leaver]
    ) -> _Found:
        """Old workloads while a desired one is not ready, and old Services while a desired one is not."""
        if not leavers:
            return {}
        unready = [each.kind_info for ref, each in desired.intents.items() if not settled.get(ref)]
        sorts = {kind.is_workload for kind in unready if kind.holds}
        wanted = {
            each.ref: each.resource
            for each in leavers
            if (kind := desired.kinds.of(*each.ref[:2])).holds and kind.is_workload in sorts
        }
        return self._reader.require(wanted, desired.request.set)

    def _exclusive_claims(self, desired: DesiredSet, rivals: _Found) -> frozenset[ObjectRef]:
        def claims_in(objects: Iterable[tuple[ObjectRef, Obj]]) -> set[ObjectRef]:
            return {
                ObjectRef(*CLAIM, ref.namespace, held.removeprefix("claim/"))
                for ref, obj in objects
                if (holds := desired.kinds.of(*ref[:2]).holds)
                for held in holds(obj)
                if held.startswith("claim/")
            }

        if not (held := claims_in(rivals.items())):
            return frozenset()
        contested = held & claims_in((ref, intent.body) for ref, intent in desired.intents.items())
        return frozenset(claim for claim in contested if not self._is_shared(desired, claim))

    def _is_shared(self, desired: DesiredSet, claim: ObjectRef) -> bool:
        found = desired.intents[claim].body if claim in desired.intents else None
        try:
            wanted = {} if found else {claim: self._discovery.require("v1", claim.kind)}
            found = found or self._reader.require(wanted, desired.request.set).get(claim)
        except ApiError:  # without proof, the old workload keeps running
            return True
        return any("Many" in mode for mode in dig(found, "spec", "accessModes") or ())
