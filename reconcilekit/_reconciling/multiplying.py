"""Noticing a set that keeps creating children and never settles.

Creating many children is honest, even one a pass. A pass is suspect when it creates a child in place of the
one that the last pass created, for no new reason; or beside an identical one that admission rewrote, or
whose name is random.
"""

import re
from dataclasses import dataclass, field

from cachetools import LRUCache

from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.plain import canonical
from reconcilekit._planning.intent import Intent, private_hash
from reconcilekit._planning.render import change_lines
from reconcilekit._planning.result import Outcome
from reconcilekit._reconciling.holds import FORGET_AFTER, Hold
from reconcilekit._reconciling.work import Request, Step, Work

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
