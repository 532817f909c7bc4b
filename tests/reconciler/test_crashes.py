"""A real process is killed at each write of a reconcile in turn."""

import itertools
import json
import subprocess
import sys

import pytest

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy
from tests.support import Other, config_map, deployment, eventually, manifest, secret

RECONCILE = """
import json, sys
import reconcilekit as rk
kubeconfig, desired, namespace = json.load(sys.stdin)
with rk.Reconciler(rk.Credentials.from_kubeconfig(kubeconfig), manager="operator", cache=False, parallelism=1) as r:
    r.reconcile(desired, name="set", namespace=namespace, prune=True, adopt=True)
"""
KINDS = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("v1", "ServiceAccount"),
    ("apps/v1", "Deployment"),
]
PASSWORD = rk.generated_secret("db", "password")
SERVICE = manifest(
    "v1", "Service", "demo", spec={"clusterIP": "None", "ports": [{"name": "web", "port": 80}]}
)
RECREATING = deployment()
RECREATING["spec"]["strategy"] = {"type": "Recreate"}
FROZEN = {
    value: rk.with_policy(config_map("frozen", a=value) | {"immutable": True}, on_immutable="recreate")
    for value in "12"
}
FIRST = [PASSWORD, SERVICE, deployment(), FROZEN["1"], manifest("v1", "ServiceAccount", "leaves")]
SECOND = [PASSWORD, SERVICE, RECREATING, FROZEN["2"], config_map("adopted", a="1"), secret("new", a="1")]


def state(other):
    """All but what differs from one namespace to the next."""
    found = {}
    for obj in (obj for kind in KINDS for obj in other.list(*kind)):
        metadata = obj.pop("metadata")
        managers = sorted((entry["manager"], entry["operation"]) for entry in metadata["managedFields"])
        kinds = metadata["annotations"].get("applyset.kubernetes.io/contains-group-kinds")
        found[metadata["name"], "spec" in obj and "ports" in obj["spec"]] = (
            None if metadata["name"] == "db" else obj,
            managers,
            kinds,
        )
    return found


def killed_at(proxy, write, desired, namespace):
    """The write still reaches the server. False if the reconcile had fewer writes than that."""
    count = itertools.count(1)
    process = subprocess.Popen([sys.executable, "-c", RECONCILE], stdin=subprocess.PIPE)

    def kill(request):
        if not request.is_write or next(count) != write:
            return None
        process.kill()
        return "lose_reply"

    proxy.fault = kill
    process.communicate(json.dumps([proxy.kubeconfig, desired, namespace]).encode())
    assert process.returncode in (0, -9)
    return process.returncode == -9


@pytest.mark.parametrize("desired", [FIRST, SECOND], ids=["create", "repair, recreate, adopt and prune"])
def test_the_next_run_ends_in_the_same_state_with_the_same_password(plane, direct, audit, user, desired):
    states = []
    with FaultyProxy(plane, user) as proxy:
        for write in itertools.count(1):
            other = Other(plane)
            where = {"name": "set", "namespace": other.new_namespace(), "prune": True, "adopt": True}
            other.namespace = where["namespace"]
            if desired is SECOND:
                direct.reconcile(FIRST, **where)
                other.create(config_map("adopted", a="1", old="x"), manager="operator")
                other.patch(SERVICE, [{"op": "replace", "path": "/spec/ports/0/port", "value": 81}])

            audit.reset()
            was_killed = killed_at(proxy, write, desired, other.namespace)
            eventually(
                lambda sent=write - (not was_killed): sum(bool(r.status) for r in audit.writes) == sent
            )
            password = other.get(PASSWORD)
            direct.reconcile(desired, **where)

            assert password in (None, other.get(PASSWORD))
            assert not direct.plan(desired, **where)
            states.append(state(other))
            direct.delete(name="set", namespace=other.namespace)
            assert state(other) == {}
            other.close()
            if not was_killed:
                break
    assert len(states) > len(desired)
    assert all(each == states[-1] for each in states)


def test_what_a_crash_left_is_pruned_although_its_kind_is_never_desired_again(
    plane, direct, user, other, namespace
):
    with FaultyProxy(plane, user) as proxy:
        assert killed_at(proxy, 2, [secret(a="1")], namespace)
        eventually(lambda: other.get(secret()))
    direct.reconcile([config_map()], name="set", prune=True)
    assert other.get(secret()) is None
