import json
import threading

import pytest

import reconcilekit as rk
from reconcilekit._objects.selectors import Selector
from reconcilekit._watch import machine
from reconcilekit.testing import ControlPlane
from tests.support import Other, config_map, eventually

FAULTS = ["close", "one_event", "cut_line", "stall", 403, 410, 429, 500]


class VirtualClock:
    """Waiting takes no time. At `pause_at` it holds the watch until `resume` is set."""

    def __init__(self, pause_at=float("inf")):
        self.seconds, self.pause_at, self.waits = 0.0, pause_at, []
        self.paused, self.resume = threading.Event(), threading.Event()

    def now(self):
        return self.seconds

    def wait(self, event, seconds):
        self.waits.append(seconds)
        self.seconds += seconds
        if self.seconds > self.pause_at:
            self.paused.set()
            eventually(lambda: self.resume.is_set() or event.is_set())
        return event.is_set()


class Follower:
    """Iterates a watch in a thread, and keeps the objects as it tells of them."""

    def __init__(self, credentials, namespace, **options):
        self.watch = rk.Watch(credentials, "v1", "ConfigMap", namespace=namespace, **options)
        self.events, self.objects, self.errors = [], {}, []
        self.thread = threading.Thread(target=self._follow)

    def _follow(self):
        while self.watch.state is not rk.WatchState.STOPPED:
            try:
                for kind, obj in self.watch:
                    self.events.append((kind, obj["metadata"]["name"]))
                    self.objects[obj["metadata"]["name"]] = None if kind == "DELETED" else obj["data"]
            except rk.ReconcileKitError as error:
                self.errors.append(error)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.watch.stop()
        self.thread.join(30)
        assert not self.thread.is_alive()


def attempts(proxy):
    return [request for request in proxy.requests if "/configmaps" in request.uri]


def test_it_lists_in_pages_and_then_follows(credentials, other, namespace, audit, monkeypatch):
    monkeypatch.setattr(machine, "PAGE_SIZE", 2)
    for name in "abcde":
        other.create(config_map(name))
    with Follower(credentials, namespace) as follower:
        eventually(lambda: follower.watch.current)
        other.patch(config_map("a"), {"data": {"x": "1"}})
        other.delete(config_map("b"))
        eventually(lambda: len(follower.events) == 7)
    assert follower.events == [*(("ADDED", name) for name in "abcde"), ("MODIFIED", "a"), ("DELETED", "b")]
    assert [request.verb for request in audit.requests] == ["get", "list", "list", "list", "watch"]


def test_it_resumes_from_the_last_event_without_listing_again(proxy, other, namespace):
    with Follower(proxy.credentials, namespace) as follower:
        eventually(lambda: follower.watch.current)
        version = other.create(config_map())["metadata"]["resourceVersion"]
        eventually(lambda: follower.events)
        proxy.cut_watches()
        eventually(lambda: len(attempts(proxy)) == 4 and follower.watch.current)
    assert [request.is_watch for request in attempts(proxy)] == [False, True, True, True]
    assert f"resourceVersion={version}&" in attempts(proxy)[-1].uri
    assert follower.events == [("ADDED", "demo")]


def test_a_bookmark_moves_the_position_and_is_no_event(proxy, other, namespace):
    """The server sends its first bookmark after about a minute."""
    with Follower(proxy.credentials, namespace) as follower:
        eventually(lambda: follower.watch.current)
        elsewhere = config_map()
        elsewhere["metadata"]["namespace"] = other.new_namespace()
        version = int(other.create(elsewhere)["metadata"]["resourceVersion"])
        eventually(lambda: int(follower.watch._machine.position) >= version, timeout=200)
    assert follower.events == []


def test_a_quiet_watch_is_renewed_in_time_and_a_silent_one_is_replaced(proxy, other, namespace):
    with Follower(proxy.credentials, namespace, silence_timeout=5) as follower:
        eventually(lambda: len(attempts(proxy)) == 3 and follower.watch.state.name == "STREAMING")
        assert (follower.watch.error, follower.watch.current) == (None, True)
        proxy.silence_watches()
        other.create(config_map())
        eventually(lambda: follower.events)
        assert isinstance(follower.watch.error, rk.UnreachableError)


def test_after_410_it_reports_what_was_changed_replaced_and_deleted_meanwhile(proxy, other, namespace):
    for name in ("changed", "deleted", "replaced", "same"):
        other.create(config_map(name))
    clock = VirtualClock(pause_at=0)
    proxy.watch_fault = 410
    with Follower(proxy.credentials, namespace, clock=clock) as follower:
        clock.paused.wait()
        other.patch(config_map("changed"), {"data": {"x": "1"}})
        other.delete(config_map("deleted"))
        other.delete(config_map("replaced"))
        other.create(config_map("replaced"))
        proxy.watch_fault = None
        clock.resume.set()
        eventually(lambda: len(follower.events) == 8)
    assert follower.events[4:] == [
        ("MODIFIED", "changed"),
        ("DELETED", "replaced"),
        ("ADDED", "replaced"),
        ("DELETED", "deleted"),
    ]


@pytest.mark.parametrize("fault", FAULTS)
def test_under_a_fault_it_makes_at_most_ten_attempts_in_a_minute_and_loses_nothing(
    proxy, other, namespace, fault
):
    other.create(config_map("deleted"))
    clock, serial = VirtualClock(pause_at=60), iter(range(1000))

    def change_something(request):
        if request.is_watch and not clock.paused.is_set():
            other.create(config_map(f"c{next(serial)}"))

    proxy.fault, proxy.watch_fault = change_something, fault
    with Follower(proxy.credentials, namespace, clock=clock, silence_timeout=0.3) as follower:
        clock.paused.wait()
        assert 3 <= len(attempts(proxy)) <= 10
        assert not follower.watch.current

        other.delete(config_map("deleted"))
        proxy.watch_fault = None
        clock.resume.set()
        live = {obj["metadata"]["name"]: obj["data"] for obj in other.list("v1", "ConfigMap")}
        eventually(lambda: follower.objects == live | {"deleted": None})
    assert len(follower.events) == len(set(follower.events))


def is_reading(machine):
    return machine.state is rk.WatchState.STREAMING and machine._stream._busy


@pytest.mark.parametrize("is_abrupt", [True, False])
def test_a_watch_that_is_closed_when_idle_is_no_failure(proxy, other, namespace, logs, is_abrupt):
    clock = VirtualClock()
    proxy.watch_fault = None if is_abrupt else "one_event"
    with Follower(proxy.credentials, namespace, clock=clock) as follower:
        for number in range(1, 5):
            eventually(lambda expected=number + 1: len(attempts(proxy)) == expected)
            eventually(lambda: is_reading(follower.watch._machine))
            clock.seconds += 20
            proxy.cut_watches() if is_abrupt else other.create(config_map(f"c{number}"))
        eventually(lambda: len(attempts(proxy)) == 6)
        assert (follower.watch.current, follower.watch.error, clock.waits) == (True, None, [])
    assert [request.is_watch for request in attempts(proxy)] == [False, *[True] * 5]
    assert [entry for entry in logs if entry["event"] == "watch.failed"] == []


def test_it_waits_as_long_as_retry_after_says(proxy, namespace, monkeypatch):
    monkeypatch.setattr("reconcilekit._watch.machine.FIRST_DELAY", 0.001)
    clock = VirtualClock(pause_at=2.5)
    proxy.fault = lambda request: 429
    with Follower(proxy.credentials, namespace, clock=clock):
        clock.paused.wait()
    assert clock.waits == [1, 1, 1]


def test_a_refusal_is_raised(plane, user, namespace):
    nobody = rk.Credentials.from_kubeconfig(plane.kubeconfig_for(user, groups=()))
    with (
        rk.Watch(nobody, "v1", "Secret", namespace=namespace) as watch,
        pytest.raises(rk.ApiError, match="forbidden"),
    ):
        next(watch)


@pytest.mark.parametrize(("api_version", "kind"), [("v1", "Nothing"), ("nothing.example.com/v1", "Pod")])
def test_an_unknown_kind_is_raised(credentials, api_version, kind):
    with (
        rk.Watch(credentials, api_version, kind) as watch,
        pytest.raises(rk.InputError, match="the server has no"),
    ):
        next(watch)


@pytest.mark.parametrize("state", ["LISTING", "CONNECTING", "STREAMING", "WAITING"])
def test_stop_ends_it_in_any_state(proxy, namespace, state, monkeypatch):
    monkeypatch.setattr("reconcilekit._watch.machine.FIRST_DELAY", 3600)
    monkeypatch.setattr("reconcilekit._watch.machine.LONGEST_DELAY", 3600)
    release = threading.Event()

    def block(request):
        if (state, request.is_watch) in (("LISTING", False), ("CONNECTING", True)):
            release.wait()
        return 500 if state == "WAITING" else None

    proxy.fault = block
    # Every timeout is longer than the Follower waits, so only `stop` can end it.
    with Follower(proxy.credentials, namespace, timeout=3600) as follower:
        eventually(lambda: proxy.requests and follower.watch.state.name == state)
    release.set()
    assert follower.watch.state is rk.WatchState.STOPPED


def test_it_survives_a_restart_of_the_api_server():
    with ControlPlane() as plane, Follower(plane.credentials, "default") as follower:
        other = Other(plane)
        other.create(config_map("deleted"))
        eventually(lambda: follower.events)
        other.close()
        plane.restart_api_server()
        other.delete(config_map("deleted"))
        other.create(config_map("new"))
        eventually(
            lambda: (
                follower.objects == {"deleted": None, "new": {"colour": "blue"}} and follower.watch.current
            ),
            120,
        )
        other.close()
    assert follower.errors == []


@pytest.mark.parametrize("selector", [{"a": "b,c=d"}, {"a b": "c"}, {"a": 1}, "a=b=c", "a in b", "a=b,"])
def test_text_cannot_widen_a_selector(credentials, selector):
    with pytest.raises(rk.InputError, match="label"):
        rk.Watch(credentials, "v1", "Pod", selector=selector)


@pytest.mark.parametrize(
    "text", ["a", "!a", "a=1", "a==1, b", "a!=1", "a in (1, 2)", "a notin (1),b=", "a=2,!b"]
)
def test_a_selector_means_to_us_what_it_means_to_the_server(other, text):
    for name, labels in {
        "none": {},
        "one": {"a": "1"},
        "two": {"a": "2"},
        "both": {"a": "2", "b": ""},
        "all": {"a": "1", "b": "x"},
    }.items():
        other.create(config_map(name) | {"metadata": {"name": name, "labels": labels}})
    ours = [
        obj
        for obj in other.list("v1", "ConfigMap")
        if Selector(text).matches(obj["metadata"].get("labels", {}))
    ]
    assert ours == other.list("v1", "ConfigMap", labelSelector=text) != []


def test_an_error_event_that_is_no_status_is_not_quoted(listen, logs):
    resource = {"name": "configmaps", "kind": "ConfigMap", "namespaced": True, "verbs": ["list", "watch"]}

    def answer(connection):
        target = connection.recv(2**16).split()[1]
        if b"watch=" in target:
            document = {"type": "ERROR", "object": {"code": 403, "message": "payroll"}}
        else:
            document = {"resources": [resource], "items": [], "metadata": {"resourceVersion": "1"}}
        body = json.dumps(document) + "\n"
        connection.sendall(
            f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )

    with Follower(rk.Credentials(f"http://{listen(answer).address}"), "any") as follower:
        eventually(lambda: "HTTP 403" in str([logs, follower.errors]), 10)
    assert "payroll" not in str([logs, follower.errors])
