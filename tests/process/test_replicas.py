"""Real processes that share a Lease."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from reconcilekit.testing import FaultyProxy
from tests.shops import await_reason, install_kind
from tests.support import config_map, eventually, manifest, unique

DURATION, RENEW_DEADLINE = 3, 2


class Replica:
    def __init__(self, output, settings):
        self._output = output
        script = Path(__file__).with_name("replica.py")
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        settings_file = output.with_suffix(".json")
        settings_file.write_text(json.dumps(settings))
        with output.open("ab") as file:
            self.process = subprocess.Popen(
                [sys.executable, script, settings_file], stdout=file, env=environment
            )

    def said(self, event):
        events = map(json.loads, self._output.read_text().split("\n")[:-1])
        return [each for each in events if each["event"] == event]

    def awaits(self, event):
        return eventually(lambda: self.said(event), timeout=30)[0]

    def exit_code(self):
        return self.process.wait(30)


@pytest.fixture
def replica(plane, other, namespace, tmp_path):
    started = []

    def start(name, proxy=None, **settings):
        user = unique(name)
        kubeconfig = proxy.kubeconfig if proxy else plane.kubeconfig_for(user)
        kubeconfig["contexts"][0]["context"]["namespace"] = namespace
        usual = {"lease": "operator", "duration": DURATION, "selector": None, "keeps_writing": False}
        own = {"name": name, "kubeconfig": kubeconfig, "kind": install_kind(other)}
        audit = plane.audit(user)
        started.append(Replica(tmp_path / name, usual | own | settings))
        started[-1].audit = audit
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.wait()


@pytest.fixture
def proxy(plane):
    with FaultyProxy(plane) as proxy:
        yield proxy


@pytest.mark.parametrize("trouble", ["frozen", "cut off", "503", "hanging"])
def test_a_leader_in_trouble_begins_no_write_after_its_deadline(trouble, replica, proxy, other, new_owner):
    renewals, writes, in_trouble, frozen = [], [], threading.Event(), threading.Event()

    def fault(request):
        is_lease = "/leases" in request.uri
        if request.is_write and not is_lease:
            writes.append(time.monotonic())
        if in_trouble.is_set():
            if trouble == "frozen" and "/pulse" in request.uri and not frozen.is_set():
                leader.process.send_signal(signal.SIGSTOP)  # between two writes, as it waits for this reply
                frozen.set()
            if trouble == "cut off":
                raise ConnectionResetError
            if is_lease and trouble != "frozen":
                return 503 if trouble == "503" else "stall"
        if request.is_write and is_lease:
            renewals.append(time.monotonic())
        return None

    proxy.fault = fault
    owner = new_owner()
    leader = replica("leader", proxy, keeps_writing=True)
    await_reason(other, owner)
    standby = replica("standby")
    standby.awaits("lease.held")
    in_trouble.set()
    standby.awaits("lease.acquired")
    taken_at, deadline = time.monotonic(), renewals[-1] + RENEW_DEADLINE
    leader.process.send_signal(signal.SIGCONT)

    assert leader.exit_code() == 1
    assert "has lost its Lease" in leader.awaits("refused")["error"]
    assert leader.said("lease.lost")
    assert max(writes) < deadline + 0.3 < taken_at  # a write takes a moment to reach the proxy
    if trouble in ("503", "hanging"):
        assert max(writes) > renewals[-1] + 0.5
    eventually(lambda: other.get(config_map("shop"))["data"] == {"by": "standby"})


def test_a_standby_does_nothing_until_sigterm_ends_the_leader(
    plane, replica, other, new_owner, lease, probe, tmp_path
):
    everyone = plane.audit()
    new_owner(waitsFor=str(tmp_path / "go"))
    leader = replica("leader", duration=6)
    leader.awaits("called")
    standby = replica("standby", duration=6)
    assert standby.awaits("lease.held")["holder"] == leader.awaits("lease.acquired")["identity"]
    for each, is_leader in ((leader, 1), (standby, 0)):
        port = each.awaits("probes.listening")["port"]
        assert probe(port, "/healthz") == probe(port, "/readyz") == (200, "ok\n")
        assert f"reconcilekit_leader {is_leader}.0" in probe(port, "/metrics")[1]

    leader.process.terminate()
    leader.awaits("process.stopping")
    assert probe(leader.awaits("probes.listening")["port"], "/readyz") == (503, "shutting down\n")
    late = new_owner("late")
    renewed = other.get(lease)["spec"]["renewTime"]
    eventually(lambda: other.get(lease)["spec"]["renewTime"] != renewed)
    assert standby.said("called") == standby.audit.writes == []
    assert any(request.verb == "watch" for request in standby.audit.requests)

    (tmp_path / "go").touch()
    assert leader.exit_code() == 0
    assert [call["owner"] for call in leader.said("called")] == ["shop"]
    assert leader.said("action.done")
    await_reason(other, late)
    spec = other.get(lease)["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == (
        standby.awaits("lease.acquired")["identity"],
        1,
    )
    # The standby took the Lease at its first look after the release, and it looks once a retry period.
    requests = [
        each for each in everyone.requests if each.resource == "leases" and each.namespace == other.namespace
    ]
    released = max(index for index, each in enumerate(requests) if each.user.startswith("leader"))
    verbs = [each.verb for each in requests[released:] if each.user.startswith("standby")]
    assert verbs[: verbs.index("update")] in ([], ["get"], ["get", "get"])  # one may have crossed the release

    standby.process.send_signal(signal.SIGINT)
    assert standby.exit_code() == 0
    assert other.get(lease)["spec"]["holderIdentity"] == ""


def test_a_second_signal_waits_for_no_visit(replica, other, new_owner, lease, tmp_path):
    new_owner(waitsFor=str(tmp_path / "never"))
    leader = replica("leader", duration=15)
    leader.awaits("called")
    leader.process.terminate()
    leader.awaits("process.stopping")
    leader.process.terminate()
    assert leader.process.wait(8) == 0  # visits would get 10 s
    assert leader.said("controller.abandoned")
    assert other.get(config_map("shop")) is None


def test_a_leader_keeps_its_lease_if_a_write_got_no_reply(replica, proxy, other, new_owner, lease):
    proxy.fault = lambda request: "lose_reply" if request.is_write and "/configmaps" in request.uri else None
    new_owner()
    leader = replica("leader", proxy, duration=15)
    leader.awaits("reconcile.failed")
    leader.process.terminate()
    assert leader.exit_code() == 0
    assert leader.said("lease.kept")
    assert other.get(lease)["spec"]["holderIdentity"] == leader.awaits("lease.acquired")["identity"]


def test_two_replicas_with_a_selector_and_a_lease_each_split_a_fleet(replica, other):
    shards = {f"shop-{number}": "ab"[number % 2] for number in range(6)}
    replicas = {shard: replica(shard, lease=shard, selector=f"shard={shard}", duration=15) for shard in "ab"}
    owners = [manifest(*install_kind(other), name, spec={"colour": "blue"}) for name in shards]
    for owner, shard in zip(owners, shards.values(), strict=True):
        owner["metadata"]["labels"] = {"shard": shard}
        await_reason(other, other.create(owner))
    assert {name: other.get(config_map(name))["data"]["by"] for name in shards} == shards
    for shard, each in replicas.items():
        assert {shards[call["owner"]] for call in each.said("called")} == {shard}
