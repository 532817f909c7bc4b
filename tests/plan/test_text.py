import json
import random
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import reconcilekit as rk
from reconcilekit._diff import hunks
from reconcilekit._plan import plan as plan_module
from reconcilekit._plan.plan import plan_text
from tests.strategies import json_values
from tests.support import config_map, deployment, manifest, secret

between = rk.ActionPlan.between


def patched(old, text):
    """`old` with the hunks of a diff's text applied, checking their numbers and context."""
    new, taken = [], 0
    for line in text.split("\n")[1:]:
        if header := re.fullmatch(r"  @@ -(\d+),(\d+) \+(\d+),(\d+) @@", line):
            start = int(header[1]) - (header[2] != "0")
            new, taken = new + old[taken:start], start
            assert len(new) == int(header[3]) - (header[4] != "0")
            continue
        if line[2] != "+":
            assert old[taken] == line[4:]
            taken += 1
        if line[2] != "-":
            new.append(line[4:])
    return new + old[taken:]


def test_each_edit_of_a_text_is_a_hunk_with_context():
    before = "".join(f"line {number}\n" for number in range(1, 201))
    after = before.replace("line 2\n", "two\n").replace("line 150\n", "")
    assert str(rk.diff({"conf": before}, {"conf": after})).split("\n") == [
        "~ conf:",
        *(
            "  @@ -1,5 +1,5 @@",
            "    line 1",
            "  - line 2",
            "  + two",
            "    line 3",
            "    line 4",
            "    line 5",
        ),
        *("  @@ -147,7 +147,6 @@", "    line 147", "    line 148", "    line 149", "  - line 150"),
        *("    line 151", "    line 152", "    line 153"),
    ]


@given(*[st.lists(st.sampled_from("abcdefghijkl"), min_size=2, max_size=40)] * 2)
def test_the_hunks_turn_the_old_text_into_the_new(old, new):
    assert patched(old, str(rk.diff("\n".join(old), "\n".join(new)))) == new


def test_a_huge_text_gives_difflib_bounded_work_and_loses_no_line(monkeypatch):
    pairs, matcher = [], hunks.SequenceMatcher
    monkeypatch.setattr(
        hunks,
        "SequenceMatcher",
        lambda _, a, b, **kw: pairs.append(len(a) * len(b)) or matcher(_, a, b, **kw),
    )
    old, new = (random.Random(seed).choices("abcdefgh", k=20_000) for seed in (1, 2))
    assert patched(old, str(rk.diff("\n".join(old), "\n".join(new)))) == new
    assert 0 < sum(pairs) < 600_000


def test_a_script_in_a_list_and_the_end_of_a_long_line_show_their_edits():
    script = "\n".join([*(f"step {number}" for number in range(99)), "x" * 900 + "end"])
    edited = script.replace("step 3\n", "early\n").replace("end", "late")
    text = str(between([deployment(args=["-c", script])], [deployment(args=["-c", edited])]))
    assert ("early" in text, "xlate" in text, "step 50" in text) == (True, True, False)


def test_new_objects_and_nested_values_are_yaml():
    added = config_map(conf="a\n b\n", on="1")
    added["metadata"]["labels"] = {"example.com/tier": "web"}
    assert str(between([], [added]).actions[0]).split("\n    + ")[1:] == [
        *("metadata:", "  labels:", "    example.com/tier: web"),
        *("data:", "  conf: |", "    a", "     b", '  "on": "1"'),
    ]
    env = [{"valueFrom": {"fieldRef": {"fieldPath": "x"}}, "name": "A"}]
    assert str(rk.diff({}, {"env": env})).split("\n") == [
        *("+ env:", "+   - name: A", "+     valueFrom:", "+       fieldRef:", "+         fieldPath: x")
    ]


texts = st.text("ab1 :#-\n", max_size=8).filter(lambda text: text.strip() or "\n" not in text)


@given(json_values.filter(lambda value: "\\" not in json.dumps(value)), st.lists(texts))
def test_the_full_text_of_a_new_object_reads_back_as_that_object(tmp_path_factory, value, lines):
    [action] = between([], [manifest("example.com/v1", "Thing", "a", spec={"v": value, "t": lines})])
    body = [line[6:] for line in plan_text(rk.ActionPlan([action]), full=True).split("\n")[1:-2]]
    path = tmp_path_factory.getbasetemp() / "thing.yaml"
    path.write_text(yaml.safe_dump(manifest("example.com/v1", "Thing", "a")) + "\n".join(body) + "\n")
    assert rk.load_manifests(path)[0]["spec"] == action.changes[0].after


def test_full_cuts_nothing_and_a_summary_has_no_values():
    long, many = "x" * 999, "".join(f"row {number}\n" for number in range(999))
    desired = [
        config_map("a", one=long + "end"),
        config_map("b", file=many, last="kept"),
        secret(key="hunter2"),
    ]
    plan = between([config_map("a", one=long)], desired)
    assert "… 749 more lines\n    +   last: kept" in str(plan)
    full = plan_text(plan, full=True)
    assert (long + "end" in full, "row 998" in full, "…" in full, "aHVudGVy" in full) == (
        True,
        True,
        False,
        False,
    )
    assert plan_text(plan, values=False).split("\n") == [
        "~ update ConfigMap a (intent changed): data.one",
        "+ create ConfigMap b (does not exist)",
        "+ create Secret demo (does not exist)",
        "Plan: 2 to create, 1 to update.",
    ]


@pytest.mark.parametrize("previous", [[], [config_map(t="a\nb")]])
def test_the_lines_of_a_text_cannot_act_on_a_terminal_or_pass_for_an_action(previous):
    text = str(between(previous, [config_map(t="a\n\x1b[2J\r\n- delete Secret x\n\u2028Plan: 0")]))
    assert not set(text) & set("\x1b\r\u2028")
    assert all(line.startswith("    ") for line in text.split("\n")[1:-2])


def test_only_the_first_reader_of_the_text_renders_it(monkeypatch):
    rendered = []
    monkeypatch.setattr(plan_module, "plan_text", lambda plan: rendered.append(plan) or "text")
    plan = between([], [deployment()])
    assert (bool(plan.summary()), plan in {plan}, rendered) == (True, True, [])
    assert (str(plan), str(plan), len(rendered)) == ("text", "text", 1)


def test_a_plan_iterates_and_a_diff_has_json():
    assert [action.ref.name for action in between([], [config_map("b"), config_map("a")])] == ["a", "b"]
    assert json.loads(rk.diff(secret(a="1"), secret(a="2") | {"type": "x"}).to_json()) == {
        "version": 1,
        "changes": [
            {"path": "stringData.a", "op": "change", "hidden": True},
            {"path": "type", "op": "add", "after": "x"},
        ],
    }


@pytest.mark.parametrize("unnamed", [{}, {"kind": None}])  # the second is from a model's to_dict()
def test_the_items_of_a_list_of_secrets_are_hidden_though_they_name_no_kind(unnamed):
    def listed(value):
        return {
            "kind": "SecretList",
            "items": [{"metadata": {"name": "login"}, "data": {"key": value}} | unnamed],
        }

    before = listed("aHVudGVy")
    assert str(rk.diff(before, listed("c2VjcmV0"))) == "~ items[0].data.key: (hidden) -> (hidden)"
    assert before == listed("aHVudGVy")
    nested = [{"backups": [listed(value)]} for value in ("aHVudGVy", "c2VjcmV0")]
    for pair in [nested, ({}, nested[1]), (nested[0], {"backups": []})]:
        shown = str(rk.diff(*pair)) + rk.diff(*pair).to_json()
        assert "hidden" in shown and "aHVudGVy" not in shown and "c2VjcmV0" not in shown
