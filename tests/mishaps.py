"""What the lifecycle machines share: an operator that is killed, paused or left behind, and the steps around that."""

import contextlib
import json
import pkgutil
import threading
import time
from collections import Counter
from typing import NamedTuple
from urllib.parse import urlsplit

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy
from tests.support import Other, eventually, manifest, unique

PATIENCE = 30  # seconds; it only ends a failing run
LULL = 0.2  # seconds without a request. A deletion that comes later is seen after the next step.
SPEC = "example.com/spec"
FOREIGN_FINALIZER = "example.com/backup"
HITS = ("kills that hit a write", "")  # in the tally
# The garbage collector takes up to 30 s to learn of a new kind. A Service has conditions too.
OWNER = manifest("v1", "Service", "shop", spec={"type": "ExternalName", "externalName": "a.invalid"})


class Lost(AssertionError):
    """Something was deleted or changed that had to stay."""


class Stuck(AssertionError):
    """Something was never created, or never deleted."""


class Moment(NamedTuple):
    """What becomes of the operator at a step. `write` counts from the start of that step."""

    operator: str
    write: int = 0

    @property
    def is_behind(self):
        return self.operator.startswith("behind")

    def stalls(self, plural):
        """Whether the watch of these objects passes nothing on."""
        lagging = "owners" if plural == "services" else "pods" if plural == "pods" else "children"
        return self.is_behind and (self == BEHIND or self.operator.endswith(lagging))


UP, DOWN, IN_FUNCTION = Moment("up"), Moment("down"), Moment("paused")
BEHIND = Moment("behind")
BEHIND_ON_OWNERS, BEHIND_ON_CHILDREN, BEHIND_ON_PODS = (
    Moment(f"behind on {what}") for what in ("owners", "children", "pods")
)
kills = st.builds(Moment, st.sampled_from(["killed before", "killed after"]), st.integers(1, 10))


def spec_of(owner):
    return json.loads(owner["metadata"]["annotations"][SPEC])


def uid_of(live):
    return live and live["metadata"]["uid"]


class Operator:
    """One run of an operator's process, which can be paused in a visit and killed at a write."""

    def __init__(self, plane, manager, function, *, timeout=30, **options):
        self._manager, self._function, self._timeout, self._options = manager, function, timeout, options
        self._stack, self._lock = contextlib.ExitStack(), threading.Lock()
        self._proxy = self._stack.enter_context(FaultyProxy(plane))
        self._proxy.fault = self._intercept
        self._trap, self._resumed = None, threading.Event()
        self.lag = UP
        self.is_trapped = self.is_dead = False
        self.writes, self.last_request = 0, time.monotonic()

    def start(self):
        reconciler = self._stack.enter_context(
            rk.Reconciler(self._proxy.credentials, manager=self._manager, timeout=self._timeout)
        )
        self.controller = self._stack.enter_context(
            rk.Controller(
                reconciler, "v1", "Service", self._visit, selector={"run": self._manager}, **self._options
            )
        )
        self.last_request = time.monotonic()

    def stop(self):
        self.is_dead = True
        self._resumed.set()
        self._stack.close()

    def set_trap(self, moment):
        with self._lock:
            self._trap, self.writes, self.is_trapped = moment, 0, False
            self._resumed = threading.Event()

    def resume(self):
        with self._lock:
            self._trap, self.last_request = None, time.monotonic()
            self._resumed.set()

    def catch_up(self):
        if self.lag.is_behind:
            self.lag = UP
            self._proxy.cut_watches()

    def _visit(self, owner, ctx):
        if self._trap == IN_FUNCTION:
            self.is_trapped = True
            self._resumed.wait(PATIENCE)
        return self._function(owner, ctx)

    def _intercept(self, request):
        with self._lock:
            if self.is_dead:
                return 503
            self.last_request = time.monotonic()
            if request.is_watch and self.lag.stalls(urlsplit(request.uri).path.rpartition("/")[2]):
                return "stall"
            if not request.is_write or "/events" in request.uri:
                return None
            self.writes += 1
            trap, resumed = self._trap, self._resumed
            if trap is None or not 0 < trap.write <= self.writes:
                return None
            self.is_trapped = True
            if trap.operator != "paused":
                self.is_dead = True
                return "lose_reply" if trap.operator == "killed after" else 503
        resumed.wait(PATIENCE)
        return None


class Machine(RuleBasedStateMachine):
    """A subclass has `home`, `new_operator`, `nothing_is_lost` and `unfinished`.

    Preconditions never read the cluster, so a seed repeats its steps.
    """

    def __init__(self, plane, tally):
        super().__init__()
        self.plane, self.tally, self.manager = plane, tally, unique("lives")
        self.other = Other(plane)
        self.operator = self.trap = None

    @contextlib.contextmanager
    def step(self, name, moment):
        """Around a change. An operator that is down or behind learns of it only later, so changes can pile up."""
        self.tally[name, moment.operator] += 1
        if moment == DOWN:
            self.stop_operator()
        elif moment.is_behind:
            self.fall_behind(moment)
        elif moment != UP:
            self.trap = moment
            if self.operator:
                self.operator.set_trap(moment)
        yield
        if moment.is_behind:
            self.work_behind()
        elif moment.operator.startswith("killed"):
            self.run_until_trapped()
            self.tally[HITS] += self.operator.is_trapped
            self.stop_operator()
        elif moment != DOWN:
            self.trap = None
            if self.operator:
                self.operator.resume()
            self.settle()
        self.trap = None

    def fall_behind(self, moment):
        """A watch that stalls from its start looks current. One that was cut would be doubted."""
        if self.operator is None or self.operator.lag != moment:
            self.stop_operator()
            self.start_operator(moment)
            self.await_lull()

    def work_behind(self):
        self.operator.controller.enqueue("shop", self.home)  # as its resync would
        self.await_lull()

    def start_operator(self, lag=UP):
        if self.operator is None:
            self.operator = self.new_operator()
            self.operator.lag = lag
            self.operator.set_trap(self.trap)
            self.operator.start()
        else:
            self.operator.catch_up()

    def stop_operator(self):
        if self.operator:
            self.operator.stop()
            self.operator = None

    def run_until_trapped(self):
        self.start_operator()
        self.await_work(unless=lambda: self.operator.is_trapped)

    def settle(self):
        self.start_operator()
        self.await_work()

    def await_work(self, unless=lambda: False):
        deadline = time.monotonic() + PATIENCE
        while not unless() and (todo := self.unfinished()):
            self.nothing_is_lost()
            if time.monotonic() > deadline:
                status = (self.other.get(OWNER) or {}).get("status")
                raise Stuck(f"still to do: {todo}; the owner's status: {status}")
            self.pass_time()
        self.await_lull()

    def pass_time(self):
        time.sleep(0.1)

    def await_lull(self):
        began = time.monotonic()
        eventually(lambda: time.monotonic() - max(began, self.operator.last_request) > LULL)


def search(machine, plane, pytestconfig):
    """Random runs, as many as --soak-lives says."""
    tally, seeded = Counter(), hypothesis.seed(pytestconfig.getoption("--soak-seed"))
    settings = hypothesis.settings(
        max_examples=pytestconfig.getoption("--soak-lives"),
        stateful_step_count=10,
        phases=[hypothesis.Phase.generate],  # a step takes about a second, which is too slow for shrinking
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seeded(lambda: machine(plane, tally)), settings=settings)
    print(*(f"{count:4} {name} {moment}" for (name, moment), count in sorted(tally.items())), sep="\n")


def play(machine, plane, run):
    running = machine(plane, Counter())
    try:
        run(running)
    finally:
        running.teardown()


def take_out(monkeypatch, target, stand_in):
    """Replace a part of the library, which must exist. Returns the calls, which show that the library still uses it."""
    calls = []

    def counted(*arguments, **options):
        calls.append(target)
        return stand_in(*arguments, **options)

    path = f"reconcilekit.{target}"
    monkeypatch.setattr(
        path, property(counted) if isinstance(pkgutil.resolve_name(path), property) else counted
    )
    monkeypatch.setattr("tests.mishaps.PATIENCE", 8)
    return calls
