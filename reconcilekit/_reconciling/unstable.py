"""Noticing a desired state that differs on every pass, while its owner stays the same."""

import threading

from cachetools import LRUCache

from reconcilekit._objects.identity import ObjectRef
from reconcilekit._reconciling.work import Work
from reconcilekit._telemetry import log

_PASSES = 3
_FIELDS_TRACKED = 32
# For each field: how many passes in a row have wanted something new, and the last one's intent.
_Runs = dict[tuple[ObjectRef, str], tuple[int, str]]


class UnstableIntents:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: LRUCache[str, tuple[int | None, _Runs]] = LRUCache(10_000)  # with the owner's generation

    def warnings(self, work: Work) -> list[str]:
        """A set with no owner has no generation to tell real changes by, so it gets no warning."""
        request = work.request
        if request.set.parent is None:
            return []
        fields = [
            (step.action.ref, change.path)
            for step in work.writes
            if step.action.reason == "intent"
            for change in step.action.changes
        ]
        with self._lock:
            generation, earlier = self._runs.pop(request.set.id, (None, {}))
            earlier = earlier if generation == request.generation else {}
            fields.sort(key=lambda field: field not in earlier)
            runs: _Runs = {}
            for field in fields[:_FIELDS_TRACKED]:
                (passes, last), token = earlier.get(field, (0, "")), work.intents[field[0]].token
                # A change that was deferred or refused is planned again, and is no new one.
                runs[field] = (1 if token == last else passes + 1, token)
            if runs:
                self._runs[request.set.id] = (request.generation, runs)
        found = []
        for (ref, path), (passes, _) in runs.items():
            if passes >= _PASSES:
                found.append(
                    f"{ref}: the desired {path} has differed on {passes} passes in a row, while {request.set} "
                    "stayed the same. Is it a timestamp, a random value or an unordered collection?"
                )
            if passes == _PASSES:
                log("warning", "intent.unstable", object=str(ref), field=path)
        return found
