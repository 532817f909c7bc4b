"""Keeping an identity's token and certificates valid."""

from __future__ import annotations

import base64
import dataclasses
import math
import ssl
import threading
from datetime import datetime
from pathlib import Path
from time import time as now  # expiry is a date, and the monotonic clock stops while a machine sleeps

from reconcilekit import _telemetry
from reconcilekit._auth.config import Identity, Pem, TokenCallback, bearer_token
from reconcilekit._auth.exec_plugin import Issued, run_plugin
from reconcilekit._auth.tls import TlsMaterial, decode, read_file, server_context, shown
from reconcilekit._objects.errors import CredentialsError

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
            token = bearer_token(decode(read_file(token, "token file")), f"The token file {shown(token)}")
        return f"Bearer {token}" if isinstance(token, str) else None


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
