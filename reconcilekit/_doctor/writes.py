"""What one write changed, and who wrote it. A watch event names no writer, so managedFields must tell."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from reconcilekit._diff.changes import to_changes
from reconcilekit._diff.compare import Edit, find_edits, key_by_key
from reconcilekit._diff.managed_fields import FieldOwners, managers_with_new_entry, managers_with_new_time
from reconcilekit._doctor import noise
from reconcilekit._doctor.findings import Field
from reconcilekit._objects.identity import ObjectRef, controller_of
from reconcilekit._objects.paths import ABSENT, Obj, Path, slots
from reconcilekit._sets import marks

UNKNOWN = ""
_SERVERS_OWN = ("managedFields", "resourceVersion", "generation")
_MOST_EDITS = 64
# These echo the rest of the object, along with any Secret that it embeds.
_ECHOES = ("last-applied", "last-handled", "original-configuration")


class Write(NamedTuple):
    edits: list[tuple[Edit, str]]  # each with its writer
    writer: str
    idleness: noise.Idleness | None
    spec_changed: bool


def read_write(ref: ObjectRef, before: Obj, after: Obj) -> Write | None:
    """None for a write that is all routine, such as a heartbeat."""
    old, new = _content(before), _content(after)
    is_measured = ref[:2] in noise.MEASURED_KINDS
    if is_measured and old.pop("status", None) != new.pop("status", None) and old == new:
        return None
    found = list(_leaves(find_edits(old, new)))
    spec_changed = any(edit.path[0] not in ("metadata", "status") for edit in found)
    owner_kind = (controller_of(after) or {}).get("kind", "")
    edits = [edit for edit in found if not noise.is_rollout_bookkeeping(edit, ref, owner_kind, spec_changed)]
    edits = [edit for edit in edits if not _is_echo(edit)] or [edit._replace(hidden=True) for edit in edits]
    idleness = noise.idleness(edits, old, new)
    beats = [edit for edit in edits if noise.is_heartbeat(edit, ref)]
    edits = [edit for edit in edits if edit not in beats][:_MOST_EDITS]
    if (found and not edits) or (beats and idleness):
        return None
    owners = [_owners(edit, before, after) for edit in edits]
    writer = _writer(before, after, owners)
    written = [(e, writer if writer in o or not o else min(o)) for e, o in zip(edits, owners, strict=True)]
    return Write(written, writer, idleness, spec_changed)


def shown(edit: Edit) -> Field:
    return Field.of(to_changes([edit])[0])


def _content(obj: Obj) -> Obj:
    return obj | {"metadata": {key: item for key, item in obj["metadata"].items() if key not in _SERVERS_OWN}}


def _is_echo(edit: Edit) -> bool:
    name = str(edit.path[-1])
    is_one = name in marks.ANNOTATIONS or any(echo in name for echo in _ECHOES)
    return is_one and edit.path[:2] == noise.ANNOTATIONS


def _leaves(edits: Iterable[Edit]) -> Iterator[Edit]:
    """A label is the same field whether or not its map comes and goes with it."""
    for edit in edits:
        if isinstance(edit.path[-1], str) and not edit.hidden and (parts := key_by_key(edit)):
            yield from _leaves(parts)
        else:
            yield edit


def _writer(before: Obj, after: Obj, owners: list[set[str]]) -> str:
    """Times in managedFields are whole seconds, so the owner of the changed field is the surer guess."""
    stamped = managers_with_new_time(before, after)
    owning: set[str] = set().union(*owners)
    candidates = owning & stamped or stamped or owning
    if not candidates and not owners:  # nothing changed but who owns what
        candidates = managers_with_new_entry(before, after)
    return str(min(candidates, default=UNKNOWN))


def _owners(edit: Edit, before: Obj, after: Obj) -> set[str]:
    """Whoever sets a field owns it. Whoever removes one leaves no trace, except in an atomic list or map."""
    if edit.after is ABSENT:
        _, was_atomic = _owners_at(before, edit.path)
        managers, is_atomic = _owners_at(after, edit.path)
        return managers if was_atomic and is_atomic else set()
    if edit.reorder:
        return set()
    return _owners_at(after, edit.path)[0]


def _owners_at(obj: Obj, path: Path) -> tuple[set[str], bool]:
    """The managers, and whether they own something around the field as a whole."""
    owners = FieldOwners.everyone(obj)
    value: Any = obj
    for segment in path:
        found = slots(value, segment)
        value = value[found[0]] if found else None
        inner = None
        if isinstance(segment, str):
            inner = owners.field(segment)
        elif found and (fields := owners.key_fields()) is not None:
            inner = owners.items([value], fields)[0]
        if inner is None or not inner.others:
            whole = owners.managers_of_whole
            return whole, bool(whole)
        owners = inner
    return owners.managers, False
