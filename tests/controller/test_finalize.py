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
    assert calls and all(calls)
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


def test_what_it_stops_yielding_holds_nothing_up_and_what_it_kept_stays(start, new_owner, other):
    def finalize(owner, ctx):
        if ctx.get("v1", "ConfigMap", "server"):
            yield from (BACKUP, rk.with_policy(config_map("archive"), keep=True))

    server = other.create(config_map("server"))
    start(children, finalize=finalize)
    owner = deleted(other, await_reason(other, new_owner()), "Deleting")
    other.delete(server)
    eventually(lambda: other.get(owner) is None)
    assert other.get(BACKUP) is None and other.get(config_map("archive"))


@pytest.mark.parametrize("is_labelled", [True, False], ids=["now", "as 0.2.0 stored it"])
def test_a_namesakes_backup_is_taken(start, new_owner, other, is_labelled):
    start(children, finalize=lambda _: [rk.with_policy(config_map("archive"), keep=True)])
    for _ in range(2):
        other.delete(owner := await_reason(other, new_owner()))
        eventually(lambda: other.get(owner) is None)
        if not is_labelled:
            other.patch(config_map("archive"), {"metadata": {"labels": {"reconcilekit/finalizes": None}}})
    assert other.get(config_map("archive"))


def test_a_namesakes_finished_backup_does_not_pass_for_this_owners(start, new_owner, other):
    start(children, finalize=lambda _: [rk.with_policy(BACKUP, keep=True)])
    for count in (1, 2):
        owner = deleted(other, await_reason(other, new_owner()), "Deleting")
        pods = other.list("v1", "Pod")
        assert len(pods) == count and other.get(config_map("data"))
        new = BACKUP | {"metadata": pods[-1]["metadata"]}
        other.patch(new, {"status": {"phase": "Succeeded"}}, subresource="status")
        eventually(lambda owner=owner: other.get(owner) is None)
    assert len(other.list("v1", "Pod")) == 2


def test_a_backup_that_does_not_say_whose_it_is_is_not_overwritten(start, new_owner, other):
    start(
        children,
        finalize=lambda owner: [
            rk.with_policy(config_map("archive", of=owner["metadata"]["name"]), keep=True)
        ],
    )
    for name in ("first", "second"):
        other.delete(owner := await_reason(other, new_owner(name)))
        eventually(lambda: other.get(owner) is None)
        other.patch(config_map("archive"), {"metadata": {"labels": {"reconcilekit/finalizes": None}}})
    assert [each["data"] for each in other.list("v1", "ConfigMap")] == [{"of": "first"}, {"of": "second"}]


def test_another_owners_backup_is_not_overwritten(start, new_owner, other):
    def finalize(owner):
        yield rk.with_policy(config_map("archive", of=owner["metadata"]["name"]), keep=True)

    start(children, finalize=finalize)
    other.delete(first := await_reason(other, new_owner("first")))
    eventually(lambda: other.get(first) is None)
    deleted(other, await_reason(other, new_owner("second")), "NotOwned")
    assert other.get(config_map("archive"))["data"] == {"of": "first"}


def test_a_generated_secret_is_out_of_the_collectors_reach_and_goes_after_it(start, new_owner, other):
    login, found = manifest("v1", "Secret", "login"), []
    start(
        lambda _: [rk.generated_secret("login", "password")],
        finalize=lambda _: found.append(other.get(login)),
    )
    other.delete(owner := await_reason(other, new_owner()))
    eventually(lambda: other.get(owner) is None)
    assert "ownerReferences" not in found[0]["metadata"] and other.get(login) is None
