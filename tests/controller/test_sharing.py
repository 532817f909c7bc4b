"""Owners that leave a selector, and owners that two Controllers pick."""

import pytest

import reconcilekit as rk
from tests.shops import await_reason, conditions, events
from tests.support import config_map, eventually, manifest


def labelled(other, owner, **labels):
    return other.patch(owner, {"metadata": {"labels": labels}})


@pytest.fixture
def role(namespace):
    return manifest("rbac.authorization.k8s.io/v1", "ClusterRole", namespace)


@pytest.mark.parametrize("is_down", [False, True])
def test_an_owner_that_left_is_cleaned_up_by_the_shard_that_served_it(
    start, new_reconciler, new_owner, other, role, is_down
):
    finalized = []

    def shard(name):
        options = {"selector": f"shard={name}", "finalize": lambda _: finalized.append(name)}
        return start(lambda _: [role], new_reconciler(), **options)

    first, _ = shard("a"), shard("b")
    owner = await_reason(other, labelled(other, new_owner(), shard="a"))
    if is_down:
        first.stop()
    labelled(other, owner, shard=None)
    other.delete(owner)
    if is_down:
        shard("a")
    eventually(lambda: other.get(owner) is None)
    assert finalized == ["a"] and other.get(role) is None


def test_an_owner_that_moved_is_its_new_shards_alone(start, new_reconciler, new_owner, other, role):
    finalized = []
    for name in "ab":
        options = {"selector": f"shard={name}", "finalize": lambda _, name=name: finalized.append(name)}
        start(lambda _: [role], new_reconciler(), **options)
    owner = await_reason(other, labelled(other, new_owner(), shard="a"))
    labelled(other, owner, shard="b")
    eventually(lambda: "shard=b" in other.get(owner)["metadata"]["annotations"].values())
    other.delete(owner)
    eventually(lambda: other.get(owner) is None)
    assert finalized == ["b"]


@pytest.mark.parametrize("earlier", [None, "shard=old"])
def test_a_held_owner_that_a_new_selector_drops_is_explained_and_can_be_released(
    start, new_owner, other, role, earlier
):
    controller = start(lambda _: [role], selector=earlier)
    owner = await_reason(other, labelled(other, new_owner(), shard="old"))
    controller.stop()
    start(lambda _: [role], selector="shard=a")
    other.delete(owner)
    eventually(lambda: any("does not pick it" in each["message"] for each in events(other, owner)))
    other.patch(owner, {"metadata": {"annotations": {"reconcilekit/release": "true"}}})
    eventually(lambda: other.get(owner) is None)
    other.delete(role)


def test_two_reconcilers_of_one_manager_prune_nothing_of_each_other(
    start, new_reconciler, new_owner, other, audit
):
    start(lambda _: [config_map("backups")])
    start(lambda _: [config_map("metrics")], new_reconciler())
    owner = new_owner()
    eventually(
        lambda: "another Controller" in conditions(other.get(owner)).get("Ready", {}).get("message", "")
    )
    eventually(lambda: other.get(config_map("backups")) and other.get(config_map("metrics")))
    assert [each for each in audit.writes if each.verb == "delete"] == []


def test_only_the_owner_that_two_controllers_pick_is_refused(start, new_owner, other, audit):
    start(lambda _: [config_map("backups")], selector="backups")
    start(lambda _: [config_map("metrics")], selector="metrics")
    owner = await_reason(other, labelled(other, new_owner(), backups="on"))
    await_reason(other, labelled(other, new_owner("second"), metrics="on"))

    refused = await_reason(other, labelled(other, owner, metrics="on"), "InvalidInput")
    assert "2 Controllers" in conditions(refused)["Ready"]["message"]
    await_reason(other, labelled(other, owner, metrics=None))
    assert [each for each in audit.writes if each.verb == "delete"] == []


def test_a_deletion_that_a_strangers_finalizer_holds_is_explained(start, new_owner, other):
    start(lambda _: [config_map()])
    owner = await_reason(other, new_owner())
    other.patch(owner, {"metadata": {"finalizers": ["example.com/retired"]}})
    other.delete(owner)
    assert "example.com/retired" in conditions(await_reason(other, owner, "Deleting"))["Ready"]["message"]


def test_without_a_status_a_held_deletion_is_explained_in_an_event(reconciler, other, namespace):
    owner = manifest("v1", "ServiceAccount", "owner")
    owner["metadata"]["finalizers"] = ["example.com/retired"]
    owner = other.create(owner)
    with rk.Controller(reconciler, "v1", "ServiceAccount", lambda _: [config_map()], namespace=namespace):
        other.delete(owner)
        eventually(lambda: any("example.com/retired" in each["message"] for each in events(other, owner)))
