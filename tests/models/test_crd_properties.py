"""Random models and values. The real server takes each CRD, and takes and keeps each spec that the model takes."""

import dataclasses
import datetime
import decimal
import enum
import ipaddress
import json
import os
import random
import re
import uuid
from typing import Annotated, Any, Literal

import pydantic
import pytest
from pydantic import Field
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from tests.models.kinds import serving

SEEDS = range(int(os.environ.get("CRD_SEEDS", "3")))


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


def text(pattern, **more):
    return Annotated[str, pydantic.StringConstraints(pattern=pattern, **more)]


JSON = [None, 0, 1.5, "", True, [], [None, {"a": None}], {}, {"a": {"b": [1, "x"], "c": None}}]
# Each type, with JSON that it takes.
LEAVES = [
    (str, ["", "é😀", "null", "a\nb"]),
    (int, [0, -1, 2**63 - 1]),
    (float, [0, 0.1, -1e300, 3.0]),
    (bool, [True, False]),
    (None, [None]),
    (Any, JSON),
    (pydantic.JsonValue, JSON),
    (dict, [{}, {"a": None, "b": {"c": 1}}]),
    (list, [[], JSON]),
    (Size, ["small", "large"]),
    (Access, [1, 3]),
    (Literal["only"], ["only"]),
    (Literal[1, 2], [1, 2]),
    (Literal[1, "a", None, True], [1, "a", None]),
    (Literal["a", None], ["a", None]),
    (int | str, [1, "50%"]),
    (Annotated[int, Field(gt=0)] | text(r"^\d+%$"), [1, "50%"]),
    (Annotated[int, Field(gt=0, le=2**63 - 1)], [1, 2**63 - 1]),
    (Annotated[int, Field(ge=-4, lt=10, multiple_of=2)], [-4, 0, 8]),
    (Annotated[float, Field(gt=-0.5, lt=0.5)], [0, 0.25, -0.25]),
    (Annotated[float, Field(gt=0, le=1.5)], [1, 1.5, 1e-9]),
    (Annotated[float, Field(multiple_of=0.1)], [0.3, 1, 0.7]),
    (Annotated[str, Field(min_length=1, max_length=2)], ["😀😀", "a"]),
    (Annotated[bytes, Field(min_length=2)], ["é", "ab"]),
    (text(r"^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$"), ["a", "a-1"]),
    (text(r"^\w+\s\d$"), ["é\u00a0٣", "a_ 1"]),
    (text(r"^[\w.-]+[^\s]\S$"), ["ü.-ab"]),
    (text(r"^[^\W]\b"), ["é"]),
    (text(r"^(?<name>a{1,40}){1,40}$"), ["aa"]),
    (text(r"^[a-z&&[^b]]\p{Greek}\u00e9$"), ["aλé"]),
    (text(r"(?x) ^ a b $"), ["ab"]),
    (text(r"(?i)^abc$"), ["ABC"]),
    (text(r"^a$", strip_whitespace=True, max_length=1), [" a "]),
    (text(re.compile(r"^(?!b)(.)\1$")), ["aa"]),
    (text(re.compile(r"^a$")), ["a", "a\n"]),
    (text(re.compile(r"^a$", re.IGNORECASE)), ["A"]),
    (datetime.datetime, ["2024-02-29T12:00:00", "2024-02-29T12:00:00.5+02:00"]),
    (pydantic.AwareDatetime, ["2024-02-29T12:00:00Z", "2024-02-29T12:00:00.500000+02:00"]),
    (datetime.date, ["2024-02-29"]),
    (datetime.time, ["12:30:00"]),
    (datetime.timedelta, ["PT1M30S", "P1Y", "-P1D"]),
    (decimal.Decimal, ["1.50", 2, 0.5]),
    (uuid.UUID, [str(uuid.UUID(int=7))]),
    (ipaddress.IPv4Address, ["192.0.2.1"]),
    (ipaddress.IPv6Address, ["fe80::1%eth0"]),
    (pydantic.AnyUrl, ["https://example.invalid/%zz", "mailto:a@example.invalid"]),
    (pydantic.ByteSize, [1, "1 KiB"]),
]
HASHABLE = [(int, [1, 2, 3]), (str, ["a", "b", "c"]), (Size, ["small", "large"])]
KEYS = [(str, ["a", "a.b/c", ""]), (int, ["1", "2"]), (Size, ["small"]), (text("^a"), ["a", "ab"])]


class Maker:
    """Makes a type together with a function that draws JSON for it."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def of(self, annotation, values):
        return annotation, lambda: self.random.choice(values)

    def some(self, draw):
        return [draw() for _ in range(self.random.randrange(3))]

    def type(self, depth):
        shape = self.random.randrange(12) if depth else 0
        if shape < 3:
            return self.of(*self.random.choice(LEAVES))
        if shape < 5:
            return self.record([self.type(depth - 1) for _ in range(self.random.randrange(4))])
        if shape == 5:
            item, draw = self.of(*self.random.choice(HASHABLE))
            return frozenset[item], lambda: self.some(draw)
        (one, draw), (another, draw_another) = self.type(depth - 1), self.type(depth - 1)
        key, draw_key = self.of(*self.random.choice(KEYS))
        return [
            (list[one], lambda: self.some(draw)),
            (dict[key, one], lambda: {draw_key(): each for each in self.some(draw)}),
            (tuple[one, another], lambda: [draw(), draw_another()]),
            (tuple[one, ...], lambda: self.some(draw)),
            (either(one, None), lambda: self.random.choice([None, draw()])),
            (either(one, another), lambda: self.random.choice([draw, draw_another])()),
        ][shape - 6]

    def record(self, members, style=None):
        self.count += 1
        name = f"Record{self.count}"
        style = style or self.random.choice(["ignore", "forbid", "allow", "dataclass", "dict"])
        fields, draws = {}, []
        for index, (annotation, draw) in enumerate(members):
            field, options = f"field_{self.count}_{index}", {}
            names = [field]
            if style not in ("dataclass", "dict"):
                names = self.random.choice([[to_camel(field)], [f"a.{index}", f"b-{index}"]])
                if len(names) > 1:
                    options["validation_alias"] = pydantic.AliasChoices(*names)
                if self.random.random() < 0.4:
                    options["default"] = pydantic.TypeAdapter(annotation).validate_json(json.dumps(draw()))
            fields[field] = (annotation, Field(**options))
            draws.append((names, draw, "default" in options))

        def draw_record():
            stated = [each for each in draws if not each[2] or self.random.random() < 0.5]
            extra = {"unknown": {"a": 1}} if style == "allow" else {}
            return {self.random.choice(names): draw() for names, draw, _ in stated} | extra

        types = {field: annotation for field, (annotation, _) in fields.items()}
        configured = pydantic.with_config(extra="ignore")  # or these would take on their parent's aliases
        if style == "dataclass":
            return configured(dataclasses.make_dataclass(name, types.items())), draw_record
        if style == "dict":
            return configured(TypedDict(name, types)), draw_record
        config = pydantic.ConfigDict(extra=style, alias_generator=to_camel)
        return pydantic.create_model(name, __config__=config, **fields), draw_record


def either(one, another):
    return Annotated[one, "so that | takes any type"] | another


def assert_kept(sent, stored, path="spec"):
    if isinstance(sent, dict):
        for key, value in sent.items():
            assert key in stored, f"{path}.{key} was dropped"
            assert_kept(value, stored[key], f"{path}.{key}")
    elif isinstance(sent, list):
        for index, pair in enumerate(zip(sent, stored, strict=True)):
            assert_kept(*pair, f"{path}[{index}]")
    else:
        assert sent == stored, path


def check(other, model, draw, values):
    adapter = pydantic.TypeAdapter(model)
    with serving(other, model) as kind:
        for _ in range(values):
            spec = draw()
            adapter.validate_json(json.dumps(spec))
            status, stored = kind.try_create(spec)
            assert status == 201, stored["message"]
            assert_kept(spec, stored["spec"])
            adapter.validate_json(json.dumps(stored["spec"]))  # with the server's defaults


def test_every_simple_type_alone_and_optional(other):
    maker = Maker(0)
    optional = [(either(annotation, None), [None, *values]) for annotation, values in LEAVES]
    check(other, *maker.record([maker.of(*leaf) for leaf in LEAVES + optional], "forbid"), values=40)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model(other, seed):
    maker = Maker(seed)
    model, draw = maker.record([maker.type(3) for _ in range(30)], "ignore")
    check(other, model, draw, values=15)
