"""The public runner, and one call's run: build and mark the object, start or join it, wait, and clean up.

The name and the marks tell the object from an older run's or someone else's pod. They are a stored format:
a controller of a later release must still join this run.
"""

import contextlib
import datetime
import math
import queue
import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from reconcilekit._api.client import Api
from reconcilekit._api.errors import ignoring, is_conflict, is_forbidden, is_passing
from reconcilekit._api.wire import EVENTS, PODS, Resource
from reconcilekit._auth.credentials import Credentials
from reconcilekit._kinds import normalise, pod_faults
from reconcilekit._objects.errors import ApiError, ClosedError, InputError, OwnershipError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, check_name, check_text, is_going, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical, to_plain
from reconcilekit._pods import convert, mutations
from reconcilekit._pods.convert import read_source
from reconcilekit._pods.template import PodTemplate
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._reconciler.request import Options, identify
from reconcilekit._runs.outcome import Diagnosis, Progress, RunOutcome, has_finished
from reconcilekit._runs.watches import Inbox, SharedWatch, SharedWatches, Signal
from reconcilekit._sets import marks
from reconcilekit._sets.marks import check_manager, manager_mark
from reconcilekit._telemetry import log
from reconcilekit._waiting import cancellation, holding, pause
from reconcilekit._watch.machine import WatchEvent

JOBS = Resource("batch/v1", "Job", "jobs", namespaced=True)

RUNNER_LABEL = "reconcilekit/runner"
RUN_LABEL = "reconcilekit/run"
_WORK = "reconcilekit/run-work"
_INPUT = "reconcilekit/run-input"
_CALL = "reconcilekit/run-call"


@dataclass(frozen=True, slots=True)
class RunSpec:
    body: Obj
    has_id: bool

    @property
    def ref(self) -> ObjectRef:
        return ref_of(self.body)

    @property
    def resource(self) -> Resource:
        return JOBS if self.body["kind"] == "Job" else PODS

    def made(self, live: Obj) -> bool:
        """Whether this very call created it, though the reply may have been lost."""
        return self._shares(live, _CALL)

    def is_watched(self, live: Obj) -> bool:
        return all(
            marks.label(live, name) == marks.label(self.body, name) for name in (RUNNER_LABEL, RUN_LABEL)
        )

    def can_join(self, live: Obj) -> bool:
        """False for an older run of the same work. Without an id, any run that is over may be an older one."""
        if not self._shares(live, _WORK):
            raise OwnershipError(f"{self.ref} exists, and is no run of this work. It was left alone")
        is_current = self._shares(live, _INPUT) and not is_going(live)
        return self.made(live) or (is_current and (self.has_id or not has_finished(live)))

    def _shares(self, live: Obj, name: str) -> bool:
        return marks.annotation(live, name) == marks.annotation(self.body, name)


def run_spec(
    source: Any,
    *,
    manager: str,
    name: str,
    run_id: str | None,
    owner: Any,
    namespace: str | None,
    default_namespace: str,
    deadline: float | None,
) -> RunSpec:
    check_text("name", name)
    if run_id is not None:
        check_text("run_id", run_id)
    body = _body(source)
    metadata, is_job = body["metadata"], body["kind"] == "Job"
    parent = None
    if owner is not None:
        parent = identify(manager, owner, None, namespace, default_namespace, Options()).set.owner
    given_namespace = metadata.pop("namespace", None)
    namespace = namespace or given_namespace or (parent and parent.ref.namespace) or default_namespace
    check_name("namespace", namespace)
    if parent and not parent.can_own(namespace):
        raise InputError(f"owner: {parent.ref} cannot own a {body['kind']} in another namespace")

    work = _digest([manager, name, namespace, parent and list(parent.ref)])
    content = _digest([body, run_id, parent and parent.uid])
    limit = convert.longest_job_name(body["spec"]) if is_job else convert.LONGEST_NAME
    metadata |= {"name": marks.readable_name(name, work[:10], limit), "namespace": namespace}
    labels = {RUNNER_LABEL: marks.manager_mark(manager), RUN_LABEL: metadata["name"]}
    for labelled in (body, body["spec"]["template"]) if is_job else (body,):
        mutations.update(mutations.child(labelled, "metadata"), "labels", labels)
    annotations = {_WORK: f"v1:{work}", _INPUT: f"v1:{content}", _CALL: secrets.token_hex(8)}
    mutations.update(metadata, "annotations", annotations)
    if parent:
        metadata["ownerReferences"] = [parent.reference()]
    if deadline is not None:  # so that the run ends even if we never come back
        seconds = mutations.whole_seconds("deadline", deadline)
        own = body["spec"].get("activeDeadlineSeconds")
        body["spec"]["activeDeadlineSeconds"] = min(seconds, own) if isinstance(own, int) else seconds
    return RunSpec(body, run_id is not None)


def _body(source: Any) -> Obj:
    """A Job stays a Job. Anything else that has a pod gives that pod."""
    obj = source.clone() if isinstance(source, PodTemplate) else read_source(source)
    template = PodTemplate(source if isinstance(source, PodTemplate) else obj)
    if obj.get("kind") == "Job" and obj.get("apiVersion", "batch/v1") == "batch/v1":
        normalise.job(obj)
        spec = {name: value for name, value in obj["spec"].items() if name != "template"}
        body = template.as_job("unnamed", namespace=dig(obj, "metadata", "namespace"), spec=spec)
        for field in ("labels", "annotations"):
            mutations.set_texts(body["metadata"], field, dig(obj, "metadata", field) or {})
        if not dig(obj, "metadata", "uid"):
            mutations.store(body["metadata"], "ownerReferences", dig(obj, "metadata", "ownerReferences"))
    else:
        body = template.as_pod("unnamed", namespace=dig(obj, "metadata", "namespace"))
        convert.let_it_end(body["spec"])
    return body


def _digest(value: Any) -> str:
    return marks.short_hash(canonical(to_plain(value)))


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
                diagnosis = self._with_refusal(self._follow(self._progress), self._progress)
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

    def _with_refusal(self, diagnosis: Diagnosis, progress: Progress) -> Diagnosis:
        """Only its Events tell that a Job ran out of time because the server refused its pods."""
        is_unexplained = diagnosis.status == "timed_out" and diagnosis.exit_code is None
        if is_unexplained and self._spec.resource is JOBS and not dig(progress.live, "status", "active"):
            path, query = EVENTS.path(self._spec.ref.namespace), pod_faults.query_for_refusals(progress.uid)
            with contextlib.suppress(ReconcileKitError):  # they only add detail
                refusal = pod_faults.refusal_in_events(self._api.request("GET", path, query)["items"])
                return diagnosis._replace(message=refusal or diagnosis.message)
        return diagnosis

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
    with ignoring(is_conflict):
        api.delete(resource, ref, {"uid": uid}, propagation=propagation)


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


_IN_FLIGHT = 16


class _ThrottledApi(Api):
    """A thousand runs that start together must not open a thousand connections."""

    def __init__(self, credentials: Credentials | None, pool: ClientPool | None, timeout: float) -> None:
        super().__init__(credentials, pool, timeout)
        self._slots = threading.Semaphore(_IN_FLIGHT)

    def request(self, *arguments: Any, **options: Any) -> Obj:
        with holding(self._slots):
            return super().request(*arguments, **options)


class PodRunner:
    """Runs pods and Jobs to completion. Make one for the life of the process, and call it from any thread.

    manager: your controller's name. Keep it the same across restarts, or runs under way are not joined.
    cluster_wide: share one watch among all namespaces, which needs a ClusterRole. Otherwise each has one.
    timeout: seconds for each request.

    A run costs one create and one delete. At most 16 requests are in flight, and a watch ends 60 s after its last
    run. While the server is unreachable, retries can carry a call past its deadline.
    """

    def __init__(
        self,
        credentials: Credentials | None = None,
        *,
        manager: str,
        pool: ClientPool | None = None,
        cluster_wide: bool = False,
        timeout: float = 30,
    ) -> None:
        check_manager(manager)
        self._manager = manager
        self._api = _ThrottledApi(credentials, pool, timeout)
        self._watches = SharedWatches(
            self._api, f"{RUNNER_LABEL}={manager_mark(manager)}", cluster_wide=cluster_wide
        )
        self._runs: set[Run] = set()
        self._changed = threading.Condition()
        self._closed = False

    def run(
        self,
        source: Any,
        *,
        name: str,
        deadline: float | None,
        run_id: str | None = None,
        owner: Any = None,
        namespace: str | None = None,
        patience: float = 300,
        cancel: threading.Event | None = None,
        keep: bool = False,
    ) -> RunOutcome:
        """Run a Job, or the pod of anything that PodTemplate takes, then delete it and say how it ended.

        A pod that fails is an outcome, not an error: check it. Work may be run twice, so make that harmless.

        name: the piece of work, such as "recycle pv-7". It has one run at a time. A run under way with the
            same source and `run_id` is joined; any other is stopped and replaced.
        deadline: seconds for the whole run, also across restarts. None waits for ever.
        run_id: tells this occasion from earlier ones, such as a claim's UID. Only with it do we trust a
            result that we find finished.
        owner: the object with which the run is garbage-collected.
        patience: seconds that a pod may stay unschedulable, or unable to pull its image or to start.
        cancel: set it to stop the pod and get the status "cancelled".
        keep: leave a pod that has finished, for its logs or until its result is recorded. See `clean_up`.

        `namespace` defaults to the source's, then the owner's, then the credentials'. An unset or Always restart
        policy becomes Never. A joined run's deadline counts from its creation, by your clock. An invalid image name
        ends the run at once, and `cancel` is noticed within 0.2 s or after the request in flight. We do not wait
        for a deleted pod's grace period, but the next run of the same work does. A refused request raises ApiError.
        """
        if isinstance(patience, bool) or not isinstance(patience, int | float) or not patience >= 0:
            raise InputError("patience: must be a number of seconds, or 0")
        if cancel is not None and not hasattr(cancel, "is_set"):
            raise InputError(f"cancel: expected a threading.Event, not {type(cancel).__name__}")
        spec = run_spec(
            source,
            manager=self._manager,
            name=name,
            run_id=run_id,
            owner=owner,
            namespace=namespace,
            default_namespace=self._api.credentials.namespace,
            deadline=deadline,
        )
        run = Run(self._api, self._manager, spec, deadline, patience, cancel)
        try:
            with self._changed:
                self._check_open()
                self._runs.add(run)
            return run.carry_out(self._watches, keep=keep)
        finally:
            with self._changed:
                self._runs.discard(run)
                self._changed.notify_all()

    def clean_up(self, outcome: RunOutcome) -> None:
        """Delete what a run left, and never a later run of the same work."""
        self._check_open()
        if not isinstance(outcome, RunOutcome):
            raise InputError(f"outcome: expected a RunOutcome, not {type(outcome).__name__}")
        if outcome.uid:
            resource = JOBS if outcome.ref.kind == "Job" else PODS
            finished = outcome.status in ("succeeded", "failed")
            delete(self._api, resource, outcome.ref, outcome.uid, finished=finished)

    def close(self, *, cancel: bool = False) -> None:
        """Runs under way raise ClosedError, and their pods go on for the next controller to join.

        With `cancel`, they are cancelled and their pods deleted instead.
        """
        with self._changed:
            if self._closed:
                return
            self._closed = True
            for run in self._runs:
                run.stop(cancel=cancel)
            # Bounded, because a signal handler may call this on top of a run in its own thread.
            self._changed.wait_for(lambda: not self._runs, self._api.timeout)
        self._watches.close()
        self._api.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ClosedError("This PodRunner is closed.")
