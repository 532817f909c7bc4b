"""`keep` and `paused` protect unless they say a plain no."""

import pytest

import reconcilekit as rk
from tests.shops import await_reason
from tests.support import config_map, eventually


def near_misses(name):
    key = f"reconcilekit/{name}"
    return [
        *({"annotations": {key: value}} for value in ("", "yes", "1", "on", "flase")),
        *({"annotations": {spelt: "true"}} for spelt in (key.upper(), key[:-1], f"reconcilekit.io/{name}")),
        {"labels": {key: "true"}},
        {"labels": {key: ""}, "annotations": {key: "false"}},
    ]


@pytest.mark.parametrize("cache", [True, False])
def test_a_near_miss_of_keep_stops_pruning_and_a_plain_no_does_not(new_reconciler, other, cache):
    marks = {f"kept-{index}": mark for index, mark in enumerate(near_misses("keep"))}
    kept = set(marks)
    marks |= {f"no-{no.lower()}": {"annotations": {"reconcilekit/keep": no}} for no in ("False", "no", "0")}
    new_reconciler(cache=False).reconcile([config_map(name) for name in marks], name="set")
    for name, mark in marks.items():
        other.patch(config_map(name), {"metadata": mark})
    result = new_reconciler(cache=cache).reconcile([config_map()], name="set", prune=True)
    assert {ref.name for ref in result.plan.kept} == kept
    assert {name for name in marks if other.get(config_map(name))} == kept


def test_a_keep_label_takes_the_owner_reference_off_a_cached_child(reconciler, new_owner, other):
    owner = new_owner()
    labelled = config_map("labelled")
    labelled["metadata"]["labels"] = {"reconcilekit/keep": "true"}
    desired = [config_map(), rk.with_policy(labelled, create_only=True)]
    reconciler.reconcile(desired, owner=owner)
    assert "ownerReferences" not in other.get(labelled)["metadata"]
    other.patch(config_map(), {"metadata": {"labels": {"reconcilekit/keep": ""}}})
    eventually(lambda: reconciler.reconcile(desired, owner=owner).outcomes)
    assert "ownerReferences" not in other.get(config_map())["metadata"]
    assert not reconciler.reconcile(desired, owner=owner).outcomes


def test_a_near_miss_of_paused_pauses(start, new_owner, other):
    owners = [new_owner(f"shop-{index}") for index, _ in enumerate(near_misses("paused"))]
    for owner, mark in zip(owners, near_misses("paused"), strict=True):
        other.patch(owner, {"metadata": mark})
    running = other.patch(new_owner("running"), {"metadata": {"annotations": {"reconcilekit/paused": "no"}}})
    start(lambda owner: [config_map(owner["metadata"]["name"])])
    await_reason(other, running)
    for owner in owners:
        await_reason(other, owner, "Paused")
        assert other.get(config_map(owner["metadata"]["name"])) is None
