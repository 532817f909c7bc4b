import json
import threading
from functools import partial

import kopf
import pytest

import reconcilekit as rk
import reconcilekit.kopf
from reconcilekit._controller.loop import Loop
from tests.kopf_thread import running_kopf
from tests.shops import await_reason, conditions, install_kind, installed
from tests.support import config_map, crd, eventually, manifest


@pytest.fixture
def run_kopf(plane, kubeconfig, namespace):
    return partial(running_kopf, plane, kubeconfig, [namespace])


def test_an_async_function_runs_on_kopfs_loop_and_may_raise_its_errors(
    run_kopf, reconciler, new_owner, other
):
    kind, threads = install_kind(other), set()

    def register(registry):
        @reconcilekit.kopf.children(*kind, reconciler=reconciler, registry=registry, selector="!ignored")
        async def shop(owner):
            threads.add(threading.current_thread())
            if owner["spec"]["colour"] == "blue":
                raise kopf.TemporaryError("no blue today", delay=1000)
            if owner["spec"]["colour"] == "none":
                raise kopf.PermanentError("that is no colour")
            yield config_map(owner["metadata"]["name"])

    ignored = other.patch(new_owner("ignored", colour="red"), {"metadata": {"labels": {"ignored": "yes"}}})
    with run_kopf(register, standalone=True) as thread:
        owner = await_reason(other, new_owner(), "ReconcileFailed")
        assert conditions(owner)["Ready"]["message"] == "no blue today"
        await_reason(other, other.patch(owner, {"spec": {"colour": "none"}}), "InvalidInput")
        await_reason(other, other.patch(owner, {"spec": {"colour": "red"}}))
    assert threads == {thread}
    assert "status" not in other.get(ignored)


def test_a_replica_that_kopf_has_paused_mends_nothing_until_it_resumes(
    run_kopf, reconciler, new_owner, other, logs
):
    kind, peering = install_kind(other), manifest("kopf.dev/v1", "KopfPeering", "shops")
    definition = crd("KopfPeering", "kopf.dev")
    del definition["spec"]["versions"][0]["subresources"]

    def register(registry):
        decorate = reconcilekit.kopf.children(*kind, reconciler=reconciler, registry=registry)
        decorate(lambda owner: [config_map(**owner["spec"])])

    def pauses():
        return sum(log["event"] == "controller.paused" for log in logs)

    with installed(other, [definition, peering]), run_kopf(register, peering_name="shops"):
        owner, earlier = await_reason(other, new_owner()), pauses()
        other.patch(peering, {"status": {"leader": {"priority": 100, "lifetime": 3600}}})
        eventually(lambda: pauses() > earlier)
        with reconciler.subscribe() as notices:
            other.patch(owner, {"spec": {"colour": "green"}})
            other.patch(config_map(), {"data": {"colour": "the leader's"}})
            assert notices.get(60).drifted
        with pytest.raises(AssertionError):
            eventually(lambda: other.get(config_map())["data"]["colour"] != "the leader's", timeout=1)
        other.patch(peering, {"status": {"leader": None}})
        await_reason(other, owner)
        assert other.get(config_map())["data"]["colour"] == "green"


def test_a_deep_owner_and_an_endless_generator_fail_alone(run_kopf, reconciler, new_owner, other):
    def shop(owner):
        yield config_map(owner["metadata"]["name"])
        while owner["metadata"]["name"] == "endless":
            yield None

    def register(registry):
        reconcilekit.kopf.children(*install_kind(other), reconciler=reconciler, registry=registry)(shop)

    with run_kopf(register, standalone=True):
        await_reason(other, new_owner("endless"), "InvalidInput")
        for levels in (300, 1100):
            deep = json.loads("[" * levels + "]" * levels)
            await_reason(other, new_owner(f"deep-{levels}", deep=deep), "InvalidInput")
        await_reason(other, new_owner("good"))


def test_the_decorator_needs_one_source_of_a_reconciler():
    with pytest.raises(rk.InputError, match="manager= or reconciler="):
        reconcilekit.kopf.children("v1", "Pod", registry=kopf.OperatorRegistry())


def test_a_function_reads_waits_and_finalizes_under_kopf(run_kopf, reconciler, new_owner, other):
    kind, finalized = install_kind(other), []

    def finalize(owner, ctx):
        finalized.append(ctx.get("v1", "ConfigMap", "copy")["data"])

    def register(registry):
        @reconcilekit.kopf.children(*kind, reconciler=reconciler, registry=registry, finalize=finalize)
        async def shop(owner, ctx):
            yield config_map("copy", **(await ctx.require("v1", "ConfigMap", "source"))["data"])

    with run_kopf(register, standalone=True):
        owner = await_reason(other, new_owner(), "Waiting")
        other.create(config_map("source", colour="green"))
        other.delete(await_reason(other, owner))
        eventually(lambda: other.get(owner) is None)
    assert finalized == [{"colour": "green"}] and other.get(config_map("copy")) is None


def test_an_owner_whose_deletion_kopf_missed_is_forgotten(
    run_kopf, reconciler, new_owner, other, monkeypatch
):
    take, forget, forgotten = reconcilekit.kopf._Operator.take, Loop.forget, []

    async def deaf(self, event, **_):
        if event["type"] != "DELETED":
            await take(self, event)

    monkeypatch.setattr(reconcilekit.kopf._Operator, "take", deaf)
    monkeypatch.setattr(
        Loop, "forget", lambda self, ref, uid=None: forgotten.append(uid) or forget(self, ref, uid)
    )

    def shop(_):
        yield config_map("yielded")
        return [config_map("returned")]

    def register(registry):
        reconcilekit.kopf.children(*install_kind(other), reconciler=reconciler, registry=registry)(shop)

    with run_kopf(register, standalone=True):
        owner = await_reason(other, new_owner())
        assert other.get(config_map("returned"))
        other.delete(owner)
        eventually(lambda: owner["metadata"]["uid"] in forgotten)


def test_an_owner_that_left_the_selector_can_be_deleted_under_kopf(run_kopf, reconciler, new_owner, other):
    finalized = []

    def register(registry):
        options = {
            "reconciler": reconciler,
            "registry": registry,
            "selector": "!left",
            "finalize": finalized.append,
        }
        reconcilekit.kopf.children(*install_kind(other), **options)(lambda _: [config_map()])

    with run_kopf(register, standalone=True):
        owner = other.patch(await_reason(other, new_owner()), {"metadata": {"labels": {"left": "yes"}}})
        other.delete(owner)
        eventually(lambda: other.get(owner) is None)
    assert finalized


def test_effects_run_on_kopfs_loop_also_in_finalize(run_kopf, reconciler, new_owner, other):
    ran, errors = [], [kopf.TemporaryError("busy", delay=0.05)]

    async def work():
        if errors:
            raise errors.pop()
        ran.append(threading.current_thread())

    def register(registry):
        options = {"reconciler": reconciler, "finalize": lambda _: [rk.Effect("back up", work)]}
        decorate = reconcilekit.kopf.children(*install_kind(other), registry=registry, **options)
        decorate(lambda _: [config_map(), rk.Effect("seed", work, once="1")])

    with run_kopf(register, standalone=True) as thread:
        other.delete(owner := await_reason(other, new_owner()))
        eventually(lambda: not other.get(owner))
    assert ran == [thread, thread]
