import contextlib
import os
import tempfile
import threading
import time

import pytest
from kubernetes import client, stream, watch

import reconcilekit as rk
from reconcilekit._api.client import Api
from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._http.transport import Transport
from tests.connections import read_head, replying, sockets_to, together, who
from tests.support import config_map, eventually

NAMESPACES = b'{"kind": "NamespaceList", "items": []}'
JSON_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


def username(api_client):
    reply = client.AuthenticationV1Api(api_client).create_self_subject_review(client.V1SelfSubjectReview())
    return reply.status.user_info.username


def run_in_pod(api_client, namespace):
    return stream.stream(
        client.CoreV1Api(api_client).connect_get_namespaced_pod_exec,
        "pod",
        namespace,
        command=["ls"],
        stdout=True,
    )


def test_typed_apis_work_and_keep_their_errors(pool, credentials, namespace):
    with pool.lease(credentials) as api_client:
        assert isinstance(api_client, client.ApiClient)
        core = client.CoreV1Api(api_client)
        core.create_namespaced_config_map(namespace, config_map())
        assert core.patch_namespaced_config_map("demo", namespace, {"data": {"a": "é"}}).data["a"] == "é"
        assert len(core.list_namespaced_config_map(namespace, field_selector="metadata.name=demo").items) == 1
        core.delete_namespaced_config_map("demo", namespace)
        with pytest.raises(client.ApiException) as caught:
            core.read_namespaced_config_map("demo", namespace)
    assert caught.value.status == 404


def test_the_official_client_impersonates_and_refreshes(plane, pool, credentials, token_of):
    with pool.lease(credentials.impersonate("guest")) as api_client:
        assert username(api_client) == "guest"
    tokens = iter(["revoked", token_of("fresh")])
    with pool.lease(rk.Credentials(plane.url, ca=plane.ca_certificate, token=tokens.__next__)) as api_client:
        assert username(api_client).endswith(":fresh")


def test_one_user_cannot_close_the_client_for_the_others(plane, pool, credentials, user):
    with pool.lease(credentials) as api_client:
        username(api_client)
        before = sockets_to(plane.url)
        api_client.close()
        assert username(api_client) == user
        assert sockets_to(plane.url) == before
    pool.close()
    with pytest.raises(rk.ClosedError):
        username(api_client)


def test_credentials_go_to_no_other_host(pool, credentials, listen):
    server = listen(replying(b""))
    with pool.lease(credentials) as api_client, pytest.raises(rk.InputError, match="nowhere else"):
        api_client.rest_client.request("GET", f"{server.url}/")
    assert not server.connections


@pytest.mark.parametrize(("default", "options"), [(0.2, {}), (600, {"_request_timeout": 0.2})])
def test_a_request_times_out_by_default_and_by_a_float(listen, default, options):
    server = listen(replying(b""))
    with (
        rk.ClientPool(timeout=default) as pool,
        pool.lease(rk.Credentials(server.url)) as api_client,
        pytest.raises(rk.UnreachableError, match="timed out"),
    ):
        client.CoreV1Api(api_client).list_namespace(**options)
    assert len(server.connections) == 1


def test_a_read_on_a_dropped_connection_is_repeated_and_a_write_is_not(pool, listen):
    def drop_two(connection):
        read_head(connection)
        if len(server.connections) > 2:
            connection.sendall(JSON_HEAD % len(NAMESPACES) + NAMESPACES)
        connection.close()

    server = listen(drop_two)
    with pool.lease(rk.Credentials(server.url)) as api_client:
        with pytest.raises(rk.UnreachableError):
            client.CoreV1Api(api_client).delete_namespace("a")
        assert client.CoreV1Api(api_client).list_namespace().items == []
    assert len(server.connections) == 3


def test_a_watch_outlasts_the_default_timeout(credentials, other, namespace):
    version = other.create(config_map("first"))["metadata"]["resourceVersion"]
    with rk.ClientPool(timeout=1) as pool, pool.lease(credentials) as api_client:
        listing = client.CoreV1Api(api_client).list_namespaced_config_map
        threading.Timer(1.5, other.create, [config_map("late")]).start()
        with contextlib.closing(watch.Watch().stream(listing, namespace, resource_version=version)) as events:
            assert next(events)["object"].metadata.name == "late"


def test_a_log_follow_outlasts_the_default_timeout(listen):
    def quiet_log(connection):
        read_head(connection)
        time.sleep(0.5)
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nhi\n\r\n0\r\n\r\n")

    with rk.ClientPool(timeout=0.2) as pool, pool.lease(rk.Credentials(listen(quiet_log).url)) as api_client:
        log = client.CoreV1Api(api_client).read_namespaced_pod_log
        assert list(watch.Watch().stream(log, "pod", "default")) == ["hi"]


def test_dynamic_leases_share_one_discovery_in_memory(pool, credentials, audit, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def read():
        with pool.lease_dynamic(credentials) as dynamic:
            return dynamic.resources.get(api_version="v1", kind="Namespace").get(name="default").metadata.name

    assert together(8, read) == ["default"] * 8
    discovery = [request.uri for request in audit.requests if not request.resource]
    assert len(discovery) == len(set(discovery)) > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("login", ["certificate", "token"])
def test_exec_reaches_the_server_as_the_right_user(
    plane, pool, credentials, user, namespace, token_of, login
):
    if login == "token":
        credentials = rk.Credentials(plane.url, ca=plane.ca_certificate, token=token_of("me"))
        user = f"system:serviceaccount:{namespace}:me"
    audit = plane.audit(user)
    with pool.lease(credentials) as api_client:
        # There is no such pod. On that error, some releases stumble over their own exception.
        with pytest.raises((client.ApiException, AttributeError)):
            run_in_pod(api_client, namespace)
        assert (username(api_client), api_client.configuration.key_file) == (user, None)
    assert audit.requests[0].subresource == "exec"


def test_exec_leaves_the_requests_of_other_threads_alone(pool, credentials, user, namespace, monkeypatch):
    seen = []

    def connect(*_):
        seen.extend(together(1, lambda: username(api_client)))
        raise OSError("no kubelet")

    monkeypatch.setattr(stream.ws_client, "create_websocket", connect)
    with pool.lease(credentials) as api_client, pytest.raises((client.ApiException, AttributeError)):
        run_in_pod(api_client, namespace)
    assert seen == [user]


def test_exec_is_refused_where_it_would_drop_the_impersonation(pool, credentials, namespace, audit):
    with pool.lease(credentials.impersonate("guest")) as api_client:
        with pytest.raises(rk.CredentialsError, match="impersonation"):
            run_in_pod(api_client, namespace)
        assert not audit.requests
        assert username(api_client) == "guest"


def test_an_idle_pool_leaves_no_socket_thread_or_file(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sockets, threads = sockets_to(plane.url), set(threading.enumerate())
    pool, kept = rk.ClientPool(max_size=4, idle_ttl=0.2), []
    for number in range(12):
        with pool.lease(rk.Credentials.from_kubeconfig(plane.kubeconfig_for(f"user-{number}"))) as api_client:
            kept.append(api_client)  # so that the garbage collector cannot do the pool's work
            assert username(api_client) == f"user-{number}"
            assert client.CoreV1Api(api_client).list_namespace(limit=1, async_req=True).get().items
    eventually(lambda: set(threading.enumerate()) <= threads)
    assert (len(pool), sockets_to(plane.url) - sockets, list(tmp_path.iterdir())) == (0, set(), [])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_lease_held_across_a_fork_shares_no_connection(plane, pool, credentials, user):
    with pool.lease(credentials) as api_client:
        username(api_client)
        parents = sockets_to(plane.url)
        if (child := os.fork()) == 0:
            works = False
            try:
                works = username(api_client) == user and sockets_to(plane.url) - parents
            finally:
                os._exit(0 if works else 1)
        assert os.waitpid(child, 0)[1] == 0
    assert (who(pool, credentials), sockets_to(plane.url)) == (user, parents)


def test_what_one_lessee_sets_reaches_no_other(pool, listen):
    heads = []
    credentials = rk.Credentials(listen(replying(JSON_HEAD % len(NAMESPACES) + NAMESPACES, heads)).url)
    with pool.lease(credentials) as first, pool.lease(credentials) as concurrent:
        first.set_default_header("Impersonate-User", "mine")
        first.cookie = first.user_agent = "mine"
        first.configuration.api_key.update(authorization="mine", BearerToken="mine")
        client.CoreV1Api(first).list_namespace()
        first.configuration.host = first.rest_client.pool_manager = None
        client.CoreV1Api(concurrent).list_namespace()
    with pool.lease(credentials) as later:
        client.CoreV1Api(later).list_namespace()
    assert [head.count("mine") for head in heads] == [4, 0, 0]
    assert pool.stats().builds == 1


def test_a_dynamic_lease_sends_its_own_headers_and_no_other_does(pool, credentials, namespace):
    def reads(dynamic):
        kind = dynamic.resources.get(api_version="v1", kind="Namespace")
        listed = dynamic.resources.get(api_version="v1", kind="NamespaceList")
        return [kind.get, kind.status.get, listed.base_resource().get]

    with pool.lease_dynamic(credentials) as first, pool.lease_dynamic(credentials) as second:
        first.client.set_default_header("Impersonate-User", "guest")
        for read in reads(first):
            with pytest.raises(client.ApiException, match="guest"):
                read(name=namespace)
        assert [read(name=namespace).metadata.name for read in reads(second)] == [namespace] * 3
        assert all(each.client is second for found in second.resources for each in found)
        assert second.version["kubernetes"]["major"] == "1"
        assert "apps" in second.resources.api_groups


def test_large_lists_travel_compressed(pool, credentials, other, namespace, monkeypatch):
    other.create(config_map(text="again " * 40_000))
    exchange, encodings = Transport.exchange, []

    def noting(*args):
        response = exchange(*args)
        encodings.append(response.headers.get("Content-Encoding"))
        return response

    monkeypatch.setattr(Transport, "exchange", noting)
    with pool.lease(credentials) as api_client:
        texts = [client.CoreV1Api(api_client).list_namespaced_config_map(namespace).items[-1].data["text"]]
    texts.append(Api(credentials, pool).list(CONFIG_MAPS, namespace)[-1]["data"]["text"])
    with rk.Watch(credentials, "v1", "ConfigMap", namespace=namespace) as listing:
        texts.append(next(listing).object["data"]["text"])
    assert (texts, encodings.count("gzip")) == (["again " * 40_000] * 3, 3)
