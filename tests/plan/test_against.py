import copy
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import reconcilekit as rk
from reconcilekit._plan import offline
from tests.generated import application
from tests.support import config_map, crd, deployment, manifest, secret

against = rk.ActionPlan.against


def changes(plan):
    return [(change.op, change.path) for action in plan for change in action.changes]


def test_what_the_manager_applied_and_no_longer_states_is_removed(other):
    other.apply(config_map(a="1", b="2"), manager="me")
    live = other.patch(config_map(), {"data": {"theirs": "3"}})
    assert changes(against([live], [config_map(a="1")], manager="me")) == [("remove", "data.b")]
    assert len(changes(against([live], [manifest("v1", "ConfigMap", "demo")], manager="me"))) == 2
    assert changes(against([live], [config_map(a="1")])) == [("remove", "data.b")]
    assert not against([live], [config_map(a="1")], manager="stranger")
    with pytest.raises(rk.InputError, match="manager"):
        against([live], [], manager="")


def test_without_a_manager_a_removal_counts_only_for_the_one_applier_of_all_that_is_desired(other):
    def web(*names):
        return deployment(env=[{"name": name, "value": "1"} for name in names])

    other.apply(web("A", "B"), manager="me")
    live = other.apply(manifest("apps/v1", "Deployment", "demo", spec={"replicas": 3}), manager="scaler")
    env = "spec.template.spec.containers[name=main].env"
    assert not against([live], [web("A", "B")])
    assert changes(against([live], [web("A")])) == [("remove", f"{env}[name=B]")]
    assert ("remove", f"{env}[name=B]") in changes(against([live], [web("A", "C")]))
    assert not against([other.apply(web("A"), manager="rival")], [web("A")])

    other.create(config_map(a="1"))
    live = other.apply(config_map(theirs="2"), manager="stranger")
    assert not against([live], [config_map(a="1")])
    assert changes(against([live], [config_map(b="1")])) == [("add", "data.b")]


def test_a_members_marks_and_what_it_hands_over_are_no_removals(direct, other, new_owner):
    old, new, owner = deployment(args=["a"]), deployment(), new_owner()
    old["spec"] |= {"replicas": 2, "minReadySeconds": 3}
    new = rk.with_policy(new, ignore=["spec.minReadySeconds"])
    direct.reconcile([old], owner=owner)
    plan = against([other.get(old)], [new], manager=direct.manager)
    assert changes(plan) == changes(direct.plan([new], owner=owner))
    assert plan.actions[0].rolls_pods


def test_what_the_server_made_of_a_managers_apply_is_no_change(other):
    cases = sorted((Path(__file__).parents[1] / "cases").glob("*.yaml"))
    desired = [*(yaml.safe_load(path.read_text())["desired"][0] for path in cases), *application(0)]
    found = {}
    for number, obj in enumerate(desired):
        if "." in obj["apiVersion"] and ".k8s.io/" not in obj["apiVersion"]:
            continue
        obj["metadata"].pop("namespace", None)
        flags = {"dryRun": "All", "fieldManager": "me"}
        status, live = other.send("PATCH", other.path(obj), obj, "application/apply-patch+yaml", **flags)
        if status == 201:
            found[number] = str(against([live], [obj], manager="me")) + str(against([live], [obj]))
    assert len(found) > 60
    assert not any(found.values()), "\n".join(filter(None, found.values()))


SAMPLES = [
    config_map(a="1"),
    secret(a="1"),
    manifest("v1", "Secret", "a", data={"a": "MQ=="}),
    manifest("v1", "Service", "a", spec={"selector": {"a": "b"}, "ports": [{"port": 80}]}),
    manifest("networking.k8s.io/v1", "NetworkPolicy", "a", spec={"podSelector": {}}),
    deployment(env=[{"name": "A", "value": "1"}], ports=[{"containerPort": 80}]),
    crd("Thing", "example.com"),
    manifest("example.com/v1", "Thing", "a", spec={"on": True}),
]
KEYS = [
    "a",
    "name",
    "value",
    "labels",
    "data",
    "stringData",
    "policyTypes",
    "egress",
    "serviceAccount",
    "spec",
]
VALUES = [None, True, 1, "", "1", "not base64", {}, [], [{}], {"a": 1}, {"a": "2"}, ["Ingress", "Egress"]]
EXTRAS = [("annotations", {"reconcilekit/kep": "true"}), ("namespace", "b"), ("apiVersion", "other.io/v1")]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def edited(draw, obj):
    obj = copy.deepcopy(obj)
    for _ in range(draw(st.integers(0, 2))):
        place = draw(st.sampled_from(list(containers(obj))))
        if isinstance(place, list):
            place += copy.deepcopy(place[:1])
        else:
            pairs = st.tuples(st.sampled_from([*place, *KEYS]), st.sampled_from(VALUES))
            place.update([copy.deepcopy(draw(pairs | st.sampled_from(EXTRAS)))])
    return obj


def answer(live, desired):
    try:
        return against(live, desired)
    except rk.InputError as error:
        return str(error)


@settings(max_examples=500)
@given(st.data())
def test_the_shortcuts_give_the_answer_of_the_long_way(data):
    desired = edited(data.draw, data.draw(st.sampled_from(SAMPLES)))
    live = [edited(data.draw, desired) for _ in range(data.draw(st.sampled_from([1, 1, 1, 2])))]
    with mock.patch.object(offline, "contains", return_value=False):
        long_way = answer(live, [desired])
    assert answer(live, [desired]) == long_way


def each_with_one_removal(value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield {name: each for name, each in value.items() if name != key}
            yield from (value | {key: less} for less in each_with_one_removal(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield value[:index] + value[index + 1 :]
            yield from ([*value[:index], less, *value[index + 1 :]] for less in each_with_one_removal(item))


def test_the_shortcuts_see_every_removal_from_an_applied_object(direct, other):
    applied, removals = application(0), 0
    direct.reconcile(applied, name="set")
    for obj in applied:
        live = [other.get(obj)]
        for desired in each_with_one_removal(obj):
            with mock.patch.object(offline, "contains", return_value=False):
                long_way = answer(live, [desired])
            assert answer(live, [desired]) == long_way
            removals += isinstance(long_way, rk.ActionPlan) and bool(long_way)
    assert removals > 100


def test_an_object_that_live_contains_is_still_normalised_and_validated():
    policy = SAMPLES[4]
    live = policy | {"spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}}
    assert changes(against([live], [policy])) == [("change", "spec.policyTypes")]
    assert "data.a: must be" in answer([config_map(a=1)], [config_map(a=1)])


def test_a_definition_shows_a_change_inside_its_schema_and_a_removal_beside_an_equal_one(other):
    def definition(default, **names):
        anything = {"x-kubernetes-preserve-unknown-fields": True, "default": default}
        obj = crd("Gadget", "against.example.com", {"type": "object", "properties": {"size": anything}})
        obj["spec"]["names"] |= names
        return obj

    live = other.apply(definition(1, categories=["gadgets"]), manager="me")
    given = copy.deepcopy(live)
    size = "spec.versions[name=v1].schema.openAPIV3Schema.properties.spec.properties.size"
    assert not against([live], [definition(1, categories=["gadgets"])])
    assert changes(against([live], [definition(1)])) == [("remove", "spec.names.categories")]
    for default in (2, True):
        changed = definition(default, categories=["gadgets"])
        assert changes(against([live], [changed])) == [("change", f"{size}.default")]
    assert live == given


def test_a_malformed_owner_reference_is_no_crash(other):
    live = other.apply(config_map(a="1"), manager="me")
    live["metadata"]["ownerReferences"] = [True]
    assert ("change", "data.a") in changes(against([live], [config_map(a="2")]))
