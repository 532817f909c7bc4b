import pytest

import reconcilekit as rk
from reconcilekit._auth import authenticator
from tests.clients.support import Clock, ExecPlugin, Listener
from tests.support import manifest


@pytest.fixture
def pool():
    with rk.ClientPool() as pool:
        yield pool


@pytest.fixture
def token_of(other):
    """A real token for a new service account of that name."""

    def issue(name):
        account = other.create(manifest("v1", "ServiceAccount", name))
        status, reply = other.send("POST", f"{other.path(account)}/token", {"spec": {}})
        assert status == 201, reply
        return reply["status"]["token"]

    return issue


@pytest.fixture
def clock(monkeypatch):
    """The time by which credentials expire."""
    clock = Clock()
    monkeypatch.setattr(authenticator, "now", lambda: clock.now)
    return clock


@pytest.fixture
def plugin(tmp_path, kubeconfig):
    return ExecPlugin(tmp_path, kubeconfig)


@pytest.fixture
def listen():
    """Starts servers on loopback, each of which passes its connections to a function."""
    listeners = []

    def start(handle):
        listeners.append(Listener(handle))
        return listeners[-1]

    yield start
    for listener in listeners:
        listener.close()
