import threading

import pytest

import reconcilekit as rk
from tests.support import config_map, deployment, eventually, manifest

AVAILABLE = {"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1}


def become_available(other):
    generation = eventually(lambda: other.get(deployment()))["metadata"]["generation"]
    other.patch(
        deployment(), {"status": AVAILABLE | {"observedGeneration": generation}}, subresource="status"
    )


def test_a_stage_is_deferred_without_blocking_until_the_one_before_is_ready(direct, other):
    direct.reconcile([config_map("old")], name="set")
    desired = [rk.with_policy(config_map("after"), stage=1), deployment()]

    result = direct.reconcile(desired, name="set", prune=True)
    assert [(o.action.ref.name, o.status) for o in result.outcomes] == [
        ("demo", "done"),
        ("after", "deferred"),
        ("old", "deferred"),
    ]
    assert not result.ready
    assert result.waiting[0].reason == "its controller has not seen this generation"

    become_available(other)
    assert direct.reconcile(desired, name="set", prune=True).ready
    assert (bool(other.get(config_map("after"))), other.get(config_map("old"))) == (True, None)


def test_readiness_of_an_earlier_generation_does_not_count(direct, other):
    direct.reconcile([deployment()], name="set")
    become_available(other)
    assert direct.reconcile([deployment()], name="set").ready
    assert not direct.reconcile([deployment(image="example.invalid/new")], name="set").ready


@pytest.mark.parametrize("cache", [False, True])
def test_waiting_goes_through_every_stage(new_reconciler, other, cache):
    controller = threading.Thread(target=become_available, args=(other,))
    controller.start()
    desired = [deployment(), rk.with_policy(config_map(), stage=1)]
    result = new_reconciler(cache=cache).reconcile(desired, name="set", wait=60)
    controller.join()
    assert result.ready
    assert [outcome.status for outcome in result.outcomes] == ["done", "done"]


def test_waiting_ends_at_the_deadline_with_the_reason_and_costs_no_polling(reconciler, audit):
    reconciler.reconcile([deployment()], name="set")
    audit.reset()
    with pytest.raises(
        rk.NotReadyError, match=r"(?s)not ready after 0.5 s.*Deployment .*/demo: its controller"
    ):
        reconciler.reconcile([deployment()], name="set", wait=0.5)
    assert audit.requests == []


def test_waiting_ends_at_once_when_an_object_has_failed(direct, other):
    pod = manifest("v1", "Pod", "demo", spec={"containers": [{"name": "main", "image": "example.invalid/a"}]})
    direct.reconcile([pod], name="set")
    other.patch(pod, {"status": {"phase": "Failed", "reason": "Evicted"}}, subresource="status")
    with pytest.raises(rk.NotReadyError, match=r"(?s)will not become ready.*Evicted"):
        direct.reconcile([pod], name="set", wait=600)


def test_a_stage_that_waits_for_its_own_dependent_is_a_cycle(direct):
    home = rk.with_policy(manifest("v1", "Namespace", "later"), stage=1)
    with pytest.raises(rk.InputError, match="ConfigMap demo: a cycle: it needs Namespace later"):
        direct.plan([home, config_map()], name="set", namespace="later")


def test_an_object_that_is_being_deleted_is_waited_for(direct, other, audit):
    direct.reconcile([config_map()], name="set")
    other.patch(config_map(), {"metadata": {"finalizers": ["example.com/hold"]}})
    other.delete(config_map())
    audit.reset()
    assert [item.reason for item in direct.reconcile([config_map(a="new")], name="set").waiting] == [
        "it is being deleted"
    ]
    assert audit.writes == []
    other.patch(config_map(), {"metadata": {"finalizers": None}})
    assert direct.reconcile([config_map(a="new")], name="set").plan.actions[0].verb == "create"


def test_our_own_finalizer_can_be_dropped_while_the_object_is_being_deleted(reconciler, direct, other):
    held = config_map() | {"metadata": {"name": "demo", "finalizers": ["example.com/ours"]}}
    reconciler.reconcile([held], name="set")
    other.delete(held)
    assert "is being deleted" in direct.reconcile([held | {"data": {}}], name="set").warnings[0]
    reconciler.reconcile([config_map()], name="set")
    assert other.get(held) is None
    eventually(lambda: reconciler.reconcile([config_map()], name="set").ready and other.get(held))
