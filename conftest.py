"""Options and guards for the tests and the benchmarks alike."""

import os
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--corpus", type=Path, help="a folder of real manifests, used instead of generated ones")
    parser.addoption("--soak-rounds", type=int, default=5, help="how long the soak runs")
    parser.addoption("--soak-lives", type=int, default=2, help="how many runs each lifecycle machine makes")
    parser.addoption(
        "--soak-mutants", action="store_true", help="also run them with rules taken out, and every stop"
    )
    parser.addoption("--soak-fleet", type=int, default=6, help="how many owners each kind of release reaches")
    parser.addoption("--soak-seed", type=int, default=1)


@pytest.fixture(scope="session", autouse=True)
def no_ambient_cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.devnull)
        for name in list(os.environ):
            if name.startswith("KUBERNETES_SERVICE_"):
                patch.delenv(name)
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield
