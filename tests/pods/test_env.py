"""`with_env` keeps `$(NAME)` working."""

import pytest

import reconcilekit as rk


def env_after(*calls, **container):
    template = rk.PodTemplate({"containers": [{"name": "main", "image": "a", **container}]})
    for variables in calls:
        template = template.with_env(variables)
    return [(item["name"], item.get("value")) for item in template["spec"]["containers"][0].get("env", ())]


@pytest.mark.parametrize(
    ("first", "then", "order"),
    [
        ({"A": "1", "B": "$(A)", "C": "3"}, {"A": "$(D)", "D": "4"}, "CDAB"),
        ({"A": "1", "B": "2"}, {"A": "$(B)"}, "BA"),
        ({"A": "$(B)"}, {"B": {"fieldRef": {"fieldPath": "status.podIP"}}}, "BA"),
        ({"A": "1", "B": "2"}, {"A": "$$(B) $(UNKNOWN)", "C": "$(A)"}, "ABC"),
        ({"A": "1", "B": "$(A)"}, {"A": None, "B": "2"}, "B"),
    ],
)
def test_a_variable_moves_only_to_stand_behind_those_that_it_uses(first, then, order):
    assert "".join(name for name, _ in env_after(first, then)) == order


def test_a_variables_own_name_stands_for_its_old_value():
    assert env_after({"PATH": "/bin"}, {"PATH": "$(PATH):/opt:$$(PATH)"}) == [("PATH", "/bin:/opt:$$(PATH)")]


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        ({"A": "1", "B": "$(A)"}, {"A": "$(B)"}, "use each other"),
        ({"A": "1", "B": "$(A)"}, {"A": None}, "env.A: B uses it"),
        ({"A": {"secretKeyRef": {"name": "a", "key": "a"}}}, {"A": "$(A)!"}, "its own old value"),
    ],
)
def test_a_reference_that_cannot_be_kept_is_refused(first, then, message):
    with pytest.raises(rk.InputError, match=message):
        env_after(first, then)


def test_a_used_variable_may_go_where_env_from_can_supply_it():
    sources = [{"configMapRef": {"name": "settings"}}]
    assert env_after({"A": "1", "B": "$(A)"}, {"A": None}, envFrom=sources) == [("B", "$(A)")]
