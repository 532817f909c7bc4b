"""The pytest plugin. Nothing is imported or started until a test asks for a fixture."""

import contextlib
from collections.abc import Iterator

import pytest

from reconcilekit import testing


def _running(request: pytest.FixtureRequest, *, controller_manager: bool) -> Iterator["testing.ControlPlane"]:
    capture = request.config.pluginmanager.get_plugin("capturemanager")
    # The first use installs the binaries, and the user should see that happen.
    with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
        plane = testing.ControlPlane(controller_manager=controller_manager)
    with plane:
        yield plane


@pytest.fixture(scope="session")
def control_plane(request: pytest.FixtureRequest) -> Iterator["testing.ControlPlane"]:
    """etcd and kube-apiserver on loopback, shared by the whole test run."""
    yield from _running(request, controller_manager=False)


@pytest.fixture(scope="session")
def control_plane_with_controllers(request: pytest.FixtureRequest) -> Iterator["testing.ControlPlane"]:
    """A second cluster that also runs kube-controller-manager."""
    yield from _running(request, controller_manager=True)
