"""Who we are and whom we trust: the key of a pooled client.

Nothing here has a repr that shows its fields, and no error quotes a value that may be secret.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from reconcilekit._objects.errors import CredentialsError

TokenCallback = Callable[[], str | tuple[str, datetime | float]]
# A path stands for whatever the file holds at the time, so a rotation keeps the key.
Pem = bytes | Path

MAX_IMPERSONATED_VALUES = 1000
_TOKEN = re.compile(r"[!-~]+")
_UNFIT_FOR_URL = re.compile(r"[\x00-\x20\x7f\\]")


@dataclass(frozen=True, repr=False)
class Cluster:
    host: str
    ca: Pem | None = None
    server_name: str = ""
    insecure: bool = False
    proxy: str = ""

    def __post_init__(self) -> None:
        if self.insecure and self.ca:
            raise CredentialsError(
                "A certificate authority and skipping TLS verification exclude each other."
            )
        if self.server_name and not re.fullmatch(r"[\w:-]{1,63}(\.[\w-]{1,63})*\.?", self.server_name):
            raise CredentialsError("The TLS server name is not a host name.")
        if self.proxy:
            proxy_url(self.proxy)

    @property
    def uses_tls(self) -> bool:
        return self.host.startswith("https:")


@dataclass(frozen=True, repr=False)
class Plugin:
    command: str
    args: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    api_version: str
    install_hint: str
    wants_cluster: bool
    cluster_config: bytes  # JSON
    timeout: float


@dataclass(frozen=True, repr=False)
class Login:
    token: str | Path | TokenCallback | None = None
    basic: tuple[str, str] | None = None
    certificate: Pem | None = None
    key: Pem | None = None
    plugin: Plugin | None = None
    spare_token: str | None = None  # serves until the file in `token` has held one

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise CredentialsError("A client certificate and its key must be given together.")
        if self.token and self.basic:
            raise CredentialsError("A token and a user name with a password exclude each other.")


@dataclass(frozen=True, repr=False)
class Impersonation:
    user: str
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def __post_init__(self) -> None:
        if not self.user:
            raise CredentialsError("Impersonation needs a user name.")
        if len(self.groups) + sum(len(values) for _, values in self.extra) > MAX_IMPERSONATED_VALUES:
            raise CredentialsError(
                f"Impersonation takes at most {MAX_IMPERSONATED_VALUES} groups and extras."
            )
        self.headers()

    def headers(self) -> list[tuple[str, str]]:
        pairs = [("Impersonate-User", self.user)]
        if self.uid:
            pairs.append(("Impersonate-Uid", self.uid))
        pairs += [("Impersonate-Group", group) for group in self.groups]
        for key, values in self.extra:
            name = "Impersonate-Extra-" + quote(_header_value(key), safe="", encoding="latin-1")
            pairs += [(name, value) for value in values]
        return [(name, _header_value(value)) for name, value in pairs]


@dataclass(frozen=True, repr=False)
class Identity:
    cluster: Cluster
    login: Login
    impersonation: Impersonation | None = None

    @cached_property
    def _hash(self) -> int:
        return hash((self.cluster, self.login, self.impersonation))

    def __hash__(self) -> int:
        return self._hash

    def to_fields(self) -> dict[str, Any]:
        """Plain values, for a pickle. The cached hash stays behind, since it differs between processes."""
        plugin, acting = self.login.plugin, self.impersonation
        login = vars(self.login) | {"plugin": plugin and vars(plugin)}
        return {"cluster": vars(self.cluster), "login": login, "impersonation": acting and vars(acting)}

    @classmethod
    def from_fields(cls, cluster: Any, login: Any, impersonation: Any) -> Identity:
        login = login | {"plugin": login["plugin"] and Plugin(**login["plugin"])}
        return cls(Cluster(**cluster), Login(**login), impersonation and Impersonation(**impersonation))


def server_url(text: str) -> str:
    """One spelling for each server. A bare host name means HTTPS."""
    url = _parse(text if "://" in text else f"https://{text}", "server", ("https", "http"))
    if url.auth or url.query or url.fragment:
        raise CredentialsError("The server URL may hold no user name, password, query or fragment.")
    port = None if (url.scheme, url.port) in {("https", 443), ("http", 80)} else url.port
    return Url(url.scheme, host=url.host, port=port, path=(url.path or "").rstrip("/")).url


def proxy_url(text: str) -> Url:
    return _parse(text, "proxy", ("http", "https", "socks5", "socks5h"))


def bearer_token(text: object, source: str) -> str:
    """The token without the white space that files and `echo` leave around it."""
    if not isinstance(text, str):
        raise CredentialsError(f"{source} is of type {type(text).__name__}, and must be text.")
    if not (token := text.strip()):
        raise CredentialsError(f"{source} is empty.")
    if not _TOKEN.fullmatch(token):
        raise CredentialsError(f"{source} holds white space, control or non-ASCII characters.")
    return token


def _parse(text: str, what: str, schemes: tuple[str, ...]) -> Url:
    try:
        url = parse_url(text.strip())
        (url.host or "").encode("idna")  # as the resolver will
    except (LocationParseError, UnicodeError):
        url = Url()  # the error quotes the URL, and with it any password
    if not url.host or url.scheme not in schemes or _UNFIT_FOR_URL.search(text.strip()):
        raise CredentialsError(f"The {what} is not a URL with a host and a scheme of {' or '.join(schemes)}.")
    return url


def _header_value(text: str) -> str:
    # HTTP drops white space at either end, which would name someone else.
    if not isinstance(text, str) or text != text.strip() or len(text) > 4096 or not text.isprintable():
        raise CredentialsError(
            "An impersonated name must be printable text of at most 4096 characters, "
            "with no white space at either end."
        )
    return text.encode().decode("latin-1")  # http.client writes Latin-1, and the server reads UTF-8
