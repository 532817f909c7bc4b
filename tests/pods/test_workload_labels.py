"""A Pod or a Job made from a workload has none of the labels by which its pods are selected."""

import pickle

import pytest

import reconcilekit as rk
from reconcilekit.testing import Fate, Kubelet
from tests.support import deployment, manifest

LABELS = {"app": "demo", "tier": "front"}


def workload(api_version="apps/v1", kind="Deployment"):
    obj = deployment() | {"apiVersion": api_version, "kind": kind}
    obj["spec"]["template"]["metadata"]["labels"] = dict(LABELS)
    return obj


@pytest.mark.parametrize("kind", [("apps/v1", "StatefulSet"), ("example.com/v1", "Rollout")])
def test_only_the_labels_that_were_stated_again_reach_a_pod_or_a_job(kind):
    made = rk.PodTemplate(workload(*kind)).with_labels({"tier": "front"}).with_image("b")
    for template in (made, rk.PodTemplate(made), pickle.loads(pickle.dumps(made))):
        job = template.as_job("a")
        for labelled in (template.as_pod("a"), job, job["spec"]["template"]):
            assert labelled["metadata"]["labels"] == {"tier": "front"}
        assert template.as_template()["metadata"]["labels"] == LABELS


def test_a_job_keeps_its_labels_and_a_workloads_live_pod_does_not(other):
    template = workload()["spec"]["template"]
    job = manifest("batch/v1", "Job", "a", spec={"template": template})
    pod = rk.PodTemplate(job).as_pod("a")
    assert pod["metadata"]["labels"] == LABELS
    controller = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1", "controller": True}
    pod["metadata"]["ownerReferences"] = [controller]
    assert "labels" not in rk.PodTemplate(other.create(pod)).as_pod("copy")["metadata"]


@pytest.mark.parametrize(
    "source", [workload(), rk.PodTemplate(workload()).with_command(["migrate"])], ids=["dict", "template"]
)
def test_a_run_is_selected_by_none_of_the_workloads_labels(plane, credentials, namespace, other, source):
    with Kubelet(plane, namespace, Fate.exit(0)), rk.PodRunner(credentials, manager="op") as runner:
        assert runner.run(source, name="migrate", deadline=60, keep=True)
    [pod] = other.list("v1", "Pod")
    assert not pod["metadata"]["labels"].keys() & LABELS
