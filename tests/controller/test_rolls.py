import json

import pytest

import reconcilekit as rk
from reconcilekit.testing import Fate, Kubelet
from tests.shops import await_reason, conditions
from tests.support import config_map, deployment, eventually, manifest

REVISION = "controller-revision-hash"


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@pytest.fixture
def kubelet(plane, namespace):
    def fate(pod):
        return Fate.running(ready=not pod["spec"]["containers"][0]["image"].endswith(":broken"))

    with Kubelet(plane, namespace, fate) as kubelet:
        yield kubelet


def unrolled(version, name="db", **spec):
    obj = deployment(name, f"example.invalid/db:{version}") | {"kind": "StatefulSet"}
    obj["spec"] |= {"replicas": 3, "serviceName": name, "updateStrategy": {"type": "OnDelete"}} | spec
    return obj


def server(version, name="db", stage=None, **spec):
    return rk.with_policy(unrolled(version, name, **spec), roll=True, stage=stage)


def removed(audit):
    """The pods that were evicted or deleted, in order."""
    writes = [r for r in audit.requests if r.resource == "pods" and r.verb != "patch" and r.is_write]
    return [f"{each.name}/{each.subresource}".rstrip("/") for each in writes]


def versions(other):
    return [pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in other.list("v1", "Pod")]


def next_pod(ctx):
    wanted = (ctx.get("apps/v1", "StatefulSet", "db") or {}).get("status", {}).get("updateRevision")
    outdated = [pod for pod in ctx.list("v1", "Pod") if pod["metadata"]["labels"][REVISION] != wanted]
    return outdated[-1]["metadata"] if outdated else None


def await_message(other, owner, text):
    eventually(lambda: text in conditions(other.get(owner)).get("Ready", {}).get("message", ""))


@pytest.mark.parametrize(
    ("obj", "problem"),
    [(deployment(), "only a StatefulSet"), (unrolled(1, updateStrategy={}), "OnDelete")],
)
def test_only_a_stateful_set_with_on_delete_can_be_rolled(obj, problem):
    with pytest.raises(rk.InputError, match=f"roll.*{problem}"):
        rk.with_policy(obj, roll=True)
    annotated = obj | {"metadata": {"name": "db", "annotations": {"reconcilekit/roll": "true"}}}
    with pytest.raises(rk.InputError, match=f"roll.*{problem}"):
        rk.ActionPlan.between([], [annotated])
    annotated["metadata"]["annotations"] = {"reconcilekit/rollout": "now"}
    assert rk.ActionPlan.between([], [annotated])


def test_sets_roll_in_the_order_given_and_a_later_stage_waits(reconciler, kubelet, other, audit):
    def release(version):
        sets = [server(version, "z", replicas=2, ordinals={"start": 9}), server(version, "a", replicas=1)]
        return [*sets, rk.with_policy(config_map(version=str(version)), stage=1)]

    reconciler.reconcile(release(1), name="set", wait=60)
    assert [action.rolls_pods for action in reconciler.plan(release(2), name="set")] == [True, True, False]
    result = reconciler.reconcile(release(2), name="set", wait=60)
    assert removed(audit) == ["z-10/eviction", "z-9/eviction", "a-0/eviction"]
    assert versions(other) == ["2"] * 3
    assert [each.name for each in audit.requests if each.is_write][-1] == "demo"
    assert [action.reason for action in result.plan].count("outdated") == 3
    assert rk.ActionPlan.from_json(result.plan.to_json()) == result.plan


def test_a_kept_plan_evicts_nothing_once_another_pod_is_down(direct, kubelet, other, audit):
    direct.reconcile([server(1)], name="set", wait=60)
    direct.reconcile([server(2)], name="set")
    plan = eventually(lambda: direct.plan([server(2)], name="set"))
    assert "db-2" in str(plan) and direct.apply(plan, dry_run=True).changed
    kubelet.move("db-0", Fate.running(ready=False))
    with pytest.raises(rk.ApplyError, match="changed since"):
        direct.apply(plan)
    assert removed(audit) == [] and versions(other) == ["1"] * 3


@pytest.mark.parametrize("stage", [0, 1])
def test_each_pod_is_drained_before_it_goes_and_a_later_effect_comes_last(
    start, new_owner, kubelet, other, audit, stage
):
    ran = []

    def children(owner, ctx):
        version = owner["spec"]["version"]
        yield server(version)
        yield rk.Effect("migrate", lambda: ran.append(versions(other)), once=str(version), stage=1)
        if pod := next_pod(ctx):

            def drain():
                assert other.get(manifest("v1", "Pod", pod["name"]))["metadata"]["uid"] == pod["uid"]
                ran.append(pod["name"])

            yield rk.Effect(f"drain {pod['name']}", drain, once=pod["uid"], stage=stage)

    start(children)
    owner = await_reason(other, new_owner(version=1))
    await_reason(other, other.patch(owner, {"spec": {"version": 2}}))
    assert ran == [["1"] * 3, "db-2", "db-1", "db-0", ["2"] * 3]
    assert removed(audit) == ["db-2/eviction", "db-1/eviction", "db-0/eviction"]


def test_a_wait_holds_ready_pods_and_a_fix_still_reaches_a_broken_one(
    start, new_owner, kubelet, other, audit
):
    def children(owner):
        yield server(owner["spec"]["version"])
        if owner["spec"].get("waits"):
            raise rk.Wait("catching up")

    start(children)
    owner = await_reason(other, new_owner(version=1))
    other.patch(owner, {"spec": {"version": "broken"}})
    await_message(other, owner, "2 of 3 pods are ready, and 1 of 3 pods are updated")
    other.patch(owner, {"spec": {"version": 3, "waits": True}})
    await_message(other, owner, "no ready pod is replaced while the function waits")
    assert removed(audit) == ["db-2/eviction", "db-2"] and versions(other) == ["1", "1", "3"]
    await_reason(other, other.patch(owner, {"spec": {"waits": False}}))
    assert versions(other) == ["3"] * 3


def test_a_pod_that_changes_during_the_call_is_shown_to_the_function_first(
    start, new_owner, kubelet, other, audit
):
    calls = []

    def children(owner, ctx):
        yield server(owner["spec"]["version"], replicas=1)
        if pod := next_pod(ctx):
            if pod["labels"].get("turn") == "4":
                raise rk.Wait("it has become the primary")
            calls.append(pod)
            other.patch(
                manifest("v1", "Pod", "db-0"), {"metadata": {"labels": {"turn": str(min(len(calls), 4))}}}
            )

    start(children)
    owner = await_reason(other, new_owner(version=1))
    await_reason(other, other.patch(owner, {"spec": {"version": 2}}), "Waiting")
    assert removed(audit) == []


def test_a_disruption_budget_holds_a_roll_without_failing_it(start, new_owner, kubelet, other):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    budget = other.create(manifest("policy/v1", "PodDisruptionBudget", "db", spec=spec))
    start(lambda owner: [server(owner["spec"]["version"], replicas=1)])
    owner = await_reason(other, new_owner(version=1))
    other.patch(owner, {"spec": {"version": 2}})
    await_message(other, owner, "disruption budget has no room for Pod")
    assert conditions(other.get(owner))["Ready"]["reason"] == "Progressing" and versions(other) == ["1"]
    other.delete(budget)
    await_reason(other, owner)
    assert versions(other) == ["2"]


def test_a_missing_permission_is_named(plane, new_reconciler, kubelet, other, user, kubeconfig, namespace):
    rbac, limited = "rbac.authorization.k8s.io", plane.kubeconfig_for(user, groups=())
    rules = [{"apiGroups": ["", "apps"], "resources": ["statefulsets", "configmaps"], "verbs": ["*"]}]
    role = other.create(manifest(f"{rbac}/v1", "Role", "operator", rules=rules))
    bound = {"roleRef": {"kind": "Role", "name": "operator"}, "subjects": [{"kind": "User", "name": user}]}
    other.create(manifest(f"{rbac}/v1", "RoleBinding", "operator", **bound))
    reconciler = new_reconciler(using=rk.Credentials.from_kubeconfig(limited), cache=False)

    def refusal(version):
        try:
            reconciler.reconcile([server(version, replicas=1)], name="set", namespace=namespace, wait=60)
        except rk.ReconcileKitError as error:
            return str(error)
        return ""

    eventually(lambda: not refusal(1))
    assert 'cannot list resource "pods"' in refusal(2)
    other.patch(role, {"rules": [*rules, {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]})
    eventually(lambda: 'cannot create resource "pods/eviction"' in refusal(2))


def test_a_preview_of_a_rollback_names_only_the_pod_that_moved_on(
    reconciler, new_reconciler, new_owner, kubelet, other, audit, namespace
):
    def previewed(version):
        def children(owner, ctx):
            yield server(version)
            if pod := next_pod(ctx):
                yield rk.Effect(f"drain {pod['name']}", pytest.fail, once=pod["uid"])

        kind = owner["apiVersion"], owner["kind"]
        preview = rk.Controller(new_reconciler(), *kind, children, namespace=namespace).preview()
        (found,) = json.loads(preview.to_json())["owners"]
        assert all(name in str(preview) for name in found["pods"]) and not preview.deletes
        return found["pods"], found["effects"], found["incomplete"]

    owner = new_owner()
    reconciler.reconcile([server(1)], owner=owner, prune=True, wait=60)
    assert previewed(2) == (["db-2", "db-1", "db-0"], ["drain db-2", "drain db-1", "drain db-0"], None)
    eventually(lambda: reconciler.reconcile([server(2)], owner=owner) and removed(audit))
    eventually(lambda: rk.readiness(other.get(server(2))).reason == "1 of 3 pods are updated")
    assert previewed(1)[0] == ["db-2"] and removed(audit) == ["db-2/eviction"]


def test_without_roll_a_plan_says_that_the_pods_stay_outdated(direct, other):
    direct.reconcile([unrolled(1)], name="set")
    for plan in (
        direct.plan([unrolled(2)], name="set"),
        rk.ActionPlan.between([unrolled(1)], [unrolled(2)]),
        rk.ActionPlan.against([other.get(unrolled(1))], [unrolled(2)]),
    ):
        assert [(each.rolls_pods, each.outdates_pods) for each in plan] == [(False, True)]
        assert "leaves its pods outdated" in str(plan) and rk.ActionPlan.from_json(plan.to_json()) == plan
    for harmless in (unrolled(1, replicas=4), server(2)):
        assert [each.outdates_pods for each in direct.plan([harmless], name="set")] == [False]


def test_a_rollout_holds_the_replacements_too(start, new_owner, kubelet, other, audit):
    start(lambda owner: [server(1, replicas=1)], rollout=rk.Rollout(when=lambda owner: False))
    owner = await_reason(other, new_owner())
    other.patch(server(1), {"spec": {"template": {"metadata": {"annotations": {"restarted": "today"}}}}})
    eventually(lambda: conditions(other.get(owner)).get("UpToDate", {}).get("reason") == "RolloutHeld")
    assert removed(audit) == []
    other.patch(owner, {"metadata": {"annotations": {"reconcilekit/rollout": "now"}}})
    eventually(lambda: removed(audit) == ["db-0/eviction"])
