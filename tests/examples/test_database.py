import contextlib
import json

import urllib3

from reconcilekit.testing import Fate, Kubelet
from reconcilekit.testing._control_plane import _free_ports
from tests.shops import await_reason, conditions, events, installed
from tests.support import eventually, manifest, unique

EXAMPLE = "database"
SERVER = manifest("apps/v1", "StatefulSet", "orders")


def answers(port, probe):
    with contextlib.suppress(urllib3.exceptions.HTTPError):
        url = f"http://127.0.0.1:{port}{probe['httpGet']['path']}"
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200


def statements(folder, owner):
    """What the stand-in SQL server has run, less the UIDs of pods."""
    done = json.loads((folder / f"database-{owner['metadata']['uid']}.json").read_text())
    return [f"{command} {argument.split()[0]}" for command, argument in done]


def test_an_upgrade_does_exactly_what_its_preview_names(example, plane, other, namespace, tmp_path):
    def by_name(kind):
        return {each["metadata"]["name"]: each for each in other.list("v1", kind)}

    def effects_done():
        return {each["message"] for each in events(other, owner) if each["reason"] == "EffectDone"}

    login, owner = example.load("sample.yaml")
    fields = {"provisioner": "example.invalid/disks", "allowVolumeExpansion": True}
    disks = manifest("storage.k8s.io/v1", "StorageClass", unique("disks"), **fields)
    owner["spec"] |= {"storageClass": disks["metadata"]["name"]}
    with installed(other, [disks]), Kubelet(plane, namespace):
        other.create(login)
        with example.running(PORT=str(*_free_ports(1))):
            owner = await_reason(other, other.create(owner))
            eventually(lambda: len(effects_done()) == 2)
        installation, earlier, pods = statements(tmp_path, owner), effects_done(), by_name("Pod")
        assert installation == [f"RESTORE {owner['spec']['restore']}", "CREATE USER shop"]

        upgrade = {"image": "example.invalid/database:2", "storage": "2Gi", "users": ["shop", "reports"]}
        other.patch(owner, {"spec": upgrade})
        example.audit.reset()
        done = example.preview("-n", namespace, "-o", "json")
        assert done.returncode == 1, done.stdout + done.stderr
        (named,) = json.loads(done.stdout)["owners"]
        assert not any(each.is_write for each in example.audit.requests) and named["incomplete"] is None
        assert statements(tmp_path, owner) == installation

        with example.running(PORT=str(*_free_ports(1))):
            await_reason(other, owner)
            eventually(lambda: effects_done() - earlier == set(named["effects"]))
            evicted = [each.name for each in example.audit.requests if each.subresource == "eviction"]
            assert evicted == named["pods"] == ["orders-1", "orders-0"]
            assert all(
                by_name("Pod")[name]["metadata"]["uid"] != pods[name]["metadata"]["uid"] for name in pods
            )
            claims = [
                each["name"] for each in named["plan"]["actions"] if each["kind"] == "PersistentVolumeClaim"
            ]
            sizes = {
                name: each["status"]["capacity"]["storage"]
                for name, each in by_name("PersistentVolumeClaim").items()
            }
            assert sizes == dict.fromkeys(claims, "2Gi") and len(claims) == 2
            assert statements(tmp_path, owner)[2:] == [
                "DRAIN orders-1",
                "DRAIN orders-0",
                "CREATE USER reports",
            ]
            other.delete(other.patch(owner, {"metadata": {"annotations": {"reconcilekit/release": "true"}}}))
            eventually(lambda: other.get(owner) is None)


def test_two_replicas_carry_a_database_through_a_whole_life(example, plane, other, namespace, tmp_path):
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
        assert statements(tmp_path, owner)[2:] == ["DRAIN orders-1", "DRAIN orders-0", "DRAIN orders-1"]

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
