import pytest

import reconcilekit as rk
from tests.support import config_map, crd, deployment, eventually, manifest, secret, unique


@pytest.fixture(params=[False, True], ids=["direct", "cached"])
def pruner(request, new_reconciler):
    return new_reconciler(cache=request.param)


def claim():
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("v1", "PersistentVolumeClaim", "demo", spec=spec)


def is_gone(other, obj):
    live = other.get(obj)
    return live is None or "deletionTimestamp" in live["metadata"]


def test_what_left_is_deleted_after_the_applies_in_reverse_order(pruner, audit):
    pruner.reconcile([config_map("stays"), secret(a="1"), deployment()], name="set")
    assert not pruner.plan([config_map("stays")], name="set")
    audit.reset()

    result = pruner.reconcile([config_map("stays", b="2")], name="set", prune=True)

    assert "- delete Deployment" in str(result.plan)
    writes = [(r.verb, r.resource) for r in audit.writes if not r.name.startswith("reconcilekit-")]
    assert writes == [("patch", "configmaps"), ("delete", "deployments"), ("delete", "secrets")]
    assert not pruner.plan([config_map("stays", b="2")], name="set", prune=True)


def test_a_kind_and_a_namespace_that_left_are_found_after_a_restart(pruner, direct, other):
    far = secret(a="1")
    far["metadata"]["namespace"] = other.new_namespace()
    direct.reconcile([config_map(), far], name="set")
    direct.reconcile([config_map(a="changed")], name="set")

    pruner.reconcile([config_map(a="changed")], name="set", prune=True)

    assert other.get(far) is None
    [record] = other.list("v1", "ConfigMap", labelSelector="applyset.kubernetes.io/id")
    assert record["metadata"]["annotations"]["applyset.kubernetes.io/contains-group-kinds"] == "ConfigMap"


def test_another_sets_objects_and_copies_of_our_marks_are_never_deleted(pruner, other):
    pruner.reconcile([config_map("a"), config_map("b")], name="set")
    pruner.reconcile([config_map("c")], name="another")
    duplicate = other.get(config_map("b"))
    duplicate["metadata"] |= {"name": "copy", "uid": None, "resourceVersion": None}
    other.create(duplicate)

    pruner.reconcile([config_map("a")], name="set", prune=True)
    pruner.delete(name="set")

    names = [obj["metadata"]["name"] for obj in other.list("v1", "ConfigMap")]
    assert [name for name in names if not name.startswith("reconcilekit-another")] == ["c", "copy"]


@pytest.mark.parametrize("meanwhile", ["replaced", "marked to keep", "adopted"])
def test_a_deletion_is_guarded(pruner, direct, other, meanwhile):
    pruner.reconcile([config_map("a"), config_map("b")], name="set")
    plan = pruner.plan([config_map("a")], name="set", prune=True)
    if meanwhile == "replaced":
        other.delete(config_map("b"))
        other.create(config_map("b"))
    elif meanwhile == "adopted":
        direct.reconcile([config_map("b")], name="another", adopt=True)
    else:
        other.patch(config_map("b"), {"metadata": {"annotations": {"reconcilekit/keep": "true"}}})
    with pytest.raises(rk.ApplyError, match="after planning"):
        pruner.apply(plan)
    assert other.get(config_map("b"))


def test_data_and_what_is_marked_to_keep_stay_and_are_reported(pruner, other):
    precious = [
        claim(),
        manifest("v1", "Namespace", unique("kept")),
        crd("Kept", unique("g") + ".example.com"),
    ]
    marked = rk.with_policy(secret(a="1"), keep=True)
    pruner.reconcile([config_map(), marked, *precious], name="set")

    result = pruner.reconcile([config_map()], name="set", prune=True)
    assert not result.plan
    assert {ref.kind for ref in result.plan.kept} == {obj["kind"] for obj in (marked, *precious)}
    assert not any(is_gone(other, obj) for obj in precious)

    pruner.reconcile([config_map()], name="set", prune=True, delete_protected=True)
    assert all(is_gone(other, obj) for obj in precious)
    assert other.get(marked)
    assert not pruner.plan([config_map()], name="set", prune=True, delete_protected=True)


def test_a_namespace_or_crd_that_something_desired_needs_is_kept_even_on_request(pruner):
    home, group = unique("home"), unique("g") + ".example.com"
    widget = manifest(f"{group}/v1", "Widget", "demo")
    widget["metadata"]["namespace"] = home
    pruner.reconcile([manifest("v1", "Namespace", home), crd("Widget", group), widget], name="set")
    plan = pruner.plan([widget], name="set", prune=True, delete_protected=True)
    assert (plan.actions, len(plan.kept)) == ((), 2)


def test_a_member_that_lost_its_label_just_before_it_left_is_still_pruned(pruner, other):
    pruner.reconcile([config_map("a"), config_map("b")], name="set", prune=True)
    other.patch(config_map("b"), {"metadata": {"labels": None}})
    pruner.reconcile([config_map("a")], name="set", prune=True)
    assert other.get(config_map("b")) is None


def test_a_kind_that_another_process_creates_while_the_record_narrows_stays_recorded(
    direct, new_reconciler, other
):
    direct.reconcile([config_map(), secret("old", a="1")], name="set")
    twin = new_reconciler(cache=False)

    def create_meanwhile(*_):
        twin.reconcile([config_map(), secret("late", a="1")], name="set")

    direct.reconcile([config_map()], name="set", prune=True, progress=create_meanwhile)
    new_reconciler().reconcile([config_map()], name="set", prune=True)
    assert other.list("v1", "Secret") == []


def test_a_kind_that_another_process_pruned_first_is_no_trouble(pruner, new_reconciler):
    pruner.reconcile([config_map(), secret(a="1")], name="set", prune=True)
    new_reconciler(cache=False).reconcile([config_map()], name="set", prune=True)
    eventually(lambda: not pruner.plan([config_map()], name="set", prune=True))


def test_an_empty_set_is_refused_unless_allowed(pruner, other):
    pruner.reconcile([config_map()], name="set")
    with pytest.raises(rk.InputError, match="allow_empty=True"):
        pruner.reconcile([], name="set", prune=True)
    pruner.reconcile([], name="set", prune=True, allow_empty=True, dry_run=True)
    assert other.get(config_map())
    pruner.reconcile([], name="set", prune=True, allow_empty=True)
    assert other.list("v1", "ConfigMap") == []


def test_nothing_is_pruned_while_its_replacement_fails(pruner, other):
    pruner.reconcile([deployment("old")], name="set")
    with pytest.raises(rk.ApplyError, match="1 skipped"):
        pruner.reconcile([deployment("new", image="")], name="set", prune=True)
    assert other.get(deployment("old"))


def test_deleting_a_set_covers_what_owner_references_cannot(pruner, other):
    owner = other.create(config_map("owner"))
    far, role = secret(a="1"), manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("role"))
    far["metadata"]["namespace"] = other.new_namespace()
    pruner.reconcile([config_map(), far, role], owner=owner)

    pruner.delete(owner=owner)

    assert [other.get(obj) for obj in (far, role)] == [None, None]
    assert [obj["metadata"]["name"] for obj in other.list("v1", "ConfigMap")] == ["owner"]


def test_a_kind_whose_crd_was_removed_leaves_the_set(pruner, other):
    definition = other.create(crd("Brief", group := unique("g") + ".example.com"))
    brief = manifest(f"{group}/v1", "Brief", "demo")
    path = other.path(brief, named=False)
    pruner.reconcile([config_map(), brief], name="set", prune=True)
    other.delete(definition)
    eventually(lambda: other.send("GET", path)[0] == 404 and other.get(definition) is None)
    pruner.reconcile([config_map()], name="set", prune=True)
    assert not pruner.plan([config_map()], name="set", prune=True)


def test_revisions_are_named_for_their_template_and_keep_a_bounded_history(pruner, other):
    def revision(tag, replicas=1):
        obj = deployment(image=f"example.invalid/app:{tag}") | {"kind": "ReplicaSet"}
        obj["spec"]["replicas"] = replicas
        return rk.revision(obj, history=2)

    for tag in "edcba":
        pruner.reconcile([revision(tag)], name="set")
    result = pruner.reconcile([revision("a", replicas=3)], name="set", prune=True)

    assert [action.verb for action in result.plan.actions] == ["update"]
    names = {obj["metadata"]["name"] for obj in other.list("apps/v1", "ReplicaSet")}
    assert names == {revision(tag)["metadata"]["name"] for tag in "cba"}


@pytest.mark.parametrize("kept_by", ["its kind", "a later policy", "a later policy, create-only", "hand"])
def test_what_is_kept_has_no_reference_for_the_garbage_collector_to_follow(pruner, other, kept_by):
    owner = other.create(config_map("owner"))
    obj = (
        claim()
        if kept_by == "its kind"
        else rk.with_policy(secret(a="1"), create_only="create-only" in kept_by)
    )
    pruner.reconcile([obj], owner=owner)
    if kept_by == "hand":
        other.patch(obj, {"metadata": {"annotations": {"reconcilekit/keep": "true"}}})
        assert [ref.kind for ref in pruner.delete(owner=owner).plan.kept] == ["Secret"]
        assert not pruner.delete(owner=owner).outcomes
    elif kept_by != "its kind":
        pruner.reconcile([rk.with_policy(obj, keep=True)], owner=owner)
        assert not pruner.plan([rk.with_policy(obj, keep=True)], owner=owner)
    assert "ownerReferences" not in other.get(obj)["metadata"]
