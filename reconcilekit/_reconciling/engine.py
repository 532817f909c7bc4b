"""The parts of a Reconciler, wired together: one pass of planning, one pass of applying."""

import os
import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from reconcilekit._clients.api import Api
from reconcilekit._clients.cancellation import holding
from reconcilekit._clients.discovery import Discovery
from reconcilekit._objects.errors import ApiError, ApplyError, ReconcileKitError
from reconcilekit._objects.selectors import Selector
from reconcilekit._planning.kinds import Kinds
from reconcilekit._planning.plan import ActionPlan
from reconcilekit._planning.result import Outcome, Result, Waiting
from reconcilekit._reconciling.breaker import Breaker
from reconcilekit._reconciling.executor import Executor, Progress
from reconcilekit._reconciling.planner import Planner
from reconcilekit._reconciling.preparing import prepare
from reconcilekit._reconciling.pruning import Pruner
from reconcilekit._reconciling.quiet import QuietSets
from reconcilekit._reconciling.reader import Reader
from reconcilekit._reconciling.records import Records
from reconcilekit._reconciling.unstable import UnstableIntents
from reconcilekit._reconciling.verdicts import Verdicts
from reconcilekit._reconciling.work import Request, Work
from reconcilekit._reconciling.writer import Writer
from reconcilekit._telemetry import log
from reconcilekit._watching.cache import Cache
from reconcilekit._watching.subscription import Subscribers

_FAILURES_IN_MESSAGE = 50
_FIRST_CLEAN_UP = 256


class Engine:
    def __init__(
        self,
        api: Api,
        manager: str,
        kinds: Kinds,
        *,
        cache: bool,
        namespaces: Collection[str] | None,
        selector: Selector,
        width: int,
        breaker: bool,
    ) -> None:
        self.pid = os.getpid()
        self.api, self._kinds = api, kinds
        self.discovery = Discovery(api)
        self.subscribers = Subscribers()
        self.quiet = QuietSets()
        self.cache = Cache(
            api, manager, kinds, self.subscribers, enabled=cache, namespaces=namespaces, selector=selector
        )
        reader, writer, records, verdicts = (
            Reader(api, width),
            Writer(api),
            Records(api, self.cache),
            Verdicts(),
        )
        self._breaker, self._unstable = Breaker(enabled=breaker), UnstableIntents()
        self._planner = Planner(self.cache, reader, writer, verdicts, self._breaker, width)
        self._pruner = Pruner(self.cache, reader, records, self.discovery, kinds, width)
        self._executor = Executor(api, self.cache, writer, records, verdicts, self._breaker, kinds, width)
        self._turns: weakref.WeakValueDictionary[str, threading.Semaphore] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._next_clean_up = _FIRST_CLEAN_UP

    @contextmanager
    def turn_of(self, request: Request) -> Iterator[None]:
        """One pass at a time for each set, so that threads do not plan against each other's half-done work."""
        with self._lock:
            turn = self._turns.setdefault(request.set.id, threading.Semaphore())
        with holding(turn):
            yield

    def plan(self, objects: list[Any], request: Request) -> Work:
        work = prepare(objects, request, self._kinds, self.discovery)
        if request.owner_is_going and objects:
            # The garbage collector is deleting the children. Making them again would fight it for ever.
            warning = f"{request.set} is being deleted, so its children are left alone"
            return Work(request._replace(prune=False), {}, {}, {}, warnings=[warning], evidence=None)
        self._forget_vanished_sets()
        self.subscribers.track(request.set)
        self._planner.plan_writes(work)
        self._pruner.plan_deletions(work)
        return work

    def apply(self, work: Work, plan: ActionPlan, *, dry_run: bool, progress: Progress | None) -> Result:
        if not dry_run:
            self.subscribers.track(work.request.set)  # a plan may have been kept for long
            self._breaker.begin(work)
            work.warnings += self._unstable.warnings(work)
        outcomes = self._executor.run(work, dry_run=dry_run, progress=progress)
        if not dry_run:
            try:
                self._pruner.update_record(work, outcomes)
            except ReconcileKitError as error:  # no reason to lose the result: the next pass does it again
                log("warning", "record.failed", error=str(error))
                work.evidence = None
        if not dry_run and outcomes:  # a kind whose CRD was new could not be watched until now
            self.cache.current({(work.resources[ref], ref.namespace) for ref in work.definitions})
        result = result_of(work, plan, outcomes)
        for failure in result.failures:
            if (
                isinstance(failure.error, ApiError)
                and failure.error.status == 404
                and failure.action.ref in work.resources
            ):
                self.discovery.forget(work.resources[failure.action.ref])  # its CRD may be gone
        if result.failures:
            raise apply_error(result)
        return result

    def _forget_vanished_sets(self) -> None:
        """Owners come and go without a word to us. Look whenever the number of sets has doubled."""
        with self._lock:
            if self.subscribers.tracked >= self._next_clean_up:
                alive = self.cache.set_ids() | set(self._turns)
                for memory in (self.subscribers, self.quiet, self._pruner):
                    memory.retain(alive)
                self._next_clean_up = max(2 * self.subscribers.tracked, _FIRST_CLEAN_UP)

    def close(self) -> None:
        self.subscribers.close()
        self.cache.close()


def plan_of(work: Work) -> ActionPlan:
    return ActionPlan((step.action for step in (*work.writes, *work.deletions)), work.kept)


def result_of(work: Work, plan: ActionPlan, outcomes: tuple[Outcome, ...] = ()) -> Result:
    states = ((ref, work.readiness[ref]) for ref in work.intents)
    waiting = tuple(Waiting(ref, state.reason, state.failed) for ref, state in states if not state)
    return Result(plan, outcomes, waiting, tuple(work.warnings), work.needs_cleanup)


def apply_error(result: Result) -> ApplyError:
    failures = result.failures
    lines = [str(failure) for failure in failures[:_FAILURES_IN_MESSAGE]]
    if len(failures) > len(lines):
        lines.append(f"and {len(failures) - len(lines)} more: see result.failures")
    skipped = sum(outcome.status == "skipped" for outcome in result.outcomes)
    summary = f"{len(failures)} of {len(result.outcomes)} actions failed" + (
        f", {skipped} skipped" if skipped else ""
    )
    error = ApplyError("\n  ".join([f"{summary}:", *lines]), result)
    error.__cause__ = failures[0].error
    return error
