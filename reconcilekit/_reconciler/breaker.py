"""Holding an offender back for ever longer."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

from cachetools import LRUCache

from reconcilekit._diff.render import change_lines
from reconcilekit._objects.errors import RunawayError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.text import clip, inert
from reconcilekit._ownership.intent import Intent, private_hash
from reconcilekit._plan.result import Outcome
from reconcilekit._reconciler.work import Request, Step, Work
from reconcilekit._telemetry import log, measure

FIRST_HOLD = 5.0
LONGEST_HOLD = 600.0
# An offender that has needed no write for this long after its last hold starts afresh.
FORGET_AFTER = 120.0


@dataclass(slots=True)
class Hold:
    until: float = 0.0
    length: float = 0.0
    is_reported: bool = False

    def lengthen(self, now: float) -> None:
        self.length = min(self.length * 2 or FIRST_HOLD, LONGEST_HOLD)
        self.until, self.is_reported = now + self.length, False

    def remaining(self, now: float) -> float:
        return self.until - now


# Stopping loops of writes that succeed and never end. Back-off on errors does not see those.

MENDS_OF_A_FIELD = 8
MENDS_OF_AN_OBJECT = 100
_TRACKED = 10_000
_FIELDS_TRACKED = 32


@dataclass(slots=True)
class _Mends:
    """The writes to one object since its intent last changed."""

    token: str
    last: float
    total: int = 0
    fields: Counter[str] = field(default_factory=Counter)
    hold: Hold = field(default_factory=Hold)


class Breaker:
    def __init__(self, *, enabled: bool, now: Callable[[], float] = time.monotonic) -> None:
        self._enabled, self._now = enabled, now
        self._lock = threading.Lock()
        self._mends: LRUCache[ObjectRef, _Mends] = LRUCache(_TRACKED)
        self._repeats: LRUCache[ObjectRef, _Mends] = LRUCache(_TRACKED)
        self._multiplying = Multiplying()

    def begin(self, work: Work) -> None:
        """Take note of a pass, before any of its writes."""
        if self._enabled:
            with self._lock:
                self._multiplying.begin(work, self._now())

    def is_holding(self, step: Step) -> bool:
        now = self._now()
        with self._lock:
            mends = self._history(step.intent, now) if step.intent else None
            return (
                mends is not None
                and mends.hold.remaining(now) > 0
                and self._fought_over(mends, step) is not None
            )

    def admit(self, step: Step, intent: Intent, request: Request) -> None:
        """Raise if this write would feed a loop."""
        if not self._enabled:
            return
        now = self._now()
        with self._lock:
            mends = self._history(intent, now)
            if mends and (fought := self._fought_over(mends, step)) is not None:
                loop, hold, what = "fight", mends.hold, _describe_fight(step, intent, fought, mends)
            elif runaway := self._multiplying.verdict(step, request):
                loop, (hold, what) = "children", runaway
            else:
                return
        if (wait := hold.remaining(now)) > 0:
            action = step.action
            named = action.changes[0].path if action.verb == "update" and action.changes else ""
            _trip(hold, wait, intent.ref, what, loop=loop, field=named, manager=",".join(action.managers))

    def count(self, step: Step, intent: Intent, outcome: Outcome) -> None:
        if not self._enabled:
            return
        now = self._now()
        with self._lock:
            self._multiplying.count(outcome, intent, now)
            if outcome.action.verb == "create":
                self._repeats.pop(intent.ref, None)  # it is back because we wanted it again
            mends = self._history(intent, now)
            if mends is None:
                self._mends[intent.ref] = mends = _Mends(intent.token, now)
                if step.action.reason != "drift":  # the first write of an intent mends nothing
                    return
            if self._fought_over(mends, step) is not None:
                mends.hold.lengthen(now)
            mends.last, mends.total = now, mends.total + 1
            mends.fields.update(_fields(step))
            if len(mends.fields) > 2 * _FIELDS_TRACKED:
                mends.fields = Counter(dict(mends.fields.most_common(_FIELDS_TRACKED)))
            if not mends.hold.until and self._fought_over(mends, step) is not None:
                mends.hold.lengthen(now)

    @contextmanager
    def repeating(
        self, ref: ObjectRef, request: Request, done: str, content: object = None
    ) -> Iterator[None]:
        """Around a prune, or a write to a record. Raises if someone keeps undoing this very one."""
        now, token = self._now(), repr((request.set.owner, request.generation, content))
        with self._lock:
            repeats = self._repeats.get(ref)
            if (
                repeats is None
                or repeats.token != token
                or now > max(repeats.last, repeats.hold.until) + FORGET_AFTER
            ):
                repeats = self._repeats[ref] = _Mends(token, now)
        if self._enabled and (wait := repeats.hold.remaining(now)) > 0:
            what = (
                f"it was {done} {repeats.total} times, and someone keeps undoing that. "
                f"Is another version of {request.set.manager} running?"
            )
            _trip(repeats.hold, wait, ref, what, loop="prune", field="", manager="")
        yield
        repeats.last, repeats.total = now, repeats.total + 1
        if repeats.total >= MENDS_OF_A_FIELD:
            repeats.hold.lengthen(now)

    def forget_repeats(self, ref: ObjectRef) -> None:
        with self._lock:
            self._repeats.pop(ref, None)

    def forget(self, ref: ObjectRef) -> None:
        with self._lock:
            self._mends.pop(ref, None)

    def _history(self, intent: Intent, now: float) -> _Mends | None:
        mends = self._mends.get(intent.ref)
        if (
            mends is None
            or mends.token != intent.token
            or now > max(mends.last, mends.hold.until) + FORGET_AFTER
        ):
            return None
        return mends

    @staticmethod
    def _fought_over(mends: _Mends, step: Step) -> list[str] | None:
        fought = [path for path in _fields(step) if mends.fields[path] >= MENDS_OF_A_FIELD]
        return fought if fought or mends.total >= MENDS_OF_AN_OBJECT else None


def _trip(hold: Hold, wait: float, ref: ObjectRef, what: str, **context: str) -> NoReturn:
    if not hold.is_reported:
        hold.is_reported = True
        measure("breaker_trips", 1, kind=ref.kind, **context)
        log(
            "warning",
            "breaker.tripped",
            kind=ref.kind,
            **context,
            object=str(ref),
            detail=what,
            retry_after=round(wait),
        )
    raise RunawayError(f"{ref}: held back for {wait:.0f} s: {what}", wait)


def _fields(step: Step) -> list[str]:
    if step.action.verb == "create" or not step.action.changes:
        return [""]
    return [clip(change.path, 256) for change in step.action.changes[:_FIELDS_TRACKED]]


def _describe_fight(step: Step, intent: Intent, fought: list[str], mends: _Mends) -> str:
    action = step.action
    if action.verb == "create":
        return f"it was created again {mends.total} times, and someone keeps deleting it"
    changes = [change for change in action.changes if not fought or clip(change.path, 256) in fought]
    values = "; ".join(next(change_lines(change))[2:] for change in changes[:3]) or "its ownership"
    rival = ", ".join(action.managers) or "a writer that managedFields does not record"
    if action.reason == "intent":
        rival = f"another process named {intent.set.manager}, which wants something else"
    return (
        f"mended {mends.total} times for the same intent, against {inert(clip(rival, 256))}. "
        f"{values} (theirs -> ours). Stop the other writer, or leave the field to it with with_policy(ignore=...)"
    )


# Noticing a set that keeps creating children and never settles.
#
# Creating many children is honest, even one a pass. A pass is suspect when it creates a child in place of the
# one that the last pass created, for no new reason; or beside an identical one that admission rewrote, or
# whose name is random.

SUSPECT_PASSES = 10
# Passes in a row that each create something, for one generation of the owner, whatever else they do.
CREATING_PASSES = 2000
_TRACKED = 10_000
_CHILDREN_TRACKED = 32
_SMALL_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,5}(?![0-9])")
_ADVICE = "Give the whole set on every call, with names that derive from the spec alone"


@dataclass(slots=True)
class _Streak:
    generation: int | None
    last: float
    suspect_passes: int = 0
    passes: int = 0
    # Of the last pass that created anything: each child's content, and what the server rewrote in it.
    created: dict[ObjectRef, tuple[bytes, str]] = field(default_factory=dict)
    suspects: dict[ObjectRef, str] = field(default_factory=dict)  # of this pass, with the reason
    has_counted: bool = False
    hold: Hold = field(default_factory=Hold)
    is_held: bool = False


class Multiplying:
    """The caller holds a lock."""

    def __init__(self) -> None:
        self._streaks: LRUCache[str, _Streak] = LRUCache(_TRACKED)

    def begin(self, work: Work, now: float) -> None:
        request = work.request
        new = [step.intent for step in work.writes if step.action.verb == "create" and step.intent]
        streak = self._streaks.get(request.set.id)
        if not new:
            self._streaks.pop(request.set.id, None)
            return
        is_over = streak is not None and now > max(streak.last, streak.hold.until) + FORGET_AFTER
        if streak is None or is_over or streak.generation != request.generation:
            streak = self._streaks[request.set.id] = _Streak(request.generation, now)
        streak.has_counted = False
        streak.suspects = {intent.ref: why for intent in new if (why := _suspicion(streak, intent, work))}
        streak.is_held = streak.hold.remaining(now) > 0

    def verdict(self, step: Step, request: Request) -> tuple[Hold, str] | None:
        streak = self._streaks.get(request.set.id)
        if streak is None or not streak.is_held or step.action.ref not in streak.suspects:
            return None
        why = streak.suspects[step.action.ref]
        return (
            streak.hold,
            f"{request.set} created children in {streak.passes} passes without settling: {why}",
        )

    def count(self, outcome: Outcome, intent: Intent, now: float) -> None:
        streak = self._streaks.get(intent.set.id)
        if (
            streak is None
            or outcome.action.verb != "create"
            or (streak.is_held and intent.ref not in streak.suspects)
        ):
            return
        if not streak.has_counted:
            streak.has_counted, streak.last, streak.created = True, now, {}
            streak.passes += 1
            streak.suspect_passes = streak.suspect_passes + 1 if streak.suspects else 0
            if streak.suspect_passes >= SUSPECT_PASSES:
                streak.hold.lengthen(now)
        if len(streak.created) < _CHILDREN_TRACKED:
            rewrite = next((line[2:] for change in outcome.rewritten for line in change_lines(change)), "")
            streak.created[intent.ref] = (_content(intent), rewrite)


def _suspicion(streak: _Streak, intent: Intent, work: Work) -> str | None:
    if streak.passes >= CREATING_PASSES:
        return "its list of children grows on every pass"
    siblings = {
        ref: child for ref, child in streak.created.items() if ref[:3] == intent.ref[:3] and ref != intent.ref
    }
    content = _content(intent) if siblings else b""
    for ref, (their_content, rewrite) in siblings.items():
        is_twin, is_replaced = content == their_content, ref not in work.intents
        if not is_replaced and _are_numbered(ref.name, intent.ref.name):
            continue
        if is_twin and rewrite:
            return f"admission rewrites each ({rewrite}), so it goes unrecognised. Name them with revision()"
        if is_twin and (is_replaced or _look_generated(ref.name, intent.ref.name)):
            return f"metadata.name: {ref.name!r} -> {intent.ref.name!r} for the same content. {_ADVICE}"
        if is_replaced and streak.generation is not None:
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


# Noticing a desired state that differs on every pass, while its owner stays the same.

_PASSES = 3
_FIELDS_TRACKED = 32
# For each field: how many passes in a row have wanted something new, and the last one's intent.
_Runs = dict[tuple[ObjectRef, str], tuple[int, str]]


class UnstableIntents:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: LRUCache[str, tuple[int | None, _Runs]] = LRUCache(10_000)  # with the owner's generation

    def warnings(self, work: Work) -> list[str]:
        """A set with no owner has no generation to tell real changes by, so it gets no warning."""
        request = work.request
        if request.set.owner is None:
            return []
        fields = [
            (step.action.ref, change.path)
            for step in work.writes
            if step.action.reason == "intent"
            for change in step.action.changes
        ]
        with self._lock:
            generation, earlier = self._runs.pop(request.set.id, (None, {}))
            earlier = earlier if generation == request.generation else {}
            fields.sort(key=lambda field: field not in earlier)
            runs: _Runs = {}
            for place in fields[:_FIELDS_TRACKED]:
                (passes, last), token = earlier.get(place, (0, "")), work.intents[place[0]].token
                # A change that was deferred or refused is planned again, and is no new one.
                runs[place] = (1 if token == last else passes + 1, token)
            if runs:
                self._runs[request.set.id] = (request.generation, runs)
        found = []
        for (ref, path), (passes, _) in runs.items():
            if passes >= _PASSES:
                found.append(
                    f"{ref}: the desired {path} has differed on {passes} passes in a row, while {request.set} "
                    "stayed the same. Is it a timestamp, a random value or an unordered collection?"
                )
            if passes == _PASSES:
                log("warning", "intent.unstable", object=str(ref), field=path)
        return found
