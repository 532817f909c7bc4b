"""What a preview of a fleet that does not change asks of the server."""

from concurrent.futures import ThreadPoolExecutor

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.shops import install_kind
from tests.support import Other, config_map, deployment, manifest


def children(owner):
    name = owner["metadata"]["name"]
    yield config_map(name)
    yield manifest("v1", "ServiceAccount", name)
    yield manifest("v1", "Service", name, spec={"clusterIP": "None"})
    yield deployment(name)


def test_requests_grow_with_the_kinds_and_not_with_the_owners(compare):
    with ControlPlane() as plane:
        other, requests = Other(plane), {}
        kind = install_kind(other)
        credentials, audit = (
            rk.Credentials.from_kubeconfig(plane.kubeconfig_for("previewer")),
            plane.audit("previewer"),
        )
        for first, count in ((0, 10), (10, 1000)):
            with (
                rk.Reconciler(plane.credentials, manager="shop") as running,
                ThreadPoolExecutor(4) as threads,
            ):
                owners = threads.map(
                    other.create, [manifest(*kind, f"shop-{n}") for n in range(first, count)]
                )
                list(threads.map(lambda owner: running.reconcile(children(owner), owner=owner), list(owners)))
            audit.reset()
            with rk.Reconciler(credentials, manager="shop") as reconciler:
                assert str(rk.Controller(reconciler, *kind, children).preview()).startswith(
                    f"0 of {count:,} owners"
                )
            requests[count] = len(audit.requests)
        other.close()
    # Lists come in pages of 500, so a hundred times the owners may take a few more.
    work = "Preview 1,000 owners of 4 children that do not change"
    compare(work, "the same for 10 owners", requests[1000], requests[10], at_most=2, unit="requests")
