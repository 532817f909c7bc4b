"""Running a kubeconfig's exec plugin: the client.authentication.k8s.io protocol."""

import base64
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from reconcilekit._auth.config import Cluster, Plugin, bearer_token
from reconcilekit._auth.tls import shown
from reconcilekit._objects.errors import CredentialsError
from reconcilekit._objects.text import inert

_POLL_SECONDS = 0.25
_MAX_OUTPUT = 2**20
_LOOKS_SECRET = re.compile(r"-----BEGIN .*?(?:-----END [^-]*-----|\Z)|[\w+=.~-]{32,}", re.DOTALL)


class Issued(NamedTuple):
    token: str | None
    certificate: bytes | None
    key: bytes | None
    expires_at: float | None

    def __repr__(self) -> str:
        return "<Issued>"


def run_plugin(plugin: Plugin, cluster: Cluster, ca: bytes | None) -> Issued:
    name = f"The exec plugin {shown(plugin.command)}"
    with _start(plugin, _request(plugin, cluster, ca), name) as process:
        try:
            output, complaints = _collect(process, plugin.timeout)
        finally:
            finished = process.poll() is not None
            if not finished:
                _kill(process)
    if len(output) + len(complaints) > _MAX_OUTPUT:
        raise CredentialsError(f"{name} printed more than {_MAX_OUTPUT // 2**20} MiB.")
    if not finished:
        raise CredentialsError(f"{name} did not finish in {plugin.timeout:g} s.{_quote(complaints, plugin)}")
    if process.returncode:
        raise CredentialsError(f"{name} exited with status {process.returncode}.{_quote(complaints, plugin)}")
    return _issued(output, plugin.api_version, name)


def _request(plugin: Plugin, cluster: Cluster, ca: bytes | None) -> str:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.wants_cluster:
        fields = {
            "server": cluster.host,
            "tls-server-name": cluster.server_name,
            "insecure-skip-tls-verify": cluster.insecure,
            "certificate-authority-data": base64.b64encode(ca or b"").decode(),
            "proxy-url": cluster.proxy,
            "config": orjson.loads(plugin.cluster_config),
        }
        spec["cluster"] = {name: value for name, value in fields.items() if value}
    return orjson.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}).decode()


def _start(plugin: Plugin, request: str, name: str) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [plugin.command, *plugin.args],
            env={**os.environ, **dict(plugin.env), "KUBERNETES_EXEC_INFO": request},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # so that a timeout ends its children too
        )
    except FileNotFoundError:
        problem = f"was not found. {inert(' '.join(plugin.install_hint.split()))}".rstrip()
    except OSError as error:
        problem = f"cannot be run: {error.strerror}."
    except ValueError:
        problem = "has an argument or a variable that no process can be given."
    raise CredentialsError(f"{name} {problem}")


def _collect(process: subprocess.Popen[bytes], timeout: float) -> tuple[bytes, bytes]:
    """What it printed until it exited or ran out of time. A child that keeps the pipes is not waited for."""
    deadline = time.monotonic() + timeout
    while True:
        exited = process.poll() is not None
        try:
            return process.communicate(timeout=_POLL_SECONDS)
        except subprocess.TimeoutExpired as waiting:
            output, complaints = waiting.stdout or b"", waiting.stderr or b""
        if exited or time.monotonic() >= deadline or len(output) + len(complaints) > _MAX_OUTPUT:
            return output, complaints


def _kill(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def _quote(complaints: bytes, plugin: Plugin) -> str:
    """The end of its stderr, which says why, less whatever we gave it and whatever looks like a secret."""
    text = complaints.decode(errors="replace")
    given = [value for _, value in plugin.env]
    given += [arg.partition("=")[2] if arg.startswith("-") else arg for arg in plugin.args]
    for value in sorted(given, key=len, reverse=True):
        if len(value) >= 6:
            text = text.replace(value, "[hidden]")
    text = " ".join(_LOOKS_SECRET.sub("[hidden]", text).split())
    return f" It said: {inert(text[-500:])}" if text else ""


def _issued(output: bytes, api_version: str, name: str) -> Issued:
    reply = None
    with contextlib.suppress(ValueError):  # the error holds the whole output
        reply = orjson.loads(output.decode(json.detect_encoding(output)))
    if not isinstance(reply, dict) or reply.get("kind") != "ExecCredential":
        raise CredentialsError(f"{name} did not print an ExecCredential as JSON.")
    if reply.get("apiVersion") != api_version:
        raise CredentialsError(f"{name} did not answer in {api_version}, which the kubeconfig asks for.")
    status = reply["status"] if isinstance(reply.get("status"), dict) else {}
    token, certificate, key = map(status.get, ("token", "clientCertificateData", "clientKeyData"))
    if not (token or certificate or key):
        raise CredentialsError(f"{name} returned neither a token nor a certificate.")
    if (certificate or key) and not all(part and isinstance(part, str) for part in (certificate, key)):
        raise CredentialsError(f"{name} must return a certificate and its key together, as PEM.")
    return Issued(
        bearer_token(token, f"{name} returned a token that") if token else None,
        certificate.encode() if certificate else None,
        key.encode() if key else None,
        _expiry(status.get("expirationTimestamp"), name),
    )


def _expiry(timestamp: Any, name: str) -> float | None:
    if timestamp is None:
        return None
    with contextlib.suppress(TypeError, ValueError):
        if (moment := datetime.fromisoformat(timestamp)).tzinfo:
            return moment.timestamp()
    raise CredentialsError(f"{name} returned an expirationTimestamp that is not RFC 3339.")
