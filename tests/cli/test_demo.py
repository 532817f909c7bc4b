import re
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_demo_shows_the_main_job_and_five_faults(tmp_path):
    shown = subprocess.check_output([sys.executable, "-m", "reconcilekit", "demo"], cwd=tmp_path, text=True)
    assert "~ spec.replicas: 9 -> 2" in shown
    assert "0 changes and 0 requests" in shown
    assert re.findall(r"== Fault (\d) of 5", shown) == list("12345")
    assert "2 workloads would restart" in shown.split("\n== ")[-2]
    assert re.findall(r"(\d+) of 20 databases are down", shown) == ["20", "2", "0"]
