"""Which outdated pods a plan replaces, for the StatefulSets that have the policy `roll`. It sends no request.

Those that are not ready go at once, which is how a fix reaches a broken release. Otherwise one ready pod of the whole
set goes, and only while no other is down.
"""

from dataclasses import replace

from reconcilekit._diff.changes import Change
from reconcilekit._kinds.rolling import has_outdated_pods
from reconcilekit._objects.identity import ObjectRef, is_going
from reconcilekit._objects.paths import Obj, format_path
from reconcilekit._plan.action import Action
from reconcilekit._reconciler.pods import is_ready, revision_of
from reconcilekit._reconciler.steps import Hold, Plan, Step
from reconcilekit._reconciler.waits import after_stage


def with_replacements(plan: Plan) -> Plan:
    """For a checked plan. A StatefulSet that is yet to be written has no replacements."""
    if not plan.pods:
        return plan
    written, steps = {step.action.ref for step in plan.writes}, []
    for ref, pods in ((ref, pods) for ref, pods in plan.pods.items() if ref not in written):
        if pods.error and not plan.request.options.fails_alone:
            raise pods.error
        if pods.error:
            steps.append(replace(_step(plan, ref, []), error=pods.error))
        elif broken := [pod for pod in pods.outdated if not is_ready(pod)]:
            steps.append(_step(plan, ref, broken))
    return replace(plan, replacements=tuple(steps or _next_ready(plan, written)))


def _next_ready(plan: Plan, written: set[ObjectRef]) -> list[Step]:
    refs = plan.desired.rolled
    ref = next((ref for ref in refs if ref in plan.pods and has_outdated_pods(plan.pods[ref].workload)), None)
    if ref is None or not plan.pods[ref].outdated:
        return []
    stage = plan.desired.intents[ref].policy.stage
    for other in refs:
        pods, is_later = plan.pods.get(other), plan.desired.intents[other].policy.stage > stage
        if is_later and other in written:
            # Its change waits for this roll, and may be what mends it.
            is_in_the_way = pods is not None and any(map(is_going, pods.all.values()))
        else:
            is_in_the_way = other in written or pods is None or not pods.is_whole
        if is_in_the_way:
            return []
    hold = Hold("deferred", "no ready pod is replaced while the function waits")
    step = replace(_step(plan, ref, plan.pods[ref].outdated[-1:]), needs=after_stage(plan, stage))
    return [replace(step, hold=hold) if plan.request.options.is_partial else step]


def _step(plan: Plan, ref: ObjectRef, pods: list[Obj]) -> Step:
    intent, resource, look = plan.desired.intents[ref], plan.desired.resources[ref], plan.pods[ref]
    changes = tuple(
        Change(format_path(("pods", pod["metadata"]["name"])), "change", revision_of(pod), look.revision)
        for pod in pods
    )
    uid = look.workload["metadata"]["uid"]
    action = Action("update", ref, resource.api_version, "outdated", changes, uid=uid, rolls_pods=True)
    return Step(action, resource, intent.wave, pods=tuple(pods))
