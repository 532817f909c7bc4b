"""`spec=` and `ctx.spec`, in the loop and in a preview."""

import asyncio
import dataclasses
import datetime
import json
import subprocess
import sys
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import BaseModel, Field

import reconcilekit as rk
from reconcilekit import aio
from reconcilekit.testing import render
from tests.shops import await_reason, conditions, events, install_kind
from tests.support import config_map, eventually, manifest


class Backup(BaseModel, extra="forbid"):
    keep_days: int = Field(7, alias="keepDays")


class ShopSpec(BaseModel, extra="forbid", strict=True):
    colour: str
    shards: int = Field(1, ge=0)
    opens: datetime.date | None = None
    backups: list[Backup] = []
    password: pydantic.SecretStr | None = None


def shop(owner, ctx: rk.Context[ShopSpec]):
    yield config_map(owner["metadata"]["name"], colour=ctx.spec.colour, shards=str(ctx.spec.shards))


def read(model, **spec):
    seen = []
    render(
        lambda _, ctx: seen.append(ctx.spec) or [], manifest("a.b/v1", "Shop", "shop", spec=spec), spec=model
    )
    return seen[0]


def test_an_invalid_spec_is_reported_by_path_and_its_children_stay(start, new_owner, other, logs):
    start(shop, spec=ShopSpec)
    owner = await_reason(other, new_owner(colour="blue", addedLater=True))
    other.patch(owner, {"spec": {"colour": None, "shards": -1, "password": "hunter2222"}})
    live = await_reason(other, owner, "InvalidInput")
    assert conditions(live)["Ready"]["message"] == (
        "spec.colour: Field required; spec.shards: Input should be greater than or equal to 0"
    )
    assert other.get(config_map("shop"))["data"] == {"colour": "blue", "shards": "1"}
    assert "hunter" not in str([live["status"], events(other, owner), logs])

    other.patch(owner, {"spec": {"colour": "red", "shards": 2}})
    await_reason(other, owner)
    assert other.get(config_map("shop"))["data"] == {"colour": "red", "shards": "2"}


def test_an_invalid_owner_can_be_deleted_unless_finalize_reads_its_spec(start, new_owner, other):
    def finalize(owner, ctx):
        return [] if owner["metadata"]["name"] == "careless" else [config_map("last", colour=ctx.spec.colour)]

    start(lambda owner: [config_map(owner["metadata"]["name"])], spec=ShopSpec, finalize=finalize)
    careless, careful = (new_owner(name, colour=1) for name in ("careless", "careful"))
    for owner in (careless, careful):
        assert await_reason(other, owner, "InvalidInput")["metadata"]["finalizers"]
        other.delete(owner)
    eventually(lambda: not other.get(careless))
    assert "spec.colour" in conditions(await_reason(other, careful, "InvalidInput"))["Ready"]["message"]
    other.patch(careful, {"spec": {"colour": "blue"}})
    eventually(lambda: not other.get(careful))


def test_what_the_model_declares_secret_is_hidden(reconciler, new_owner, other, namespace):
    def careless(owner, ctx):
        password = ctx.spec.password.get_secret_value()
        yield config_map(owner["metadata"]["name"], url=f"db://{ctx.spec.colour}/{password}")
        raise rk.Wait(f"{password} is refused") if ctx.spec.shards else ValueError(password)

    owner = new_owner(colour="blue", password="hunter2222")
    new_owner("failing", colour="blue", password="hunter3333", shards=0)
    controller = rk.Controller(reconciler, *install_kind(other), careless, namespace=namespace, spec=ShopSpec)
    found = controller.preview()
    assert "db://blue/(hidden)" in str(found)
    assert "ValueError: (hidden)" in str(found)
    assert "hunter" not in f"{found}{found.to_json()}"
    with controller:
        assert "hunter" not in str(await_reason(other, owner, "Waiting")["status"])


def test_an_async_controller_takes_a_model(credentials, new_owner, other, namespace):
    async def children(owner, ctx):
        return list(shop(owner, ctx))

    async def preview():
        async with aio.Reconciler(credentials, manager="operator") as reconciler:
            kind = install_kind(other)
            return await aio.Controller(
                reconciler, *kind, children, namespace=namespace, spec=ShopSpec
            ).preview()

    new_owner(colour="green")
    assert "green" in str(asyncio.run(preview()))


def test_a_preview_names_the_owners_that_the_model_refuses_and_the_fields_that_it_would_drop(
    reconciler, new_owner, other, namespace
):
    def preview(**options):
        return rk.Controller(reconciler, *install_kind(other), shop, namespace=namespace, **options).preview()

    with rk.Controller(reconciler, *install_kind(other), shop, namespace=namespace, spec=ShopSpec):
        await_reason(other, new_owner("fine", colour="blue"))
        assert not preview(spec=ShopSpec)
        await_reason(
            other, new_owner("old", colour="blue", size="hunter2222", backups=[{}, {"keep_days": 1}])
        )
    found = preview(spec=ShopSpec)
    assert found
    assert not found.plans
    assert f"KeyedShop {namespace}/old: spec.backups[1].keep_days, spec.size" in str(found)
    assert json.loads(found.to_json())["owners"][0]["dropped"] == ["spec.backups[1].keep_days", "spec.size"]
    assert "hunter" not in f"{found}{found.to_json()}"

    other.patch(new_owner("paused", size=1), {"metadata": {"annotations": {"reconcilekit/paused": "true"}}})
    new_owner("wrong", colour="blue", shards=-1)
    found = preview(spec=ShopSpec)
    assert {ref.name: str(error).partition(":")[0] for ref, error in found.errors.items()} == {
        "paused": "spec.colour",
        "wrong": "spec.shards",
    }
    assert f"KeyedShop {namespace}/paused: spec.size" in str(found)


def test_a_dropped_field_fails_the_gate_for_deletes(new_owner, kubeconfig, namespace, tmp_path):
    owner = new_owner(size=1)
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    (tmp_path / "main.py").write_text(f"""
import pydantic, reconcilekit as rk
kind, model = {owner["apiVersion"], owner["kind"]}, pydantic.create_model("Spec")
rk.Controller(rk.Reconciler(manager="operator"), *kind, lambda _: [], spec=model, allow_empty=True)
""")
    command = [sys.executable, "-m", "reconcilekit", "preview", "main.py", "--kubeconfig", "kubeconfig"]
    done = subprocess.run(
        [*command, "-n", namespace, "--fail-on", "deletes"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    assert "1 owner would lose fields" in done.stdout


def test_without_a_model_the_spec_is_a_dict():
    assert read(None, colour="blue") == {"colour": "blue"}
    assert render(lambda _, ctx: [config_map(spec=str(ctx.spec))], config_map()).children[0]["data"] == {
        "spec": "{}"
    }


def test_a_spec_is_validated_as_json_and_an_unknown_field_is_no_error():
    spec = read(ShopSpec, colour="blue", opens="2024-02-29", newer=1, backups=[{"keepDays": 1, "newer": 1}])
    assert spec == ShopSpec(colour="blue", opens=datetime.date(2024, 2, 29), backups=[Backup(keepDays=1)])


def test_a_model_that_allows_other_fields_keeps_them_beside_one_that_forbids_them():
    class Open(BaseModel, extra="allow"):
        backup: Backup

    assert read(Open, backup={"newer": 1}, tuning="on").model_extra == {"tuning": "on"}


def test_any_type_that_pydantic_validates_will_do():
    @pydantic.with_config(extra="forbid")
    @dataclasses.dataclass
    class Plain:
        shards: int = 1

    assert read(Plain, newer=1) == Plain()
    assert read(dict[str, int], a=1) == {"a": 1}


class Disk(BaseModel):
    kind: Literal["disk"]
    size: int


class Bucket(BaseModel):
    kind: Literal["bucket"]


class Picky(BaseModel):
    password: pydantic.SecretStr
    store: Annotated[Disk | Bucket, Field(discriminator="kind")] | None = None
    id: uuid.UUID | None = None
    user: str = ""

    @pydantic.model_validator(mode="after")
    def differ(self):
        if self.user:
            raise ValueError(f"{self.user} may not log in with {self.password.get_secret_value()}")
        return self


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"store": {"kind": "hunter2222"}}, "spec.store: 'kind' should be one of 'disk', 'bucket'"),
        ({"store": {"kind": "disk"}}, "spec.store.size: Field required"),
        ({"id": "hunter2222"}, "spec.id: Input should be a valid UUID"),
        ({"user": "somebody"}, "spec: (hidden) may not log in with (hidden)"),
    ],
)
def test_an_error_has_paths_and_messages_and_no_input(spec, message):
    with pytest.raises(rk.InputError) as raised:
        read(Picky, password="hunter2222", **spec)
    assert str(raised.value) == message
    assert raised.value.__context__ is None


def test_a_spec_that_is_no_type_is_refused_at_once(reconciler):
    with pytest.raises(rk.InputError, match="spec: expected a type"):
        rk.Controller(reconciler, "example.com/v1", "Shop", shop, spec={"colour": str})


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys("pydantic pydantic_core cryptography filelock psutil rattler pytest".split()))
import reconcilekit as rk
from reconcilekit.testing import render

owner = {"apiVersion": "example.com/v1", "kind": "Site", "metadata": {"name": "blog"}, "spec": {"a": 1}}
print(render(lambda _, ctx: ctx.status.update(ctx.spec) or [], owner).status)
print(rk.crd("example.com/v1", "Site", None)["kind"], rk.Context[dict].__origin__.__name__)
try:
    rk.Controller(rk.Reconciler(rk.Credentials("https://a.invalid"), manager="m"), "a.b/v1", "A", print, spec=dict)
except rk.InputError as error:
    print(error)
"""


def test_without_the_extras_all_else_works_and_a_model_says_what_to_install():
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "{'a': 1}",
        "CustomResourceDefinition Context",
        "spec: a model needs the extra: install reconcilekit[models]",
    ], done.stderr
