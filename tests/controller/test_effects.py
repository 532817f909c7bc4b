"""When an effect runs, what waits for it, and what is remembered of it."""

import asyncio
import threading
from functools import partial

import pytest

import reconcilekit as rk
from reconcilekit import aio
from reconcilekit._http.guards import guarding
from reconcilekit._process.fence import Fence
from tests.shops import Calls, await_message, await_reason, conditions, events, install_kind
from tests.support import config_map, deployment, eventually

PAUSE = {"metadata": {"annotations": {"reconcilekit/paused": "true"}}}


def test_a_function_may_yield_only_effects_while_it_has_no_child_to_lose(start, new_owner, other):
    def shop(owner):
        yield rk.Effect("seed", print, once="1")
        yield from [config_map()] * (owner["spec"]["colour"] == "red")

    start(shop)
    owner = await_reason(other, new_owner())
    await_reason(other, other.patch(owner, {"spec": {"colour": "red"}}))
    await_reason(other, other.patch(owner, {"spec": {"colour": "blue"}}), "InvalidInput")
    assert other.get(config_map())


def make_ready(other, workload):
    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    other.patch(workload, {"status": counts | {"observedGeneration": 1}}, subresource="status")


def test_it_runs_in_order_between_the_stages(start, new_owner, other):
    ran = []

    def work(name):
        ran.append((name, bool(other.get(config_map("beside"))), bool(other.get(config_map("later")))))

    def shop(_):
        yield rk.Effect("last", partial(work, "last"), once="1", stage=2)
        yield rk.Effect("b", partial(work, "b"), once="1", stage=1)
        yield rk.Effect("a", partial(work, "a"), once="1", stage=1)
        yield deployment()
        yield rk.with_policy(config_map("beside"), stage=1)
        yield rk.with_policy(config_map("later"), stage=2)

    start(shop)
    owner = new_owner()
    assert await_message(other, owner, "due: b")["message"].count("Deployment") == 1 and not ran
    make_ready(other, deployment())
    await_reason(other, owner)
    assert ran == [("b", True, False), ("a", True, False), ("last", True, True)]
    assert {e["message"] for e in events(other, owner) if e["reason"] == "EffectDone"} == {"a", "b", "last"}


def test_once_outlasts_a_restart_and_a_restored_owner(start, new_reconciler, new_owner, other):
    ran = []

    def shop(owner):
        colour = owner["spec"]["colour"]
        assert "annotations" not in owner["metadata"]
        return [rk.Effect("paint", partial(ran.append, colour), once=colour)]

    controller, owner = start(shop), new_owner()
    await_reason(other, owner)
    saved = await_reason(other, other.patch(owner, {"spec": {"colour": "crimson"}}))
    controller.stop()
    ((mark, hashes),) = saved["metadata"]["annotations"].items()
    assert mark.startswith("reconcilekit/once-") and "crimson" not in hashes
    other.delete(owner)
    copy = {"metadata": {"name": "shop", "annotations": {mark: hashes}}, "status": {}}
    start(shop, new_reconciler())
    await_reason(other, other.create(saved | copy))
    assert ran == ["blue", "crimson"]
    await_reason(other, other.patch(owner, {"spec": {"colour": "blue"}}))
    assert ran == ["blue", "crimson", "blue"]


def test_a_failure_holds_up_later_effects_and_pruning_and_a_wait_is_none(start, new_owner, other):
    ran, errors = [], [ZeroDivisionError("hunter2")]

    def migrate():
        if errors:
            raise errors[0]
        ran.append("migrate")

    def shop(owner):
        yield config_map(owner["spec"]["colour"])
        if owner["spec"]["colour"] == "red":
            yield rk.Effect("migrate", migrate, once="2")
            if "announce" not in ran:
                yield rk.Effect("announce", partial(ran.append, "announce"))

    start(shop)
    owner = other.patch(await_reason(other, new_owner()), {"spec": {"colour": "red"}})
    message = conditions(await_reason(other, owner, "EffectFailed"))["Ready"]["message"]
    assert message.startswith("migrate: ") and "hunter2" not in message
    errors[0] = rk.Wait("it is locked", after=0.05, reason="Locked")
    message = conditions(await_reason(other, owner, "Locked"))["Ready"]["message"]
    assert "delete ConfigMap" in message and "due: migrate" in message
    assert not ran and other.get(config_map("blue")) and other.get(config_map("red"))
    errors.clear()
    await_reason(other, owner)
    assert ran == ["migrate", "announce"] and not other.get(config_map("blue"))
    assert "EffectFailed" in {each["reason"] for each in events(other, owner)}


def test_one_before_a_wait_runs_and_none_does_in_a_preview(reconciler, start, new_owner, other, namespace):
    ran = []

    def shop(_, ctx):
        yield rk.Effect("seed", partial(ran.append, ctx.credentials.host), once="1")
        raise rk.Wait("for ever")

    owner = new_owner()
    previewed = rk.Controller(reconciler, *install_kind(other), shop, namespace=namespace)
    assert list(previewed.preview().effects.values()) == [("seed",)] and not ran
    other.patch(owner, PAUSE)
    assert not previewed.preview().effects
    start(shop)
    await_reason(other, owner, "Paused")
    assert not ran
    other.patch(owner, {"metadata": {"annotations": None}})
    eventually(lambda: conditions(other.get(owner))["Ready"]["message"] == "for ever")
    assert len(ran) == 1 and ran[0].startswith("https://127.0.0.1") and not previewed.preview()


@pytest.mark.parametrize("change", [PAUSE, {"spec": {"colour": "red"}}], ids=["pause", "edit"])
def test_a_change_during_one_effect_stops_the_next(start, new_owner, other, change):
    ran = []

    def shop(owner):
        if owner["spec"]["colour"] == "blue":
            yield rk.Effect("first", partial(other.patch, owner, change), once="1")
            yield rk.Effect("second", partial(ran.append, "second"), once="1")

    start(shop, allow_empty=True)
    await_reason(other, new_owner(), "Paused" if change is PAUSE else "Ready")
    assert not ran


def test_an_owner_that_is_paused_just_after_an_effect_comes_to_rest(start, new_owner, other, monkeypatch):
    visits = []
    monkeypatch.setattr("reconcilekit._controller.loop.measure", lambda name, *_, **__: visits.append(name))
    start(lambda owner: [rk.Effect("work", partial(other.patch, owner, PAUSE))])
    await_reason(other, new_owner(), "Paused")
    with pytest.raises(AssertionError):
        eventually(lambda: visits.count("controller_visits") > 10, timeout=0.5)


def test_one_that_keeps_coming_back_is_backed_off_and_holds_up_no_other(start, new_owner, other, monkeypatch):
    monkeypatch.setattr("reconcilekit._controller.effects.FIRST_REPEAT", 300)
    ran, wanted = [], ["stubborn"]
    calls = Calls(lambda _: [rk.Effect(name, partial(ran.append, name)) for name in wanted])
    start(calls, resync=0.05)
    owner = new_owner()
    calls.await_more(8)
    assert ran == ["stubborn"] * 2 and await_message(other, owner, "due: stubborn")["status"] == "False"
    wanted[:] = ["fresh"]
    eventually(lambda: "fresh" in ran)


def test_a_long_wait_does_not_delay_the_next_effect(start, new_owner, other, monkeypatch):
    monkeypatch.setattr("reconcilekit._controller.effects.FIRST_REPEAT", 300)
    monkeypatch.setattr("reconcilekit._controller.effects._VISITS_UNHINDERED", 2)
    polls = iter(range(6))

    def drain():
        if next(polls, None) is not None:
            raise rk.Wait("draining", after=0.01)

    start(lambda _: [rk.Effect("drain", drain, once="1"), rk.Effect("go on", print, once="1", stage=1)])
    await_reason(other, new_owner())


def test_none_runs_past_the_leases_deadline(start, new_owner, logs):
    ran, fence = [], Fence()
    fence.open_until(float("inf"))
    with guarding(fence.check):
        start(lambda _: [rk.Effect("slow", fence.expire), rk.Effect("late", partial(ran.append, 1))])
    new_owner()
    eventually(lambda: any("RUN late was not sent" in each.get("error", "") for each in logs))
    assert not ran


def test_the_timeout_covers_it(start, new_owner, other):
    released = threading.Event()
    start(lambda _: [rk.Effect("copy", released.wait, once="1")], timeout=0.3)
    owner = await_reason(other, new_owner(), "Timeout")
    released.set()
    assert conditions(owner)["Ready"]["message"].startswith("copy: ")
    await_reason(other, owner)


def test_finalize_runs_each_to_its_end_before_the_children_go(start, new_owner, other):
    ran, errors = [], [KeyError()]

    def back_up(shard):
        if shard == 2 and errors:
            raise errors.pop()
        ran.append((shard, bool(other.get(config_map()))))

    def finalize(_):
        yield from (rk.Effect("back up a shard", partial(back_up, shard)) for shard in (1, 2))
        yield rk.Effect("sign off", partial(ran.append, "signed off"), stage=1)

    start(lambda _: [config_map()], finalize=finalize)
    other.delete(owner := await_reason(other, new_owner()))
    eventually(lambda: not other.get(owner))
    assert ran == [(1, True), (1, True), (2, True), "signed off"]


def test_what_could_not_be_remembered_is_not_run(start, new_reconciler, new_owner, other, allowed):
    ran, owner = [], new_owner()
    narrow = new_reconciler(using=allowed({"*": "get list watch", "keyedshops/status": "patch"}))
    start(lambda _: [rk.Effect("seed", partial(ran.append, 1), once="1")], narrow, events=False)
    await_message(other, owner, 'cannot patch resource "keyedshops"')
    assert not ran


def test_an_async_one_is_awaited_or_else_refused(start, credentials, new_owner, other, namespace):
    ran, kind, owner = [], install_kind(other), new_owner()

    async def work(name):
        ran.append((name, asyncio.get_running_loop()))

    async def shop(_):
        yield rk.Effect("seed", partial(work, "seed"), once="1")

    async def finalize(_):
        yield rk.Effect("back up", partial(work, "back up"))

    async def main():
        async with aio.Reconciler(credentials, manager="operator") as reconciler:
            options = {"namespace": namespace, "finalize": finalize}
            running = asyncio.create_task(aio.Controller(reconciler, *kind, shop, **options).run())
            other.delete(await asyncio.to_thread(await_reason, other, owner))
            await asyncio.to_thread(eventually, lambda: not other.get(owner))
            running.cancel()
            await asyncio.wait([running])
        assert ran == [(name, asyncio.get_running_loop()) for name in ("seed", "back up")]

    controller = start(lambda _: [rk.Effect("seed", partial(work, "seed"), once="1")])
    assert "aio.Controller" in conditions(await_reason(other, owner, "InvalidInput"))["Ready"]["message"]
    controller.stop()
    asyncio.run(main())


def test_a_generator_is_no_work():
    def steps():
        yield

    with pytest.raises(rk.InputError, match="run: may not be a generator"):
        rk.Effect("step", partial(steps))


def test_the_child_that_it_waits_for_is_named_once(start, new_owner, other):
    start(lambda _: [deployment(), rk.Effect("migrate", list, once="1", stage=1)])
    assert await_message(other, new_owner(), "due: migrate")["message"].count("Deployment") == 1
