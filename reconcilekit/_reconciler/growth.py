"""The steps that grow a StatefulSet's claims to the sizes of its templates. It sends no request.

They follow from the claims alone, and not from a change of the template, so a pass that is cut short leaves nothing to
remember. They come before the StatefulSet: if a claim cannot grow, going back to the old size is still allowed.
"""

from collections.abc import Mapping
from dataclasses import replace

from reconcilekit._diff.changes import Change
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import format_path
from reconcilekit._plan.action import Action, Reason
from reconcilekit._reconciler.steps import Plan, Step
from reconcilekit._reconciler.volumes import SIZE, Shortfall, Volumes, asks_for_more
from reconcilekit._reconciler.waits import earlier_stages
from reconcilekit._watch.claims import CLAIMS


def with_growth(plan: Plan, found: Mapping[ObjectRef, Volumes]) -> Plan:
    for ref, volumes in found.items():
        if volumes.short or volumes.error:
            plan = _with_claims_of(plan, ref, volumes)
    return plan


def _with_claims_of(plan: Plan, ref: ObjectRef, volumes: Volumes) -> Plan:
    intent, writes = plan.desired.intents[ref], {step.action.ref: step for step in plan.writes}
    own = writes.get(ref)
    if own and own.error:  # the StatefulSet may be someone else's, and then so are its claims
        return plan
    # A paced rollout holds back what the release changes, and still mends the rest.
    is_asked = own is not None and own.action.reason in ("missing", "intent", "adoption")
    is_larger = own is not None and asks_for_more(own.live, intent.body)
    reason: Reason = "intent" if is_asked or is_larger else "differs"
    stage, pruned = intent.policy.stage, {step.action.ref for step in plan.deletions}
    wave, needs = (stage, intent.kind_info.order - 1), earlier_stages(plan, stage)
    claims = {
        each.claim.ref: Step(_action(each, reason), CLAIMS, wave, needs=needs, claim_of=ref)
        for each in volumes.short
        if each.can_grow_now and each.claim.ref not in pruned
    }
    if own and is_larger:
        if volumes.error and not plan.request.options.fails_alone:
            raise volumes.error
        writes[ref] = replace(own, uses=(*own.uses, *claims), error=volumes.error)
    plan = replace(plan, writes=tuple(sorted((writes | claims).values(), key=lambda step: step.wave)))
    if (lacking := _lacking(volumes)) is None:
        return plan
    plan = replace(plan, storage={**plan.storage, ref: lacking})
    return replace(plan, readiness={**plan.readiness, ref: plan.with_storage(ref, plan.readiness[ref])})


def _action(short: Shortfall, reason: Reason) -> Action:
    change = Change(format_path(SIZE), "change", short.claim.requested, short.size)
    return Action("update", short.claim.ref, CLAIMS.api_version, reason, (change,), uid=short.claim.uid)


def _lacking(volumes: Volumes) -> Readiness | None:
    """A claim that no pod uses is not waited for: its file system grows only once it is mounted."""
    if volumes.error:
        return Readiness(False, str(volumes.error).partition(": ")[2], failed=True)
    awaited = [each for each in volumes.short if each.claim.ordinal in volumes.in_use]
    if not awaited:
        return None
    claim, size = awaited[0]
    state = f"has {claim.capacity} of {size}" if claim.capacity else f"grows to {size} once it is bound"
    others = f", and {len(awaited) - 1} more must grow" if awaited[1:] else ""
    return Readiness(False, f"its claim {claim.ref.name} {state}{others}")
