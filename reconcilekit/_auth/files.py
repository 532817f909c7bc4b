"""Reading credential files, and showing bytes to OpenSSL as a file."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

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
