"""The parts of a Reconciler, and one call of `reconcile`: plan and apply, as often as it takes."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.refusals import Refusals
from reconcilekit._kinds.table import Kinds
from reconcilekit._plan.plan import Result
from reconcilekit._reconciler.applier import Applier
from reconcilekit._reconciler.breaker import Breaker
from reconcilekit._reconciler.check import Checker
from reconcilekit._reconciler.claims import Claims
from reconcilekit._reconciler.decide import decide
from reconcilekit._reconciler.execute import Progress, execute
from reconcilekit._reconciler.gate import Gate
from reconcilekit._reconciler.intents import DesiredSet, IntentReader, refuse_emptying
from reconcilekit._reconciler.membership import Membership
from reconcilekit._reconciler.memory import Memory
from reconcilekit._reconciler.observe import Observer
from reconcilekit._reconciler.policy_paths import PolicyPaths
from reconcilekit._reconciler.reader import Reader
from reconcilekit._reconciler.records import Records
from reconcilekit._reconciler.replacements import with_replacements
from reconcilekit._reconciler.request import DueEffect, Options, Request, Trigger, identify
from reconcilekit._reconciler.results import PLANS_AT_MOST, Executed, not_ready
from reconcilekit._reconciler.service_selectors import with_dropped_pods
from reconcilekit._reconciler.steps import Plan
from reconcilekit._reconciler.waits import with_effect
from reconcilekit._reconciler.writers import LiveWriter, Tools, Writer
from reconcilekit._telemetry import bound, measure
from reconcilekit._waiting import backoff, holding, pause
from reconcilekit._watch.cache import Cache
from reconcilekit._watch.informers import CacheLimits
from reconcilekit._watch.subscription import Subscribers


class Engine:
    def __init__(
        self,
        api: Api,
        manager: str,
        kinds: Kinds,
        cached: CacheLimits,
        width: int,
        breaker: bool,
        *,
        discovery: Discovery | None = None,
    ) -> None:
        self.pid = os.getpid()
        self.api, self.manager, self.kinds = api, manager, kinds
        self.discovery = discovery = discovery or Discovery(api)
        self.refusals = Refusals()
        self._memory = memory = Memory()
        self.subscribers = Subscribers(memory.set_with_id)
        self.cache = cache = Cache(api, manager, kinds, self.subscribers, cached)
        self.breaker = Breaker(enabled=breaker)
        self.gate, reader = Gate(api, discovery), Reader(api, width)
        self.records = records = Records(api, cache, self.gate, self.breaker)
        applier = Applier(api, self.gate)
        membership = Membership(cache, reader, records, Claims(api, discovery), discovery, memory, width)
        self._intents = IntentReader(kinds, discovery)
        self._checker = Checker(applier, PolicyPaths(api), self.breaker, width)
        self.observe = Observer(api, cache, reader, records, membership, self.gate, memory).observe
        self.tools = Tools(
            api, discovery, cache, applier, self.gate, records, membership, memory, self.breaker, width
        )

    def request(
        self, owner: Any, options: Options, name: str | None = None, namespace: str | None = None
    ) -> Request:
        return identify(self.manager, owner, name, namespace, self.api.credentials.namespace, options)

    # The steps of a pass, beside `observe`, `decide` and `execute`

    @contextmanager
    def locked(self, request: Request) -> Iterator[None]:
        """One pass at a time for each set, so that threads do not plan against each other's half-done work."""
        with bound(set=str(request.set)), holding(self._memory.of(request.set).lock):
            yield

    def recall(self, objects: list[Any], request: Request, key: object = None) -> Executed | None:
        """What the last pass gave, if it changed nothing, and neither its input nor the cluster has changed since."""
        return self._memory.of(request.set).recall((request, key), objects)

    def desire(self, objects: list[Any], request: Request) -> DesiredSet:
        self._memory.forget_vanished(self.cache.set_ids)
        return self._intents.read(objects, request)

    def check(self, plan: Plan) -> Plan:
        if plan.request.options.has_only_effects and plan.deletions:
            refuse_emptying(plan.request)
        plan = self._checker.check(with_dropped_pods(plan, self.api, self.refusals))
        for ref, live in plan.settled.items():  # so that the next pass need not read them
            store = self.cache.running((plan.desired.resources[ref], ref.namespace))
            self._memory.note_settled(plan.desired.intents[ref], live, store)
        return with_replacements(plan)

    def remember(
        self, objects: list[Any], request: Request, plan: Plan, executed: Executed, key: object = None
    ) -> None:
        """`key` stands for all else that the caller did to the plan."""
        self._memory.of(request.set).remember((request, key), objects, plan.proof, executed)

    # Whole calls

    def plan(self, objects: list[Any], request: Request) -> Plan:
        options = request.options
        # A finalizer's handler may ask for no children, and means the same as `delete`.
        if request.owner_is_going and options.prune and not objects:
            request = replace(request, options=options._replace(deletes_set=True))
        desired = self.desire(objects, request)
        return self.check(decide(desired, self.observe(desired, may_assume_new=False)))

    def reconcile(
        self,
        objects: list[Any],
        request: Request,
        writer: type[Writer] = LiveWriter,
        *,
        wait: float | None = None,
        progress: Progress | None = None,
        on_wait: Callable[[Result], None] | None = None,
    ) -> Result:
        """`wait` is how many seconds to go on until the set is ready."""
        began, polls, so_far, result = time.monotonic(), 0, None, None
        try:
            while True:
                known = self.recall(objects, request)
                if known and not (known.result.outcomes and (progress or not writer.is_real)):
                    so_far, polls = known.after(so_far), 0
                else:
                    so_far, polls = self.passes(objects, request, writer, progress).after(so_far), polls + 1
                latest = so_far.result_or_raise()
                if wait is None or latest.ready or not writer.is_real:
                    return (result := latest)
                if any(waiting.failed for waiting in latest.waiting):
                    raise not_ready(latest, f"{request.set} will not become ready")
                if (remaining := began + wait - time.monotonic()) <= 0:
                    raise not_ready(latest, f"{request.set} is not ready after {wait:g} s")
                if on_wait:
                    on_wait(latest)
                pause(min(backoff(polls, 0.05, 2, factor=1.5), remaining))
        finally:
            measure_reconcile(began, result)

    def passes(
        self,
        objects: list[Any],
        request: Request,
        writer: type[Writer] = LiveWriter,
        progress: Progress | None = None,
        *,
        trigger: Trigger | None = None,
        effect: DueEffect | None = None,
    ) -> Executed:
        """Plan and apply, and again if the plan went stale."""
        so_far = None
        for _ in range(PLANS_AT_MOST):
            with self.locked(request):
                plan = with_effect(self.plan(objects, request), effect)
                executed = execute(
                    plan, writer(self.tools, plan, trigger or Trigger(request.generation)), progress
                )
                self.remember(objects, request, plan, executed, effect)
            if not (so_far := executed.after(so_far)).is_stale:
                break
        assert so_far is not None
        return so_far

    def close(self) -> None:
        self.subscribers.close()
        self.cache.close()


def measure_reconcile(began: float, result: Result | None) -> None:
    outcome = "failed" if result is None else "changed" if result.outcomes else "settled"
    measure("reconcile_seconds", time.monotonic() - began, result=outcome)
