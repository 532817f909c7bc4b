import copy
import pickle

import pytest

import reconcilekit as rk
from tests.support import deployment, manifest

NEW = "example.invalid/app:2"
ON_DELETE = {"type": "OnDelete"}


def workload(kind="Deployment", container=None, **spec):
    obj = deployment(**container or {}) | {"kind": kind}
    obj["spec"].pop("replicas", None)
    obj["spec"] |= spec
    return obj


def partition(number):
    return {"type": "RollingUpdate", "rollingUpdate": {"partition": number}}


def rolls(plan):
    assert rk.ActionPlan.from_json(plan.to_json()) == pickle.loads(pickle.dumps(plan)) == plan
    found = any(action.rolls_pods for action in plan.actions)
    assert ("replaces its pods" in str(plan)) == ("rollsPods" in plan.to_json()) == found
    return found


@pytest.mark.parametrize(
    ("kind", "before", "after", "expected"),
    [
        ("Deployment", {}, {}, True),
        ("Deployment", {"replicas": 0}, {"replicas": 0}, False),
        ("Deployment", {"replicas": 0}, {"replicas": 2}, False),
        ("Deployment", {"replicas": 2}, {"replicas": 0}, False),
        ("Deployment", {}, {"paused": True}, False),
        ("Deployment", {"paused": True}, {"paused": False}, True),
        ("StatefulSet", {}, {}, True),
        ("StatefulSet", {"updateStrategy": ON_DELETE}, {"updateStrategy": ON_DELETE}, False),
        ("StatefulSet", {"replicas": 2}, {"replicas": 2, "updateStrategy": partition(2)}, False),
        ("StatefulSet", {"replicas": 2}, {"replicas": 2, "updateStrategy": partition(1)}, True),
        ("DaemonSet", {}, {}, True),
        ("DaemonSet", {}, {"updateStrategy": ON_DELETE}, False),
        ("ReplicaSet", {}, {}, False),
    ],
)
def test_a_new_image_rolls_by_the_rules_of_the_workload(direct, other, kind, before, after, expected):
    old, new = workload(kind, **before), workload(kind, {"image": NEW}, **after)
    assert not rolls(direct.reconcile([old], name="set").plan)
    assert rolls(direct.plan([new], name="set")) == expected
    assert rolls(rk.ActionPlan.between([old], [new])) == expected
    assert rolls(rk.ActionPlan.against([other.get(old)], [new])) == expected
    assert not rolls(rk.ActionPlan.between([old], []))


def test_stating_or_dropping_the_servers_defaults_rolls_nothing(direct, other):
    bare = deployment(
        ports=[{"containerPort": 80}],
        readinessProbe={"httpGet": {"port": 80}},
        livenessProbe={"grpc": {"port": 80}},
        env=[
            {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "B", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
        ],
    )
    pod = bare["spec"]["template"]["spec"]
    images = ("a", "a:latest", "example.invalid:5000/a", "a@sha256:" + "0" * 64)
    pod["initContainers"] = [{"name": f"c{n}", "image": image} for n, image in enumerate(images)]
    pod["volumes"] = [
        {"name": "a", "configMap": {"name": "a"}},
        {"name": "b", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}},
        {"name": "c", "hostPath": {"path": "/c"}},
    ]
    direct.reconcile([bare], name="set")
    stated = copy.deepcopy(bare)
    stated["spec"]["template"] = other.get(bare)["spec"]["template"]
    for old, new in ((bare, stated), (stated, bare)):
        plan = rk.ActionPlan.between([old], [new])
        assert plan
        assert not rolls(plan)
        assert not rolls(direct.reconcile([new], name="set").plan)
    assert other.get(bare)["spec"]["template"] == stated["spec"]["template"]
    assert rolls(rk.ActionPlan.between([deployment(imagePullPolicy="Always")], [deployment()]))


@pytest.mark.parametrize(
    ("kind", "held", "released", "updated", "expected"),
    [
        ("Deployment", {"paused": True}, {"paused": False}, 0, True),
        ("Deployment", {"paused": True}, {"paused": False}, 3, False),
        ("Deployment", {}, {"minReadySeconds": 5}, 0, False),
        ("StatefulSet", {"updateStrategy": ON_DELETE}, {"updateStrategy": partition(0)}, 1, True),
        ("StatefulSet", {"updateStrategy": partition(2)}, {"updateStrategy": partition(1)}, 1, True),
        ("StatefulSet", {"updateStrategy": partition(2)}, {"updateStrategy": partition(1)}, 2, False),
    ],
)
def test_releasing_a_change_that_was_held_back_rolls(kind, held, released, updated, expected):
    live = workload(kind, replicas=3, **held) | {"status": {"replicas": 3, "updatedReplicas": updated}}
    assert rolls(rk.ActionPlan.against([live], [workload(kind, replicas=3, **released)])) == expected


def test_mending_drift_in_a_template_rolls(direct, other):
    direct.reconcile([deployment()], name="set")
    live = other.get(deployment())
    live["spec"]["template"]["spec"]["containers"][0]["image"] = NEW
    assert other.send("PUT", other.path(live), live)[0] == 200
    assert rolls(direct.plan([deployment()], name="set"))


def job(image):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}
    return manifest("batch/v1", "Job", "demo", spec={"template": {"spec": pod}})


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (job("a:1"), job("a:2"), True),
        (workload("StatefulSet"), workload("StatefulSet", podManagementPolicy="Parallel"), False),
        (
            workload("StatefulSet"),
            workload("StatefulSet", {"image": NEW}, podManagementPolicy="Parallel"),
            True,
        ),
    ],
)
def test_a_recreate_rolls_unless_the_pods_stay(direct, old, new, expected):
    direct.reconcile([old], name="set")
    plan = direct.plan([rk.with_policy(new, on_immutable="recreate")], name="set")
    assert (plan.actions[0].verb, rolls(plan)) == ("recreate", expected)
