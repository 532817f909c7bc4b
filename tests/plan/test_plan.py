import copy
import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import reconcilekit as rk
from tests.generated import application, corpus_or_generated
from tests.strategies import json_values, object_lists
from tests.support import config_map, deployment, manifest, secret

between, against = rk.ActionPlan.between, rk.ActionPlan.against


def shuffled(value, chance):
    if isinstance(value, dict):
        return {key: shuffled(value[key], chance) for key in chance.sample(list(value), len(value))}
    return [shuffled(item, chance) for item in value] if isinstance(value, list) else value


def wreck(value):
    for item in list(value.values() if isinstance(value, dict) else value):
        if isinstance(item, dict | list):
            wreck(item)
    value.clear()


def test_the_text_gives_each_objects_verb_reason_and_fields():
    previous = [deployment(args=["a"], env=[{"name": "A"}, {"name": "B"}]), config_map("old")]
    desired = [deployment(image="new", env=[{"name": "B"}, {"name": "A"}]), secret(key="hunter2")]
    assert str(between(previous, desired, namespace="shop")) == (
        "+ create Secret shop/demo (does not exist)\n"
        "    + data:\n"
        "    +   key: (hidden)\n\n"
        "~ update Deployment shop/demo (intent changed), which replaces its pods\n"
        '    - spec.template.spec.containers[name=main].args: ["a"]\n'
        '    ~ spec.template.spec.containers[name=main].env (order): ["A", "B"] -> ["B", "A"]\n'
        '    ~ spec.template.spec.containers[name=main].image: "example.invalid/app:1" -> "new"\n\n'
        "- delete ConfigMap shop/old (no longer desired)\n\n"
        "Plan: 1 to create, 1 to update, 1 to delete."
    )


def test_an_empty_plan_is_false_and_has_no_text():
    plan = between(application(0), application(0))
    assert (bool(plan), str(plan), plan.summary(), plan.actions) == (False, "", "", ())


def test_the_text_is_rendered_once():
    plan = between([], application(0))
    assert str(plan) is str(plan)


@given(object_lists, object_lists, st.randoms())
def test_the_bytes_depend_on_neither_key_order_nor_object_order(previous, desired, chance):
    for make in (between, against):
        one = make(previous, desired)
        two = make(*(shuffled(chance.sample(side, len(side)), chance) for side in (previous, desired)))
        assert (str(one), one.to_json(), one.summary()) == (str(two), two.to_json(), two.summary())


def test_the_bytes_depend_on_neither_hash_seed_nor_process():
    desired = json.loads(json.dumps(application(0)).replace("80", "81").replace("web", "api"))
    program = "import json,sys,reconcilekit as rk; p=rk.ActionPlan.between(*json.load(sys.stdin)); print(p,p.to_json())"
    plan = between(application(0), desired)
    for seed in "012":
        given_input = json.dumps([application(0), desired])
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONUTF8": "1"}
        output = subprocess.check_output(
            [sys.executable, "-c", program], input=given_input, env=environment, text=True
        )
        assert output == f"{plan} {plan.to_json()}\n"


@given(object_lists, object_lists)
def test_a_plan_changes_no_input_and_no_input_changes_it(previous, desired):
    untouched = copy.deepcopy([previous, desired])
    plans = [between(previous, desired), against(previous, desired)]
    assert [previous, desired] == untouched
    stored = [plan.to_json() for plan in plans]
    wreck([previous, desired])
    assert [plan.to_json() for plan in plans] == stored
    assert all(isinstance(hash(plan.actions), int) for plan in plans)  # so nothing in it is mutable


def test_nothing_in_a_plan_can_be_assigned():
    plan = between([], [deployment()])
    [action], change = plan.actions, plan.actions[0].changes[0]
    for holder, name in (
        (plan, "actions"),
        (plan, "_text"),
        (plan, "new"),
        (action, "verb"),
        (change, "after"),
    ):
        with pytest.raises(AttributeError):
            setattr(holder, name, None)
    with pytest.raises(rk.FrozenError):
        change.after["selector"]["matchLabels"]["app"] = "x"


@given(object_lists, object_lists)
def test_a_plan_survives_json_and_pickle(previous, desired):
    plan = between(previous, desired)
    for again in (rk.ActionPlan.from_json(plan.to_json()), pickle.loads(pickle.dumps(plan))):
        assert (again, str(again), again.to_json()) == (plan, str(plan), plan.to_json())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "'version' is missing"),
        ('{"version": 2}', "format version 2"),
        ('{"version": 1, "actions": [{"verb": "explode"}], "kept": []}', "unknown verb"),
    ],
)
def test_json_that_is_no_plan_of_ours_is_refused(text, message):
    with pytest.raises(rk.InputError, match=message):
        rk.ActionPlan.from_json(text)


@given(object_lists, st.integers(0, 300))
def test_a_summary_keeps_to_its_budget(desired, budget):
    previous = [obj | {"spec": {"é😀": 1}} for obj in desired]
    assert len(between(previous, desired).summary(budget).encode()) <= budget


def test_a_summary_says_what_it_left_out():
    plan = between([config_map("a")], [config_map("a", colour="red"), config_map("b"), config_map("c")])
    assert (
        plan.summary(90)
        == "2 to create, 1 to update\nupdate ConfigMap a (intent changed): data.colour\nand 2 more"
    )


def test_a_long_value_is_cut_and_a_change_deep_inside_it_shows():
    lines = [f"line {i}" for i in range(50_000)]
    before, after = " ".join(lines), " ".join(lines).replace("line 31337 ", "changed ")
    [line] = [
        line
        for line in str(between([config_map(t=before)], [config_map(t=after)])).splitlines()
        if "data.t" in line
    ]
    where = f" (at character {before.index('line 31337') + 1})"
    old, new = line.removeprefix("    ~ data.t: ").removesuffix(where).split(" -> ")
    assert (len(old), len(new)) == (256, 256)
    assert "line 31337" in old
    assert "changed" in new


@given(st.text(), st.text(min_size=1).filter(lambda name: not set(name) & set("/%") and name.strip(".")))
def test_users_text_stays_inert(text, name):
    text += "\x1b[2J\x9b\r\n\u202e"
    plan = between([], [config_map(name + "\x07", **{text: text})])
    for shown in (str(plan), plan.summary(), plan.to_json()):
        assert not set(shown) & set("\x1b\x9b\r\x07\u202e")
    assert sum(not line.startswith("    + ") for line in str(plan).split("\n")) == 3


def test_secret_values_never_show_wherever_the_secret_stands():
    def all_forms(value):
        copied = secret("copied", a="x")
        copied["metadata"]["annotations"] = {"kopf.zalando.org/last-handled-configuration": value}
        return [
            secret(a=value),
            copied,
            manifest("example.com/v1", "Bundle", "b", spec={"items": [secret(a=value)]}),
        ]

    old, new = all_forms("hunter2-old"), all_forms("hunter2-new")
    plans = [between([], new), between(old, new), between(old, []), against(old, new)]
    diffs = [rk.diff(old, new), rk.diff(None, new), rk.diff({}, new[1]), rk.diff(old[1], {})]
    shown = repr([*((str(p), p.to_json(), p.actions) for p in plans), *((str(d), d.changes) for d in diffs)])
    assert all(plans + diffs)
    assert "hunter2" not in shown
    assert "aHVudGVyMi" not in shown


class TestAgainst:
    CRON_JOB = manifest(
        "batch/v1",
        "CronJob",
        "collect",
        spec={
            "schedule": "*/15 * * * *",
            "jobTemplate": {
                "spec": {
                    "template": {
                        "spec": {
                            "serviceAccountName": "collect",
                            "restartPolicy": "Never",
                            "containers": [
                                {
                                    "name": "main",
                                    "image": "example.invalid/a",
                                    "resources": {"requests": {"cpu": "0.01"}},
                                }
                            ],
                            "volumes": [
                                {"name": "a", "configMap": {"name": "a"}},
                                {"name": "b", "secret": {"secretName": "b"}},
                            ],
                        }
                    }
                }
            },
        },
    )

    @pytest.mark.parametrize("managed_fields", [True, False])
    def test_what_the_server_made_of_an_object_is_no_change(self, request, other, managed_fields):
        cases = sorted((Path(__file__).parents[1] / "cases").glob("*.yaml"))
        desired = [yaml.safe_load(path.read_text())["desired"][0] for path in cases]
        desired += [self.CRON_JOB, *application(0), *corpus_or_generated(request.config, 0)]
        checked = 0
        for obj in (
            obj for obj in desired if "." not in obj["apiVersion"] or ".k8s.io/" in obj["apiVersion"]
        ):
            obj["metadata"].pop("namespace", None)
            status, live = other.send("POST", other.path(obj, named=False), obj, dryRun="All")
            if status == 201 and "hostAliases" not in str(obj):
                if not managed_fields:
                    live["metadata"].pop("managedFields", None)
                assert str(against([live], [obj])) == ""
                checked += 1
        assert checked > 70

    @pytest.mark.parametrize(
        ("wanted", "present", "changed"),
        [
            ({"args": ["a"]}, {"args": ["a", "b"]}, True),
            ({"args": []}, {"args": ["a"]}, True),
            ({"env": [{"name": "A"}]}, {"env": [{"name": "X"}, {"name": "A"}]}, False),
            ({"env": [{"name": "A"}, {"name": "B"}]}, {"env": [{"name": "B"}, {"name": "A"}]}, True),
            ({"env": [{"name": "A", "value": "1"}]}, {"env": [{"name": "A", "value": "1000m"}]}, True),
            ({"env": [{"name": "A", "value": ""}]}, {"env": [{"name": "A", "value": "x"}]}, True),
            ({"resources": {"limits": {"cpu": 1}}}, {"resources": {"limits": {"cpu": "1000m"}}}, False),
            ({"securityContext": {"runAsUser": 0}}, {"securityContext": {}}, True),
            ({"securityContext": {"runAsUser": 1}}, {"securityContext": {"runAsUser": True}}, True),
            ({"tty": False}, {}, False),
        ],
    )
    def test_what_counts_as_a_change(self, wanted, present, changed):
        assert bool(against([deployment(**present)], [deployment(**wanted)])) == changed

    def test_live_objects_that_are_not_desired_are_left_alone(self):
        assert [action.verb for action in against([config_map("a")], [config_map("b")]).actions] == ["create"]

    @pytest.mark.parametrize("items", [[1, {"unset": None}, 1], [{"unset": None}, {}]])
    def test_equal_items_of_a_list_pair_in_their_order(self, items):
        thing = manifest("example.com/v1", "Thing", "a", spec={"items": items})
        assert not against([thing], [thing])

    @given(object_lists)
    def test_objects_never_differ_from_themselves(self, objects):
        assert not against(objects, copy.deepcopy(objects))


class TestDiff:
    def test_items_are_matched_by_name_and_an_insertion_shifts_nothing(self):
        before = {"shards": [{"name": "a", "size": 1}], "hosts": list(range(20))}
        after = {"shards": [{"name": "new"}, {"name": "a", "size": 2}], "hosts": [99, *range(20)]}
        assert (
            str(rk.diff(before, after))
            == "+ hosts[0]: 99\n+ shards[name=new]:\n+   name: new\n~ shards[name=a].size: 1 -> 2"
        )

    @pytest.mark.parametrize(
        ("before", "after"),
        [(1, True), ([0], [False]), ({"a": None}, {}), ("1", 1), ({"a": [{"b": 1}]}, {"a": [{"b": True}]})],
    )
    def test_values_that_only_python_holds_equal_differ(self, before, after):
        assert len(rk.diff(before, after)) == 1

    @given(json_values, json_values)
    def test_values_that_differ_have_a_diff(self, before, after):
        assert not rk.diff(before, shuffled(before, random.Random(0)))
        assert before == after or str(rk.diff(before, after))


def test_string_data_is_hidden_in_any_kind():
    things = [
        secret(a="hunter2") | {"kind": "Secrett"},
        manifest("a.example.com/v1", "B", "c", spec={"stringData": "hunter2"}),
    ]
    assert "hunter2" not in between([], things).to_json()


def test_only_known_fields_of_a_secret_show_and_a_reference_to_one_is_not_hidden():
    odd = {"kind": "Secret", "metadata": {"name": "a", "stringData": {"k": "hunter2"}}, "spec": "hunter2"}
    assert "hunter2" not in f"{rk.diff([], [odd])} {rk.diff({}, odd)}"
    assert (
        str(rk.diff({"kind": "Secret", "name": "a"}, {"kind": "Secret", "name": "b"})) == '~ name: "a" -> "b"'
    )
