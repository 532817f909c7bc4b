import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes import client

import reconcilekit as rk
from reconcilekit._diff.compare import nano_units
from reconcilekit._objects.paths import format_path, parse_path
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.reading import _GROUP_BY_KIND, CLUSTER_SCOPED
from tests.support import config_map, deployment, manifest, secret

QUANTITIES = (
    "1 0.1 1.5n 16Ei 1e3 1E3 1E 1k 1K 1ki 1Ki 1.5Gi 100m +1 .5 5. 1e-10 "
    "NaN 1_000 1e3Ki 1u 1.0000000001 0x10 12e6 1Mi1"
)


@pytest.mark.parametrize("text", [*QUANTITIES.split(), 0.1, 2])
def test_a_quantity_means_to_us_what_it_does_to_the_server(other, text):
    quota = manifest("v1", "ResourceQuota", "demo", spec={"hard": {"cpu": text}})
    status, stored = other.send("POST", other.path(quota, named=False), quota, dryRun="All")
    if status == 201:
        amount, theirs = nano_units(text), nano_units(stored["spec"]["hard"]["cpu"])
        assert -(-amount // 10**6) * 10**6 == theirs  # a quota is rounded up to thousandths
    else:
        assert nano_units(text) is None


def test_the_table_of_built_in_kinds_agrees_with_the_server(direct):
    served = {(r.group, r.kind): r for r in direct._engine.discovery.preferred()}
    known = [(group, kind) for kind, group in _GROUP_BY_KIND.items() if (group, kind) in served]
    assert len(known) > 40
    assert [key for key in known if served[key].namespaced == (key in CLUSTER_SCOPED)] == []


def test_models_are_read_in_wire_form_even_without_their_type():
    moment = datetime.datetime(2030, 1, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    lease = client.V1Lease(
        metadata=client.V1ObjectMeta(name="demo"), spec=client.V1LeaseSpec(renew_time=moment)
    )
    wire = manifest(
        "coordination.k8s.io/v1", "Lease", "demo", spec={"renewTime": "2030-01-01T00:00:00.000000Z"}
    )
    assert not rk.ActionPlan.between([wire], [lease])
    assert not rk.ActionPlan.against(client.V1LeaseList(items=[lease]), [wire])


def test_tuples_and_number_keys_become_json():
    assert to_plain({9000: ("a", {"b": datetime.date(2030, 1, 2)})}) == {"9000": ["a", {"b": "2030-01-02"}]}


def cyclic():
    obj = deployment()
    obj["spec"]["self"] = obj["spec"]
    return obj


def nested(depth, width=1):
    value = "x"
    for _ in range(depth):
        value = [value] * width
    return manifest("example.com/v1", "Thing", "demo", spec=value)


@pytest.mark.parametrize("plan", [rk.ActionPlan.between, rk.ActionPlan.against])
@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([{"apiVersion": "v1", "metadata": {"name": "a"}}], "object 1: a: kind: missing"),
        ([config_map(), {"apiVersion": "v1", "kind": "Pod"}], "object 2: Pod: metadata: missing"),
        ([config_map() | {"metadata": {"generateName": "a-"}}], "generateName"),
        ([config_map() | {"metadata": {"name": 1}}], "metadata.name: must be text, not a number"),
        ([config_map("a/b")], "may not"),
        ([config_map() | {"apiVersion": "a/b/c"}], "apiVersion"),
        ([config_map(), config_map()], "ConfigMap demo is given twice: as object 1 and as object 2"),
        (
            [config_map() | {"metadata": {"name": "a", "labels": {"v": 1.0}}}],
            "ConfigMap a: metadata.labels.v: must be text",
        ),
        (
            [deployment(env=[{"name": "A", "value": True}])],
            r"containers\[name=main\].env\[name=A\].value: .*boolean",
        ),
        ([secret(pin=1234)], "stringData.pin: must be text, not a number. Put it in quotes$"),
        (
            [manifest("v1", "Secret", "a", data={"a": "hunter2!"})],
            "data.a: not valid base64. Plain text goes in stringData$",
        ),
        ([secret() | {"stringdata": {"a": "x"}}], "Secret demo: stringdata: no such field here"),
        (
            [secret() | {"metadata": {"name": "a", "stringData": {"a": "x"}}}],
            "metadata.stringData: no such field",
        ),
        ([config_map(a=b"bytes")], "data.a: a value of type bytes"),
        ([config_map(a="\ud800")], "data.a: text with a lone surrogate"),
        ([deployment(x=float("nan"))], "NaN"),
        ([deployment(x=2**64)], "64 bits"),
        ([client.V1ConfigMap(kind="ConfigMap", metadata={"name": "a"}).to_dict()], "snake_case"),
        ([cyclic()], "spec.self: a cycle"),
        ([nested(5000)], "nested deeper than the limit of 128"),
        ([nested(40, width=9)], "larger than the limit"),
        ([config_map(a="x" * 17 * 2**20)], "larger than the limit"),
        (["text"], "object 1: expected a Kubernetes object, not str"),
        ("text", "expected an iterable of objects"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_object_gets_an_error_that_names_it_and_the_field(plan, objects, message):
    with pytest.raises(rk.InputError, match=message):
        plan([], objects)


@pytest.mark.parametrize("plan", [rk.ActionPlan.between, rk.ActionPlan.against])
def test_the_limits_hold_when_both_sides_are_the_same_object(plan):
    assert not plan([nested(120)], [nested(120)])
    for hostile in (cyclic(), nested(40, width=9)):
        with pytest.raises(rk.InputError):
            plan([hostile], [hostile])


@given(
    st.lists(
        st.text(min_size=1) | st.integers(0, 99) | st.tuples(st.tuples(st.just("name"), st.text(min_size=1))),
        min_size=1,
    )
)
def test_a_path_is_read_as_it_is_written(path):
    assert parse_path(format_path(tuple(path))) == tuple(path)


@given(st.text('ab.[]"=*,1\\ ', max_size=20))
def test_no_text_crashes_the_path_parser(text):
    try:
        assert parse_path(text)
    except rk.InputError as error:
        assert "is not a field path" in str(error)
