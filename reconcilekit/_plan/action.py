"""What a plan does to one object."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from reconcilekit._diff.changes import Change, Reason
from reconcilekit._diff.render import change_lines
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.text import clip, inert

Verb = Literal["create", "update", "recreate", "delete"]

SIGNS: dict[Verb, str] = {"create": "+", "update": "~", "recreate": "!", "delete": "-"}
REASONS: dict[Reason, str] = {
    "missing": "does not exist",
    "intent": "intent changed",
    "drift": "drift",
    "differs": "differs from live",
    "adoption": "adopted",
    "ownership": "taking back ownership of its fields",
    "kept": "kept, so it must outlive its owner",
    "removed": "no longer desired",
}


@dataclass(frozen=True, slots=True)
class Action:
    """`managers` are those whose changes it undoes. `uid` and `resource_version` are what it was planned against."""

    verb: Verb
    ref: ObjectRef
    api_version: str
    reason: Reason
    changes: tuple[Change, ...] = ()
    managers: tuple[str, ...] = ()
    uid: str | None = None
    resource_version: str | None = None

    @property
    def headline(self) -> str:
        why = REASONS[self.reason]
        if self.managers:
            by = f"by {inert(clip(', '.join(self.managers), 256))}"
            why = f"drift {by}" if self.reason == "drift" else f"{why}; overrides changes {by}"
        return f"{self.verb} {self.ref} ({why})"

    def __str__(self) -> str:
        return "\n    ".join([f"{SIGNS[self.verb]} {self.headline}", *self._lines()])

    def _lines(self) -> Iterator[str]:
        for change in self.changes:
            yield from change_lines(change)
