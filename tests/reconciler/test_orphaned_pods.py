"""A StatefulSet that is given up halfway through a recreate takes its pods along, and leaves its claims."""

import pytest

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy, Kubelet
from tests.mishaps import OWNER
from tests.support import config_map, eventually, manifest, unique

LABELS = {"app": "db"}
POD = {"containers": [{"name": "db", "image": "example.invalid/db:1"}]}


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@pytest.fixture(autouse=True)
def kubelet(plane, namespace):
    with Kubelet(plane, namespace):
        yield


@pytest.fixture
def proxy(plane):
    with FaultyProxy(plane) as proxy:
        yield proxy


@pytest.fixture
def doomed(proxy, new_reconciler):
    """It can do nothing more once it has deleted a StatefulSet."""
    deletes = []

    def die(request):
        if deletes:
            return 403
        if request.method == "DELETE" and "/statefulsets/" in request.uri:
            deletes.append(request)
        return None

    proxy.fault = die
    return new_reconciler(using=proxy.credentials)


def server(order="OrderedReady"):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec = {
        "replicas": 2,
        "serviceName": "db",
        "podManagementPolicy": order,
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
        "selector": {"matchLabels": LABELS},
        "template": {"metadata": {"labels": LABELS}, "spec": POD},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    return rk.with_policy(manifest("apps/v1", "StatefulSet", "db", spec=spec), on_immutable="recreate")


def names(other, kind, api_version="v1"):
    living = (each for each in other.list(api_version, kind) if "deletionTimestamp" not in each["metadata"])
    return {each["metadata"]["name"] for each in living}


def await_pods(other):
    eventually(lambda: names(other, "Pod") == {"db-0", "db-1"})
    stranger = manifest("v1", "Pod", "db-backup", spec=POD)
    stranger["metadata"]["labels"] = LABELS
    other.create(stranger)


def await_orphans(other):
    eventually(lambda: other.get(server()) is None)
    assert [pod["metadata"].get("ownerReferences") for pod in other.list("v1", "Pod")] == [None] * 3


def interrupt(doomed, other, **where):
    doomed.reconcile([server()], prune=True, **where)
    await_pods(other)
    with pytest.raises(rk.ApplyError):
        doomed.reconcile([server("Parallel")], prune=True, **where)
    await_orphans(other)


def assert_ended(other):
    eventually(lambda: names(other, "Pod") == {"db-backup"}, timeout=15)
    eventually(lambda: not other.list("apps/v1", "ControllerRevision"))
    assert other.get(server()) is None
    claims = other.list("v1", "PersistentVolumeClaim")
    assert names(other, "PersistentVolumeClaim") == {"data-db-0", "data-db-1"}
    assert not any(claim["metadata"].get("ownerReferences") for claim in claims)


def test_a_prune_ends_them(doomed, reconciler, other, namespace, audit):
    where = {"name": "db", "namespace": namespace}
    interrupt(doomed, other, **where)
    assert reconciler.reconcile([config_map()], **where).ready
    plan = reconciler.plan([config_map()], prune=True, **where)
    assert [(action.verb, action.ref.name) for action in plan] == [("delete", "db")]
    audit.reset()
    reconciler.delete(dry_run=True, **where)
    assert not audit.writes
    assert reconciler.apply(plan).ready
    assert_ended(other)
    assert not reconciler.plan([config_map()], prune=True, **where)


def test_delete_ends_them_even_if_it_is_cut_short_too(doomed, proxy, reconciler, other, namespace):
    where = {"name": "db", "namespace": namespace}
    interrupt(doomed, other, **where)
    proxy.fault = lambda request: 403 if request.method == "DELETE" else None
    with pytest.raises(rk.ApplyError, match="pods that its recreate orphaned"):
        doomed.delete(**where)
    assert reconciler.delete(**where).ready
    assert_ended(other)
    assert names(other, "ConfigMap") <= {"kube-root-ca.crt"}


def test_it_can_be_desired_again_after_a_delete_that_was_cut_short(doomed, proxy, direct, other, namespace):
    where = {"name": "db", "namespace": namespace}
    interrupt(doomed, other, **where)
    proxy.fault = lambda request: 403 if request.method == "DELETE" else None
    with pytest.raises(rk.ApplyError):
        doomed.delete(**where)
    claims = {claim["metadata"]["uid"] for claim in other.list("v1", "PersistentVolumeClaim")}
    assert direct.reconcile([server("Parallel")], prune=True, wait=20, **where).ready
    assert {claim["metadata"]["uid"] for claim in other.list("v1", "PersistentVolumeClaim")} == claims


def test_someone_elses_stateful_set_keeps_them(doomed, reconciler, other, namespace):
    where = {"name": "db", "namespace": namespace}
    interrupt(doomed, other, **where)
    theirs = other.create(manifest("apps/v1", "StatefulSet", "db", spec=server()["spec"]))
    assert reconciler.delete(**where).ready
    assert other.get(theirs)["metadata"]["uid"] == theirs["metadata"]["uid"]
    assert names(other, "Pod") == {"db-0", "db-1", "db-backup"}


def controller(reconciler, namespace, order):
    return rk.Controller(reconciler, "v1", "Service", lambda *_: [server(order)], namespace=namespace)


@pytest.mark.parametrize("cascade", ["Background", "Foreground", "Orphan"])
def test_they_go_as_their_owner_does(doomed, reconciler, other, namespace, cascade):
    owner = other.create(OWNER)
    reconciler.reconcile([server()], owner=owner, prune=True)
    await_pods(other)
    with controller(doomed, namespace, "Parallel"):
        await_orphans(other)
    other.delete(owner, propagationPolicy=cascade)
    eventually(
        lambda: len(other.get(owner)["metadata"]["finalizers"]) == 1
    )  # the garbage collector is through
    with controller(reconciler, namespace, "Parallel"):
        eventually(lambda: other.get(owner) is None)
    if cascade == "Orphan":
        assert (names(other, "Pod"), other.get(server())) == ({"db-0", "db-1", "db-backup"}, None)
    else:
        assert_ended(other)


@pytest.mark.parametrize("may_patch_owners", [True, False])
def test_a_finished_recreate_leaves_no_finalizer(
    plane, new_reconciler, reconciler, other, namespace, may_patch_owners
):
    user, rbac = unique("limited"), "rbac.authorization.k8s.io/v1"
    writable = ["configmaps", "statefulsets", "events", "services/status", "services/finalizers"]
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["*"], "resources": writable + ["services"] * may_patch_owners, "verbs": ["*"]},
    ]
    other.create(manifest(rbac, "Role", "db", rules=rules))
    granted = {"roleRef": {"kind": "Role", "name": "db"}, "subjects": [{"kind": "User", "name": user}]}
    other.create(manifest(rbac, "RoleBinding", "db", **granted))
    limited = new_reconciler(using=rk.Credentials.from_kubeconfig(plane.kubeconfig_for(user, groups=())))
    owner = other.create(OWNER)
    reconciler.reconcile([server()], owner=owner, prune=True)
    await_pods(other)
    pods = {pod["metadata"]["uid"] for pod in other.list("v1", "Pod")}
    with controller(limited, namespace, "Parallel"):
        eventually(lambda: (other.get(server()) or server())["spec"]["podManagementPolicy"] == "Parallel")
        eventually(lambda: not other.get(owner)["metadata"].get("finalizers"))
        eventually(lambda: "note-orphans" not in str(other.list("v1", "ConfigMap")))
    assert {pod["metadata"]["uid"] for pod in other.list("v1", "Pod")} == pods
