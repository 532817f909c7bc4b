"""Our finalizer on an owner, and the set's kinds and namespaces beside it, which outlive the record."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from reconcilekit._controller.owner import (
    ANNOTATIONS,
    RELEASE_ANNOTATION,
    BehindError,
    annotating,
    operation,
    setting,
)
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import is_going
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.selectors import Selector
from reconcilekit._reconciler import orphans
from reconcilekit._reconciler.request import Options
from reconcilekit._sets import marks
from reconcilekit._sets.marks import (
    FINALIZED_PREFIX,
    ORPHANS_PREFIX,
    SCOPE_PREFIX,
    SELECTOR_PREFIX,
    ObjectSet,
    Scope,
    key_for,
)
from reconcilekit._telemetry import log

_PREFIX = "reconcilekit/"
_FINALIZERS = ("metadata", "finalizers")


def finalizer_of(manager: str) -> str:
    return _PREFIX + marks.manager_mark(manager)


def finalizers_on(owner: Obj) -> list[str]:
    """Those of any reconcilekit manager."""
    return [name for name in owner["metadata"].get("finalizers") or () if name.startswith(_PREFIX)]


def released(owner: Obj, manager: str) -> list[str]:
    """The finalizers that the release annotation lifts. On a living owner, only another manager's."""
    value = (marks.annotation(owner, RELEASE_ANNOTATION) or "").strip()
    if value.lower() == "true":
        return finalizers_on(owner) if is_going(owner) else []
    named = finalizer_of(value) if value and (is_going(owner) or value != manager) else None
    return [name for name in finalizers_on(owner) if name == named]


def is_deletion_held(owner: Obj, manager: str) -> bool:
    return is_going(owner) and held_state(owner, manager).is_held


def is_left_to(selector: Selector, manager: str, owner: Obj) -> bool:
    """Whether a Controller attends to an owner that its selector does not pick.

    Shards share a finalizer's name, so the owner names the selector of the last one that served it. Where it names
    none, any of them may explain the wait. Any of them obeys the release annotation.
    """
    state = held_state(owner, manager)
    return is_deletion_held(owner, manager) and (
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


@dataclass(frozen=True, slots=True)
class Finalizer:
    """Of one owner."""

    _client: OwnerClient
    _selector: Selector

    def state(self) -> Held:
        return held_state(self._client.copy.owner, self._client.manager)

    def add(self, scope: Scope, *, for_finalize: bool = False) -> None:
        """Put it on the owner, and add to the kinds and namespaces that the owner lists."""
        live = self._client.read()
        state = held_state(live, self._client.manager)
        if is_going(live) and not (state.is_held and for_finalize):
            raise BehindError
        self._list(live, scope.including(Scope.parse(state.scope or "", self._set_of(live))))

    def narrow(self, listed: Scope, left: Scope) -> None:
        """Not if another process has listed more meanwhile."""
        live = self._client.read()
        state = held_state(live, self._client.manager)
        if state.is_held and Scope.parse(state.scope or "", self._set_of(live)) == listed:
            self._list(live, left)

    def _set_of(self, owner: Obj) -> ObjectSet:
        return self._client.engine.request(owner, Options()).set

    def _list(self, live: Obj, scope: Scope) -> None:
        manager, wanted = self._client.manager, scope.text(self._set_of(live))
        is_held, text, *_ = held_state(live, manager)
        if wanted == text:
            return
        annotations = {key_for(SCOPE_PREFIX, manager): wanted}
        if self._selector.text and not is_held:
            annotations[key_for(SELECTOR_PREFIX, manager)] = self._selector.text
        steps = annotating(live, annotations)
        if not is_held:
            present = live["metadata"].get("finalizers")
            steps += setting(_FINALIZERS, present, [*(present or ()), finalizer_of(manager)])
        self._client.patch(steps, lambda current: held_state(current, manager).scope == wanted)
        if not is_held:
            log("info", "finalizer.added", finalizer=finalizer_of(manager))

    def take_over(self, owner: Obj) -> None:
        """Name our selector on a held owner that it picks, unless the selector that is named still picks it too."""
        manager, text = self._client.manager, self._selector.text

        def is_due(copy: Obj) -> bool:
            state, labels = held_state(copy, manager), copy["metadata"].get("labels") or {}
            named = state.parsed_selector
            return state.is_held and self._selector.matches(labels) and not (named and named.matches(labels))

        if text and is_due(owner) and is_due(live := self._client.read()):
            steps = annotating(live, {key_for(SELECTOR_PREFIX, manager): text})
            self._client.patch(steps, lambda current: held_state(current, manager).selector == text)

    @property
    def orphan_notes(self) -> dict[str, str]:
        return orphans.copied_to(self._client.copy.owner["metadata"].get("annotations"), self._client.manager)

    def copy_orphan_notes(self, notes: dict[str, str]) -> None:
        if notes != self.orphan_notes and self.state().is_held:
            key, text = key_for(ORPHANS_PREFIX, self._client.manager), canonical(notes).decode()
            steps = annotating(self._client.read(), {key: text})
            self._client.patch(steps, lambda current: marks.annotation(current, key) == text)

    def mark_finalized(self) -> None:
        """With the UID, so that the mark means nothing on a restored copy."""
        manager = self._client.manager
        steps = annotating(self._client.read(), {key_for(FINALIZED_PREFIX, manager): self._client.uid})
        self._client.patch(steps, lambda current: held_state(current, manager).is_finalized)

    def remove(self, names: list[str]) -> None:
        live, steps = self._client.read(), []
        for index, name in reversed(list(enumerate(live["metadata"].get("finalizers") or ()))):
            if name in names:
                place = (*_FINALIZERS, index)
                steps += [operation("test", place, name), operation("remove", place)]
                # A finalizer's name ends in its manager's hash, and so do that manager's annotations.
                keys = (prefix + name[-8:] for prefix in marks.FINALIZER_MARKS)
                steps += [
                    operation("remove", (*ANNOTATIONS, key)) for key in keys if marks.annotation(live, key)
                ]
        if steps:
            self._client.patch(steps, lambda current: set(names).isdisjoint(finalizers_on(current)))
            log("info", "finalizer.removed", finalizer=",".join(names))


def held_state(owner: Obj, manager: str) -> Held:
    """As this copy of the owner shows it."""
    if not (ours := finalizers_on(owner)) or finalizer_of(manager) not in ours:
        return Held()
    scope, finalized_uid, selector = (
        marks.annotation(owner, key_for(prefix, manager))
        for prefix in (SCOPE_PREFIX, FINALIZED_PREFIX, SELECTOR_PREFIX)
    )
    return Held(True, scope, finalized_uid == owner["metadata"]["uid"], selector)
