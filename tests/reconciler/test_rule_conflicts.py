"""Orders of events in which two rules of destruction meet."""

import pytest

import reconcilekit as rk
from reconcilekit.testing import Webhook
from tests.support import config_map, crd, deployment, manifest, secret, unique

KEEP = {"metadata": {"annotations": {"reconcilekit/keep": "true"}}}


@pytest.fixture
def role():
    return manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("role"))


def mounting(name, mode, other):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    other.apply(manifest("v1", "PersistentVolumeClaim", "data", spec=spec))
    workload = deployment(name)
    workload["spec"]["template"]["spec"]["volumes"] = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    ]
    return rk.with_policy(workload, stage=0)


@pytest.mark.parametrize(("mode", "stays"), [("ReadWriteMany", True), ("ReadWriteOnce", False)])
def test_an_old_workload_goes_first_only_for_a_claim_that_it_cannot_share(direct, other, mode, stays):
    direct.reconcile([mounting("old", mode, other)], name="set", prune=True)
    later = [] if stays else [rk.with_policy(config_map(), stage=1)]
    direct.reconcile([mounting("new", mode, other), *later], name="set", prune=True)
    assert (other.get(deployment("old")) is not None) == stays


def test_a_service_gives_up_its_port_while_a_later_stage_waits_for_its_replacement(direct, other):
    def desired(name, **port):
        spec = {"type": "NodePort", "ports": [{"port": 80, **port}]}
        return [manifest("v1", "Service", name, spec=spec), rk.with_policy(deployment(name), stage=1)]

    direct.reconcile(desired("old"), name="set", prune=True)
    port = other.get(desired("old")[0])["spec"]["ports"][0]["nodePort"]
    direct.reconcile(desired("new", nodePort=port), name="set", prune=True)
    assert [each["metadata"]["name"] for each in other.list("v1", "Service")] == ["new"]
    assert other.get(deployment("old"))


def test_a_replacement_that_is_recreated_is_still_waited_for(direct, other):
    def staged(name, **labels):
        workload = deployment(name)
        workload["spec"]["selector"]["matchLabels"] |= labels
        workload["spec"]["template"]["metadata"]["labels"] |= labels
        return [rk.with_policy(workload, stage=1, on_immutable="recreate")]

    for desired in (staged("old"), staged("new"), staged("new", tier="web"), staged("new", tier="web")):
        direct.reconcile(desired, name="set", prune=True)
    assert other.get(deployment("old"))


def test_history_is_bounded_while_a_stage_waits(direct, other):
    for version in "abcdef":
        waiting = [deployment(), rk.with_policy(secret(a="1"), stage=1)]
        direct.reconcile([rk.revision(config_map(v=version), history=2), *waiting], name="set", prune=True)
    assert len(other.list("v1", "ConfigMap", labelSelector="reconcilekit/revision")) == 3


def test_an_earlier_revision_that_is_kept_by_hand_loses_its_reference(direct, other):
    owner, first = other.create(config_map("owner")), rk.revision(config_map(v="1"))
    direct.reconcile([first], owner=owner)
    other.patch(first, KEEP)
    direct.reconcile([rk.revision(config_map(v="2"))], owner=owner)
    assert "ownerReferences" not in other.get(first)["metadata"]


def test_adopting_does_not_recreate_what_an_earlier_owner_left(direct, other):
    def frozen(value):
        return [rk.with_policy(secret(a=value) | {"immutable": True}, on_immutable="recreate")]

    direct.reconcile(frozen("1"), owner=other.create(config_map("owner")))
    orphan = other.patch(secret(), {"metadata": {"ownerReferences": None}})
    other.delete(config_map("owner"))
    with pytest.raises(rk.ApplyError, match="immutable"):
        direct.reconcile(frozen("2"), owner=other.create(config_map("owner")), adopt=True)
    assert other.get(orphan) == orphan


def test_a_crd_that_holds_a_kept_member_is_not_recreated(direct, other):
    group = unique("g") + ".example.com"
    old, new = (
        rk.with_policy(crd("Vol", group, scope=s), on_immutable="recreate") for s in ("Namespaced", "Cluster")
    )
    kept = rk.with_policy(manifest(f"{group}/v1", "Vol", "data"), keep=True)
    direct.reconcile([old, kept], name="set", delete_protected=True)
    with pytest.raises(rk.ApplyError, match="would delete other members"):
        direct.reconcile([new], name="set", prune=True, delete_protected=True)
    assert other.get(kept)


def test_a_denial_that_sets_a_condition_is_no_reason_to_recreate(plane, direct, other, namespace):
    def desired(size):
        return [rk.with_policy(config_map(size=size), on_immutable="recreate")]

    direct.reconcile(desired("1"), name="set")
    before, said = other.get(config_map()), ["size cannot be changed without approval"]
    with Webhook(
        plane, namespace, ["configmaps"], validate=lambda review: review.deny(said[0]), operations=["UPDATE"]
    ):
        with pytest.raises(rk.ApplyError, match="approval"):
            direct.reconcile(desired("2"), name="set")
        assert other.get(before) == before
        said[0] = "size cannot be changed after creation"
        assert direct.reconcile(desired("2"), name="set").plan.actions[0].verb == "recreate"


def test_making_and_deleting_a_set_again_and_again_is_no_loop(direct):
    for _ in range(10):
        assert direct.reconcile([config_map()], name="set", prune=True).changed
        assert direct.delete(name="set").changed


def test_a_finalizer_may_spell_delete_as_an_empty_prune(direct, other, role):
    owner = other.create(config_map() | {"metadata": {"name": "owner", "finalizers": ["example.com/mine"]}})
    direct.reconcile([role], owner=owner)
    other.delete(owner)
    direct.reconcile([], owner=other.get(owner), prune=True, allow_empty=True)
    assert other.get(role) is None


def test_a_late_plan_creates_nothing_for_an_owner_that_has_gone(direct, other, role):
    owner = other.create(config_map("owner"))
    plan = direct.plan([role], owner=owner)
    other.delete(owner)
    assert "left alone" in direct.apply(plan).warnings[0]
    assert other.get(role) is None
