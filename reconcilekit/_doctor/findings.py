"""What the doctor reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from reconcilekit._diff.changes import Change, change_line, show
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip, inert

Problem = Literal["multiplying", "fight", "rewriting"]
MOST_FIELDS = 5
_GRAVITY: tuple[Problem, ...] = ("multiplying", "fight", "rewriting")
_LONGEST_PATH = 512


class Moment(NamedTuple):
    """When an event happened. One that was replayed is known only to lie between two times."""

    earliest: float
    latest: float


@dataclass(slots=True)
class Tally:
    """How often something happened, and its rate from the first time to the last."""

    count: int = 0
    began: float = 0.0
    ended: float = 0.0

    def add(self, moment: Moment) -> None:
        self.began = self.began if self.count else moment.earliest
        self.ended = moment.latest
        self.count += 1

    @property
    def seconds(self) -> float:
        return max(self.ended - self.began, 1.0)

    @property
    def per_second(self) -> float:
        return max(self.count - 1, 0) / self.seconds

    def reaches(self, count: int, per_second: float = 0) -> bool:
        return self.count >= count and self.per_second >= per_second


class Field(NamedTuple):
    """A field, with an example of its change. It is text of bounded length, with no Secret's value in it."""

    path: str
    before: str | None = None
    after: str | None = None
    line: str = ""

    @classmethod
    def of(cls, change: Change) -> "Field":
        before, after = (None if value is None else show(value) for value in (change.before, change.after))
        return cls(clip(change.path, _LONGEST_PATH), before, after, change_line(change))


@dataclass(frozen=True, slots=True)
class Finding:
    problem: Problem
    ref: ObjectRef
    summary: str
    fields: tuple[Field, ...]
    managers: tuple[str, ...]
    tally: Tally
    remedy: str
    webhooks: tuple[str, ...] = ()

    @property
    def rank(self) -> tuple[int, float, ObjectRef]:
        return _GRAVITY.index(self.problem), -self.tally.per_second, self.ref

    def document(self) -> Obj:
        return {
            "problem": self.problem,
            "object": self.ref._asdict(),
            "summary": self.summary,
            "fields": [{"path": f.path, "before": f.before, "after": f.after} for f in self.fields],
            "managers": list(self.managers),
            "webhooks": list(self.webhooks),
            "count": self.tally.count,
            "perMinute": round(self.tally.per_second * 60, 1),
            "remedy": self.remedy,
        }


@dataclass(frozen=True, slots=True)
class Report:
    namespace: str  # "" for all
    seconds: float
    kinds: int
    events: int
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]

    def document(self) -> Obj:
        return {
            "version": 1,
            "namespace": self.namespace or None,
            "seconds": round(self.seconds, 1),
            "kinds": self.kinds,
            "events": self.events,
            "findings": [finding.document() for finding in self.findings],
            "notes": list(self.notes),
        }


def listed(names: list[str] | tuple[str, ...], most: int = 8) -> str:
    shown = [inert(clip(name, 130)) for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
