"""Reconciling on a real API server, beside the official client, lightkube and kubectl."""

import compileall
import hashlib
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import lightkube
import orjson
import pytest
import yaml
from kubernetes import config, dynamic
from lightkube.codecs import from_dict
from lightkube.generic_resource import load_in_cluster_generic_resources

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from reconcilekit.testing._programs import DEFAULT_VERSION, find_binary
from tests.generated import corpus_or_generated
from tests.support import Other, eventually

pytestmark = pytest.mark.on_manifests
FOUNDATIONS = ("Namespace", "CustomResourceDefinition")


@pytest.fixture(scope="module", autouse=True)
def compiled():
    """As pip leaves an installed package, also where Python is told to write no bytecode."""
    compileall.compile_dir(Path(rk.__file__).parent, quiet=1)


@pytest.fixture(scope="module")
def desired(request):
    return corpus_or_generated(request.config, 22)


@pytest.fixture(scope="module")
def folder(request, desired, tmp_path_factory):
    if corpus := request.config.getoption("--corpus"):
        return corpus
    made = tmp_path_factory.mktemp("manifests")
    for number, obj in enumerate(desired):
        (made / f"{number:03}.yaml").write_text(yaml.safe_dump(obj))
    return made


def cpu_seconds():
    """Of this process and the commands that it has run. The API server's work is left out, which favours the peers."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + ended.ru_utime + ended.ru_stime


def kubectl(plane, *arguments):
    program = find_binary("kubectl", DEFAULT_VERSION)
    flags = ["--kubeconfig", plane.kubeconfig, "--cache-dir", plane.kubeconfig.parent / "cache"]
    return subprocess.run([program, *flags, *arguments], check=True, capture_output=True, text=True).stdout


def ours(plane, verb, folder):
    command = [
        sys.executable,
        "-m",
        "reconcilekit",
        verb,
        "--kubeconfig",
        plane.kubeconfig,
        "--name",
        "bench",
    ]
    return subprocess.run([*command, "-R", "-f", folder], check=True, capture_output=True, text=True).stdout


def kubectl_first_apply(desired, into):
    """kubectl cannot apply a CRD with its instances, so such projects advise: apply, wait, apply."""
    first = [obj for obj in desired if obj["kind"] in FOUNDATIONS]
    for name, objects in (("first", first), ("rest", [obj for obj in desired if obj not in first])):
        (into / f"{name}.yaml").write_text(yaml.dump_all(objects, Dumper=yaml.CSafeDumper))

    def run(plane):
        if first:
            kubectl(plane, "apply", "--server-side", "-f", into / "first.yaml")
            kubectl(plane, "wait", "--for=condition=Established", "--all", "crd")
        kubectl(plane, "apply", "--server-side", "-f", into / "rest.yaml")

    return run


def test_a_settled_reconcile(race, compare, desired, folder, tmp_path):
    with ControlPlane() as plane, rk.Reconciler(plane.credentials, manager="bench") as reconciler:
        reconciler.reconcile(desired, name="bench")
        official = dynamic.DynamicClient(
            config.new_client_from_config(str(plane.kubeconfig)), str(tmp_path / "cache")
        )
        resources = [
            official.resources.get(api_version=obj["apiVersion"], kind=obj["kind"]) for obj in desired
        ]
        light = lightkube.Client(lightkube.KubeConfig.from_file(plane.kubeconfig), field_manager="lightkube")
        load_in_cluster_generic_resources(light)
        models = [from_dict(json.loads(json.dumps(obj))) for obj in desired]

        def with_official():
            for served, obj in zip(resources, desired, strict=True):
                namespace = obj["metadata"].get("namespace", "default")
                official.server_side_apply(
                    served, obj, namespace=namespace, field_manager="official", force_conflicts=True
                )

        peers = {
            "the official client": with_official,
            "lightkube": lambda: [light.apply(model, force=True) for model in models],
            "kubectl": lambda: kubectl(
                plane, "apply", "--server-side", "--force-conflicts", "-R", "-f", folder
            ),
        }
        audit = plane.audit("admin")
        for peer in peers.values():
            audit.reset()
            peer()
            assert len(audit.writes) == len(desired)
        reconciler.reconcile(desired, name="bench")

        def settled():
            assert not reconciler.reconcile(desired, name="bench").outcomes

        def floor():
            hashlib.sha256(orjson.dumps(desired)).digest()

        def restarted():
            with rk.Reconciler(plane.credentials, manager="bench") as new:
                assert not new.reconcile(desired, name="bench").outcomes

        def take_back_what_the_peers_took(name):
            if name in ("ours", "restarted"):
                eventually(is_settled_by_the_cache, 120)

        def is_settled_by_the_cache():
            with rk.Reconciler(plane.credentials, manager="bench", cache=False) as direct:
                direct.reconcile(desired, name="bench")
            audit.reset()
            reconciler.reconcile(desired, name="bench")
            return all(request.verb == "watch" for request in audit.requests)

        seconds = race(
            {"ours": settled, "floor": floor, "restarted": restarted, **peers},
            rounds=3,
            repeats={"ours": 100, "floor": 100},
            before=take_back_what_the_peers_took,
            clock=cpu_seconds,
        )
        take_back_what_the_peers_took("ours")
        audit.reset()
        for _ in range(1000):
            settled()
        assert [request for request in audit.requests if request.verb != "watch"] == []

    repeated = "Settled, same input again"
    for peer in peers:
        compare(repeated, f"applying with {peer}", seconds["ours"], seconds[peer], at_least=100)
    compare(repeated, "orjson and SHA-256", seconds["ours"], seconds["floor"], at_most=3)
    compare(
        "Settled, first pass after a restart",
        "applying with lightkube",
        seconds["restarted"],
        seconds["lightkube"],
    )


def test_the_first_apply(race, compare, desired, folder, tmp_path):
    planes, with_kubectl = [], kubectl_first_apply(desired, tmp_path)

    def check_and_stop():
        for plane in planes:
            other = Other(plane)
            assert all(other.get(obj) for obj in desired)
            other.close()
            plane.stop()
        planes.clear()

    def new_cluster(_):
        check_and_stop()
        planes.append(ControlPlane().start())
        time.sleep(2)  # for the server's own start-up work
        kubectl(planes[0], "api-resources")  # kubectl keeps discovery on disk, so its users find it warm

    ways = {"ours": lambda: ours(planes[0], "apply", folder), "kubectl": lambda: with_kubectl(planes[0])}
    seconds = race(ways, rounds=3, before=new_cluster)
    check_and_stop()
    compare(
        "First apply, whole process",
        "kubectl apply --server-side",
        seconds["ours"],
        seconds["kubectl"],
        at_least=1.5,
    )


def test_planning_what_is_settled(race, compare, desired, folder, tmp_path):
    with ControlPlane() as our_cluster, ControlPlane() as their_cluster:
        ours(our_cluster, "apply", folder)
        kubectl_first_apply(desired, tmp_path)(their_cluster)
        # Either one raises unless it exits 0, for "no difference".
        ways = {
            "ours": lambda: ours(our_cluster, "plan", folder),
            "kubectl": lambda: kubectl(their_cluster, "diff", "--server-side", "-R", "-f", folder),
        }
        assert [way() for way in ways.values()] == ["", ""]
        seconds = race(ways, rounds=3)
    compare(
        "Plan what is settled, whole process",
        "kubectl diff --server-side",
        seconds["ours"],
        seconds["kubectl"],
        at_least=2,
    )
