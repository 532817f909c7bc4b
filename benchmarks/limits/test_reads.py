"""What a function's reads cost, with the operator in a process of its own."""

import base64
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reconcilekit.testing import ControlPlane
from tests.shops import conditions, install_kind
from tests.support import Other, eventually, manifest, secret

KIB, MIB = 2**10, 2**20
OPERATOR = """
import os, sys
import reconcilekit as rk

def children(owner, ctx):
    name = owner["metadata"]["name"]
    login = ctx.require("v1", "Secret", name)
    os.write(1, f"{name}\\n".encode())
    yield {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"{name}-copy"}, "data": login["data"]}

rk.Controller(rk.Reconciler(manager="reader"), *sys.argv[1:], children).run()
"""


class Fleet:
    """Owners that each read one Secret and keep a copy of it, so that both the reads and the cache watch Secrets."""

    def __init__(self, plane, other, folder):
        self.other, self._kind, self._calls = other, install_kind(other), folder / "calls"
        self._kubeconfig, self.audit = folder / "kubeconfig", plane.audit("reader")
        self._kubeconfig.write_text(json.dumps(plane.kubeconfig_for("reader")))

    def create(self, count):
        self.names = {f"owner-{number}" for number in range(count)}
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(self.other.create, [secret(name, password=name) for name in self.names]))
            list(threads.map(self.other.create, [manifest(*self._kind, name) for name in self.names]))

    @contextlib.contextmanager
    def operator(self):
        """Once it has visited every owner, all are ready, and it has gone quiet."""
        command = [sys.executable, "-c", OPERATOR, *self._kind]
        environment = os.environ | {"KUBECONFIG": str(self._kubeconfig)}
        with (
            self._calls.open("w") as calls,
            subprocess.Popen(command, env=environment, stdout=calls) as process,
        ):
            try:
                eventually(lambda: set(self._calls.read_text().split()) == self.names, 250)
                self._await_silence()
                owners = self.other.list(*self._kind)
                assert {conditions(owner)["Ready"]["status"] for owner in owners} == {"True"}
                yield process
            finally:
                process.kill()

    def await_watches(self):
        """A watch is in order. Once a change has been copied, the operator has seen all that came before it."""
        data = self.other.patch(secret("owner-0"), {"stringData": {"password": str(time.time())}})["data"]
        eventually(lambda: self.other.get(secret("owner-0-copy"))["data"] == data)

    def _await_silence(self):
        count = None
        while count != (count := len(self.audit.requests)):
            time.sleep(2)


@pytest.fixture
def fleet(tmp_path):
    with ControlPlane() as plane, contextlib.closing(Other(plane)) as other:
        yield Fleet(plane, other, tmp_path)


def test_a_restart_of_a_thousand_owners(fleet, compare):
    fleet.create(1000)
    with fleet.operator():
        pass
    fleet.audit.reset()
    with fleet.operator():
        requests = fleet.audit.requests
    print(Counter((request.verb, request.resource) for request in requests))
    reads = Counter(request.name for request in requests if request.verb == "get" and request.resource)
    assert [request for request in requests if request.verb not in ("get", "list", "watch")] == []
    assert reads.keys() <= fleet.names and max(reads.values()) == 1
    assert len(requests) - reads.total() < 50  # discovery, lists and watches, which no owner has to itself
    work = "Restart of 1,000 owners that read a Secret"
    compare(work, "one read each", reads.total(), len(fleet.names), at_most=1, unit="reads")


def unread_secret(number, seed):
    """400 KiB, of which half is in the annotation. Kubernetes allows 256 KiB there."""
    value = random.Random(f"{number} {seed}").randbytes(200 * KIB)
    encoded = base64.b64encode(value).decode()
    applied = json.dumps({"data": {"value": encoded[: 200 * KIB]}})
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": applied}
    metadata = {"name": f"unread-{number}", "annotations": annotations}
    return manifest("v1", "Secret", "", data={"value": encoded}) | {"metadata": metadata}


def peak_rss(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * KIB


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_secrets_that_nobody_reads(fleet, compare):
    fleet.create(10)
    with fleet.operator():
        pass  # so that each process that is measured starts with nothing to write
    peaks = {}
    with fleet.operator() as process:
        fleet.await_watches()
        without = peak_rss(process)
        for moment, write in (("arrive", fleet.other.create), ("change", fleet.other.replace)):
            for number in range(100 * MIB // (400 * KIB)):
                write(unread_secret(number, moment))
            fleet.await_watches()
            peaks[moment] = peak_rss(process)
    with fleet.operator() as process:
        fleet.await_watches()
        peaks["exist at the start"] = peak_rss(process)
    for moment, peak in peaks.items():
        print(f"Secrets that {moment}: {without / MIB:.1f} MiB without them, {peak / MIB:.1f} MiB with them")
        work = f"Peak memory added by 100 MiB of unread Secrets that {moment}"
        compare(work, "the limit", max(peak - without, 0), 10 * MIB, at_most=1, unit="B")
