"""Reconciling on a real API server, beside the official client, lightkube and kubectl."""

import compileall
import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import lightkube
import pytest
import yaml
from kubernetes import config, dynamic
from lightkube.codecs import from_dict
from lightkube.generic_resource import load_in_cluster_generic_resources

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from reconcilekit.testing._programs import DEFAULT_VERSION, find_binary
from tests.generated import applications
from tests.support import Other, eventually

HEADING = "Sets of objects"


@pytest.fixture(scope="module", autouse=True)
def compiled():
    """As pip leaves an installed package, also where Python is told to write no bytecode."""
    compileall.compile_dir(Path(rk.__file__).parent, quiet=1)


def kubectl(plane, *arguments):
    program = find_binary("kubectl", DEFAULT_VERSION)
    flags = ["--kubeconfig", plane.kubeconfig, "--cache-dir", plane.kubeconfig.parent / "cache"]
    return subprocess.run([program, *flags, *arguments], check=True, capture_output=True, text=True).stdout


def ours(plane, *arguments):
    command = [
        sys.executable,
        "-m",
        "reconcilekit",
        *arguments,
        "--kubeconfig",
        plane.kubeconfig,
        "--name",
        "bench",
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_settled_reconcile(race, compare, manifests, tmp_path):
    sort, desired = manifests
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
        }
        audit = plane.audit("admin")
        for peer in peers.values():
            audit.reset()
            peer()
            assert len(audit.writes) == len(desired)
        reconciler.reconcile(desired, name="bench")

        def settled():
            assert not reconciler.reconcile(desired, name="bench").outcomes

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
            {"ours": settled, "restarted": restarted, **peers},
            rounds=3,
            repeats={"ours": 100},
            before=take_back_what_the_peers_took,
            clock=time.process_time,
        )
        take_back_what_the_peers_took("ours")
        audit.reset()
        settled()
        assert [request for request in audit.requests if request.verb != "watch"] == []

    work = f"Reconcile {len(desired)} {sort} objects that are settled"
    for peer in peers:
        beside, theirs = f"applying them with {peer}", seconds[peer]
        compare(
            f"{work}, with the same input again", beside, seconds["ours"], theirs, is_headline=sort == "real"
        )
        compare(f"{work}, after a restart", beside, seconds["restarted"], theirs, is_headline=sort == "real")


def test_the_commands(race, compare, size, tmp_path):
    """Each round applies to a new namespace, and then plans what is settled there. The times are by the clock."""
    desired, folder, namespaces = applications(size(22)), tmp_path / "manifests", {}
    folder.mkdir()
    for number, obj in enumerate(desired):
        (folder / f"{number:03}.yaml").write_text(yaml.safe_dump(obj))
    with ControlPlane() as plane, contextlib.closing(Other(plane)) as other:
        kubectl(plane, "api-resources")  # kubectl keeps discovery on disk, so its users find it warm

        def new_namespace(name):
            namespaces[name] = other.new_namespace()

        def ways(our_verb, their_verb):
            return {
                "ours": lambda: ours(plane, our_verb, "-n", namespaces["ours"], "-f", folder),
                "kubectl": lambda: kubectl(
                    plane, their_verb, "--server-side", "-n", namespaces["kubectl"], "-f", folder
                ),
            }

        applying = race(ways("apply", "apply"), rounds=3, before=new_namespace)
        for other.namespace in namespaces.values():
            assert all(other.get(obj) for obj in desired)
        # Either one raises unless it exits 0, for "no difference".
        planning = race(ways("plan", "diff"), rounds=3)
    objects = f"{len(desired)} small objects"
    compare(f"`reconcilekit apply` of {objects} that are new", "`kubectl apply`", *applying.values())
    compare(f"`reconcilekit plan` of {objects} that are settled", "`kubectl diff`", *planning.values())
