"""Finding the members that have left a set, and planning how they go. The gate says which of them may."""

from collections.abc import Iterable
from dataclasses import dataclass

from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import is_not_found
from reconcilekit._api.wire import Resource
from reconcilekit._kinds.table import Kinds
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.verdict import reference_edits
from reconcilekit._plan.action import Action, Reason, object_changes
from reconcilekit._plan.plan import Outcome
from reconcilekit._reconciler.claims import Claims
from reconcilekit._reconciler.gate import Gate, left_alone
from reconcilekit._reconciler.reader import Reader
from reconcilekit._reconciler.records import Records
from reconcilekit._reconciler.work import Leaver, OwnerState, Step, Work
from reconcilekit._sets import marks, members
from reconcilekit._sets.desired import earlier_revisions, revision_number
from reconcilekit._sets.marks import Scope
from reconcilekit._sets.policy import REVISION_NUMBER_ANNOTATION, is_kept
from reconcilekit._waiting import map_parallel
from reconcilekit._watch.cache import Cache

_Found = dict[ObjectRef, Obj]  # outlines from the cache, or whole objects


@dataclass(frozen=True, slots=True)
class Pruner:
    _cache: Cache
    _reader: Reader
    _records: Records
    _gate: Gate
    _claims: Claims
    _discovery: Discovery
    _kinds: Kinds
    _width: int

    def plan_deletions(self, work: Work) -> None:
        """Without `prune`, only revisions beyond their history limit go."""
        request = work.request
        revisioned = [ref for ref, intent in work.intents.items() if intent.policy.revision_of]
        if request.prune:
            scope = self._records.read(work).including(Scope.of(work.intents, request.set))
            if request.deletes_set and not (work.recorded.kinds or request.in_loop):  # the record may be lost
                strays = self._reader.search(self._discovery.preferred(), request.set)
                scope = scope.including(Scope.of(strays, request.set))
        elif revisioned:
            scope = Scope.of(revisioned, request.set)
        else:
            return
        resources = self._resources(work, scope)
        found = self._members(work, list(resources.values()), scope)
        if request.prune:
            found |= self._unlabelled_members(work, found, resources)
        leavers = [
            Leaver(ref, resources[ref[:2]], live, (members.stage_of(live), self._kinds.position(ref)[0]))
            for ref, live in found.items()
            if ref not in work.intents
        ]
        history, expired = self._history(work, revisioned, {each.ref: each.live for each in leavers})
        if request.is_partial:
            return
        work.claims = self._claims.that_stay(work, leavers) if request.prune else frozenset()
        # Namespaces and CRDs come last, so the list of kept objects is complete by then.
        for leaver in sorted(leavers, key=lambda each: self._kinds.position(each.ref), reverse=True):
            if leaver.ref in history or not (request.prune or leaver.ref in expired):
                self._let_stay(work, leaver, is_collected=not is_kept(leaver.live))
            else:
                self._let_go(work, leaver, leavers)
        work.deletions.sort(key=lambda step: step.wave, reverse=True)
        self._await_replacements(work, found, expired)
        self._make_way(work)
        if request.prune:
            work.searched = scope if work.owner_state is not OwnerState.ORPHANING else None
            work.memory.members = frozenset([*work.intents, *(step.action.ref for step in work.deletions)])

    def update_record(self, work: Work, outcomes: tuple[Outcome, ...]) -> None:
        """After a run. One process may narrow the record while another creates, so each looks again afterwards."""
        deleted = {o.action.ref for o in outcomes if o.action.verb == "delete" and o.status == "done"}
        work.memory.members -= deleted
        if any(outcome.action.verb == "create" and outcome.status == "done" for outcome in outcomes):
            # A first pass has only just made the record, and the loop is woken by any change to it.
            self._records.cover(work, from_cache=work.is_first and work.request.prune)
        if work.searched is None or any(outcome.status != "done" for outcome in outcomes):
            return
        kept = () if work.request.set.finalizes else work.lingering  # nobody would read that record again
        left = Scope.of([*work.intents, *kept, *work.going], work.request.set)
        before = work.searched.including(left)
        if before == left and left.kinds:
            return
        self._records.narrow(work, before, left)
        doubted = (
            before
            if before.namespaces != left.namespaces
            else before._replace(kinds=before.kinds - left.kinds)
        )
        latecomers = [
            ref
            for resource in self._resources(work, doubted).values()
            for ref, live in self._list(work, resource, sorted(doubted.namespaces)).items()
            if members.is_member(live, work.request.set) and ref not in work.lingering
        ]
        late = Scope.of(latecomers, work.request.set)
        self._records.cover(work, late, from_cache=False)
        self._records.narrow_on_owner(work, left.including(late))

    # Finding the members

    def _resources(self, work: Work, scope: Scope) -> dict[tuple[str, str], Resource]:
        in_use = {ref[:2]: resource for ref, resource in work.resources.items()}
        found = {
            kind: in_use.get(kind) or self._discovery.find_any_version(*kind)
            for kind in sorted(scope.kinds - {ref[:2] for ref in work.unserved})
        }
        return {kind: resource for kind, resource in found.items() if resource is not None}

    def _members(self, work: Work, resources: list[Resource], scope: Scope) -> _Found:
        """The members that are not desired. For a kind that has one, the desired members too."""
        object_set = work.request.set
        scopes = {
            resource: sorted(scope.namespaces) if resource.namespaced else [""] for resource in resources
        }
        selector = self._cache.selector
        sees_all = all(
            selector.matches(intent.body["metadata"]["labels"]) for intent in work.intents.values()
        )
        stores = (
            self._cache.current((resource, name) for resource, names in scopes.items() for name in names)
            if sees_all and work.intents
            else {}
        )
        labelled: _Found = {}
        for store in set(stores.values()):
            if work.cache_versions is not None:
                work.cache_versions.setdefault(store, store.version(object_set.id))
            entries = store.members(object_set.id)
            if entries.keys() - work.intents.keys() - {object_set.record}:
                labelled |= {ref: entry.outline for ref, entry in entries.items()}
        unseen = [
            (r, missed)
            for r, names in scopes.items()
            if (missed := [n for n in names if (r, n) not in stores])
        ]
        for listed in map_parallel(
            lambda scope: self._list(work, *scope), unseen, self._width, are_slow=True
        ):
            labelled |= listed if listed.keys() - work.intents.keys() else {}
            work.cache_versions = None
        return {ref: live for ref, live in labelled.items() if members.is_member(live, object_set)}

    def _unlabelled_members(
        self, work: Work, found: _Found, resources: dict[tuple[str, str], Resource]
    ) -> _Found:
        """No list finds a member that lost its label just before it left the set, but we may remember it.

        Its kind joins `resources`: another process may have dropped it from the record.
        """
        missing = work.memory.members - work.intents.keys() - found.keys()
        resources |= self._resources(work, Scope.of(missing, work.request.set))
        wanted = {ref: resources[ref[:2]] for ref in sorted(missing) if ref[:2] in resources}
        if not wanted:
            return {}
        work.cache_versions = None
        present = self._reader.read(wanted, wanted.keys(), work.request.set)
        return {ref: live for ref, live in present.items() if members.is_member(live, work.request.set)}

    def _list(self, work: Work, resource: Resource, namespaces: list[str]) -> _Found:
        try:
            return self._reader.members(resource, namespaces, work.request.set)
        except ApiError as error:
            if not is_not_found(error):
                raise
        # Only this version may be gone, and then the members are still there.
        self._discovery.forget(resource)
        successor = self._discovery.find_any_version(resource.group, resource.kind)
        return self._reader.members(successor, namespaces, work.request.set) if successor else {}

    def _history(
        self, work: Work, revisioned: list[ObjectRef], others: _Found
    ) -> tuple[set[ObjectRef], set[ObjectRef]]:
        """The earlier revisions that stay, and those that go. A new revision gets the next number."""
        history, expired = set(), set()
        for ref in revisioned:
            intent = work.intents[ref]
            earlier = earlier_revisions(ref, intent.policy, others)
            history.update(earlier[: intent.policy.revision_history])
            expired.update(earlier[intent.policy.revision_history :])
            number = 1 + (revision_number(others[earlier[0]]) if earlier else 0)
            intent.initial_marks[REVISION_NUMBER_ANNOTATION] = str(number)
        return history, expired

    # What becomes of each

    def _let_go(self, work: Work, leaver: Leaver, all_leavers: list[Leaver]) -> None:
        request, gate, (ref, resource, live, wave) = work.request, self._gate, leaver
        is_going = "deletionTimestamp" in live["metadata"]
        unlocks_claims = bool(work.claims and members.generated_keys(live))
        if unlocks_claims or gate.keeps(request, live) or gate.holds_what_stays(work, ref):
            if is_going:
                work.lingering[ref] = live
                return
            work.kept.insert(0, ref)
            goes_later = gate.goes_with_owner(request, live) and not gate.is_inherited(request, live)
            goes_later = goes_later and not unlocks_claims
            if goes_later and (request.has_finalize or request.set.reference_in(live) is None):
                work.uncollected.add(ref)
            self._let_stay(work, leaver, is_collected=goes_later and not request.has_finalize)
        elif gate.spares(request, state := self._owner_state(work, all_leavers), live):
            work.kept.insert(0, ref)
            work.lingering[ref], work.cache_versions = live, None
            work.warn(left_alone(request.set, state))
        elif is_going:
            work.going[ref] = leaver
        else:
            action = Action("delete", ref, resource.api_version, "removed", uid=live["metadata"]["uid"])
            work.deletions.append(Step(action, resource, live=live, wave=wave))
        if request.set.reference_in(live) is None and not (work.kept and work.kept[0] == ref):
            work.uncollected.add(ref)

    def _let_stay(self, work: Work, leaver: Leaver, *, is_collected: bool) -> None:
        """What goes with the owner needs a reference in the owner's present version. What outlives it needs none."""
        object_set, (ref, resource, live, _) = work.request.set, leaver
        work.lingering[ref] = live
        if object_set.owner is None:
            return
        if is_collected and not object_set.owner.can_own(ref.namespace):
            work.uncollected.add(ref)
        edits = reference_edits(live, object_set, object_set.owner.reference() if is_collected else None)
        if edits and "deletionTimestamp" not in live["metadata"]:
            reason: Reason = "ownership" if is_collected else "kept"
            changes, uid = object_changes(edits, ref.kind), live["metadata"]["uid"]
            work.deletions.append(
                Step(Action("update", ref, resource.api_version, reason, changes, uid=uid), resource)
            )

    def _owner_state(self, work: Work, leavers: list[Leaver]) -> OwnerState:
        request = work.request
        if work.owner_state is None:
            is_watched = request.in_loop and not request.deletes_set  # and the gate reads it before it acts
            work.owner_state = OwnerState.ALIVE if is_watched else self._gate.owner_state(request.set.owner)
        if work.owner_state in (OwnerState.DELETING, OwnerState.GONE, OwnerState.UNREADABLE):
            seen = [*(each.live for each in leavers), *(step.live for step in work.writes if step.live)]
            if not work.has_looked_for_orphaning and self._gate.shows_orphaning(
                request.set, self._records.fetch(request.set), seen
            ):
                work.owner_state = OwnerState.ORPHANING
            work.has_looked_for_orphaning = True
        return work.owner_state

    # What goes later or sooner than its turn

    def _await_replacements(self, work: Work, found: _Found, expired: set[ObjectRef]) -> None:
        """Rule 5: a workload stays until its replacement is ready, and so do its earlier stages and what it uses."""
        deletions = [step for step in work.deletions if step.action.verb == "delete"]
        created = [step.intent for step in work.writes if step.action.verb == "create" and step.intent]
        workloads = [
            step
            for step in deletions
            if self._kinds.of(*step.action.ref[:2]).is_workload and step.action.ref not in expired
        ]
        for step in deletions:
            step.is_due = step.action.ref in expired
        for new in created:
            if leaving := [step.action.ref for step in workloads if step.action.ref[:2] == new.ref[:2]]:
                new.initial_marks[marks.REPLACES_ANNOTATION] = members.replaces_mark(leaving)
        for step in workloads:
            old = step.action.ref
            has_stage = step.live is not None and marks.annotation(step.live, members.STAGE_ANNOTATION)
            unready = [
                new
                for ref, new in work.intents.items()
                if ref[:2] == old[:2]
                and not work.readiness[ref]
                and (work.request.in_loop or has_stage or new.policy.stage)
                and members.replaces(found.get(ref) or new.for_creation(), found[old])
            ]
            whole = (
                self._reader.read({old: step.resource}, (), work.request.set).get(old) if unready else None
            )
            step.is_due = whole is not None and any(self._compete(work, whole, new) for new in unready)
            if whole is None or step.is_due:
                continue
            needed = members.needs(whole, unready[0].kind_info)
            for other in deletions:
                if other is step or other.wave[0] < step.wave[0] or other.action.ref in needed:
                    other.awaits += tuple(new.ref for new in unready)

    def _compete(self, work: Work, old: Obj, new: Intent) -> bool:
        """Whether the new workload cannot become ready while the old one holds a claim or a port."""
        assert new.kind_info.holds is not None
        for held in new.kind_info.holds(old) & new.kind_info.holds(new.body):
            if not held.startswith("claim/"):
                return True
            claim = ObjectRef("", "PersistentVolumeClaim", new.ref.namespace, held.removeprefix("claim/"))
            if old["metadata"].get("namespace") == claim.namespace and not self._is_shared(work, claim):
                return True
        return False

    def _is_shared(self, work: Work, claim: ObjectRef) -> bool:
        try:
            resource = self._discovery.require("v1", claim.kind)
            stated = work.intents.get(claim)
            found = (
                stated.body
                if stated
                else self._reader.read({claim: resource}, (), work.request.set).get(claim)
            )
        except ApiError:  # without proof, the old workload keeps running
            return True
        return any("Many" in mode for mode in dig(found, "spec", "accessModes") or ())

    def _make_way(self, work: Work) -> None:
        """Rule 5: a Service that holds a port or an address goes before the one that needs it is written."""
        leaving = {s.action.ref: s.resource for s in work.deletions if s.action.verb == "delete"}
        leaving |= {ref: leaver.resource for ref, leaver in work.going.items()}
        for step in work.writes if leaving else ():
            kind_info = self._kinds.of(*step.action.ref[:2])
            if (
                step.intent
                and kind_info.beside
                and kind_info.holds
                and (wanted := kind_info.holds(step.intent.body))
            ):
                rivals = self._read_whole(work, leaving, step.action.ref)
                step.displaces = [live for live in rivals if wanted & kind_info.holds(live)]

    def _read_whole(self, work: Work, leaving: dict[ObjectRef, Resource], like: ObjectRef) -> Iterable[Obj]:
        wanted = {ref: resource for ref, resource in leaving.items() if ref[:2] == like[:2]}
        return self._reader.read(wanted, (), work.request.set).values()
