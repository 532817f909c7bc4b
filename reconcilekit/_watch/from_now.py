"""The doctor's variant of the watch. It starts from now, so objects that never change cost nothing."""

from collections.abc import Iterator

from reconcilekit._api.client import METADATA_LIST, Api
from reconcilekit._api.errors import status_of
from reconcilekit._api.resource import Resource
from reconcilekit._objects.errors import ApiError, UnreachableError
from reconcilekit._objects.paths import dig
from reconcilekit._watch.machine import WatchEvent, WatchMachine


class WatchFromNow(WatchMachine):
    """Where a watch would list, it skips to the present and counts a gap."""

    def __init__(self, api: Api, resource: Resource, namespace: str) -> None:
        super().__init__(api, resource, namespace)
        self.resource = resource
        self.gaps = 0
        self.is_empty = True

    @property
    def has_connected(self) -> bool:
        return self._has_worked

    def begin(self) -> None:
        self.position, self.is_empty = self._present()

    def follow(self) -> Iterator[WatchEvent]:
        """Events as they happen, until `stop`."""
        return self._forgetting(self.events())

    def catch_up(self) -> Iterator[WatchEvent]:
        """The events since the last call, out of the server's history. It holds a connection for 2 s."""
        try:
            if self.is_empty:
                present, self.is_empty = self._present()
                if self.is_empty:
                    self.position, self._has_worked = present, True
                    return
            self._on_trial = True
            yield from self._forgetting(self._watch())
        except (ApiError, UnreachableError) as error:
            if status_of(error) != 410:
                raise
            yield from self._list()

    def _list(self) -> Iterator[WatchEvent]:
        self.begin()
        self.gaps += 1
        return iter(())

    def _present(self) -> tuple[str, bool]:
        page = self._api.request(
            "GET", self.resource.path(self._namespace), {"limit": 1}, accept=METADATA_LIST
        )
        if not (position := dig(page, "metadata", "resourceVersion")):
            raise UnreachableError("its list has no resourceVersion to watch from")
        return position, not page.get("items")

    def _forgetting(self, events: Iterator[WatchEvent]) -> Iterator[WatchEvent]:
        for event in events:
            self._seen.clear()  # `_seen` serves only to compare lists, and would grow with a runaway
            yield event
