"""The writes to one object: which are noise, what each changed, who wrote it, and whether they amount to a loop."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import orjson

from reconcilekit._diff.changes import to_changes
from reconcilekit._diff.compare import Edit, find_edits, key_by_key
from reconcilekit._diff.managed_fields import (
    FieldOwners,
    managers_of,
    managers_with_new_entry,
    managers_with_new_time,
)
from reconcilekit._doctor.findings import MOST_FIELDS, Field, Finding, Moment, Tally, listed
from reconcilekit._objects.identity import ObjectRef, controller_of, is_going
from reconcilekit._objects.paths import ABSENT, Obj, Path, slots
from reconcilekit._objects.plain import canonical, packed
from reconcilekit._objects.reading import BUILT_IN_GROUPS
from reconcilekit._sets import marks

Idleness = Literal["nothing", "order", "time", "annotation"]

# These kinds change all the time by design.
RESTLESS_KINDS = frozenset(
    {
        ("", "Endpoints"),
        ("", "Event"),
        ("coordination.k8s.io", "Lease"),
        ("coordination.k8s.io", "LeaseCandidate"),
        ("discovery.k8s.io", "EndpointSlice"),
        ("events.k8s.io", "Event"),
    }
)
# The status of these kinds reports on the world outside, and may well go back and forth.
MEASURED_KINDS = frozenset(
    {
        ("", "Node"),
        ("", "Pod"),
        ("autoscaling", "HorizontalPodAutoscaler"),
        # The API server counts one way in these, and a controller the other.
        ("", "ResourceQuota"),
        ("policy", "PodDisruptionBudget"),
        ("quota.openshift.io", "ClusterResourceQuota"),
    }
)
ANNOTATIONS: Path = ("metadata", "annotations")

_PULSE = re.compile(r"heart-?beat|keep-?alive|leader|(?<!re)(?<!p)lease|renew-?time|last-?(probe|seen)", re.I)
_DATE = re.compile(
    r"\d{4}-\d\d-\d\d[T _]\d\d[:.-]?\d\d[:.-]?\d\d(?:[.,]\d+)?(?: m=[+-][\d.]+)?"
    r"|\b\d\d:\d\d:\d\d(?:\.\d+)?"
    # Seconds since 1970, from 2017 to 2033, and their thousandths down to nanoseconds.
    r"|(?<![\w.])1[5-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?(?![\w.])"
)
_LONGEST_TEXT = 2**16


def is_heartbeat(edit: Edit, ref: ObjectRef) -> bool:
    """A heartbeat or a leader's lock: a time that moves in a field, or an object, that is named for that."""
    name = str(edit.path[-1])
    if edit.path[:2] == ANNOTATIONS and name.endswith("/leader"):
        return True
    is_named = _PULSE.search(name) or (ref.kind == "ConfigMap" and _PULSE.search(ref.name))
    return bool(is_named or "renewTime" in str(edit.after)[:1000]) and _only_time_moved(edit)


def is_rollout_bookkeeping(edit: Edit, ref: ObjectRef, owner_kind: str, spec_changed: bool) -> bool:
    """What the Deployment controller writes in answer to a change. The change itself is judged."""
    is_its_note = _is_rollout_note(edit)
    if ref[:2] == ("apps", "ReplicaSet") and owner_kind == "Deployment":
        return is_its_note or edit.path == ("spec", "replicas")
    # Each `kubectl replace` drops the revision, and the controller writes the next.
    return is_its_note and spec_changed


def idleness_of(edits: list[Edit], before: Any, after: Any) -> Idleness | None:
    """In what way a write was no real change. None if it was one."""
    if not edits:
        return "nothing"
    if all(map(_only_time_moved, edits)):
        return "time"
    if all(edit.reorder or _only_time_moved(edit) or _same(_unordered, edit) for edit in edits):
        return "order"
    # Reordering a list without keys reads as changes to its items.
    in_lists = all(any(isinstance(segment, int) for segment in edit.path) for edit in edits)
    if in_lists and _unordered(before) == _unordered(after):
        return "order"
    are_notes = all(edit.path[:2] == ANNOTATIONS and not _is_rollout_note(edit) for edit in edits)
    return "annotation" if are_notes else None


def timeless(text: str) -> str:
    return _DATE.sub("", text)


def _is_rollout_note(edit: Edit) -> bool:
    return edit.path[:2] == ANNOTATIONS and str(edit.path[-1]).startswith("deployment.kubernetes.io/")


def _only_time_moved(edit: Edit) -> bool:
    is_short_scalar = isinstance(edit.after, str | int | float) and len(str(edit.after)) <= _LONGEST_TEXT
    is_tag = edit.path[-1] == "image"  # a build's time there names other code
    return is_short_scalar and not is_tag and _same(lambda value: timeless(str(value)), edit)


def _same(form: Callable[[Any], Any], edit: Edit) -> bool:
    return (
        type(edit.before) is type(edit.after)
        and ABSENT not in edit[1:3]
        and form(edit.before) == form(edit.after)
    )


def _unordered(value: Any) -> Any:
    """Also within text that holds JSON, lines or a list with commas."""
    if isinstance(value, dict):
        return {key: _unordered(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(canonical(_unordered(item)).decode() for item in value)
    if not isinstance(value, str) or len(value) > _LONGEST_TEXT:
        return value
    if value.startswith(("{", "[")):
        try:
            return _unordered(orjson.loads(value))
        except (orjson.JSONDecodeError, orjson.JSONEncodeError, RecursionError):
            pass
    return sorted(part.strip() for part in re.split("[\n,]", value))


UNKNOWN = ""
_SERVERS_OWN = ("managedFields", "resourceVersion", "generation")
_MOST_EDITS = 64
# These echo the rest of the object, along with any Secret that it embeds.
_ECHOES = ("last-applied", "last-handled", "original-configuration")


class Write(NamedTuple):
    edits: list[tuple[Edit, str]]  # each with its writer
    writer: str
    idleness: Idleness | None
    spec_changed: bool


def read_write(ref: ObjectRef, before: Obj, after: Obj) -> Write | None:
    """None for a write that is all routine, such as a heartbeat."""
    old, new = _content(before), _content(after)
    is_measured = ref[:2] in MEASURED_KINDS
    if is_measured and old.pop("status", None) != new.pop("status", None) and old == new:
        return None
    found = list(_leaves(find_edits(old, new)))
    spec_changed = any(edit.path[0] not in ("metadata", "status") for edit in found)
    owner_kind = (controller_of(after) or {}).get("kind", "")
    edits = [edit for edit in found if not is_rollout_bookkeeping(edit, ref, owner_kind, spec_changed)]
    edits = [edit for edit in edits if not _is_echo(edit)] or [edit._replace(hidden=True) for edit in edits]
    idleness = idleness_of(edits, old, new)
    beats = [edit for edit in edits if is_heartbeat(edit, ref)]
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
    return is_one and edit.path[:2] == ANNOTATIONS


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


_FIELDS_TRACKED = 32
_MANAGERS_TRACKED = 8
_BYTES_PER_FIELD = 4096
# A fight: the field changed hands, and went back to earlier values. After more handovers, any values count.
_HANDOVERS, _RETURNS, _HANDOVERS_ALONE = 4, 2, 10
# With one manager's name, or none, it takes more: people roll back, and autoscalers go up and down.
_LONE_RETURNS = 8
_RESTARTS = 12  # fewer may be someone running `kubectl rollout restart`
# Least rates, in writes a second. A time in whole seconds cannot change more than once a second.
_SLOW, _FAST = 0.2, 0.75
_IDLE: dict[Idleness, tuple[int, float, str, str]] = {
    "nothing": (5, _SLOW, "only managedFields changed", "Write only when a value differs."),
    "order": (5, _SLOW, "only the order changed", "Sort what comes out of a set or a map before writing it."),
    "time": (5, _FAST, "only a time changed", "Set the time only when something else changes, or drop it."),
    "annotation": (10, 2, "only annotations changed", "Keep counters and run IDs in logs or metrics."),
}


@dataclass(slots=True)
class _Writes:
    tally: Tally = field(default_factory=Tally)
    managers: dict[str, None] = field(default_factory=dict)

    def add(self, writer: str, moment: Moment) -> None:
        self.tally.add(moment)
        if len(self.managers) < _MANAGERS_TRACKED:
            self.managers[writer] = None


@dataclass(slots=True)
class _FieldWrites(_Writes):
    values: deque[int] = field(default_factory=lambda: deque(maxlen=8))
    writer: str = UNKNOWN
    handovers: int = 0
    returns: int = 0
    is_number: bool = False
    example: Field | None = None


class History:
    """The first event is only the starting point: the object as it was before is never read."""

    __slots__ = ("_body", "_fields", "_idle", "_idle_fields", "is_going", "ref")

    def __init__(self, ref: ObjectRef, obj: Obj) -> None:
        self.ref = ref
        self._fields: dict[Path, _FieldWrites] = {}
        self._idle: dict[Idleness, _Writes] = {}
        self._idle_fields: dict[Idleness, list[Field]] = {}
        self._keep(obj)

    @property
    def size(self) -> int:
        return len(self._body) + 1024 + _BYTES_PER_FIELD * (len(self._fields) + len(self._idle))

    @property
    def latest(self) -> Obj:
        obj: Obj = orjson.loads(self._body)
        return obj

    def add(self, obj: Obj, moment: Moment) -> None:
        write = read_write(self.ref, self.latest, obj)
        self._keep(obj)
        if write is None:
            return
        if write.spec_changed:  # a new task, through which the status may go as it did before
            self._fields = {path: known for path, known in self._fields.items() if path[0] != "status"}
            self._idle = {way: known for way, known in self._idle.items() if write.idleness}
        for edit, writer in write.edits:
            if not edit.reorder:
                self._add_edit(edit, writer, moment)
        if write.idleness:
            self._add_idle(write, write.idleness, moment)

    def finding(self) -> Finding | None:
        contested = [known for path, known in self._fields.items() if self._is_contested(path, known)]
        contested.sort(key=lambda known: (-known.handovers, -known.tally.count))
        if contested and (contested[0].handovers or "order" not in self._idle):
            return self._fight(contested)
        for way, writes in sorted(self._idle.items(), key=lambda pair: -pair[1].tally.count):
            count, rate, what, remedy = _IDLE[way]
            # A time in a pod template replaces every pod, so even a slow pace is too fast.
            rolls_pods = way == "time" and any("template." in f.path for f in self._idle_fields[way])
            if any("kubectl.kubernetes.io/restartedAt" in f.path for f in self._idle_fields[way]):
                count = _RESTARTS
            if writes.tally.reaches(count, _SLOW if rolls_pods else rate):
                summary = f"rewritten {writes.tally.count} times, and {what}"
                remedy += " Each write wakes every watcher, often the writer itself."
                fields, managers = tuple(self._idle_fields[way]), self._named(writes.managers)
                return Finding("rewriting", self.ref, summary, fields, managers, writes.tally, remedy)
        return self._fight(contested) if contested else None

    def _keep(self, obj: Obj) -> None:
        self._body = packed(obj)
        self.is_going = is_going(obj)

    def _add_edit(self, edit: Edit, writer: str, moment: Moment) -> None:
        known = self._fields.get(edit.path)
        if known is None:
            if len(self._fields) >= _FIELDS_TRACKED:
                del self._fields[min(self._fields, key=lambda path: self._fields[path].tally.count)]
            known = self._fields[edit.path] = _FieldWrites()
            known.values.append(_fingerprint(edit.before))
        if writer != UNKNOWN:
            known.handovers += known.writer not in (UNKNOWN, writer)
            known.writer = writer
        value = _fingerprint(edit.after)
        known.returns += value in known.values
        known.values.append(value)
        known.add(writer, moment)
        known.is_number = any(type(side) in (int, float) for side in (edit.before, edit.after))
        if known.returns or known.handovers:
            known.example = shown(edit)

    def _add_idle(self, write: Write, way: Idleness, moment: Moment) -> None:
        if (
            self.ref.group in BUILT_IN_GROUPS
            and write.edits
            and all(e.path[0] == "status" for e, _ in write.edits)
        ):
            return
        self._idle.setdefault(way, _Writes()).add(write.writer, moment)
        self._idle_fields[way] = [shown(edit) for edit, _ in write.edits[:MOST_FIELDS]]

    def _is_contested(self, path: Path, known: _FieldWrites) -> bool:
        if known.handovers >= (_HANDOVERS if known.returns >= _RETURNS else _HANDOVERS_ALONE):
            return True
        if known.returns < _LONE_RETURNS:
            return False
        if path[0] != "status":
            return known.tally.per_second >= _SLOW
        # Counts in a status go up and down, and so do the conditions of workloads.
        is_measured = known.is_number or (self.ref.group in BUILT_IN_GROUPS and "loadBalancer" not in path)
        return not is_measured and known.tally.per_second >= _FAST

    def _fight(self, contested: list[_FieldWrites]) -> Finding:
        worst = contested[0]
        managers = self._named({manager: None for known in contested for manager in known.managers})
        fields = tuple(known.example for known in contested[:MOST_FIELDS] if known.example)
        remedy = "Give the field one owner: make the others stop setting it, or agree on its value."
        if worst.handovers:
            summary = f"{listed(managers)} overwrite each other: {worst.tally.count} changes"
        elif not managers:
            summary = (
                f"a field goes back and forth: {worst.tally.count} changes. The object has no managedFields"
            )
            remedy += " The audit log names the writers."
        elif UNKNOWN in worst.managers:
            summary = (
                f"a field comes and goes: {worst.tally.count} changes. A removal leaves no writer's name"
            )
            remedy = "Look for a manager that replaces the whole object, and have it patch or apply instead."
        else:
            summary = f"a field goes back and forth under one manager's name: {worst.tally.count} changes"
            remedy = "Look for two programs that share this name, or one that cannot make up its mind."
        return Finding("fight", self.ref, summary, fields, managers, worst.tally, remedy)

    def _named(self, writers: dict[str, None]) -> tuple[str, ...]:
        """Where a writer is unknown, every manager of the object is a candidate."""
        candidates = managers_of(self.latest) if UNKNOWN in writers else []
        return tuple(dict.fromkeys([*sorted(writers.keys() - {UNKNOWN}), *candidates]))[:_MANAGERS_TRACKED]


def _fingerprint(value: object) -> int:
    return 0 if value is ABSENT else hash(canonical(value))
