import asyncio
import gc
import inspect
import threading

import pytest

import reconcilekit as rk
from reconcilekit import aio
from reconcilekit.testing import Fate, FaultyProxy, Kubelet
from tests.shops import await_reason, conditions, install_kind
from tests.support import config_map, deployment, eventually


def in_thread(function, *args):
    return asyncio.to_thread(function, *args)


def no_threads_of_ours():
    return not [thread for thread in threading.enumerate() if thread.name.startswith("reconcilekit-aio")]


@pytest.mark.parametrize("name", aio.__all__)
def test_each_class_has_every_member_and_argument_of_its_twin(name):
    ours, theirs = getattr(aio, name), getattr(rk, name)
    for member in (member for member in vars(theirs) if not member.startswith("_")):
        assert hasattr(ours, member)
        if callable(getattr(theirs, member)):
            assert arguments(getattr(ours, member)) == arguments(getattr(theirs, member))
    if name != "Subscription":
        assert arguments(ours.__init__) == arguments(theirs.__init__)


def arguments(function):
    names = set()
    for parameter in inspect.signature(function).parameters.values():
        is_rest = parameter.kind is parameter.VAR_KEYWORD
        names |= set(parameter.annotation.__args__[0].__annotations__) if is_rest else {parameter.name}
    return names


def test_plan_apply_status_and_delete_are_awaitable(credentials, new_owner, other):
    owner, called_in = new_owner(), []

    async def main():
        async with aio.Reconciler(credentials, manager="operator") as reconciler:
            plan = await reconciler.plan([config_map()], owner=owner)
            result = await reconciler.apply(
                plan, progress=lambda *_: called_in.append(threading.current_thread())
            )
            assert await aio.StatusWriter(reconciler).report(owner, result)
            assert not (await reconciler.reconcile([config_map()], owner=owner)).changed
            with pytest.raises(rk.InputError):
                await reconciler.reconcile([], owner=owner, prune=True)
            assert (await reconciler.delete(owner=owner)).changed
        with pytest.raises(rk.ClosedError):
            await reconciler.delete(owner=owner)

    asyncio.run(main())
    assert called_in == [threading.current_thread()]
    assert conditions(other.get(owner))["Ready"]["status"] == "True"
    eventually(no_threads_of_ours)


def test_a_cancelled_call_returns_during_a_request_and_sends_no_other(plane, namespace):
    arrived, release = threading.Event(), threading.Event()

    def hold(request):
        if request.is_write and "/map" in request.uri:
            arrived.set()
            release.wait(60)

    async def main():
        async with aio.Reconciler(proxy.credentials, manager="operator", parallelism=1) as reconciler:
            desired = [config_map(f"map{index}") for index in range(5)]
            call = asyncio.create_task(reconciler.reconcile(desired, name="maps", namespace=namespace))
            await in_thread(arrived.wait, 60)  # so the loop runs while the request hangs
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            release.set()
            plan = await reconciler.plan([], name="maps", namespace=namespace)
            await reconciler.apply(plan)  # waits for the set's turn

    with FaultyProxy(plane) as proxy:
        proxy.fault = hold
        asyncio.run(main())
        eventually(no_threads_of_ours)
        assert sum(request.is_write and "/configmaps/map" in request.uri for request in proxy.requests) == 1


def test_closing_ends_a_wait_with_an_error(credentials, other):
    async def main():
        async with aio.Reconciler(credentials, manager="operator") as reconciler:
            call = asyncio.create_task(reconciler.reconcile([deployment()], name="app", wait=1000))
            await in_thread(eventually, lambda: other.get(deployment()))
        with pytest.raises(rk.ClosedError):
            await call

    asyncio.run(main())


def test_a_notice_outlives_a_wait_that_timed_out(credentials, other):
    async def main():
        async with (
            aio.Reconciler(credentials, manager="operator") as reconciler,
            reconciler.subscribe() as notices,
        ):
            await reconciler.reconcile([config_map()], name="app")
            assert await notices.get(0.01) is None
            other.patch(config_map(), {"data": {"colour": "red"}})
            assert (await anext(notices)).name == "app"
        assert notices.closed
        assert [notice async for notice in notices] == []

    asyncio.run(main())
    eventually(no_threads_of_ours)


def test_a_watch_loses_no_event_to_cancellation_and_stop_ends_its_wait(credentials, other, namespace):
    async def main():
        async with aio.Watch(credentials, "v1", "ConfigMap", namespace=namespace) as watch:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(watch), 0.01)
            for name in "ab":
                other.create(config_map(name))
            assert [(await anext(watch)).object["metadata"]["name"] for _ in "ab"] == ["a", "b"]
            waiting = asyncio.ensure_future(anext(watch, "ended"))
            await asyncio.sleep(0)
        assert await waiting == "ended"
        assert watch.state is rk.WatchState.STOPPED
        async with aio.Watch(credentials, "v1", "Nothing") as watch:
            with pytest.raises(rk.InputError, match="Nothing"):
                await anext(watch)
        await anext(aio.Watch(credentials, "v1", "ConfigMap", namespace=namespace))  # and never stopped

    asyncio.run(main())
    gc.collect()
    eventually(no_threads_of_ours)


def test_cancelling_the_controller_cancels_the_function_that_it_awaits(
    credentials, new_owner, other, namespace
):
    async def main():
        entered, left = asyncio.Event(), asyncio.Event()

        async def children(owner):
            if owner["metadata"]["name"] == "stuck":
                entered.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    left.set()
            return [config_map()]

        async with aio.Reconciler(credentials, manager="operator") as reconciler:
            controller = aio.Controller(reconciler, *install_kind(other), children, namespace=namespace)
            running = asyncio.create_task(controller.run())
            new_owner("stuck")
            await in_thread(await_reason, other, new_owner())
            await entered.wait()
            running.cancel()
            await asyncio.wait_for(left.wait(), 60)

    asyncio.run(main())
    eventually(no_threads_of_ours)


def test_pods_run_side_by_side_and_a_cancelled_run_deletes_its_pod(plane, credentials, other, namespace):
    def fate(pod):
        return Fate.running() if pod["metadata"]["name"].startswith("endless") else Fate.exit(0)

    async def main():
        async with aio.PodRunner(credentials, manager="operator") as runner:
            endless = asyncio.create_task(runner.run(deployment(), name="endless", deadline=None))
            runs = [runner.run(deployment(), name=f"job{index}", deadline=60) for index in range(3)]
            assert [outcome.status for outcome in await asyncio.gather(*runs)] == ["succeeded"] * 3
            await in_thread(eventually, lambda: len(other.list("v1", "Pod")) == 1)
            endless.cancel()
            await in_thread(eventually, lambda: not other.list("v1", "Pod"))

    with Kubelet(plane, namespace, fate):
        asyncio.run(main())
