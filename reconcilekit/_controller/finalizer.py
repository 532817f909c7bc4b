"""Our finalizer on an owner, and the set's kinds and namespaces beside it, which outlive the record."""

from dataclasses import dataclass

from reconcilekit._controller.owner import OwnerClient, operation, version_of
from reconcilekit._objects.errors import StalePlanError
from reconcilekit._objects.paths import Obj
from reconcilekit._sets import marks
from reconcilekit._sets.marks import ObjectSet, Scope
from reconcilekit._telemetry import log

RELEASE_ANNOTATION = "reconcilekit/release"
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


@dataclass(slots=True)
class Finalizer:
    """Of one owner. It remembers our last write, which the watch's copy may not show yet."""

    _owners: OwnerClient
    written_version: int = 0
    _written: tuple[bool, str | None] = (False, None)

    def state(self, owner: Obj) -> tuple[bool, str | None]:
        """Whether the owner has our finalizer, and then the kinds and namespaces that it lists."""
        is_behind = version_of(owner) < self.written_version
        return self._written if is_behind else _state(owner, self._owners.manager)

    def add(self, owner: Obj, object_set: ObjectSet, scope: Scope, instead_of: Scope | None = None) -> None:
        manager, live = object_set.manager, self._owners.read(owner)
        if live["metadata"].get("deletionTimestamp"):
            raise BehindError
        is_held, text = _state(live, manager)
        listed = Scope.parse(text or "", object_set)
        wanted = (scope if listed == instead_of else scope.including(listed)).text(object_set)
        if wanted != text:
            key, annotations = marks.scope_annotation(manager), live["metadata"].get("annotations")
            steps = _setting((*_ANNOTATIONS, key), annotations.get(key), wanted) if annotations else []
            steps = steps or _setting(_ANNOTATIONS, annotations, {key: wanted})
            if not is_held:
                present = live["metadata"].get("finalizers")
                steps += _setting(_FINALIZERS, present, [*(present or ()), finalizer_of(manager)])
            live = self._owners.patch(live, steps, lambda current: _state(current, manager) == (True, wanted))
            if not is_held:
                log("info", "finalizer.added", finalizer=finalizer_of(manager))
        self._see(live)

    def remove(self, owner: Obj, names: list[str]) -> None:
        live = self._owners.read(owner)
        steps = []
        for index, name in reversed(list(enumerate(live["metadata"].get("finalizers") or ()))):
            if name in names:
                place = (*_FINALIZERS, index)
                steps += [operation("test", place, name), operation("remove", place)]
                key = marks.SCOPE_PREFIX + name[-8:]  # both end in the hash of the manager's name
                steps += [operation("remove", (*_ANNOTATIONS, key))] if marks.annotation(live, key) else []
        if steps:
            live = self._owners.patch(
                live, steps, lambda current: set(names).isdisjoint(finalizers_on(current))
            )
            log("info", "finalizer.removed", finalizer=",".join(names))
        self._see(live)

    def _see(self, live: Obj) -> None:
        self.written_version, self._written = version_of(live), _state(live, self._owners.manager)


def _state(owner: Obj, manager: str) -> tuple[bool, str | None]:
    is_held = finalizer_of(manager) in finalizers_on(owner)
    return is_held, marks.annotation(owner, marks.scope_annotation(manager)) if is_held else None


def _setting(path: tuple[str, ...], present: object, wanted: object) -> list[Obj]:
    return [operation("test", path, present), operation("add", path, wanted)]
