"""Whatever one owner holds and its function does, its status says so and the other owners are served."""

import asyncio
import itertools
import sys
import threading

import pytest

import reconcilekit as rk
from reconcilekit import aio
from reconcilekit._api import client as api
from reconcilekit._controller import loop
from reconcilekit._objects import reading
from reconcilekit.testing import FaultyProxy
from tests.shops import await_reason, conditions, install_kind
from tests.support import config_map, deployment, eventually, manifest


def own_config(owner):
    return [config_map(owner["metadata"]["name"])]


def bad_one_does(act):
    return lambda owner: act() if owner["metadata"]["name"] == "bad" else own_config(owner)


def raising(error):
    def act(*_):
        raise error

    return act


def asking_for(seconds):
    error = ValueError()
    error.retry_after = seconds
    return error


def shared(levels=9):
    value = ["x"] * 10
    for _ in range(levels):
        value = [value] * 10
    return value


class UnprintableError(rk.InputError):
    __str__ = raising(SystemExit())
    retry_after = property(raising(KeyError()))


ANOTHER_SETS = rk.Result(rk.ActionPlan())


@pytest.fixture
def roomy_stack():
    """For the tests' own JSON."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    yield
    sys.setrecursionlimit(limit)


def nested(levels):
    value = {"text": '"]}\\'}
    for _ in range(levels):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    ("act", "reason", "words"),
    [
        (raising(rk.NotReadyError("the other set", ANOTHER_SETS)), "ReconcileFailed", "the other set"),
        (raising(rk.ApplyError("the other set", ANOTHER_SETS)), "ReconcileFailed", "the other set"),
        (raising(SystemExit("hunter2")), "OperatorError", "raised SystemExit;"),
        (raising(UnprintableError()), "OperatorError", "raised UnprintableError;"),
        (raising(asking_for("soon")), "OperatorError", "raised ValueError;"),
        (
            lambda: [manifest("v1", "ConfigMap", "bad", data=shared())],
            "InvalidInput",
            "larger than the limit",
        ),
        (lambda: itertools.repeat(None), "InvalidInput", "more objects than the limit"),
        (lambda: itertools.repeat(config_map(a="x" * 2**20)), "InvalidInput", "together are larger"),
    ],
)
def test_a_bad_function_fails_alone(start, new_owner, other, act, reason, words):
    start(bad_one_does(act), workers=1)
    assert words in conditions(await_reason(other, new_owner("bad"), reason))["Ready"]["message"]
    await_reason(other, new_owner("good"))


@pytest.mark.parametrize(
    "returned",
    [
        None,
        {"value": shared()},
        {"value": nested(300)},
        {"conditions": itertools.repeat(rk.Condition("Open", True, "Hours"))},
        {"conditions": ["Open"]},
        {"count": "only the server knows that this must be a number"},
    ],
)
def test_a_bad_result_of_the_status_function_is_reported(reconciler, new_owner, other, namespace, returned):
    owner = new_owner(shape="narrow")
    kind = owner["apiVersion"], owner["kind"]
    with rk.Controller(reconciler, *kind, own_config, namespace=namespace, status=lambda *_: returned):
        assert eventually(lambda: conditions(other.get(owner)))["Stalled"]["status"] == "True"


@pytest.mark.parametrize("reason", ["OperatorError", "InvalidInput"])
def test_a_bad_async_function_spares_the_event_loop(plane, new_owner, other, namespace, reason):
    async def children(owner):
        yield own_config(owner)[0]
        while owner["metadata"]["name"] == "bad":
            yield sys.exit() if reason == "OperatorError" else None

    async def main():
        async with aio.Reconciler(plane.credentials, manager="operator") as reconciler:
            controller = aio.Controller(reconciler, *install_kind(other), children, namespace=namespace)
            task = asyncio.create_task(controller.run())
            await asyncio.to_thread(await_reason, other, new_owner("bad"), reason)
            await asyncio.to_thread(await_reason, other, new_owner("good"))
            controller.stop()
            await task

    asyncio.run(main())


@pytest.mark.parametrize(
    ("levels", "reason"), [(200, "Ready"), (248, "Ready"), (300, "InvalidInput"), (1100, "InvalidInput")]
)
def test_a_deep_owner_gets_its_status_and_can_be_deleted(
    start, new_owner, other, roomy_stack, levels, reason
):
    listed = new_owner("listed", deep=nested(levels))
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", listed["metadata"]["uid"])
    start(lambda owner: [role] if owner["metadata"]["name"] == "watched" else own_config(owner))
    await_reason(other, listed, reason)
    watched = await_reason(other, new_owner("watched"))
    await_reason(other, other.patch(watched, {"spec": {"deep": nested(levels)}}), reason)
    await_reason(other, new_owner("good"))
    for owner in (listed, watched):
        other.delete(owner)
    eventually(lambda: other.get(watched) is None)
    assert other.get(role) is None


@pytest.mark.parametrize("levels", [300, 1100])
def test_a_child_that_someone_made_deep_is_mended_and_loses_nothing(
    start, new_owner, other, roomy_stack, logs, levels
):
    child = manifest(*install_kind(other, subresource=False), "child", spec={"colour": "blue"})
    start(lambda _: [child])
    await_reason(other, new_owner())
    for _ in range(2):
        other.patch(child, {"spec": {"colour": "red", "deep": nested(levels)}})
        eventually(lambda: other.get(child)["spec"]["colour"] == "blue")
    assert other.get(child)["spec"]["deep"] == nested(levels)
    assert not {"cache.crashed", "watch.failed"} & {log["event"] for log in logs}
    other.delete(child)


def test_a_hung_function_is_reported_and_holds_up_neither_others_nor_shutdown(
    reconciler, new_owner, other, namespace, logs, monkeypatch
):
    monkeypatch.setattr(loop, "HUNG_AFTER", 0.2)
    release = threading.Event()

    def children(owner):
        if owner["metadata"]["name"] != "good":
            (release if owner["metadata"]["name"] == "slow" else forever).wait(120)
        return own_config(owner)

    forever = threading.Event()
    with rk.Controller(reconciler, *install_kind(other), children, namespace=namespace, workers=1):
        slow = await_reason(other, new_owner("slow"), "OperatorSlow")
        await_reason(other, new_owner("hung"), "OperatorSlow")
        await_reason(other, new_owner("good"))
        release.set()
        await_reason(other, slow)
    assert "in children" in next(log for log in logs if log["event"] == "function.hung")["stack"]
    assert any(log["event"] == "visit.abandoned" and "hung" in log["set"] for log in logs)
    forever.set()
    eventually(lambda: not [thread for thread in threading.enumerate() if "controller" in thread.name])
    assert other.get(config_map("hung")) is None


def test_the_queue_retries_for_the_loop_and_the_client_for_the_function(
    plane, start, new_reconciler, new_owner, other, monkeypatch
):
    monkeypatch.setattr(loop, "FIRST_RETRY", 1000)
    monkeypatch.setattr(api, "_FIRST_DELAY", 0.001)
    with FaultyProxy(plane) as proxy:
        proxy.fault = lambda request: 503 if request.is_write and "/configmaps/bad-" in request.uri else None
        reconciler = new_reconciler(using=proxy.credentials)

        def children(_):
            with pytest.raises(rk.ApplyError):
                reconciler.reconcile([config_map("bad-own")], name="own")
            return [config_map("bad-child")]

        controller = start(children, reconciler)
        await_reason(other, new_owner(), "ApplyFailed")
        controller.stop()
        writes = [request.uri for request in proxy.requests if request.is_write]
    assert [sum(f"/bad-{name}" in uri for uri in writes) for name in ("own", "child")] == [5, 1]


def test_retry_after_is_a_floor_under_the_back_off():
    busy = rk.ApiError("busy", 429, retry_after=5)
    assert loop._retry_delay(busy, 1) == 5
    assert loop._retry_delay(busy, 8) > 50
    assert loop._retry_delay(rk.RunawayError("held", 5), 8) == 5
    assert all(loop._retry_delay(asking_for(odd), 1) <= 0.5 for odd in (float("nan"), float("inf"), -1, [1]))


def test_a_stray_404_forgets_no_owner(plane, start, new_reconciler, new_owner, other):
    faults = []
    with FaultyProxy(plane) as proxy:
        proxy.fault = lambda request: faults.pop() if faults and "keyedshops/shop" in request.uri else None
        controller = start(own_config, new_reconciler(using=proxy.credentials))
        await_reason(other, new_owner())
        faults.append(404)
        other.delete(config_map("shop"))
        eventually(lambda: other.get(config_map("shop")))
        controller.stop()
    assert not faults


def test_it_does_not_poll_for_what_a_notice_will_tell(start, new_owner, other):
    controller = start(lambda _: [deployment(), rk.with_policy(config_map(), stage=1)])
    await_reason(other, new_owner(), "Progressing")
    (tracked,) = controller._runtime.loop._tracked.values()
    eventually(lambda: tracked.visited_since is None)
    assert tracked.polls == 0


def test_the_limits_on_all_objects_together_hold_for_lists(reconciler, monkeypatch):
    monkeypatch.setattr(reading, "MAX_OBJECTS", 1000)
    monkeypatch.setattr(reading, "MAX_TOTAL_SIZE", 2**20)
    lists = {"kind": "List", "items": []}
    for _ in range(10):
        lists = {"kind": "List", "items": [lists] * 10}
    text = "x" * 2**19
    for desired, words in [
        ([lists], "more objects"),
        ([config_map(name, text=text) for name in "abc"], "together"),
        ([manifest("v1", "ConfigMap", "keys", data=[{text: 1}] * 100_000)], "larger than the limit"),
    ]:
        with pytest.raises(rk.InputError, match=words):
            reconciler.reconcile(desired, name="set")


def test_a_settled_set_checks_its_next_input_before_it_serialises_it(reconciler):
    for _ in range(3):
        reconciler.reconcile([config_map()], name="set")
    with pytest.raises(rk.InputError, match="larger than the limit"):
        reconciler.reconcile([config_map(colour=shared(12))], name="set")
    assert reconciler.reconcile([config_map(colour="red")], name="set").changed


def test_a_service_does_not_make_way_for_one_whose_name_is_a_strangers(start, new_owner, other):
    def service(name, **port):
        return manifest("v1", "Service", name, spec={"type": "NodePort", "ports": [{"port": 80, **port}]})

    start(lambda owner: [service(**owner["spec"])])
    owner = await_reason(other, other.patch(new_owner(), {"spec": {"colour": None, "name": "old"}}))
    port = other.get(service("old"))["spec"]["ports"][0]["nodePort"]
    other.create(service("new"))
    await_reason(other, other.patch(owner, {"spec": {"name": "new", "nodePort": port}}), "NotOwned")
    assert other.get(service("old"))
