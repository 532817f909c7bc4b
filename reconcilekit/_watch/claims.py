"""The sizes of the claims that StatefulSets make. They carry none of our labels, so only their names tell whose."""

import re
import time
from collections.abc import Callable
from math import inf
from typing import NamedTuple, Self

from cachetools import LRUCache

from reconcilekit._api.client import Api
from reconcilekit._api.wire import Resource
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._watch.informers import Informer
from reconcilekit._watch.machine import WatchMachine
from reconcilekit._watch.store import MemberEvent

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True)
_NUMBERED = re.compile(r"(.+)-(0|[1-9][0-9]*)")
_STEMS_FOLLOWED = 200_000  # owners are deleted without a word to us

Stem = tuple[str, str]  # a namespace, and `<template>-<StatefulSet>`


class Claim(NamedTuple):
    stem: Stem
    ordinal: int
    uid: str
    requested: str
    capacity: str | None  # None unless it is bound
    is_going: bool

    @classmethod
    def of(cls, live: Obj) -> Self | None:
        """None if no StatefulSet would give a claim its name."""
        ref, metadata = ref_of(live), live["metadata"]
        if not (match := _NUMBERED.fullmatch(ref.name)):
            return None
        is_bound = dig(live, "status", "phase") == "Bound"
        return cls(
            (ref.namespace, match[1]),
            int(match[2]),
            metadata["uid"],
            dig(live, "spec", "resources", "requests", "storage"),
            (dig(live, "status", "capacity", "storage") or "0") if is_bound else None,
            "deletionTimestamp" in metadata,
        )

    @property
    def ref(self) -> ObjectRef:
        return ObjectRef("", CLAIMS.kind, self.stem[0], f"{self.stem[1]}-{self.ordinal}")


class ClaimStore(Informer):
    def __init__(
        self, api: Api, notify: Callable[[MemberEvent], None], resource: Resource, namespace: str
    ) -> None:
        super().__init__(resource, namespace)
        self._notify, self.last_used = notify, time.monotonic()
        self._claims: dict[Stem, dict[int, Claim]] = {}
        self._followers: LRUCache[Stem, MemberEvent] = LRUCache(_STEMS_FOLLOWED)
        machine = WatchMachine(api, resource, namespace, {}, patience=inf, on_progress=self._advance)
        self._start(machine, machine.events())

    def is_current(self) -> bool:
        self.last_used = time.monotonic()
        return super().is_current()

    def follow(self, stem: Stem, set_id: str, workload: ObjectRef) -> None:
        """From now on, the set hears of each change to these claims."""
        with self._lock:
            self._followers[stem] = MemberEvent(set_id, workload, drifted=False)

    def claims(self, stem: Stem) -> tuple[Claim, ...]:
        with self._lock:
            return tuple(self._claims.get(stem, {}).values())

    def _take(self, deleted: bool, live: Obj) -> None:
        if (claim := Claim.of(live)) is None:
            return
        with self._lock:
            siblings = self._claims.setdefault(claim.stem, {})
            if deleted:
                siblings.pop(claim.ordinal, None)
            elif siblings.get(claim.ordinal) == claim:
                return
            else:
                siblings[claim.ordinal] = claim
            if not siblings:
                del self._claims[claim.stem]
            event = self._followers.get(claim.stem)
        if event:
            self._notify(event)

    def _end(self) -> None:
        for event in list(self._followers.values()):
            self._notify(event)


class ClaimsOf(NamedTuple):
    """The claims of one template, as a part of a plan's proof."""

    store: ClaimStore
    stem: Stem

    def is_current(self) -> bool:
        return self.store.is_current()

    def version(self, set_id: str) -> int:
        return hash(self.store.claims(self.stem))
