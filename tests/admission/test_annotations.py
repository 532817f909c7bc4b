import enum
import json
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

import pytest

import reconcilekit as rk
from reconcilekit.admission import read_annotation

KEY = "example.com/triggers"


class Source(TypedDict):
    kind: Literal["ImageStreamTag", "DockerImage"]
    name: str
    namespace: "NotRequired[str]"


@dataclass
class Trigger:
    from_: Source
    field_path: str = field(metadata={"key": "fieldPath"})
    paused: bool = False


@dataclass
class Tree:
    size: int
    children: "list[Tree]" = field(default_factory=list)

    def __post_init__(self):
        if self.size < 0:
            raise ValueError("size must not be negative")


class Colour(enum.Enum):
    RED = "red"


GOOD = {"from": {"kind": "ImageStreamTag", "name": "shop:1"}, "fieldPath": "image"}


def read(text, shape, **options):
    return read_annotation({"metadata": {"annotations": {KEY: text}}}, KEY, shape, **options)


def test_a_misspelt_key_is_named_with_the_one_that_was_meant():
    with pytest.raises(rk.InputError) as caught:
        read(json.dumps([GOOD | {"pause": "false"}]), list[Trigger])
    assert str(caught.value) == (
        'metadata.annotations["example.com/triggers"]: [0].pause: unknown key. '
        "Did you mean paused, which is true or false?"
    )


def test_with_warn_an_unknown_key_is_skipped_and_a_wrong_type_gives_nothing():
    warnings = []
    triggers = read(json.dumps([GOOD | {"pause": "false"}]), list[Trigger], warn=warnings.append)
    assert triggers == [Trigger(GOOD["from"], "image")]
    assert read(json.dumps([GOOD | {"paused": "false"}]), list[Trigger], warn=warnings.append) is None
    assert "[0].pause: unknown key" in warnings[0]
    assert warnings[1].endswith("[0].paused: must be true or false, not text")


@pytest.mark.parametrize(
    ("text", "shape", "value"),
    [
        ("1", float, 1.0),
        ("null", int | None, None),
        ('"red"', Colour, Colour.RED),
        ('{"a": [1, "b"]}', dict[str, list[int | str]], {"a": [1, "b"]}),
        ('{"a": null}', dict[str, Any], {"a": None}),
        ('{"size": 1, "children": [{"size": 2}]}', Trigger | Tree, Tree(1, [Tree(2)])),
    ],
)
def test_what_fits_comes_back_as_its_type(text, shape, value):
    assert repr(read(text, shape)) == repr(value)


@pytest.mark.parametrize(
    ("text", "shape", "problem"),
    [
        ("true", int, "must be a whole number, not true or false"),
        ("1", Literal[True], "must be true"),
        ('"hunter2"', Colour, 'must be "red"'),
        ('{"size": "hunter2"}', Tree | None, "size: must be a whole number, not text"),
        ('{"children": []}', Tree, "size: missing"),
        ('{"size": 1, "children": [{"size": -1}]}', Tree, "children[0]: size must not be negative"),
        ('{"size": 1, "size": 2}', Tree, "size is given twice"),
        ('{"size": hunter2}', Tree, "not valid JSON at character 10"),
        ("", Tree, "not valid JSON"),
        ("NaN", float, "cannot carry"),
        ("1e999", float, "cannot carry"),
        pytest.param("9" * 400, float, "must be a number", id="huge"),
        pytest.param("[" * 100_000, Any, "nested too deeply", id="deep"),
        pytest.param(json.dumps(["x"] * 500), list[int], "and 490 more problems", id="many"),
        ('{"size": 1, "\\u001b[2J": 1}', Tree, "unknown key"),
    ],
)
def test_each_problem_is_named_and_no_value_is(text, shape, problem):
    with pytest.raises(rk.InputError) as caught:
        read(text, shape)
    message = str(caught.value)
    assert problem in message
    assert "hunter2" not in message and message.isprintable() and len(message) < 1000


def test_an_absent_annotation_is_none_but_a_useless_shape_fails_even_then():
    assert read_annotation({"metadata": {}}, KEY, list[Trigger]) is None
    for shape in (set[str], dict[int, str], list[bytes], [int], {"paused": bool}):
        with pytest.raises(rk.InputError, match="no JSON form"):
            read_annotation({"metadata": {}}, KEY, shape)
