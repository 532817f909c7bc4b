"""One owner's part in a roll: its function must have seen the very pods of which a ready one is replaced.

A plan that could replace a ready pod leaves it, and notes the versions of the StatefulSets and their pods. The next
visit comes at once, and its function reads past the cache. If that visit's plan finds the same versions, then they
held before the call and after it.
"""

from collections.abc import Sequence
from dataclasses import replace

from reconcilekit._objects.paths import Obj
from reconcilekit._plan.effect import Effect
from reconcilekit._reconciler.pods import versions_of
from reconcilekit._reconciler.steps import Hold, Plan
from reconcilekit._waiting import backoff

FIRST_POLL, LONGEST_POLL = 1.0, 30.0
_AT_ONCE = 0.001
_TRIES_AT_ONCE = 3
_ASKING = Hold("deferred", "the function is called once more before a ready pod is replaced")


class Rolls:
    """A visit calls `begin`, and `gate` if it plans."""

    __slots__ = ("_before", "_seen", "_tries", "_turn", "_undrainable", "revisit")

    def __init__(self) -> None:
        self.revisit: float | None = None
        self._undrainable: list[Obj] = []  # the outdated pods, if the plan has no ready one to replace
        self._seen: object = None  # the versions that the last plan found
        self._before: object = None  # those from before this visit's call
        self._turn, self._tries = "", 0  # the UID of the pod that is next, and the plans that found it so

    def begin(self) -> bool:
        """Whether this visit may replace a ready pod, so that its function must not read from the cache."""
        self._before, self._seen, self.revisit = self._seen, None, None
        self._undrainable = []
        return self._before is not None

    def gate(self, plan: Plan) -> Plan:
        has_turn = any(each.evicts for each in plan.replacements)
        self._undrainable = [] if has_turn else [pod for pods in plan.pods.values() for pod in pods.outdated]
        if plan.replacements and not has_turn:  # the cache may go on showing the broken pods that now go
            self._seen = versions_of(plan.pods)
        step = next((each for each in plan.replacements if each.evicts and not each.hold), None)
        if step is None:
            self._turn = ""
            return plan
        uid, self._seen = step.pods[0]["metadata"]["uid"], versions_of(plan.pods)
        self._turn, self._tries = uid, self._tries + 1 if uid == self._turn else 0
        # No watch tells when a disruption budget has room, or when pods that keep changing have come to rest.
        self.revisit = backoff(max(self._tries - _TRIES_AT_ONCE, 0), FIRST_POLL, LONGEST_POLL)
        if self._seen == self._before:
            return plan
        if self._tries < _TRIES_AT_ONCE or self._before is None:
            self.revisit = _AT_ONCE
        return replace(plan, replacements=(replace(step, hold=_ASKING),))

    def in_turn(self, due: list[Effect]) -> list[Effect]:
        """A drain takes a pod out of service, so it waits as the eviction does. Later stages still wait for it."""
        rest = without_drains(due, self._undrainable)
        return rest if rest and rest[0].stage == due[0].stage else []


def without_drains(effects: list[Effect], pods: Sequence[Obj]) -> list[Effect]:
    return [each for each in effects if not any(pod["metadata"]["uid"] in (each.once or "") for pod in pods)]


def with_drains_in_time(effects: list[Effect], plan: Plan) -> list[Effect]:
    """An effect with an outdated pod's UID in its `once` is for that pod, so it cannot wait for the roll to end."""
    stages = {
        pod["metadata"]["uid"]: plan.desired.intents[ref].policy.stage
        for ref, pods in plan.pods.items()
        for pod in pods.outdated
    }

    def in_time(effect: Effect) -> Effect:
        stage = min([effect.stage, *(stage for uid, stage in stages.items() if uid in (effect.once or ""))])
        return Effect(effect.description, effect.run, once=effect.once, stage=stage)

    return sorted(map(in_time, effects), key=lambda each: each.stage) if stages else effects
