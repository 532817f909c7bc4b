import json

import pytest

from tests.lives import make_ready
from tests.shops import await_reason, conditions
from tests.support import Other, config_map, eventually, manifest, secret, unique

EXAMPLE = "clusters"
RBAC = "rbac.authorization.k8s.io"
SETTINGS, APP = config_map("kiosk"), manifest("apps/v1", "Deployment", "kiosk")


@pytest.fixture
def remote(control_plane):
    """Someone in the second cluster, in a namespace that the group "tenants" may use as the CRD says."""
    someone = Other(control_plane)
    someone.namespace = someone.new_namespace()
    verbs = ["get", "list", "create", "patch", "delete"]
    rule = {"apiGroups": ["", "apps"], "resources": ["configmaps", "deployments"], "verbs": verbs}
    someone.create(manifest(f"{RBAC}/v1", "Role", "tenants", rules=[rule]))
    role, group = ({"apiGroup": RBAC, "kind": kind, "name": "tenants"} for kind in ("Role", "Group"))
    someone.create(manifest(f"{RBAC}/v1", "RoleBinding", "tenants", roleRef=role, subjects=[group]))
    yield someone
    someone.close()


@pytest.fixture
def create(example, other, remote):
    def created(name, kubeconfig_secret="edge"):
        (sample,) = example.load("sample.yaml")
        spec = {"namespace": remote.namespace, "intervalSeconds": 1, "kubeconfigSecret": kubeconfig_secret}
        return other.create(sample | {"metadata": {"name": name}, "spec": sample["spec"] | spec})

    return created


@pytest.fixture
def log_in(control_plane, other):
    """Stores the kubeconfig of a new user, and returns that user's requests."""

    def stored():
        user = unique("tenant")
        audit = control_plane.audit(user)
        other.apply(secret("edge", kubeconfig=json.dumps(control_plane.kubeconfig_for(user, ["tenants"]))))
        return audit

    return stored


def message(owner):
    return conditions(owner).get("Ready", {}).get("message", "")


def test_an_app_lives_a_whole_life_in_another_cluster(
    example, control_plane, other, remote, create, log_in, tmp_path
):
    def language():
        return remote.get(SETTINGS)["data"]["LANGUAGE"]

    with example.running():
        # A tenant's kubeconfig runs nothing and reads no file, and its owner can still be deleted.
        trace = tmp_path / "ran"
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(trace)]}
        users = {"exec": {"exec": plugin | {"interactiveMode": "Never"}}, "files": {"tokenFile": __file__}}
        for name, user in users.items():
            config = control_plane.kubeconfig_for("nobody")
            config["users"][0]["user"] = user
            other.create(secret(name, kubeconfig=json.dumps(config)))
            refused = create(name, name)
            assert f"allow_{name}" in eventually(lambda refused=refused: message(other.get(refused)))
            other.delete(refused)
            eventually(lambda refused=refused: other.get(refused) is None)
        assert not trace.exists()

        owner = create("kiosk")
        assert "edge does not exist" in message(await_reason(other, owner, "Waiting"))
        log_in()
        eventually(lambda: "Deployment" in message(other.get(owner)))
        assert other.get(APP) is None and language() == "de"

        make_ready(remote, APP)
        audit = log_in()
        await_reason(other, owner)
        assert eventually(lambda: audit.requests)
        remote.patch(SETTINGS, {"data": {"LANGUAGE": "xx"}})
        eventually(lambda: language() == "de")  # only `revisit` can have found that
        other.patch(owner, {"spec": {"settings": {"LANGUAGE": "fr"}}})
        eventually(lambda: language() == "fr")

        other.delete(secret("edge"))
        other.delete(owner)
        eventually(lambda: "reconcilekit/release" in message(other.get(owner)))
        assert remote.get(APP)
        log_in()
        eventually(lambda: other.get(owner) is None)
    assert remote.list("v1", "ConfigMap") == remote.list("apps/v1", "Deployment") == []
    assert other.get(config_map("kiosk-anchor")) is None


def test_an_orphaning_leaves_the_other_cluster_alone(example, other, remote, create, log_in):
    def orphan(owner):
        other.delete(owner, propagationPolicy="Orphan")

    def apps():
        return {app["metadata"]["name"] for app in remote.list("apps/v1", "Deployment")}

    audit = log_in()
    owners = seen, unseen, cascaded = [create(name) for name in ("seen", "unseen", "cascaded")]
    with example.running():
        eventually(lambda: len(apps()) == 3)
        orphan(seen)
        eventually(lambda: other.get(seen) is None, timeout=120)

    # While the operator is down, the garbage collector finishes, and the owners look alike.
    orphan(unseen)
    other.delete(cascaded, propagationPolicy="Foreground")
    eventually(
        lambda: all(len(other.get(each)["metadata"]["finalizers"]) == 1 for each in (unseen, cascaded))
    )
    audit.reset()
    with example.running():
        eventually(lambda: not any(map(other.get, owners)))
    assert apps() == {"seen", "unseen"}
    assert remote.get(config_map("seen")) and remote.get(config_map("unseen"))
    assert [write.name for write in audit.writes if "seen" in write.name] == []
