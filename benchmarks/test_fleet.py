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

OWNERS, ROUNDS = 200, 3
MIB = 2**20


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


@pytest.fixture
def cluster(tmp_path):
    with ControlPlane() as plane, contextlib.closing(Other(plane)) as other:
        yield plane, other, tmp_path


def life(fleet, library):
    """Create, change, mend and restart."""
    costs = {}
    with fleet.operator(library, "application") as used:
        fleet.warm_up()
        for step in [fleet.create, fleet.change, *([fleet.tamper] if library == "reconcilekit" else [])]:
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


def test_a_fleet_beside_kopf(cluster, compare):
    lives = defaultdict(list)
    for number in range(ROUNDS):  # they take turns, so that a busy machine slows them alike
        for library in ["reconcilekit", "kopf"][:: -1 if number % 2 else 1]:
            lives[library].append(life(Fleet(*cluster, OWNERS), library))
    ours, theirs = (
        {key: statistics.median(each[key] for each in lives[library]) for key in lives[library][0]}
        for library in ("reconcilekit", "kopf")
    )
    for step, work, most in [("create", "create", 7), ("change", "change", 4), ("tamper", "mend", 4)]:
        sent = theirs.get((step, "requests"))
        limit = f"the limit; lean kopf {f'sends {sent:.3g}' if sent else 'never mends'}"
        compare(
            f"A fleet: requests to {work}", limit, ours[step, "requests"], most, at_most=1, unit="requests"
        )
    for step, most in [("create", 1), ("change", 0.75), ("restart", 0.5)]:
        seconds = ours[step, "cpu"], theirs[step, "cpu"]
        compare(f"A fleet: CPU to {step}", "lean kopf", *seconds, at_most=most, is_peer=True)


def test_a_replica_set_beside_the_deployment_controller(cluster, compare):
    def cost_of(fleet, cpu):
        fleet.warm_up()
        cost, _ = fleet.cost(fleet.create, cpu)
        assert fleet.count("apps/v1", "ReplicaSet") == OWNERS
        return cost

    ours, theirs = [], []
    for _ in range(ROUNDS):
        fleet = Deployments(*cluster, OWNERS, ("apps/v1", "Deployment"))
        with fleet.controller() as cpu:
            theirs.append(cost_of(fleet, cpu))
        fleet = Fleet(*cluster, OWNERS)
        with fleet.operator("reconcilekit", "replica_set") as used:
            ours.append(cost_of(fleet, lambda: used()["cpu"]))
    seconds = map(statistics.median, (ours, theirs))
    work = "A fleet: CPU to create a ReplicaSet"
    compare(work, "the Deployment controller", *seconds, at_most=2, is_peer=True)


def at_scale(fleet):
    count = len(fleet.names)
    with fleet.operator("reconcilekit", "application") as used:
        fleet.warm_up()
        create, _ = fleet.cost(fleet.create, lambda: used()["cpu"])
        first = used()
    assert fleet.count("v1", "ServiceAccount") == count
    with fleet.operator("reconcilekit", "application") as used:
        fleet.await_visits(used)
        second = used()
    print(count, create, first, second)
    grown = max(first["peak"], second["peak"])
    return {
        "create": create,
        "restart": second["cpu"] / count,
        "memory": grown / count,
        "peak": first["imported"] + grown,
    }


def test_ten_times_the_owners(cluster, compare):
    small, large = (at_scale(Fleet(*cluster, count)) for count in (1000, 10_000))
    fleet = "10,000 owners with four children"
    for key, work, unit in [
        ("create", "Operator's CPU to create", "s"),
        ("restart", "Operator's CPU to restart", "s"),
        ("memory", "Peak memory beyond the imports", "B"),
    ]:
        compare(
            f"{work}, for each of {fleet}", "each of 1,000", large[key], small[key], at_most=1.2, unit=unit
        )
    work = f"Peak memory of the process, for {fleet}"
    compare(work, "a limit of 400 MiB", large["peak"], 400 * MIB, at_most=1, unit="B")
