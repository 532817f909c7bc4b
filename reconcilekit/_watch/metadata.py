"""A watch that asks for no more than the objects' metadata."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from reconcilekit._api.client import METADATA, METADATA_LIST
from reconcilekit._http.transport import Stream
from reconcilekit._watch.machine import WatchMachine


class MetadataWatch(WatchMachine):
    """Rely on nothing but the `metadata` of an event's object: its kind may be PartialObjectMetadata."""

    def _open(self, path: str, query: Mapping[str, Any], silence: float) -> AbstractContextManager[Stream]:  # type: ignore[override]
        self._accept = METADATA if query.get("watch") else METADATA_LIST
        return super()._open(path, query, silence)
