import subprocess
import sys

LOAD = """
import sys, pytest
before = set(sys.modules)
import reconcilekit.testing._plugin
print(*{sys.modules[name].__name__ for name in set(sys.modules) - before})
"""


def test_loading_the_plugin_imports_neither_the_library_nor_its_dependencies():
    loaded = subprocess.run([sys.executable, "-c", LOAD], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) == {
        "reconcilekit",
        "reconcilekit.testing",
        "reconcilekit.testing._plugin",
    }
