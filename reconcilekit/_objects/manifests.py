"""Loading manifests from files, folders and standard input."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reconcilekit._objects.documents import read_numbered_documents
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.limits import MAX_FILE_BYTES
from reconcilekit._objects.reading import Located, sources
from reconcilekit._objects.text import inert

_SUFFIXES = (".json", ".yaml", ".yml")


def load_manifests(*paths: str | os.PathLike[str], recursive: bool = False) -> list[dict[str, Any]]:
    """The objects in YAML or JSON files, as kubectl would read them. The path "-" is standard input.

    A folder gives its .yaml, .yml and .json files. Later errors about an object name its file and line.

    It takes List kinds, streams of JSON, anchors and merges, CRLF, a byte order mark and UTF-16.
    """
    objects: list[dict[str, Any]] = []
    for path in paths:
        try:
            for name, content in _contents(path, recursive):
                objects += _objects_in(content, inert(name))
        except OSError as error:
            raise InputError(inert(f"{error.filename or path}: {error.strerror}")) from None
    return objects


def _contents(path: str | os.PathLike[str], recursive: bool) -> Iterator[tuple[str, bytes]]:
    if path == "-":
        yield "<stdin>", sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        return
    files = list(_files_in(Path(path), recursive)) if Path(path).is_dir() else [Path(path)]
    if not files:
        advice = "" if recursive else " Its subfolders are read only with -R."
        raise InputError(inert(f"{path}: holds no .yaml, .yml or .json file.{advice}"))
    for file in files:
        with file.open("rb") as opened:
            yield str(file), opened.read(MAX_FILE_BYTES + 1)


def _files_in(folder: Path, recursive: bool) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        # macOS leaves ._name beside each file, and a mounted ConfigMap holds every file again in ..data.
        if entry.name.startswith(("._", "..")):
            continue
        if entry.is_dir():
            if recursive and not entry.is_symlink():
                yield from _files_in(entry, recursive)
        elif entry.suffix.lower() in _SUFFIXES:
            yield entry


def _objects_in(content: bytes, name: str) -> Iterator[Located]:
    for line, document in read_numbered_documents(content, name):
        for obj in document if isinstance(document, list) else [document]:
            if not isinstance(obj, dict):
                raise InputError(
                    f"{name}:{line}: expected a Kubernetes object, a map with apiVersion and kind"
                )
            for source in sources([Located(obj, f"{name}:{line}")] if obj else []):
                with source:
                    yield Located(source.copy(), source.origin)
