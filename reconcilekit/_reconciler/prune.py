"""Planning what becomes of each member that has left a set: it is deleted, it stays, or it is on its way already."""

from dataclasses import dataclass, field, replace

from reconcilekit._api.wire import Resource
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._ownership.verdict import reference_edits
from reconcilekit._plan.action import Action, Reason, object_changes
from reconcilekit._reconciler.membership import Members
from reconcilekit._reconciler.rules import Leaver, OwnerState, left_alone
from reconcilekit._reconciler.steps import Leftovers, Plan, Step
from reconcilekit._sets import marks, members
from reconcilekit._sets.desired import revision_number
from reconcilekit._sets.policy import REVISION_NUMBER_ANNOTATION, is_kept


def with_pruning(plan: Plan, found: Members) -> Plan:
    if plan.request.options.is_partial:
        return plan
    sorter, unwanted = _Sorter(plan, found), found.unwanted(plan.desired)
    # Namespaces and CRDs come last, so the list of kept objects is complete by then.
    for leaver in sorted(found.leavers, key=lambda each: (each.wave[1], each.ref), reverse=True):
        if leaver.ref in unwanted:
            sorter.let_go(leaver)
        else:
            sorter.let_stay(leaver, is_collected=not is_kept(leaver.live))
    searched = None if plan.owner_state is OwnerState.ORPHANING else found.searched
    leftovers = Leftovers(
        tuple(reversed(sorter.kept)),
        sorter.staying,
        sorter.going,
        frozenset(sorter.uncollected),
        found.lasting_claims,
        searched,
    )
    deletions = tuple(sorted(sorter.steps, key=lambda step: step.wave, reverse=True))
    return replace(
        plan, deletions=deletions, leftovers=leftovers, warnings=(*plan.warnings, *sorter.warnings)
    )


def marks_of_succession(plan: Plan, found: Members) -> Plan:
    """A new revision gets the next number, and a new workload names the workloads that it replaces."""
    if not (found.revisions or plan.deletions or plan.record.is_assumed_absent):
        return plan
    expired = found.expired(plan.desired)
    leaving = [
        s.action.ref for s in plan.deletions if s.action.verb == "delete" and s.action.ref not in expired
    ]

    def marked(step: Step) -> Step:
        ref, intent, added = step.action.ref, step.intent, {}
        assert intent is not None
        if intent.policy.revision_of and (ref in found.revisions or plan.record.is_assumed_absent):
            numbers = [revision_number(found.found[old]) for old in found.revisions.get(ref, ())]
            added[REVISION_NUMBER_ANNOTATION] = str(max(numbers, default=0) + 1)
        is_new_workload = step.action.verb == "create" and intent.kind_info.is_workload
        if is_new_workload and (replaced := [old for old in leaving if old[:2] == ref[:2]]):
            added[marks.REPLACES_ANNOTATION] = members.replaces_mark(replaced)
        return replace(step, intent=intent.with_initial_marks(added)) if added else step

    return replace(plan, writes=tuple(map(marked, plan.writes)))


@dataclass(slots=True)
class _Sorter:
    _plan: Plan
    _found: Members
    steps: list[Step] = field(default_factory=list)
    kept: dict[ObjectRef, Resource] = field(default_factory=dict)
    staying: dict[ObjectRef, Resource] = field(default_factory=dict)
    going: dict[ObjectRef, Leaver] = field(default_factory=dict)
    uncollected: set[ObjectRef] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)

    def let_go(self, leaver: Leaver) -> None:
        desired, (ref, resource, live, wave) = self._plan.desired, leaver
        rules, state = desired.rules, self._plan.owner_state or OwnerState.ALIVE
        unlocks_claims = bool(self._found.lasting_claims and members.generated_keys(live))
        if (
            unlocks_claims
            or ref not in self._found.may_go
            or rules.holds_any(ref, desired.resources, self.kept)
        ):
            self._keep(leaver, unlocks_claims=unlocks_claims)
        elif rules.spares(state, live):
            self.kept[ref] = self.staying[ref] = resource
            self.warnings.add(left_alone(rules.set, state))
        else:
            if leaver.is_going:
                self.going[ref] = leaver
            else:
                action = Action("delete", ref, resource.api_version, "removed", uid=live["metadata"]["uid"])
                self.steps.append(Step(action, resource, wave, live=live))
            if rules.set.reference_in(live) is None:
                self.uncollected.add(ref)

    def _keep(self, leaver: Leaver, *, unlocks_claims: bool) -> None:
        rules, (ref, resource, live, _) = self._plan.desired.rules, leaver
        if leaver.is_going:
            self.staying[ref] = resource
            return
        self.kept[ref] = resource
        goes_later = rules.goes_with_owner(live) and not (unlocks_claims or rules.is_inherited(live))
        if goes_later and (rules.options.has_finalize or rules.set.reference_in(live) is None):
            self.uncollected.add(ref)
        self.let_stay(leaver, is_collected=goes_later and not rules.options.has_finalize)

    def let_stay(self, leaver: Leaver, *, is_collected: bool) -> None:
        """What goes with the owner needs a reference in the owner's present version. What outlives it needs none."""
        object_set, (ref, resource, live, _) = self._plan.request.set, leaver
        self.staying[ref] = resource
        if object_set.owner is None:
            return
        if is_collected and not object_set.owner.can_own(ref.namespace):
            self.uncollected.add(ref)
        edits = reference_edits(live, object_set, object_set.owner.reference() if is_collected else None)
        if edits and not leaver.is_going:
            reason: Reason = "ownership" if is_collected else "kept"
            changes, uid = object_changes(edits, ref.kind), live["metadata"]["uid"]
            action = Action("update", ref, resource.api_version, reason, changes, uid=uid)
            self.steps.append(Step(action, resource, (0, 0)))
