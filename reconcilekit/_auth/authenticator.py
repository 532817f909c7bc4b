"""Keeping an identity's token and certificates valid, from files or a client.authentication.k8s.io exec plugin."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import math
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
import time
from datetime import datetime
from pathlib import Path
from time import time as now  # expiry is a date, and the monotonic clock stops while a machine sleeps
from typing import Any, NamedTuple

import orjson

from reconcilekit import _telemetry
from reconcilekit._auth.config import Cluster, Identity, Pem, Plugin, TokenCallback, bearer_token
from reconcilekit._auth.tls import TlsMaterial, decode, read_file, server_context, shown
from reconcilekit._objects.errors import CredentialsError, InputError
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
    from reconcilekit._objects.documents import read_documents  # most logins need no YAML parser

    reply = None
    with contextlib.suppress(InputError):  # the error may quote the output
        reply = next(iter(read_documents(output, name)), None)
    if not isinstance(reply, dict) or reply.get("kind") != "ExecCredential":
        raise CredentialsError(f"{name} did not print an ExecCredential as JSON or YAML.")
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


_REREAD_SECONDS = 1.0
_CALLBACK_SECONDS = 60.0  # how long a callback's token lasts if it names no expiry, and how long it may take
_EXPIRY_MARGIN = 10.0


@dataclasses.dataclass(frozen=True, repr=False)
class Authentication:
    """A request's Authorization header and TLS identity. Two are equal when the server could not tell them apart."""

    authorization: str | None
    material: TlsMaterial
    context: ssl.SSLContext | None = dataclasses.field(compare=False)
    fresh_until: float = dataclasses.field(compare=False)


class Authenticator:
    """One thread asks the source. The others wait, and share its answer or its failure."""

    def __init__(self, identity: Identity) -> None:
        self._cluster, self._login = identity.cluster, identity.login
        sources = self._cluster.ca, self._login.token, self._login.certificate, self._login.key
        self._has_files = any(isinstance(source, Path) for source in sources)
        self._lock = threading.Lock()
        self._auth: Authentication | None = None
        self._issued: Issued | None = None
        self._issued_until = -math.inf
        self._failure: CredentialsError | None = None
        self._files_failing = False
        self._spare_token = self._login.spare_token

    def current(self) -> Authentication:
        auth = self._auth
        if auth is not None and now() < auth.fresh_until:
            return auth
        return self._renew(auth, rejected=False)

    def after_rejection(self, auth: Authentication) -> Authentication | None:
        """New credentials to try after a 401, or None if the source still gives the same."""
        renewed = self._renew(auth, rejected=True)
        return None if renewed == auth else renewed

    def _renew(self, old: Authentication | None, *, rejected: bool) -> Authentication:
        earlier_failure = self._failure
        patience = self._login.plugin.timeout + 5 if self._login.plugin else _CALLBACK_SECONDS
        if not self._lock.acquire(timeout=patience):
            raise CredentialsError(f"Another thread has been waiting for credentials for {patience:g} s.")
        try:
            if self._failure is not earlier_failure and self._failure is not None:
                raise CredentialsError(str(self._failure)) from self._failure.__cause__
            if self._auth is None or self._auth is old:
                self._replace_auth(rejected)
            assert self._auth is not None
            return self._auth
        finally:
            self._lock.release()

    def _replace_auth(self, rejected: bool) -> None:
        is_issued = self._login.plugin is not None or callable(self._login.token)
        try:
            if is_issued and (rejected or now() >= self._issued_until):
                self._auth, self._issued_until = None, -math.inf
                self._issued = self._issue()
                lasts_until = _renewal_time(self._issued.expires_at)
                self._auth = self._assemble(lasts_until)
                self._issued_until = lasts_until
            else:
                self._auth = self._reread(self._issued_until if is_issued else math.inf)
        except CredentialsError as error:
            self._failure = error
            raise
        self._failure = None

    def _reread(self, lasts_until: float) -> Authentication:
        try:
            auth = self._assemble(lasts_until)
        except CredentialsError as error:
            if self._auth is None:
                raise
            # A rotation may be half done. As in client-go, the last good files still serve.
            if not self._files_failing:
                _telemetry.log("warning", "pool.reread_failed", host=self._cluster.host, error=str(error))
            self._files_failing = True
            return dataclasses.replace(self._auth, fresh_until=min(lasts_until, now() + _REREAD_SECONDS))
        self._files_failing = False
        return auth

    def _issue(self) -> Issued:
        if self._login.plugin:
            return run_plugin(self._login.plugin, self._cluster, _read(self._cluster.ca, "CA file"))
        assert callable(self._login.token)
        return _call(self._login.token)

    def _assemble(self, lasts_until: float) -> Authentication:
        issued = self._issued or Issued(None, None, None, None)
        material = TlsMaterial(
            self._cluster.insecure,
            _read(self._cluster.ca, "CA file"),
            issued.certificate or _read(self._login.certificate, "client certificate"),
            issued.key or _read(self._login.key, "client key"),
        )
        return Authentication(
            self._authorization(issued.token),
            material,
            server_context(material) if self._cluster.uses_tls else None,
            min(lasts_until, now() + _REREAD_SECONDS) if self._has_files else lasts_until,
        )

    def _authorization(self, issued: str | None) -> str | None:
        if self._login.basic:
            return "Basic " + base64.b64encode(":".join(self._login.basic).encode(errors="replace")).decode()
        token = issued or self._login.token
        if isinstance(token, Path):
            token = self._token_in(token)
        return f"Bearer {token}" if isinstance(token, str) else None

    def _token_in(self, path: Path) -> str:
        try:
            token = bearer_token(decode(read_file(path, "token file")), f"The token file {shown(path)}")
        except CredentialsError:
            if self._spare_token is None:
                raise
            return self._spare_token
        self._spare_token = None  # as in client-go, the file's last token serves from now on
        return token


def _read(source: Pem | None, what: str) -> bytes | None:
    if source is None:
        return None
    return decode(read_file(source, what) if isinstance(source, Path) else source).encode()


def _renewal_time(expires_at: float | None) -> float:
    """Just before the expiry, so that no request is in flight at it, but never at once: clocks disagree."""
    if expires_at is None or expires_at == math.inf:
        return math.inf
    moment = now()
    return max(expires_at - min(_EXPIRY_MARGIN, (expires_at - moment) / 10), moment + _REREAD_SECONDS)


def _call(callback: TokenCallback) -> Issued:
    try:
        answer = callback()
    except Exception as error:
        raise CredentialsError(f"The token callback raised {type(error).__name__}.") from error
    token, expiry = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
    if expiry is None:
        expiry = now() + _CALLBACK_SECONDS
    elif isinstance(expiry, datetime) and expiry.tzinfo:
        expiry = expiry.timestamp()
    if not isinstance(expiry, int | float) or math.isnan(expiry):
        raise CredentialsError("A token's expiry must be a datetime with a time zone, or seconds since 1970.")
    return Issued(bearer_token(token, "The token from the callback"), None, None, expiry)
