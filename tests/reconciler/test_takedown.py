"""In which order members go, and what they wait for."""

import pytest

import reconcilekit as rk
from tests.lives import claim, make_ready, set_finalizers, uid
from tests.support import config_map, crd, deployment, eventually, manifest, secret, unique

PRUNING = {"name": "set", "prune": True}


def staged(obj, stage=1):
    return rk.with_policy(obj, stage=stage)


def deleted(audit):
    return [write.name for write in audit.writes if write.verb == "delete"]


def workload(name, *volumes, **container):
    obj = deployment(name, **container)
    obj["spec"]["template"]["spec"]["volumes"] = [{"name": f"v{n}"} | v for n, v in enumerate(volumes)]
    return staged(obj)


def test_deleting_reverses_stages_and_kinds(direct, other, audit):
    account = manifest("v1", "ServiceAccount", "account")
    desired = [account, deployment("server"), staged(secret("second")), staged(config_map("third"), 2)]
    direct.reconcile(desired, name="set")
    make_ready(other, deployment("server"))
    assert direct.reconcile(desired, name="set").ready
    direct.delete(name="set")
    assert deleted(audit)[:-1] == ["third", "second", "server", "account"]
    assert other.list("v1", "ConfigMap") == []


@pytest.mark.parametrize("how", ["delete", "prune"])
def test_one_call_waits_and_then_names_the_holder(new_reconciler, direct, other, how):
    first, last = config_map("first"), staged(config_map("last"))
    direct.reconcile([first, last], name="set")
    set_finalizers(other, last, "example.com/drain")

    def take_down(using):
        return using.delete(name="set") if how == "delete" else using.reconcile([secret()], **PRUNING)

    with pytest.raises(rk.NotReadyError, match=r"last.*example\.com/drain"):
        take_down(new_reconciler(cache=False, timeout=1))
    assert uid(other, first)
    set_finalizers(other, last)
    assert take_down(direct).ready
    assert other.get(first) is None


def test_a_reconcile_with_stages_defers_the_rest(direct, other, audit):
    stays, first, last = staged(secret()), config_map("first"), staged(config_map("last"))
    direct.reconcile([stays, first, last], **PRUNING)
    set_finalizers(other, last, "example.com/drain")
    for _ in range(2):
        (waiting,) = direct.reconcile([stays], **PRUNING).waiting
        assert "example.com/drain" in waiting.reason
    assert deleted(audit) == ["last"]
    set_finalizers(other, last)
    assert direct.reconcile([stays], **PRUNING).ready
    assert deleted(audit) == ["last", "first"]


def test_a_workload_and_what_it_mounts_stay_until_the_replacement_is_ready(
    new_reconciler, direct, other, audit
):
    blue, green = workload("blue", {"configMap": {"name": "mounted"}}), workload("green")
    direct.reconcile([blue, staged(config_map("mounted")), staged(config_map("unused"))], **PRUNING)
    for using in (direct, new_reconciler(cache=False)):
        result = using.reconcile([green], **PRUNING)
        assert any("stays until" in outcome.note for outcome in result.outcomes if outcome.note)
    assert deleted(audit) == ["unused"]
    make_ready(other, green)
    assert direct.reconcile([green], **PRUNING).ready
    assert deleted(audit) == ["unused", "blue", "mounted"]


def test_an_unready_sibling_is_no_replacement(direct, other):
    direct.reconcile([workload("old"), workload("sibling")], **PRUNING)
    assert not direct.reconcile([workload("sibling")], **PRUNING).ready
    assert other.get(workload("old")) is None


@pytest.mark.parametrize(
    ("shared", "stays"), [("ReadWriteOnce", False), ("ReadWriteMany", True), ("host port", False)]
)
def test_a_workload_goes_first_if_it_holds_what_its_replacement_needs(direct, other, shared, stays):
    def desired(name):
        if shared == "host port":
            return [workload(name, ports=[{"containerPort": 80, "hostPort": 8080}])]
        return [workload(name, {"persistentVolumeClaim": {"claimName": "data"}}), staged(claim(mode=shared))]

    direct.reconcile(desired("blue"), **PRUNING)
    direct.reconcile(desired("green"), **PRUNING)
    assert uid(other, workload("green"))
    assert bool(uid(other, workload("blue"))) is stays


def service(name, port=80, node_port=None, **spec):
    ports = [{"port": port} | ({"nodePort": node_port} if node_port else {})]
    return manifest("v1", "Service", name, spec={"type": "NodePort", "ports": ports, **spec})


def allocated(other):
    spec = other.get(service("old"))["spec"]
    return {"node_port": spec["ports"][0]["nodePort"], "clusterIP": spec["clusterIP"]}


@pytest.mark.parametrize("fixed", ["node_port", "clusterIP"])
def test_a_renamed_service_takes_over_what_is_fixed(direct, other, fixed):
    direct.reconcile([service("old")], **PRUNING)
    held = {fixed: allocated(other)[fixed]}
    with pytest.raises(rk.ApplyError):
        direct.reconcile([service("new", port=70000, **held)], **PRUNING)
    with pytest.raises(rk.ApplyError, match="prune=True"):
        direct.reconcile([service("new", **held)], name="set")
    assert uid(other, service("old"))

    assert direct.reconcile([service("new", **held)], **PRUNING).ready
    assert other.get(service("old")) is None
    assert not direct.reconcile([service("new", **held)], **PRUNING).changed


def test_a_kind_that_an_earlier_stage_installs_is_waited_for(direct, other):
    group = unique("late") + ".example.com"
    installer, topic = deployment("installer"), staged(manifest(f"{group}/v1", "Topic", "news"))
    assert not direct.reconcile([installer, topic], **PRUNING).ready
    other.create(crd("Topic", group))
    assert other.get(topic) is None
    make_ready(other, installer)
    eventually(lambda: direct.reconcile([installer, topic], **PRUNING) is not None and other.get(topic))


def test_waiting_for_a_stage_costs_no_request(reconciler, other, audit):
    desired = [deployment(), staged(config_map())]

    def is_free():
        audit.reset()
        assert not reconciler.reconcile(desired, **PRUNING).ready
        return not audit.requests

    eventually(is_free, 10)
    assert all(is_free() for _ in range(10))
    make_ready(other, deployment())
    assert reconciler.reconcile(desired, wait=30, **PRUNING).ready
