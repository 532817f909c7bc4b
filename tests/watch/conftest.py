import pytest

from reconcilekit.testing import FaultyProxy


@pytest.fixture
def proxy(plane, user):
    with FaultyProxy(plane, user) as proxy:
        yield proxy
