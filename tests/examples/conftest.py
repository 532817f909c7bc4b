import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import reconcilekit as rk
from tests.shops import installed
from tests.support import Other

EXAMPLES = Path(__file__).parents[2] / "examples"
OPERATORS = ("database", "replicator", "clusters")


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@pytest.fixture(scope="session", autouse=True)
def example_kinds(control_plane_with_controllers):
    """All at once, because the garbage collector takes up to 30 s to learn of new kinds."""
    admin = Other(control_plane_with_controllers)
    for name in OPERATORS:
        admin.apply(*rk.load_manifests(EXAMPLES / name / "crd.yaml"))
    admin.close()


class Example:
    """An operator in examples/, run as its users run it, with only the RBAC that it ships."""

    def __init__(self, name, plane, folder):
        self.script, self._folder = EXAMPLES / name / f"{name}.py", folder
        account = self.load("rbac.yaml")[0]["metadata"]
        user = f"system:serviceaccount:{account['namespace']}:{account['name']}"
        (folder / "kubeconfig").write_text(json.dumps(plane.kubeconfig_for(user, groups=())))
        self.audit, self._whole_audit = plane.audit(user), plane.audit(user)

    def load(self, file):
        return list(rk.load_manifests(self.script.with_name(file)))

    @contextlib.contextmanager
    def running(self, **variables):
        environment = (
            os.environ
            | {"KUBECONFIG": str(self._folder / "kubeconfig"), "SQL_FOLDER": str(self._folder)}
            | variables
        )
        with (
            (self._folder / "log").open("a") as log,
            subprocess.Popen(
                [sys.executable, self.script], env=environment, stdout=log, stderr=log
            ) as process,
        ):
            try:
                yield process
                process.terminate()
                assert process.wait(60) == 0
            finally:
                process.kill()

    def preview(self, *arguments):
        """As the operator's own account."""
        command = [sys.executable, "-m", "reconcilekit", "preview", self.script, *arguments]
        environment = os.environ | {
            "KUBECONFIG": str(self._folder / "kubeconfig"),
            "SQL_FOLDER": str(self._folder),
        }
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def log(self):
        return (self._folder / "log").read_text()

    def refused(self):
        return [request for request in self._whole_audit.requests if request.status == 403]


@pytest.fixture
def example(request, plane, other, tmp_path):
    """The one that the test module names in EXAMPLE."""
    example = Example(request.module.EXAMPLE, plane, tmp_path)
    lines = len(example.script.read_text().splitlines())
    if request.module.EXAMPLE == "database":
        assert lines + len(example.script.with_name("model.py").read_text().splitlines()) < 100
    else:
        assert lines < 60
    with installed(other, example.load("rbac.yaml")):
        yield example
        print(example.log())
        assert example.refused() == []
