"""The JSON patch that brings our part of a status up to date, and touches nobody else's.

Server-side apply and merge patches replace a whole list unless its schema has a key, and an update needs a
resourceVersion, which conflicts. A JSON patch addresses single conditions in a list of either kind.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from reconcilekit._controller.conditions import LONGEST_MESSAGE, STATUS_WORDS, Condition, shown
from reconcilekit._controller.events import timestamp
from reconcilekit._controller.owner import OvertakenError, digest, operation, spec_digest
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._reconciler.origins import note_write
from reconcilekit._telemetry import log, measure

_CATCH_UPS = 3
_CONDITIONS = ("status", "conditions")

_Path = tuple[str, ...]  # within a status. A condition is named by its type


class Wanted(NamedTuple):
    """Our part of a status. A field whose value is None is to be absent."""

    conditions: tuple[Condition, ...]
    fields: Obj
    generation: int | None
    retired: frozenset[str] = frozenset()  # the types of conditions that are to be absent

    def all_fields(self) -> Obj:
        return ({"observedGeneration": self.generation} if self.generation else {}) | self.fields

    def entries(self) -> list[Obj]:
        observed = {"observedGeneration": self.generation} if self.generation else {}
        return [
            {
                "type": condition.type,
                "status": STATUS_WORDS[condition.status],
                "reason": condition.reason,
                "message": shown(condition.message, LONGEST_MESSAGE),
                **observed,
            }
            for condition in self.conditions
        ]

    def digest(self) -> bytes:
        return digest([self.entries(), self.all_fields(), sorted(self.retired)])

    def part_of(self, status: Any) -> bytes:
        """A digest of what a status holds in the places that we want."""
        status = status if isinstance(status, dict) else {}
        types = [*(condition.type for condition in self.conditions), *self.retired]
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
    present: Any = status.get("conditions")
    steps = []
    for index, entry in reversed(list(enumerate(present if isinstance(present, list) else ()))):
        if (name := str(dig(entry, "type"))) in wanted.retired:
            steps += [
                operation("test", (*_CONDITIONS, index, "type"), name),
                operation("remove", (*_CONDITIONS, index)),
            ]
            present = [*present[:index], *present[index + 1 :]]
    steps += _condition_steps(present, wanted.entries(), now)
    for name, value in wanted.all_fields().items():
        if digest(status.get(name)) != digest(value):  # to Python, True equals 1
            steps.append(operation("add", ("status", name), value))
            steps += [operation("remove", ("status", name))] if value is None else []
    return steps


def pointer(path: _Path) -> str:
    return "/".join(("/status", *path))


def _dropped(sent: Wanted, status: Any, *, is_built_in: bool) -> list[_Path]:
    """What a reply lacks of what was sent. Defaults are no loss, nor are the empty values that Go leaves out."""

    def missing(given: Any, stored: Any, path: _Path) -> Iterator[_Path]:
        if stored is None:
            if given is not None and (given or not is_built_in):
                yield path
        elif isinstance(given, dict):
            for key, value in given.items():
                yield from missing(value, dig(stored, key), (*path, key))
        elif isinstance(given, list) and isinstance(stored, list):
            for pair in zip(given, stored, strict=False):
                yield from missing(*pair, (*path, "*"))

    found = {*missing(sent.all_fields(), status or {}, ())}
    by_type = {str(entry.get("type")): entry for entry in maps_in(dig(status, "conditions"))}
    for entry in sent.entries():
        found.update(missing(entry, by_type.get(entry["type"]), ("conditions", entry["type"])))
    return sorted(found)


def differing(status: Any, conditions: list[Condition], fields: Obj) -> list[str]:
    """The paths at which a status is not as the operator's functions state it."""
    entries = Wanted(tuple(conditions), {}, None).entries()
    present = dig(status, "conditions")
    types = [entry["type"] for entry in entries if _condition_steps(present, [entry], "now")]
    names = [name for name, value in fields.items() if dig(status, name) != value]
    return [*(f"status.{name}" for name in names), *(f"status.conditions[type={each}]" for each in types)]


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


@dataclass(slots=True)
class StatusKeeper:
    """Decides whether one owner's status needs a write.

    Without a status subresource, every status write raises the generation, which must not cause another.
    """

    origin: int = 0  # of the visit that writes: see origins.py
    # What we last asked for, and what the server made of it. It drops the fields that a CRD lacks.
    _asked: tuple[bytes, ...] = ()
    _stored: bytes = b""
    _content: bytes = b""  # what we last asked for, less the generation
    _catch_ups: int = 0  # writes in a row that moved only the generation
    dropped: tuple[_Path, ...] = ()  # by the server, of what we last sent

    def write(self, client: OwnerClient, owner: Obj, wanted: Wanted) -> bool:
        """`owner` is the copy that the report is about, and may be older than the client's."""
        is_fresh, spec = client.copy.is_doubted, spec_digest(owner).hex()
        live = client.current()
        if is_fresh:
            return self._write_over(client, live, wanted, spec, [])
        if client.copy.is_watched:
            # In place of a read, the patch tests that the status and the generation are as we last saw them.
            tests = [
                operation("test", ("status",), live.get("status")),
                operation("test", ("metadata", "generation"), live["metadata"].get("generation")),
            ]
            try:
                return self._write_over(client, live, wanted, spec, tests)
            except OvertakenError:  # the client has read the owner since
                return self._write_over(client, client.copy.owner, wanted, spec, [])
        if self._due(live, wanted, spec, client.resource.has_status) is None:
            return False
        return self._write_over(client, client.read(), wanted, spec, [])

    def _write_over(
        self, client: OwnerClient, live: Obj, wanted: Wanted, spec: str, tests: list[Obj]
    ) -> bool:
        resource = client.resource
        has_subresource = resource.has_status
        if (due := self._due(live, wanted, spec, has_subresource)) is None:
            return False
        sent = due
        if not has_subresource and due.generation and due.generation == live["metadata"].get("generation"):
            sent = due._replace(generation=due.generation + 1)
        reply = self._send(client, live, sent, "status" if has_subresource else "", tests)
        status = (reply or live).get("status")
        if not has_subresource and status == live.get("status") and status_patch(status, sent, "now"):
            # Once a CRD has gained the subresource, the server ignores a status that is written without it.
            client.engine.discovery.forget(resource)
            if client.resource.has_status:
                return self._write_over(client, live, wanted, spec, tests)
        lost = _dropped(sent, status, is_built_in=BUILT_IN_KINDS.of_object(live).built_in)
        if not set(lost) <= set(self.dropped):
            paths, advice = list(map(pointer, lost)), "declare these in the CRD's schema"
            log("warning", "status.dropped", object=str(ref_of(live)), fields=paths, advice=advice)
        self.dropped = tuple(lost)
        self._asked, self._stored = (due.digest(), sent.digest()), sent.part_of(status)
        content = _content(due, spec)
        self._content, self._catch_ups = content, self._catch_ups + 1 if content == self._content else 0
        return reply is not None

    def _due(self, live: Obj, wanted: Wanted, spec: str, has_subresource: bool) -> Wanted | None:
        status, generation = live.get("status"), live["metadata"].get("generation")
        if not has_subresource and spec_digest(live).hex() == spec:
            wanted = wanted._replace(generation=generation)
        if _is_outdated(wanted, status, generation) or not status_patch(status, wanted, "now"):
            return None
        if wanted.digest() in self._asked and wanted.part_of(status) == self._stored:
            return None
        # Two writers that each catch up with the other's generation would never end.
        is_chasing = self._catch_ups >= _CATCH_UPS and self._content == _content(wanted, spec)
        if is_chasing and not has_subresource:
            return wanted if status_patch(status, wanted._replace(generation=None), "now") else None
        return wanted

    def _send(
        self, client: OwnerClient, live: Obj, sent: Wanted, subresource: str, tests: list[Obj]
    ) -> Obj | None:
        def is_done(current: Obj) -> bool:
            return not status_patch(current.get("status"), sent, "now")

        steps = [*tests, *status_patch(live.get("status"), sent, timestamp())]
        is_news = subresource and dig(live, "status", "observedGeneration") not in (None, sent.generation)
        # A status may differ only in what the server will drop again.
        if not self._asked and live.get("status") and not (is_news and sent.generation):
            trial = client.patch(steps, is_done, subresource=subresource, dry_run=True)
            if sent.part_of(trial.get("status")) == sent.part_of(live["status"]):
                return None
        note_write(ref_of(live), self.origin, is_status=True)
        reply = client.patch(steps, is_done, subresource=subresource)
        measure("status_writes", kind=live["kind"])
        log("debug", "status.written", object=str(ref_of(live)))
        return reply


def _content(wanted: Wanted, spec: str) -> bytes:
    return wanted._replace(generation=None).digest() + spec.encode()


def _is_outdated(wanted: Wanted, status: Any, generation: int | None) -> bool:
    """A restored backup may claim a generation that its new object has not reached. That claim is void."""
    types = [condition.type for condition in wanted.conditions]
    reports = [status, *(item for item in maps_in(dig(status, "conditions")) if item.get("type") in types)]
    claims = [dig(report, "observedGeneration") for report in reports]
    return any(
        isinstance(claim, int) and (wanted.generation or claim) < claim <= (generation or 0)
        for claim in claims
    )
