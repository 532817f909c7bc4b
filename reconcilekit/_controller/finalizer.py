"""Our finalizer on an owner, and the set's kinds and namespaces beside it, which outlive the record."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from reconcilekit._controller.owner import RELEASE_ANNOTATION, OwnerClient, operation
from reconcilekit._objects.errors import InputError, StalePlanError
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.selectors import Selector
from reconcilekit._objects.versions import Version, is_newer, version_of
from reconcilekit._sets import marks
from reconcilekit._sets.marks import ObjectSet, Scope
from reconcilekit._telemetry import log

_PREFIX = "reconcilekit/"
_FINALIZERS, _ANNOTATIONS = ("metadata", "finalizers"), ("metadata", "annotations")


class BehindError(StalePlanError):
    """The watch has yet to show the owner as it is. There is nothing to report."""


def finalizer_of(manager: str) -> str:
    return _PREFIX + marks.manager_mark(manager)


def finalizers_on(owner: Obj) -> list[str]:
    """Those of any reconcilekit manager."""
    return [name for name in owner["metadata"].get("finalizers") or () if name.startswith(_PREFIX)]


def released(owner: Obj, manager: str) -> list[str]:
    """Rule 10: the finalizers that the release annotation lifts. On a living owner, only another manager's."""
    value = (marks.annotation(owner, RELEASE_ANNOTATION) or "").strip()
    is_going = bool(owner["metadata"].get("deletionTimestamp"))
    if value.lower() == "true":
        return finalizers_on(owner) if is_going else []
    named = finalizer_of(value) if value and (is_going or value != manager) else None
    return [name for name in finalizers_on(owner) if name == named]


def is_left_to(selector: Selector, manager: str, owner: Obj) -> bool:
    """Whether a Controller attends to an owner that its selector does not pick.

    Shards share a finalizer's name, so the owner names the selector of the last one that served it. Where it names
    none, any of them may explain the wait. Any of them obeys the release annotation.
    """
    state = held_state(owner, manager)
    if not state.is_held or "deletionTimestamp" not in owner["metadata"]:
        return False
    return (
        state.selector is None
        or state.is_served_by(selector)
        or finalizer_of(manager) in released(owner, manager)
    )


class Held(NamedTuple):
    is_held: bool = False  # by our finalizer
    scope: str | None = None
    is_finalized: bool = False
    selector: str | None = None  # of the Controller that served the owner last

    @property
    def parsed_selector(self) -> Selector | None:
        with suppress(InputError):  # anyone who may edit the owner can change it
            return Selector(self.selector) if self.selector else None
        return None

    def is_served_by(self, selector: Selector) -> bool:
        return (ours := self.parsed_selector) is not None and ours.canonical == selector.canonical


@dataclass(slots=True)
class Finalizer:
    """Of one owner. It remembers our last write, which the watch's copy may not show yet."""

    _owners: OwnerClient
    selector: Selector
    written_version: Version = 0
    _written: Held = field(default_factory=Held)
    _passed: Version = 0  # of a copy that is no newer than `_written`

    def state(self, owner: Obj) -> Held:
        version, shown = version_of(owner), held_state(owner, self._owners.manager)
        if (is_behind := is_newer(self.written_version, version)) is not None:
            return self._written if is_behind else shown
        if shown != self._written and version != self._passed:  # only the server knows which is the later
            self._written, self._passed = held_state(self._owners.read(owner), self._owners.manager), version
        return self._written

    def add(self, owner: Obj, object_set: ObjectSet, scope: Scope, instead_of: Scope | None = None) -> None:
        manager, live = object_set.manager, self._owners.read(owner)
        is_held, text, *_ = held_state(live, manager)
        if "deletionTimestamp" in live["metadata"] and not (is_held and object_set.finalizes):
            raise BehindError
        listed = Scope.parse(text or "", object_set)
        wanted = (scope if listed == instead_of else scope.including(listed)).text(object_set)
        if wanted != text:
            annotations = {marks.scope_annotation(manager): wanted}
            if self.selector.text and not is_held:
                annotations[_selector_annotation(manager)] = self.selector.text
            steps = _annotating(live, annotations)
            if not is_held:
                present = live["metadata"].get("finalizers")
                steps += _setting(_FINALIZERS, present, [*(present or ()), finalizer_of(manager)])
            live = self._owners.patch(
                live, steps, lambda current: held_state(current, manager).scope == wanted
            )
            if not is_held:
                log("info", "finalizer.added", finalizer=finalizer_of(manager))
        self._see(owner, live)

    def take_over(self, owner: Obj) -> None:
        """Name our selector on a held owner that it picks, unless the selector that is named still picks it too."""
        manager, text = self._owners.manager, self.selector.text

        def is_due(state: Held, copy: Obj) -> bool:
            labels, named = copy["metadata"].get("labels") or {}, state.parsed_selector
            return state.is_held and self.selector.matches(labels) and not (named and named.matches(labels))

        if not (text and is_due(self.state(owner), owner)):
            return
        live = self._owners.read(owner)
        if is_due(held_state(live, manager), live):
            steps = _annotating(live, {_selector_annotation(manager): text})
            live = self._owners.patch(
                live, steps, lambda current: held_state(current, manager).selector == text
            )
        self._see(owner, live)

    def mark_finalized(self, owner: Obj) -> None:
        """With the UID, so that the mark means nothing on a restored copy."""
        manager, live = self._owners.manager, self._owners.read(owner)
        steps = _annotating(live, {_finalized_annotation(manager): live["metadata"]["uid"]})
        self._see(
            owner, self._owners.patch(live, steps, lambda current: held_state(current, manager).is_finalized)
        )

    def remove(self, owner: Obj, names: list[str]) -> None:
        live = self._owners.read(owner)
        steps = []
        for index, name in reversed(list(enumerate(live["metadata"].get("finalizers") or ()))):
            if name in names:
                place = (*_FINALIZERS, index)
                steps += [operation("test", place, name), operation("remove", place)]
                keys = (prefix + name[-8:] for prefix in marks.OWNER_MARKS)  # all end in the manager's hash
                steps += [
                    operation("remove", (*_ANNOTATIONS, key)) for key in keys if marks.annotation(live, key)
                ]
        if steps:
            live = self._owners.patch(
                live, steps, lambda current: set(names).isdisjoint(finalizers_on(current))
            )
            log("info", "finalizer.removed", finalizer=",".join(names))
        self._see(owner, live)

    def _see(self, owner: Obj, live: Obj) -> None:
        self._passed = version_of(owner)
        self.written_version, self._written = version_of(live), held_state(live, self._owners.manager)


def held_state(owner: Obj, manager: str) -> Held:
    """As this copy of the owner shows it."""
    if not (ours := finalizers_on(owner)) or finalizer_of(manager) not in ours:
        return Held()
    is_finalized = marks.annotation(owner, _finalized_annotation(manager)) == owner["metadata"]["uid"]
    scope = marks.annotation(owner, marks.scope_annotation(manager))
    return Held(True, scope, is_finalized, marks.annotation(owner, _selector_annotation(manager)))


def _selector_annotation(manager: str) -> str:
    return marks.SELECTOR_PREFIX + finalizer_of(manager)[-8:]


def _finalized_annotation(manager: str) -> str:
    return marks.FINALIZED_PREFIX + finalizer_of(manager)[-8:]


def _annotating(live: Obj, wanted: dict[str, str]) -> list[Obj]:
    if annotations := live["metadata"].get("annotations"):
        return [
            step
            for key, value in wanted.items()
            for step in _setting((*_ANNOTATIONS, key), annotations.get(key), value)
        ]
    return _setting(_ANNOTATIONS, annotations, wanted)


def _setting(path: tuple[str, ...], present: object, wanted: object) -> list[Obj]:
    return [operation("test", path, present), operation("add", path, wanted)]
