"""The JSON patch that brings our part of a status up to date, and touches nobody else's.

Server-side apply and merge patches replace a whole list unless its schema has a key, and an update needs a
resourceVersion, which conflicts. A JSON patch addresses single conditions in a list of either kind.
"""

from typing import Any, NamedTuple

from reconcilekit._controller.conditions import LONGEST_MESSAGE, Condition, shown
from reconcilekit._controller.owner import digest, operation
from reconcilekit._objects.paths import Obj, maps_in

_CONDITIONS = ("status", "conditions")
_WORDS = {True: "True", False: "False", None: "Unknown"}


class Wanted(NamedTuple):
    """Our part of a status. A field whose value is None is to be absent."""

    conditions: tuple[Condition, ...]
    fields: Obj
    generation: int | None

    def all_fields(self) -> Obj:
        return ({"observedGeneration": self.generation} if self.generation else {}) | self.fields

    def entries(self) -> list[Obj]:
        observed = {"observedGeneration": self.generation} if self.generation else {}
        return [
            {
                "type": condition.type,
                "status": _WORDS[condition.status],
                "reason": condition.reason,
                "message": shown(condition.message, LONGEST_MESSAGE),
                **observed,
            }
            for condition in self.conditions
        ]

    def digest(self) -> bytes:
        return digest([self.entries(), self.all_fields()])

    def part_of(self, status: Any) -> bytes:
        """A digest of what a status holds in the places that we want."""
        status = status if isinstance(status, dict) else {}
        types = [condition.type for condition in self.conditions]
        ours = [entry for entry in maps_in(status.get("conditions")) if entry.get("type") in types]
        return digest([ours, {name: status.get(name) for name in self.all_fields()}])


def status_patch(status: Any, wanted: Wanted, now: str) -> list[Obj]:
    """Empty when `status` says it all already."""
    if not isinstance(status, dict):
        return [
            operation("test", ("status",), status),
            operation("add", ("status",), {}),
            *status_patch({}, wanted, now),
        ]
    steps = _condition_steps(status.get("conditions"), wanted.entries(), now)
    for name, value in wanted.all_fields().items():
        if digest(status.get(name)) != digest(value):  # to Python, True equals 1
            steps.append(operation("add", ("status", name), value))
            steps += [operation("remove", ("status", name))] if value is None else []
    return steps


def _condition_steps(present: Any, entries: list[Obj], now: str) -> list[Obj]:
    places = {
        str(entry.get("type")): (index, entry)
        for index, entry in reversed(list(enumerate(present if isinstance(present, list) else ())))
        if isinstance(entry, dict)
    }
    steps, new = [], []
    for entry in entries:
        index, old = places.get(entry["type"], (None, {}))
        since = old.get("lastTransitionTime") if old.get("status") == entry["status"] else None
        entry = entry | {"lastTransitionTime": since or now}
        if index is None:
            new.append(entry)
        elif any((old.get(key) or "") != value for key, value in entry.items()):
            steps.append(operation("test", (*_CONDITIONS, index, "type"), entry["type"]))
            steps.append(operation("replace", (*_CONDITIONS, index), entry))
    if not new:
        return steps
    if not places:
        return [operation("test", _CONDITIONS, present), operation("add", _CONDITIONS, new)]
    # At the front, so that the test fails if a lost reply makes us send this twice, and passes if others append.
    first_type, (first, _) = min(places.items(), key=lambda place: place[1][0])
    steps.append(operation("test", (*_CONDITIONS, first, "type"), first_type))
    return steps + [operation("add", (*_CONDITIONS, index), entry) for index, entry in enumerate(new)]
