"""Which proxy leads to a server, and the SOCKS5 greeting."""

import contextlib
import ipaddress
import os
import socket
from urllib.parse import unquote

from urllib3.util import Url, parse_url

from reconcilekit._auth.config import Cluster, proxy_url


def proxy_for(cluster: Cluster) -> Url | None:
    """The cluster's own proxy, else the environment's, by the rules of Go's net/http."""
    if cluster.proxy:
        return proxy_url(cluster.proxy)
    server = parse_url(cluster.host)
    proxy = _variable("HTTPS_PROXY" if cluster.uses_tls else "HTTP_PROXY")
    port = server.port or (443 if cluster.uses_tls else 80)
    if not proxy or _is_exempt(str(server.host).strip("[]"), port):
        return None
    return proxy_url(proxy if "://" in proxy else f"http://{proxy}")


def proxy_login(proxy: Url) -> tuple[bytes, bytes] | None:
    user, _, password = (proxy.auth or "").partition(":")
    return (unquote(user).encode(), unquote(password).encode()) if proxy.auth else None


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_exempt(host: str, port: int) -> bool:
    address = _address(host)
    if host == "localhost" or (address is not None and address.is_loopback):
        return True
    rules = (rule.strip() for rule in _variable("NO_PROXY").lower().split(","))
    return any(_matches(rule, host, port) for rule in rules if rule)


def _matches(rule: str, host: str, port: int) -> bool:
    if rule == "*":
        return True
    if rule.count(":") == 1 or "]:" in rule:
        rule, _, only_port = rule.rpartition(":")
        if only_port != str(port):
            return False
    if (address := _address(host)) is not None:
        with contextlib.suppress(ValueError):
            return address in ipaddress.ip_network(rule.strip("[]"), strict=False)
        return False
    rule = rule.removeprefix("*") if rule.startswith("*.") else rule
    return host.endswith(rule) if rule.startswith(".") else host == rule or host.endswith(f".{rule}")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def socks_connect(sock: socket.socket, proxy: Url, host: str, port: int) -> None:
    """Ask a SOCKS5 proxy for a connection (RFC 1928 and 1929). The proxy resolves the name."""
    login = proxy_login(proxy)
    sock.sendall(b"\x05\x02\x00\x02" if login else b"\x05\x01\x00")
    greeting = _receive(sock, 2)
    if login and greeting == b"\x05\x02":
        sock.sendall(b"\x01" + b"".join(map(_counted, login)))
        if _receive(sock, 2)[1]:
            raise ConnectionError("the SOCKS5 proxy refused the user name and password")
    elif greeting != b"\x05\x00":
        raise ConnectionError("the proxy does not speak SOCKS5, or wants another way to log in")
    if (address := _address(host)) is None:
        destination = b"\x03" + _counted(host.encode("idna"))
    else:
        destination = (b"\x01" if address.version == 4 else b"\x04") + address.packed
    sock.sendall(b"\x05\x01\x00" + destination + port.to_bytes(2))
    _, refusal, _, address_type = _receive(sock, 4)
    if refusal:
        raise ConnectionError(f"the SOCKS5 proxy could not connect (reply {refusal})")
    bound_address = {1: 4, 4: 16}.get(address_type) or _receive(sock, 1)[0]
    _receive(sock, bound_address + 2)


def _counted(field: bytes) -> bytes:
    if len(field) > 255:
        raise ConnectionError("a name or password is too long for SOCKS5")
    return bytes([len(field)]) + field


def _receive(sock: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := sock.recv(count - len(data))):
            raise ConnectionError("the SOCKS5 proxy closed the connection")
        data += more
    return data
