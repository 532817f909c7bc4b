"""Loops that must stop, honest changes that must not be taken for one, and owners that must not starve."""

import itertools
import threading

import pytest

import reconcilekit as rk
from reconcilekit._reconciler import breaker
from reconcilekit.testing import FaultyProxy
from tests.shops import Calls, await_reason, conditions, install_kind
from tests.support import config_map, deployment, eventually, manifest, secret


def trips(logs):
    return [each for each in logs if each["event"] in ("breaker.tripped", "intent.unstable")]


def test_a_record_and_a_stored_plan_are_no_owners(reconciler, other, namespace):
    def children(owner):
        visited.add(owner["metadata"]["name"])
        return [manifest("v1", "ServiceAccount", owner["metadata"]["name"])]

    visited, options = set(), {"plan": "configmap", "status": False, "workers": 1}
    controller = rk.Controller(reconciler, "v1", "ConfigMap", children, namespace=namespace, **options)
    with controller:
        other.create(config_map("first"))
        eventually(lambda: len(other.list("v1", "ConfigMap")) >= 3)
        other.create(config_map("last"))  # its event comes after those of the record and the plan
        eventually(lambda: "last" in visited)
    controller.preview()
    assert visited == {"first", "last"}


def test_the_types_of_an_owners_conditions_are_no_owner(reconciler, other, namespace):
    def children(owner, ctx):
        visited.add(owner["metadata"]["name"])
        ctx.conditions.append(rk.Condition("Seen", True, "Visited"))
        return [manifest("v1", "ServiceAccount", owner["metadata"]["name"])]

    visited = set()
    with rk.Controller(reconciler, "v1", "ConfigMap", children, namespace=namespace, workers=1):
        other.create(config_map("first"))
        eventually(lambda: len(other.list("v1", "ConfigMap")) >= 3)
        other.create(config_map("last"))
        eventually(lambda: "last" in visited)
    assert visited == {"first", "last"}


def test_what_a_recreate_keeps_is_no_owner(new_reconciler, other, namespace):
    def typed(name):
        return [rk.with_policy(secret() | {"type": f"example.com/{name}"}, on_immutable="recreate")]

    impatient = new_reconciler(cache=False, timeout=1)
    impatient.reconcile(typed("a"), name="set")
    other.patch(secret(), {"stringData": {"theirs": "1"}, "metadata": {"finalizers": ["example.com/slow"]}})
    impatient.reconcile(typed("b"), name="set")
    assert len(other.list("v1", "Secret")) == 2
    controller = rk.Controller(impatient, "v1", "Secret", lambda _: [config_map()], namespace=namespace)
    assert not controller.preview().plans  # the other Secret is being deleted


@pytest.mark.parametrize("through", ["wait", "plan"])
def test_a_circle_through_a_wait_or_a_stored_plan_is_stopped(start, new_owner, other, through):
    def children(owner, ctx):
        kind = (owner["apiVersion"], owner["kind"]) if through == "wait" else ("v1", "ConfigMap")
        seen = ",".join(each["metadata"]["resourceVersion"] for each in ctx.list(*kind))
        if through == "wait":
            raise rk.Wait(f"it has seen {seen}")
        return [deployment(args=[seen])]

    start(children, plan="configmap", events=False)
    await_reason(other, new_owner(), "Runaway")


def test_a_circle_through_a_child_that_is_an_owner_is_stopped(reconciler, start, new_owner, other, namespace):
    def children(owner, ctx):
        seen = (ctx.get(*inner, "inner") or {}).get("status", {}).get("observedGeneration", 0)
        return [manifest(*inner, "inner", spec={"seen": seen})]

    inner = install_kind(other, "atomic")
    start(children, events=False)
    with rk.Controller(reconciler, *inner, lambda _: [config_map()], namespace=namespace, events=False):
        assert "spec.seen" in conditions(await_reason(other, new_owner(), "Runaway"))["Ready"]["message"]
    assert other.get(manifest(*inner, "inner"))["metadata"]["generation"] < 60


@pytest.mark.parametrize(("copies", "most"), [(1, 12), (3, 70)])
def test_children_that_become_owners_without_end_are_stopped(
    start, new_owner, other, monkeypatch, copies, most
):
    def children(owner):
        kind = owner["apiVersion"], owner["kind"]
        return [manifest(*kind, f"{owner['metadata']['name']}-{number}") for number in range(copies)]

    def held():
        ready = (conditions(each).get("Ready", {}) for each in other.list(*install_kind(other)))
        return [each["message"] for each in ready if each.get("reason") == "Runaway"]

    monkeypatch.setattr(breaker, "DESCENDANTS", 30)
    start(children, events=False)
    new_owner()
    assert "a selector that its children do not match" in eventually(held)[0]
    assert len(other.list(*install_kind(other))) <= most + 2  # one more passes at the end of each hold


def test_a_tree_of_owners_of_one_kind_is_no_loop(start, new_owner, other, logs):
    def children(owner):
        name, depth = owner["metadata"]["name"], owner["spec"]["depth"]
        below = manifest(owner["apiVersion"], owner["kind"], f"{name}-a", spec={"depth": depth - 1})
        return [below if depth else config_map("leaf")]

    start(children, events=False)
    new_owner(depth=10)
    eventually(lambda: other.get(config_map("leaf")))
    assert not trips(logs)


def test_progress_that_a_child_polls_for_is_no_loop(reconciler, start, new_owner, other, namespace, logs):
    def passing_on(owner, ctx):
        ctx.status["done"] = (ctx.get(*inner, "inner") or {}).get("status", {}).get("done", 0)
        passed_on.add(ctx.status["done"])
        return [manifest(*inner, "inner", spec={"colour": "blue"})]

    def polling(owner, ctx):
        ctx.status["done"] = next(progress)
        ctx.revisit(0.05)
        return [config_map()]

    inner, progress, passed_on = install_kind(other, "atomic"), itertools.count(), set()
    start(passing_on, events=False)
    with rk.Controller(reconciler, *inner, polling, namespace=namespace, events=False):
        new_owner()
        eventually(lambda: len(passed_on) > 22)
    assert not trips(logs)


def test_edits_of_an_annotation_are_no_loop(start, new_owner, other, logs):
    def children(owner):
        build = owner["metadata"].get("annotations", {}).get("build", "0")
        return [config_map(f"build-{build}", build=build), config_map("latest", build=build)]

    start(children, events=False)
    owner = new_owner()
    for build in "abcdefghijklm":
        other.patch(owner, {"metadata": {"annotations": {"build": build}}})
        eventually(lambda build=build: other.get(config_map(f"build-{build}")))
    assert not trips(logs)


def test_failing_owners_that_read_each_others_status_back_off(reconciler, start, new_owner, other, namespace):
    def children(owner, ctx):
        ctx.list(owner["apiVersion"], owner["kind"])
        calls.append(owner["metadata"]["name"])
        raise rk.InputError(f"attempt {len(calls)}")

    calls = []
    start(children, events=False)
    for name in ("a", "b"):
        new_owner(name)
    eventually(lambda: len(calls) > 6)
    # A healthy owner of another kind sets the pace. Without back-off, the others would keep up with it.
    before, pace = len(calls), Calls(lambda _: [config_map()])
    with rk.Controller(reconciler, *install_kind(other, "atomic"), pace, namespace=namespace, resync=0.05):
        new_owner("pace", "atomic")
        pace.await_more(30)
    assert len(calls) - before < 15


def test_an_owner_that_is_always_edited_does_not_starve_anothers_drift(start, new_owner, other):
    def children(owner):
        name = owner["metadata"]["name"]
        if name.startswith("busy"):
            other.patch(owner, {"metadata": {"annotations": {"beat": str(next(beats))}}})
        return [config_map(name)]

    beats = itertools.count()
    start(children, workers=1, events=False)
    for name in ("calm", "busy-1", "busy-2", "busy-3"):
        await_reason(other, new_owner(name))
    other.delete(config_map("calm"))
    eventually(lambda: other.get(config_map("calm")), 20)


def test_a_write_that_hangs_does_not_hold_the_only_worker(
    plane, user, new_reconciler, start, new_owner, other
):
    def hang(request):
        if request.is_write and "/configmaps/hangs" in request.uri:
            is_hanging.set()
            may_end.wait(120)

    is_hanging, may_end = threading.Event(), threading.Event()
    with FaultyProxy(plane, user) as proxy:
        proxy.fault, proxied = hang, new_reconciler(using=proxy.credentials, timeout=120)
        start(lambda owner: [config_map(owner["metadata"]["name"])], using=proxied, workers=1)
        try:
            new_owner("hangs")
            assert is_hanging.wait(60)
            await_reason(other, new_owner("healthy"))
        finally:
            may_end.set()
