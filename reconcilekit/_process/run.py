"""`rk.run`: stand by, lead, and shut down in an order that never leaves two writers."""

import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Literal

from reconcilekit._api.errors import is_rejected
from reconcilekit._controller.context import checked_seconds
from reconcilekit._controller.controller import Controller, Runtime, is_disarmed, lead, runtime_of
from reconcilekit._controller.loop import HUNG_AFTER, SHUTDOWN_SECONDS
from reconcilekit._controller.owner import digest
from reconcilekit._http import guards
from reconcilekit._objects.errors import CredentialsError, InputError, ReconcileKitError
from reconcilekit._process.fence import Fence, Fences
from reconcilekit._process.lease import Lease
from reconcilekit._process.probes import serving
from reconcilekit._reconciler.reconciler import credentials_of, engine_of
from reconcilekit._sets.marks import readable_name
from reconcilekit._telemetry import log, measure
from reconcilekit._waiting import CANCEL_SECONDS, start_thread
from reconcilekit.aio._bridge import EventLoop

if TYPE_CHECKING:
    from reconcilekit import aio

_DNS_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_LONGEST_LEASE = 2**31 - 1  # leaseDurationSeconds is an int32
# The main thread polls, because a signal handler may take no lock and so cannot wake it.
_TICK = 0.02
# With SHUTDOWN_SECONDS for the visits, all this fits in the 30 s that a pod has by default.
_REPLY_SECONDS, _RELEASE_SECONDS = 3.0, 5.0

_running = threading.Lock()


def run(
    *controllers: "Controller | aio.Controller",
    lease: str | Literal[False] | None = None,
    lease_duration: float = 15,
    host: str = "",
    port: int | None = None,
) -> None:
    """Run controllers, sync or async, until SIGTERM or SIGINT, or until one of them is stopped.

    It raises the error of a controller that fails, and SystemExit if the Lease is lost. Off the main thread it
    handles no signal, and a lost Lease is a ReconcileKitError.

    lease: the name of a Lease in the namespace of the first controller's credentials. Only its holder works.
        By default each controller has one, named for its manager, kind, namespace and selector, and the process
        works while it holds them all. False takes none.
    lease_duration: seconds until a standby takes over from a leader that has fallen silent.
    host, port: where to serve /healthz, /readyz and /metrics. Without `port` nothing listens.
    """
    runtimes = [runtime_of(controller) for controller in controllers]
    _check_arguments(runtimes, lease, lease_duration, host, port)
    if is_disarmed():
        return
    for runtime in runtimes:
        runtime.require_unused()
    if not _running.acquire(blocking=False):
        raise InputError("controllers: this process is in `run` already. Give them all to one call")
    with ExitStack() as stack:
        stack.callback(_running.release)
        process = _Process(runtimes, _lease_names(runtimes, lease), lease_duration)
        stack.enter_context(_catching_signals(process.signals))
        if port is not None:
            checks = {"/healthz": process.why_unhealthy, "/readyz": process.why_unready}
            stack.enter_context(serving(host, port, checks))
        process.run()


def _check_arguments(
    runtimes: Sequence[Runtime], lease: object, duration: float, host: object, port: object
) -> None:
    if not runtimes:
        raise InputError("controllers: give at least one Controller")
    if len(set(runtimes)) < len(runtimes):
        raise InputError("controllers: the same Controller is given twice")
    is_name = isinstance(lease, str) and _DNS_SUBDOMAIN.fullmatch(lease)
    if not (is_name or lease is None or lease is False):
        raise InputError(
            "lease: must be False, or a name of at most 253 lower-case letters, digits, '-' and '.'"
        )
    if not 1 <= checked_seconds("lease_duration", duration) <= _LONGEST_LEASE:
        raise InputError(f"lease_duration: must be from 1 to {_LONGEST_LEASE} seconds")
    if not isinstance(host, str):
        raise InputError(f"host: must be text, not {type(host).__name__}")
    if port is not None and (isinstance(port, bool) or not isinstance(port, int) or not 0 <= port < 2**16):
        raise InputError("port: must be a whole number from 0 to 65535")


def _lease_names(runtimes: Sequence[Runtime], lease: str | Literal[False] | None) -> list[str]:
    """One for each controller, so that a release which adds, drops or reorders controllers still meets the last one.

    They are sorted and taken in turn, so two processes never wait for each other. Nothing that a release may change
    without changing its owners is in a name: not the API version, nor how the selector is spelt.
    """
    if lease is not None:
        return [lease] if lease else []
    names, home = set(), credentials_of(runtimes[0].reconciler).host
    for each in runtimes:
        manager, host, loop = each.reconciler.manager, credentials_of(each.reconciler).host, each.loop
        other_host = "" if host == home else host
        owners = [loop.group, loop.kind, each.namespace, each.selector.canonical, other_host]
        names.add(readable_name(f"{manager}-{loop.kind}", digest([manager, *owners]).hex()[:10]))
    return sorted(names)


class _Process:
    """The calling thread decides, and never waits for the network: other threads do that."""

    def __init__(self, runtimes: Sequence[Runtime], leases: Sequence[str], duration: float) -> None:
        self._runtimes = runtimes
        credentials = engine_of(runtimes[0].reconciler).api.credentials
        self._leases = [Lease(credentials, name, duration, Fence()) for name in leases]
        self._fence = Fences([lease.fence for lease in self._leases])
        self.signals: list[int] = []
        self._failure: BaseException | None = None
        self._elections: dict[Lease, threading.Thread] = {}
        self._event_loop: EventLoop | None = None
        self._refused_since: dict[Runtime, float] = {}
        self._is_leading = self._is_lost = self._is_ending = False

    def run(self) -> None:
        guards.add_guard(self._fence.check)
        try:
            with guards.guarding(self._fence.check):  # a visit that outlasts this call keeps the fence
                self._work()
        finally:
            self._shut_down()
            # After a signal or a lost Lease the process is about to exit, and another may lead already.
            if not (self._leases and (self.signals or self._is_lost)):
                guards.remove_guard(self._fence.check)
        for failure in filter(None, (self._failure, *(runtime.failure for runtime in self._runtimes))):
            raise failure
        if self._is_lost:
            lost = next(lease for lease in self._leases if lease.fence.has_expired)
            message = f"This process has lost the Lease {lost}, and must start afresh."
            raise SystemExit(message) if _is_main_thread() else ReconcileKitError(message)

    def why_unhealthy(self) -> str | None:
        """Only what a restart may mend. An API server that is down is no reason for one."""
        if self._fence.has_expired:
            return "the Lease is lost"
        if self._event_loop is not None and self._event_loop.is_blocked:
            return "an async function blocks the event loop"
        for runtime, since in self._refused_since.copy().items():
            if time.monotonic() - since > HUNG_AFTER:
                return f"the watch of {runtime.loop.kind} is refused"
        return None

    def why_unready(self) -> str | None:
        if self._is_ending:
            return "shutting down"
        for runtime in self._runtimes:
            if not runtime.has_listed or runtime.watch_error is not None:
                return f"the watch of {runtime.loop.kind} is not current"
        return None

    def _work(self) -> None:
        if bridged := [runtime for runtime in self._runtimes if runtime.functions.settings.bridge]:
            self._event_loop = EventLoop()
            for runtime in bridged:
                runtime.event_loop = self._event_loop.loop
        for runtime in self._runtimes:
            self._spawn("start", runtime.start)
        # A replica that cannot see its owners must not keep the Lease from one that can.
        if not self._work_until(lambda: all(runtime.has_listed for runtime in self._runtimes)):
            return
        if not all(map(self._acquire, self._leases)):
            return
        if self._leases and not self._refresh():
            return
        self._is_leading = True
        measure("leader", +1)
        lead(self._runtimes)
        self._work_until(lambda: False)

    def _acquire(self, lease: Lease) -> bool:
        log("info", "lease.waiting", lease=str(lease), identity=lease.identity)
        self._elections[lease] = self._spawn("lease", lease.keep)
        if not self._work_until(lambda: lease.fence.has_opened):
            return False
        log("info", "lease.acquired", lease=str(lease), identity=lease.identity)
        return True

    def _refresh(self) -> bool:
        """The last leader may have served an edit that our watches have yet to show. An old spec would undo that."""
        for runtime in self._runtimes:
            runtime.refresh()
        return self._work_until(lambda: all(runtime.is_refreshed for runtime in self._runtimes))

    def _work_until(self, is_done: Callable[[], bool]) -> bool:
        """False if the process must end first."""
        while not (self.signals or self._failure or self._fence.has_expired):
            if any(runtime.is_stopped for runtime in self._runtimes):
                break
            if is_done():
                return True
            self._note_refusals()
            time.sleep(_TICK)
        return False

    def _note_refusals(self) -> None:
        for runtime in self._runtimes:
            error = runtime.watch_error
            if error is not None and (is_rejected(error) or isinstance(error, CredentialsError)):
                self._refused_since.setdefault(runtime, time.monotonic())
            else:
                self._refused_since.pop(runtime, None)

    def _shut_down(self) -> None:
        self._is_ending = True
        for runtime in self._runtimes:
            runtime.loop.drain()
        log("info", "process.stopping", signal=signal.Signals(self.signals[0]).name if self.signals else None)
        # The Lease is still renewed meanwhile.
        self._linger(lambda: self._is_idle() or self._fence.has_expired, SHUTDOWN_SECONDS)
        self._is_lost = self._fence.has_expired
        self._fence.close()
        for runtime in self._runtimes:
            runtime.stop()
        if self._is_leading:
            measure("leader", -1)
        if self._elections:
            self._leave_elections()
        self._linger(self._is_idle, CANCEL_SECONDS)
        for runtime in self._runtimes:
            if runtime.loop.is_idle:
                runtime.finish(raises=False)
            else:
                log("warning", "controller.abandoned", kind=runtime.loop.kind)
        if self._event_loop is not None:
            self._event_loop.close()

    def _leave_elections(self) -> None:
        if self._is_lost:
            for lease in self._elections:
                lease.end(release=False)
                if lease.fence.has_expired:
                    log("error", "lease.lost", lease=str(lease))
            return
        self._linger(lambda: not guards.is_write_under_way(), _REPLY_SECONDS)
        # A successor must not begin while a write of ours may still arrive. It then waits for the Lease to run out.
        is_in_flight = self._is_leading and guards.is_write_in_flight()
        for lease in self._elections:
            lease.end(release=not is_in_flight)
        deadline = time.monotonic() + (CANCEL_SECONDS if self._is_hurried else _RELEASE_SECONDS)
        for lease, election in self._elections.items():
            if is_in_flight:
                log("warning", "lease.kept", lease=str(lease))
            else:
                election.join(max(deadline - time.monotonic(), 0))

    def _linger(self, is_done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not (is_done() or self._is_hurried) and time.monotonic() < deadline:
            time.sleep(_TICK)

    @property
    def _is_hurried(self) -> bool:
        return len(self.signals) > 1

    def _is_idle(self) -> bool:
        return all(runtime.loop.is_idle for runtime in self._runtimes)

    def _spawn(self, name: str, job: Callable[[], None]) -> threading.Thread:
        def reporting() -> None:
            try:
                job()
            except BaseException as error:
                if not self._is_ending:
                    self._failure = self._failure or error

        return start_thread(reporting, f"reconcilekit-{name}")


@contextmanager
def _catching_signals(caught: list[int]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGINT) if _is_main_thread() else ():
            earlier = signal.signal(number, lambda number, _: caught.append(number))
            stack.callback(signal.signal, number, signal.SIG_DFL if earlier is None else earlier)
        yield


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
