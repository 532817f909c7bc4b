"""Reconciling on a real API server, beside lightkube and kubectl."""

import compileall
import json
import subprocess
import sys
import time
from pathlib import Path

import lightkube
import pytest
from lightkube.codecs import from_dict
from lightkube.generic_resource import load_in_cluster_generic_resources

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from reconcilekit.testing._programs import DEFAULT_VERSION, find_binary
from tests.support import eventually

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


def test_a_settled_reconcile(race, compare, manifests):
    sort, desired = manifests
    with ControlPlane() as plane, rk.Reconciler(plane.credentials, manager="bench") as reconciler:
        reconciler.reconcile(desired, name="bench")
        light = lightkube.Client(lightkube.KubeConfig.from_file(plane.kubeconfig), field_manager="lightkube")
        load_in_cluster_generic_resources(light)
        models = [from_dict(json.loads(json.dumps(obj))) for obj in desired]

        def applied():
            for model in models:
                light.apply(model, force=True)

        audit = plane.audit("admin")
        applied()
        assert len(audit.writes) == len(desired)
        reconciler.reconcile(desired, name="bench")

        def settled():
            assert not reconciler.reconcile(desired, name="bench").outcomes

        def restarted():
            with rk.Reconciler(plane.credentials, manager="bench") as new:
                assert not new.reconcile(desired, name="bench").outcomes

        def take_back_what_the_peer_took(name):
            if name in ("ours", "restarted"):
                eventually(is_settled_by_the_cache, 120)

        def is_settled_by_the_cache():
            with rk.Reconciler(plane.credentials, manager="bench", cache=False) as direct:
                direct.reconcile(desired, name="bench")
            audit.reset()
            reconciler.reconcile(desired, name="bench")
            return all(request.verb == "watch" for request in audit.requests)

        seconds = race(
            {"ours": settled, "restarted": restarted, "lightkube": applied},
            rounds=3,
            repeats={"ours": 100},
            before=take_back_what_the_peer_took,
            clock=time.process_time,
        )
        take_back_what_the_peer_took("ours")
        audit.reset()
        settled()
        assert [request for request in audit.requests if request.verb != "watch"] == []

    for way, when in [("ours", "with the same input again"), ("restarted", "after a restart")]:
        work = f"Reconcile {len(desired)} {sort} objects that are settled, {when}"
        compare(
            work,
            "applying them with lightkube",
            seconds[way],
            seconds["lightkube"],
            is_headline=sort == "real",
        )
