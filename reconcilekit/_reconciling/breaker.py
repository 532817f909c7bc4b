"""Stopping loops of writes that succeed and never end. Back-off on errors does not see those."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

from cachetools import LRUCache

from reconcilekit._objects.errors import RunawayError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.text import clip, inert
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.render import change_lines
from reconcilekit._planning.result import Outcome
from reconcilekit._reconciling.holds import FORGET_AFTER, Hold
from reconcilekit._reconciling.multiplying import Multiplying
from reconcilekit._reconciling.work import Request, Step, Work
from reconcilekit._telemetry import log, measure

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
        now, token = self._now(), repr((request.set.parent, request.generation, content))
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
