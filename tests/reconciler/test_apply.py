import base64
import copy
import json
import threading
import traceback

import pytest
import structlog
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes import client

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy, Webhook
from tests.generated import application
from tests.support import config_map, crd, deployment, eventually, manifest, secret, unique


def members(requests):
    return [request for request in requests if not request.name.startswith("reconcilekit-")]


def test_a_plan_writes_nothing_and_applying_it_leaves_nothing_to_do(reconciler, new_reconciler, audit):
    desired = application(0)
    untouched = copy.deepcopy(desired)

    plan = reconciler.plan(desired, name="app")
    assert [action.verb for action in plan.actions] == ["create"] * 8
    assert audit.writes == []

    result = reconciler.apply(plan)
    assert result.changed
    assert len(members(audit.writes)) == 8
    assert str(new_reconciler(cache=False).plan(desired, name="app")) == ""
    assert desired == untouched


def test_models_and_dicts_are_the_same_intent(direct):
    direct.reconcile([config_map(a="1")], name="set")
    model = client.V1ConfigMap(metadata=client.V1ObjectMeta(name="demo"), data={"a": "1"})
    assert not direct.plan(iter([model]), name="set")


def test_a_plan_is_detached_from_its_input(direct, other):
    desired = config_map(a="planned")
    plan = direct.plan([desired], name="set")
    desired["data"]["a"] = "later"
    direct.apply(plan)
    assert other.get(desired)["data"] == {"a": "planned"}


def test_the_plan_says_why_and_by_whom(direct, other, namespace):
    direct.reconcile([deployment()], name="set")
    image = {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "example.invalid/x"}
    other.patch(deployment(), [image], manager="kubectl-edit")

    assert str(direct.plan([deployment()], name="set")) == (
        f"~ update Deployment {namespace}/demo (drift by kubectl-edit), which replaces its pods\n"
        '    ~ spec.template.spec.containers[name=main].image: "example.invalid/x" -> "example.invalid/app:1"\n'
        "\nPlan: 1 to update."
    )
    [action] = direct.plan([deployment(image="example.invalid/app:2")], name="set").actions
    assert (action.reason, action.managers) == ("intent", ("kubectl-edit",))
    assert action.uid == other.get(deployment())["metadata"]["uid"]


def test_a_change_that_does_not_happen_is_not_reported(direct):
    direct.reconcile([deployment(terminationMessagePolicy="File", args=["a"])], name="set")
    [outcome] = direct.reconcile([deployment()], name="set").outcomes
    assert [change.path.rpartition(".")[2] for change in outcome.changes] == ["args"]


def test_only_the_server_can_tell_a_dropped_field_from_a_default(direct):
    def with_subject(**subject):
        role = {"kind": "Role", "name": "r"}
        subjects = [{"kind": "Group", "name": "g"}, {"kind": "ServiceAccount", "name": "a", **subject}]
        return manifest(
            "rbac.authorization.k8s.io/v1", "RoleBinding", "demo", roleRef=role, subjects=subjects
        )

    direct.reconcile([with_subject(namespace="elsewhere")], name="set")
    [action] = direct.plan([with_subject()], name="set").actions
    assert [(change.op, change.path) for change in action.changes] == [
        ("remove", "subjects[name=a].namespace")
    ]


def test_a_namespace_a_crd_and_its_first_instance_go_in_one_plan(reconciler, other, audit):
    home, group = unique("home"), unique("g") + ".example.com"
    desired = [
        deployment(),
        manifest(f"{group}/v1", "Widget", "first", spec={"size": 1}),
        config_map(),
        crd("Widget", group),
        manifest("v1", "Namespace", home),
    ]
    plan = reconciler.plan(desired, name="set", namespace=home)
    assert all(outcome.status == "done" for outcome in reconciler.apply(plan, dry_run=True).outcomes)
    assert audit.writes == []

    reconciler.apply(plan)
    written = [request.resource for request in members(audit.writes)]
    assert written == ["namespaces", "customresourcedefinitions", "configmaps", "deployments", "widgets"]
    audit.reset()
    assert not reconciler.reconcile(desired, name="set", namespace=home).changed
    assert members(audit.writes) == []


def test_what_does_not_depend_on_a_failure_is_applied_and_one_error_names_each_failure(direct, other):
    needs_it = deployment("needs", envFrom=[{"configMapRef": {"name": "bad"}}])
    desired = [
        config_map("bad", **{"no spaces": "x"}),
        needs_it,
        deployment("free"),
        deployment("worse", image=""),
    ]

    with pytest.raises(
        rk.ApplyError, match=r"(?s)2 of 4 actions failed.*/bad.*no spaces.*/worse.*image"
    ) as caught:
        direct.reconcile(desired, name="set")

    statuses = {outcome.action.ref.name: outcome.status for outcome in caught.value.result.outcomes}
    assert statuses == {"bad": "failed", "needs": "skipped", "free": "done", "worse": "failed"}
    assert [obj["metadata"]["name"] for obj in other.list("apps/v1", "Deployment")] == ["free"]


def test_a_refused_object_is_tried_again_once_its_schema_changes(direct, other):
    group = unique("g") + ".example.com"
    other.apply(crd("Knob", group, {"type": "object", "properties": {"a": {"type": "string"}}}))
    knob = manifest(f"{group}/v1", "Knob", "demo", spec={"b": "new"})
    other.path(knob)
    with pytest.raises(rk.ApplyError, match=r"\.spec\.b: field not declared"):
        direct.reconcile([knob], name="set")

    other.apply(crd("Knob", group))
    eventually(lambda: other.send("POST", other.path(knob, named=False), knob, dryRun="All")[1].get("spec"))
    assert direct.reconcile([knob], name="set").changed


def test_children_get_an_owner_reference_where_one_can_reach(direct, other):
    owner = other.create(config_map("owner"))
    elsewhere = config_map("far")
    elsewhere["metadata"]["namespace"] = other.new_namespace()
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("role"))

    assert not direct.reconcile([config_map("near")], owner=owner).needs_cleanup
    assert direct.reconcile([config_map("near"), elsewhere, role], owner=owner).needs_cleanup

    [reference] = other.get(config_map("near"))["metadata"]["ownerReferences"]
    assert (reference["uid"], reference["controller"]) == (owner["metadata"]["uid"], True)
    assert all("ownerReferences" not in other.get(obj)["metadata"] for obj in (elsewhere, role))


def test_an_owner_that_is_being_deleted_gets_no_new_children(direct, other, audit):
    owner = config_map("owner")
    owner["metadata"]["finalizers"] = ["example.com/hold"]
    other.delete(other.create(owner))
    result = direct.reconcile([config_map()], owner=other.get(owner), prune=True)
    assert "is being deleted" in result.warnings[0]
    assert audit.writes == []


@pytest.mark.parametrize("meanwhile", ["created", "replaced", "newer intent"])
def test_a_stale_plan_is_not_applied(direct, other, meanwhile):
    if meanwhile != "created":
        direct.reconcile([config_map(a="first")], name="set")
    plan = direct.plan([config_map(a="stale")], name="set")
    if meanwhile == "newer intent":
        direct.reconcile([config_map(a="theirs")], name="set")
    else:
        if meanwhile == "replaced":
            other.delete(config_map())
        other.create(config_map(a="theirs"))

    with pytest.raises(rk.ApplyError) as caught:
        direct.apply(plan)
    assert isinstance(caught.value.__cause__, rk.StalePlanError)
    assert other.get(config_map())["data"] == {"a": "theirs"}


def test_a_stale_plan_does_not_roll_a_secret_back(direct):
    direct.reconcile([secret(a="1")], name="set")
    plan = direct.plan([secret(a="2")], name="set")
    direct.reconcile([secret(a="3")], name="set")
    with pytest.raises(rk.ApplyError, match="updated by another reconcile"):
        direct.apply(plan)


def test_a_refusal_for_what_another_object_holds_is_not_remembered(direct, other):
    theirs = other.create(
        manifest("v1", "Service", "theirs", spec={"type": "NodePort", "ports": [{"port": 80}]})
    )
    ours = manifest("v1", "Service", "ours", spec={name: theirs["spec"][name] for name in ("type", "ports")})
    with pytest.raises(rk.ApplyError, match="already allocated"):
        direct.reconcile([ours], name="set")
    other.delete(theirs)
    assert direct.reconcile([ours], name="set").changed


def test_a_repair_does_not_make_room_by_removing_what_others_put_there(direct, other):
    direct.reconcile([config_map(ours="x")], name="set")
    before = other.patch(config_map(), {"data": {"theirs": "x" * 600_000}})
    with pytest.raises(rk.ApplyError, match="Too long"):
        direct.reconcile([config_map(ours="x" * 600_000)], name="set")
    assert other.get(before) == before


def test_applying_a_plan_twice_writes_once(direct, audit):
    direct.reconcile([config_map(a="1")], name="set")
    plan = direct.plan([config_map(a="2")], name="set")
    audit.reset()
    direct.apply(plan)
    direct.apply(plan)
    assert len(audit.writes) == 1


def test_a_plan_from_json_cannot_be_applied(direct):
    stored = rk.ActionPlan.from_json(direct.plan([config_map()], name="set").to_json())
    with pytest.raises(rk.InputError, match=r"only a plan from Reconciler\.plan"):
        direct.apply(stored)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either owner= or name="),
        ({"name": "a", "owner": config_map()}, "either owner= or name="),
        ({"owner": config_map()}, "owner: metadata.uid: missing"),
        ({"name": "a", "wait": True}, "wait: must be a number of seconds"),
        ({"owner": "text"}, "expected a Kubernetes object"),
        ({"name": "a", "namespace": "../x"}, "namespace: may not"),
    ],
)
def test_a_set_must_be_named_properly(direct, arguments, message):
    with pytest.raises(rk.InputError, match=message):
        direct.reconcile([config_map()], **arguments)


def test_names_stay_text_in_urls(new_reconciler, other):
    role = manifest("rbac.authorization.k8s.io/v1", "Role", "a b?watch=1#ü&x", rules=[])
    reconciler = new_reconciler("Ünï, cöde=&?", cache=True)
    reconciler.reconcile([role], name="a set, with=signs/ü", prune=True)
    assert other.get(role)["metadata"]["managedFields"][0]["manager"] == "Ünï, cöde=&?"
    assert not reconciler.plan([role], name="a set, with=signs/ü", prune=True)


def test_any_unicode_reaches_the_server_whole(direct, other):
    awkward = st.sampled_from("\x00\x1b\x7f\x85\x9f\xa0\u2028\u2029\ufeff\ufffe\uffff😀\\\"'\n\r\t #:")

    @settings(max_examples=40)
    @given(st.text(st.characters(exclude_categories=["Cs"]) | awkward))
    def check(text):
        direct.reconcile([config_map(text=text), secret(text=text)], name="set")
        assert other.get(config_map())["data"]["text"] == text
        assert base64.b64decode(other.get(secret())["data"]["text"] or "").decode() == text
        assert not direct.plan([config_map(text=text), secret(text=text)], name="set")

    check()


def test_every_code_point_reaches_the_server_whole(direct, other):
    text = "".join(chr(point) for point in range(0x10100) if not 0xD800 <= point <= 0xDFFF)
    direct.reconcile([config_map(text=text)], name="set")
    assert other.get(config_map())["data"]["text"] == text


def test_secret_values_show_nowhere(direct, other):
    with structlog.testing.capture_logs() as logs:
        direct.reconcile([secret(password="first-hunter2")], name="set")
        digest = other.get(secret())["metadata"]["annotations"]
        plan = direct.plan([secret(password="second-hunter2")], name="set")
        result = direct.apply(plan)
    shown = json.dumps(
        [str(plan), plan.to_json(), plan.summary(), repr(plan.actions), repr(result), result.to_json(), logs]
    )
    assert "data.password: (hidden) -> (hidden)" in shown
    assert not any(text in shown for text in ("hunter2", "Zmlyc3Qt", "c2Vjb25k"))
    assert other.get(secret())["metadata"]["annotations"] == digest


def test_a_secret_value_that_a_webhook_quotes_is_hidden(plane, direct, namespace):
    def deny(review):
        encoded = review.object["data"]["password"]
        return review.deny(f"weak: {encoded} {base64.b64decode(encoded).decode()}")

    weak = secret(password="hunter2")
    with Webhook(plane, namespace, ["secrets"], validate=deny), pytest.raises(rk.ApplyError) as caught:
        direct.reconcile([weak], name="set")
    shown = "".join(traceback.format_exception(caught.value))
    assert "weak: (hidden) (hidden)" in shown
    assert "aHVudGVyMg" not in shown


class TestFaults:
    @pytest.fixture
    def proxy(self, plane, user):
        with FaultyProxy(plane, user) as proxy:
            yield proxy

    @pytest.mark.parametrize("fault", [429, 500, 503, "lose_reply"])
    def test_a_passing_fault_is_retried(self, proxy, new_reconciler, other, namespace, fault):
        reconciler, failed = new_reconciler(using=proxy.credentials, cache=False), set()
        proxy.fault = lambda request: (
            None if not request.is_write or request in failed else failed.add(request) or fault
        )
        for value in "12":
            failed.clear()
            assert reconciler.reconcile([config_map(a=value)], name="set", namespace=namespace).changed
            assert other.get(config_map())["data"] == {"a": value}

    def test_retries_are_bounded(self, proxy, new_reconciler):
        proxy.fault = lambda request: 503
        with pytest.raises(rk.ApiError, match="HTTP 503"):
            new_reconciler(using=proxy.credentials).plan([config_map()], name="set")
        assert len(proxy.requests) == 5

    def test_a_silent_server_times_out(self, proxy, new_reconciler):
        proxy.fault = lambda request: "stall"
        with pytest.raises(rk.UnreachableError):
            new_reconciler(using=proxy.credentials, timeout=0.5).plan([config_map()], name="set")

    def test_writes_run_side_by_side_within_the_bound(self, proxy, new_reconciler, namespace):
        together, threads = threading.Barrier(3, timeout=30), set()

        def meet(request):
            if request.is_write and "/configmaps/c" in request.uri:
                threads.add(threading.get_ident())
                together.wait()

        proxy.fault = meet
        reconciler = new_reconciler(using=proxy.credentials, cache=False, parallelism=3)
        reconciler.reconcile([config_map(f"c{i}") for i in range(12)], name="set", namespace=namespace)
        assert len(threads) == 3
