"""Reading credential files, and building TLS contexts from bytes in memory."""

import contextlib
import json
import os
import re
import ssl
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from reconcilekit._objects.errors import CredentialsError
from reconcilekit._objects.text import clip, inert

MAX_BYTES = 4 * 2**20


def shown(name: object) -> str:
    """Someone's name for a file, a context or a command, fit for a message."""
    return f'"{inert(clip(str(name), 200))}"'


def read_file(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "not a valid path"
    else:
        if len(content) <= MAX_BYTES:
            return content
        reason = f"it is larger than {MAX_BYTES // 2**20} MiB"
    raise CredentialsError(f"Cannot read the {what} {shown(path)}: {reason}.")


def decode(content: bytes) -> str:
    """Text as editors and shells save it."""
    return content.decode(json.detect_encoding(content), errors="replace")


@contextlib.contextmanager
def as_file(content: bytes) -> Iterator[str]:
    """A path to `content` while the block runs. On Linux it is in memory only."""
    descriptor = _memory_file()
    if descriptor is not None:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            yield f"/proc/self/fd/{descriptor}"
    else:
        with tempfile.TemporaryDirectory(prefix="reconcilekit-") as folder:  # for this user alone
            path = Path(folder, "pem")
            path.write_bytes(content)
            yield str(path)


def _memory_file() -> int | None:
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with contextlib.suppress(OSError):  # a seccomp profile may forbid it
            return os.memfd_create("reconcilekit")
    return None


_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----")


@dataclass(frozen=True, repr=False)
class TlsMaterial:
    insecure: bool
    ca: bytes | None
    certificate: bytes | None = None
    key: bytes | None = None


class _Context(ssl.SSLContext):
    def set_alpn_protocols(self, alpn_protocols: Iterable[str]) -> None:
        """urllib3 calls this at each connect, while other threads use the context. HTTP/1.1 needs none."""


# The users of one cluster share a context for as long as any of them has a client.
_contexts: weakref.WeakValueDictionary[TlsMaterial, ssl.SSLContext] = weakref.WeakValueDictionary()


def server_context(material: TlsMaterial) -> ssl.SSLContext:
    """Trusts the cluster's authority alone, or the system's if the cluster names none."""
    context = _contexts.get(material)
    if context is None:
        context = _new_context(material.ca)
        if material.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif material.ca is None:
            context.load_default_certs()
        if material.certificate is not None and material.key is not None:
            _load_key_pair(context, material.certificate, material.key)
        _contexts[material] = context
    return context


def proxy_context(ca: bytes | None) -> ssl.SSLContext:
    """For an HTTPS proxy, which is never shown the client certificate."""
    context = _new_context(ca)
    context.load_default_certs()
    return context


def _new_context(ca: bytes | None) -> ssl.SSLContext:
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # As in Go: a name counts only in subjectAltName, and an intermediate may be the anchor.
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca is not None:
        try:
            # Bundles carry comments, and `cadata` takes nothing but ASCII.
            context.load_verify_locations(cadata=b"\n".join(_CERTIFICATE.findall(ca)).decode())
        except (ssl.SSLError, ValueError):
            raise CredentialsError("The certificate authority is not a certificate in PEM.") from None
    return context


def _load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    try:
        with as_file(certificate + b"\n" + key) as path:
            context.load_cert_chain(path, password=_refuse_passphrase)
    except ssl.SSLError as error:
        reason = str(error.reason or "they are not PEM").lower().replace("_", " ")
        raise CredentialsError(f"The client certificate and key cannot be used: {reason}.") from None
    except OSError as error:
        raise CredentialsError(f"The client key cannot be handed to OpenSSL: {error.strerror}.") from None


def _refuse_passphrase() -> NoReturn:
    # OpenSSL would otherwise ask at the terminal, and wait.
    raise CredentialsError("The client key is encrypted. Give it without a passphrase.")
