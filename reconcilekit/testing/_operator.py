"""The real loop, for one owner of a test. It tells of each visit, and can be stopped at any write."""

import queue
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import NamedTuple

from reconcilekit._controller.controller import Runtime, lead
from reconcilekit._controller.functions import Functions
from reconcilekit._controller.loop import Loop, _Tracked
from reconcilekit._controller.report import Visited
from reconcilekit._http.guards import Guard, guarding, is_asked_again
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._plan.plan import Result
from reconcilekit._reconciler.reconciler import Reconciler

RUN = "RUN"  # the method with which a guard is asked about an effect
LONG_PATIENCE = 30.0


class StepFailed(Exception):
    """With why, but not yet where."""


class Visit(NamedTuple):
    input: bytes  # the digest of the owner that it began with
    outcome: Result | Exception
    writes: list[tuple[str, str]]  # each method with its path, or RUN with an effect's description
    is_held: bool  # by the rollout
    dropped: list[str]  # the status fields that the server did not keep


class _OneOwnerLoop(Loop):
    """The plane may have other owners of the kind, such as a ConfigMap that is given. They are left alone."""

    def __init__(self, reconciler: Reconciler, owner: Obj, functions: Functions) -> None:
        super().__init__(reconciler, owner["apiVersion"], owner["kind"], functions)
        self.owner = ref_of(owner)
        self.visits: queue.SimpleQueue[Visit | None] = queue.SimpleQueue()  # None: the owner has gone
        self.writes: list[tuple[str, str]] = []  # of the visit under way

    def offer(self, owner: Obj, *, is_listed: bool) -> None:
        if ref_of(owner) == self.owner:
            super().offer(owner, is_listed=is_listed)

    def forget(self, ref: ObjectRef, uid: str | None = None) -> None:
        super().forget(ref, uid)
        self.visits.put(None)

    def overrun(self) -> Exception | None:
        """The failure of a function or an effect that is still running past `timeout`."""
        tracked = self._tracked.get(self.owner)
        return tracked.served.caller.overrun() if tracked else None

    def _next_visit(self, tracked: _Tracked, visited: Visited, is_watched: bool) -> float:
        served, dropped = tracked.served, tracked.writer.reporting.reporter.dropped
        writes, self.writes = self.writes, []
        self.visits.put(Visit(served.input, visited.outcome, writes, served.pacing.is_held, dropped))
        return super()._next_visit(tracked, visited, is_watched)


class Operator:
    """It runs from `start` until `close`, which closes `reconciler`. `before_write` hears of each write."""

    def __init__(self, reconciler: Reconciler, owner: Obj, functions: Functions, before_write: Guard) -> None:
        self._before_write = before_write
        self.stop_after(None)
        api_version, kind, namespace = owner["apiVersion"], owner["kind"], ref_of(owner).namespace or None
        self._runtime = Runtime(
            reconciler, api_version, kind, functions.children, namespace, None, functions.settings
        )
        self._runtime.loop = self._loop = _OneOwnerLoop(reconciler, owner, self._runtime.functions)

    def start(self) -> None:
        with guarding(self._guard):  # the loop's threads keep it
            self._runtime.start()
            lead([self._runtime])

    def stop_after(self, writes: int | None) -> None:
        """Counted from now. An effect counts as a write."""
        self._allowed, self._last, self.stopped_before = writes, "", ""

    def next_visit(self, delay: float) -> Visit | None:
        """None if the owner has gone, or the operator was stopped.

        If none comes within `delay` seconds, it asks for one, as a back-off or a resync would much later.
        """
        loop, began = self._loop, time.monotonic()
        with suppress(queue.Empty):
            return loop.visits.get(timeout=delay)
        loop.enqueue(loop.owner)
        while not (error := self._runtime.failure or loop.overrun()):
            with suppress(queue.Empty):
                return loop.visits.get(timeout=0.2)
            if loop.is_idle and time.monotonic() - began > LONG_PATIENCE:
                raise StepFailed(f"the operator does not visit {loop.owner}")
        raise StepFailed(str(error))

    def close(self) -> None:
        try:
            self._runtime.finish(raises=False)
        finally:
            self._runtime.reconciler.close()

    def _guard(self, method: str, target: str) -> None:
        if is_asked_again():
            return
        path = target if method == RUN else target.partition("?")[0]
        # Reports in a row count once. How many there are depends on timing, and a restart only repeats the next.
        if self._allowed is not None and not (path == self._last and path.endswith("/status")):
            self._allowed, self._last = self._allowed - 1, path
            if self._allowed < 0:
                self.stopped_before = self.stopped_before or f"{method} {path}"
                self._runtime.stop()
        if self.stopped_before:
            raise CancelledError
        self._loop.writes.append((method, path))
        if method != RUN:
            self._before_write(method, path)
