"""One call's run: start or join it, wait for it, and clean up."""

import contextlib
import datetime
import math
import queue
import threading
import time
from collections.abc import Iterator

from reconcilekit._api.client import Api
from reconcilekit._api.errors import is_conflict, is_forbidden, is_passing
from reconcilekit._api.resource import Resource
from reconcilekit._objects.errors import ApiError, ClosedError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._runs.outcome import Diagnosis, RunOutcome, has_finished, is_going
from reconcilekit._runs.progress import Progress
from reconcilekit._runs.spec import JOBS, PODS, RUN_LABEL, RunSpec
from reconcilekit._runs.watches import Inbox, SharedWatch, SharedWatches, Signal
from reconcilekit._telemetry import log
from reconcilekit._waiting import cancellation, pause
from reconcilekit._watch.machine import WatchEvent

_CANCEL_CHECK = 0.2  # nothing can wait for a caller's Event and for a queue at once
_UNWATCHED_POLL = 2.0  # for an object that someone has stripped of our labels
_LONGEST_WAIT = 3600.0


class _Over(Exception):
    def __init__(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis


class Run:
    def __init__(
        self,
        api: Api,
        manager: str,
        spec: RunSpec,
        deadline: float | None,
        patience: float,
        cancel: threading.Event | None,
    ) -> None:
        self._api, self._manager, self._spec = api, manager, spec
        self._deadline, self._patience, self._cancel = deadline or math.inf, patience, cancel
        self._ends_at = time.monotonic() + self._deadline
        self._inbox = Inbox()
        self._progress: Progress | None = None
        self._has_sent = self._joined = self._is_cancelled = self._is_left = False
        self._is_unsure = False  # our last read failed, or was overtaken

    def stop(self, *, cancel: bool) -> None:
        """From another thread. Unless it is cancelled, the pod is left for the next controller to join."""
        self._is_cancelled, self._is_left = cancel, not cancel
        self._inbox.put(Signal.WAKE)

    def carry_out(self, watches: SharedWatches, *, keep: bool) -> RunOutcome:
        spec = self._spec
        try:
            with contextlib.ExitStack() as stack:
                kinds = dict.fromkeys((spec.resource, PODS))
                self._await_lists(
                    [stack.enter_context(watches.following(k, spec.ref, self._inbox)) for k in kinds]
                )
                self._progress = Progress(self._start_or_join(), self._patience, time.monotonic())
                diagnosis = self._follow(self._progress)
        except _Over as over:
            diagnosis = over.diagnosis
        except BaseException:
            if not self._is_left:
                self._clean_up(keep)
            raise
        cleaned_up = self._clean_up(keep)
        log("info", "run.ended", object=str(spec.ref), status=diagnosis.status, exit_code=diagnosis.exit_code)
        uid = self._progress.uid if self._progress else ""
        return RunOutcome(spec.ref, *diagnosis, uid=uid, joined=self._joined, cleaned_up=cleaned_up)

    def _await_lists(self, watches: list[SharedWatch]) -> None:
        """Wait until the watches have listed, so that no pod starts that we could not follow."""
        while not all(watch.has_listed for watch in watches):
            errors = [str(watch.machine.error) for watch in watches if watch.machine.error]
            self._check_deadline(" ".join(["The watch did not start.", *errors]))
            self._next(self._ends_at)

    def _start_or_join(self) -> Obj:
        spec, obstacle = self._spec, "The deadline passed before the run could start."
        while True:
            self._check_stops()
            self._check_deadline(obstacle)
            live = self._create()
            if live and spec.can_join(live):
                self._joined = not spec.made(live)
                if self._joined:  # a restart must not win the run more time
                    self._ends_at = min(self._ends_at, time.monotonic() + self._deadline - _age(live))
                log("info", "run.joined" if self._joined else "run.started", object=str(spec.ref))
                return live
            obstacle = "An older run of this work is still being deleted."
            if live:
                self._replace(live, obstacle)
            else:
                pause(_CANCEL_CHECK)

    def _create(self) -> Obj | None:
        """The object that has the name now, ours or not."""
        self._has_sent = True
        try:
            return self._api.create(self._spec.resource, self._spec.body, self._manager)
        except ApiError as error:
            # Admission comes before the check of the name: a run under way may have used up the quota.
            live = self._get() if is_forbidden(error) or is_conflict(error) else None
            if live is None and not is_conflict(error):
                raise
            return live

    def _replace(self, older: Obj, obstacle: str) -> None:
        """Two runs of one piece of work never overlap: wait until the older is gone."""
        uid = older["metadata"]["uid"]
        if not is_going(older):
            delete(self._api, self._spec.resource, self._spec.ref, uid, finished=has_finished(older))
        while (live := self._get()) and live["metadata"]["uid"] == uid:
            until = min(self._ends_at, self._next_poll(live))
            while (message := self._next(until)) not in (None, Signal.LISTED):
                if isinstance(message, WatchEvent) and message.type == "DELETED":
                    break
            self._check_deadline(obstacle)

    def _follow(self, progress: Progress) -> Diagnosis:
        if self._joined:
            self._read_pods(progress)
        poll_at = self._next_poll(progress.live)
        while progress.ending is None:
            until = min(self._ends_at, progress.gives_up_at, poll_at)
            message, now = self._next(until), time.monotonic()
            if isinstance(message, WatchEvent):
                progress.see(message.object, now, deleted=message.type == "DELETED")
                # An object that loses our label also leaves the watch.
                is_lost = message.type == "DELETED" and message.object["metadata"]["uid"] == progress.uid
                if not is_lost or progress.ending:
                    continue
            elif message is Signal.WAKE:
                continue
            # Ask the server before giving up, because the watch may be behind.
            self._read(progress)
            if progress.ending is None and now >= min(self._ends_at, progress.gives_up_at):
                return progress.diagnosis()
            poll_at = self._next_poll(progress.live)
        self._read_pods(progress)  # a Job's watch may be ahead of its pods'
        return progress.diagnosis()

    def _read(self, progress: Progress) -> None:
        try:
            live = self._get()
        except ReconcileKitError as error:
            if not is_passing(error):
                raise
            self._is_unsure = True
            return
        self._is_unsure = False
        # Events come first: the pod may have finished before it was deleted.
        while (message := self._next(0)) is not None:
            if isinstance(message, WatchEvent):
                progress.see(message.object, time.monotonic(), deleted=message.type == "DELETED")
            self._is_unsure |= not isinstance(message, WatchEvent) or message.type == "DELETED"
        if live is None or live["metadata"]["uid"] != progress.uid:
            progress.ending = progress.ending or Diagnosis("deleted")
        else:
            progress.see(live, time.monotonic())
        if progress.ending is None:
            self._read_pods(progress)

    def _read_pods(self, progress: Progress) -> None:
        ref = self._spec.ref
        if self._spec.resource is JOBS:
            with contextlib.suppress(ReconcileKitError):  # they only add detail
                progress.see_all_pods(
                    self._api.list(PODS, ref.namespace, f"{RUN_LABEL}={ref.name}"), time.monotonic()
                )

    def _get(self) -> Obj | None:
        return self._api.get(self._spec.resource, self._spec.ref)

    def _next_poll(self, live: Obj) -> float:
        is_covered = self._spec.is_watched(live) and not self._is_unsure
        return math.inf if is_covered else time.monotonic() + _UNWATCHED_POLL

    def _next(self, until: float) -> WatchEvent | Signal | None:
        """The next message, or None when there is none by then."""
        step = _CANCEL_CHECK if self._cancel or cancellation.get() else _LONGEST_WAIT
        while True:
            self._check_stops()
            remaining = max(until - time.monotonic(), 0)
            try:
                message = self._inbox.get(timeout=min(remaining, step))
            except queue.Empty:
                if remaining <= step:
                    return None
                continue
            if isinstance(message, Exception):
                raise message
            return message

    def _check_stops(self) -> None:
        if self._is_left:
            raise ClosedError(f"This PodRunner was closed. {self._spec.ref} is left for the next to join.")
        pause()
        if self._is_cancelled or (self._cancel and self._cancel.is_set()):
            raise _Over(Diagnosis("cancelled"))

    def _check_deadline(self, why: str) -> None:
        if time.monotonic() >= self._ends_at:
            raise _Over(Diagnosis("timed_out", "DeadlineExceeded", why))

    def _clean_up(self, keep: bool) -> bool:
        """A failure here must hide neither the outcome nor an earlier error."""
        spec = self._spec
        try:
            with _uncancellable():
                if self._progress:
                    live = self._progress.live
                elif self._has_sent and (found := self._get()) and spec.made(found):
                    live = found
                else:
                    return True
                if keep and has_finished(live) and not is_going(live):
                    return False
                delete(
                    self._api, spec.resource, spec.ref, live["metadata"]["uid"], finished=has_finished(live)
                )
        except ReconcileKitError as error:
            log("warning", "run.not_cleaned_up", object=str(spec.ref), error=str(error))
            return False
        return True


def delete(api: Api, resource: Resource, ref: ObjectRef, uid: str, *, finished: bool) -> None:
    """Delete by UID, so that a later run of the same name is safe. A running Job stays until its pods are gone."""
    propagation = "Foreground" if resource is JOBS and not finished else "Background"
    try:
        api.delete(resource, ref, {"uid": uid}, propagation=propagation)
    except ApiError as error:
        if not is_conflict(error):
            raise


@contextlib.contextmanager
def _uncancellable() -> Iterator[None]:
    token = cancellation.set(None)
    try:
        yield
    finally:
        cancellation.reset(token)


def _age(live: Obj) -> float:
    """At least this many seconds: the server rounds its timestamps down."""
    created = datetime.datetime.fromisoformat(live["metadata"]["creationTimestamp"])
    return max(time.time() - created.timestamp() - 1, 0)
