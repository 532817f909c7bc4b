import contextlib

import urllib3

from reconcilekit.testing import Fate, Kubelet
from reconcilekit.testing._control_plane import _free_ports
from tests.shops import await_reason, conditions, events
from tests.support import eventually, manifest

EXAMPLE = "database"
SERVER = manifest("apps/v1", "StatefulSet", "orders")


def answers(port, probe):
    with contextlib.suppress(urllib3.exceptions.HTTPError):
        url = f"http://127.0.0.1:{port}{probe['httpGet']['path']}"
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200


def test_two_replicas_carry_a_database_through_a_whole_life(example, plane, other, namespace):
    def pods(selector):
        return {pod["metadata"]["uid"]: pod for pod in other.list("v1", "Pod", labelSelector=selector)}

    def fate(pod):
        return Fate.running() if "database" in pod["metadata"]["labels"] else Fate.pending()

    def await_replicas(count):
        eventually(lambda: await_reason(other, owner)["status"]["readyReplicas"] == count)

    def replica(port):
        process = replicas.enter_context(example.running(PORT=str(port)))
        eventually(
            lambda: all(answers(port, container[each]) for each in ("livenessProbe", "readinessProbe"))
        )
        return process

    login, owner = example.load("sample.yaml")
    (deployment,) = example.load("deployment.yaml")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    query = {"dryRun": "All", "fieldValidation": "Strict"}
    assert other.send("POST", other.path(deployment, named=False), deployment, **query)[0] == 201
    assert container["command"] == ["python", example.script.name] and deployment["spec"]["replicas"] == 2

    with Kubelet(plane, namespace, fate) as kubelet, contextlib.ExitStack() as replicas:
        ports = _free_ports(2)
        leader = replica(ports[0])
        owner = other.create(owner)
        assert "orders-login" in conditions(await_reason(other, owner, "Waiting"))["Ready"]["message"]
        assert other.get(SERVER) is None

        # One that never had a server goes without a backup.
        unborn = other.create(owner | {"metadata": {"name": "unborn"}})
        other.delete(await_reason(other, unborn, "Waiting"))
        eventually(lambda: other.get(unborn) is None)

        other.create(login)
        replica(ports[1])
        await_replicas(2)

        before = pods("database")
        other.patch(login, {"stringData": {"PASSWORD": "a-second-password"}})
        eventually(lambda: before.keys().isdisjoint(pods("database")))
        await_replicas(2)

        before = pods("database")
        leader.terminate()
        assert leader.wait(60) == 0
        other.patch(owner, {"spec": {"replicas": 1}})
        await_replicas(1)
        assert pods("database").keys() < before.keys()

        other.delete(owner)
        (backup,) = eventually(lambda: pods("job-name")).values()
        assert backup["spec"]["containers"][0]["args"][-1] == f"--to={owner['spec']['backupTo']}"
        shown = f"{await_reason(other, owner, 'Deleting')}{events(other, owner)}{other.get(SERVER)}"
        assert "deletionTimestamp" not in other.get(SERVER)["metadata"]
        kubelet.move(backup["metadata"]["name"], Fate.exit(0))
        eventually(lambda: other.get(owner) is None)

    assert other.get(SERVER) is None and other.list("batch/v1", "Job") == other.list("v1", "Service") == []
    # A generated value stays with the claims.
    assert [each["metadata"]["name"] for each in other.list("v1", "Secret")] == [
        "orders-checksum",
        "orders-login",
    ]
    assert len(other.list("v1", "PersistentVolumeClaim")) == 2
    for password in ("a-second-password", other.get(login)["data"]["PASSWORD"]):
        assert password not in shown + example.log()
