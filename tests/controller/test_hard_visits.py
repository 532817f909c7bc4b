"""Visits in which a preview could mislead, or the loop could wait for itself or act on an old spec."""

import itertools
import threading

import pytest

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy
from tests.access import access, without_escalation
from tests.lives import claim, make_ready
from tests.shops import Calls, await_reason, install_kind
from tests.support import config_map, deployment, eventually, manifest


@pytest.fixture
def controller(reconciler, other, namespace):
    return lambda children, using=reconciler: rk.Controller(
        using, *install_kind(other), children, namespace=namespace
    )


def test_a_new_role_with_its_binding_is_previewed_without_an_error(
    controller, new_reconciler, new_owner, plane, other, user
):
    limited = new_reconciler(using=without_escalation(plane, other, user), cache_namespaces=[other.namespace])
    with controller(lambda _: [config_map("former")], limited):
        await_reason(other, new_owner())
    preview = controller(lambda _: access("viewer"), limited).preview()
    assert not preview.errors
    (plan,) = preview.plans.values()
    assert {(each.verb, each.ref.kind) for each in plan} == {
        ("create", "Role"),
        ("create", "RoleBinding"),
        ("delete", "ConfigMap"),
    }


def test_a_preview_follows_a_changed_child_into_a_pod_template(controller, new_owner, other):
    def release(mode):
        def children(owner, ctx):
            yield config_map("source", mode=mode)
            yield config_map("copy", **ctx.require("v1", "ConfigMap", "source")["data"])
            yield deployment(args=[ctx.require("v1", "ConfigMap", "copy")["data"]["mode"]])

        return controller(children)

    with release("slow"):
        await_reason(other, new_owner(), "Progressing")
    assert not release("slow").preview()
    preview = release("quick").preview()
    assert [ref.name for ref in preview.rolls] == ["demo"] and "quick" in str(preview)


@pytest.mark.parametrize("new_kind", ["Deployment", "StatefulSet"])
def test_a_renamed_workload_gets_the_claim_before_a_later_stage_changes(start, new_owner, other, new_kind):
    def children(owner):
        spec = owner["spec"]
        store = deployment(spec["store"]) | {"kind": spec["kind"]}
        store["spec"]["template"]["spec"]["volumes"] = [
            {"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}
        ]
        return [store, rk.with_policy(config_map("address", host=spec["store"]), stage=1)]

    other.create(claim("disk"))
    start(children)
    owner = new_owner(store="first", kind="Deployment")
    make_ready(other, eventually(lambda: other.get(deployment("first"))))
    await_reason(other, owner)

    other.patch(owner, {"spec": {"store": "second", "kind": new_kind}})
    eventually(lambda: other.get(deployment("first")) is None)
    assert other.get(config_map("address"))["data"] == {"host": "first"}
    make_ready(other, manifest("apps/v1", new_kind, "second"))
    await_reason(other, owner)
    assert other.get(config_map("address"))["data"] == {"host": "second"}


def test_an_owner_edited_during_every_visit_gets_a_lost_child_back_and_loses_none(start, new_owner, other):
    edits, is_restless = itertools.count(1), threading.Event()

    def children(owner):
        if not is_restless.is_set():
            return [config_map("lost"), config_map("unwanted")]
        other.patch(owner, {"spec": {"edit": next(edits)}})
        return [config_map("lost")]

    calls, owner = Calls(children), new_owner()
    controller = start(calls)
    await_reason(other, owner)
    is_restless.set()
    controller.enqueue("shop", other.namespace)
    calls.await_more()
    other.delete(config_map("lost"))
    eventually(lambda: other.get(config_map("lost")))
    assert other.get(config_map("unwanted"))  # the newer spec might want it


def test_nothing_is_deleted_for_a_spec_that_a_stalled_watch_has_left_behind(
    start, new_reconciler, new_owner, plane, other, user
):
    has_ended = threading.Event()

    def children(owner):
        is_wanted = owner["spec"]["colour"] == "green" or not has_ended.is_set()
        return [config_map("shown", colour=owner["spec"]["colour"]), *[config_map("offer")] * is_wanted]

    owner = new_owner()
    with FaultyProxy(plane, user) as proxy:
        proxy.fault = lambda request: "stall" if request.is_watch and "shops" in request.uri else None
        controller = start(
            children, using=new_reconciler(using=proxy.credentials, cache_namespaces=[other.namespace])
        )
        await_reason(other, owner)
        other.patch(owner, {"spec": {"colour": "green"}})
        has_ended.set()  # the blue owner that the operator still has no longer wants the offer
        controller.enqueue("shop", other.namespace)
        await_reason(other, owner)
        controller.__exit__(None)
    assert other.get(config_map("shown"))["data"] == {"colour": "green"}
    assert [each.uri for each in proxy.requests if each.method == "DELETE"] == []


def test_what_comes_after_an_effect_is_checked_by_the_server_and_marked(controller, new_owner):
    def release(port):
        service = manifest("v1", "Service", "front", spec={"ports": [{"port": port}]})
        return controller(lambda _: [rk.Effect("migrate", list), rk.with_policy(service, stage=1)])

    new_owner()
    assert "later: it comes after: migrate" in str(release(80).preview())
    (error,) = release(123456).preview().errors.values()
    assert "123456" in str(error)
