import pytest

import reconcilekit as rk


def test_an_effect_holds_its_arguments_and_cannot_be_changed():
    effect = rk.Effect("restore", print, once="monday", stage=1)
    assert (effect.description, effect.run, effect.once, effect.stage) == ("restore", print, "monday", 1)
    with pytest.raises(rk.FrozenError):
        effect.once = "tuesday"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("description", value) for value in ("", " ", 1)),
        ("run", None),
        *(("once", value) for value in (True, 3, "")),
        *(("stage", value) for value in ("1", True, 1001)),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(rk.InputError, match=f"^{name}: "):
        rk.Effect(**{"description": "restore", "run": print, name: value})
