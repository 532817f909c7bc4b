"""Credentials: an immutable description of a server and of who we are to it."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from reconcilekit._auth import kubeconfig
from reconcilekit._auth.config import (
    Cluster,
    Identity,
    Impersonation,
    Login,
    Pem,
    TokenCallback,
    bearer_token,
    server_url,
)
from reconcilekit._auth.kubeconfig import Fields
from reconcilekit._auth.tls import decode, read_file, shown
from reconcilekit._objects.errors import CredentialsError, FrozenError
from reconcilekit._objects.pickling import public_class

if TYPE_CHECKING:
    from kubernetes.client import ApiClient

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_EXEC_TIMEOUT = 60.0
_chosen: Credentials | None = None


class Credentials:
    """A server, whom to trust there, and who we are. Immutable, and equal when the content is.

    `ca`, `certificate` and `key` are PEM, or a `Path` to it. `token` is text, a `Path`, or a function
    that returns a token or `(token, expiry)`. Files and functions are asked again as tokens rotate.
    Functions are compared as Python compares them: a new lambda is a new identity, with a new client.

    The pool's key is all of this but `namespace`. A file counts by its path, so a token that rotates keeps its
    client.

    - Files, and an ApiClient that refreshes its token, are asked on use, at most once a second. While a file is
      missing or half written, its last good content serves. A kubeconfig's `token` serves until its `tokenFile` has
      held one.
    - An exec plugin or a token function is asked at most 10 s before its expiry, and a function that gave none
      after 60 s. A plugin has `exec_timeout`, 60 s, and `interactiveMode: Always` is refused.
    - One thread asks and the others wait. A 401 asks at once, and the request is repeated once if the answer is
      new. A source that fails raises CredentialsError, as does a server that is not trusted.
    - On Linux, private keys reach OpenSSL through memory. Elsewhere they pass through a private temporary file.
    - A proxy may be http, https or socks5. Without one, HTTPS_PROXY, HTTP_PROXY and NO_PROXY apply as in Go. As
      with kubectl, a kubeconfig's credentials are not sent to an http:// server.
    """

    __slots__ = ("_identity", "_namespace")
    _identity: Identity
    _namespace: str

    def __init__(
        self,
        host: str,
        *,
        token: str | os.PathLike[str] | TokenCallback | None = None,
        certificate: str | bytes | os.PathLike[str] | None = None,
        key: str | bytes | os.PathLike[str] | None = None,
        ca: str | bytes | os.PathLike[str] | None = None,
        server_name: str | None = None,
        insecure: bool = False,
        proxy: str | None = None,
        namespace: str = "default",
    ) -> None:
        texts = {"host": host, "server_name": server_name or "", "proxy": proxy or "", "namespace": namespace}
        for name, value in texts.items():
            if not isinstance(value, str):
                raise CredentialsError(f"{name} must be text, not {type(value).__name__}.")
        if not isinstance(insecure, bool):  # "false" is true
            raise CredentialsError("insecure must be True or False.")
        cluster = Cluster(server_url(host), _pem(ca, "ca"), server_name or "", insecure, proxy or "")
        login = Login(_token(token), certificate=_pem(certificate, "certificate"), key=_pem(key, "key"))
        self._set(_never_in_the_clear(Identity(cluster, login)), namespace)

    @classmethod
    def from_kubeconfig(
        cls,
        source: str | os.PathLike[str] | Mapping[str, Any],
        context: str | None = None,
        *,
        allow_exec: bool | None = None,
        allow_files: bool | None = None,
        exec_timeout: float = _EXEC_TIMEOUT,
    ) -> Self:
        """From a file, a list of files in the form of KUBECONFIG, or a mapping.

        A file may run exec plugins and name other files. A mapping may have come from a tenant, and
        may not. `allow_exec` and `allow_files` overrule both defaults.
        """
        is_file = not isinstance(source, Mapping)
        configs = [Fields(source, "kubeconfig", None)] if isinstance(source, Mapping) else _load(source)
        allow_exec = is_file if allow_exec is None else allow_exec
        allow_files = is_file if allow_files is None else allow_files
        return cls._resolve(configs, context, allow_exec, allow_files, exec_timeout)

    @classmethod
    def from_kubeconfig_text(
        cls,
        text: str | bytes,
        context: str | None = None,
        *,
        allow_exec: bool = False,
        allow_files: bool = False,
        exec_timeout: float = _EXEC_TIMEOUT,
    ) -> Self:
        """From YAML or JSON, such as a Secret's value once its base64 is decoded."""
        if not isinstance(text, str | bytes):
            raise CredentialsError(f"A kubeconfig's text must be str or bytes, not {type(text).__name__}.")
        configs = [kubeconfig.parse(text, "kubeconfig")]
        return cls._resolve(configs, context, allow_exec, allow_files, exec_timeout)

    @classmethod
    def from_client(cls, api_client: ApiClient, *, namespace: str = "default") -> Self:
        """The server and the login of a configured official client. A token that it refreshes keeps refreshing."""
        from reconcilekit._auth.from_client import identity_of  # `kubernetes` imports slowly

        if not isinstance(namespace, str):
            raise CredentialsError(f"namespace must be text, not {type(namespace).__name__}.")
        return cls._of(_never_in_the_clear(identity_of(api_client)), namespace)

    @classmethod
    def in_cluster(cls) -> Self:
        """The service account of the pod that this process runs in."""
        if _chosen is not None:
            return cls._of(_chosen._identity, _chosen._namespace)
        if problem := _why_not_in_cluster():
            raise CredentialsError(f"There is no service account to use: {problem}.")
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        token, ca = _SERVICE_ACCOUNT / "token", _SERVICE_ACCOUNT / "ca.crt"
        return cls(address, token=token, ca=ca, namespace=_pod_namespace())

    @classmethod
    def default(cls, context: str | None = None) -> Self:
        """The files in KUBECONFIG, or ~/.kube/config if it is unset; failing those, the service account."""
        _check_context(context)
        if _chosen is not None and not context:
            return cls.in_cluster()
        listed = os.environ.get("KUBECONFIG")
        paths = _split(listed) if listed else [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111
        configs = _load_existing(paths)
        if not kubeconfig.is_empty(configs):
            return cls._resolve(configs, context, True, True, _EXEC_TIMEOUT)
        searched = f"no kubeconfig at {' or '.join(map(shown, paths))}"
        searched += "" if listed else " (KUBECONFIG is not set)"
        if context:
            raise CredentialsError(f"There is no context {shown(context)}: there is {searched}.")
        if problem := _why_not_in_cluster():
            raise CredentialsError(f"There is {searched}, and no service account: {problem}.")
        return cls.in_cluster()

    def impersonate(
        self,
        user: str,
        *,
        groups: Iterable[str] = (),
        uid: str | None = None,
        extra: Mapping[str, Iterable[str]] | None = None,
    ) -> Self:
        """The same login, acting as another user, in place of any that it already acts as."""
        extras = tuple(sorted((key, _names(values)) for key, values in (extra or {}).items()))
        impersonation = Impersonation(user, uid or "", _names(groups), extras)
        return self._of(dataclasses.replace(self._identity, impersonation=impersonation), self._namespace)

    @property
    def host(self) -> str:
        """The server's URL."""
        return self._identity.cluster.host

    @property
    def namespace(self) -> str:
        """The context's or the service account's, else "default". It plays no part in pooling."""
        return self._namespace

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Credentials):
            return NotImplemented
        return (self._identity, self._namespace) == (other._identity, other._namespace)

    def __hash__(self) -> int:
        return hash((self._identity, self._namespace))

    def __repr__(self) -> str:
        acting = self._identity.impersonation
        suffix = f" as {acting.user!r}" if acting else ""
        return f"<Credentials for {self.host}{suffix}, namespace {self._namespace!r}>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise FrozenError("Credentials cannot be changed. Make new ones.")

    def __delattr__(self, name: str) -> NoReturn:
        raise FrozenError("Credentials cannot be changed. Make new ones.")

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(type(self)), (self.host,), (self._identity.to_fields(), self._namespace)

    def __setstate__(self, state: tuple[dict[str, Any], str]) -> None:
        fields, namespace = state
        self._set(Identity.from_fields(**fields), namespace)

    def _set(self, identity: Identity, namespace: str) -> None:
        object.__setattr__(self, "_identity", identity)
        object.__setattr__(self, "_namespace", namespace or "default")

    @classmethod
    def _of(cls, identity: Identity, namespace: str) -> Self:
        credentials = cls.__new__(cls)
        credentials._set(identity, namespace)
        return credentials

    @classmethod
    def _resolve(
        cls, configs: Sequence[Fields], context: str | None, run: bool, read: bool, timeout: float
    ) -> Self:
        _check_context(context)
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise CredentialsError("exec_timeout must be a positive number of seconds.")
        if not (isinstance(run, bool) and isinstance(read, bool)):
            raise CredentialsError("allow_exec and allow_files must be True or False.")
        return cls._of(*kubeconfig.resolve(configs, context, kubeconfig.Permissions(run, read, timeout)))


def _check_context(context: str | None) -> None:
    """An unset variable must not stand for whichever cluster is current."""
    if context == "":
        raise CredentialsError("The context's name is empty. For the current context, pass None.")


def _never_in_the_clear(identity: Identity) -> Identity:
    if not identity.cluster.uses_tls and identity.login != Login():
        raise CredentialsError(
            f"{identity.cluster.host} is not HTTPS, so no token or certificate is sent to it."
        )
    return identity


def _load(source: object) -> list[Fields]:
    name = os.fspath(source) if isinstance(source, os.PathLike) else source
    # Content in place of a path must not be quoted back as a missing file.
    if not isinstance(name, str) or "\n" in name or name.lstrip().startswith("{") or len(name) > 4096:
        raise CredentialsError(
            "from_kubeconfig takes a path or a mapping. For a kubeconfig's content, use from_kubeconfig_text."
        )
    if os.pathsep not in name or os.path.exists(name):  # noqa: PTH110
        return [kubeconfig.load(Path(name))]
    if configs := _load_existing(_split(name)):
        return configs
    raise CredentialsError("None of the kubeconfig files in the list exists.")


def _split(listed: str) -> list[Path]:
    return [Path(name) for name in dict.fromkeys(listed.split(os.pathsep)) if name]


def _load_existing(paths: Iterable[Path]) -> list[Fields]:
    return [kubeconfig.load(path) for path in paths if not _is_absent(path)]


def _is_absent(path: Path) -> bool:
    try:
        path.stat()
    except (OSError, ValueError) as error:
        # A file that we may not read is an error, not a reason to become someone else.
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _why_not_in_cluster() -> str:
    for name in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        if not os.environ.get(name):
            return f"{name} is not set"
    token = _SERVICE_ACCOUNT / "token"
    return f"{token} is not mounted" if _is_absent(token) else ""


def _pod_namespace() -> str:
    path = _SERVICE_ACCOUNT / "namespace"
    if name := os.environ.get("POD_NAMESPACE"):
        return name
    return "" if _is_absent(path) else decode(read_file(path, "namespace file")).strip()


def _token(token: object) -> str | Path | TokenCallback | None:
    if isinstance(token, os.PathLike):
        return Path(token).absolute()
    if callable(token):
        if not isinstance(token, Hashable):
            raise CredentialsError("A token callback must be hashable. Pass a function or a method.")
        return token
    return None if token is None else bearer_token(token, "The token")


def _pem(value: object, name: str) -> Pem | None:
    if value is None:
        return None
    if isinstance(value, os.PathLike):
        return Path(value).absolute()
    content = value.encode(errors="replace") if isinstance(value, str) else value
    if not isinstance(content, bytes) or b"-----BEGIN " not in content:
        raise CredentialsError(f"{name} must be PEM, or a pathlib.Path to a file of it.")
    return content


def _names(values: Iterable[str]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise CredentialsError("Impersonated groups and extra values are lists of names, not one string.")
    return tuple(values)


def make_default(credentials: Credentials) -> None:
    """For the command's flags, which stand in for whatever an imported operator would find around it."""
    global _chosen
    _chosen = credentials


def in_namespace(credentials: Credentials, namespace: str | None) -> Credentials:
    return Credentials._of(credentials._identity, namespace or credentials.namespace)
