"""The Reconciler under a real webhook that rewrites what it sends."""

import base64
import time

import pytest

import reconcilekit as rk
from reconcilekit.testing import Webhook
from tests.support import config_map, deployment, eventually, secret

CONTAINERS = "spec.template.spec.containers"
ENV = [{"name": "B", "value": "1"}, {"name": "A", "value": "2"}]


def containers(obj):
    return obj["spec"]["template"]["spec"]["containers"]


def rewrite_image(obj):
    containers(obj)[0]["image"] = "mirror.invalid/" + containers(obj)[0]["image"].removeprefix(
        "mirror.invalid/"
    )


def sort_env(obj):
    containers(obj)[0]["env"].sort(key=lambda variable: variable["name"])


def inject_sidecar(obj):
    if containers(obj)[0]["name"] != "sidecar":
        containers(obj).insert(0, {"name": "sidecar", "image": "example.invalid/proxy"})


def drop_env(obj):
    containers(obj)[0]["env"] = [
        variable for variable in containers(obj)[0]["env"] if variable["name"] != "B"
    ]


def rewrite_password(obj):
    obj["data"]["password"] = base64.b64encode(b"from-the-vault").decode()


def stamp(obj):
    obj["metadata"].setdefault("annotations", {})["admitted-at"] = str(time.time_ns())


def stamp_template(obj):
    stamp(obj["spec"]["template"])


def rewriting(plane, namespace, resource, rewrite):
    def mutate(review):
        changed = review.object
        rewrite(changed)
        return review.allow(changed)

    return Webhook(plane, namespace, resource, mutate=mutate)


def workload(version):
    return deployment(image=f"example.invalid/app:{version}", env=ENV)


def login(version):
    return secret(password="hunter2", user=f"user-{version}")


@pytest.mark.parametrize("cache", [True, False], ids=["cached", "direct"])
@pytest.mark.parametrize(
    ("desired", "rewrite", "path"),
    [
        (workload, rewrite_image, f"{CONTAINERS}[name=main].image"),
        (workload, sort_env, f"{CONTAINERS}[name=main].env"),
        (workload, drop_env, f"{CONTAINERS}[name=main].env[name=B]"),
        (workload, inject_sidecar, f"{CONTAINERS}[name=sidecar]"),
        (workload, stamp, "metadata.annotations.admitted-at"),
        (workload, stamp_template, "spec.template.metadata.annotations"),
        (login, rewrite_password, "data.password"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
class TestARewrittenChild:
    def test_it_settles_at_once_and_after_a_restart(
        self, plane, namespace, new_reconciler, audit, desired, rewrite, path, cache
    ):
        resource = desired(1)["kind"].lower() + "s"
        with rewriting(plane, namespace, resource, rewrite):
            reconciler = new_reconciler(cache=cache)
            for version in (1, 2):
                assert reconciler.reconcile([desired(version)], name="set").changed
                audit.reset()
                for same in (reconciler, reconciler, new_reconciler(cache=cache)):
                    assert str(same.plan([desired(version)], name="set")) == ""
                    assert not same.reconcile([desired(version)], name="set").changed
                assert audit.writes == []

    def test_the_result_names_the_field(
        self, plane, namespace, new_reconciler, desired, rewrite, path, cache
    ):
        with rewriting(plane, namespace, desired(1)["kind"].lower() + "s", rewrite):
            result = new_reconciler(cache=cache).reconcile([desired(1)], name="set")
        (outcome,) = result.outcomes
        assert [change.path[: len(path)] for change in outcome.rewritten] == [path]
        for value in ("hunter2", "from-the-vault"):
            for spelling in (value, base64.b64encode(value.encode()).decode()):
                assert spelling not in result.to_json() + repr(result)


class TestWithTheControllerManager:
    @pytest.fixture
    def plane(self, control_plane_with_controllers):
        return control_plane_with_controllers

    def test_a_controller_built_on_revisions_makes_one_child(self, plane, other, new_reconciler, audit):
        owner = other.create(config_map("owner"))

        def children(version):
            return [rk.revision(workload(version) | {"kind": "ReplicaSet"})]

        with rewriting(plane, other.namespace, "replicasets", rewrite_image):
            for _ in range(3):
                reconciler = new_reconciler()
                for _ in range(20):
                    reconciler.reconcile(children(1), owner=owner, prune=True)
                eventually(lambda: other.list("v1", "Pod"))
            (child,) = other.list("apps/v1", "ReplicaSet")
            assert containers(child)[0]["image"].startswith("mirror.invalid/")
            assert len([write for write in audit.writes if write.resource == "replicasets"]) == 1
            reconciler.reconcile(children(2), owner=owner, prune=True)
            assert len(other.list("apps/v1", "ReplicaSet")) == 2
