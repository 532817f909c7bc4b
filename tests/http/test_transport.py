import base64
import json
import ssl
import subprocess
import sys
import time

import pytest

import reconcilekit as rk
from reconcilekit._http.route import proxy_for
from reconcilekit._pool.client_pool import lease_transport
from reconcilekit.testing._pki import Authority
from tests.connections import (
    SECRET,
    edited,
    everything_in,
    get,
    read_head,
    relay,
    replying,
    sockets_to,
    together,
    who,
)

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def test_a_request_imports_neither_kubernetes_nor_structlog(plane):
    script = """
import sys, reconcilekit as rk
from reconcilekit._pool.client_pool import lease_transport
with rk.ClientPool() as pool, lease_transport(
    pool, rk.Credentials.from_kubeconfig(sys.argv[1])
) as transport:
    reply = transport.request("GET", "/version", headers={}, timeout=30)
print(reply.status, reply.headers["CONTENT-type"], {"kubernetes", "structlog"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script, plane.kubeconfig], text=True)
    assert output == "200 application/json set()\n"


def test_32_threads_keep_their_connections(plane, pool, credentials):
    before = sockets_to(plane.url)
    seen = set()
    for _ in range(4):
        together(32, lambda: get(pool, credentials))
        seen |= sockets_to(plane.url) - before
    assert 0 < len(seen) <= 32
    assert seen <= sockets_to(plane.url)


def test_only_the_named_authority_and_server_name_are_trusted(plane, pool, tmp_path, monkeypatch):
    (tmp_path / "system.pem").write_bytes(plane.ca_certificate)
    monkeypatch.setattr(
        "reconcilekit._auth.tls._contexts", {}
    )  # one may live on that has read the system's file
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    commented = "# Főtanúsítvány\n".encode() + plane.ca_certificate
    for trusted in ({}, {"ca": commented, "server_name": "localhost"}):
        assert get(pool, rk.Credentials(plane.url, **trusted)).status == 200
    for untrusted in ({"ca": Authority().certificate}, {"ca": commented, "server_name": "wrong.invalid"}):
        with pytest.raises(rk.CredentialsError, match="is not trusted"):
            get(pool, rk.Credentials(plane.url, **untrusted))


def test_verification_can_be_skipped_with_a_warning(plane, pool):
    with pytest.warns(match="Unverified"):
        assert get(pool, rk.Credentials(plane.url, insecure=True)).status == 200


@pytest.mark.parametrize("status", [302, 401, 429, 503])
def test_nothing_is_followed_or_repeated_and_the_path_prefix_is_kept(pool, listen, status):
    heads = []
    answer = f"HTTP/1.1 {status} X\r\nLocation: /other\r\nRetry-After: 600\r\nContent-Length: 2\r\n\r\nno"
    server = listen(replying(answer.encode(), heads))
    reply = get(pool, rk.Credentials(f"{server.url}/clusters/a/"), "/x/a%2Fb?c=%20")
    assert (reply.status, reply.data) == (status, b"no")
    assert [head.split()[1] for head in heads] == ["/clusters/a/x/a%2Fb?c=%20"]


def drip(connection):
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n")
    while True:
        connection.sendall(b".")
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("handle", "timeout", "cause"),
    [
        (replying(b""), 0.2, "timed out"),
        (drip, 0.2, "timed out"),
        (replying(b"", hang_up=True), 30, "closed connection"),
        (replying(OK[:-1], hang_up=True), 30, "broke off"),
        (replying(b"SSH-2.0\r\n"), 30, "not HTTP"),
    ],
)
def test_a_network_failure_names_its_cause_and_is_not_retried(pool, listen, handle, timeout, cause):
    server = listen(handle)
    with pytest.raises(rk.UnreachableError, match=cause):
        get(pool, rk.Credentials(server.url), timeout=timeout)
    assert (len(server.connections), sockets_to(server.url)) == (1, set())


def test_a_header_cannot_smuggle_another(pool, credentials):
    with lease_transport(pool, credentials) as transport, pytest.raises(rk.InputError) as caught:
        transport.request("GET", "/version", headers={"A": f"{SECRET}\r\nB: c"}, timeout=30)
    assert SECRET not in everything_in(caught.value)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxy_url_is_honoured_with_its_password(plane, pool, kubeconfig, user, listen, tmp_path, scheme):
    heads = []
    (tmp_path / "pem").write_bytes(b"".join(plane.issue_certificate("proxy")))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    context.num_tickets = 0

    def tunnel(connection):
        if scheme == "https":
            connection = context.wrap_socket(connection, server_side=True)
        with connection:
            heads.append(read_head(connection))
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            relay(connection, plane.url)

    config = edited(kubeconfig, cluster={"proxy-url": f"{scheme}://me:p%40ss@{listen(tunnel).address}"})
    assert who(pool, rk.Credentials.from_kubeconfig(config)) == user
    assert heads[0].startswith(f"CONNECT {plane.url.removeprefix('https://')} ")
    assert base64.b64encode(b"me:p@ss").decode() in heads[0]


def test_a_socks5_proxy_is_honoured(plane, pool, kubeconfig, user, listen):
    heard = []

    def tunnel(connection):
        for answer in (b"\x05\x02", b"\x01\x00", b"\x05\x00\x00\x01" + bytes(6)):
            heard.append(connection.recv(512))
            connection.sendall(answer)
        relay(connection, plane.url)

    config = edited(kubeconfig, cluster={"proxy-url": f"socks5://me:pw@{listen(tunnel).address}"})
    assert who(pool, rk.Credentials.from_kubeconfig_text(json.dumps(config))) == user
    port = int(plane.url.rpartition(":")[2]).to_bytes(2)
    assert heard == [b"\x05\x02\x00\x02", b"\x01\x02me\x02pw", b"\x05\x01\x00\x01\x7f\x00\x00\x01" + port]


def test_a_proxy_that_refuses_is_named_without_its_password(plane, pool, listen):
    proxy = listen(replying(b"HTTP/1.1 407 Who are you\r\n\r\n"))
    with pytest.raises(rk.UnreachableError, match=f"proxy {proxy.address}.*407") as caught:
        get(pool, rk.Credentials(plane.url, proxy=f"http://me:{SECRET}@{proxy.address}"))
    assert SECRET not in everything_in(caught.value)


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.shop.invalid", "", True),
        ("api.shop.invalid", "*", False),
        ("api.shop.invalid", "other, SHOP.invalid", False),
        ("api.shop.invalid", "hop.invalid", True),
        ("shop.invalid", ".shop.invalid", True),
        ("api.shop.invalid", "*.shop.invalid:443", False),
        ("api.shop.invalid:6443", "shop.invalid:443", True),
        ("192.0.2.7", "192.0.2.0/24", False),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("127.0.0.1", "", False),
    ],
)
def test_the_proxy_variables_are_read_as_go_reads_them(monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:2")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    proxy = proxy_for(rk.Credentials(host)._identity.cluster)  # which connects to nothing
    assert (proxy and proxy.url) == ("http://127.0.0.1:2" if proxied else None)
