"""Which plans are paced, and what is left of a plan that is held."""

from collections.abc import Collection
from dataclasses import replace
from math import inf

from reconcilekit._kinds.readiness import READY
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._reconciler.steps import Plan, Step
from reconcilekit._rollout.config_reads import is_config
from reconcilekit._sets import marks
from reconcilekit._sets.policy import REVISION_NUMBER_ANNOTATION

_CHANGES = ("intent", "adoption", "outdated")  # the reasons for a write that is no mending


class Split:
    """A plan, and the steps in it that belong to a release. `seen` are the desired workloads that have existed."""

    def __init__(self, plan: Plan, seen: Collection[ObjectRef]) -> None:
        self._plan, self._seen, kinds = plan, seen, plan.desired.kinds
        self._pruned = {s.action.ref: s.resource for s in plan.deletions if s.action.verb == "delete"}
        self._prunes_a_workload = any(kinds.of(*ref[:2]).is_workload for ref in self._pruned)
        self._changes = [step for step in (*plan.writes, *plan.replacements) if self._is_change(step)]

    def is_paced(self, *, has_once_effect: bool) -> bool:
        """Whether it replaces or removes running pods. Before a Wait any change counts, as the rest is unknown."""
        if self._plan.request.options.is_partial and (self._changes or has_once_effect):
            return True
        return self._prunes_a_workload or any(map(_disturbs_pods, self._changes))

    def rest(self) -> Plan:
        """The owner stays on its old release as a whole. What the release does not change is still mended."""
        plan, pruned = self._plan, self._pruned
        as_it_is = {
            s.action.ref: plan.desired.readiness_of(s.live) if s.live else READY
            for s in self._changes
            if s.action.reason != "outdated"
        }
        return replace(
            plan,
            writes=tuple(step for step in plan.writes if step.action.ref not in as_it_is),
            deletions=tuple(step for step in plan.deletions if step.action.ref not in pruned),
            replacements=(),
            readiness={**plan.readiness, **as_it_is},
            leftovers=plan.leftovers._replace(staying={**plan.leftovers.staying, **pruned}, searched=None),
        )

    def first_held_stage(self) -> float:
        return min((step.wave[0] for step in self._changes), default=inf)

    def _is_change(self, step: Step) -> bool:
        """A missing child is created, unless it replaces one that runs pods, or needs the port of an old one."""
        if step.action.verb != "create" or step.intent is None:
            return _has_new_intent(step) and not _only_frees(step)
        if step.error or step.action.ref in self._seen:
            return False
        replaces_a_workload = step.intent.kind_info.is_workload and self._prunes_a_workload
        replaces_a_job = step.intent.kind_info.pod is not None and any(
            ref[:2] == step.action.ref[:2] for ref in self._pruned
        )
        return replaces_a_workload or replaces_a_job or _is_next_revision(step) or bool(step.displaces)


def adds_a_workload(plan: Plan) -> bool:
    return any(s.action.verb == "create" and s.intent and s.intent.kind_info.is_workload for s in plan.writes)


def may_bring_config(plan: Plan) -> bool:
    """Whether it creates a child for which another controller might make a Secret or a ConfigMap."""
    return any(step.action.verb == "create" and not is_config(step.resource) for step in plan.writes)


def is_first_install(plan: Plan) -> bool:
    are_all_new = len(plan.writes) == len(plan.desired.intents) and not plan.deletions
    may_adopt = plan.request.options.adopt and plan.request.options.is_partial  # what comes after the Wait
    return are_all_new and not may_adopt and all(step.action.verb == "create" for step in plan.writes)


def live_workloads(plan: Plan, earlier: Collection[ObjectRef]) -> tuple[ObjectRef, ...]:
    """The desired ones that exist, or did. If such a one is missing, it was lost, and replaces nothing."""
    intents, missing = plan.desired.intents, {s.action.ref for s in plan.writes if s.action.verb == "create"}
    present = {ref for ref, each in intents.items() if each.kind_info.pod is not None} - missing
    return tuple(present.union(ref for ref in earlier if ref in intents or plan.request.options.is_partial))


def _has_new_intent(step: Step) -> bool:
    """A write that takes back our fields or marks sends the whole intent, so it may carry the release too."""
    if step.action.reason in _CHANGES:
        return True
    if step.intent is None or step.live is None or not step.action.changes:
        return False
    stored = marks.annotation(step.live, marks.DIGEST_ANNOTATION)
    return step.action.reason == "ownership" and stored != step.intent.digest


def _only_frees(step: Step) -> bool:
    """Dropping an owner reference disturbs nothing, and the child is lost if the owner is deleted first."""
    changes = step.action.changes
    return bool(changes) and all(
        each.op == "remove" and each.path.startswith("metadata.ownerReferences") for each in changes
    )


def _is_next_revision(step: Step) -> bool:
    intent = step.intent
    number = intent.initial_marks.get(REVISION_NUMBER_ANNOTATION, "1") if intent else "1"
    return intent is not None and intent.kind_info.pod is not None and number != "1"


def _images(pod: Obj) -> set[tuple[str, str]]:
    containers = (*maps_in(dig(pod, "spec", "containers")), *maps_in(dig(pod, "spec", "initContainers")))
    return {(str(each.get("name")), str(each.get("image"))) for each in containers}


def _disturbs_pods(step: Step) -> bool:
    if step.action.rolls_pods:
        return True
    if step.intent is None or not step.intent.kind_info.is_workload:
        return False
    if step.live is None:
        return _is_next_revision(step)
    if step.action.ref[:2] == ("", "Pod"):  # the pod stays, but the kubelet restarts the container
        return not _images(step.intent.body) <= _images(step.live)
    before, after = (dig(each, "spec", "replicas") for each in (step.live, step.intent.body))
    return isinstance(before, int) and isinstance(after, int) and after < before
