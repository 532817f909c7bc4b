"""Loading manifests from files, folders and standard input."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from reconcilekit._objects.documents import read_numbered_documents
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.limits import MAX_FILE_BYTES
from reconcilekit._objects.reading import Located, sources
from reconcilekit._objects.text import inert

_SUFFIXES = (".json", ".yaml", ".yml")


class Manifests(NamedTuple):
    objects: list[dict[str, Any]]
    files: list[str]  # all that were read
    empty: list[str]  # those of them that hold no object


def load_manifests(*paths: str | os.PathLike[str], recursive: bool = False) -> list[dict[str, Any]]:
    """The objects in YAML or JSON files, as kubectl would read them. The path "-" is standard input.

    A folder gives its .yaml, .yml and .json files. Later errors about an object name its file and line.

    It takes List kinds, streams of JSON, anchors and merges, CRLF, a byte order mark and UTF-16. Unlike
    kubectl, it refuses an object that repeats one of its top-level keys, as after a missing `---`.
    """
    return read_manifests(paths, recursive=recursive).objects


def read_manifests(paths: Iterable[str | os.PathLike[str]], *, recursive: bool) -> Manifests:
    found = Manifests([], [], [])
    for path in paths:
        try:
            for name, content in _contents(path, recursive):
                objects = list(_objects_in(content, inert(name)))
                found.objects.extend(objects)
                found.files.append(name)
                if not objects:
                    found.empty.append(name)
        except OSError as error:
            raise InputError(inert(f"{error.filename or path}: {error.strerror}")) from None
    return found


def unread_files(paths: Iterable[str], read: Collection[str]) -> Iterator[tuple[Path, Path | None]]:
    """The manifests below these paths that were not read, each with the link to a folder that leads to it, if any.

    A broken link and a folder that cannot be listed count too, because they may stand for manifests.
    """
    seen = {os.path.realpath(name) for name in read}
    folders: list[tuple[Path, Path | None]] = [
        (Path(path), None) for path in paths if path != "-" and Path(path).is_dir()
    ]
    seen.update(os.path.realpath(folder) for folder, _ in folders)
    for folder, link in folders:  # it grows
        try:
            entries = [(entry, entry.is_dir(), entry.exists()) for entry in _entries(folder)]
        except OSError:
            yield folder, link
            continue
        for entry, is_folder, exists in entries:
            if (real := os.path.realpath(entry)) in seen:
                continue
            if is_folder:
                seen.add(real)
                folders.append((entry, link or (entry if entry.is_symlink() else None)))
            elif not exists:
                yield entry, link or entry
            elif entry.suffix.lower() in _SUFFIXES:
                yield entry, link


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


def _entries(folder: Path) -> list[Path]:
    # macOS leaves ._name beside each file, and a mounted ConfigMap holds every file again in ..data.
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(("._", "..")))


def _files_in(folder: Path, recursive: bool) -> Iterator[Path]:
    for entry in _entries(folder):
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
