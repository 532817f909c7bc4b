"""The loop behind the Controller and the kopf decorator: owners in, visits out."""

import random
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf

from reconcilekit._api.client import requeueing
from reconcilekit._controller.bookkeeping import is_bookkeeping
from reconcilekit._controller.conditions import AssessedError, result_in
from reconcilekit._controller.functions import Functions, contained, is_timed, retry_after
from reconcilekit._controller.owner import OwnerGoneError
from reconcilekit._controller.queue import Urgency, WorkQueue
from reconcilekit._controller.reads import Reads
from reconcilekit._controller.report import Visited
from reconcilekit._controller.served import Served
from reconcilekit._controller.visit import visit
from reconcilekit._controller.visit_writer import LiveVisitWriter
from reconcilekit._objects.errors import ClosedError, ReconcileKitError, RunawayError
from reconcilekit._objects.identity import ObjectRef, group_of, is_going, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.text import inert
from reconcilekit._objects.versions import Version
from reconcilekit._plan.plan import Result
from reconcilekit._reconciler.origins import new_origin, origin_of_change
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._rollout.pacer import Pacer
from reconcilekit._telemetry import bound, log, measure
from reconcilekit._waiting import among_workers, backoff, cancellation, start_thread

FIRST_RETRY, LONGEST_RETRY = 0.5, 300.0
FIRST_POLL, LONGEST_POLL = 1.0, 30.0
LONGEST_RETRY_AFTER = 3600.0
_JITTER = (0.8, 1.0)
HUNG_AFTER = 10.0  # a function that has run for this long is logged, and another worker is started
SLOW_AFTER = 3.0  # a visit that waits for the server at this age hands its place to another worker
_SLOW_VISITS_AT_MOST = 32  # beside the workers. More would only add load to a server that is slow for all
_BURST_SECONDS = 0.05
SHUTDOWN_SECONDS = 10.0  # how long visits have to end; Python cannot end a thread


@dataclass(slots=True)
class _Tracked:
    served: Served
    writer: LiveVisitWriter
    input: bytes = b""  # of the newest copy for which a visit has been queued
    seen: tuple[Version, tuple[str, ...]] = (0, ())  # the version and others' finalizers at the last visit
    visited_since: float | None = None  # while a visit is under way
    has_cause: bool = False  # the next visit answers a change or a hold, and does not come by the clock
    has_echo: bool = False  # the present visit has changed something that its function reads
    has_hung: bool = False  # in this visit, and that has been reported
    has_timed_out: bool = False  # likewise
    failures: int = 0
    polls: int = 0
    rewrites: int = 0  # visits in a row that had to write to the owner
    cancelled: threading.Event = field(default_factory=threading.Event)


class Loop:
    """Whoever watches the owners calls `offer` and `forget`. Neither blocks."""

    def __init__(self, reconciler: Reconciler, api_version: str, kind: str, functions: Functions) -> None:
        self._reconciler, self._functions, self._settings = reconciler, functions, functions.settings
        self.group, self.kind = group_of(api_version), kind
        self._queue: WorkQueue[ObjectRef] = WorkQueue(kind)
        self._pacer = Pacer(functions.settings.rollout, kind)
        self._lock = threading.RLock()
        self._tracked: dict[ObjectRef, _Tracked] = {}
        self._threads: set[threading.Thread] = set()  # without those that were given up as hung
        self._visits: dict[threading.Thread, tuple[ObjectRef, _Tracked]] = {}
        self._started = self._is_leading = self._stopped = False
        self._shutdown_deadline = 0.0

    def start(
        self,
        has_listed: Callable[[], bool],
        on_closed: Callable[[], None] = lambda: None,
        is_behind: Callable[[], bool] = lambda: False,
    ) -> None:
        """Take owners in. None is visited before `lead`.

        `on_closed` is called if the Reconciler is closed under us. `is_behind` says whether the watch of the owners
        has failed and has yet to catch up. Meanwhile each visit first reads its owner. `has_listed` says whether
        every owner has been offered.
        """
        self._has_listed, self._is_behind = has_listed, is_behind
        engine = engine_of(self._reconciler)
        self._notices, self._on_closed = engine.subscribers.subscribe(), on_closed
        self._reads = Reads(engine, self._wake)
        self._started = True
        self._spawn(self._listen)

    def lead(self) -> None:
        self._is_leading = True
        for _ in range(self._settings.workers):
            self._spawn(self._work)
        log("info", "controller.started", kind=self.kind, workers=self._settings.workers)

    def refresh(self) -> None:
        """Trust no cache until it has listed again: another process has led, and our watches may be behind."""
        engine_of(self._reconciler).cache.refresh()
        self._reads.refresh()

    def drain(self) -> None:
        """Let the visits under way end, and begin no other."""
        self._queue.close()

    @property
    def is_idle(self) -> bool:
        return not self._visits

    def stop(self) -> None:
        """Visits end before their next request."""
        with self._lock:
            was_stopped, self._stopped = self._stopped, True
            self._shutdown_deadline = self._shutdown_deadline or time.monotonic() + SHUTDOWN_SECONDS
            for tracked in self._tracked.values():
                tracked.cancelled.set()
                tracked.served.caller.interrupt()
        self._queue.close()
        if self._started and not was_stopped:
            self._notices.close()  # its listener then lets go of the rest, which takes locks that a signal may not
            log("info", "controller.stopped", kind=self.kind)

    def join(self) -> None:
        """After `stop`. The threads are daemons, so one that is left behind does not hold up the process."""
        with self._lock:
            slow = {thread for thread, (_, each) in self._visits.items() if each.served.caller.since is None}
            threads = self._threads | slow
        if threading.current_thread() in threads:
            return
        for thread in threads:
            thread.join(max(self._shutdown_deadline - time.monotonic(), 0))
        with self._lock:
            left = [ref for ref, _ in self._visits.values()]
        for ref in left:
            log("warning", "visit.abandoned", set=str(ref))

    def offer(self, owner: Obj, *, is_listed: bool) -> None:
        """`is_listed` says that it comes from a list, such as the first, and not from an event."""
        if is_bookkeeping(owner):
            return
        ref = ref_of(owner)
        with self._lock:
            if self._stopped:
                return
            if ref in self._tracked and self._tracked[ref].served.client.uid != owner["metadata"]["uid"]:
                self.forget(ref)
            if (tracked := self._tracked.get(ref)) is None:
                served = Served(self._reconciler, owner, self._functions, self._reads, self._pacer)
                writer = LiveVisitWriter(served)
                self._tracked[ref] = _Tracked(served, writer, served.client.copy.input, has_cause=True)
                self._pacer.add(ref)
                self._queue.add(ref, 0, _first_urgency(owner, is_listed))
                measure("controller_owners", +1, kind=self.kind)
            elif (copy := tracked.served.client.copy).offer(owner, is_listed=is_listed):
                if not self._is_leading and _is_reported(owner) and copy.input == tracked.input:
                    self._queue.discard(ref)  # the leader has served the last edit
                    self._queue.add(ref)
                else:
                    self._follow_the_owner(ref, tracked)

    def forget(self, ref: ObjectRef, uid: str | None = None) -> None:
        with self._lock:
            if (tracked := self._tracked.get(ref)) is not None and uid in (None, tracked.served.client.uid):
                del self._tracked[ref]
                tracked.cancelled.set()
                tracked.served.close()
                self._pacer.update(ref, None)
                self._queue.discard(ref)
                measure("controller_owners", -1, kind=self.kind)

    def forget_all(self) -> None:
        with self._lock:
            self._pacer.know_every_owner(is_known=False)
            for ref in list(self._tracked):
                self.forget(ref)

    def enqueue(self, ref: ObjectRef, *, origin: int = 0) -> bool:
        """Without an `origin`, the reason for the visit lies outside all that we write."""
        with self._lock:
            if (tracked := self._tracked.get(ref)) is not None:
                tracked.has_cause = True
                tracked.served.causes.note_prompt(origin or new_origin())
                self._queue.add(ref, 0, Urgency.DRIFTED)
        return tracked is not None

    def _wake(self, origins: Mapping[ObjectRef, int]) -> None:
        """Something that these owners' functions read has changed.

        An echo of a visit that failed, such as its report in the status, does not cut the back-off short.
        """
        with self._lock:
            for ref, origin in origins.items():
                if (tracked := self._tracked.get(ref)) is None:
                    continue
                is_echo = origin == tracked.served.causes.origin
                if is_echo and tracked.visited_since is not None:
                    tracked.has_echo = True
                elif not (is_echo and tracked.failures):
                    self._follow_reads(ref, tracked)

    def _follow_reads(self, ref: ObjectRef, tracked: _Tracked) -> None:
        """A burst of changes is one visit."""
        tracked.has_cause = True
        self._queue.add(ref, _BURST_SECONDS, Urgency.DRIFTED)

    def _follow_the_owner(self, ref: ObjectRef, tracked: _Tracked) -> None:
        """An edit is served at once. A change to the status or the finalizers cuts no back-off short."""
        copy, (version, finalizers) = tracked.served.client.copy, tracked.seen
        if copy.input != tracked.input:
            tracked.input, tracked.failures, tracked.polls, tracked.rewrites = copy.input, 0, 0, 0
            tracked.has_cause = True
            self._queue.add(ref, 0, Urgency.EDITED)
            return
        is_news = (
            copy.is_doubted or copy.version not in (version, copy.written) or copy.finalizers != finalizers
        )
        # During a visit, we cannot yet tell whether it is our own write.
        if is_news and tracked.visited_since is None and not tracked.failures:
            self._queue.add(ref, backoff(tracked.rewrites, 0.05, LONGEST_RETRY, jitter=_JITTER))

    def _follow_the_rollout(self) -> None:
        with self._lock:  # or it could undo a `forget_all` that came in between
            self._pacer.know_every_owner(is_known=self._has_listed())
        for ref in self._pacer.take_due():
            self.enqueue(ref)

    def _spawn(self, job: Callable[[], None]) -> None:
        with self._lock:  # a worker takes it to see whether it is among `_threads`
            self._threads.add(start_thread(job, f"reconcilekit-controller-{self.kind}"))

    def _listen(self) -> None:
        while not self._notices.closed:
            notice = self._notices.get(timeout=min(HUNG_AFTER, self._settings.timeout or HUNG_AFTER) / 10)
            if notice is not None and notice.owner is not None:
                origin = max((origin_of_change(each, time.monotonic()) for each in notice.objects), default=0)
                self.enqueue(notice.owner, origin=origin)
            self._follow_the_rollout()
            with suppress(RuntimeError):  # no thread can be started now, so try again later
                self._replace_hung_workers()
        was_stopped = self._stopped
        self.stop()
        self.forget_all()
        self._reads.close()
        if not was_stopped:
            self._on_closed()

    def _replace_hung_workers(self) -> None:
        """A worker that hangs or is slow keeps its owner, and ends with that visit. A new one serves the others."""
        with self._lock:
            now = time.monotonic()
            for thread, (ref, tracked) in list(self._visits.items()):
                caller, is_worker = tracked.served.caller, thread in self._threads
                if (since := caller.since) is None:
                    is_slow = now - (tracked.visited_since or now) > SLOW_AFTER
                    has_room = len(self._visits.keys() - self._threads) < _SLOW_VISITS_AT_MOST
                    if is_worker and is_slow and has_room:
                        self._spawn(self._work)
                        self._threads.discard(thread)
                elif not tracked.has_timed_out:
                    has_timed_out = caller.overrun() is not None
                    if has_timed_out or (not tracked.has_hung and now - since > HUNG_AFTER):
                        self._spawn(partial(self._take_over, thread, ref, tracked, is_worker))
                        self._threads.discard(thread)
                        tracked.has_hung, tracked.has_timed_out = True, has_timed_out

    def _take_over(self, hung: threading.Thread, ref: ObjectRef, tracked: _Tracked, is_worker: bool) -> None:
        requeueing.set(True)
        cancellation.set(tracked.cancelled)
        caller = tracked.served.caller
        with bound(set=str(ref)), suppress(Exception):  # the owner is gone, or we are stopping
            frame = sys._current_frames().get(hung.ident or 0)
            stack = inert("".join(traceback.format_stack(frame))[-4000:]) if frame else ""
            overrun = caller.overrun()
            seconds = self._settings.timeout if overrun else HUNG_AFTER
            log("warning", "function.hung", seconds=seconds, stack=stack)
            self._pacer.stop_waiting_for(ref)
            if overrun:
                caller.interrupt()
            tracked.writer.reporting.overdue(overrun)
            if caller.since is None and not overrun:  # it returned meanwhile, and our report may be the later
                self.enqueue(ref)
        if is_worker:
            self._work()
        with self._lock:
            self._threads.discard(threading.current_thread())

    def _work(self) -> None:
        requeueing.set(True)
        among_workers.set(True)
        while self._is_wanted() and (ref := self._queue.take()) is not None:
            try:
                with bound(set=str(ref)):
                    self._visit(ref)
            except BaseException as error:  # a fault of ours, or of a log handler, must not cost a worker
                self._queue.add(ref, LONGEST_POLL)
                with suppress(Exception):
                    contained("visit.failed", error)
            finally:
                with self._lock:
                    self._visits.pop(threading.current_thread(), None)
                self._queue.done(ref)
            self._follow_the_rollout()

    def _is_wanted(self) -> bool:
        with self._lock:
            return threading.current_thread() in self._threads

    def _visit(self, ref: ObjectRef) -> None:
        with self._lock:
            if (tracked := self._tracked.get(ref)) is None:
                return
            copy = tracked.served.client.copy
            copy.is_doubted |= self._is_behind()
            written = copy.written
            tracked.seen, tracked.visited_since = (copy.version, copy.finalizers), time.monotonic()
            if not tracked.has_cause:
                tracked.served.causes.note_prompt(new_origin())
            tracked.has_cause = tracked.has_echo = tracked.has_hung = tracked.has_timed_out = False
            self._visits[threading.current_thread()] = ref, tracked
        cancellation.set(tracked.cancelled)
        try:
            visited = visit(tracked.served, tracked.writer)
        except (CancelledError, OwnerGoneError) as error:
            visited = Visited(error)
        except ReconcileKitError as error:  # the owner could not be read
            visited = Visited(contained("reconcile.failed", error))
        outcome = visited.outcome
        is_watched = (
            visited.are_reads_watched
            and isinstance(outcome, Result)
            and self._notices_will_tell(ref, outcome)
        )
        with self._lock:
            if tracked.cancelled.is_set():
                tracked.served.close()  # again, for what this visit has read
                return
            tracked.visited_since = None
            tracked.rewrites = tracked.rewrites + 1 if copy.written != written else 0
            self._queue.add(ref, self._next_visit(tracked, visited, is_watched))
            # The visit may have read an edit before the watch showed it.
            if copy.input == tracked.served.input:
                tracked.input = copy.input
            self._follow_the_owner(ref, tracked)
            if tracked.has_echo and not tracked.failures:
                self._follow_reads(ref, tracked)
            # The end of the breaker's hold brings no news. If it counted as such, the loop would start afresh.
            tracked.has_cause |= any(isinstance(error, RunawayError) for error in _errors_in(outcome))

    def _notices_will_tell(self, ref: ObjectRef, result: Result) -> bool:
        """Whether all that the set waits for is its owner, or objects that the cache watches."""
        undone = {item.action.ref: item.status for item in result.outcomes if item.status != "done"}
        awaited = [item.ref for item in result.waiting if item.ref not in undone]
        if not awaited or "skipped" in undone.values():
            return False
        with suppress(ClosedError):
            return all(each == ref or engine_of(self._reconciler).cache.watches(each) for each in awaited)
        return False

    def _next_visit(self, tracked: _Tracked, visited: Visited, is_watched: bool) -> float:
        outcome, asked = visited.outcome, visited.revisit or inf
        resync = min(self._settings.resync * random.uniform(0.9, 1), asked)
        if isinstance(outcome, Exception):
            if not isinstance(outcome, OwnerGoneError):
                measure("controller_visits", kind=self.kind, result="failed")
            tracked.failures += 1
            return _retry_delay(outcome, tracked.failures, asked)
        measure("controller_visits", kind=self.kind, result="ready" if outcome.ready else "waiting")
        tracked.failures = 0
        if outcome.ready or outcome.changed:
            tracked.polls = 0
        if outcome.ready or is_watched:
            return resync
        tracked.polls += 1
        return min(backoff(tracked.polls - 1, FIRST_POLL, LONGEST_POLL, jitter=_JITTER), resync)


def _first_urgency(owner: Obj, is_listed: bool) -> Urgency:
    """An owner goes sooner if its generation has had no report, and sooner if an event has brought it."""
    if _is_reported(owner):
        return Urgency.ROUTINE if is_listed else Urgency.DRIFTED
    return Urgency.DRIFTED if is_listed else Urgency.EDITED


def _is_reported(owner: Obj) -> bool:
    observed = dig(owner, "status", "observedGeneration")
    return observed == owner["metadata"].get("generation") and not is_going(owner)


def _errors_in(outcome: Result | Exception) -> list[Exception | None]:
    if not isinstance(outcome, Exception):
        return []
    result = result_in(outcome)
    return [failure.error for failure in result.failures] if result and result.failures else [outcome]


def _retry_delay(outcome: Exception, failures: int, asked: float = inf) -> float:
    """Back off, or come back when a hold ends. A Retry-After only ever makes the wait longer.

    A child that fails does not delay the revisit that the function `asked` for.
    """
    errors = _errors_in(outcome)
    usual = backoff(failures - 1, FIRST_RETRY, LONGEST_RETRY, jitter=_JITTER)
    soonest = min((is_timed(error) and retry_after(error)) or usual for error in errors)
    soonest = soonest if isinstance(outcome, AssessedError) else min(soonest, asked)
    floor = max((retry_after(error) for error in errors if not is_timed(error)), default=0)
    return max(soonest, min(floor, LONGEST_RETRY_AFTER), FIRST_RETRY / 2)
