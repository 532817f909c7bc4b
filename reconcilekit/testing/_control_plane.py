"""A real etcd and kube-apiserver on loopback, its audit log, and TLS contexts for what attaches to it."""

from __future__ import annotations

import base64
import contextlib
import csv
import secrets
import socket
import ssl
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qs, urlsplit

import orjson
import urllib3

from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit.testing._key_pair import KeyPair
from reconcilekit.testing._programs import ControlPlaneError, ProcessGroup, find_binary

if TYPE_CHECKING:
    from reconcilekit._auth.credentials import Credentials

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        {"level": "None", "users": ["system:apiserver", "system:kube-controller-manager"]},
        {"level": "Metadata"},
    ],
}
_WRITE_VERBS = frozenset({"create", "update", "patch", "delete", "deletecollection"})


@pickled_by_public_name
@dataclass(frozen=True)
class Request:
    """One request, as the server saw it. `status` is None until the server has logged its answer."""

    user: str
    verb: str
    uri: str
    resource: str
    subresource: str
    namespace: str
    name: str
    status: int | None

    @property
    def is_write(self) -> bool:
        """Whether it asked for a change. A dry run does not."""
        return self.verb in _WRITE_VERBS and "dryRun" not in parse_qs(urlsplit(self.uri).query)


class AuditLog:
    """The requests that arrived since this object was made, or since `reset()`.

    The server logs a request before it handles it, so a call that has returned is always counted.
    """

    def __init__(self, path: Path, user: str | None) -> None:
        self._path = path
        self._user = user
        self.reset()

    def reset(self) -> None:
        """Forget the requests so far, and count from now."""
        self._offset = self._path.stat().st_size
        self._seen: dict[str, Request] = {}

    @property
    def requests(self) -> list[Request]:
        """Every request, in the order in which they arrived."""
        with self._path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self._take(line)
        return list(self._seen.values())

    @property
    def writes(self) -> list[Request]:
        """The requests that asked for a change, without dry runs."""
        return [request for request in self.requests if request.is_write]

    def _take(self, line: bytes) -> None:
        try:
            event = orjson.loads(line)
        except orjson.JSONDecodeError:  # we began inside a line, or the server was killed inside one
            return
        user = event["user"].get("username", "")
        began_earlier = event["stage"] != "RequestReceived" and event["auditID"] not in self._seen
        if began_earlier or self._user not in (None, user):
            return
        target = event.get("objectRef", {})
        self._seen[event["auditID"]] = Request(
            user=user,
            verb=event["verb"],
            uri=event["requestURI"],
            resource=target.get("resource", ""),
            subresource=target.get("subresource", ""),
            namespace=target.get("namespace", ""),
            name=target.get("name", ""),
            status=event.get("responseStatus", {}).get("code"),
        )


_START_TIMEOUT = 120
_START_ATTEMPTS = 3
_MASTERS = ("system:masters",)


class ControlPlane:
    """etcd and kube-apiserver on 127.0.0.1, with RBAC and an audit log. Use it in a `with` block.

    `controller_manager` adds garbage collection and the workload controllers. There is no scheduler
    and no kubelet. `tokens` maps more bearer tokens to user names. `version`, such as "1.30", is
    installed from conda-forge. The processes end with the block, or with this process if it is killed.
    """

    def __init__(
        self,
        *,
        controller_manager: bool = False,
        tokens: Mapping[str, str] | None = None,
        version: str | None = None,
        apiserver_flags: Sequence[str] = (),
    ) -> None:
        if sys.platform == "win32":
            raise ControlPlaneError("kube-apiserver does not run on Windows. Run the tests under WSL.")
        try:
            from reconcilekit.testing._pki import Authority
        except ImportError as error:
            raise ControlPlaneError(
                "A control plane needs the extra: install reconcilekit[testing]."
            ) from error
        programs = ["etcd", "kube-apiserver", *(["kube-controller-manager"] if controller_manager else [])]
        self._binaries = {name: find_binary(name, version) for name in programs}
        self._tokens = dict(tokens or {})
        self._apiserver_flags = tuple(apiserver_flags)
        self._authority = Authority()
        self._admin_token = secrets.token_urlsafe(24)
        self._group: ProcessGroup | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Start the processes, and wait until the API server answers. A `with` block calls it for you."""
        for attempts_left in reversed(range(_START_ATTEMPTS)):
            try:
                self._start()
                break
            except BaseException as error:
                self.stop()
                # A port that was free when we chose it may be taken before it is bound.
                if not attempts_left or "address already in use" not in str(error):
                    raise
        return self

    def stop(self) -> None:
        """End the processes, and remove their files."""
        if self._group is not None:
            self._group.close()
            self._group = None

    def restart_api_server(self) -> None:
        """Kill the API server, and start it again on the same port and data."""
        self._processes.kill("kube-apiserver")
        self._start_api_server()

    @property
    def url(self) -> str:
        """The API server's address."""
        return f"https://127.0.0.1:{self._port}"

    @property
    def pids(self) -> tuple[int, ...]:
        """The IDs of its processes."""
        return self._processes.pids

    @property
    def ca_certificate(self) -> bytes:
        """The PEM of the authority that signed the server's certificate."""
        return self._authority.certificate

    @property
    def kubeconfig(self) -> Path:
        """A kubeconfig file for the user "admin", who may do anything."""
        return self._processes.folder / "admin.kubeconfig"

    @property
    def credentials(self) -> Credentials:
        """Credentials for the user "admin", who may do anything."""
        from reconcilekit._auth.credentials import Credentials

        return Credentials.from_kubeconfig(self.kubeconfig)

    def issue_certificate(self, name: str, groups: Sequence[str] = ()) -> KeyPair:
        """PEM that this cluster trusts: for a client, or for a webhook or proxy on 127.0.0.1."""
        return self._authority.issue(name, groups)

    def kubeconfig_for(self, user: str, groups: Sequence[str] = _MASTERS) -> dict[str, Any]:
        """A kubeconfig for a new user. With `groups=()` it may do only what RBAC grants it."""
        pair = self.issue_certificate(user, groups)
        return self._kubeconfig(
            {"client-certificate-data": _base64(pair.certificate), "client-key-data": _base64(pair.key)}
        )

    def audit(self, user: str | None = None) -> AuditLog:
        """Start counting the requests of one user, or of everyone but the control plane itself."""
        return AuditLog(self._processes.folder / "audit.log", user)

    @property
    def _processes(self) -> ProcessGroup:
        if self._group is None:
            raise ControlPlaneError("This control plane is not running. Use it in a `with` block.")
        return self._group

    def _kubeconfig(self, user: dict[str, str]) -> dict[str, Any]:
        cluster = {"server": self.url, "certificate-authority-data": _base64(self.ca_certificate)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }

    def _start(self) -> None:
        self._group = ProcessGroup()
        self._port, self._etcd_port, peer_port = _free_ports(3)
        self._write_files()
        client, peer = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{peer_port}"
        self._run(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        self._start_api_server()
        if "kube-controller-manager" in self._binaries:
            self._run(
                "kube-controller-manager",
                "--kubeconfig=manager.kubeconfig",
                "--secure-port=0",
                "--leader-elect=false",
                "--service-account-private-key-file=signing.key",
                "--root-ca-file=ca.crt",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
            )
            self._await("/api/v1/namespaces/default/serviceaccounts/default", "kube-controller-manager")

    def _write_files(self) -> None:
        serving = self.issue_certificate("kube-apiserver")
        files = {
            "ca.crt": self.ca_certificate,
            "serving.crt": serving.certificate,
            "serving.key": serving.key,
            "signing.key": self.issue_certificate("service-accounts").key,
            "audit-policy.json": orjson.dumps(_AUDIT_POLICY),
            "audit.log": b"",
            "admin.kubeconfig": orjson.dumps(self._kubeconfig({"token": self._admin_token})),
            "manager.kubeconfig": orjson.dumps(self.kubeconfig_for("system:kube-controller-manager")),
        }
        for name, content in files.items():
            (self._processes.folder / name).write_bytes(content)
        with (self._processes.folder / "tokens.csv").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow([self._admin_token, "admin", "admin", *_MASTERS])
            rows.writerows([token, user, user] for token, user in self._tokens.items())

    def _start_api_server(self) -> None:
        self._run(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=signing.key",
            "--service-account-signing-key-file=signing.key",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--enable-aggregator-routing=true",  # so that it never dials a Service's cluster address
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged=true",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=100000",
            *self._apiserver_flags,
        )
        self._await("/readyz", "kube-apiserver")
        self._await("/api/v1/namespaces/default", "kube-apiserver")

    def _run(self, name: str, *flags: str) -> None:
        # A bare environment, so that no ambient kubeconfig, proxy or ETCD_* setting reaches it.
        # Go collects garbage less often with GOGC, which saves a sixth of the CPU for twice the memory.
        environment = {"ETCD_UNSUPPORTED_ARCH": "arm64", "GOGC": "400"}
        self._processes.start(name, [str(self._binaries[name]), *flags], environment)

    def _await(self, path: str, program: str) -> None:
        context = ssl.create_default_context(cadata=self.ca_certificate.decode())
        headers = {"Authorization": f"Bearer {self._admin_token}"}
        deadline = time.monotonic() + _START_TIMEOUT
        with urllib3.HTTPSConnectionPool(
            "127.0.0.1", self._port, ssl_context=context, headers=headers, timeout=5, retries=False
        ) as connections:
            while not (exited := self._processes.exited()) and time.monotonic() < deadline:
                with contextlib.suppress(urllib3.exceptions.HTTPError):
                    if connections.request("GET", path).status == 200:
                        return
                time.sleep(0.1)
        culprit, problem = (
            (exited[0], "exited") if exited else (program, f"was not ready in {_START_TIMEOUT} s")
        )
        raise ControlPlaneError(f"{culprit} {problem}. Its log ends:\n{self._processes.log_tail(culprit)}")


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def context_for(
    plane: ControlPlane, name: str, groups: tuple[str, ...] = (), *, serving: bool
) -> ssl.SSLContext:
    """It presents a new certificate from the cluster's authority, and trusts that authority alone."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=plane.ca_certificate.decode())
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(plane.issue_certificate(name, groups)))
        file.flush()
        context.load_cert_chain(file.name)
    return context
