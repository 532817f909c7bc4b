import itertools
import time

import pytest
from kubernetes import client

import reconcilekit as rk
from reconcilekit.testing import assert_settles
from tests.support import config_map, deployment, secret


def test_steady_children_settle_also_from_an_async_function(plane, new_owner, other):
    async def children(owner):
        return [deployment(), rk.generated_secret("password")]

    assert_settles(plane, children, owner=new_owner())
    assert other.get(deployment())


def test_a_timestamp_in_whole_seconds_is_named(plane, new_owner):
    with pytest.raises(AssertionError, match=r"(?s)ConfigMap.*data\.at"):
        assert_settles(plane, lambda _: [config_map(at=str(int(time.time())))], owner=new_owner(), passes=2)


def test_a_plain_client_that_keeps_writing_is_shown_its_fields_and_no_secret(plane, other, namespace):
    other.create(config_map())
    other.create(secret(password="old"))
    numbers = itertools.count()

    def reconcile(credentials):
        with rk.ClientPool() as pool, pool.lease(credentials) as api_client:
            core = client.CoreV1Api(api_client)
            core.patch_namespaced_config_map("demo", namespace, {"data": {"colour": "blue"}})
            core.patch_namespaced_secret(
                "demo", namespace, {"stringData": {"password": f"hunter{next(numbers)}"}}
            )

    with pytest.raises(AssertionError) as caught:
        assert_settles(plane, reconcile)
    lines = [line.strip() for line in str(caught.value).splitlines()]
    assert lines[1:4] == [
        f"patch configmaps {namespace}/demo",
        "it changed nothing: compare before you write",
        f"patch secrets {namespace}/demo",
    ]
    assert "data.password" in lines[4]
    assert "hunter" not in str(lines)
    assert "aHVudGVy" not in str(lines)
