import pytest

import reconcilekit as rk
from tests.shops import SHOP
from tests.support import Other


@pytest.fixture(scope="session")
def shop_kind(control_plane_with_controllers):
    admin = Other(control_plane_with_controllers)
    admin.apply(*rk.load_manifests(SHOP / "crd.yaml"))
    admin.close()


@pytest.fixture(scope="session", autouse=True)
def shop_kind_early(request):
    """The garbage collector takes up to 30 s to learn of a kind. Other tests can run meanwhile."""
    if any("shop_kind" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("shop_kind")
