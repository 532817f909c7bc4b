import threading
import time

import pytest

import reconcilekit as rk
from reconcilekit._controller import loop
from reconcilekit._controller.queue import WorkQueue
from reconcilekit.testing import FaultyProxy
from tests.shops import Calls, await_reason, conditions, events, install_kind
from tests.support import config_map, deployment, eventually, manifest, unique

AVAILABLE = {
    "observedGeneration": 1,
    "replicas": 1,
    "updatedReplicas": 1,
    "readyReplicas": 1,
    "availableReplicas": 1,
}


def settings(owner):
    return [config_map(owner["metadata"]["name"], colour=owner["spec"]["colour"])]


def colour(other, name="shop"):
    return (other.get(config_map(name)) or {}).get("data", {}).get("colour")


@pytest.fixture
def role(other):
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("shop"))
    yield role
    other.send("DELETE", other.path(role))


@pytest.mark.parametrize("subresource", [True, False])
def test_it_creates_updates_mends_and_then_sends_nothing(
    start, new_reconciler, new_owner, other, audit, subresource
):
    controller, owner = start(settings, subresource=subresource), new_owner(subresource=subresource)
    await_reason(other, owner)
    other.patch(owner, {"spec": {"colour": "green"}})
    await_reason(other, owner)
    assert colour(other) == "green"
    other.patch(config_map("shop"), {"data": {"colour": "red"}}, manager="rival")
    eventually(lambda: any("drift by rival" in event["message"] for event in events(other, owner)))
    assert colour(other) == "green"
    assert other.get(owner)["metadata"].keys().isdisjoint({"finalizers", "annotations"})
    controller.stop()

    audit.reset()
    calls = Calls(settings)
    start(calls, new_reconciler(), subresource, resync=0.05)
    calls.await_more()
    assert audit.writes == []
    audit.reset()
    calls.await_more(5)
    assert audit.requests == []


def test_our_own_status_write_brings_no_visit(start, new_owner, other):
    visited = []
    start(lambda owner: visited.append(owner["metadata"]["name"]) or settings(owner), workers=1)
    await_reason(other, new_owner("first"))
    for name in (
        "second",
        "third",
    ):  # the watch and the queue are in order, so an echo would come before these
        await_reason(other, new_owner(name))
    assert visited == ["first", "second", "third"]


def test_conditions_that_someone_erased_come_back(start, new_owner, other):
    start(settings)
    owner = await_reason(other, new_owner())
    other.patch(owner, {"status": {"conditions": [{"type": "Theirs"}]}}, subresource="status")
    assert conditions(await_reason(other, owner)).keys() == {"Ready", "Stalled", "Theirs"}


@pytest.mark.parametrize("cache", [True, False])
def test_a_later_stage_follows_readiness(start, new_reconciler, new_owner, other, monkeypatch, cache):
    if cache:
        monkeypatch.setattr(loop, "FIRST_POLL", 1000)  # only a notice can tell
        monkeypatch.setattr(loop, "LONGEST_POLL", 1000)
    start(lambda _: [deployment(), rk.with_policy(config_map("shop"), stage=1)], new_reconciler(cache=cache))
    owner = await_reason(other, new_owner(), "Progressing")
    assert colour(other) is None
    other.patch(deployment(), {"status": AVAILABLE}, subresource="status")
    await_reason(other, owner)
    assert colour(other) == "blue"


def test_one_owner_is_never_visited_twice_at_once_and_holds_up_no_other(start, new_owner, other):
    release, seen = threading.Event(), []

    def children(owner):
        if owner["metadata"]["name"] == "slow":
            seen.append(owner["spec"]["colour"])
            release.wait(60)
        return settings(owner)

    start(children)
    slow = new_owner("slow")
    eventually(lambda: seen)
    for name in ("red", "pink", "green"):
        other.patch(slow, {"spec": {"colour": name}})
    await_reason(other, new_owner("quick"))
    assert seen == ["blue"]
    release.set()
    await_reason(other, slow)
    assert seen == ["blue", "green"]


def test_failures_back_off_and_their_text_stays_out_of_the_status(start, new_owner, other, monkeypatch, logs):
    monkeypatch.setattr(loop, "FIRST_RETRY", 0.05)
    times = []

    def children(owner):
        times.append(time.monotonic())
        if owner["spec"]["colour"] == "blue":
            raise KeyError("hunter2") if len(times) == 1 else rk.InputError(f"attempt {len(times)}")
        return settings(owner)

    start(children)
    owner = new_owner()
    eventually(lambda: len(times) >= 5)
    # Each failure has new words, and so writes the status. That must not cut the back-off short.
    assert all(times[step + 1] - times[step] >= 0.04 * 2**step for step in range(4))
    reported = [event["message"] for event in events(other, owner)]
    assert "the operator raised KeyError; see its log" in reported
    assert "hunter2" not in str(reported)
    assert "in children" in next(log for log in logs if log["event"] == "reconcile.failed")["traceback"]
    other.patch(owner, {"spec": {"colour": "red"}})
    await_reason(other, owner)


@pytest.mark.parametrize("returned", [None, [], "text"])
def test_a_function_that_returns_nothing_deletes_nothing(start, new_owner, other, returned):
    start(lambda owner: settings(owner) if owner["spec"]["colour"] == "blue" else returned)
    owner = await_reason(other, new_owner())
    other.patch(owner, {"spec": {"colour": "none"}})
    await_reason(other, owner, "InvalidInput")
    assert colour(other) == "blue"


def test_a_strangers_object_is_reported_and_left_alone(start, new_owner, other):
    other.create(config_map("shop", colour="theirs"))
    start(settings)
    await_reason(other, new_owner(), "NotOwned")
    assert colour(other) == "theirs"


def test_the_finalizer_comes_before_the_child_that_needs_it_and_goes_after(
    start, new_owner, other, audit, role
):
    start(lambda owner: [*settings(owner), *([role] if owner["spec"]["colour"] == "blue" else [])])
    owner = await_reason(other, new_owner())
    first = audit.writes[0]
    assert (first.resource, first.subresource) == ("keyedshops", "")
    (ours,) = owner["metadata"]["finalizers"]
    other.patch(owner, {"metadata": {"finalizers": ["example.com/theirs", ours]}, "spec": {"colour": "red"}})
    eventually(lambda: other.get(owner)["metadata"]["finalizers"] == ["example.com/theirs"])
    assert other.get(role) is None
    other.patch(owner, {"metadata": {"finalizers": None}, "spec": {"colour": "blue"}})
    eventually(lambda: other.get(role))
    other.delete(owner)
    eventually(lambda: other.get(owner) is None)
    assert other.get(role) is None


def test_a_copy_that_still_shows_the_finalizer_we_removed_does_not_fool_us(
    plane, start, new_reconciler, new_owner, other, role
):
    def children(owner):
        return [role] if owner["spec"]["colour"] == "blue" else settings(owner)

    def edit_before_the_removal(request):
        if request.is_write and "keyedshops/shop?" in request.uri and not (edited or other.get(role)):
            edited.append(other.patch(owner, {"spec": {"colour": "blue"}}))

    with FaultyProxy(plane) as proxy:
        controller, edited = start(children, new_reconciler(using=proxy.credentials)), []
        owner = await_reason(other, new_owner())
        proxy.fault = edit_before_the_removal
        other.patch(owner, {"spec": {"colour": "red"}})
        eventually(lambda: edited and other.get(role))
        assert "finalizers" in edited[0]["metadata"] and "finalizers" in other.get(owner)["metadata"]
        controller.stop()


def test_without_its_finalizer_no_child_is_written(plane, start, new_reconciler, new_owner, other, role):
    with FaultyProxy(plane) as proxy:
        proxy.fault = lambda request: 403 if request.is_write and "keyedshops/shop?" in request.uri else None
        controller = start(lambda _: [role], new_reconciler(using=proxy.credentials))
        await_reason(other, new_owner(), "ReconcileFailed")
        controller.stop()
    assert other.get(role) is None


@pytest.mark.parametrize("propagation", ["Background", "Orphan"])
def test_an_owner_deleted_while_we_were_down_is_cleaned_up_unless_orphaned(
    start, new_reconciler, new_owner, other, role, propagation
):
    controller = start(lambda _: [role])
    owner = await_reason(other, new_owner())
    controller.stop()
    other.delete(owner, propagationPolicy=propagation)
    start(lambda _: 1 / 0, new_reconciler())
    eventually(
        lambda: (
            "reconcilekit/"
            not in str((other.get(owner) or owner | {"metadata": {}})["metadata"].get("finalizers"))
        )
    )
    assert (other.get(role) is not None) == (propagation == "Orphan")


def test_children_of_an_owner_whose_deletion_we_missed_are_not_made_again(
    plane, start, new_reconciler, new_owner, other, namespace
):
    owner = new_owner()
    with FaultyProxy(plane) as proxy:
        proxy.fault = lambda request: "stall" if request.is_watch and "keyedshops" in request.uri else None
        controller = start(settings, new_reconciler(using=proxy.credentials))
        eventually(lambda: events(other, owner))
        other.delete(owner)
        other.delete(config_map("shop"))  # as the garbage collector would
        (tracked,) = controller._runtime.loop._tracked.values()
        eventually(lambda: tracked.failures >= 2)  # only the watch may make it forget the owner
    assert colour(other) is None


def test_a_status_function_adds_fields_and_conditions(start, new_owner, other):
    def status(owner, result):
        return {
            "colour": owner["spec"]["colour"],
            "conditions": [rk.Condition("Open", result.ready, "Hours")],
        }

    start(settings, status=status, plan=None, events=False)
    owner = await_reason(other, new_owner())
    assert owner["status"].keys() == {"colour", "conditions", "observedGeneration"}
    assert conditions(owner)["Open"]["status"] == "True"
    assert events(other, owner) == []


def test_selected_owners_without_a_status_work_and_can_be_enqueued(reconciler, other, namespace):
    wanted = {"colour": "blue"}
    other.create(manifest("v1", "ServiceAccount", "ignored"))
    chosen = manifest("v1", "ServiceAccount", "shop")
    chosen["metadata"]["labels"] = {"open": "yes"}
    other.create(chosen)

    def children(owner):
        return settings(owner | {"spec": wanted})

    options = {"namespace": namespace, "selector": "open=yes", "status": False}
    with rk.Controller(reconciler, "v1", "ServiceAccount", children, **options) as controller:
        eventually(lambda: colour(other) == "blue")
        wanted["colour"] = "red"
        assert controller.enqueue("shop", namespace)
        assert not controller.enqueue("ignored", namespace)
        eventually(lambda: colour(other) == "red")


def test_run_ends_with_stop_or_the_reconciler_and_leaves_no_thread(
    new_reconciler, new_owner, other, namespace
):
    for name in ("stopped", "closed"):
        reconciler, owner = new_reconciler(), new_owner(name)
        controller = rk.Controller(reconciler, *install_kind(other), settings, namespace=namespace)
        runner = threading.Thread(target=controller.run)
        runner.start()
        await_reason(other, owner)
        controller.stop() if name == "stopped" else reconciler.close()
        runner.join(60)
        assert not runner.is_alive()
        assert not [thread for thread in threading.enumerate() if "controller" in thread.name]
        with pytest.raises(rk.ClosedError):
            controller.run()


def test_run_raises_when_the_owners_may_not_be_watched(plane, new_reconciler, other):
    nobody = new_reconciler(using=rk.Credentials.from_kubeconfig(plane.kubeconfig_for("nobody", groups=())))
    with pytest.raises(rk.ApiError, match="forbidden"):
        rk.Controller(nobody, *install_kind(other), settings).run()


@pytest.mark.parametrize(
    "option", [{"workers": 0}, {"resync": 0}, {"plan": "file"}, {"status": 1}, {"prun": 1}]
)
def test_a_bad_option_is_named(reconciler, option):
    with pytest.raises(rk.InputError, match=f"^{next(iter(option))}: "):
        rk.Controller(reconciler, "v1", "Pod", settings, **option)


def test_the_queue_keeps_the_earliest_time_of_a_key_in_bounded_memory():
    queue = WorkQueue("Shop")
    for step in range(10_000):
        queue.add("later", 100_000 - step)
    queue.add("sooner", 1000)
    queue.add("sooner")
    queue.add("sooner", 1000)
    assert sum(map(len, queue._heaps.values())) < 100
    assert queue.take() == "sooner"
    queue.close()
    assert queue.take() is None
