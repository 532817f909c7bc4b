"""Kubeconfigs: merging them as kubectl does, and finding the identity that a context names."""

from __future__ import annotations

import base64
import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from reconcilekit._auth.config import (
    MAX_IMPERSONATED_VALUES,
    Cluster,
    Identity,
    Impersonation,
    Login,
    Plugin,
    bearer_token,
    server_url,
)
from reconcilekit._auth.tls import MAX_BYTES, read_file, shown
from reconcilekit._objects.errors import CredentialsError, InputError

MAX_ENTRIES = 10_000


class Fields:
    """A null is an absent field. Errors name the field, and never its value.

    Only the fields asked for are visited, so nesting and aliases elsewhere cost nothing.
    """

    def __init__(self, values: object, label: str, folder: Path | None) -> None:
        if values is not None and not isinstance(values, Mapping):
            raise CredentialsError(f"The {label} must be a mapping, not {type(values).__name__}.")
        self._values: Mapping[Any, Any] = values or {}
        self._folder = folder
        self.label = label

    def raw(self, name: str) -> object:
        return self._values.get(name)

    def has(self, name: str) -> bool:
        return self.raw(name) is not None

    def name(self) -> str:
        """The name of a list entry. One that is not text matches nothing."""
        value = self.raw("name")
        return value if isinstance(value, str) else ""

    def names(self, limit: int) -> list[str]:
        if len(self._values) > limit or not all(isinstance(key, str) for key in self._values):
            raise CredentialsError(f"The {self.label} must have at most {limit} keys, all of them text.")
        return sorted(self._values)

    def text(self, name: str) -> str:
        value = self.raw(name)
        return "" if value is None else self._text(name, value)

    def texts(self, name: str, limit: int = MAX_ENTRIES) -> tuple[str, ...]:
        return tuple(self._text(name, item) for item in self._list(name, limit))

    def flag(self, name: str) -> bool:
        value = self.raw(name)
        if value is not None and not isinstance(value, bool):
            raise self._wrong(name, "true or false")
        return bool(value)

    def path(self, name: str) -> Path:
        """Relative to the kubeconfig's own folder. Links stay links, since a mounted Secret swaps them."""
        return (self._folder or Path.cwd()) / self.text(name)

    def section(self, name: str, label: str = "") -> Fields:
        return Fields(self.raw(name), label or f"{name} section of the {self.label}", self._folder)

    def sections(self, name: str) -> list[Fields]:
        label = f"entry of {name} in the {self.label}"
        return [Fields(item, label, self._folder) for item in self._list(name, MAX_ENTRIES)]

    def _text(self, name: str, value: object) -> str:
        if not isinstance(value, str):
            raise self._wrong(name, f"text, not {type(value).__name__}")
        if len(value) > MAX_BYTES:
            raise self._wrong(name, f"at most {MAX_BYTES // 2**20} MiB")
        return value

    def _list(self, name: str, limit: int) -> Sequence[object]:
        value = self.raw(name)
        if value is None:
            return ()
        if not isinstance(value, list | tuple) or len(value) > limit:
            raise self._wrong(name, f"a list of at most {limit} entries")
        return value

    def _wrong(self, name: str, expected: str) -> CredentialsError:
        return CredentialsError(f"{shown(name)} in the {self.label} must be {expected}.")


_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


@dataclass(frozen=True)
class Permissions:
    """What a kubeconfig may make this process do."""

    exec: bool
    files: bool
    exec_timeout: float


def load(path: Path) -> Fields:
    content = read_file(path, "kubeconfig")
    return parse(content, f"kubeconfig {shown(path)}", path.absolute().parent)


def parse(content: str | bytes, source: str, folder: Path | None = None) -> Fields:
    from reconcilekit._objects.documents import read_documents  # a mapping needs no YAML parser

    if len(content) > MAX_BYTES:
        raise CredentialsError(f"The {source} is larger than {MAX_BYTES // 2**20} MiB.")
    try:
        documents = read_documents(content, source)
    except InputError as error:
        raise CredentialsError(str(error)) from None
    return Fields(documents[0] if documents else None, source, folder)


def is_empty(configs: Sequence[Fields]) -> bool:
    return not any(config.text("current-context") or config.sections("clusters") for config in configs)


def resolve(configs: Sequence[Fields], context: str | None, permissions: Permissions) -> tuple[Identity, str]:
    """The identity and the namespace of a context. The first file to set a name or a value wins."""
    name = context or next(filter(None, (config.text("current-context") for config in configs)), "")
    if not name:
        raise CredentialsError(
            f"No context was given, and there is no current-context in {_sources(configs)}."
        )
    chosen = _find(configs, "context", name)
    cluster_fields = _find(configs, "cluster", chosen.text("cluster"))
    user = _find(configs, "user", chosen.text("user")) if chosen.text("user") else Fields(None, "user", None)
    cluster = _cluster(cluster_fields, permissions)
    login = _login(user, cluster_fields, permissions)
    # Like kubectl, send no credentials in the clear. `kubectl proxy` adds its own.
    identity = Identity(cluster, login if cluster.uses_tls else Login(), _impersonation(user))
    return identity, chosen.text("namespace")


def _find(configs: Sequence[Fields], kind: str, name: str) -> Fields:
    known: list[str] = []
    for config in configs:
        entries = config.sections(f"{kind}s")
        found = [entry for entry in entries if entry.name() == name]
        if len(found) > 1:
            raise CredentialsError(f"The {config.label} has {len(found)} {kind}s named {shown(name)}.")
        if found:
            return found[0].section(kind, f"{kind} {shown(name)} of the {config.label}")
        known += [shown(entry.name()) for entry in entries[:10]]
    hint = f" Its {kind}s include {', '.join(known[:10])}." if known else ""
    raise CredentialsError(f"There is no {kind} {shown(name)} in {_sources(configs)}.{hint}")


def _sources(configs: Sequence[Fields]) -> str:
    return " or ".join(f"the {config.label}" for config in configs)


def _cluster(fields: Fields, permissions: Permissions) -> Cluster:
    if not fields.text("server"):
        raise CredentialsError(f"The {fields.label} has no server.")
    return Cluster(
        host=server_url(fields.text("server")),
        ca=_pem(fields, "certificate-authority", permissions),
        server_name=fields.text("tls-server-name"),
        insecure=fields.flag("insecure-skip-tls-verify"),
        proxy=fields.text("proxy-url"),
    )


def _login(user: Fields, cluster: Fields, permissions: Permissions) -> Login:
    inline = user.text("token") or _provider_token(user)
    written = bearer_token(inline, f"The token of the {user.label}") if inline else None
    file = _file(user, "tokenFile", permissions)
    token = file or written
    basic = user.text("username"), user.text("password")
    certificate, key = _pem(user, "client-certificate", permissions), _pem(user, "client-key", permissions)
    plugin = _plugin(user, cluster, permissions) if user.has("exec") else None
    if token or certificate or any(basic):
        plugin = None  # client-go prefers any other credential to a plugin
    return Login(token, basic if any(basic) else None, certificate, key, plugin, written if file else None)


def _provider_token(user: Fields) -> str:
    if not user.has("auth-provider"):
        return ""
    provider = user.section("auth-provider")
    if provider.text("name") == "oidc" and (token := provider.section("config").text("id-token")):
        return token
    raise CredentialsError(
        f"The {user.label} uses the auth-provider {shown(provider.text('name'))}, which is not supported. "
        "Use its exec plugin, or a token callback."
    )


def _plugin(user: Fields, cluster: Fields, permissions: Permissions) -> Plugin:
    if not permissions.exec:
        raise CredentialsError(
            f"The {user.label} has an exec plugin, which would run a program here. "
            "Pass allow_exec=True if you trust whoever wrote it."
        )
    fields = user.section("exec")
    if not (command := fields.text("command")):
        raise CredentialsError(f"The {fields.label} has no command.")
    if fields.text("apiVersion") not in _PLUGIN_VERSIONS:
        raise CredentialsError(f"The {fields.label} needs an apiVersion of {' or '.join(_PLUGIN_VERSIONS)}.")
    if fields.text("interactiveMode") == "Always":
        raise CredentialsError(f"The {fields.label} has interactiveMode Always, and plugins get no terminal.")
    wants_cluster = fields.flag("provideClusterInfo")
    return Plugin(
        command=str(fields.path("command")) if os.sep in command else command,  # a bare name is on PATH
        args=fields.texts("args"),
        env=tuple((entry.text("name"), entry.text("value")) for entry in fields.sections("env")),
        api_version=fields.text("apiVersion"),
        install_hint=fields.text("installHint"),
        wants_cluster=wants_cluster,
        cluster_config=_plugin_config(cluster) if wants_cluster else b"null",
        timeout=permissions.exec_timeout,
    )


def _plugin_config(cluster: Fields) -> bytes:
    config: Any = None
    for entry in cluster.sections("extensions"):
        if entry.name() == "client.authentication.k8s.io/exec":
            config = entry.raw("extension")
    with contextlib.suppress(TypeError):
        return orjson.dumps(config, default=_plain, option=orjson.OPT_SORT_KEYS)
    raise CredentialsError(f"The exec extension of the {cluster.label} is not JSON.")


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def _impersonation(user: Fields) -> Impersonation | None:
    extras = user.section("as-user-extra")
    keys = extras.names(MAX_IMPERSONATED_VALUES)
    extra = tuple((key, extras.texts(key, MAX_IMPERSONATED_VALUES)) for key in keys)
    parts = user.text("as"), user.text("as-uid"), user.texts("as-groups"), extra
    return Impersonation(*parts) if any(parts) else None


def _pem(fields: Fields, name: str, permissions: Permissions) -> bytes | Path | None:
    path, encoded = _file(fields, name, permissions), fields.text(f"{name}-data")
    if not encoded:
        return path
    if path:
        raise CredentialsError(f"The {fields.label} has both {name} and {name}-data.")
    with contextlib.suppress(ValueError):
        if content := base64.b64decode("".join(encoded.split()), validate=True):
            return content
    raise CredentialsError(f"{name}-data in the {fields.label} is not base64.")


def _file(fields: Fields, name: str, permissions: Permissions) -> Path | None:
    if not fields.text(name):
        return None
    if not permissions.files:
        raise CredentialsError(
            f"{name} in the {fields.label} names a local file, which could be this process's own "
            "credentials. Pass allow_files=True if you trust whoever wrote it."
        )
    return fields.path(name)
