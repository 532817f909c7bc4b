"""An aggregated server may have resourceVersions that are no numbers, and may refuse one on a create."""

import re

import pytest

import reconcilekit as rk
from reconcilekit._api import wire
from reconcilekit._api.client import Api
from reconcilekit._api.errors import error_from_status
from reconcilekit._http.transport import Transport
from reconcilekit._objects.identity import ref_of
from reconcilekit.testing import Fate, Kubelet
from tests.pods.samples import small_pod
from tests.shops import await_reason
from tests.support import config_map, deployment, eventually


@pytest.fixture
def opaque(monkeypatch):
    """The library sees the version 123 as "v~321"."""
    decode, exchange = wire.decode, Transport.exchange

    def hidden(data, what):
        return decode(
            re.sub(rb'(?<="resourceVersion":")\d+', lambda found: b"v~" + found[0][::-1], data), what
        )

    def restored(data):
        return data and re.sub(rb"v~(\d+)", lambda found: found[1][::-1], data)

    def send(self, connections, auth, method, target, headers, body, timeout):
        target = restored(target.encode()).decode()
        return exchange(self, connections, auth, method, target, headers, restored(body), timeout)

    monkeypatch.setattr(wire, "decode", hidden)
    monkeypatch.setattr(Transport, "exchange", send)


def store_of(reconciler):
    return next(each for each in reconciler._engine.cache.all() if each.resource.kind == "ConfigMap")


def test_a_set_settles_for_free_and_drift_is_mended(opaque, reconciler, other, audit):
    for size in range(12):
        desired = [config_map(size=str(size))]
        assert reconciler.reconcile(desired, name="a").changed
    eventually(lambda: not store_of(reconciler)._unechoed)
    before = len(audit.requests)
    assert not reconciler.reconcile(desired, name="a").changed
    assert len(audit.requests) == before
    for harm in (lambda obj: other.patch(obj, {"data": {"size": "other"}}), other.delete):
        harm(desired[0])
        eventually(lambda: reconciler.reconcile(desired, name="a").changed)
        assert other.get(desired[0])["data"] == {"size": "11"}


def test_the_cache_orders_replies_by_the_watch(opaque, reconciler, other):
    def write(size):
        return reconciler.reconcile([config_map(size=size)], name="a")

    def read():
        return reconciler._engine.api.request("GET", other.path(config_map()))

    write("1")
    store, old = store_of(reconciler), read()
    write("2")
    new, ref = read(), ref_of(old)
    eventually(lambda: not store._unechoed)
    assert store.remember(old) is None
    # A reply that the watch will never show, as after a gap, stands against older events and until the next list.
    store.remember(old | {"metadata": old["metadata"] | {"resourceVersion": "skipped"}})
    store._take(False, new)
    assert store.get(ref).version == "skipped"
    store._machine.start_over()
    eventually(lambda: store.get(ref).version == new["metadata"]["resourceVersion"])


def test_the_loop_follows_others_cleans_up_and_ignores_its_own_writes(opaque, start, new_owner, other):
    far, visits = config_map("far"), []
    far["metadata"]["namespace"] = other.new_namespace()
    owner = new_owner()
    start(lambda owner: visits.append(owner) or [far])
    assert await_reason(other, owner)["metadata"]["finalizers"]
    for _ in range(3):
        other.patch(owner, {"status": {"conditions": []}}, subresource="status")
        await_reason(other, owner)
    assert len(visits) <= 6  # the first, three repairs, and an echo or two that overtook a later write
    other.delete(owner)
    eventually(lambda: other.get(owner) is None)
    assert other.get(far) is None


def test_a_status_is_right_whatever_the_age_of_the_copy(opaque, reconciler, new_owner, other, audit):
    writer, owner = rk.StatusWriter(reconciler), new_owner()
    writer.write(owner, [rk.Condition("Open", True, "Day")])
    copy = reconciler._engine.api.request("GET", other.path(owner))
    assert writer.write(copy, [rk.Condition("Open", False, "Night")])
    assert writer.write(copy, [rk.Condition("Open", True, "Day")])
    before = len(audit.requests)
    assert not writer.write(copy, [rk.Condition("Open", True, "Day")])
    assert len(audit.requests) == before


def test_a_pod_runs_to_its_end(opaque, plane, credentials, namespace):
    with Kubelet(plane, namespace, Fate.exit(0)), rk.PodRunner(credentials, manager="op") as runner:
        assert runner.run(rk.PodTemplate(small_pod()), name="once", deadline=60).status == "succeeded"


@pytest.fixture(
    params=[
        {"code": 500, "message": "resourceVersion should not be set on objects to be created"},
        {"code": 422, "message": "invalid", "details": {"causes": [{"field": "Metadata.ResourceVersion"}]}},
        {"code": 400, "message": "the revision is ours to assign"},
        {"code": 409, "message": "no such revision"},
    ],
    ids=["storage", "validation", "other-words", "conflict"],
)
def strict(request, monkeypatch, other):
    """Refuses a new object that has a version. What is put in the list runs after such a refusal."""
    once, meanwhile = Api._once, []

    def refusing(self, method, target, headers, body):
        sent = wire.decode(body, "") if "apply-patch" in headers.get("Content-Type", "") else None
        if sent and other.get(sent) is None:
            assert "resourceVersion" in sent["metadata"], "an unguarded apply"
            for step in meanwhile:
                step(sent)
            raise error_from_status(request.param)
        return once(self, method, target, headers, body)

    monkeypatch.setattr(Api, "_once", refusing)
    return meanwhile


def test_members_and_the_record_are_posted_and_end_up_applied(strict, direct, other):
    desired = [config_map(a="1", b="2"), deployment()]
    direct.reconcile(desired, name="a", prune=True, dry_run=True)
    assert other.get(desired[0]) is None
    direct.reconcile(desired, name="a", prune=True)
    made = other.list("v1", "ConfigMap") + other.list("apps/v1", "Deployment")
    entries = [[entry["operation"] for entry in obj["metadata"]["managedFields"]] for obj in made]
    assert (entries, made[-1]["metadata"]["generation"]) == ([["Apply"]] * 3, 1)
    assert not direct.reconcile(desired, name="a", prune=True).changed
    direct.reconcile([config_map(a="1")], name="a", prune=True)
    assert (other.get(desired[0])["data"], other.get(desired[1])) == ({"a": "1"}, None)


def test_a_post_leaves_a_stranger_who_came_first_alone(strict, direct, other):
    strict.append(lambda sent: sent["metadata"]["name"] == "demo" and other.create(config_map(theirs="1")))
    with pytest.raises(rk.ReconcileKitError):
        direct.reconcile([config_map(ours="1")], name="a")
    assert other.get(config_map())["data"] == {"theirs": "1"}


def test_a_crash_after_the_post_is_mended(strict, direct, other, monkeypatch):
    def crash(*_, **__):
        raise rk.UnreachableError("gone")

    for _ in range(2):  # at the record, and then at the member
        with monkeypatch.context() as patch, pytest.raises(rk.ReconcileKitError):
            patch.setattr(Api, "replace_fields", crash)
            direct.reconcile([config_map(a="1", b="2")], name="a")
    direct.reconcile([config_map(a="1"), deployment()], name="a")
    assert other.get(config_map())["data"] == {"a": "1"}
    assert {
        e["operation"] for obj in other.list("v1", "ConfigMap") for e in obj["metadata"]["managedFields"]
    } == {"Apply"}
