"""Which of an owner's conditions the operator's functions stated, so that one they stop stating can be removed.

The status cannot say: a condition has no field for its author, and `managedFields` knows only the last writer of an
atomic list. A CRD may drop a status field of ours, and an operator's role need not let it annotate the owner. So the
types are kept in a ConfigMap that is deleted with the owner.
"""

from dataclasses import dataclass

from reconcilekit._api.errors import is_passing
from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.paths import dig
from reconcilekit._telemetry import log

_PURPOSE = "conditions"


@dataclass(slots=True)
class StatedConditions:
    """Of one owner."""

    _client: OwnerClient
    _types: frozenset[str] | None = None

    def recall(self, present: frozenset[str]) -> frozenset[str]:
        """`present` are the types in the status. While it has none, nothing that was stored matters."""
        if self._types is None:
            stored = None
            try:
                if present:
                    stored = self._client.engine.api.get(CONFIG_MAPS, self._client.note_ref(_PURPOSE))
            except ApiError as error:
                _tolerate(error)
            self._types = frozenset((dig(stored, "data", "types") or "").split())
        return self._types

    def store(self, types: frozenset[str]) -> None:
        if types == self._types:
            return
        try:
            self._client.write_note(_PURPOSE, {"types": " ".join(sorted(types))})
        except ApiError as error:
            _tolerate(error)
        self._types = types


def _tolerate(error: ApiError) -> None:
    """A lasting refusal must not cost the owner its status. This process still remembers the types."""
    if is_passing(error):
        raise error
    advice = "a condition that the function stops stating across a restart will stay"
    log("warning", "conditions.not_stored", error=str(error), advice=advice)
