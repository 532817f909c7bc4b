import contextlib

import pytest
import structlog.testing

import reconcilekit as rk
from tests.operating.shops import SHOP, install_kind
from tests.support import Other, manifest


@pytest.fixture
def new_owner(other):
    """Makes a custom resource. `shape` is how its CRD declares the status."""

    def create(name="shop", shape="keyed", subresource=True, **spec):
        api_version, kind = install_kind(other, shape, subresource)
        return other.create(manifest(api_version, kind, name, spec=spec or {"colour": "blue"}))

    return create


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as captured:
        yield captured


@pytest.fixture
def start(reconciler, other, namespace):
    with contextlib.ExitStack() as stack:

        def started(children, using=reconciler, subresource=True, **options):
            kind = install_kind(other, subresource=subresource)
            return stack.enter_context(rk.Controller(using, *kind, children, namespace=namespace, **options))

        yield started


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
