import contextlib
import threading

import pytest

import reconcilekit as rk
from reconcilekit._api.client import Api
from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._http import guards, route
from reconcilekit._pool.client_pool import lease_transport
from reconcilekit.testing import FaultyProxy
from tests.support import config_map


def refuse(method, target):
    raise rk.InputError(f"refused {method} {target.partition('?')[0]}")


@pytest.fixture(autouse=True)
def no_earlier_writes(monkeypatch):
    monkeypatch.setattr(guards, "_unanswered_until", float("-inf"))


@pytest.fixture
def api(credentials, pool):
    return Api(credentials, pool)


@pytest.fixture
def path(namespace):
    return CONFIG_MAPS.path(namespace)


def test_a_guard_refuses_writes_and_sees_no_read_or_dry_run(api, path, audit):
    with guards.guarding(refuse):
        assert api.request("GET", path)["items"] == []
        assert api.request("POST", path, {"dryRun": "All"}, config_map())["kind"] == "ConfigMap"
        with pytest.raises(rk.InputError, match=f"refused POST {path}"):
            api.request("POST", path, None, config_map())
    assert audit.writes == []
    assert not guards.is_write_in_flight()
    api.request("POST", path, None, config_map())


def test_a_delete_with_a_body_is_a_dry_run_only_if_the_body_says_so(api, path, other):
    other.create(config_map())
    request = "DELETE", f"{path}/demo", {"dryRun": "All"}
    with guards.guarding(refuse):
        api.request(*request, {"dryRun": ["All"]})
        with pytest.raises(rk.InputError, match="refused DELETE"):
            api.request(*request, {"propagationPolicy": "Background"})
    assert other.get(config_map())
    api.request(*request, {"propagationPolicy": "Background"})
    assert other.get(config_map()) is None


def test_a_guard_of_the_process_covers_official_clients_in_other_threads(pool, credentials, namespace, other):
    from kubernetes.client import CoreV1Api

    with pool.lease(credentials) as client:
        guards.add_guard(refuse)
        try:
            call = CoreV1Api(client).create_namespaced_config_map(namespace, config_map(), async_req=True)
            with pytest.raises(rk.InputError, match="refused POST"):
                call.get()
        finally:
            guards.remove_guard(refuse)
    assert other.get(config_map()) is None


def test_a_guard_of_a_context_leaves_other_threads_alone(api, path, other):
    with guards.guarding(refuse):
        thread = threading.Thread(target=api.request, args=["POST", path, None, config_map()])
        thread.start()
        thread.join()
    assert other.get(config_map())


def test_a_guard_is_asked_again_after_connecting(api, path, other, monkeypatch):
    connected, dial = [], route._Connection._new_conn
    monkeypatch.setattr(route._Connection, "_new_conn", lambda self: connected.append(self) or dial(self))
    with (
        guards.guarding(lambda *request: connected and refuse(*request)),
        pytest.raises(rk.InputError, match="refused POST"),
    ):
        api.request("POST", path, None, config_map())
    assert other.get(config_map()) is None
    assert not guards.is_write_in_flight()


def test_a_guard_is_asked_on_every_retry(plane, pool, path):
    with FaultyProxy(plane) as proxy, guards.guarding(lambda *request: proxy.requests and refuse(*request)):
        proxy.fault = lambda request: 503
        with pytest.raises(rk.InputError, match="refused POST"):
            Api(proxy.credentials, pool).request("POST", path, None, config_map())
        assert len(proxy.requests) == 1


@pytest.mark.parametrize(
    ("fault", "in_flight"), [(None, False), (503, False), (504, True), ("lose_reply", True)]
)
def test_a_write_without_an_answer_stays_in_flight(plane, pool, path, fault, in_flight):
    during = []
    with FaultyProxy(plane) as proxy, lease_transport(pool, proxy.credentials) as transport:
        proxy.fault = lambda request: during.append(guards.is_write_under_way()) or fault
        with contextlib.suppress(rk.UnreachableError):
            transport.request("DELETE", f"{path}/demo", headers={}, timeout=30)
    assert during == [True]
    assert not guards.is_write_under_way()
    assert guards.is_write_in_flight() == in_flight
