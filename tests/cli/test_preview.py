import json
import os
import subprocess
import sys

import pytest

from tests.shops import await_reason, install_kind
from tests.support import config_map

PREAMBLE = """
import reconcilekit as rk

def children(owner):
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": {"colour": "red"}}]
"""
CONTROLLER = 'controller = rk.Controller(rk.Reconciler(manager="operator"), *KIND, children)\n'
EAGER = {
    "run": CONTROLLER + "controller.run()\nrk.run(controller, lease='x')\nwith controller: pass",
    "closed": """
with rk.Reconciler(rk.Credentials.in_cluster(), manager="operator") as reconciler:
    raise SystemExit(rk.run(rk.Controller(reconciler, *KIND, children)))
""",
    "async": """
import asyncio
from reconcilekit import aio

async def later(owner):
    return children(owner)

async def main():
    async with aio.Reconciler(manager="operator") as reconciler:
        await aio.Controller(reconciler, *KIND, later).run()

asyncio.run(main())
""",
    "kopf": """
import kopf, reconcilekit.kopf
reconcilekit.kopf.children(*KIND, manager="operator")(children)
kopf.run()
""",
}


@pytest.fixture
def preview(kubeconfig, tmp_path, other, namespace, audit):
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))

    def run(code, *flags, name="demo", target="operator.py"):
        file = tmp_path / "src" / (target if target.endswith(".py") else f"{target}.py")
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"NAME, KIND = {name!r}, {install_kind(other)!r}\n{PREAMBLE}{code}")
        where = ["--kubeconfig", tmp_path / "kubeconfig", "-n", namespace]
        audit.reset()
        done = subprocess.run(
            [sys.executable, "-P", "-m", "reconcilekit", "preview", target, *where, *flags],
            cwd=file.parent,
            env=os.environ | {"KUBECONFIG": str(tmp_path / "none")},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert [request for request in audit.requests if request.is_write] == []
        return done

    return run


@pytest.mark.parametrize("code", EAGER.values(), ids=EAGER)
def test_an_operator_that_starts_on_import_is_only_previewed(preview, new_owner, plane, code):
    new_owner()
    done = preview(code)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith(f"1 of 1 owner would change, on {plane.url}.")


def test_it_exits_as_plan_does_or_as_a_gate(preview, start, new_owner, other):
    controller = start(lambda _: [config_map(colour="red")])
    await_reason(other, new_owner())
    controller.stop()
    assert preview(CONTROLLER, target="as_module").returncode == 0
    assert preview(CONTROLLER, "--fail-on", "rolls", name="renamed").returncode == 0
    done = preview(CONTROLLER + "print('noise')", "--fail-on", "rolls,deletes", "-o", "json", name="renamed")
    assert done.returncode == 1 and [each["name"] for each in json.loads(done.stdout)["deletes"]] == ["demo"]
    assert preview(CONTROLLER, "--fail-on", "rolls", name=None).returncode == 2


def test_an_owner_of_two_controllers_counts_once_and_our_flags_are_not_the_operators(preview, new_owner):
    new_owner()
    parses = "import argparse\nargparse.ArgumentParser().parse_args()\n"
    done = preview(parses + CONTROLLER + CONTROLLER.replace('"operator"', '"second"'))
    assert done.stdout.startswith("1 of 1 owner would change")


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("", "makes no Controller"),
        ("rk.Reconciler(manager='x').reconcile(children(None), name='x')", "a preview writes nothing"),
    ],
)
def test_a_module_that_cannot_be_previewed_gets_an_error(preview, code, complaint):
    done = preview(code)
    assert done.returncode == 2 and complaint in done.stderr and "Traceback" not in done.stderr
