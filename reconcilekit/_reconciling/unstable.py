"""Noticing a desired state that differs on every pass, while its owner stays the same."""

import threading

from cachetools import LRUCache

from reconcilekit._objects.identity import ObjectRef
from reconcilekit._reconciling.work import Work
from reconcilekit._telemetry import log

_PASSES = 3
_FIELDS_TRACKED = 32


class UnstableIntents:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # For each set: the owner's generation, and for each field how many passes in a row have changed it.
        self._runs: LRUCache[str, tuple[int | None, dict[tuple[ObjectRef, str], int]]] = LRUCache(10_000)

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
            runs = {field: earlier.get(field, 0) + 1 for field in fields[:_FIELDS_TRACKED]}
            if runs:
                self._runs[request.set.id] = (request.generation, runs)
        found = []
        for (ref, path), passes in runs.items():
            if passes >= _PASSES:
                found.append(
                    f"{ref}: the desired {path} has differed on {passes} passes in a row, while {request.set} "
                    "stayed the same. Is it a timestamp, a random value or an unordered collection?"
                )
            if passes == _PASSES:
                log("warning", "intent.unstable", object=str(ref), field=path)
        return found
