"""No input crashes a parser of ours. The YAML and path parsers are fuzzed beside their other tests."""

import argparse
import json

from hypothesis import given
from hypothesis import strategies as st

import reconcilekit as rk
from reconcilekit._api import wire
from reconcilekit._api.errors import error_from_reply
from reconcilekit._cli.main import duration
from reconcilekit._diff.compare import nano_units
from reconcilekit._objects.selectors import Selector
from tests.generated import application
from tests.strategies import json_values


@st.composite
def damaged(draw, document):
    """A copy with one value, at any depth, replaced by anything."""
    holder, key = [json.loads(json.dumps(document))], 0
    root = holder
    while isinstance(value := holder[key], dict | list) and value and draw(st.integers(0, 5)):
        holder, key = (
            value,
            draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))),
        )
    holder[key] = draw(json_values)
    return root[0]


@given(st.text("ab/.-_=!,() 1inot\n", max_size=24))
def test_selectors(text):
    try:
        selector = Selector(text)
    except rk.InputError as error:
        assert "is not a label selector" in str(error)
    else:
        assert (selector & Selector("!a,a")).matches({"a": "1"}) is False


@given(st.text("0123456789.+-eEinumkKMG _", max_size=12))
def test_quantities(text):
    amount = nano_units(text)
    assert amount is None or text.strip()[0] in "+-" or nano_units("-" + text.strip()) == -amount


@given(st.text("0123456789.hms-e٣", max_size=8))
def test_durations(text):
    try:
        assert duration(text) >= 0
    except argparse.ArgumentTypeError as error:
        assert "is not a duration" in str(error)


@given(damaged(json.loads(rk.ActionPlan.between(application(0)[:2], application(0)[5:6]).to_json())))
def test_stored_plans(document):
    try:
        plan = rk.ActionPlan.from_json(json.dumps(document))
    except rk.InputError as error:
        assert "plan" in str(error)
    else:
        assert rk.ActionPlan.from_json(plan.to_json()) == plan


@given(st.sampled_from(application(0)).flatmap(lambda obj: st.tuples(st.just(obj), damaged(obj))))
def test_desired_objects(pair):
    whole, broken = pair
    for make in (rk.ActionPlan.between, rk.ActionPlan.against):
        try:
            assert "password-of" not in make([whole], [broken]).to_json()
        except rk.InputError as error:
            assert "password-of" not in str(error)


@given(
    damaged(
        {
            "kind": "Status",
            "message": "m",
            "reason": "r",
            "details": {"causes": [{"field": "f"}], "retryAfterSeconds": 1},
        }
    )
)
def test_error_replies(document):
    error = error_from_reply(422, {}, json.dumps(document).encode())
    assert (error.status, "\x1b" in str(error)) == (422, False)


@given(st.lists(st.binary(max_size=8).map(lambda chunk: chunk.replace(b"0", b"\n"))))
def test_watch_lines(chunks):
    whole = b"".join(chunks) + b"\n"
    assert list(wire.lines(iter([*chunks, b"\n"]))) == [line for line in whole.split(b"\n") if line.strip()]
