"""Asking the server who we are, and servers and plugins that misbehave."""

import contextlib
import copy
import json
import os
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

import reconcilekit as rk
from reconcilekit._pool.client_pool import lease_transport

EXEC_V1 = "client.authentication.k8s.io/v1"
SECRET = "s3cr3t-value"


def review(pool, credentials):
    with lease_transport(pool, credentials) as transport:
        return transport.request(
            "POST",
            "/apis/authentication.k8s.io/v1/selfsubjectreviews",
            headers={"Content-Type": "application/json"},
            body=b"{}",
            timeout=30,
        )


def user_info(pool, credentials):
    reply = review(pool, credentials)
    assert reply.status == 201, reply.data
    return json.loads(reply.data)["status"]["userInfo"]


def who(pool, credentials):
    """The user that the server sees, less the prefix of a service account."""
    return user_info(pool, credentials)["username"].rpartition(":")[2]


def get(pool, credentials, target="/version", timeout=30):
    with lease_transport(pool, credentials) as transport:
        return transport.request("GET", target, headers={}, timeout=timeout)


def edited(kubeconfig, user=None, cluster=None):
    """With `user` in place of its user, and `cluster` merged into its cluster."""
    config = copy.deepcopy(kubeconfig)
    if user is not None:
        config["users"][0]["user"] = user
    config["clusters"][0]["cluster"].update(cluster or {})
    return config


def together(count, work):
    barrier = threading.Barrier(count)

    def run(_):
        barrier.wait()
        return work()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def sockets_to(url):
    """The local ports of this process's connections to a server."""
    port = int(url.rpartition(":")[2])
    return {c.laddr.port for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port}


def everything_in(error):
    """All that a logger could show of an error and of those behind it."""
    if error is None:
        return ""
    return f"{error} {error!r} {vars(error)} {everything_in(error.__cause__ or error.__context__)}"


class Clock:
    def __init__(self):
        self.now = float(int(time.time()))


class ExecPlugin:
    def __init__(self, folder, kubeconfig):
        self.folder, self._kubeconfig = folder, kubeconfig

    def runs_script(self, script):
        path = self.folder / "plugin"
        path.write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\necho >> runs\n{script}\n')
        path.chmod(0o700)

    def answers(self, before="", **status):
        reply = {"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status}
        (self.folder / "reply").write_text(json.dumps(reply))
        self.runs_script(f"{before}\ncat reply")

    def credentials(self, timeout=30, cluster=None, **fields):
        section = {"apiVersion": EXEC_V1, "command": os.fspath(self.folder / "plugin"), **fields}
        config = edited(self._kubeconfig, {"exec": section}, cluster)
        return rk.Credentials.from_kubeconfig(config, allow_exec=True, exec_timeout=timeout)

    @property
    def runs(self):
        return len((self.folder / "runs").read_text())


class Listener:
    """A connection stays open after `handle` returns, unless `handle` closed it."""

    def __init__(self, handle):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self.url = f"http://{self.address}"
        self.connections = []
        self._handle = handle
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self):
        self._handle = None
        for sock in (self._socket, *self.connections):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                self.connections.append(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with contextlib.suppress(OSError):
            if handle := self._handle:
                handle(connection)


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := connection.recv(1)):
            raise ConnectionError
        head += byte
    return head.decode()


def replying(content, heads=None, hang_up=False):
    def handle(connection):
        while True:
            head = read_head(connection)
            if heads is not None:
                heads.append(head)
            connection.sendall(content)
            if hang_up:
                return connection.close()

    return handle


def relay(connection, url):
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as upstream:
        peers = {connection: upstream, upstream: connection}
        with contextlib.suppress(ValueError):  # the listener closed the connection
            while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[source].sendall(data)
