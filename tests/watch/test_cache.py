import os
import threading

import orjson
import pytest
import structlog

import reconcilekit as rk
from reconcilekit._watch import cache, store
from reconcilekit.testing import ControlPlane
from tests.generated import application, applications, corpus_or_generated
from tests.support import config_map, crd, deployment, eventually, manifest, secret, unique


def stores(reconciler):
    return reconciler._engine.cache.all()


def has_seen(reconciler, live):
    """Whether the event for this version has arrived."""
    version = int(live["metadata"]["resourceVersion"])
    return any(s.resource.kind == live["kind"] and s._position >= version for s in stores(reconciler))


def limited_to(plane, other, user, verbs, namespaces):
    rbac = "rbac.authorization.k8s.io"
    rules = [
        {
            "apiGroups": [""],
            "resources": ["configmaps"],
            "verbs": ["get", "create", "patch", "delete", *verbs],
        }
    ]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "role"},
        "subjects": [{"kind": "User", "name": user}],
    }
    for namespace in namespaces:
        for kind, fields in (("Role", {"rules": rules}), ("RoleBinding", binding)):
            other.create(
                manifest(f"{rbac}/v1", kind, "", **fields)
                | {"metadata": {"name": "role", "namespace": namespace}}
            )
        review = {
            "spec": {
                "user": user,
                "resourceAttributes": {"namespace": namespace, "verb": "get", "resource": "configmaps"},
            }
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda review=review, path=path: other.send("POST", path, review)[1]["status"]["allowed"])
    return rk.Credentials.from_kubeconfig(plane.kubeconfig_for(user, groups=()))


@pytest.mark.parametrize("prune", [False, True])
def test_settled_reconciles_send_no_request_and_a_restart_writes_nothing(request, prune):
    desired = corpus_or_generated(request.config, 5) if prune else applications(5)
    kinds = {obj["kind"] for obj in desired}
    with ControlPlane() as plane:
        audit = plane.audit("admin")
        with rk.Reconciler(plane.credentials, manager="operator") as reconciler:
            assert len(reconciler.reconcile(desired, name="all", prune=prune).outcomes) == len(desired)
            audit.reset()
            assert not any(
                reconciler.reconcile(desired, name="all", prune=prune).changed for _ in range(1000)
            )
            assert not reconciler.plan(desired, name="all", prune=prune)
            # A slow machine may take long enough for a watch to be renewed.
            assert [request for request in audit.requests if request.verb != "watch"] == []

        with rk.Reconciler(plane.credentials, manager="operator") as restarted:
            assert not restarted.reconcile(desired, name="all", prune=prune).changed
            assert audit.writes == []
            assert len(audit.requests) == 2 * len(kinds) + 2


def test_sets_and_namespaces_share_one_watch_per_kind(reconciler, other, audit):
    for number in range(4):
        reconciler.reconcile(
            [config_map(), secret(a="1")], name=f"set-{number}", namespace=other.new_namespace()
        )
    watches = [request for request in audit.requests if request.verb == "watch"]
    assert sorted(request.resource for request in watches) == ["configmaps", "secrets"]
    assert all("labelSelector=reconcilekit%2Fmanager%3Doperator-" in request.uri for request in watches)


def test_an_input_that_was_changed_in_place_is_noticed(reconciler, other):
    desired = [secret(a="1")]
    for _ in range(3):
        reconciler.reconcile(desired, name="set")
    desired[0]["stringData"]["a"] = "2"
    assert reconciler.reconcile(desired, name="set").changed


def test_it_sees_its_own_writes_while_the_watch_shows_nothing(proxy, new_reconciler, namespace, audit):
    reconciler = new_reconciler(using=proxy.credentials)
    where = {"name": "set", "namespace": namespace, "prune": True}
    reconciler.reconcile([config_map("first")], **where)
    proxy.silence_watches()
    for desired in ([config_map("first"), config_map(a="1")], [config_map(a="2")]):
        assert reconciler.reconcile(desired, **where).changed
        audit.reset()
        assert not reconciler.reconcile(desired, **where).changed
        assert audit.writes == []


def test_a_watch_that_misses_our_own_write_is_no_longer_trusted(
    proxy, new_reconciler, other, namespace, monkeypatch
):
    monkeypatch.setattr(store, "ECHO_TIMEOUT", 0.2)
    reconciler, where = new_reconciler(using=proxy.credentials), {"name": "set", "namespace": namespace}
    reconciler.reconcile([config_map(a="1")], **where)
    proxy.silence_watches()
    reconciler.reconcile([config_map(a="2")], **where)
    other.patch(config_map(), {"data": {"a": "theirs"}})
    eventually(lambda: reconciler.reconcile([config_map(a="2")], **where).changed, timeout=30)


@pytest.mark.parametrize("fault", ["close", "one_event", "cut_line", "stall", 403, 410, 429, 500])
def test_while_the_watch_is_down_it_reads_directly(proxy, new_reconciler, other, namespace, fault):
    reconciler, where = new_reconciler(using=proxy.credentials), {"name": "set", "namespace": namespace}
    for _ in range(3):
        reconciler.reconcile([config_map()], **where)
    proxy.watch_fault = fault
    proxy.cut_watches()
    eventually(lambda: len([request for request in proxy.requests if request.is_watch]) == 2)
    for _ in range(3):
        other.patch(config_map(), {"data": {"colour": "red"}})
        assert reconciler.reconcile([config_map()], **where).changed


def test_it_raises_when_the_server_is_out_of_reach_and_is_free_again_afterwards(
    proxy, new_reconciler, namespace
):
    reconciler = new_reconciler(using=proxy.credentials, timeout=1)

    def requests_of_a_pass():
        before = len(proxy.requests)
        reconciler.reconcile([config_map()], name="set", namespace=namespace)
        return len(proxy.requests) - before

    eventually(lambda: requests_of_a_pass() == 0)
    proxy.fault = lambda request: 503
    proxy.cut_watches()
    eventually(lambda: not stores(reconciler)[0].is_current())
    with pytest.raises(rk.ApiError):
        requests_of_a_pass()
    proxy.fault = lambda request: None
    eventually(lambda: requests_of_a_pass() == 0)


@pytest.mark.parametrize("edit", [{"data": {"colour": "red"}}, {"metadata": {"labels": None}}])
def test_an_edit_or_a_lost_label_is_mended_once_its_event_has_arrived(reconciler, other, edit):
    for _ in range(3):
        reconciler.reconcile([config_map()], name="set")
    edited = other.patch(config_map(), edit)
    eventually(lambda: has_seen(reconciler, edited))
    assert [action.reason for action in reconciler.reconcile([config_map()], name="set").plan.actions] == [
        "drift"
    ]
    assert not reconciler.reconcile([config_map()], name="set").changed


def test_an_object_that_a_stranger_made_anew_is_refused(reconciler, other):
    reconciler.reconcile([config_map(), config_map("marker")], name="set")
    other.delete(config_map())
    other.create(config_map())
    marker = other.patch(config_map("marker"), {"data": {"more": "1"}})
    eventually(lambda: has_seen(reconciler, marker))
    with pytest.raises(rk.OwnershipError):
        reconciler.reconcile([config_map(), config_map("marker")], name="set")


def test_status_and_other_managers_own_fields_cause_no_request(reconciler, other, audit):
    reconciler.reconcile([deployment()], name="set")
    audit.reset()
    other.patch(deployment(), {"spec": {"replicas": 3}}, subresource="scale")
    other.patch(deployment(), {"metadata": {"annotations": {"deployment.kubernetes.io/revision": "1"}}})
    counts = dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], 3)
    live = other.patch(deployment(), {"status": counts | {"observedGeneration": 3}}, subresource="status")
    eventually(lambda: has_seen(reconciler, live))
    assert reconciler.reconcile([deployment()], name="set").ready
    assert audit.requests == []


def test_a_crd_may_come_go_and_come_again(reconciler, other, audit):
    group = unique("g") + ".example.com"
    widget = manifest(f"{group}/v1", "Widget", "demo", spec={"a": 1})

    def outcome():
        try:
            return "changed" if reconciler.reconcile([widget], name="set").changed else "settled"
        except rk.ReconcileKitError as error:
            return str(error)

    for _ in range(2):
        eventually(lambda: "the server has no Widget" in outcome())
        definition = other.create(crd("Widget", group))
        eventually(lambda: outcome() == "changed")
        eventually(lambda: audit.reset() or (outcome() == "settled" and not audit.requests))
        other.delete(definition)
        eventually(lambda definition=definition: other.get(definition) is None)


def test_it_keeps_no_secret_value_and_no_long_text(reconciler, other):
    desired = [secret(password="hunter2"), config_map(text=os.urandom(200_000).hex())]
    reconciler.reconcile(desired, name="set")
    copied = {"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}}}
    live = other.patch(secret(), copied)
    eventually(lambda: has_seen(reconciler, live))
    kept = [orjson.dumps(entry.outline) for each in stores(reconciler) for entry in each._entries.values()]
    assert len(kept) >= 2
    assert all(b"hunter2" not in text and b"aHVudGVyMg" not in text and len(text) < 8192 for text in kept)


def test_it_watches_the_namespaces_that_rbac_allows(plane, new_reconciler, other, user, audit):
    namespaces = [other.namespace, other.new_namespace()]
    reconciler = new_reconciler(using=limited_to(plane, other, user, ["list", "watch"], namespaces))
    for _ in range(2):
        audit.reset()
        for namespace in namespaces:
            reconciler.reconcile([config_map()], name="set", namespace=namespace, prune=True)
    assert audit.requests == []
    assert [each.namespace for each in stores(reconciler)] == namespaces


@pytest.mark.parametrize("verbs", [[], ["list"]])
def test_without_list_or_watch_it_reads_directly_and_says_so_once(
    plane, new_reconciler, other, user, audit, namespace, verbs
):
    reconciler = new_reconciler(using=limited_to(plane, other, user, verbs, [namespace]))
    desired = [config_map(name) for name in "abcd"]
    with structlog.testing.capture_logs() as logs:
        for _ in range(3):
            audit.reset()
            assert reconciler.reconcile(desired, name="set", namespace=namespace).changed
            other.patch(config_map("a"), {"data": {"colour": "red"}})
    assert [entry["event"] for entry in logs if entry["log_level"] == "warning"] == ["cache.not_allowed"]
    assert "watch" not in [request.verb for request in audit.requests]


def test_it_can_be_limited_to_namespaces_or_a_selector(new_reconciler, other, namespace, audit):
    reconciler = new_reconciler(cache_namespaces=[namespace], cache_selector="shard in (a)")

    def requests_when_settled(shard, where, prune=False):
        obj = config_map(shard)
        obj["metadata"]["labels"] = {"shard": shard}
        for _ in range(2):
            audit.reset()
            reconciler.reconcile([obj], name=shard, namespace=where, prune=prune)
        return [request.verb for request in audit.requests]

    assert requests_when_settled("a", namespace, prune=True) == []
    assert requests_when_settled("b", namespace) == ["get"]
    assert requests_when_settled("a", other.new_namespace()) == ["get"]
    assert [each.namespace for each in stores(reconciler)] == [namespace]


def test_an_unused_watch_stops_and_starts_again_on_use(reconciler, other, monkeypatch):
    monkeypatch.setattr(cache, "IDLE_TIMEOUT", 0.5)
    before = set(threading.enumerate())
    for _ in range(2):
        reconciler.reconcile([config_map()], name="set")
    eventually(
        lambda: not [t for t in set(threading.enumerate()) - before if "watch" in t.name or "cache" in t.name]
    )
    other.patch(config_map(), {"data": {"colour": "red"}})
    assert reconciler.reconcile([config_map()], name="set").changed


def test_sets_that_have_vanished_are_forgotten(new_reconciler, other, monkeypatch):
    monkeypatch.setattr("reconcilekit._reconciler.memory._FIRST_CLEAN_UP", 4)
    reconciler = new_reconciler()
    reconciler.reconcile([secret(a="1")], name="stays")
    for number in range(40):
        for _ in range(2):
            reconciler.reconcile([config_map(f"c{number}")], name=f"set-{number}", prune=True)
        for obj in other.list("v1", "ConfigMap"):
            other.delete(obj | {"apiVersion": "v1", "kind": "ConfigMap"})
    assert len(reconciler._engine._memory) < 20
    with reconciler.subscribe() as notices:
        other.delete(secret())
        assert "stays" in (notice.name for notice in iter(lambda: notices.get(30), None))


def test_closing_leaves_no_thread(new_reconciler):
    before = set(threading.enumerate())
    with new_reconciler() as reconciler:
        reconciler.reconcile(application(0), name="set")
    eventually(lambda: set(threading.enumerate()) <= before)
    with pytest.raises(rk.ClosedError):
        reconciler.reconcile(application(0), name="set")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_trust_the_parents_cache(reconciler, other):
    for _ in range(2):
        reconciler.reconcile([config_map()], name="set")
    edited, tell = os.pipe()
    if (child := os.fork()) == 0:
        os.read(edited, 1)
        os._exit(0 if reconciler.reconcile([config_map()], name="set").changed else 1)
    other.patch(config_map(), {"data": {"colour": "red"}})
    os.write(tell, b"x")
    assert os.waitpid(child, 0)[1] == 0
    os.close(edited)
    os.close(tell)


def test_threads_that_reconcile_one_set_write_each_object_once(reconciler, audit):
    threads = [
        threading.Thread(target=reconciler.reconcile, args=(application(0),), kwargs={"name": "set"})
        for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(audit.writes) == len(application(0)) + 1  # and the record


class TestSubscription:
    def test_a_burst_of_drift_is_one_notice_about_its_set(self, reconciler, other):
        owner = other.create(config_map("owner"))
        reconciler.reconcile([config_map("a"), config_map("b")], owner=owner)
        reconciler.reconcile([config_map("c")], name="bystander")
        with reconciler.subscribe() as notices:
            other.delete(config_map("b"))
            edits = [other.patch(config_map("a"), {"data": {"colour": str(i)}}) for i in range(5)]
            eventually(lambda: has_seen(reconciler, edits[-1]))
            notice = notices.get(30)
            assert notices.get(0.3) is None
        assert (notice.owner.name, notice.drifted, [ref.name for ref in notice.objects]) == (
            "owner",
            True,
            ["a", "b"],
        )

    def test_our_own_writes_and_others_own_fields_are_left_out(self, new_reconciler, other):
        reconciler = new_reconciler(breaker=False)
        with reconciler.subscribe() as notices:
            for i in range(30):
                desired = [
                    config_map(a=str(i)),
                    config_map(f"brief-{i}"),
                    deployment(args=[str(i)]),
                    secret(a=str(i)),
                ]
                reconciler.reconcile(desired, name="set", prune=True)
            last = other.patch(config_map(), {"data": {"theirs": "1"}})
            eventually(lambda: has_seen(reconciler, last))
            assert notices.get(0.5) is None

    def test_a_change_of_readiness_is_told_and_closing_ends_the_iteration(self, reconciler, other):
        service = manifest("v1", "Service", "demo", spec={"type": "LoadBalancer", "ports": [{"port": 80}]})
        reconciler.reconcile([service], name="set")
        notices = reconciler.subscribe()
        other.patch(
            service, {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}, subresource="status"
        )
        notice = notices.get(30)
        assert (notice.name, notice.drifted, notice.readiness_changed) == ("set", False, True)
        reconciler.close()
        assert list(notices) == []

    def test_drift_during_an_outage_is_told_afterwards(self, proxy, new_reconciler, other, namespace):
        reconciler = new_reconciler(using=proxy.credentials)
        reconciler.reconcile([config_map()], name="set", namespace=namespace)
        with reconciler.subscribe() as notices:
            proxy.watch_fault = 410
            proxy.cut_watches()
            other.delete(config_map())
            assert notices.get(60).drifted
