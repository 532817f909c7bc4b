"""Reading the identity of a configured official ApiClient."""

import base64
import ssl
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from kubernetes.client import ApiClient, Configuration

from reconcilekit._auth.config import Cluster, Identity, Impersonation, Login, Pem, bearer_token, server_url
from reconcilekit._auth.tls import read_file
from reconcilekit._objects.errors import CredentialsError

_ASK_AGAIN_SECONDS = 1.0  # the client does not say when its token expires
_EXTRA = "impersonate-extra-"


def identity_of(api_client: Any) -> Identity:
    if not isinstance(api_client, ApiClient):
        raise CredentialsError(
            f"from_client takes a kubernetes.client.ApiClient, not {type(api_client).__name__}."
        )
    headers = {name.lower(): value for name, value in api_client.default_headers.items()}
    if leased := getattr(api_client, "_identity", None):  # a ClientPool's client keeps its login elsewhere
        own = _login(api_client.configuration, headers)
        login = leased.login if own == Login() else own
        return Identity(leased.cluster, login, _impersonation(headers) or leased.impersonation)
    if api_client.configuration.host in ("", "http://localhost"):
        raise CredentialsError("This ApiClient has no server. Load a configuration before you make it.")
    login = _login(api_client.configuration, headers)
    return Identity(_cluster(api_client), login, _impersonation(headers))


def _cluster(api_client: Any) -> Cluster:
    configuration, manager = api_client.configuration, api_client.rest_client.pool_manager
    # Releases differ in when `no_proxy` applies, so go by what this client has decided.
    is_proxied = getattr(manager, "proxy", None) or getattr(manager, "proxy_url", None)
    if is_proxied and configuration.proxy_headers:
        raise CredentialsError(
            "proxy_headers cannot be carried over. Put the user and password in the proxy's URL."
        )
    names = configuration.tls_server_name, configuration.assert_hostname
    return Cluster(
        host=server_url(configuration.host),
        ca=_authority(configuration) if configuration.verify_ssl else None,
        server_name=next((name for name in names if name and isinstance(name, str)), ""),
        insecure=not configuration.verify_ssl,
        proxy=configuration.proxy if is_proxied else "",
    )


def _authority(configuration: Any) -> Pem | None:
    path, data = _path(configuration.ssl_ca_cert), getattr(configuration, "ca_cert_data", None)
    if not data:
        return path
    pem = (data if isinstance(data, str) else ssl.DER_cert_to_PEM_cert(data)).encode()
    return pem + b"\n" + read_file(path, "CA file") if path else pem


def _login(configuration: Any, headers: dict[str, str]) -> Login:
    configured = _authorization(configuration)
    authorization = configured or headers.get("authorization", "")
    certificate = _path(configuration.cert_file)
    key = _path(configuration.key_file) or certificate  # one file may hold both
    if not authorization:
        return Login(None, None, certificate, key)
    if authorization.lower().startswith("basic "):
        return Login(None, _user_and_password(authorization[6:]), certificate, key)
    token = _token(authorization)
    may_refresh = configuration.refresh_api_key_hook or type(configuration) is not Configuration
    return Login(_TokenOf(configuration) if configured and may_refresh else token, None, certificate, key)


@dataclass(frozen=True, repr=False)
class _TokenOf:
    """A token callback that is equal for one Configuration, so that its Credentials share a pooled client."""

    configuration: Any

    def __call__(self) -> tuple[str, float]:
        return _token(_authorization(self.configuration)), time.time() + _ASK_AGAIN_SECONDS


def _authorization(configuration: Any) -> str:
    """The header that the client would send now. Asking for it runs the client's refresh hook."""
    try:
        settings = configuration.auth_settings()
    except Exception as error:
        raise CredentialsError(f"The client's refresh_api_key_hook raised {type(error).__name__}.") from error
    return settings.get("BearerToken", {}).get("value") or ""


def _token(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    if scheme.lower() != "bearer":
        raise CredentialsError('The client\'s API key must begin with "Bearer ", or have that as its prefix.')
    return bearer_token(token, "The client's token")


def _user_and_password(encoded: str) -> tuple[str, str]:
    try:
        user, _, password = base64.b64decode(encoded).decode("latin-1").partition(":")
    except ValueError:
        raise CredentialsError("The client's user name and password are not base64.") from None
    return user, password


def _impersonation(headers: dict[str, str]) -> Impersonation | None:
    user, uid, group = (headers.get(f"impersonate-{name}", "") for name in ("user", "uid", "group"))
    extra = tuple(
        (unquote(name.removeprefix(_EXTRA)), (value,))
        for name, value in sorted(headers.items())
        if name.startswith(_EXTRA)
    )
    return (
        Impersonation(user, uid, (group,) if group else (), extra) if user or uid or group or extra else None
    )


def _path(name: str | None) -> Path | None:
    return Path(name).absolute() if name else None
