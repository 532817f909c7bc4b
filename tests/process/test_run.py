"""`rk.run` in this process, and so off the main thread unless it ends by itself."""

import asyncio
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import CollectorRegistry

import reconcilekit as rk
from reconcilekit import aio
from reconcilekit._controller.controller import disarm, runtime_of
from reconcilekit._http import guards
from reconcilekit._process import fence, run
from reconcilekit.metrics import Metrics
from reconcilekit.testing import FaultyProxy
from tests.shops import Calls, await_reason, install_kind
from tests.support import config_map, eventually, manifest, unique

LONG_AGO, FAR_AHEAD = "2001-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"


def children(owner):
    return [config_map(owner["metadata"]["name"])]


@pytest.fixture(autouse=True)
def fresh_guards(monkeypatch):
    """A lost Lease shuts the fence for the rest of the process."""
    monkeypatch.setattr(guards, "_of_process", [])
    monkeypatch.setattr(guards, "_unanswered_until", float("-inf"))


@pytest.fixture
def new_controller(reconciler, other, namespace):
    def make(function=children, using=reconciler, cls=rk.Controller, shape="keyed"):
        return cls(using, *install_kind(other, shape), function, namespace=namespace)

    return make


@pytest.fixture
def running(reconciler, fresh_guards):
    started = []

    def start(*controllers, **options):
        started.extend(controllers)
        return threads.submit(rk.run, *controllers, host="127.0.0.1", **options)

    with ThreadPoolExecutor() as threads:
        yield start
        for controller in started:
            controller.stop()


def said(logs, event):
    return eventually(lambda: [each for each in logs if each["event"] == event])[0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("lease", value) for value in ("", "Upper", "a/b", "a\n", "a" * 254, 1, True)),
        *(("lease_duration", value) for value in (0, 0.5, -1, "15", None, True, float("nan"), 2**31)),
        *(("port", value) for value in (-1, 65536, "8081", 80.0, True)),
        ("host", None),
    ],
)
def test_a_bad_argument_is_named(new_controller, name, value):
    with pytest.raises(rk.InputError, match=f"^{name}: "):
        rk.run(new_controller(), **{"host": "127.0.0.1", name: value})


def test_bad_controllers_are_named(new_controller, running, logs):
    controller = new_controller()
    for controllers in ([], [[controller]], [controller, controller]):
        with pytest.raises(rk.InputError, match=r"^controllers: "):
            rk.run(*controllers)
    running(controller)
    said(logs, "controller.started")
    with pytest.raises(rk.ClosedError, match="has run already"):
        rk.run(controller)
    with pytest.raises(rk.InputError, match="in `run` already"):
        rk.run(new_controller())


def test_a_port_that_is_taken_is_named(new_controller, audit):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(rk.InputError, match=r"port.*in use"):
        rk.run(new_controller(), host="127.0.0.1", port=taken.getsockname()[1])
    assert audit.requests == []


def test_sync_and_async_controllers_run_together(
    new_controller, running, credentials, other, new_owner, reconciler, lease
):
    async def later(owner):
        await asyncio.sleep(0)
        return children(owner)

    async_reconciler = aio.Reconciler(credentials, manager="async")
    first, second = new_controller(), new_controller(later, async_reconciler, aio.Controller, "atomic")
    outcome = running(first, second, lease="operator")
    for owner in (new_owner("one"), new_owner("two", "atomic")):
        await_reason(other, owner)
        assert other.get(config_map(owner["metadata"]["name"]))
    second.stop()
    assert outcome.result(30) is None
    asyncio.run(async_reconciler.close())
    assert other.get(lease)["spec"]["holderIdentity"] == ""
    assert reconciler.reconcile([config_map("afterwards")], name="afterwards").changed


def test_a_controller_that_fails_ends_the_others_with_its_error(new_controller, reconciler, other, lease):
    sound = new_controller()
    with pytest.raises(rk.InputError, match="Nothing"):
        rk.run(sound, rk.Controller(reconciler, "v1", "Nothing", children), lease="operator")
    assert runtime_of(sound).is_stopped
    assert other.get(lease) is None


@pytest.mark.parametrize("missing", ["get", "create", "update"])
def test_a_missing_permission_is_named(plane, other, namespace, new_controller, new_reconciler, missing):
    user, rbac = unique("limited"), "rbac.authorization.k8s.io"
    verbs = [verb for verb in ("get", "create", "update") if verb != missing]
    rules = [
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": verbs},
        {"apiGroups": ["operating.example.com"], "resources": ["*"], "verbs": ["list", "watch"]},
    ]
    other.create(manifest(f"{rbac}/v1", "Role", user, rules=rules))
    role = {"apiGroup": rbac, "kind": "Role", "name": user}
    other.create(
        manifest(f"{rbac}/v1", "RoleBinding", user, roleRef=role, subjects=[{"kind": "User", "name": user}])
    )
    asked = {"namespace": namespace, "group": "coordination.k8s.io", "resource": "leases", "verb": verbs[0]}
    review = {"spec": {"user": user, "resourceAttributes": asked}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    eventually(lambda: other.send("POST", path, review)[1]["status"]["allowed"])
    config = plane.kubeconfig_for(user, groups=())
    config["contexts"][0]["context"]["namespace"] = namespace
    controller = new_controller(using=new_reconciler(using=rk.Credentials.from_kubeconfig(config)))
    with pytest.raises(rk.ApiError, match=f"permission to {missing} leases in coordination.k8s.io") as raised:
        rk.run(controller, lease_duration=3)
    assert "{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}" in str(
        raised.value
    )


def test_releases_share_a_default_lease_and_shards_do_not(reconciler, running, other, namespace, logs):
    def controller(selector, shape="keyed"):
        return rk.Controller(
            reconciler, *install_kind(other, shape), children, namespace=namespace, selector=selector
        )

    def leases_of(*controllers, **options):
        logs.clear()
        outcome = running(*controllers, **options)
        said(logs, "controller.started")
        held = [
            each for each in other.list("coordination.k8s.io/v1", "Lease") if each["spec"]["holderIdentity"]
        ]
        controllers[0].stop()
        outcome.result(30)
        return {each["metadata"]["name"] for each in held}

    first = leases_of(controller("shard=a,tier"))
    assert first < leases_of(controller("shard=a,tier", "atomic"), controller("tier, shard in (a)"))
    assert len(first) == 1 and len(first | leases_of(controller("shard=b,tier"))) == 2
    assert leases_of(controller("shard=a,tier"), lease=False) == set()


def test_a_foreign_holder_is_judged_by_our_clock_and_its_duration(
    new_controller, running, other, lease, logs
):
    held = {
        "holderIdentity": "go",
        "leaseDurationSeconds": 3600,
        "renewTime": LONG_AGO,
        "leaseTransitions": 4,
    }
    other.create(lease | {"spec": held})
    other.patch(lease, {"metadata": {"labels": {"kept": "yes"}}})
    running(new_controller(), lease="operator", lease_duration=2.5)
    assert said(logs, "lease.held")["holder"] == "go"
    assert other.get(lease)["spec"] == held
    changed_at = time.monotonic()
    other.patch(lease, {"spec": {"renewTime": FAR_AHEAD, "leaseDurationSeconds": 1}})
    identity = said(logs, "lease.acquired")["identity"]
    assert time.monotonic() - changed_at >= 1
    taken = other.get(lease)
    spec = taken["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"], spec["leaseDurationSeconds"]) == (
        identity,
        5,
        3,
    )
    assert taken["metadata"]["labels"] == {"kept": "yes"}
    eventually(lambda: other.get(lease)["spec"]["renewTime"] > spec["renewTime"])
    assert other.get(lease)["spec"] | {"renewTime": ""} == spec | {"renewTime": ""}


def test_a_standby_gives_the_holder_of_a_deleted_lease_its_time(new_controller, running, other, lease, logs):
    other.create(lease | {"spec": {"holderIdentity": "go", "leaseDurationSeconds": 2}})
    running(new_controller(), lease="operator", lease_duration=3)
    said(logs, "lease.held")
    deleted_at = time.monotonic()
    other.delete(lease)
    said(logs, "lease.acquired")
    assert time.monotonic() - deleted_at >= 2


def test_a_leader_puts_back_a_deleted_lease_and_yields_a_taken_one(
    new_controller, running, other, lease, logs, reconciler
):
    outcome = running(new_controller(), lease="operator", lease_duration=3)
    identity = said(logs, "lease.acquired")["identity"]
    other.delete(lease)
    assert eventually(lambda: other.get(lease))["spec"]["holderIdentity"] == identity
    other.patch(lease, {"spec": {"holderIdentity": "go"}})
    with pytest.raises(rk.ReconcileKitError, match="lost the Lease"):
        outcome.result(30)
    assert other.get(lease)["spec"]["holderIdentity"] == "go"
    with pytest.raises(rk.ReconcileKitError, match="lost its Lease"):
        reconciler.reconcile([config_map()], name="afterwards")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CLOCK_BOOTTIME")
def test_a_suspend_counts_and_no_late_renewal_opens_the_fence(monkeypatch):
    guard, read = fence.Fence(), time.clock_gettime
    with pytest.raises(rk.ClosedError, match="does not hold"):
        guard.check("PUT", "/")
    guard.open_until(fence.now() + 60)
    guard.check("PUT", "/")
    monkeypatch.setattr(
        time, "clock_gettime", lambda clock: read(clock) + 61 * (clock == time.CLOCK_BOOTTIME)
    )
    guard.open_until(fence.now() + 60)
    with pytest.raises(rk.ClosedError, match="lost its Lease"):
        guard.check("PUT", "/")


def test_the_users_metrics_are_served(new_controller, running, other, new_owner, logs, probe):
    with Metrics(CollectorRegistry()):
        controller = new_controller()
        owner = new_owner()
        outcome = running(controller, port=0)
        await_reason(other, owner)
        port = said(logs, "probes.listening")["port"]
        page = probe(port, "/metrics")[1]
        assert 'reconcilekit_controller_owners{kind="KeyedShop"} 1.0' in page
        assert "python_info" not in page  # which the default registry has
        assert probe(port, "/other")[0] == 404
        controller.stop()
        outcome.result(30)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_the_probes_need_no_extra(new_controller, running, logs, probe, monkeypatch):
    monkeypatch.setitem(sys.modules, "reconcilekit.metrics", None)
    running(new_controller(), port=0)
    port = said(logs, "probes.listening")["port"]
    assert probe(port, "/healthz") == (200, "ok\n")
    assert probe(port, "/metrics") == (404, "/metrics needs the extra: install reconcilekit[metrics].\n")


def test_a_blocked_event_loop_is_unhealthy(
    new_controller, running, credentials, new_owner, logs, probe, monkeypatch
):
    monkeypatch.setattr(run, "HUNG_AFTER", 0.3)
    may_return = threading.Event()

    async def blocking(owner):
        may_return.wait(60)
        return []

    reconciler = aio.Reconciler(credentials, manager="async")
    new_owner()
    running(new_controller(blocking, reconciler, aio.Controller), port=0)
    port = said(logs, "probes.listening")["port"]
    eventually(lambda: probe(port, "/healthz") == (503, "an async function blocks the event loop\n"))
    may_return.set()
    eventually(lambda: probe(port, "/healthz")[0] == 200)
    asyncio.run(reconciler.close())


@pytest.mark.parametrize(("status", "health"), [(403, 503), (503, 200)])
def test_a_refused_watch_is_unhealthy_and_an_outage_only_unready(
    plane, new_controller, new_reconciler, running, other, new_owner, logs, probe, monkeypatch, status, health
):
    monkeypatch.setattr(run, "HUNG_AFTER", 0)
    with FaultyProxy(plane) as proxy:
        # With a Lease, the refusal of its first renewal could end the run before the watch meets one.
        running(new_controller(using=new_reconciler(using=proxy.credentials)), port=0, lease=False)
        port = said(logs, "probes.listening")["port"]
        said(logs, "controller.started")
        for name in ("listed", "watched"):  # only an open watch can show the second
            await_reason(other, new_owner(name))
        proxy.fault = lambda request: status
        proxy.cut_watches()
        eventually(
            lambda: [
                e for e in logs if e.get("kind") == "KeyedShop" and f"HTTP {status}" in e.get("error", "")
            ]
        )
        assert probe(port, "/readyz") == (503, "the watch of KeyedShop is not current\n")
        eventually(lambda: probe(port, "/healthz")[0] == health)


def test_nothing_starts_while_disarmed(new_controller, credentials, new_owner, audit, monkeypatch):
    monkeypatch.setattr("reconcilekit._controller.controller._made_while_disarmed", None)  # to undo `disarm`
    new_owner()
    calls, reconciler, made = Calls(children), aio.Reconciler(credentials, manager="async"), disarm()
    try:
        first, second = new_controller(calls), new_controller(calls, reconciler, aio.Controller)
        rk.run(first, second, lease="operator", host="127.0.0.1", port=0)
        first.run()
        with first:
            asyncio.run(second.run())
    finally:
        asyncio.run(reconciler.close())
    assert made == [runtime_of(first), runtime_of(second)]
    assert (calls.count, audit.requests) == (0, [])
