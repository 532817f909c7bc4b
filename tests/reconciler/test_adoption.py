import pytest

import reconcilekit as rk
from tests.generated import application
from tests.support import config_map, deployment, manifest, secret


def test_a_strangers_object_is_refused_before_anything_is_written(reconciler, other, audit):
    theirs = other.create(secret(password="theirs"))
    with pytest.raises(rk.OwnershipError, match=r"Secret .*/demo exists and is not part of .*adopt=True"):
        reconciler.reconcile([config_map(), secret(password="ours")], name="set")
    assert audit.writes == []
    assert other.get(theirs) == theirs


@pytest.mark.parametrize(("manager", "name"), [("operator", "second"), ("another", "first")])
def test_another_sets_object_is_refused_until_it_is_adopted(new_reconciler, manager, name):
    first, second = new_reconciler(cache=False), new_reconciler(manager, cache=False)
    first.reconcile([config_map()], name="first")
    with pytest.raises(rk.OwnershipError, match="belongs to another set"):
        second.plan([config_map()], name=name)

    second.reconcile([config_map()], name=name, adopt=True)

    assert not second.plan([config_map()], name=name)
    assert not first.delete(name="first").changed
    with pytest.raises(rk.OwnershipError):
        first.plan([config_map()], name="first")


def test_a_copy_of_our_marks_proves_nothing(direct, other):
    direct.reconcile([config_map("original")], name="set")
    duplicate = other.get(config_map("original"))
    duplicate["metadata"] = duplicate["metadata"] | {"name": "copy", "uid": None, "resourceVersion": None}
    other.create(duplicate)
    with pytest.raises(rk.OwnershipError):
        direct.plan([config_map("copy")], name="set")


def test_another_controllers_child_cannot_be_adopted(direct, other):
    first, second = other.create(config_map("first")), other.create(config_map("second"))
    direct.reconcile([config_map()], owner=first)
    with pytest.raises(rk.OwnershipError, match="controlled by ConfigMap first"):
        direct.plan([config_map()], owner=second, adopt=True)


def test_an_owner_made_anew_must_adopt_its_namesakes_children(direct, other):
    direct.reconcile([config_map()], owner=other.create(config_map("owner")))
    other.delete(config_map("owner"))
    successor = other.create(config_map("owner"))
    with pytest.raises(rk.OwnershipError, match="earlier owner of the same name"):
        direct.plan([config_map()], owner=successor)

    direct.reconcile([config_map()], owner=successor, adopt=True)

    references = other.get(config_map())["metadata"]["ownerReferences"]
    assert [reference["uid"] for reference in references] == [successor["metadata"]["uid"]]


@pytest.mark.parametrize("written_by", ["create", "apply"])
def test_adopting_rolls_no_pods_and_changes_no_field(direct, other, written_by):
    desired = application(0)
    before = [getattr(other, written_by)(obj, manager="old-operator") for obj in desired]
    stamp = {
        "spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}}
    }
    before[-1] = other.patch(
        desired[-1], stamp, manager="old-operator" if written_by == "create" else "kubectl"
    )

    plan = direct.plan(desired, name="set", adopt=True)
    assert [(action.reason, action.changes) for action in plan.actions] == [("adoption", ())] * len(desired)
    direct.apply(plan)

    for old in before:
        new = other.get(old)
        assert new["metadata"]["uid"] == old["metadata"]["uid"]
        assert new | {"metadata": None} == old | {"metadata": None}
    assert not direct.plan(desired, name="set")


def test_adopting_removes_the_predecessors_leftovers_and_keeps_what_others_added(direct, other):
    old = deployment(args=["--old"])
    old["spec"]["replicas"] = 5
    other.create(old, manager="old-operator")
    sidecar = {"name": "proxy", "image": "example.invalid/proxy"}
    other.patch(
        old, [{"op": "add", "path": "/spec/template/spec/containers/-", "value": sidecar}], manager="mesh"
    )

    plan = direct.plan([deployment()], name="set", adopt=True)
    assert [change.path for change in plan.actions[0].changes] == [
        "spec.template.spec.containers[name=main].args"
    ]
    direct.apply(plan)

    spec = other.get(old)["spec"]
    assert [(c["name"], c.get("args")) for c in spec["template"]["spec"]["containers"]] == [
        ("main", None),
        ("proxy", None),
    ]
    assert spec["replicas"] == 5


def test_a_restored_object_is_applied_once_and_its_fields_can_be_removed_again(direct, other):
    direct.reconcile([config_map(a="1", b="2")], name="set")
    other.patch(config_map(), [{"op": "replace", "path": "/metadata/managedFields", "value": [{}]}])

    assert [
        action.reason for action in direct.reconcile([config_map(a="1", b="2")], name="set").plan.actions
    ] == ["ownership"]
    assert not direct.plan([config_map(a="1", b="2")], name="set")
    direct.reconcile([config_map(a="1")], name="set")
    assert other.get(config_map())["data"] == {"a": "1"}


def test_a_digest_from_another_release_causes_no_write(direct, other, audit):
    direct.reconcile([deployment()], name="set")
    live = other.get(deployment())
    ours = deployment()
    ours["metadata"] = {name: live["metadata"][name] for name in ("name", "labels", "annotations")}
    ours["metadata"]["annotations"]["reconcilekit/digest"] = "v0:0123"
    other.apply(ours, manager="operator")
    audit.reset()
    assert not direct.reconcile([deployment()], name="set").changed
    assert audit.writes == []


def test_a_field_that_another_applier_shares_on_purpose_stays(direct, other):
    direct.reconcile([config_map(a="1", b="2")], name="set")
    other.apply(config_map(b="2"))
    result = direct.reconcile([config_map(a="1")], name="set")
    assert [change for action in result.plan.actions for change in action.changes] == []
    assert other.get(config_map())["data"] == {"a": "1", "b": "2"}


def test_a_refused_adoption_leaves_the_object_as_it_was(direct, other):
    theirs = other.create(deployment(), manager="kubectl-create")
    with pytest.raises(rk.ApplyError, match="imagePullPolicy"):
        direct.reconcile([deployment(imagePullPolicy="Sometimes")], name="set", adopt=True)
    assert other.get(theirs) == theirs


def test_adopting_a_bound_claim_leaves_it_bound(direct, other):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest("v1", "PersistentVolumeClaim", "demo", spec=spec)
    other.create(claim | {"spec": spec | {"volumeName": "volume"}}, manager="kube-controller-manager")
    assert direct.reconcile([claim], name="set", adopt=True).outcomes[0].changes == ()
    assert other.get(claim)["spec"]["volumeName"] == "volume"


def test_a_field_that_someone_edited_and_put_back_can_still_be_removed(direct, other):
    direct.reconcile([config_map(a="1", debug="off")], name="set")
    for value in ("on", "off"):
        other.patch(config_map(), {"data": {"debug": value}})
    assert (
        direct.reconcile([config_map(a="1", debug="off")], name="set").plan.actions[0].reason == "ownership"
    )
    direct.reconcile([config_map(a="1")], name="set")
    assert other.get(config_map())["data"] == {"a": "1"}


def test_an_owner_cannot_adopt_a_siblings_cluster_scoped_child(direct, other):
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", other.namespace)
    direct.reconcile([role], owner=other.create(config_map("first")), adopt=True)
    with pytest.raises(rk.OwnershipError, match="a child of its own name"):
        direct.plan([role], owner=other.create(config_map("second")), adopt=True)


def test_a_set_is_told_when_another_of_the_same_process_takes_its_member(reconciler):
    reconciler.reconcile([config_map()], name="first")
    with reconciler.subscribe() as notices:
        reconciler.reconcile([config_map()], name="second", adopt=True)
        assert notices.get(30).name == "first"
