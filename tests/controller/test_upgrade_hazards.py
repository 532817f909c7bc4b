"""What a plan or a preview says of a Service that would lose its pods, and of children that nobody adopts."""

import json

import pytest

import reconcilekit as rk
from tests.shops import install_kind
from tests.support import config_map, deployment, manifest, secret


def service(**selector):
    return manifest("v1", "Service", "desk", spec={"selector": selector, "ports": [{"port": 80}]})


def create_pod(other, **labels):
    other.apply(manifest("v1", "ServiceAccount", "default"))
    pod = manifest("v1", "Pod", "clerk", spec=deployment()["spec"]["template"]["spec"])
    other.create(pod | {"metadata": {"name": "clerk", "labels": labels}})


def test_a_plan_says_when_a_new_selector_matches_none_of_todays_pods(direct, other, audit):
    def drops(**selector):
        (action,) = direct.plan([service(**selector)], name="shop")
        return action.drops_pods

    direct.reconcile([service(app="desk", tier="front")], name="shop")
    assert not drops(app="till")  # it has no pods to lose
    create_pod(other, app="desk", tier="front", role="main")
    assert not drops(app="desk", role="main") and drops(app="desk", role="spare")
    plan = direct.plan([service(app="till")], name="shop")
    assert "whose new selector matches none of its pods" in str(plan)
    assert rk.ActionPlan.from_json(plan.to_json()) == plan
    audit.reset()
    assert not drops(app="desk") and "pods" not in {each.resource for each in audit.requests}


def test_without_leave_to_list_pods_a_narrower_selector_is_in_doubt(new_reconciler, allowed):
    narrow = new_reconciler(using=allowed({"services": "*", "configmaps": "*"}))
    narrow.reconcile([service(app="desk")], name="shop")
    result = narrow.reconcile([service(app="desk", role="main")], name="shop")
    assert result.ready and result.plan.actions[0].drops_pods and "list pods" in result.warnings[0]


@pytest.mark.parametrize("adopt", [True, False])
def test_under_adopt_a_preview_lists_what_the_function_leaves_behind(reconciler, new_owner, other, adopt):
    def made_for(owner, obj):
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        obj["metadata"]["ownerReferences"] = [
            reference | {key: owner["metadata"][key] for key in ("name", "uid")}
        ]
        other.create(obj)

    owner = new_owner()
    made_for(owner, config_map("taken"))
    made_for(owner, secret("forgotten"))
    made_for(owner | {"metadata": {"name": "gone", "uid": "another"}}, secret("theirs"))
    options = {"namespace": other.namespace, "adopt": adopt}
    found = rk.Controller(
        reconciler, *install_kind(other), lambda _: [config_map("taken")], **options
    ).preview()
    (said,) = json.loads(found.to_json())["owners"]
    assert [each["name"] for each in said["strays"]] == ["forgotten"] * adopt
    assert (f"Secret {other.namespace}/forgotten" in str(found)) == adopt
