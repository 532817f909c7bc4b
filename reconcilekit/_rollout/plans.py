"""Which plans are paced, and what is left of a plan that is held."""

from dataclasses import replace
from math import inf

from reconcilekit._kinds.readiness import READY
from reconcilekit._objects.paths import dig
from reconcilekit._reconciler.steps import Plan, Step
from reconcilekit._sets.policy import REVISION_NUMBER_ANNOTATION

_CHANGES = ("intent", "adoption", "outdated")  # the reasons for a write that is no mending


def is_paced(plan: Plan, *, has_once_effect: bool) -> bool:
    """Whether it replaces or removes running pods. What follows a Wait is unknown, so any change before one counts."""
    changes = [step for step in plan.writes if _is_held(plan, step)]
    if plan.request.options.is_partial and (changes or has_once_effect):
        return True
    return _prunes_a_workload(plan) or any(map(_disturbs_pods, changes))


def is_first_install(plan: Plan) -> bool:
    are_all_new = len(plan.writes) == len(plan.desired.intents) and not plan.deletions
    may_adopt = plan.request.options.adopt and plan.request.options.is_partial  # what comes after the Wait
    return are_all_new and not may_adopt and all(step.action.verb == "create" for step in plan.writes)


def held(plan: Plan) -> Plan:
    """The owner stays on its old release as a whole. What the release does not change is still mended."""
    dropped = [step for step in plan.writes if _is_held(plan, step)]
    as_it_is = {s.action.ref: plan.desired.readiness_of(s.live) if s.live else READY for s in dropped}
    pruned = {step.action.ref: step.resource for step in plan.deletions if step.action.verb == "delete"}
    return replace(
        plan,
        writes=tuple(step for step in plan.writes if step.action.ref not in as_it_is),
        deletions=tuple(step for step in plan.deletions if step.action.ref not in pruned),
        readiness={**plan.readiness, **as_it_is},
        leftovers=plan.leftovers._replace(staying={**plan.leftovers.staying, **pruned}, searched=None),
    )


def first_held_stage(plan: Plan) -> float:
    return min((step.wave[0] for step in plan.writes if _is_held(plan, step)), default=inf)


def _is_held(plan: Plan, step: Step) -> bool:
    """A missing child is created, unless it replaces one that runs pods."""
    intent = step.intent
    if step.action.verb != "create" or intent is None:
        return step.action.reason in _CHANGES
    return not step.error and (
        _is_next_revision(step) or (intent.kind_info.is_workload and _prunes_a_workload(plan))
    )


def _is_next_revision(step: Step) -> bool:
    intent = step.intent
    number = intent.initial_marks.get(REVISION_NUMBER_ANNOTATION, "1") if intent else "1"
    return intent is not None and intent.kind_info.pod is not None and number != "1"


def _prunes_a_workload(plan: Plan) -> bool:
    kinds = plan.desired.kinds
    return any(s.action.verb == "delete" and kinds.of(*s.action.ref[:2]).is_workload for s in plan.deletions)


def _disturbs_pods(step: Step) -> bool:
    if step.action.rolls_pods:
        return True
    if step.intent is None or not step.intent.kind_info.is_workload:
        return False
    if step.live is None:
        return _is_next_revision(step)
    before, after = (dig(each, "spec", "replicas") for each in (step.live, step.intent.body))
    return isinstance(before, int) and isinstance(after, int) and after < before
