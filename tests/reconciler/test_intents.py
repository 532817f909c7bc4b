"""A large set keeps its intents from plan to plan, and that never changes an answer."""

import gc
from unittest import mock

import pytest

import reconcilekit as rk
from reconcilekit._objects import reading
from reconcilekit._ownership.intent import Intent
from reconcilekit._reconciler import intents
from tests.support import config_map, eventually, manifest, secret


@pytest.fixture
def desired(reconciler):
    """A settled set whose intents are kept."""
    objects = [
        secret(password="hunter-of-intents"),
        *(config_map(f"c{n}", n="1") for n in range(intents.LARGE_SET)),
    ]
    reconciler.reconcile(objects, name="large")
    assert not reconciler.plan(objects, name="large")
    return objects


def test_only_what_changed_and_the_secrets_are_normalised_again(reconciler, new_reconciler, desired):
    desired[5]["data"]["n"] = "2"  # in place
    with mock.patch.object(intents, "Desired", wraps=intents.Desired) as normalising:
        plan = reconciler.plan(desired, name="large")
    assert [call.args[0].given for call in normalising.call_args_list] == [desired[0], desired[5]]
    assert len(plan) == 1 and plan == new_reconciler().plan(desired, name="large")


def test_no_secret_is_kept(reconciler, desired, namespace):
    gc.collect()
    alive = [each for each in gc.get_objects() if type(each) is Intent and each.ref.namespace == namespace]
    assert {each.ref.kind for each in alive} == {"ConfigMap"}


def test_an_unchanged_object_is_still_mended_made_again_and_pruned(reconciler, other, desired):
    other.patch(desired[1], {"data": {"n": "theirs"}})
    other.delete(desired[2])
    gone = desired.pop()
    eventually(lambda: len(reconciler.plan(desired, name="large", prune=True)) == 3)
    reconciler.reconcile(desired, name="large", prune=True)
    assert [other.get(each)["data"] for each in desired[1:3]] == [{"n": "1"}] * 2
    assert other.get(gone) is None


def test_what_an_intent_depends_on_is_not_reused(reconciler, new_reconciler, new_owner, other, namespace):
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    objects = [
        manifest("v1", "PersistentVolumeClaim", f"c{n}", spec=storage) for n in range(intents.LARGE_SET)
    ]
    owner = new_owner()
    reconciler.reconcile(objects, owner=owner)
    for options in [{"delete_protected": True}, {"namespace": other.new_namespace()}]:
        assert not reconciler.plan(objects, owner=owner)
        plan = reconciler.plan(objects, owner=owner, **options)
        assert len(plan) == len(objects) and plan == new_reconciler().plan(objects, owner=owner, **options)


def test_bad_input_is_refused_as_by_a_new_process(reconciler, desired):
    with pytest.raises(rk.InputError, match="given twice: as object 3 and as object 35"):
        reconciler.plan([config_map("new"), *desired, desired[1]], name="large")


def test_unchanged_objects_count_towards_the_limits(reconciler, desired, monkeypatch):
    monkeypatch.setattr(reading, "MAX_TOTAL_VALUES", 100)
    with pytest.raises(rk.InputError, match="together are larger"):
        reconciler.plan(desired, name="large")
