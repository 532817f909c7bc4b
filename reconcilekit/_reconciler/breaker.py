"""Stopping loops of writes that succeed and never end. Back-off on errors does not see those.

There are five: a fight over one object, a prune that someone keeps undoing, children that multiply, owners that make
more owners, and a function that feeds on its own writes. A desired state that differs on every pass gets a warning.
"""

import re
import threading
import time
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache

from reconcilekit._diff.changes import change_line
from reconcilekit._objects.errors import RunawayError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.text import clip, inert
from reconcilekit._ownership.intent import Intent, private_hash
from reconcilekit._plan.action import Action
from reconcilekit._plan.plan import Outcome
from reconcilekit._reconciler.memory import Hold, SetMemory, Streak
from reconcilekit._sets.marks import ObjectSet
from reconcilekit._telemetry import log, measure
from reconcilekit._waiting import backoff

FIRST_HOLD, LONGEST_HOLD = 5.0, 600.0
FORGET_AFTER = 120.0  # an offender that has needed no write for this long after its last hold starts afresh
MENDS_OF_A_FIELD = 8
MENDS_OF_AN_OBJECT = 100
ECHOES_OF_A_FIELD = 16
SUSPECT_PASSES = 10
CREATING_PASSES = 2000  # in a row, for one generation of the owner, whatever they create
GENERATIONS = 10  # of owners, each a child of the last
DESCENDANTS = 2000  # of one owner, once they are three generations deep
_UNSTABLE_PASSES = 3
_OBJECTS_TRACKED = 10_000
_FIELDS_TRACKED = _CHILDREN_TRACKED = 32
_SMALL_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,5}(?![0-9])")
_ADVICE = "Give the whole set on every call, with names that derive from the spec alone"


@dataclass(slots=True)
class _Writes:
    """The writes to one object for the same `token`."""

    token: str
    last: float
    total: int = 0
    fields: Counter[str] = field(default_factory=Counter)
    hold: Hold = field(default_factory=Hold)


class Breaker:
    def __init__(self, *, enabled: bool) -> None:
        self._enabled, self._now = enabled, time.monotonic
        self._lock = threading.Lock()
        self._mends: LRUCache[ObjectRef, _Writes] = LRUCache(_OBJECTS_TRACKED)
        self._echoes: LRUCache[ObjectRef, _Writes] = LRUCache(_OBJECTS_TRACKED)
        self._repeats: LRUCache[ObjectRef, _Writes] = LRUCache(_OBJECTS_TRACKED)
        # For an owner that has a child or an owner of its own kind: the creates in its family, and its generation.
        self._families: LRUCache[ObjectRef, tuple[_Writes, int]] = LRUCache(_OBJECTS_TRACKED)

    def begin(
        self,
        memory: SetMemory,
        input_version: Hashable,
        writes: Sequence[tuple[Action, Intent]],
        desired: Container[ObjectRef],
    ) -> list[str]:
        """Take note of a pass, before any of its writes. Returns warnings.

        `input_version` changes whenever there is an honest reason to want other children.
        """
        if self._enabled:
            new = [intent for action, intent in writes if action.verb == "create"]
            _find_suspects(memory, input_version, new, desired, self._now())
        return _unstable_fields(memory, input_version, writes)

    def is_holding(self, action: Action, intent: Intent | None) -> bool:
        now = self._now()
        with self._lock:
            mends = _recent(self._mends, action.ref, intent.token, now) if intent else None
            return mends is not None and mends.hold.until > now and _fought_over(mends, action) is not None

    def admit(self, memory: SetMemory, action: Action, intent: Intent, *, origin: int, is_echo: bool) -> None:
        """Raise if this write would feed a loop. `origins.py` explains `origin` and `is_echo`."""
        now, streak = self._now(), memory.streak
        if origin and action.reason == "intent":
            self.admit_echo(intent.ref, origin, is_echo, _fields(action))
        if action.verb == "create" and (owner := intent.set.owner) and owner.ref[:2] == intent.ref[:2]:
            self._admit_descendant(owner.ref, intent.ref)
        with self._lock:
            mends = _recent(self._mends, intent.ref, intent.token, now)
            if mends and (fought := _fought_over(mends, action)) is not None:
                loop, hold, what = "fight", mends.hold, _describe_fight(action, intent, fought, mends)
            elif streak and streak.is_held and (why := streak.suspects.get(intent.ref)):
                loop, hold = "children", streak.hold
                what = f"{intent.set} created children in {streak.passes} passes without settling: {why}"
            else:
                return
        named = action.changes[0].path if action.verb == "update" and action.changes else ""
        _check(hold, now, intent.ref, what, loop=loop, field=named, manager=",".join(action.managers))

    def _admit_descendant(self, owner: ObjectRef, child: ObjectRef) -> None:
        """A child of its owner's kind may be picked as an owner too, and have such a child in turn."""
        now = self._now()
        with self._lock:
            family, generation = self._families.get(owner, (None, 0))
            if family is None or _is_forgotten(family, now):
                family, generation = self._families[owner] = _Writes("", now), 0
        if self._enabled and (generation >= GENERATIONS or (generation >= 3 and family.total >= DESCENDANTS)):
            what = (
                "each child of its owner's kind becomes an owner, and has such a child too. "
                "Give the Controller a selector that its children do not match"
            )
            _check(family.hold, now, child, what, loop="children", field="", manager="")
            _lengthen(family.hold, now)
        with self._lock:  # before the create, because the child's first visit can overtake the reply
            family.last, family.total = now, family.total + 1
            self._families[child] = family, generation + 1

    def admit_echo(self, ref: ObjectRef, origin: int, is_echo: bool, fields: list[str]) -> None:
        """Raise if these fields keep changing although all that is new in the input is our own writes."""
        now = self._now()
        with self._lock:
            echoes = _recent(self._echoes, ref, str(origin), now)
            if not self._enabled or (echoes is None and not is_echo):
                return
            echoes = self._echoes[ref] = echoes or _Writes(str(origin), now)
        fed = [path for path in fields if echoes.fields[path] >= ECHOES_OF_A_FIELD]
        if fed or echoes.total >= MENDS_OF_AN_OBJECT:
            named = ", ".join((fed or fields)[:3])
            what = (
                f"{named} keeps changing with what the function reads, which only our own writes have changed"
            )
            _check(echoes.hold, now, ref, what, loop="echo", field=(fed or fields)[0], manager="")
            _lengthen(echoes.hold, now)
        if is_echo:
            echoes.last, echoes.total = now, echoes.total + 1
            echoes.fields.update(fields)

    def count(
        self, memory: SetMemory, action: Action, intent: Intent, outcome: Outcome, *, is_echo: bool
    ) -> None:
        """Take note of a write that succeeded. `action` is as it was planned."""
        if not self._enabled:
            return
        now = self._now()
        with self._lock:
            if outcome.action.verb == "create":
                _count_creation(memory.streak, outcome, intent, now)
                if not is_echo:  # we brought it back ourselves, so nobody has undone its earlier prunes
                    self._repeats.pop(intent.ref, None)
            mends = _recent(self._mends, intent.ref, intent.token, now)
            if mends is None:
                self._mends[intent.ref] = mends = _Writes(intent.token, now)
                if action.reason != "drift":  # the first write of an intent mends nothing
                    return
            if _fought_over(mends, action) is not None:
                _lengthen(mends.hold, now)
            mends.last, mends.total = now, mends.total + 1
            mends.fields.update(_fields(action))
            if len(mends.fields) > 2 * _FIELDS_TRACKED:
                mends.fields = Counter(dict(mends.fields.most_common(_FIELDS_TRACKED)))
            if not mends.hold.until and _fought_over(mends, action) is not None:
                _lengthen(mends.hold, now)

    @contextmanager
    def repeating(
        self,
        ref: ObjectRef,
        object_set: ObjectSet,
        input_version: Hashable,
        done: str,
        content: object = None,
    ) -> Iterator[None]:
        """Around a prune, or a write to a record. Raises if someone keeps undoing this very one."""
        now, token = self._now(), repr((object_set.owner, input_version, content))
        with self._lock:
            repeats = self._repeats[ref] = _recent(self._repeats, ref, token, now) or _Writes(token, now)
        what = f"it was {done} {repeats.total} times, and someone keeps undoing that"
        advice = f"Is another version of {object_set.manager} running?"
        _check(repeats.hold, now, ref, f"{what}. {advice}", loop="prune", field="", manager="")
        yield
        repeats.last, repeats.total = now, repeats.total + 1
        if self._enabled and repeats.total >= MENDS_OF_A_FIELD:
            _lengthen(repeats.hold, now)

    def forget_repeats(self, ref: ObjectRef) -> None:
        with self._lock:
            self._repeats.pop(ref, None)

    def forget_mends(self, ref: ObjectRef) -> None:
        with self._lock:
            self._mends.pop(ref, None)


# Holds


def _recent(table: LRUCache[ObjectRef, _Writes], ref: ObjectRef, token: str, now: float) -> _Writes | None:
    writes = table.get(ref)
    return writes if writes and writes.token == token and not _is_forgotten(writes, now) else None


def _is_forgotten(offender: _Writes | Streak, now: float) -> bool:
    return now > max(offender.last, offender.hold.until) + FORGET_AFTER


def _lengthen(hold: Hold, now: float) -> None:
    hold.until = now + backoff(hold.count, FIRST_HOLD, LONGEST_HOLD)
    hold.count, hold.is_reported = hold.count + 1, False


def _check(hold: Hold, now: float, ref: ObjectRef, what: str, **context: str) -> None:
    """Raise while the hold lasts. Only the first time is logged."""
    if (wait := hold.until - now) <= 0:
        return
    if not hold.is_reported:
        hold.is_reported, context = True, context | {"kind": ref.kind}
        measure("breaker_trips", 1, **context)
        log("warning", "breaker.tripped", **context, object=str(ref), detail=what, retry_after=round(wait))
    raise RunawayError(f"{ref}: held back for {wait:.0f} s: {what}", wait)


# A fight over one object


def _fought_over(mends: _Writes, action: Action) -> list[str] | None:
    fought = [path for path in _fields(action) if mends.fields[path] >= MENDS_OF_A_FIELD]
    return fought if fought or mends.total >= MENDS_OF_AN_OBJECT else None


def _fields(action: Action) -> list[str]:
    if action.verb == "create" or not action.changes:
        return [""]
    return [clip(change.path, 256) for change in action.changes[:_FIELDS_TRACKED]]


def _describe_fight(action: Action, intent: Intent, fought: list[str], mends: _Writes) -> str:
    if action.verb == "create":
        return f"it was created again {mends.total} times, and someone keeps deleting it"
    changes = [change for change in action.changes if not fought or clip(change.path, 256) in fought]
    values = "; ".join(change_line(change)[2:] for change in changes[:3]) or "its ownership"
    rival = ", ".join(action.managers) or "a writer that managedFields does not record"
    if action.reason == "intent":
        rival = f"another process named {intent.set.manager}, which wants something else"
    return (
        f"mended {mends.total} times for the same intent, against {inert(clip(rival, 256))}. "
        f"{values} (theirs -> ours). Stop the other writer, or leave the field to it with with_policy(ignore=...)"
    )


# Children that multiply
#
# Creating many children is honest, even one a pass. A pass is suspect when it creates a child in place of the
# one that the last pass created, for no new reason; or beside an identical one that admission rewrote, or
# whose name is random.


def _find_suspects(
    memory: SetMemory, version: Hashable, new: list[Intent], desired: Container[ObjectRef], now: float
) -> None:
    streak = memory.streak
    if not new:
        memory.streak = None
        return
    if streak is None or _is_forgotten(streak, now) or streak.input_version != version:
        streak = memory.streak = Streak(version, now)
    streak.suspects = {intent.ref: why for intent in new if (why := _suspicion(streak, intent, desired))}
    streak.has_counted, streak.is_held = False, streak.hold.until > now


def _count_creation(streak: Streak | None, outcome: Outcome, intent: Intent, now: float) -> None:
    if streak is None or (streak.is_held and intent.ref not in streak.suspects):
        return
    if not streak.has_counted:
        streak.has_counted, streak.last, streak.created = True, now, {}
        streak.passes += 1
        streak.suspect_passes = streak.suspect_passes + 1 if streak.suspects else 0
        if streak.suspect_passes >= SUSPECT_PASSES:
            _lengthen(streak.hold, now)
    if len(streak.created) < _CHILDREN_TRACKED:
        rewrite = next((change_line(change)[2:] for change in outcome.rewritten), "")
        streak.created[intent.ref] = (_content(intent), rewrite)


def _suspicion(streak: Streak, intent: Intent, desired: Container[ObjectRef]) -> str | None:
    if streak.passes >= CREATING_PASSES:
        return "its list of children grows on every pass"
    siblings = {
        ref: child for ref, child in streak.created.items() if ref[:3] == intent.ref[:3] and ref != intent.ref
    }
    content = _content(intent) if siblings else b""
    for ref, (their_content, rewrite) in siblings.items():
        is_twin, is_replaced = content == their_content, ref not in desired
        if not is_replaced and _are_numbered(ref.name, intent.ref.name):
            continue
        if is_twin and rewrite:
            return f"admission rewrites each ({rewrite}), so it goes unrecognised. Name them with revision()"
        if is_twin and (is_replaced or _look_generated(ref.name, intent.ref.name)):
            return f"metadata.name: {ref.name!r} -> {intent.ref.name!r} for the same content. {_ADVICE}"
        if is_replaced and streak.input_version is not None:
            return f"metadata.name: {ref.name!r} -> {intent.ref.name!r} for the same generation of the owner. {_ADVICE}"
    return None


def _are_numbered(earlier: str, later: str) -> bool:
    """As a scale-up names its children: they differ in small numbers alone."""
    return _SMALL_NUMBER.sub("", earlier) == _SMALL_NUMBER.sub("", later)


def _look_generated(earlier: str, later: str) -> bool:
    suffixes = earlier.rpartition("-")[2] + later.rpartition("-")[2]
    return len(earlier) == len(later) and len(suffixes) >= 10 and any(map(str.isdigit, suffixes))


def _content(intent: Intent) -> bytes:
    """All but its name, wherever that appears."""
    return private_hash(canonical(intent.desired.body).replace(intent.ref.name.encode(), b""))


# A desired state that differs on every pass, while its owner stays the same


def _unstable_fields(
    memory: SetMemory, version: Hashable, writes: Sequence[tuple[Action, Intent]]
) -> list[str]:
    """A set with no owner has no generation to tell real changes by, so it gets no warning."""
    if memory.set.owner is None:
        return []
    earlier = memory.unstable[1] if memory.unstable and memory.unstable[0] == version else {}
    changed = {
        (action.ref, change.path): intent.token
        for action, intent in writes
        if action.reason == "intent"
        for change in action.changes
    }
    runs, warnings = {}, []
    for ref, path in sorted(changed, key=lambda each: each not in earlier)[:_FIELDS_TRACKED]:
        (passes, last), token = earlier.get((ref, path), (0, "")), changed[ref, path]
        # A change that was deferred or refused is planned again, and is no new one.
        passes = 1 if token == last else passes + 1
        runs[ref, path] = (passes, token)
        if passes >= _UNSTABLE_PASSES:
            warnings.append(
                f"{ref}: the desired {path} has differed on {passes} passes in a row, while {memory.set} "
                "stayed the same. Is it a timestamp, a random value or an unordered collection?"
            )
        if passes == _UNSTABLE_PASSES:
            log("warning", "intent.unstable", object=str(ref), field=path)
    memory.unstable = (version, runs) if runs else None
    return warnings
