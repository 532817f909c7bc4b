import json
import os
import subprocess
import sys

import pytest

import reconcilekit as rk
from tests.shops import await_reason, conditions, install_kind, installed
from tests.support import config_map, crd, deployment, eventually, manifest, unique

PREAMBLE = """
import reconcilekit as rk

def children(owner):
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": {"colour": "red"}}]
"""
CONTROLLER = 'controller = rk.Controller(rk.Reconciler(manager="operator"), *KIND, children)\n'
EAGER = {
    "run": CONTROLLER + "controller.run()\nrk.run(controller, lease='x')\nwith controller: pass",
    "closed": """
with rk.Reconciler(rk.Credentials.in_cluster(), manager="operator") as reconciler:
    raise SystemExit(rk.run(rk.Controller(reconciler, *KIND, children)))
""",
    "async": """
import asyncio
from reconcilekit import aio

async def later(owner):
    return children(owner)

async def main():
    async with aio.Reconciler(manager="operator") as reconciler:
        await aio.Controller(reconciler, *KIND, later).run()

asyncio.run(main())
""",
    "kopf": """
import kopf, reconcilekit.kopf
reconcilekit.kopf.children(*KIND, manager="operator")(children)
kopf.run()
""",
}


@pytest.fixture
def preview(kubeconfig, tmp_path, other, namespace, audit):
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))

    def run(code, *flags, name="demo", target="operator.py"):
        file = tmp_path / "src" / (target if target.endswith(".py") else f"{target}.py")
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"NAME, KIND = {name!r}, {install_kind(other)!r}\n{PREAMBLE}{code}")
        where = ["--kubeconfig", tmp_path / "kubeconfig", "-n", namespace]
        audit.reset()
        done = subprocess.run(
            [sys.executable, "-P", "-m", "reconcilekit", "preview", target, *where, *flags],
            cwd=file.parent,
            env=os.environ | {"KUBECONFIG": str(tmp_path / "none")},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert [request for request in audit.requests if request.is_write] == []
        return done

    return run


@pytest.mark.parametrize("code", EAGER.values(), ids=EAGER)
def test_an_operator_that_starts_on_import_is_only_previewed(preview, new_owner, plane, code):
    new_owner()
    done = preview(code)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith(f"1 of 1 owner would change, on {plane.url}.")


def test_it_exits_as_plan_does_or_as_a_gate(preview, start, new_owner, other):
    controller = start(lambda _: [config_map(colour="red")])
    await_reason(other, new_owner())
    controller.stop()
    assert preview(CONTROLLER, target="as_module").returncode == 0
    assert preview(CONTROLLER, "--fail-on", "rolls", name="renamed").returncode == 0
    done = preview(CONTROLLER + "print('noise')", "--fail-on", "rolls,deletes", "-o", "json", name="renamed")
    assert done.returncode == 1 and [each["name"] for each in json.loads(done.stdout)["deletes"]] == ["demo"]
    assert preview(CONTROLLER, "--fail-on", "rolls", name=None).returncode == 2


def test_pods_that_would_be_left_outdated_fail_the_gate_on_rolls(preview, direct, new_owner):
    old, new = (deployment(image=image) | {"kind": "StatefulSet"} for image in ("db:1", "db:2"))
    old["spec"]["updateStrategy"] = new["spec"]["updateStrategy"] = {"type": "OnDelete"}
    direct.reconcile([old], owner=new_owner(), prune=True)
    done = preview(f"children = lambda _: [{new}]\n{CONTROLLER}", "--fail-on", "rolls")
    assert done.returncode == 1 and "1 workload would be left with outdated pods" in done.stdout
    assert "No workload would restart" not in done.stdout


def test_the_gates_see_an_effect_and_a_service_that_would_lose_its_pods(preview, start, new_owner, other):
    def desk(app):
        return manifest("v1", "Service", "desk", spec={"selector": {"app": app}, "ports": [{"port": 80}]})

    controller = start(lambda _: [desk("old")])
    await_reason(other, new_owner())
    controller.stop()
    other.apply(manifest("v1", "ServiceAccount", "default"))
    pod = manifest(
        "v1", "Pod", "clerk", spec={"containers": [{"name": "main", "image": "example.invalid/app"}]}
    )
    other.create(pod | {"metadata": {"name": "clerk", "labels": {"app": "old"}}})
    done = preview(f"children = lambda _: [{desk('new')}]\n{CONTROLLER}", "--fail-on", "rolls")
    assert done.returncode == 1 and "1 Service would select none of the pods" in done.stdout
    seeding = f"children = lambda _: [{desk('old')}, rk.Effect('seed', lambda: 1 / 0)]\n{CONTROLLER}"
    assert [preview(seeding, "--fail-on", gate).returncode for gate in ("effects", "rolls,deletes")] == [1, 0]


def test_an_owner_of_two_controllers_counts_once_and_our_flags_are_not_the_operators(preview, new_owner):
    new_owner()
    parses = "import argparse\nargparse.ArgumentParser().parse_args()\n"
    done = preview(parses + CONTROLLER + CONTROLLER.replace('"operator"', '"second"'))
    assert done.stdout.startswith("1 of 1 owner would change")


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("", "makes no Controller"),
        (CONTROLLER.replace("children", "children, namespace='other'"), "serves only other"),
        (
            "try: rk.Reconciler(manager='x').reconcile(children(None), name='x')\nexcept Exception: pass\n"
            + CONTROLLER,
            "on import or from a thread",
        ),
        ("rk.Reconciler(manager='x').reconcile(children(None), name='x')", "a preview writes nothing"),
    ],
)
def test_a_module_that_cannot_be_previewed_gets_an_error(preview, code, complaint):
    done = preview(code)
    assert done.returncode == 2 and complaint in done.stderr and "Traceback" not in done.stderr


OWN_CLIENTS = """
import asyncio, contextlib, lightkube
from kubernetes import client, config, stream
from lightkube.resources.core_v1 import ConfigMap

async def with_aiohttp(namespace):
    import aiohttp
    async with aiohttp.ClientSession() as session:
        await session.delete(f"{api.configuration.host}/api/v1/namespaces/{namespace}/configmaps/legacy")

api = config.new_client_from_config("../kubeconfig")
light = lightkube.Client(lightkube.KubeConfig.from_file("../kubeconfig"))

def children(owner):
    name, namespace = owner["metadata"]["name"], owner["metadata"]["namespace"]
    core = client.CoreV1Api(config.new_client_from_config("../kubeconfig"))
    if name == "reads":
        core.read_namespaced_config_map("legacy", namespace)
        core.patch_namespaced_config_map("legacy", namespace, {"data": {"a": "b"}}, dry_run="All")
    with contextlib.suppress(Exception):
        if name == "official":
            core.delete_namespaced_config_map("legacy", namespace)
        if name == "exec":
            stream.stream(core.connect_get_namespaced_pod_exec, "db", namespace, command=["true"], stdout=True)
        if name == "lightkube":
            light.delete(ConfigMap, "legacy", namespace=namespace)
        if name == "aiohttp":
            asyncio.run(with_aiohttp(namespace))
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}]
"""


def test_the_writes_of_clients_that_the_function_builds_are_refused(preview, new_owner, other):
    other.create(config_map("legacy"))
    writers = ["aiohttp", "exec", "lightkube", "official"]
    for name in [*writers, "reads"]:
        new_owner(name)
    done = preview(OWN_CLIENTS + CONTROLLER, "-o", "json")
    errors = {each["name"]: each["error"] for each in json.loads(done.stdout)["owners"]}
    assert errors.pop("reads") is None and done.returncode == 2
    assert [name for name, error in errors.items() if "a preview writes nothing" in str(error)] == writers


def test_the_gate_fails_behind_a_new_wait_and_not_behind_an_old_one(preview, start, new_owner, other):
    def running(_):
        raise rk.Wait("no licence")

    controller = start(running)
    await_reason(other, new_owner(), "Waiting")
    controller.stop()
    release = "first = children\ndef children(owner):\n    yield from first(owner)\n    raise rk.Wait({!r})\n"
    assert preview(release.format("no licence") + CONTROLLER, "--fail-on", "rolls").returncode == 0
    done = preview(release.format("no backup") + CONTROLLER, "--fail-on", "rolls")
    assert done.returncode == 1 and "a new Wait cannot be known: no backup" in done.stdout
    assert "No workload would restart" not in done.stdout


def test_a_namespace_that_does_not_exist_is_an_error_and_an_empty_one_is_not(preview):
    assert preview(CONTROLLER).returncode == 0
    done = preview(CONTROLLER, "-n", "misspelt")
    assert done.returncode == 2 and "the namespace misspelt does not exist" in done.stderr


def test_a_cluster_scoped_owner_previewed_away_from_its_record_fails_the_gate(preview, other, reconciler):
    kind = (f"{unique('regions')}.example.com/v1", "Region")
    operator = CONTROLLER.replace("*KIND", f"*{kind}")
    definition = crd("Region", kind[0].partition("/")[0], scope="Cluster")
    with installed(other, [definition]):
        eventually(lambda: conditions(other.get(definition)).get("Established", {}).get("status") == "True")
        owner = other.create(manifest(*kind, "north"))
        with rk.Controller(reconciler, *kind, lambda _: [config_map()]):
            await_reason(other, owner)
        assert preview(operator, "--fail-on", "deletes").returncode == 0
        done = preview(operator, "--fail-on", "deletes", "-n", "default")
    assert done.returncode == 1 and "no record in the namespace default" in done.stdout
