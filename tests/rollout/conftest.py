import contextlib

import pytest

import reconcilekit as rk
from tests.rollout.fleets import Fleet, set_ready
from tests.rollout.releases import GOOD, release
from tests.shops import await_reason
from tests.support import eventually


@pytest.fixture
def ship(new_reconciler, namespace):
    """Stops the release that runs, and starts this one."""
    with contextlib.ExitStack() as stack:

        def shipped(fleet, function, **options):
            stack.close()
            if function is None:
                return None
            controller = rk.Controller(
                new_reconciler(), *fleet.kind, function, namespace=namespace, **options
            )
            return stack.enter_context(controller)

        yield shipped


@pytest.fixture
def fleet_of(other, ship):
    """Three ready owners, whose first release still runs."""

    def make(function=None, labels=None, **options):
        fleet = Fleet(other, 3, labels=labels)
        fleet.controller = ship(fleet, function or release(GOOD), **options)
        for name in fleet.names:
            await_reason(other, fleet.owner(name), "Progressing")
        set_ready(fleet, *fleet.workloads())
        eventually(lambda: fleet.having("Ready", "True").keys() == fleet.names)
        return fleet

    return make
