"""What we take the server to drop, respell and default, against what it does."""

import itertools
import json

import pytest

import reconcilekit as rk
from reconcilekit import admission
from reconcilekit._kinds.stored import as_stored
from reconcilekit.testing import Webhook
from tests.support import crd, deployment, manifest, unique

KINDS = {
    "apps/v1": ["Deployment", "StatefulSet", "DaemonSet"],
    "batch/v1": ["CronJob"],
    "policy/v1": ["PodDisruptionBudget"],
    "networking.k8s.io/v1": ["Ingress"],
}
NUMBERS = "0 1 +1 007 0.5 .5 1.5 1.500 1.0 0.0001 8 1000 1001 1024 1536 2048 1073741824 5."
EMPTY = {"string": "", "boolean": False, "array": [], "object": {}}


def emptied(schemas, schema, depth):
    """Every field of a schema down to `depth`, each with its empty value."""
    if reference := schema.get("allOf", [schema])[0].get("$ref"):
        schema = schemas[reference.rpartition("/")[2]]
    if depth and "properties" in schema:
        fields = {
            name: each for name, each in schema["properties"].items() if name not in ("metadata", "status")
        }
        return {name: emptied(schemas, each, depth - 1) for name, each in fields.items()}
    if depth and "items" in schema:
        return [emptied(schemas, schema["items"], depth - 1)]
    return EMPTY.get(schema.get("type"), 0)


def differences(one, another):
    """The server prints a required list that is left out as null, and stores it as it does an empty one."""
    changes = json.loads(rk.diff(one, another).to_json())["changes"]
    return [each["path"] for each in changes if (each.get("before", 0), each.get("after")) != (None, [])]


def test_every_empty_value_of_a_workload_is_dropped_kept_or_defaulted_as_the_server_does(plane, other):
    """A mutating webhook sees an object once it is decoded, and before it is found invalid."""
    seen, wrong = [], set()

    def look(review):
        seen.append(review.object)
        return review.deny("seen")

    def decoded(obj):
        assert "seen" in other.send("POST", other.path(obj, named=False), obj)[1]["message"]
        return obj | {"spec": seen.pop()["spec"]}

    with Webhook(plane, other.namespace, ["*"], mutate=look):
        for version, kinds in KINDS.items():
            schemas = other.send("GET", f"/openapi/v3/apis/{version}")[1]["components"]["schemas"]
            for kind, depth in itertools.product(kinds, range(1, 16)):
                schema = next(each for name, each in schemas.items() if name.endswith(f".v1.{kind}Spec"))
                sent = manifest(version, kind, "demo", spec=emptied(schemas, schema, depth))
                ours, theirs = as_stored(kind, sent), decoded(sent)
                for one, another in ((decoded(ours), theirs), (ours, as_stored(kind, theirs))):
                    wrong |= {f"{kind} {path}" for path in differences(one, another)}
    if not other.is_at_least(31):  # it refuses these two when they are empty, so it never stores them
        wrong = {each for each in wrong if not each.endswith(("Claims[0].source", "Conditions[0].status"))}
    assert not wrong, "\n".join(sorted(wrong))


def test_a_quantity_is_spelt_as_the_server_does(other):
    numbers = NUMBERS.split()
    texts = [
        *map("".join, itertools.product(numbers, ["", "n", "m", "k", "G", "Ki", "Gi", "e3", "E-2"])),
        0.25,
        3,
    ]
    volumes = [{"name": f"v{n}", "emptyDir": {"sizeLimit": text}} for n, text in enumerate(texts)]
    limit_range = {"limits": [{"type": "Pod", "max": {f"a.io/r{n}": text for n, text in enumerate(texts)}}]}
    workload = pod_with(volumes=volumes)
    for sent in (workload, manifest("v1", "LimitRange", "demo", spec=limit_range)):
        stored = other.create(sent)
        assert as_stored(sent["kind"], sent)["spec"] == as_stored(sent["kind"], stored)["spec"]
        assert not rk.ActionPlan.against([stored], [sent])
    ours = as_stored("Deployment", workload)["spec"]["template"]["spec"]["volumes"]
    assert ours == other.get(workload)["spec"]["template"]["spec"]["volumes"]


def pod_with(kind="Deployment", container=None, **pod):
    obj = deployment(**container or {}) | {"kind": kind}
    obj["spec"]["template"]["spec"] |= pod
    return obj


def repelled(**term):
    terms = [{"topologyKey": "zone", **term}]
    return pod_with(affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})


def limited(kind, memory, **labels):
    obj = pod_with(kind, {"resources": {"limits": {"memory": memory}}})
    obj["metadata"]["labels"] = labels
    return obj


@pytest.mark.parametrize(
    ("one", "another", "expected"),
    [
        (pod_with(), pod_with(container={"securityContext": {}}), True),
        (
            pod_with(container={"securityContext": {"runAsUser": 1}}),
            pod_with(container={"securityContext": {}}),
            True,
        ),
        (pod_with(), pod_with(priority=0), True),
        (repelled(), repelled(labelSelector={}), True),
        (
            pod_with(),
            pod_with(container={"resources": {"limits": {}}}, securityContext={}, hostname=""),
            False,
        ),
        (limited("StatefulSet", "1Gi", v="1"), limited("StatefulSet", "1073741824", v="2"), True),
        (limited("DaemonSet", "1Gi", v="1"), limited("DaemonSet", "1073741824", v="2"), True),
        (limited("StatefulSet", "1Gi", v="1"), limited("StatefulSet", "1024Mi", v="2"), False),
    ],
)
def test_a_plan_says_that_it_replaces_pods_when_the_stored_template_changes(
    direct, other, one, another, expected
):
    direct.reconcile([one], name="set")
    for old, new in ((one, another), (another, one)):
        before = other.get(old)
        plans = [
            rk.ActionPlan.between([old], [new]),
            direct.reconcile([new], name="set").plan,
        ]
        assert [any(action.rolls_pods for action in plan) for plan in plans] == [expected] * 2
        assert (other.get(new)["spec"]["template"] != before["spec"]["template"]) == expected
        assert not rk.ActionPlan.against([other.get(new)], [new])


def test_a_deployment_keeps_its_pods_for_the_same_amount_in_other_units():
    old, new = limited("Deployment", "1Gi", v="1"), limited("Deployment", "1073741824", v="2")
    assert [action.rolls_pods for action in rk.ActionPlan.between([old], [new])] == [False]


def test_other_units_alone_are_no_reason_to_write(direct):
    direct.reconcile([limited("StatefulSet", "1Gi")], name="set")
    assert not direct.reconcile([limited("StatefulSet", "1073741824")], name="set").changed


def test_the_empty_values_of_a_definition_are_stored(direct, other):
    group = unique("stored") + ".example.com"

    def definition(subresources, **fields):
        obj = crd("Thing", group, {"type": "object", "properties": fields})
        obj["spec"]["versions"][0]["subresources"] = subresources
        return obj

    fields = {name: {"type": name} for name in ("object", "string", "boolean")}
    fields["array"] = {"type": "array", "items": {"type": "string"}}
    steps = [definition({}, **fields), definition({"status": {}}, **fields)]
    for name, empty in EMPTY.items():
        fields[name] = fields[name] | {"default": empty}
        steps.append(definition({"status": {}}, **fields))
    for step in steps:
        assert direct.reconcile([step], name="set").changed
        assert other.get(step)["spec"]["versions"] == step["spec"]["versions"]
    fields["object"] = fields["object"] | {"properties": {}, "required": [], "nullable": False, "title": ""}
    assert not rk.ActionPlan.against([other.get(steps[0])], [definition({"status": {}}, **fields)])
    other.delete(steps[0])


@pytest.mark.parametrize(
    ("kind", "spec", "is_stored"),
    [
        ("Service", {"selector": {}}, False),
        ("PodDisruptionBudget", {"selector": {}}, True),
        ("PersistentVolume", {"storageClassName": ""}, False),
        ("PersistentVolumeClaim", {"storageClassName": ""}, True),
    ],
)
def test_a_field_of_one_name_is_stored_empty_in_one_kind_and_not_in_another(kind, spec, is_stored):
    live = manifest("policy/v1" if "Budget" in kind else "v1", kind, "demo", spec={})
    assert bool(rk.ActionPlan.against([live], [live | {"spec": spec}])) == is_stored


def test_an_autoscalers_tolerance_is_a_quantity():
    def scaler(tolerance):
        spec = {"behavior": {"scaleDown": {"tolerance": tolerance}}}
        return [manifest("autoscaling/v2", "HorizontalPodAutoscaler", "demo", spec=spec)]

    assert not rk.ActionPlan.against(scaler("100m"), scaler(0.1))
    assert rk.ActionPlan.against(scaler("100m"), scaler(0.2))


SIDECAR = {
    "name": "proxy",
    "image": "example.invalid/proxy",
    "args": [],
    "tty": False,
    "ports": [{"containerPort": 81}],
    "env": [{"name": "EMPTY", "value": ""}],
    "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}},
}


@pytest.mark.parametrize("kind", ["Deployment", "Pod"])
def test_a_seal_holds_through_the_servers_decoding(plane, other, kind):
    prefix = "spec" if kind == "Pod" else "spec.template.spec"
    paths = ("containers[*]", "containers[*].imagePullPolicy", "containers[*].tty", "volumes")
    seal, found = admission.Seal("example.com/seal", *(f"{prefix}.{path}" for path in paths)), []

    def inject(template):
        template["spec"]["containers"][1:] = [SIDECAR]
        template["spec"]["volumes"] = [{"name": "scratch"}, {"name": "keys", "secret": {"secretName": "a"}}]

    def mutate(review):
        return review.allow(seal.apply(admission.change_template(review.object, inject)))

    def validate(review):
        found.append(seal.broken(review.object))
        return review.allow()

    obj = (
        deployment()
        if kind != "Pod"
        else manifest("v1", kind, "demo", spec=deployment()["spec"]["template"]["spec"])
    )
    with Webhook(plane, other.namespace, [f"{kind.lower()}s"], mutate=mutate, validate=validate):
        live = other.create(obj)
    assert found == [{}]
    (live if kind == "Pod" else live["spec"]["template"])["spec"]["containers"][1]["securityContext"] = {}
    assert list(seal.broken(live)) == [f"{prefix}.containers[name=proxy]"]


def test_a_seal_of_the_value_as_it_was_written_still_holds():
    """Release 0.2.0 made this record."""
    record = '{"fields":{"spec.template.spec.containers[name=main]":"5b7901dd8ea37eac25526892"},"version":1}'
    obj, seal = (
        deployment(resources={"limits": {"cpu": "0.5"}}),
        admission.Seal("a/b", "spec.template.spec.containers[*]"),
    )
    obj["metadata"]["annotations"] = {"a/b": record}
    assert seal.broken(obj) == {}
    obj["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "5"
    assert seal.broken(obj)
