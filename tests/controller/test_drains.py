"""A drain runs only when a ready pod may go, and a roll keeps to a release's pace."""

import asyncio
from functools import partial

import pytest

import reconcilekit as rk
import reconcilekit.kopf
from reconcilekit import aio
from reconcilekit.testing import Fate, Kubelet
from tests.controller.test_rolls import REVISION, removed, server, versions
from tests.kopf_thread import running_kopf
from tests.shops import await_message, await_reason, conditions, install_kind
from tests.support import eventually


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@pytest.fixture(autouse=True)
def kubelet(plane, namespace):
    def fate(pod):
        return Fate.running(ready=not pod["spec"]["containers"][0]["image"].endswith(":broken"))

    with Kubelet(plane, namespace, fate) as kubelet:
        yield kubelet


def database(drain, version, ctx):
    yield server(version, replicas=2)
    live = ctx.get("apps/v1", "StatefulSet", "db")
    if live and live["status"].get("observedGeneration") == live["metadata"]["generation"]:
        pods = [
            pod["metadata"] for pod in ctx.list("v1", "Pod") if "deletionTimestamp" not in pod["metadata"]
        ]
        for pod in [pod for pod in pods if pod["labels"][REVISION] != live["status"]["updateRevision"]][-1:]:
            yield rk.Effect(f"drain {pod['name']}", partial(drain, pod["name"]), once=pod["uid"])


def test_a_broken_release_and_its_rollback_drain_no_pod_that_stays(
    start, new_reconciler, new_owner, other, namespace
):
    ran = []

    def children(owner, ctx):
        yield from database(ran.append, version := owner["spec"]["version"], ctx)
        yield rk.Effect("migrate", partial(ran.append, version), once=str(version), stage=1)

    start(children)
    owner = await_reason(other, new_owner(version=1))
    other.patch(owner, {"spec": {"version": "broken"}})
    await_message(other, owner, "1 of 2 pods are ready, and 1 of 2 pods are updated")

    def previewed(version):
        kind, release = (
            (owner["apiVersion"], owner["kind"]),
            lambda _, ctx: database(pytest.fail, version, ctx),
        )
        preview = rk.Controller(new_reconciler(), *kind, release, namespace=namespace).preview()
        return [effect for effects in preview.effects.values() for effect in effects]

    previews = previewed(1), previewed(2)
    await_reason(other, other.patch(owner, {"spec": {"version": 1}}))
    assert ran == [1, "db-1"] and versions(other) == ["1", "1"]
    assert previews == ([], ["drain db-0"])


@pytest.mark.parametrize("loop", ["asyncio", "kopf"])
def test_an_async_drain_comes_before_each_pod(
    loop, plane, kubeconfig, credentials, reconciler, new_owner, other, namespace
):
    ran, kind = [], install_kind(other)

    async def drain(name):
        ran.append((name, versions(other)))

    async def children(owner, ctx):
        for each in await asyncio.to_thread(list, database(drain, owner["spec"]["version"], ctx)):
            yield each

    def upgrade():
        owner = await_reason(other, new_owner(version=1))
        await_reason(other, other.patch(owner, {"spec": {"version": 2}}))

    async def main():
        async with aio.Reconciler(credentials, manager="operator") as using:
            running = asyncio.create_task(aio.Controller(using, *kind, children, namespace=namespace).run())
            await asyncio.to_thread(upgrade)
            running.cancel()
            await asyncio.wait([running])

    def register(registry):
        reconcilekit.kopf.children(*kind, reconciler=reconciler, registry=registry)(children)

    if loop == "asyncio":
        asyncio.run(main())
    else:
        with running_kopf(plane, kubeconfig, [namespace], register, standalone=True):
            upgrade()
    assert ran == [("db-1", ["1", "1"]), ("db-0", ["1", "2"])] and versions(other) == ["2", "2"]


def test_owners_whose_pods_are_only_outdated_take_slots(start, new_owner, other, audit):
    def children(owner):
        yield server(1, owner["metadata"]["name"], replicas=1)

    controller = start(children)
    owners = [await_reason(other, new_owner(name)) for name in "ab"]
    controller.stop()
    for name in "ab":
        restart = {"spec": {"template": {"metadata": {"annotations": {"restarted": "today"}}}}}
        live = other.patch(server(1, name), restart)
        eventually(lambda live=live: rk.readiness(other.get(live)).reason == "0 of 1 pods are updated")

    def reasons():
        return {each["reason"] for owner in owners for each in conditions(other.get(owner)).values()}

    start(children, rollout=rk.Rollout(at_once=1, soak=600))
    eventually(lambda: len(removed(audit)) > 1 or (removed(audit) and {"Ready", "RolloutHeld"} <= reasons()))
    assert len(removed(audit)) == 1


def test_the_roll_of_an_edit_goes_on_after_a_restart_outside_the_window(start, new_owner, other):
    def children(owner, waits=False):
        yield server(owner["spec"]["version"], replicas=1)
        if waits and owner["spec"]["version"] == 2:
            raise rk.Wait("catching up")

    never = rk.Rollout(when=lambda owner: False)
    controller = start(lambda owner: children(owner, waits=True), rollout=never)
    owner = await_reason(other, new_owner(version=1))
    await_reason(other, other.patch(owner, {"spec": {"version": 2}}), "Waiting")
    controller.stop()
    start(lambda owner: children(owner), rollout=never)
    eventually(lambda: versions(other) == ["2"] or "UpToDate" in conditions(other.get(owner)))
    assert versions(other) == ["2"]
