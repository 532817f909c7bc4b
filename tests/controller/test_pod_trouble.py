"""The status says why pods do not come up."""

import pytest

from reconcilekit.testing import Fate, Kubelet
from tests.shops import Calls, await_message, await_reason, conditions
from tests.support import deployment, eventually, manifest

FATES = {
    "pull": (Fate.image_not_pulled("no such tag"), "container main: ImagePullBackOff: no such tag"),
    "crash": (Fate.exit(3, "hunter2"), "container main: CrashLoopBackOff after exit code 3"),
    "node": (Fate.unschedulable("too little memory"), "has no node: Unschedulable: too little memory"),
}


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("reconcilekit._controller.pod_trouble.PATIENCE", 0.3)


def workload(kind, name, **pod):
    made = deployment(name) | {"kind": kind}
    made["spec"]["template"]["spec"] |= pod
    if kind == "Job":
        made["apiVersion"], made["spec"]["template"]["spec"]["restartPolicy"] = "batch/v1", "OnFailure"
        del made["spec"]["selector"]
    return made


def test_each_fault_is_named_and_costs_nothing_while_it_lasts(plane, start, new_owner, other, audit):
    kinds = dict(zip(FATES, ("StatefulSet", "Job", "Deployment"), strict=True))
    calls = Calls(lambda _: [workload(kind, name) for name, kind in kinds.items()])
    with Kubelet(plane, other.namespace, lambda pod: FATES[pod["metadata"]["labels"]["app"]][0]) as kubelet:
        start(calls, resync=0.1)
        owner = new_owner()
        for _, words in FATES.values():
            assert "hunter2" not in await_message(other, owner, words)["message"]

        def is_quiet():
            audit.reset()
            calls.await_more()
            return not audit.requests

        eventually(is_quiet)
        kubelet.move("pull-0", Fate.waiting("CreateContainerConfigError"))
        assert "ImagePull" not in await_message(other, owner, "CreateContainerConfigError")["message"]


def test_a_refused_create_is_named_without_leave_to_read_pods(
    plane, start, new_reconciler, new_owner, other, allowed
):
    kinds, owner = ("Deployment", "StatefulSet", "Job"), new_owner()
    resources = (
        "keyedshops",
        "keyedshops/status",
        "configmaps",
        "events",
        "deployments",
        "statefulsets",
        "jobs",
    )
    narrow = new_reconciler(using=allowed(dict.fromkeys(resources, "*")))
    audit = plane.audit(f"system:serviceaccount:{other.namespace}:narrow")
    calls = Calls(lambda _: [workload(kind, kind.lower(), priorityClassName="absent") for kind in kinds])
    start(calls, narrow, resync=0.1)
    for kind in kinds:
        await_message(other, owner, f"/{kind.lower()}: a pod is refused: FailedCreate")
    audit.reset()
    calls.await_more()
    assert [each for each in audit.requests if each.status == 403] == []


def test_a_daemon_sets_pod_is_looked_at_and_the_cause_goes_with_the_fault(plane, start, new_owner, other):
    node = other.create(manifest("v1", "Node", other.namespace))
    agent = workload("DaemonSet", "agent", tolerations=[{"operator": "Exists"}])
    agent["spec"]["template"]["spec"]["nodeName"] = other.namespace
    try:
        with Kubelet(plane, other.namespace, Fate.image_not_pulled()) as kubelet:
            start(lambda _: [agent])
            await_message(other, owner := new_owner(), "ImagePullBackOff")
            kubelet.move(other.list("v1", "Pod")[0]["metadata"]["name"], Fate.running())
            assert "Cause" not in conditions(await_reason(other, owner))["Ready"]["message"]
    finally:
        other.delete(node)


def test_a_rollout_that_stops_at_an_image_is_logged(plane, start, new_reconciler, new_owner, other, logs):
    def release(image):
        return lambda owner: [deployment(owner["metadata"]["name"], image)]

    def fate(pod):
        return Fate.image_not_pulled() if pod["spec"]["containers"][0]["image"] == "app:2" else None

    with Kubelet(plane, other.namespace, fate):
        controller = start(release("app:1"))
        for owner in [new_owner(name) for name in "ab"]:
            await_reason(other, owner)
        controller.stop()
        start(release("app:2"), new_reconciler())
        eventually(lambda: "rollout.halted" in [each["event"] for each in logs])
