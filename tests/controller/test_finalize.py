"""What runs when an owner is deleted."""

import pytest

import reconcilekit as rk
from tests.shops import await_reason, conditions
from tests.support import config_map, eventually, manifest

POD = {"containers": [{"name": "dump", "image": "example.invalid/dump"}]}
BACKUP = manifest("v1", "Pod", "backup", spec=POD)


def children(owner):
    return [config_map("data")]


def deleted(other, owner, reason):
    other.delete(owner)
    return eventually(lambda: conditions(live := other.get(owner))["Ready"]["reason"] == reason and live)


def test_the_finalizer_is_there_before_the_function_runs(start, new_owner, other):
    seen = []
    start(
        lambda owner: seen.append(other.get(owner)["metadata"].get("finalizers")) or children(owner),
        finalize=print,
    )
    await_reason(other, new_owner())
    assert seen[0][0].startswith("reconcilekit/")


@pytest.mark.parametrize("is_down", [False, True])
def test_children_stay_until_what_it_yields_is_ready_and_that_goes_last(
    start, new_reconciler, new_owner, other, audit, is_down
):
    calls = []

    def finalize(owner, ctx):
        calls.append(ctx.get("v1", "ConfigMap", "data"))
        yield BACKUP

    controller = start(children, finalize=finalize)
    owner = await_reason(other, new_owner())
    if is_down:
        controller.stop()
        other.delete(owner)
        start(children, new_reconciler(), finalize=finalize)
    assert "Pod" in conditions(deleted(other, owner, "Deleting"))["Ready"]["message"]
    assert "ownerReferences" not in other.get(BACKUP)["metadata"]
    assert other.get(config_map("data"))

    other.patch(BACKUP, {"status": {"phase": "Succeeded"}}, subresource="status")
    eventually(lambda: other.get(owner) is None)
    assert len(calls) == 1 and calls[0]
    names = [r.name for r in audit.writes if r.verb == "delete" and not r.name.startswith("reconcilekit-")]
    assert names == ["data", "backup"]
    assert other.list("v1", "ConfigMap") == []


@pytest.mark.parametrize(
    ("error", "reason"), [(rk.Wait("not yet"), "Waiting"), (KeyError(), "OperatorError")]
)
def test_while_it_waits_or_fails_nothing_is_deleted_and_there_is_a_way_out(
    start, new_owner, other, error, reason
):
    def finalize(owner, ctx):
        raise error

    start(children, finalize=finalize)
    owner = deleted(other, await_reason(other, new_owner()), reason)
    assert "reconcilekit/release" in conditions(owner)["Ready"]["message"]
    other.patch(owner, {"metadata": {"annotations": {"reconcilekit/release": "true"}}})
    eventually(lambda: other.get(owner) is None)
    assert other.get(config_map("data"))


def test_it_waits_for_no_other_finalizer_and_is_not_run_again_after_a_restart(
    start, new_reconciler, new_owner, other
):
    calls = []
    controller = start(children, finalize=calls.append)
    owner = await_reason(other, new_owner())
    ours = owner["metadata"]["finalizers"]
    other.patch(owner, {"metadata": {"finalizers": [*ours, "example.com/theirs"]}})
    assert "example.com/theirs" in conditions(deleted(other, owner, "Deleting"))["Ready"]["message"]
    assert len(calls) == 1 and other.get(config_map("data"))
    controller.stop()

    other.patch(owner, {"metadata": {"finalizers": ours}})
    start(children, new_reconciler(), finalize=calls.append)
    eventually(lambda: other.get(owner) is None)
    assert len(calls) == 1 and other.get(config_map("data")) is None
