"""A path in a policy or a rule protects its field, or is refused before any write."""

import base64

import pytest

import reconcilekit as rk
from tests.support import config_map, crd, deployment, eventually, manifest, secret, unique

CONTAINERS = "spec.template.spec.containers"
BY_HAND = base64.b64encode(b"by hand").decode()


def plan(reconciler, obj, **policy):
    return reconciler.plan([rk.with_policy(obj, **policy)], name="set")


def schema_reads(audit):
    return [each for each in audit.requests if "/openapi/" in each.uri]


@pytest.mark.parametrize("setting", ["ignore", "initial", "rule"])
@pytest.mark.parametrize(
    "path", ["stringData.tls.key", 'stringData["tls.key"]', "data.tls.key", "stringData"]
)
def test_a_secrets_key_is_protected_however_it_is_written(new_reconciler, other, setting, path):
    desired = secret(**{"tls.key": "first"}) | {"data": {"user": "YQ=="}}
    rules = [rk.KindRule("", "Secret", ignore=(path,))] if setting == "rule" else []
    desired = desired if rules else rk.with_policy(desired, **{setting: [path]})
    reconciler = new_reconciler(cache=False, rules=rules)
    reconciler.reconcile([desired], name="set")
    assert ("tls.key" in other.get(desired)["data"]) == (setting == "initial")
    other.patch(desired, {"data": {"tls.key": BY_HAND, "user": BY_HAND}})
    reconciler.reconcile([desired], name="set")
    assert other.get(desired)["data"] == {"tls.key": BY_HAND, "user": "YQ=="}


def test_exclusive_string_data_evicts_a_strangers_key(direct, other):
    desired = rk.with_policy(secret(a="a"), exclusive=["stringData"])
    direct.reconcile([desired], name="set")
    other.patch(desired, {"data": {"theirs": BY_HAND}})
    direct.reconcile([desired], name="set")
    assert list(other.get(desired)["data"]) == ["a"]


def test_an_annotation_with_dots_keeps_its_value_once_it_is_ignored(direct, other):
    first = config_map() | {"metadata": {"name": "demo", "annotations": {"example.com/tier": "gold"}}}
    direct.reconcile([first], name="set")
    direct.reconcile(
        [rk.with_policy(config_map(), ignore=["metadata.annotations.example.com/tier"])], name="set"
    )
    assert other.get(first)["metadata"]["annotations"]["example.com/tier"] == "gold"


def test_an_ignored_service_account_is_not_sent_under_its_old_name(direct, other):
    desired = deployment()
    desired["spec"]["template"]["spec"]["serviceAccountName"] = "ours"
    direct.reconcile([rk.with_policy(desired, ignore=["spec.template.spec.serviceAccountName"])], name="set")
    assert "serviceAccountName" not in other.get(desired)["spec"]["template"]["spec"]


def test_only_paths_that_cannot_be_meant_are_refused(direct, audit):
    possible = [
        "spec.replicas",
        f"{CONTAINERS}[*].resources.limits.cpu",
        f"{CONTAINERS}[name=x].env[0]",
        "spec.*.type",
        "metadata.labels.example.com/tier",
    ]
    assert plan(direct, deployment(), ignore=possible)
    for path, ending in {
        "spec.replica": "Did you mean spec.replicas?",
        f"{CONTAINERS}.image": f"Did you mean {CONTAINERS}[*].image?",
        f"{CONTAINERS}[nme=main]": "no such field",
        f"{CONTAINERS}[name=Main].image": "state the field in the object",
        "spec.replicas.count": "no such field",
    }.items():
        for setting in ("ignore", "initial", "exclusive", "nullable"):
            with pytest.raises(
                rk.InputError, match=f"Deployment demo: {setting} has no effect on "
            ) as caught:
                direct.reconcile(
                    [config_map(), rk.with_policy(deployment(), **{setting: [path]})], name="set"
                )
            assert str(caught.value).endswith(ending)
    assert not audit.writes
    assert len(schema_reads(audit)) == 1


def test_a_slip_in_a_key_of_the_users_choice_is_refused(direct):
    with pytest.raises(rk.InputError, match=r"Did you mean data\.password\?"):
        plan(direct, secret(password="a"), initial=["stringData.pasword"])
    assert plan(direct, config_map(shard1="a"), ignore=["data.shard2"])
    assert plan(direct, config_map(token="a", tokens=""), ignore=["data.tokens"])
    direct.reconcile([config_map(colour="red", size="1")], name="set")
    with pytest.raises(rk.InputError, match=r"Did you mean data\.colour\?"):
        plan(direct, config_map(size="1"), ignore=["data.color"])


def test_a_custom_kind_is_judged_by_its_present_schema(new_reconciler, direct, other):
    group = f"{unique('g')}.example.com"
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}

    def definition(**fields):
        return crd("Thing", group, {"type": "object", "properties": {"size": {"type": "integer"}, **fields}})

    def publish(**fields):
        other.apply(definition(**fields))
        path = f"/openapi/v3/apis/{group}/v1"
        eventually(lambda: all(f"'{name}'" in str(other.send("GET", path)[1]) for name in fields))

    thing = manifest(f"{group}/v1", "Thing", "a", spec={"size": 1})
    with pytest.raises(rk.InputError, match="its kind has no such field"):
        direct.plan([definition(), rk.with_policy(thing, ignore=["spec.weight"])], name="set")
    publish(loose=free)
    rule = rk.KindRule(group, "Thing", appended=("spec.siez",), ignore=("spec.loose.any.thing",))
    with pytest.raises(rk.InputError, match=r"appended .* Did you mean spec\.size\?"):
        new_reconciler(cache=False, rules=[rule]).plan([thing], name="set")
    with pytest.raises(rk.InputError, match="its kind has no such field"):
        plan(direct, thing, ignore=["spec.weight"])
    publish(loose=free, weight={"type": "integer"})
    assert plan(direct, thing, ignore=["spec.weight"])

    thing["spec"]["loose"] = {"log.level": None, "replicas": 1}
    with pytest.raises(rk.InputError, match=r"Did you mean spec\.loose\.replicas\?"):
        plan(direct, thing, ignore=["spec.loose.replica"])
    direct.reconcile([rk.with_policy(thing, nullable=["spec.loose.log.level"])], name="set")
    assert other.get(thing)["spec"]["loose"] == {"log.level": None, "replicas": 1}


def test_a_path_in_the_object_and_a_settled_object_need_no_schema(new_reconciler, audit):
    assert plan(new_reconciler(cache=False), config_map(a="1"), initial=["data.a"])
    assert not schema_reads(audit)
    for _ in range(2):
        new_reconciler(cache=False).reconcile(
            [rk.with_policy(config_map(), ignore=["binaryData"])], name="set"
        )
    assert len(schema_reads(audit)) == 1


def test_without_a_schema_only_a_slip_is_refused(direct, monkeypatch):
    monkeypatch.setattr("reconcilekit._reconciler.policy_paths.version_path", lambda _: "/apis/absent/v1")
    assert plan(direct, deployment(), ignore=["spec.unheardOf"])
    with pytest.raises(rk.InputError, match=r"Did you mean spec\.template\?"):
        plan(direct, deployment(), ignore=["spec.tempalte"])
