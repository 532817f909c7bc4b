"""The cluster follows all that a function states, and what it stops stating."""

import functools

import pytest

import reconcilekit as rk
from reconcilekit.testing import assert_converges
from tests.shops import await_reason, conditions, events, install_kind
from tests.support import config_map, crd, deployment, eventually, manifest, unique


def edited(other, owner, reason="Ready", **spec):
    return await_reason(other, other.patch(owner, {"spec": spec}), reason)


@pytest.mark.parametrize("shape", ["keyed", "atomic"])
def test_a_condition_goes_once_a_whole_run_leaves_it_out(new_reconciler, new_owner, other, namespace, shape):
    def shop(owner, ctx):
        colour = owner["spec"]["colour"]
        if colour == "amber":
            raise rk.Wait("not yet")
        if colour == "black":
            raise KeyError
        if colour == "blue":
            ctx.conditions.append(rk.Condition("Degraded", True, "Blue"))
        return [config_map()]

    def operator():
        return rk.Controller(new_reconciler(), *install_kind(other, shape), shop, namespace=namespace)

    owner = new_owner(shape=shape)
    with operator():
        rk.StatusWriter(new_reconciler("auditor")).write(
            await_reason(other, owner), [rk.Condition("Audited", True, "Yes")]
        )
        assert "Degraded" in conditions(edited(other, owner, "Waiting", colour="amber"))
        assert "Degraded" in conditions(edited(other, owner, "OperatorError", colour="black"))
    with operator():
        assert set(conditions(edited(other, owner, colour="red"))) == {"Ready", "Stalled", "Audited"}
        assert "Degraded" in conditions(edited(other, owner, colour="blue"))
        assert "Degraded" not in conditions(edited(other, owner, colour="red"))


def test_the_status_follows_a_crd_that_gains_the_subresource(reconciler, other):
    group = f"{unique('late')}.example.com"
    definition = crd("Stall", group)
    subresources = definition["spec"]["versions"][0].pop("subresources")
    other.apply(definition)
    eventually(lambda: conditions(other.get(definition)).get("Established", {}).get("status") == "True")
    owner = other.create(manifest(f"{group}/v1", "Stall", "stall", spec={"size": 1}))
    with rk.Controller(reconciler, f"{group}/v1", "Stall", lambda _: [config_map()]):
        await_reason(other, owner)
        definition["spec"]["versions"][0]["subresources"] = subresources
        other.apply(definition)
        probe, path = (
            manifest(f"{group}/v1", "Stall", "probe", status={"a": 1}),
            other.path(owner, named=False),
        )
        eventually(lambda: "status" not in other.send("POST", path, probe, dryRun="All")[1])
        eventually(lambda: len(other.send("GET", f"/apis/{group}/v1")[1]["resources"]) == 2)
        assert edited(other, owner, size=2)["status"]["observedGeneration"] > 2


def with_url(owner, ctx):
    if url := owner["spec"].get("url"):
        ctx.status["url"] = url
    return [config_map()]


def test_a_field_that_is_dropped_later_on_is_reported(reconciler, new_owner, other, namespace):
    owner = new_owner(shape="narrow")
    with rk.Controller(reconciler, *install_kind(other, "narrow"), with_url, namespace=namespace):
        eventually(lambda: conditions(other.get(owner)))
        other.patch(owner, {"spec": {"url": "x"}})
        eventually(lambda: any("/status/url" in each["message"] for each in events(other, owner)))


def test_a_dropped_field_does_not_converge(plane, other):
    with pytest.raises(AssertionError, match="drops /status/url"):
        assert_converges(
            plane, with_url, [manifest(*install_kind(other, "narrow"), "shop", spec={"url": "x"})]
        )


def in_any_order(names, owner):
    return [config_map(order=",".join(set(names)))]


def test_a_partial_is_tried_under_other_hash_seeds(plane, other):
    owner = manifest(*install_kind(other), "shop", spec={})
    with pytest.raises(AssertionError, match="hash seed"):
        assert_converges(plane, functools.partial(in_any_order, "abcdefgh"), [owner])


def test_a_status_that_go_escapes_is_written_at_the_first_try(start, new_owner, other, audit):
    start(with_url)
    owner = await_reason(other, new_owner(url="<a&b>\u2028\x7f"))
    edited(other, owner, url="plain")
    assert [each for each in audit.requests if each.status == 422] == []


def test_what_a_generator_returns_is_desired_too(start, reconciler, new_owner, other):
    def both(prefix):
        yield config_map(f"{prefix}-yielded")
        return [config_map(f"{prefix}-returned")]

    start(lambda _: both("loop"))
    await_reason(other, new_owner())
    reconciler.reconcile(both("call"), name="call")
    assert other.get(config_map("loop-returned")) and other.get(config_map("call-returned"))


@pytest.mark.parametrize("reason", ["Paused", "Waiting", "OperatorError"])
def test_keep_frees_a_child_while_the_set_is_not_planned(start, new_reconciler, new_owner, other, reason):
    def halted(_):
        raise rk.Wait("not yet") if reason == "Waiting" else KeyError

    child = manifest("v1", "ServiceAccount", "keys")
    controller = start(lambda _: [child, config_map()])
    owner = await_reason(other, new_owner())
    controller.stop()
    if reason == "Paused":
        other.patch(owner, {"metadata": {"annotations": {"reconcilekit/paused": "true"}}})
    start(halted, new_reconciler())
    await_reason(other, owner, reason)
    other.patch(child, {"metadata": {"annotations": {"reconcilekit/keep": "true"}}})
    eventually(lambda: "ownerReferences" not in other.get(child)["metadata"])
    assert other.get(config_map())["metadata"]["ownerReferences"]


@pytest.mark.parametrize("reason", ["Progressing", "Refused", "Deleting"])
def test_keep_frees_a_child_whose_update_or_deletion_is_stuck(start, new_owner, other, reason):
    def children(owner):
        state = owner["spec"]["colour"]
        yield rk.with_policy(child | {"type": "example.com/new" if state == "Refused" else "Opaque"}, stage=1)
        yield deployment() if state == "Progressing" else config_map()

    child = manifest("v1", "Secret", "keys")
    start(children)
    owner = await_reason(other, new_owner())
    if reason == "Deleting":
        other.delete(other.patch(owner, {"metadata": {"finalizers": ["example.com/slow"]}}))
    edited(other, owner, reason, colour=reason)
    other.patch(child, {"metadata": {"annotations": {"reconcilekit/keep": "true"}}})
    eventually(lambda: "ownerReferences" not in other.get(child)["metadata"])


@pytest.mark.parametrize("is_paused", [True, False])
def test_a_password_is_freed_with_its_claim_though_its_update_waits(start, new_owner, other, is_paused):
    def children(owner):
        yield rk.with_policy(login, stage=0 if is_paused else 1)
        if is_paused:
            yield claim
        elif owner["spec"]["colour"] == "red":
            yield from (claim, deployment())

    login = rk.generated_secret("login")
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec=storage)
    start(children, delete_protected=is_paused)
    owner = await_reason(other, new_owner(), "Progressing" if is_paused else "Ready")
    assert other.get(login)["metadata"]["ownerReferences"]
    if is_paused:
        other.patch(owner, {"metadata": {"annotations": {"reconcilekit/paused": "true"}}})
        await_reason(other, owner, "Paused")
        other.patch(claim, {"metadata": {"annotations": {"reconcilekit/keep": "true"}}})
    else:
        other.patch(owner, {"spec": {"colour": "red"}})
    eventually(lambda: "ownerReferences" not in other.get(login)["metadata"])
