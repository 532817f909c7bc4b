"""Recognising, at the cost of serialising it once, a call that has been answered before."""

import hashlib
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from reconcilekit._objects.plain import quick_snapshot, snapshot
from reconcilekit._planning.result import Result
from reconcilekit._watching.store import Store
from reconcilekit._watching.subscription import MAX_SETS


@dataclass(slots=True)
class _Answer:
    arguments: Hashable
    fingerprint: bytes
    set_id: str
    evidence: tuple[tuple[Store, int | None], ...]
    result: Result
    quick: bytes | None = None  # the quick snapshot's digest, of the last input that had the fingerprint


class QuietSets:
    """The last settled result of each set. It holds while the input and the set's cache entries stay the same."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[Hashable, _Answer] = {}

    def recall(self, key: Hashable, arguments: Hashable, objects: list[Any]) -> Result | None:
        answer = self._answers.get(key)
        if answer is None or answer.arguments != arguments:
            return None
        for store, version in answer.evidence:
            if not store.is_current() or store.version(answer.set_id) != version:
                self._answers.pop(key, None)
                return None
        quick = _digest(quick_snapshot(objects))
        if quick is None or quick != answer.quick:
            if fingerprint(objects) != answer.fingerprint:
                return None
            answer.quick = quick
        return answer.result

    def remember(
        self,
        key: Hashable,
        arguments: Hashable,
        objects: list[Any],
        set_id: str,
        evidence: Mapping[Store, int | None],
        result: Result,
    ) -> None:
        digest = fingerprint(objects)
        with self._lock:
            self._answers.pop(key, None)
            if digest and evidence:
                self._answers[key] = _Answer(arguments, digest, set_id, tuple(evidence.items()), result)
            if len(self._answers) > MAX_SETS:
                self._answers = dict(list(self._answers.items())[MAX_SETS // 10 :])

    def retain(self, set_ids: set[str]) -> None:
        with self._lock:
            self._answers = {
                key: answer for key, answer in list(self._answers.items()) if answer.set_id in set_ids
            }

    def forget(self, key: Hashable) -> None:
        self._answers.pop(key, None)


def fingerprint(objects: list[Any]) -> bytes | None:
    """Equal objects that share their parts differently may differ in it. That costs one plan, from the cache."""
    return _digest(snapshot(objects))


def _digest(content: bytes | None) -> bytes | None:
    return content and hashlib.sha256(content).digest()
