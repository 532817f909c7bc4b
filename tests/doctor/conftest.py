import contextlib

import pytest

from reconcilekit._doctor.examination import Examination
from tests.support import crd, eventually, manifest, unique


@pytest.fixture
def examine(credentials, other):
    """Watches the test's namespace. `conclude` first waits until every change so far has been seen."""

    @contextlib.contextmanager
    def examining(using=credentials, namespace=other.namespace, **options):
        with Examination(using, namespace, **options) as examination:

            def conclude():
                for tail in examination._survey._followed:
                    items = other.send("GET", tail.resource.path(other.namespace))[1].get("items", [])
                    newest = max((int(item["metadata"]["resourceVersion"]) for item in items), default=0)
                    eventually(lambda t=tail, n=newest: t.has_connected and int(t.position) >= n)
                return examination.report()

            yield conclude

    return examining


@pytest.fixture
def shop(other):
    """Makes objects of a custom kind of this test's own."""
    group = f"{unique('doctor')}.example.com"
    definition = other.create(crd("Shop", group))
    eventually(lambda: other.send("GET", f"/apis/{group}/v1/shops")[0] == 200)
    aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
    aggregated += "," + aggregated.replace("v2", "v2beta1")  # before 1.30
    headers = {"Authorization": f"Bearer {other._token}", "Accept": aggregated}
    eventually(
        lambda: group.encode() in other._http.request("GET", f"{other._url}/apis", headers=headers).data
    )
    yield lambda name="shop", **spec: other.create(manifest(f"{group}/v1", "Shop", name, spec=spec))
    other.delete(definition)
