"""A recreate keeps all that an update would, however long it takes and whoever finishes it."""

import base64

import pytest

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy
from tests.support import config_map, deployment, manifest, secret

HELD, FREED = ({"metadata": {"finalizers": names}} for names in (["example.com/slow"], None))
STORAGE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def web(tier, image="example.invalid/app:1"):
    made = deployment(
        "web", image, env=[{"name": "MODE", "value": "first"}, {"name": "KEY", "value": "stated"}]
    )
    made["spec"]["replicas"] = 1
    made["spec"]["selector"]["matchLabels"]["tier"] = tier
    made["spec"]["template"]["metadata"]["labels"]["tier"] = tier
    initial = ["spec.replicas", "spec.template.spec.containers[name=main].env[name=MODE].value"]
    return [rk.with_policy(made, on_immutable="recreate", initial=initial)]


def edited_by_others(other):
    main = {"name": "main", "env": [{"name": "MODE", "value": "later"}, {"name": "AGENT", "value": "on"}]}
    pod = {"containers": [{"name": "proxy", "image": "example.invalid/proxy:1"}, main]}
    template = {"metadata": {"annotations": {"restartedAt": "noon"}}, "spec": pod}
    patch = {"metadata": {"labels": {"team": "red"}}, "spec": {"template": template}}
    other.patch(deployment("web"), patch, kind="strategic")
    other.patch(deployment("web"), {"spec": {"replicas": 3}}, "autoscaler", "scale")
    return other.get(deployment("web"))


def kept(live):
    template = live["spec"]["template"]
    containers = [(each["name"], each.get("env")) for each in template["spec"]["containers"]]
    labels, annotations = live["metadata"]["labels"], template["metadata"].get("annotations")
    return live["spec"]["replicas"], labels.get("team"), annotations, containers


def notes(other):
    annotations = [each["metadata"].get("annotations", {}) for each in other.list("v1", "ConfigMap")]
    return [
        text for each in annotations for key, text in each.items() if key.startswith("reconcilekit/note-")
    ]


def test_a_restart_while_the_old_object_lingers_loses_nothing(new_reconciler, other):
    first = new_reconciler(timeout=0.5, cache=False)
    new_reconciler().reconcile(web("a"), name="set")
    edited_by_others(other)
    other.patch(deployment("web"), HELD)
    assert not first.reconcile(web("b"), name="set").ready
    assert notes(other) and "stated" not in str(notes(other))
    other.patch(deployment("web"), {"spec": {"replicas": 5}}, "autoscaler", "scale")
    first.reconcile([*web("b"), secret()], name="set", prune=True)  # which also rewrites the record
    old = other.patch(deployment("web"), FREED)

    second = new_reconciler()
    second.reconcile(web("b"), name="set")
    assert kept(other.get(old)) == kept(old) and kept(old)[:2] == (5, "red")
    assert other.get(old)["metadata"]["uid"] != old["metadata"]["uid"]
    assert notes(other) == [] and not second.plan(web("b"), name="set")
    second.reconcile(web("b", "example.invalid/app:2"), name="set")
    assert kept(other.get(old)) == kept(old)


@pytest.mark.parametrize("writes", range(1, 5))
def test_a_stop_after_any_write_loses_nothing(plane, new_reconciler, direct, other, writes):
    direct.reconcile(web("a"), name="set")
    old, allowed = edited_by_others(other), [None] * writes

    def stop(request):
        if not request.is_write:
            return None
        return allowed.pop() if allowed else 403

    with FaultyProxy(plane) as proxy:
        proxy.fault = stop
        with pytest.raises(rk.ApplyError):
            new_reconciler(using=proxy.credentials, cache=False).reconcile(
                web("b"), name="set", namespace=other.namespace
            )
    direct.reconcile(web("b", "example.invalid/app:2"), name="set")
    assert kept(other.get(old)) == kept(old)
    assert other.get(old)["metadata"]["uid"] != old["metadata"]["uid"]
    assert notes(other) == []


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_secrets_values_wait_in_a_secret(new_reconciler, direct, other, is_dropped):
    def login(kind):
        return [
            rk.with_policy(secret(user="shop") | {"type": f"example.com/{kind}"}, on_immutable="recreate")
        ]

    direct.reconcile(login("a"), name="set")
    old = other.patch(secret(), HELD | {"stringData": {"token": "only-copy"}})
    new_reconciler(timeout=0.5, cache=False).reconcile(login("b"), name="set")
    other.patch(secret(), FREED)
    stored = str(other.list("v1", "ConfigMap"))
    assert "only-copy" not in stored and base64.b64encode(b"only-copy").decode() not in stored
    if is_dropped:
        direct.delete(name="set")
    else:
        direct.reconcile(login("b"), name="set")
    assert [each["data"] for each in other.list("v1", "Secret")] == ([] if is_dropped else [old["data"]])
    assert notes(other) == []


def test_a_field_of_others_goes_only_if_the_new_object_cannot_have_it(direct, other):
    direct.reconcile(web("a"), name="set")
    other.patch(
        deployment("web"), {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 7}}, "minReadySeconds": 9}}
    )
    desired = web("b")
    desired[0]["spec"]["strategy"] = {"type": "Recreate"}
    direct.reconcile(desired, name="set")
    spec = other.get(deployment("web"))["spec"]
    assert (spec["strategy"], spec["minReadySeconds"]) == ({"type": "Recreate"}, 9)


def database(claim="data", when_deleted="Retain", **spec):
    made = deployment("db") | {"kind": "StatefulSet"}
    made["spec"] |= {"replicas": 1, "serviceName": "db", **spec}
    made["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": claim}, "spec": STORAGE}]
    made["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": when_deleted}
    return [rk.with_policy(made, on_immutable="recreate")]


@pytest.mark.parametrize("change", [{"claim": "renamed"}, {"serviceName": "peers"}], ids=str)
def test_pods_that_a_new_stateful_set_could_not_use_go_unless_their_claims_would(direct, other, change):
    direct.reconcile(database(when_deleted="Delete"), name="set")
    old = other.get(database()[0])
    with pytest.raises(rk.ApplyError, match="whenDeleted: Retain"):
        direct.reconcile(database(**change), name="set")
    assert other.get(old) == old
    direct.reconcile(database(), name="set")
    # No collector runs here, so a deletion that orphaned the pods would never end.
    [outcome] = direct.reconcile(database(**change), name="set").outcomes
    assert (outcome.action.verb, outcome.action.rolls_pods, outcome.status) == ("recreate", True, "done")


def test_a_large_value_survives_too(direct, other):
    def frozen(value):
        return [rk.with_policy(config_map(a=value) | {"immutable": True}, on_immutable="recreate")]

    other.create(manifest("v1", "ConfigMap", "demo", data={"dump": "x" * 300_000}))
    direct.reconcile(frozen("1"), name="set", adopt=True)
    direct.reconcile(frozen("2"), name="set")
    assert other.get(config_map())["data"] == {"a": "2", "dump": "x" * 300_000}
    assert other.list("v1", "Secret") == []


@pytest.mark.parametrize("is_taken", [False, True], ids=["free", "one is taken meanwhile"])
def test_a_service_keeps_its_node_ports(new_reconciler, other, is_taken):
    def balancer(maker):
        ports = [{"name": "web", "port": 80}, {"name": "admin", "port": 81}]
        spec = {
            "type": "LoadBalancer",
            "externalTrafficPolicy": "Local",
            "loadBalancerClass": maker,
            "ports": ports,
        }
        return rk.with_policy(manifest("v1", "Service", "front", spec=spec), on_immutable="recreate", stage=1)

    def node_ports():
        spec = other.get(new)["spec"]
        return [spec["healthCheckNodePort"], *(port["nodePort"] for port in spec["ports"])]

    first, new = new_reconciler(cache=False, timeout=1), balancer("new")
    first.reconcile([balancer("old")], name="set")
    before = node_ports()
    other.patch(new, HELD)
    first.reconcile([new], name="set")
    other.patch(new, FREED)
    if is_taken:
        spec = {"type": "NodePort", "ports": [{"port": 80, "nodePort": before[2]}]}
        other.create(manifest("v1", "Service", "theirs", spec=spec))
    second = new_reconciler(cache=False)
    second.reconcile([new], name="set")
    assert before[2] not in node_ports() if is_taken else node_ports() == before
    assert not second.plan([new], name="set")
