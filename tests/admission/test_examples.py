import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def demonstrate(name, plane, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["demonstrate"](plane)
    fault, _, fix = capsys.readouterr().out.partition("fix:")
    return fault, fix


@pytest.mark.slow
def test_the_runaway_example_shows_many_replica_sets_and_then_one(control_plane_with_controllers, capsys):
    fault, fix = demonstrate("runaway_webhook", control_plane_with_controllers, capsys)
    assert int(re.search(r"(\d+) ReplicaSets", fault)[1]) > 5
    assert "Deployment shop, at spec.template.spec.containers[name=main].image" in fault
    assert " 1 ReplicaSet for" in fix and "no findings" in fix


def test_the_hot_loop_example_shows_a_write_a_pass_and_then_one(control_plane_with_controllers, capsys):
    fault, fix = demonstrate("hot_loop", control_plane_with_controllers, capsys)
    assert "100 passes, 100 writes" in fault
    assert "100 passes, 1 write " in fix
