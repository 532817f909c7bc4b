import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "multi_cluster.py"


@pytest.mark.slow
def test_the_fault_leaves_sockets_and_key_files_and_the_fix_leaves_none():
    output = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    left = {
        mode: (int(sockets), int(files))
        for mode, sockets, files in re.findall(
            r"(fault|fix):.*?idle: (\d+) sockets, (\d+) temporary files", output, re.DOTALL
        )
    }
    assert min(left["fault"]) > 0
    assert left["fix"] == (0, 0)
