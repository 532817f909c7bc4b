"""A release that cannot become ready, and its correction, under kube-controller-manager."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

import reconcilekit as rk
import reconcilekit.aio
import reconcilekit.kopf
from reconcilekit.testing import Fate, Kubelet
from tests.kopf_thread import running_kopf
from tests.rollout.fleets import Fleet
from tests.rollout.releases import BAD, FIXED, GOOD, container_of, finalize, is_complete, release
from tests.support import config_map, eventually, secret


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@pytest.fixture(autouse=True)
def kubelet(plane, namespace):
    def fate(pod):
        return Fate.image_not_pulled() if pod["spec"]["containers"][0]["image"] == BAD else None

    with Kubelet(plane, namespace, fate):
        yield


def await_release(fleet, image):
    def has_arrived():
        workloads = fleet.workloads()
        images = {
            name: container_of(each)["image"] for name, each in workloads.items() if name in fleet.names
        }
        return images == dict.fromkeys(fleet.names, image) and all(map(is_complete, workloads.values()))

    eventually(has_arrived, timeout=180)


def await_broken(fleet, count):
    def broken():
        pods = fleet.other.list("v1", "Pod")
        return {
            pod["metadata"]["labels"]["app"] for pod in pods if pod["spec"]["containers"][0]["image"] == BAD
        }

    eventually(lambda: len(broken()) >= count)
    return broken()


def mend(fleet, names):
    """Once each of them has mended its drift, it has been planned, and could have taken the release."""
    for name in names:
        fleet.other.patch(config_map(name), {"data": {"colour": "drifted"}})
    eventually(
        lambda: all(
            each.get("data", {}).get("colour") != "drifted" for each in fleet.other.list("v1", "ConfigMap")
        )
    )


def serve_the_held(fleet, first):
    """An edit, a new Secret and a deletion. Returns the two owners whose own change has carried the release along."""
    other, (edited, rotated, deleted) = fleet.other, sorted(fleet.names - first)[:3]
    other.patch(fleet.owner(edited), {"spec": {"colour": "green"}})
    login = other.create(secret(rotated, password="new"))["metadata"]["uid"]
    other.delete(fleet.owner(deleted))
    fleet.names.remove(deleted)
    eventually(lambda: container_of(fleet.workloads()[edited])["env"][0]["value"] == "green")
    eventually(lambda: container_of(fleet.workloads()[rotated])["env"][1]["value"] == login)
    eventually(lambda: other.get(fleet.owner(deleted)) is None and deleted not in fleet.workloads())
    return {edited, rotated}


def test_a_bad_release_touches_5_of_50_across_a_kill_and_a_change_of_leader(other, kubeconfig, tmp_path):
    fleet, root = Fleet(other, 50), Path(__file__).parents[2]
    stack = contextlib.ExitStack()

    def replica(name, image):
        settings = tmp_path / f"{name}.json"
        settings.write_text(json.dumps({"kubeconfig": kubeconfig, "kind": fleet.kind, "image": image}))
        command = [sys.executable, "-m", "tests.rollout.releases", settings]
        with (tmp_path / name).open("wb") as output:
            process = subprocess.Popen(command, stdout=output, env=os.environ | {"PYTHONPATH": str(root)})
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    def await_leader(name):
        eventually(
            lambda: {f"call {each}" for each in fleet.names} <= set((tmp_path / name).read_text().split("\n"))
        )
        mend(fleet, fleet.names)

    with stack:
        old = replica("old", GOOD)
        eventually(lambda: fleet.having("Ready", "True").keys() == fleet.names, timeout=180)
        killed = replica("killed", BAD)
        old.terminate()
        first = fleet.await_halt(5)
        assert await_broken(fleet, 5) == first
        assert fleet.having("Ready", "True").keys() == fleet.names - first

        standby = replica("standby", BAD)
        killed.kill()
        await_leader("standby")
        assert fleet.touched() == first
        assert all(name in why for why in fleet.held().values() for name in first)

        begun = first | serve_the_held(fleet, first)
        successor = replica("successor", BAD)
        standby.terminate()
        await_leader("successor")
        assert fleet.touched() == begun
        assert fleet.notes() == ["begun"] * 2 + ["slot"] * 5

        replica("corrected", FIXED)
        successor.terminate()
        await_release(fleet, FIXED)
        eventually(lambda: not fleet.having("UpToDate", "False") and not fleet.notes())


@pytest.fixture
def operate(plane, kubeconfig, credentials, namespace):
    """Each run shares nothing with the one before, as after a restart."""

    @contextlib.contextmanager
    def sync(kind, function, **options):
        with (
            rk.Reconciler(credentials, manager="operator") as reconciler,
            rk.Controller(reconciler, *kind, function, namespace=namespace, **options),
        ):
            yield

    @contextlib.contextmanager
    def aio(kind, function, **options):
        async def work():
            async with rk.aio.Reconciler(credentials, manager="operator") as reconciler:
                controller = rk.aio.Controller(reconciler, *kind, function, namespace=namespace, **options)
                running = asyncio.create_task(controller.run())
                await asyncio.to_thread(stop.wait)
                controller.stop()
                await running

        stop, thread = threading.Event(), threading.Thread(target=asyncio.run, args=[work()])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    @contextlib.contextmanager
    def kopf(kind, function, **options):
        def register(registry):
            reconcilekit.kopf.children(*kind, reconciler=reconciler, registry=registry, **options)(function)

        with (
            rk.Reconciler(credentials, manager="operator") as reconciler,
            running_kopf(plane, kubeconfig, [namespace], register, standalone=True),
        ):
            yield

    return {"sync": sync, "aio": aio, "kopf": kopf}


@pytest.mark.parametrize(
    ("runner", "style", "status"),
    [
        ("sync", "stages", True),
        ("sync", "wait", True),
        ("sync", "roll", True),
        ("sync", "plain", False),
        ("aio", "plain", True),
        ("kopf", "plain", True),
    ],
)
def test_each_kind_of_release_stops_and_is_corrected(operate, other, request, runner, style, status):
    size = request.config.getoption("--soak-fleet")
    fleet, slots = Fleet(other, size, "StatefulSet" if style == "roll" else "Deployment"), max(size // 10, 1)

    @contextlib.contextmanager
    def running(image):
        calls = Counter()
        function = release(image, style, lambda name: calls.update([name]))
        with operate[runner](fleet.kind, function, status=status, finalize=finalize):
            eventually(lambda: calls.keys() >= fleet.names)
            yield

    def told():
        return {
            each["involvedObject"]["name"]
            for each in other.list("v1", "Event", fieldSelector="reason=RolloutHeld")
        }

    with running(GOOD):
        await_release(fleet, GOOD)
        eventually(lambda: not status or fleet.having("Ready", "True").keys() == fleet.names)
    with running(BAD):
        first = await_broken(fleet, slots)
        if status:
            assert fleet.await_halt(slots) == first
            assert fleet.having("Ready", "True").keys() == fleet.names - first
        else:
            eventually(lambda: told() >= fleet.names - first)
    with running(BAD):
        mend(fleet, fleet.names)
        assert (fleet.touched(), len(first)) == (first, slots)
        begun = first | serve_the_held(fleet, first)
        mend(fleet, fleet.names)
        assert fleet.touched() == begun
    with running(FIXED):
        await_release(fleet, FIXED)
        eventually(lambda: not fleet.having("UpToDate", "False") and not fleet.notes())


def test_turning_roll_on_over_outdated_pods_is_paced(operate, other):
    fleet = Fleet(other, 3, "StatefulSet")

    def await_templates(image):
        eventually(
            lambda: [container_of(each)["image"] for each in fleet.workloads().values()] == [image] * 3
        )

    for image in (GOOD, BAD):  # the second leaves the pods as they are
        with operate["sync"](fleet.kind, release(image, "on delete"), rollout=None):
            await_templates(image)
            eventually(lambda: fleet.having("Ready", "True").keys() == fleet.names)
    with operate["sync"](fleet.kind, release(BAD, "roll")):
        eventually(lambda: len(fleet.held()) == 2 or len(await_broken(fleet, 0)) > 1)
        mend(fleet, fleet.names)
        assert await_broken(fleet, 1) == fleet.names - fleet.held().keys()
        assert len(fleet.held()) == 2
