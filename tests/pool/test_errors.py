"""The predicates on errors, against what the real server answers."""

import pytest

import reconcilekit as rk
from reconcilekit._api import errors, wire
from reconcilekit._api.client import JSON, Api
from tests.support import manifest


@pytest.fixture
def refused(plane):
    api = Api(plane.credentials)

    def send(method, path, query=None, body=None):
        with pytest.raises(rk.ApiError) as caught:
            api._once(method, wire.target(path, query), {"Content-Type": JSON}, body and wire.encode(body))
        return caught.value

    yield send
    api.close()


def test_a_resource_version_from_the_future_has_expired(refused):
    error = refused(
        "GET", "/api/v1/namespaces", {"resourceVersion": 2**40, "resourceVersionMatch": "Exact", "limit": 1}
    )
    assert errors.is_expired(error), error


def test_a_limit_is_told_from_other_invalid_values(refused, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    long = refused("POST", path, body=manifest("v1", "ConfigMap", "a", data={"a": "x" * 1_100_000}))
    misnamed = refused("POST", path, body=manifest("v1", "ConfigMap", "Too long"))
    assert errors.is_invalid(long) and errors.is_over_limit(long)
    assert errors.is_invalid(misnamed) and not errors.is_over_limit(misnamed)
