"""The loop behind the Controller and the kopf decorator: owners in, visits out."""

import contextvars
import random
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

import orjson

from reconcilekit._clients.cancellation import cancellation
from reconcilekit._objects.identity import ObjectRef, group_of, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import canonical
from reconcilekit._planning.result import Result
from reconcilekit._reconciling.operating.conditions import result_in
from reconcilekit._reconciling.operating.options import Settings
from reconcilekit._reconciling.operating.owner import OwnerGoneError, input_digest, version_of
from reconcilekit._reconciling.operating.queue import WorkQueue, backoff
from reconcilekit._reconciling.operating.visit import Children, Notes, Visitor
from reconcilekit._reconciling.reconciler import Reconciler
from reconcilekit._telemetry import bound, log, measure

FIRST_RETRY, LONGEST_RETRY = 0.5, 300.0
FIRST_POLL, LONGEST_POLL = 1.0, 30.0


@dataclass(slots=True)
class _Tracked:
    uid: str
    body: bytes = b""
    version: int = 0
    input: bytes = b""
    visited_version: int = 0  # the newest that we have visited, or written ourselves
    is_visited: bool = False  # at this moment
    verify: bool = False
    failures: int = 0
    polls: int = 0
    rewrites: int = 0  # visits in a row that had to write to the owner
    notes: Notes = field(default_factory=Notes)
    cancelled: threading.Event = field(default_factory=threading.Event)


class Loop:
    """Whoever watches the owners calls `offer` and `forget`. Neither blocks."""

    def __init__(
        self, reconciler: Reconciler, api_version: str, kind: str, children: Children, settings: Settings
    ) -> None:
        self._reconciler, self._settings = reconciler, settings
        self.group, self.kind = group_of(api_version), kind
        self._visitor = Visitor(reconciler, children, settings)
        self._queue: WorkQueue[ObjectRef] = WorkQueue(kind)
        self._lock = threading.RLock()
        self._tracked: dict[ObjectRef, _Tracked] = {}
        self._threads: list[threading.Thread] = []
        self._stopped = False

    def start(self, on_closed: Callable[[], None] = lambda: None) -> None:
        """`on_closed` is called if the Reconciler is closed under the loop."""
        self._notices, self._on_closed = self._reconciler.subscribe(), on_closed
        for job in (self._listen, *[self._work] * self._settings.workers):
            name = f"reconcilekit-controller-{self.kind}"
            thread = threading.Thread(
                target=contextvars.copy_context().run, args=[job], name=name, daemon=True
            )
            thread.start()
            self._threads.append(thread)
        log("info", "controller.started", kind=self.kind, workers=self._settings.workers)

    def stop(self) -> None:
        """Visits end before their next request."""
        with self._lock:
            was_stopped, self._stopped = self._stopped, True
            self.forget_all()
        self._queue.close()
        if self._threads and not was_stopped:
            self._notices.close()
            log("info", "controller.stopped", kind=self.kind)

    def join(self) -> None:
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()

    def offer(self, owner: Obj) -> None:
        metadata = {key: value for key, value in owner["metadata"].items() if key != "managedFields"}
        owner = owner | {"metadata": metadata}
        ref, stated, body = ref_of(owner), input_digest(owner), canonical(owner)
        with self._lock:
            if self._stopped:
                return
            if ref in self._tracked and self._tracked[ref].uid != metadata["uid"]:
                self.forget(ref)
            if ref not in self._tracked:
                self._tracked[ref] = _Tracked(metadata["uid"])
                measure("controller_owners", +1, kind=self.kind)
            tracked = self._tracked[ref]
            tracked.body, tracked.version = body, version_of(owner)
            if metadata.get("deletionTimestamp") and "orphan" in (metadata.get("finalizers") or ()):
                tracked.notes.orphaning = True
            if tracked.input != stated:
                tracked.input, tracked.failures, tracked.polls, tracked.rewrites = stated, 0, 0, 0
                self._queue.add(ref)
            elif not tracked.is_visited:  # otherwise we cannot yet tell whether this is our own write
                self._follow_others(ref, tracked)

    def forget(self, ref: ObjectRef, uid: str | None = None) -> None:
        with self._lock:
            if (tracked := self._tracked.get(ref)) is not None and uid in (None, tracked.uid):
                del self._tracked[ref]
                tracked.cancelled.set()
                self._queue.discard(ref)
                self._visitor.status._forget(tracked.uid)
                measure("controller_owners", -1, kind=self.kind)

    def forget_all(self) -> None:
        with self._lock:
            for ref in list(self._tracked):
                self.forget(ref)

    def enqueue(self, ref: ObjectRef, *, verify: bool = False) -> bool:
        with self._lock:
            if (tracked := self._tracked.get(ref)) is not None:
                tracked.verify |= verify
                self._queue.add(ref)
        return tracked is not None

    def _follow_others(self, ref: ObjectRef, tracked: _Tracked) -> None:
        """Someone changed the status or the finalizers. That cuts no back-off short, and a fight slows down."""
        if tracked.version > tracked.visited_version and not tracked.failures:
            self._queue.add(ref, backoff(tracked.rewrites, 0.05, LONGEST_RETRY))

    def _listen(self) -> None:
        for notice in self._notices:
            if notice.owner is not None:
                # A child may have vanished because its owner did, which our copy need not show yet.
                self.enqueue(notice.owner, verify=notice.drifted)
        if not self._stopped:
            self.stop()
            self._on_closed()

    def _work(self) -> None:
        while (ref := self._queue.take()) is not None:
            try:
                with bound(set=str(ref)):
                    self._visit(ref)
            finally:
                self._queue.done(ref)

    def _visit(self, ref: ObjectRef) -> None:
        with self._lock:
            if (tracked := self._tracked.get(ref)) is None:
                return
            body, verify, written = tracked.body, tracked.verify, tracked.notes.written_version
            tracked.visited_version, tracked.is_visited, tracked.verify = tracked.version, True, False
        cancellation.set(tracked.cancelled)
        try:
            outcome = self._visitor.visit(orjson.loads(body), tracked.notes, verify=verify)
        except OwnerGoneError:
            self.forget(ref, tracked.uid)
            return
        except BaseException as error:  # such as a sys.exit() in the function, which must not cost a worker
            if not isinstance(error, CancelledError):
                log("error", "reconcile.failed", error=type(error).__name__)
            outcome = RuntimeError()
        with self._lock:
            if tracked.cancelled.is_set():
                self._visitor.status._forget(tracked.uid)
                return
            tracked.is_visited = False
            tracked.verify |= verify and isinstance(outcome, Exception) and result_in(outcome) is None
            tracked.rewrites = tracked.rewrites + 1 if tracked.notes.written_version != written else 0
            tracked.visited_version = max(tracked.visited_version, tracked.notes.written_version)
            self._queue.add(ref, self._next_visit(tracked, outcome))
            self._follow_others(ref, tracked)

    def _next_visit(self, tracked: _Tracked, outcome: Result | Exception) -> float:
        resync = self._settings.resync * random.uniform(0.9, 1)
        if isinstance(outcome, Exception):
            measure("controller_visits", kind=self.kind, result="failed")
            tracked.failures += 1
            result = result_in(outcome)
            errors = [failure.error for failure in result.failures] if result else [outcome]
            usual = backoff(tracked.failures - 1, FIRST_RETRY, LONGEST_RETRY)
            return min(max(getattr(error, "retry_after", 0) or usual, FIRST_RETRY / 2) for error in errors)
        measure("controller_visits", kind=self.kind, result="ready" if outcome.ready else "waiting")
        tracked.failures = 0
        if outcome.ready or outcome.changed:
            tracked.polls = 0
        if outcome.ready:
            return resync
        # Notices tell of readiness sooner, but only for the kinds that are cached.
        tracked.polls += 1
        return min(backoff(tracked.polls - 1, FIRST_POLL, LONGEST_POLL), resync)
