"""Every entry point takes other libraries' objects as it takes dicts."""

import copy
import json

import pydantic
import pydantic.v1
import pytest
from kr8s.asyncio.objects import object_from_spec
from kubernetes import client
from kubernetes.dynamic.resource import ResourceInstance
from lightkube import codecs
from lightkube.generic_resource import create_namespaced_resource
from lightkube.models import core_v1, meta_v1
from ruamel.yaml import YAML

import reconcilekit as rk
from reconcilekit._objects.plain import snapshot, to_plain
from tests.support import config_map, deployment, manifest, secret

pytestmark = pytest.mark.timeout(60)


class Model(pydantic.BaseModel, extra="allow"):
    api_version: str = pydantic.Field(alias="apiVersion")
    unset: str | None = None


class OldModel(pydantic.v1.BaseModel, extra="allow"):
    api_version: str = pydantic.v1.Field(alias="apiVersion")


def dynamic(obj):
    return ResourceInstance(None, obj)


LIBRARIES = {
    "dynamic": dynamic,
    "dynamic-item": lambda obj: dynamic({"apiVersion": "v1", "kind": "List", "items": [obj]}).items[0],
    "dynamic-parts": lambda obj: {name: dynamic(obj)[name] for name in obj},
    "lightkube": codecs.from_dict,
    "kr8s": object_from_spec,
    "pydantic": Model.model_validate,
    "pydantic-1": OldModel.parse_obj,
    "ruamel": lambda obj: YAML().load(json.dumps(obj).replace(": true", ": &on true", 1)),
}


@pytest.fixture(params=LIBRARIES)
def held(request):
    return lambda obj: LIBRARIES[request.param](copy.deepcopy(obj))


@pytest.mark.parametrize(
    "use",
    [
        lambda old, new: str(rk.ActionPlan.against([old], [new])),
        lambda old, new: str(rk.ActionPlan.against(old, iter([new]))),
        lambda old, new: str(rk.ActionPlan.against([new], [new])),
        lambda old, new: str(rk.ActionPlan.between([old], new)),
        lambda old, new: str(rk.diff(old, new)),
        lambda _, new: rk.with_policy(new, keep=True),
        lambda _, new: rk.revision(new),
        lambda _, new: rk.PodTemplate(new).clone(),
        lambda _, new: rk.readiness(new),
    ],
    ids=["against", "single", "same", "between", "diff", "policy", "revision", "template", "readiness"],
)
def test_the_answer_is_that_for_dicts(held, use):
    old, new = deployment(), deployment(image="example.invalid/app:2", tty=True)
    assert repr(use(held(old), held(new))).count("True") == repr(use(old, new)).count("True")
    assert use(held(old), held(new)) == use(old, new)


def test_checksums_and_secrets(held):
    template = rk.PodTemplate(deployment())
    assert template.with_checksum(held(config_map())) == template.with_checksum(config_map())
    text = str(rk.diff(held(secret(pin="old-pin")), held(secret(pin="new-pin"))))
    assert "pin" in text and "-pin" not in text


def test_owners_and_children_and_a_change_in_place(held, reconciler, other):
    owner, child = other.create(config_map("owner")), held(config_map(size="1"))
    reconciler.reconcile([child], owner=held(owner))
    assert other.get(config_map())["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
    assert not reconciler.reconcile([config_map(size="1")], owner=owner).changed
    before = snapshot([child])
    data = child["data"] if isinstance(child, dict) or not hasattr(child, "data") else child.data
    (data if isinstance(data, dict) else vars(data))["size"] = "2"
    assert before and snapshot([child]) != before
    assert snapshot([held(config_map(size="1"))]) == before


def test_a_status_is_written_for_a_dynamic_owner(reconciler, other, new_owner):
    owner = new_owner()
    rk.StatusWriter(reconciler).write(dynamic(owner), conditions=[rk.Condition("Up", True, "Seen")])
    assert other.get(owner)["status"]["conditions"][0]["type"] == "Up"


def test_a_dynamic_list_is_its_items():
    listed = dynamic({"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {}, "items": [config_map()]})
    for live in (listed, [listed], listed.items):
        assert not rk.ActionPlan.against(live, [config_map()])


def test_a_generic_lightkube_resource_has_the_kind_of_its_class():
    shop = create_namespaced_resource("example.com", "v1", "Shop", "shops")
    assert rk.with_policy(shop(metadata=meta_v1.ObjectMeta(name="a")))["apiVersion"] == "example.com/v1"


class OwnSecret(client.V1Secret):
    pass


@pytest.mark.parametrize("model", [client.V1Secret, OwnSecret, core_v1.Secret])
@pytest.mark.parametrize("place", [lambda it: it, lambda it: [it], lambda it: {"spec": {"objects": [it]}}])
def test_a_secret_with_no_kind_is_hidden_wherever_it_stands(model, place):
    old, new = (place(model(data={"pin": value})) for value in ("b2xk", "bmV3"))
    text = f"{rk.diff(old, new)} {rk.diff({}, {'added': new})}"
    assert "hidden" in text and "b2xk" not in text and "bmV3" not in text


def test_ruamel_values_mean_what_their_text_does():
    text = "a: &a {on: &t true, off: &f false}\nb: {<<: *a, n: 0x10, x: 1.50, s: !!str 12, k: {*t : 1}}"
    expected = {"on": True, "off": False, "n": 16, "x": 1.5, "s": "12", "k": {"true": 1}}
    assert json.dumps(to_plain(YAML().load(text))["b"], sort_keys=True) == json.dumps(
        expected, sort_keys=True
    )


def test_pydantic_values_take_their_json_form_and_a_masked_one_is_refused():
    class Spec(pydantic.BaseModel):
        url: pydantic.AnyUrl
        zones: set[str]
        pin: pydantic.SecretStr | None = None

    fields = {"url": "https://example.invalid/a", "zones": list("abcdefg")}
    assert to_plain(Spec(**fields)) == fields
    assert to_plain({"port": pydantic.RootModel[int](80)}) == {"port": 80}
    with pytest.raises(rk.InputError, match=r"spec.pin: .*get_secret_value"):
        to_plain({"spec": Spec(**fields, pin="1234")})


@pytest.mark.parametrize(
    ("obj", "field"),
    [
        (
            deployment(**client.V1Container(name="a", image_pull_policy="Never").to_dict()),
            "image_pull_policy",
        ),
        (deployment(readinessProbe={"_exec": {"command": ["true"]}}), "_exec"),
        (
            manifest("policy/v1", "PodDisruptionBudget", "a", spec={"selector": {"match_labels": {}}}),
            "match_labels",
        ),
        (manifest("v1", "LimitRange", "a", spec={"limits": [{"default_request": {}}]}), "default_request"),
    ],
)
def test_a_nested_to_dict_is_refused(obj, field):
    with pytest.raises(rk.InputError, match=f"{field}.*: .*snake_case"):
        rk.ActionPlan.against([], [obj])


def test_a_template_refuses_a_to_dict_too():
    template = rk.PodTemplate(deployment())
    with pytest.raises(rk.InputError, match="snake_case"):
        template.with_sidecar(client.V1Container(name="a", image="a", working_dir="/").to_dict())
    with pytest.raises(rk.InputError, match="snake_case"):
        template.with_overlay(
            {"spec": {"containers": [client.V1Container(name="main", image="a").to_dict()]}}
        )


def test_underscores_stay_where_the_keys_are_the_users():
    mine = {"log_level": "1"}
    objects = [
        config_map(**mine),
        deployment(env=[client.V1EnvVar(name="A", value="b").to_dict()], resources={"limits": mine}),
        manifest("v1", "Service", "a", spec={"selector": mine}),
        manifest("storage.k8s.io/v1", "StorageClass", "a", parameters=mine),
        manifest("example.com/v1", "Shop", "a", spec=mine),
    ]
    assert len(rk.ActionPlan.against([], objects).actions) == len(objects)
