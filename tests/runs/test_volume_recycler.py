import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from examples import volume_recycler as example
from reconcilekit.testing import Fate, FaultyProxy, Kubelet
from tests.support import Other, eventually

CONTROLLER = """
import pathlib, sys
import reconcilekit as rk
from examples.volume_recycler import recycle
recycle(rk.Credentials.from_kubeconfig(pathlib.Path(sys.argv[1])), sys.argv[2], fixed=True)
"""


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@contextlib.contextmanager
def controller(kubeconfig, namespace):
    command = [sys.executable, "-c", CONTROLLER, kubeconfig, namespace]
    with subprocess.Popen(command, cwd=Path(example.__file__).parents[1]) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_100_volumes_are_recycled_though_watches_are_cut_and_the_controller_is_killed(plane, tmp_path):
    pods = []
    with (
        example.released_volumes(plane, 100) as (_, namespace),
        contextlib.closing(Other(plane, namespace)) as admin,
        Kubelet(plane, namespace, pods.append) as kubelet,
        FaultyProxy(plane) as proxy,
    ):
        kubeconfig = tmp_path / "kubeconfig"
        kubeconfig.write_text(json.dumps(proxy.kubeconfig))

        def finish(some):
            for number, pod in enumerate(some):
                if number % 10 == 0:
                    proxy.cut_watches()
                kubelet.move(pod["metadata"]["name"], Fate.exit(0))

        def available():
            volumes = admin.list("v1", "PersistentVolume", labelSelector=f"recycler={namespace}")
            return sum(volume["status"]["phase"] == "Available" for volume in volumes)

        def requests(is_wanted):
            return sum(map(is_wanted, list(proxy.requests)))

        with controller(kubeconfig, namespace):
            eventually(lambda: len(pods) == 100)  # all at once
            # One watch, which the server may drop for being slow on a busy machine.
            assert 1 <= requests(lambda request: request.is_watch) <= 10
            finish(pods[:50])
            eventually(lambda: available() == 50)
        finish(pods[50:75])  # while nobody is looking
        proxy.requests.clear()
        with controller(kubeconfig, namespace) as restarted:
            eventually(lambda: available() == 75 and requests(lambda request: request.method == "POST") >= 50)
            eventually(lambda: requests(lambda request: request.is_watch))
            finish(pods[75:])
            assert restarted.wait(120) == 0
        eventually(lambda: available() == 100)
        assert requests(lambda request: request.is_watch) > 1
        assert admin.list("v1", "Pod") == []
    assert len(pods) == len({pod["metadata"]["name"] for pod in pods}) == 100
    paths = {
        pod["metadata"]["ownerReferences"][0]["name"]: pod["spec"]["volumes"][0]["hostPath"]["path"]
        for pod in pods
    }
    assert paths == {f"{namespace}-{n:03}": f"/volumes/{namespace}-{n:03}" for n in range(100)}


@pytest.mark.slow
def test_the_example_shows_the_fault_and_the_fix(plane, capsys, monkeypatch):
    monkeypatch.setattr(example, "VOLUMES", 30)
    example.demonstrate(plane)
    fault, spin, fix, calm = (
        [int(number) for number in re.findall(r"\d+", line)] for line in capsys.readouterr().out.splitlines()
    )
    assert fault[0] > 0
    assert fix == [0, 30, 0, 30]
    assert calm[0] <= 10 < spin[0]
