"""Asking the server what a plan cannot work out alone: whether a policy's path exists, and what an update would do."""

from dataclasses import dataclass, replace
from functools import partial

from reconcilekit._objects.errors import ApiError, RefusedError
from reconcilekit._objects.hiding import concealing
from reconcilekit._ownership.reply import confirmed, happened
from reconcilekit._plan.action import object_changes
from reconcilekit._plan.rollout import with_fate_of_pods
from reconcilekit._reconciler.applier import Applier, ImmutableError
from reconcilekit._reconciler.breaker import Breaker
from reconcilekit._reconciler.policy_paths import PolicyPaths
from reconcilekit._reconciler.steps import Plan, Step
from reconcilekit._reconciler.volumes import asks_for_more
from reconcilekit._waiting import map_parallel


@dataclass(frozen=True, slots=True)
class Checker:
    _applier: Applier
    _policy_paths: PolicyPaths
    _breaker: Breaker
    _width: int

    def check(self, plan: Plan) -> Plan:
        self._policy_paths.check(
            ((step.intent, step.live) for step in plan.writes), plan.desired.intents.values()
        )
        asked = [
            step
            for step in plan.writes
            if _needs_the_server(step) and not self._breaker.is_holding(step.action, step.intent)
        ]
        if not asked:
            return plan
        with concealing(plan.desired.secrets):
            answers = map_parallel(partial(self._sharpened, plan), asked, self._width)
        sharpened = {old.action.ref: new for old, (new, _) in zip(asked, answers, strict=True)}
        settled = {s.action.ref: s.live for s in asked if s.live and sharpened[s.action.ref] is None}
        states = {ref: plan.with_storage(ref, plan.desired.readiness_of(obj)) for ref, obj in settled.items()}
        plan = replace(
            plan,
            writes=tuple(filter(None, (sharpened.get(step.action.ref, step) for step in plan.writes))),
            readiness={**plan.readiness, **states},
            settled={**plan.settled, **settled},
            warnings=(*plan.warnings, *(warning for _, warning in answers if warning)),
        )
        if not plan.request.options.is_partial:
            return plan
        # Claims still grow, because a full disk may be the reason that the function waits.
        return plan.without_deletes("nothing is deleted while the function waits", but_growth=True)

    def _sharpened(self, plan: Plan, step: Step) -> tuple[Step | None, str]:
        """The step after a dry run, or None if there is nothing to do. With it comes a warning, or none."""
        intent, live, verdict = step.intent, step.live, step.verdict
        assert intent and live and verdict
        try:
            after = self._applier.preview(step, intent, live, verdict)
        except ImmutableError:
            if not plan.desired.rules.may_recreate(intent, live):
                why = f"{intent.ref} is not recreated: it is protected, kept, generated or an earlier owner's"
                return step, why if intent.policy.grow else ""
            body = self._applier.replacement_of(step.resource, intent, live)
            only_grows = body is not None and self._applier.only_grows(step.resource, live, body)
            if body is None or not (only_grows or intent.policy.recreate):
                return step, ""
            action = with_fate_of_pods(replace(step.action, verb="recreate"), live, body)
            return replace(step, action=action, only_grows=only_grows), ""
        except (ApiError, RefusedError):
            # We may lack permission to write. The plan can do without the dry run, and an apply reports the error.
            return step, ""
        edits = happened(live, after) if verdict.inexact else confirmed(verdict.edits, live, after)
        if verdict.doubtful and not edits:
            return None, ""
        changes = object_changes(edits, intent.ref.kind, verdict.reason)
        action = with_fate_of_pods(replace(step.action, changes=changes), live, after)
        return replace(step, action=action, verdict=replace(verdict, edits=edits)), ""


def _needs_the_server(step: Step) -> bool:
    verdict, intent = step.verdict, step.intent
    if step.error or not (verdict and intent):
        return False
    may_grow = intent.policy.grow and asks_for_more(step.live, intent.body)
    return verdict.doubtful or verdict.inexact or intent.policy.recreate or may_grow
