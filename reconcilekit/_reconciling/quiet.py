"""Recognising, at the cost of serialising it once, a call that has been answered before."""

import hashlib
import threading
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import orjson

from reconcilekit._objects.plain import model_fields
from reconcilekit._planning.result import Result
from reconcilekit._watching.store import Store
from reconcilekit._watching.subscription import MAX_SETS


class _Answer(NamedTuple):
    arguments: Hashable
    fingerprint: bytes
    set_id: str
    evidence: tuple[tuple[Store, int | None], ...]
    result: Result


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
        return answer.result if fingerprint(objects) == answer.fingerprint else None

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
    for option in (0, orjson.OPT_NON_STR_KEYS):  # the second is slower
        try:
            return hashlib.sha256(orjson.dumps(objects, _serialisable, option)).digest()
        except orjson.JSONEncodeError:
            continue
    return None


def _serialisable(value: Any) -> Any:
    fields = dict(value) if isinstance(value, Mapping) else model_fields(value)
    if fields is None:
        raise TypeError
    return [type(value).__name__, fields]  # a model's class may be all that says its kind
