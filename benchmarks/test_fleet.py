"""What a fleet of owners costs, with each operator in a process of its own.

CPU is the process's own, on all its threads, without the interpreter's start and the imports. Requests are counted
in the audit log. A step lasts until every owner shows its result and the operator has been silent for a second.
No kubelet runs, so no workload becomes ready.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from benchmarks.operators import workload
from reconcilekit.testing import ControlPlane
from reconcilekit.testing._programs import find_binary
from tests.shops import install_kind
from tests.support import Other, config_map, eventually, manifest, unique

HEADING = "Operators"
OWNERS, ROUNDS = 200, 3


class Fleet:
    """Owners in a new namespace, and the user that their operator runs as."""

    def __init__(self, plane, other, folder, count, kind=None):
        other.namespace, user = other.new_namespace(), unique("operator")
        self.other, self.kind, self.audit = other, kind or install_kind(other), plane.audit(user)
        self.names = [f"owner-{number}" for number in range(count)]
        self.kubeconfig = folder / user
        self.kubeconfig.write_text(json.dumps(plane.kubeconfig_for(user)))

    @contextlib.contextmanager
    def operator(self, library, children):
        """Yields a function that says what the process has used since its imports."""
        command = [sys.executable, "-m", "benchmarks.operators", library, children, *self.kind]
        with subprocess.Popen(
            [*command, self.other.namespace],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"KUBECONFIG": str(self.kubeconfig)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        ) as process:

            def ask():
                process.stdin.write(b"\n")
                return json.loads(process.stdout.readline())

            imports = ask()
            yield (
                lambda: (
                    {name: value - imports[name] for name, value in ask().items()}
                    | {"imported": imports["peak"]}
                )
            )

    def owner(self, name):
        return manifest(*self.kind, name, spec={"colour": "blue"})

    def warm_up(self):
        """One more owner, so that discovery, connections and watches are not charged to the others."""
        self.other.create(self.owner("first"))
        self._await_reports()

    def create(self):
        self._each(lambda name: self.other.create(self.owner(name)))
        self._await_reports()

    def grow_to(self, count):
        old, self.names = self.names, [f"owner-{number}" for number in range(len(self.names), count)]
        self.create()
        self.names = old + self.names

    def change(self):
        self._each(lambda name: self.other.patch(self.owner(name), {"spec": {"colour": "green"}}))
        self._await_reports()
        assert self._colours() == {"green"}

    def tamper(self):
        self._each(lambda name: self.other.patch(config_map(name), {"data": {"colour": "red"}}))
        self._await(lambda: self._colours() == {"green"})

    def await_visits(self, used):
        self._await(lambda: used()["calls"] > len(self.names))

    def cost(self, step, cpu):
        """The CPU seconds and the requests of a step, for each owner."""
        self.audit.reset()
        before = cpu()
        step()
        seconds = cpu() - before
        requests = [each for each in self.audit.requests if each.verb != "watch"]  # the clock renews those
        print(step.__name__, dict(Counter(f"{each.verb} {each.resource}" for each in requests)))
        return seconds / len(self.names), len(requests) / len(self.names)

    def count(self, api_version, kind):
        return len(self.other.list(api_version, kind, labelSelector="app,app!=first"))

    def _colours(self):
        maps = self.other.list("v1", "ConfigMap", labelSelector="app,app!=first")
        return {each["data"]["colour"] for each in maps}

    def _each(self, act):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(act, self.names))

    def _await_reports(self):
        def is_reported(owner):
            return owner.get("status", {}).get("observedGeneration") == owner["metadata"]["generation"]

        self._await(lambda: all(map(is_reported, self.other.list(*self.kind))))

    def _await(self, check):
        def is_over():
            count = len(self.audit.requests)
            time.sleep(1)
            return len(self.audit.requests) == count and check()

        eventually(is_over, 60 + len(self.names) / 10)


class Deployments(Fleet):
    def owner(self, name):
        return workload("Deployment", name)

    @contextlib.contextmanager
    def controller(self):
        """kube-controller-manager with its Deployment controller alone, and no limit on its rate."""
        flags = ["--controllers=deployment", "--secure-port=0", "--leader-elect=false", "--kube-api-qps=-1"]
        command = [find_binary("kube-controller-manager", None), f"--kubeconfig={self.kubeconfig}", *flags]
        with psutil.Popen(command, env={}, stderr=subprocess.DEVNULL) as process:
            try:
                yield lambda: sum(process.cpu_times()[:2])
            finally:
                process.kill()


@contextlib.contextmanager
def new_cluster(folder):
    with ControlPlane() as plane, contextlib.closing(Other(plane)) as other:
        yield plane, other, folder


@pytest.fixture
def cluster(tmp_path):
    with new_cluster(tmp_path) as started:
        yield started


def life(fleet, library, *, mends):
    """Create, change, perhaps mend, and restart."""
    costs = {}
    with fleet.operator(library, "application") as used:
        fleet.warm_up()
        for step in [fleet.create, fleet.change, *([fleet.tamper] if mends else [])]:
            cost = fleet.cost(step, lambda: used()["cpu"])
            costs[step.__name__, "cpu"], costs[step.__name__, "requests"] = cost
    kinds = [("v1", "ServiceAccount"), ("v1", "Service"), ("apps/v1", "Deployment")]
    assert {fleet.count(*kind) for kind in kinds} == {len(fleet.names)}
    fleet.audit.reset()
    with fleet.operator(library, "application") as used:
        fleet.await_visits(used)
        costs["restart", "cpu"] = used()["cpu"] / len(fleet.names)
    assert library == "kopf" or fleet.audit.writes == []
    return costs


def test_a_fleet_beside_kopf(cluster, compare, size):
    ours, theirs = costs = defaultdict(list), defaultdict(list)
    libraries = list(zip(("reconcilekit", "kopf"), costs, strict=True))
    for number in range(size(ROUNDS)):  # they take turns, so that a busy machine slows them alike
        for library, by_step in reversed(libraries) if number % 2 else libraries:
            mends = library == "reconcilekit" and number == 0  # only its requests are published
            for step, cost in life(Fleet(*cluster, size(OWNERS)), library, mends=mends).items():
                by_step[step].append(cost)

    def medians(*step):
        return statistics.median(ours[step]), statistics.median(theirs[step])

    for step, work, most, requests in [
        ("create", "Create an owner's four children", 0.8, 7),
        ("change", "Change one field of an owner", 0.55, 4),
    ]:
        compare(work, "lean kopf", *medians(step, "cpu"), at_most=most, is_headline=True)
        sent = medians(step, "requests")
        compare(f"{work}, in requests", "lean kopf", *sent, limit=requests, unit="requests", is_headline=True)
    [sent] = ours["tamper", "requests"]
    compare(
        "Mend a child that was edited, in requests",
        "kopf does not mend",
        sent,
        None,
        limit=4,
        unit="requests",
    )
    compare("Restart, for each owner", "lean kopf", *medians("restart", "cpu"), at_most=0.3, is_headline=True)


def test_a_replica_set_beside_the_deployment_controller(cluster, compare, size):
    def cost_of(fleet, cpu):
        fleet.warm_up()
        cost, _ = fleet.cost(fleet.create, cpu)
        assert fleet.count("apps/v1", "ReplicaSet") == size(OWNERS)
        return cost

    ours, theirs = [], []
    for _ in range(size(ROUNDS)):
        fleet = Deployments(*cluster, size(OWNERS), ("apps/v1", "Deployment"))
        with fleet.controller() as cpu:
            theirs.append(cost_of(fleet, cpu))
        fleet = Fleet(*cluster, size(OWNERS))
        with fleet.operator("reconcilekit", "replica_set") as used:
            ours.append(cost_of(fleet, lambda: used()["cpu"]))
    seconds = map(statistics.median, (ours, theirs))
    compare(
        "Create one ReplicaSet", "Kubernetes' own controller, in Go", *seconds, at_most=1.6, is_headline=True
    )
