"""Working out what each step of a plan waits for. The executor obeys it, the status names it, and a preview prints it.

Objects are set up stage by stage, and what is old goes once all that might replace it is in place. Those two orders
close a circle where a new workload cannot start while an old one holds its claim or its port. The old one then goes
first, without waiting for the stages that wait for the new one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from math import inf

from reconcilekit._kinds.readiness import Readiness
from reconcilekit._kinds.table import CRD, NAMESPACE
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._ownership.intent import Intent
from reconcilekit._reconciler.membership import Members
from reconcilekit._reconciler.request import DueEffect
from reconcilekit._reconciler.rules import Wave
from reconcilekit._reconciler.steps import AFTER_EFFECT, Hold, Need, Plan, Step, Until
from reconcilekit._sets import marks, members
from reconcilekit._sets.lifetimes import CLAIM

WAITING_FOR = "waiting for {ref}: {why}"
_NOT_DONE = "{ref} is not done"
_STAYS = "it stays until {ref} is ready"


def with_waits(plan: Plan, found: Members) -> Plan:
    if plan.writes:
        plan = replace(plan, writes=tuple(_writes(plan, found)))
    return replace(plan, deletions=tuple(_deletions(plan, found))) if plan.deletions else plan


def with_effect(plan: Plan, effect: DueEffect | None) -> Plan:
    """An effect comes after the objects of its stage. Later stages wait for it, and so does pruning."""
    if effect is None:
        return plan
    hold = Hold("deferred", AFTER_EFFECT + effect.description)

    def held(step: Step, stage: float) -> Step:
        return replace(step, hold=step.hold or hold) if stage > effect.stage else step

    return replace(
        plan,
        writes=tuple(held(step, step.wave[0]) for step in plan.writes),
        deletions=tuple(held(s, s.unblocks) if s.action.verb == "delete" else s for s in plan.deletions),
        # A ready pod goes after the effects of its stage. Those of later stages wait for the whole roll.
        replacements=tuple(held(s, s.wave[0] + 1) if s.evicts else s for s in plan.replacements),
        effect_needs=after_stage(plan, effect.stage),
    )


def after_stage(plan: Plan, stage: int) -> tuple[Need, ...]:
    """The objects of a stage are applied, and those of earlier stages are ready."""
    applied = tuple(step.action.ref for step in plan.writes if step.wave[0] <= stage)
    needs = (Need(Until.NOT_FAILED, applied, _NOT_DONE), Need(Until.NOT_DEFERRED, applied, _NOT_DONE))
    return (*needs, *earlier_stages(plan, stage))


def what_comes_later(plan: Plan) -> dict[ObjectRef, str]:
    """For a preview, whose dry run waits for nothing: the steps that would wait for something to become ready."""
    later: dict[ObjectRef, str] = {}
    for step in plan.steps:
        for until, refs, _ in step.needs:
            if until is Until.READY and (unready := first_unready(refs, plan.readiness)):
                stage = f"it is in stage {step.wave[0]}, and waits until the earlier stages are ready"
                later[step.action.ref] = stage if step.intent else f"once {unready} is ready"
            elif until is Until.NOT_DEFERRED and not later.keys().isdisjoint(refs):
                later[step.action.ref] = "once every stage is applied"
    return later


def first_unready(refs: tuple[ObjectRef, ...], readiness: Mapping[ObjectRef, Readiness]) -> ObjectRef | None:
    return next((ref for ref in refs if not readiness[ref]), None)


def _writes(plan: Plan, found: Members) -> Iterator[Step]:
    needs_of_stage = cache(lambda stage: earlier_stages(plan, stage))
    home = ObjectRef(*NAMESPACE, "", plan.request.set.namespace)  # it must hold the record
    for step in plan.writes:
        ref, intent = step.action.ref, step.intent
        assert intent is not None
        uses = members.needs(intent.body, intent.kind_info) | {home, plan.desired.definitions.get(ref, home)}
        yield replace(
            step,
            needs=needs_of_stage(step.wave[0]),
            uses=tuple(sorted(uses & plan.desired.intents.keys() - {ref})),
            displaces=_displaced(intent, found) if found.rivals and not step.error else (),
        )


def earlier_stages(plan: Plan, stage: int) -> tuple[Need, ...]:
    earlier = tuple(ref for ref, intent in plan.desired.intents.items() if intent.policy.stage < stage)
    failed = Need(Until.NOT_FAILED, earlier, "{ref}, of an earlier stage, failed")
    return (failed, Need(Until.READY, earlier, WAITING_FOR)) if earlier else ()


def _displaced(new: Intent, found: Members) -> tuple[Obj, ...]:
    """The old Services that hold a port or an address which a new one needs. They go just before it is written."""
    holds = new.kind_info.holds if new.kind_info.beside else None
    if holds is None:
        return ()
    return tuple(
        old for ref, old in found.rivals.items() if ref[:2] == new.ref[:2] and holds(old) & holds(new.body)
    )


def _deletions(plan: Plan, found: Members) -> Iterator[Step]:
    deletes = [step for step in plan.deletions if step.action.verb == "delete"]
    waves = {step.action.ref: step.wave for step in deletes}
    waves |= {ref: leaver.wave for ref, leaver in plan.leftovers.going.items()}
    written = tuple(step.action.ref for step in plan.writes)
    in_the_way = _in_the_way(plan, found, deletes)
    replacements = _replacements(plan, found, [step for step in deletes if step.action.ref not in in_the_way])
    expired = found.expired(plan.desired)

    @cache
    def ahead_of(wave: Wave) -> tuple[ObjectRef, ...]:
        """Members go in the reverse of the order of setting up."""
        return tuple(sorted(ref for ref, theirs in waves.items() if theirs > wave))

    @cache
    def related(old: ObjectRef, wave: Wave) -> tuple[ObjectRef, ...]:
        refs = (*written, *ahead_of(wave))
        if not plan.request.options.fails_alone:
            return refs
        return tuple(ref for ref in refs if _may_replace(ref, old))

    displacing = {ref_of(old): step.wave[0] for step in plan.writes for old in step.displaces}
    for step in plan.deletions:
        ref = step.action.ref
        if step.action.verb != "delete":
            yield step
            continue
        last_stage = in_the_way.get(ref, inf)  # the stages after it wait for this deletion
        applied = written
        if ref in expired or ref in in_the_way:
            applied = tuple(
                new.action.ref
                for new in plan.writes
                if new.wave[0] <= last_stage and (new.action.ref[:2] == ref[:2] or new.wave[0] == last_stage)
            )
        place = ref if ref[:2] == NAMESPACE else ref._replace(name="")  # with no name, many share one answer
        needs = (
            Need(Until.NOT_FAILED, related(place, step.wave), _NOT_DONE),
            Need(Until.NOT_DEFERRED, applied, _NOT_DONE),
            Need(Until.GONE, ahead_of(step.wave), WAITING_FOR),
            Need(Until.READY, () if ref in expired else replacements.get(ref, ()), _STAYS),
        )
        yield replace(step, needs=needs, unblocks=displacing.get(ref, last_stage))


def _may_replace(new: ObjectRef, old: ObjectRef) -> bool:
    """Where objects fail alone, a failure holds up only the deletions in its namespace, and of what may hold it."""
    if new.namespace == old.namespace:
        return True
    if old[:2] in (NAMESPACE, CRD):
        return old[:2] == CRD or old.name == new.namespace
    return not (new.namespace and old.namespace) and new.group == old.group != ""


def _unready_workloads(plan: Plan) -> list[Intent]:
    intents = dict(plan.desired.intents)
    intents |= {step.action.ref: step.intent for step in plan.writes if step.intent}
    return [each for ref, each in intents.items() if each.kind_info.is_workload and not plan.readiness[ref]]


def _in_the_way(plan: Plan, found: Members, deletes: list[Step]) -> dict[ObjectRef, int]:
    """The old workloads that hold a claim or a port which a new one needs, each with the stage of the new one."""
    stages = {}
    for ref in (step.action.ref for step in deletes if step.action.ref in found.rivals):
        kind, old = plan.desired.kinds.of(*ref[:2]), found.rivals[ref]
        held = kind.holds(old) if kind.holds and kind.is_workload else set()
        blocked = [
            new.policy.stage
            for new in _unready_workloads(plan)
            if _is_successor(new, ref, found) and _needs_any(new, held, ref.namespace, found)
        ]
        if blocked:
            stages[ref] = min(blocked)
    return stages


def _is_successor(new: Intent, old: ObjectRef, found: Members) -> bool:
    """One of the same kind must be the newer. One of another kind carries no mark that would say so."""
    return new.ref[:2] != old[:2] or members.replaces(
        found.found.get(new.ref) or new.for_creation(), found.found[old]
    )


def _needs_any(new: Intent, held: set[str], namespace: str, found: Members) -> bool:
    contested = held & new.kind_info.holds(new.body) if new.kind_info.holds else set()
    return any(
        not each.startswith("claim/")
        or (
            new.ref.namespace == namespace
            and ObjectRef(*CLAIM, namespace, each.removeprefix("claim/")) in found.exclusive_claims
        )
        for each in contested
    )


def _replacements(plan: Plan, found: Members, deletes: list[Step]) -> dict[ObjectRef, tuple[ObjectRef, ...]]:
    """A workload stays until a newer one of its kind is ready, and so do its earlier stages and what its pods use.

    Only if a later pass will come to delete it: one is certain, or the caller uses stages.
    """
    awaited: dict[ObjectRef, tuple[ObjectRef, ...]] = {}
    expired, is_certain = found.expired(plan.desired), plan.request.options.next_pass == "certain"
    for step in deletes:
        ref, old = step.action.ref, found.rivals.get(step.action.ref)
        if old is None or ref in expired:
            continue
        has_stage = marks.annotation(old, members.STAGE_ANNOTATION)
        unready = [
            new
            for new in _unready_workloads(plan)
            if new.ref[:2] == ref[:2]
            and (is_certain or has_stage or new.policy.stage)
            and _is_successor(new, ref, found)
        ]
        if not unready:
            continue
        used, successors = members.needs(old, unready[0].kind_info), tuple(new.ref for new in unready)
        for other in deletes:
            if other is step or other.wave[0] < step.wave[0] or other.action.ref in used:
                awaited[other.action.ref] = awaited.get(other.action.ref, ()) + successors
    return awaited
