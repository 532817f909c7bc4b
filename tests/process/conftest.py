import pytest
import urllib3

from tests.support import manifest


@pytest.fixture
def lease():
    return manifest("coordination.k8s.io/v1", "Lease", "operator")


@pytest.fixture
def probe():
    def get(port, path):
        reply = urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False)
        return reply.status, reply.data.decode()

    return get
