import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from reconcilekit.testing import ControlPlane, ControlPlaneError, _programs
from tests.support import config_map, eventually

HOLD = """
import json, sys
from reconcilekit.testing import ControlPlane
with ControlPlane() as plane:
    print(json.dumps([plane.pids, str(plane.kubeconfig)]), flush=True)
    sys.stdin.read()
"""


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", ["exit", "killed with its process group"])
def test_it_leaves_no_process_and_no_file_behind(ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], process_group=0, **pipes) as test_run:
        pids, kubeconfig = json.loads(test_run.stdout.readline())
        started = [child.pid for child in psutil.Process(test_run.pid).children(recursive=True)]
        assert set(pids) < set(started)
        if ending != "exit":
            os.killpg(test_run.pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, started)) and not Path(kubeconfig).parent.exists())


def test_it_listens_on_loopback_alone(control_plane_with_controllers):
    sockets = [
        each for pid in control_plane_with_controllers.pids for each in psutil.Process(pid).net_connections()
    ]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_the_audit_log_tells_writes_from_reads_and_dry_runs(plane, other):
    audit = plane.audit("admin")
    path = other.path(config_map(), named=False)
    audit.reset()
    other.send("POST", path, config_map(), dryRun="All")
    other.send("POST", path, config_map())
    other.send("GET", path)
    assert [(request.verb, request.is_write) for request in audit.requests] == [
        ("create", False),
        ("create", True),
        ("list", False),
    ]
    assert plane.audit("admin").requests == []


@pytest.mark.parametrize("variable", ["KUBEBUILDER_ASSETS", "PATH"])
def test_it_takes_binaries_that_are_there_and_shows_why_one_failed(tmp_path, monkeypatch, variable):
    monkeypatch.delenv("RECONCILEKIT_KUBERNETES_VERSION", raising=False)
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    for name in ("etcd", "kube-apiserver"):
        (tmp_path / name).write_text("#!/bin/sh\necho out of cheese\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(ControlPlaneError, match=r"exited. Its log ends:\nout of cheese"):
        ControlPlane().start()


def test_a_platform_with_no_binaries_is_told_what_to_do(tmp_path, monkeypatch):
    async def no_candidates(*_, **__):
        raise RuntimeError("no candidates were found")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("rattler.solve", no_candidates)
    with pytest.raises(ControlPlaneError, match=r"(?s)no candidates.*set KUBEBUILDER_ASSETS"):
        _programs.find_binary("etcd", "1.34")
