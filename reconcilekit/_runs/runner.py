"""The public runner."""

import threading
from typing import Any, Self

from reconcilekit._api.client import Api
from reconcilekit._auth.credentials import Credentials
from reconcilekit._objects.errors import ClosedError, InputError
from reconcilekit._objects.paths import Obj
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._runs.outcome import RunOutcome
from reconcilekit._runs.run import JOBS, PODS, RUNNER_LABEL, Run, delete, run_spec
from reconcilekit._runs.watches import SharedWatches
from reconcilekit._sets.marks import check_manager, manager_mark
from reconcilekit._waiting import holding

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
            delete(
                self._api,
                resource,
                outcome.ref,
                outcome.uid,
                finished=outcome.status in ("succeeded", "failed"),
            )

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
