"""What a generated CRD makes the server refuse and fill in, and the models that cannot have one."""

import enum
from collections.abc import Callable
from typing import Annotated, Any, Literal

import pydantic
import pytest
from pydantic import BaseModel, Field, SecretStr

import reconcilekit as rk
from tests.models.kinds import serving
from tests.shops import await_reason
from tests.support import config_map


class Tier(enum.Enum):
    FREE = "free"
    PAID = "paid"


class Backup(BaseModel):
    keep_days: int = Field(7, alias="keepDays")


class SiteSpec(BaseModel):
    image: str = Field(min_length=1, description="What to run.")
    replicas: int = Field(1, gt=0, le=9)
    tier: Tier | None = None
    level: Literal[1, 2] | None = None
    mode: Literal["plain"] = "plain"
    surge: Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=r"^\d+%$")] = "25%"
    backup: Backup = Backup()
    zones: frozenset[str] = frozenset("dcba")
    made: list[str] = Field(default_factory=list)
    host: str = Field("a", json_schema_extra={"x-kubernetes-validations": [{"rule": "self != 'root'"}]})


class SiteStatus(BaseModel):
    url: str
    visits: int = 0


def schema(spec, **options):
    (version,) = rk.crd("example.com/v1", "Site", spec, **options)["spec"]["versions"]
    return version["schema"]["openAPIV3Schema"]["properties"]


def test_the_server_fills_in_the_defaults_and_refuses_what_the_model_does(other):
    with serving(other, SiteSpec) as kind:
        assert kind.try_create({"image": "a", "tier": None})[1]["spec"] == {
            "image": "a",
            "replicas": 1,
            "tier": None,
            "mode": "plain",
            "surge": "25%",
            "host": "a",
            "backup": {"keepDays": 7},
            "zones": ["a", "b", "c", "d"],
        }
        wrong = {"image": [""], "replicas": [0, 10], "tier": ["gold"], "level": [3], "mode": ["other"]}
        wrong |= {"surge": [-1, "many", True], "host": ["root"], "backup": [{"keepDays": "7"}]}
        for name, values in wrong.items():
            for value in values:
                status, reply = kind.try_create({"image": "a", name: value})
                assert status >= 400
                assert f"spec.{name}" in reply["message"]
        assert "spec.image: Required" in kind.try_create({})[1]["message"]


@pytest.mark.parametrize("status", [None, SiteStatus])
def test_the_status_keeps_our_fields_and_the_columns_show_them(other, reconciler, logs, status):
    def site(owner, ctx):
        ctx.status["url"] = "https://blog.example.invalid"
        return [config_map()]

    with serving(other, SiteSpec, status=status) as kind, rk.Controller(reconciler, *kind.type, site):
        live = await_reason(other, other.apply(kind.owner(image="a")))
        (version,) = other.send(
            "GET", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/sites.{kind.type[0][:-3]}"
        )[1]["spec"]["versions"]
    assert live["status"].keys() == {"conditions", "observedGeneration", "plan", "url"}
    assert [column["name"] for column in version["additionalPrinterColumns"]] == ["Ready", "Reason", "Age"]
    assert "status.dropped" not in [entry["event"] for entry in logs]


class Tree(BaseModel):
    branches: list["Tree"] = []


class Login(BaseModel):
    password: SecretStr

    @pydantic.field_serializer("password")
    def reveal(self, password):
        return password.get_secret_value()


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ((Tree | None, None), r"spec.inner.x.branches\[\*\]: Tree contains itself.*dict\[str, Any\]"),
        ((int, Field(0, ge=1)), "spec.inner.x: its default is invalid: .* greater than or equal to 1"),
        ((int, None), "spec.inner.x: its default is invalid"),
        ((SecretStr, SecretStr("hunter22")), "spec.inner.x: its default is a secret"),
        ((SecretStr | None, "hunter22"), "spec.inner.x: its default is a secret"),
        ((list[Login], [Login(password="hunter22")]), "spec.inner.x: its default is a secret"),
        ((Callable[[], int], ...), "spec.inner.x: its type has no JSON form"),
    ],
)
def test_a_model_that_cannot_be_expressed_is_refused_with_the_path(field, message):
    spec = pydantic.create_model("Spec", inner=pydantic.create_model("Inner", x=field))
    with pytest.raises(rk.InputError, match=message) as raised:
        schema(spec)
    assert "hunter22" not in str(raised.value)


def test_a_default_that_would_read_back_as_another_value_is_left_to_python():
    class Limits(BaseModel):
        most: int = Field(1, validation_alias="atMost")

    class Spec(BaseModel):
        doubled: Annotated[int, pydantic.AfterValidator(lambda value: value * 2)] = 1
        limits: Limits = Limits(atMost=2)
        anything: Any = float("inf")
        linked: dict[str, str] = {"$ref": "elsewhere"}

    assert [name for name, field in schema(Spec)["spec"]["properties"].items() if "default" in field] == []


def test_each_call_returns_a_private_dict():
    schema(SiteSpec)["spec"]["properties"]["image"].clear()
    assert schema(SiteSpec)["spec"]["properties"]["image"]["description"] == "What to run."


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"api_version": "v1"}, "api_version: "),
        ({"api_version": "sites/v1"}, "api_version: "),
        ({"kind": "My Site"}, "kind: "),
        ({"plural": "Sites"}, "plural: "),
        ({"scope": "cluster"}, "scope: "),
        ({"spec": SiteSpec(image="a")}, "spec: expected a type"),
        ({"spec": type("Plain", (), {})}, "spec: pydantic cannot validate"),
        ({"spec": pydantic.create_model("Early", x="Undefined")}, "spec: .*Undefined"),
        ({"status": list[str]}, "status: must be a type with named fields"),
        ({"status": pydantic.create_model("Status", plan=int)}, "status.plan: we write this field"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    with pytest.raises(rk.InputError, match=message):
        rk.crd(**{"api_version": "example.com/v1", "kind": "Site", "spec": SiteSpec} | change)


@pytest.mark.parametrize(
    ("kind", "plural"), [("Policy", "policies"), ("Gateway", "gateways"), ("Redis", "redises")]
)
def test_the_plural_is_english(kind, plural):
    assert rk.crd("example.com/v1", kind, None)["metadata"]["name"] == f"{plural}.example.com"


class Image(BaseModel):
    name: str
    tag: str = "latest"

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def from_text(cls, given, handler):
        return handler({"name": given} if isinstance(given, str) else given)


class Lenient(BaseModel):
    replicas: int = 1
    image: Image
    tier: Annotated[Tier, pydantic.BeforeValidator(str.lower)] | None = None
    port: Annotated[int, pydantic.BeforeValidator(int, json_schema_input_type=int | str)] = 80
    home: pydantic.HttpUrl | None = None
    host: Annotated[str, pydantic.BeforeValidator(str.strip)] | None = Field(
        None, json_schema_extra={"x-kubernetes-validations": [{"rule": "self != 'root'"}]}
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def from_old_names(cls, given):
        return {"replicas": given.get("size", 1), "image": given.get("picture")} | given


def test_the_server_keeps_what_a_validator_would_convert(other):
    with serving(other, Lenient) as kind:
        for spec in (
            {"size": 3, "picture": "web", "tier": "PAID"},
            {"image": "web"},
            {"image": {"name": "a"}},
        ):
            assert kind.try_create(spec)[1]["spec"] == spec
        for spec in ({"port": []}, {"home": 1}, {"host": "root"}, {"image": {"name": 1}}):
            assert kind.try_create(spec)[0] in (422, 500)  # an apply answers a wrong type with 500
