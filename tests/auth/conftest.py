import pytest

from reconcilekit._auth import authenticator
from tests.connections import Clock, ExecPlugin


@pytest.fixture
def clock(monkeypatch):
    """The time by which credentials expire."""
    clock = Clock()
    monkeypatch.setattr(authenticator, "now", lambda: clock.now)
    return clock


@pytest.fixture
def plugin(tmp_path, kubeconfig):
    return ExecPlugin(tmp_path, kubeconfig)
