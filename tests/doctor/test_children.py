"""Owners whose children multiply, and those that merely have many, under the real controller manager."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconcilekit.testing import Fate, Kubelet, Webhook
from tests.support import config_map, deployment, eventually, manifest

IMAGE = "spec.template.spec.containers[name=main].image"


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


def rewriting(plane, other, resource, rewrite):
    def mutate(review):
        changed = review.object
        rewrite(changed)
        return review.allow(changed)

    return Webhook(plane, other.namespace, resource, mutate=mutate, operations="CREATE")


def rewrite_image(obj):
    obj["spec"]["template"]["spec"]["containers"][0]["image"] = "mirror.invalid/app:1"


def stamp(obj):
    obj["spec"]["template"]["metadata"]["annotations"] = {"nonce": hex(time.time_ns())}


def child_of(owner, obj, **metadata):
    reference = {name: owner[name] for name in ("apiVersion", "kind")} | {"controller": True}
    reference |= {name: owner["metadata"][name] for name in ("name", "uid")}
    return obj | {"metadata": {"ownerReferences": [reference], **metadata}}


def idle(obj):
    obj["spec"]["replicas"] = 0
    return obj


@pytest.mark.parametrize(
    ("rewrite", "path"), [(rewrite_image, IMAGE), (stamp, "spec.template.metadata.annotations")]
)
def test_a_runaway_names_the_deployment_the_field_and_the_webhook(plane, other, examine, rewrite, path):
    with rewriting(plane, other, "replicasets", rewrite) as webhook, examine() as conclude:
        other.create(idle(deployment()))
        eventually(lambda: (other.get(deployment())["status"].get("collisionCount") or 0) >= 12)
        (finding,) = conclude().findings
        other.delete(deployment())
    assert (finding.problem, finding.ref.kind, finding.ref.name) == ("multiplying", "Deployment", "demo")
    assert [field.path for field in finding.fields] == [path]
    assert finding.managers == ("kube-controller-manager",)
    assert [name.partition("/")[0] for name in finding.webhooks] == [webhook.name]
    assert finding.tally.count >= 10


def test_a_runaway_that_a_quota_has_stopped_is_found_until_it_is_fixed(plane, other, examine):
    quota = other.create(
        manifest("v1", "ResourceQuota", "few", spec={"hard": {"count/replicasets.apps": "8"}})
    )
    eventually(lambda: other.get(quota)["status"].get("used"))
    with rewriting(plane, other, "replicasets", rewrite_image):
        other.create(deployment())
        eventually(lambda: "exceeded quota" in str(other.get(deployment())["status"]))
        with examine() as conclude:
            (finding,) = conclude().findings
        assert (finding.ref.name, finding.fields[0].path) == ("demo", IMAGE)
        other.patch(deployment(), deployment(image="mirror.invalid/app:1"))
        eventually(lambda: other.get(deployment())["status"].get("observedGeneration") == 2)
        with examine() as conclude:
            assert conclude().findings == ()
        other.delete(deployment())


def test_pods_that_admission_relabels_out_of_their_selector_are_a_runaway(plane, other, examine, shop):
    template = deployment()["spec"]["template"]
    owner = shop(replicas=1, template=template)
    with (
        rewriting(plane, other, "pods", lambda pod: pod["metadata"]["labels"].update(app="other")),
        examine() as conclude,
    ):
        for _ in range(8):
            if not other.list("v1", "Pod", labelSelector="app=demo"):
                pod = manifest("v1", "Pod", "", spec=template["spec"])
                other.create(
                    child_of(owner, pod, generateName="shop-", **template["metadata"]), "shop-operator"
                )
        (finding,) = conclude().findings
    assert (finding.ref.kind, finding.managers) == ("Shop", ("shop-operator",))
    assert [field.path for field in finding.fields] == ["spec.template.metadata.labels.app"]


def test_an_operator_that_keeps_creating_the_same_child_is_a_runaway(other, examine, shop):
    owner, done = shop(), threading.Event()

    def operate():
        while not done.wait(0.02):
            other.create(child_of(owner, config_map(), generateName="settings-"), "shop-operator")

    with ThreadPoolExecutor() as pool, examine() as conclude:
        pool.submit(operate)
        try:
            eventually(lambda: len(other.list("v1", "ConfigMap")) > 50)
            (finding,) = conclude().findings
        finally:
            done.set()
    assert (finding.problem, finding.ref.kind, finding.fields[0].path) == (
        "multiplying",
        "Shop",
        "metadata.name",
    )


def test_an_operator_with_many_children_is_healthy(other, examine, shop):
    counted, numbered, varied = shop("counted", workers={"count": 30}), shop("numbered"), shop("varied")
    with examine() as conclude:
        for n in range(30):
            other.create(child_of(counted, config_map(), generateName="worker-"))
            other.create(child_of(numbered, config_map(), name=f"part-{n}"))
            other.create(child_of(varied, config_map(step=str(n)), generateName="step-"))
            other.create(
                child_of(varied, manifest("v1", "ServiceAccount", ""), name="role-" + "ea" * (n + 1) + "t")
            )
        report = conclude()
    assert report.events >= 120
    assert report.findings == ()


def test_rollouts_rollbacks_and_a_scale_up_are_healthy(plane, other, examine):
    def roll(image, replicas, manager="ci"):
        obj = deployment(image=image)
        obj["spec"] |= {"replicas": replicas, "revisionHistoryLimit": 1}
        generation = (other.replace if other.get(obj) else other.create)(obj, manager)["metadata"][
            "generation"
        ]
        done = {"observedGeneration": generation, "replicas": replicas, "updatedReplicas": replicas}
        eventually(lambda: (done | {"readyReplicas": replicas}).items() <= other.get(obj)["status"].items())

    quota = other.create(manifest("v1", "ResourceQuota", "pods", spec={"hard": {"pods": "500"}}))
    eventually(lambda: other.get(quota)["status"].get("used"))
    with Kubelet(plane, other.namespace), examine() as conclude:
        for version in (1, 2, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10):
            roll(f"example.invalid/app:{version}", 2)
        roll("example.invalid/app:10", 60, "autoscaler")
        roll("example.invalid/app:10", 1, "autoscaler")
        report = conclude()
        other.delete(deployment())
    assert report.events > 200
    assert report.findings == ()


def test_jobs_cron_jobs_and_stateful_sets_are_healthy(plane, other, examine):
    template = {"spec": deployment()["spec"]["template"]["spec"] | {"restartPolicy": "Never"}}
    job = manifest(
        "batch/v1", "Job", "many", spec={"completions": 20, "parallelism": 10, "template": template}
    )
    suspended = {"template": template, "suspend": True}
    cron = manifest(
        "batch/v1", "CronJob", "often", spec={"schedule": "0 3 1 1 *", "jobTemplate": {"spec": suspended}}
    )
    database = deployment("db") | {"kind": "StatefulSet"}
    database["spec"]["replicas"] = 12
    with (
        Kubelet(
            plane,
            other.namespace,
            lambda pod: Fate.exit(0) if "many" in pod["metadata"]["name"] else None,
        ),
        examine() as conclude,
    ):
        other.create(job)
        other.create(database)
        cron = other.create(cron)
        for minute in range(15):
            other.create(child_of(cron, job | {"spec": suspended}, name=f"often-2960{minute:04}"))
        eventually(lambda: other.get(job)["status"].get("succeeded") == 20)
        eventually(lambda: other.get(database)["status"].get("readyReplicas") == 12)
        report = conclude()
    assert report.events > 80
    assert report.findings == ()
