"""From the paths in a policy or a rule, as people write them, to the fields that the server stores."""

from collections.abc import Iterator
from typing import Any

from reconcilekit._diff.compare import TEXT_MAPS
from reconcilekit._kinds.table import SECRET, KindInfo
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import EVERY, Obj, Path, locate, slots

_SERVICE_ACCOUNT = ("serviceAccountName", "serviceAccount")
_IN_EVERY_KIND = (("metadata", "labels"), ("metadata", "annotations"))  # maps of texts


def has_field(obj: Any, path: Path) -> bool:
    return any(locate(obj, path))


def with_whole_keys(obj: Obj, path: Path, kind_info: KindInfo) -> Path:
    """`path`, with a key that was cut at its dots put together again, as in `data.tls.key`."""
    if found := next(spellings_in(obj, path), None):
        return found
    # Nothing stands beneath a text, so in a map of texts the rest of the path is one key.
    for position, segment in enumerate(path[:-2], 1):
        is_known = kind_info.built_in or path[:position] in _IN_EVERY_KIND
        if is_known and segment in TEXT_MAPS and (key := _joined(path[position:])):
            return (*path[:position], key)
    return path


def spellings_in(value: Any, path: Path) -> Iterator[Path]:
    """The ways to join neighbouring names of `path` by which it selects something. `path` itself comes first."""
    if not path:
        yield ()
    for length in range(1, len(path) + 1):
        first = path[0] if length == 1 else _joined(path[:length])
        if first is None:
            return
        for slot in slots(value, first):
            for rest in spellings_in(value[slot], path[length:]):
                yield (first, *rest)


def _joined(names: Path) -> str | None:
    return ".".join(map(str, names)) if all(isinstance(name, str) for name in names) else None


def stored_paths(obj: Obj, path: Path, kind_info: KindInfo, *, stated_only: bool) -> tuple[Path, ...]:
    """Where the server keeps what `path` names in an object that is yet to be normalised.

    `stated_only` keeps a path to all of `stringData` away from the keys that the object gives under `data`.
    """
    if path[0] == "stringData" and ref_of(obj)[:2] == SECRET:
        if stated_only and path[1:] in ((), (EVERY,)) and obj.get("data"):
            return tuple(("data", key) for key in slots(obj.get("stringData"), EVERY))
        return (("data", *path[1:]),)
    if kind_info.pod is not None and path[:-1] == (*kind_info.pod, "spec") and path[-1] in _SERVICE_ACCOUNT:
        return tuple((*path[:-1], name) for name in _SERVICE_ACCOUNT)
    return (path,)
