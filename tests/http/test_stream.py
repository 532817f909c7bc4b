import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import reconcilekit as rk
from reconcilekit._http.transport import Stream
from reconcilekit._pool.client_pool import lease_transport
from tests.connections import replying, sockets_to
from tests.support import config_map

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def stream_of(pool):
    def make(credentials, target="/", read_timeout=600):
        with lease_transport(pool, credentials) as transport:
            return Stream(transport, target, headers={}, connect_timeout=600, read_timeout=read_timeout)

    return make


def read_all(stream):
    stream.open()
    return b"".join(stream.chunks())


def test_events_arrive_as_they_happen_and_closing_frees_the_socket(plane, credentials, other, stream_of):
    other.create(config_map("first"))
    path = other.path(config_map(), named=False)
    version = other.send("GET", path)[1]["metadata"]["resourceVersion"]
    before = sockets_to(plane.url)
    stream = stream_of(credentials, f"{path}?watch=1&resourceVersion={version}")
    assert sockets_to(plane.url) <= before
    assert stream.open().status == 200
    chunks = stream.chunks()
    for name in ("second", "third"):
        other.create(config_map(name))
        assert json.loads(next(chunks))["object"]["metadata"]["name"] == name
    stream.close()
    assert sockets_to(plane.url) <= before


def test_a_401_is_refreshed_and_another_refusal_comes_with_its_body(plane, token_of, stream_of):
    tokens = iter(["revoked", token_of("powerless")])
    credentials = rk.Credentials(plane.url, ca=plane.ca_certificate, token=tokens.__next__)
    reply = stream_of(credentials, "/api/v1/pods?watch=1").open()
    assert reply.status == 403
    assert b"powerless" in reply.data


def test_a_clean_end_ends_the_chunks(listen, stream_of):
    server = listen(replying(CHUNKED + b"2\r\nok\r\n0\r\n\r\n"))
    assert (read_all(stream_of(rk.Credentials(server.url))), sockets_to(server.url)) == (b"ok", set())


@pytest.mark.parametrize(
    ("hang_up", "timeout", "cause"), [(True, 600, "broke off"), (False, 0.2, "timed out")]
)
def test_a_broken_or_silent_body_is_an_error(listen, stream_of, hang_up, timeout, cause):
    server = listen(replying(CHUNKED + b"2\r\nok\r\n", hang_up=hang_up))
    with pytest.raises(rk.UnreachableError, match=cause):
        read_all(stream_of(rk.Credentials(server.url), read_timeout=timeout))
    assert not sockets_to(server.url)


@pytest.mark.parametrize(
    ("scheme", "answer"),
    [("https", b""), ("http", b""), ("http", CHUNKED), ("http", b"HTTP/1.0 200 OK\r\n\r\n")],
    ids=["handshake", "headers", "body", "body that ends with the connection"],
)
def test_closing_from_another_thread_ends_a_stall(listen, stream_of, scheme, answer):
    stalled = threading.Event()

    def stall(connection):
        connection.recv(65536)
        connection.sendall(answer)
        stalled.wait(0.1)  # lets the reader reach its blocking call
        stalled.set()

    server = listen(stall)
    stream = stream_of(rk.Credentials(f"{scheme}://{server.address}"))
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(read_all, stream)
        assert stalled.wait(60)
        stream.close()
        stream.close()
        with pytest.raises(rk.UnreachableError, match="was closed"):
            reading.result(60)
    assert not sockets_to(server.url)


def test_closing_does_not_wait_for_a_credential_source(plane, stream_of):
    tokens, release = ["revoked"], threading.Event()

    def token():
        if not tokens:
            stream.close()
            release.wait(600)
        return tokens.pop()

    stream = stream_of(rk.Credentials(plane.url, ca=plane.ca_certificate, token=token))
    with pytest.raises(rk.UnreachableError, match="was closed"):
        stream.open()
    release.set()


def test_a_stream_closed_before_it_opens_never_connects(listen, stream_of):
    server = listen(replying(CHUNKED))
    stream = stream_of(rk.Credentials(server.url))
    stream.close()
    with pytest.raises(rk.UnreachableError, match="was closed"):
        stream.open()
    assert not server.connections
