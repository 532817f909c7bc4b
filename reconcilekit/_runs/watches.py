"""The watches that a runner's runs share: one for each kind and namespace."""

import contextlib
import copy
import queue
import threading
from collections.abc import Iterator
from enum import Enum

from reconcilekit._api.client import Api
from reconcilekit._api.wire import Resource
from reconcilekit._objects.errors import ClosedError
from reconcilekit._objects.identity import ObjectRef, controller_of
from reconcilekit._objects.paths import Obj
from reconcilekit._watch.machine import WatchEvent, WatchMachine, WatchState

# A watch outlives its last run by this long, so that runs in a row share it too.
IDLE_SECONDS = 60.0


class Signal(Enum):
    LISTED = "listed"  # events may have been missed before this
    WAKE = "wake"


Message = WatchEvent | Signal | Exception
Inbox = queue.SimpleQueue[Message]


class SharedWatch:
    """Hands each event to the runs that it concerns. It keeps no objects."""

    def __init__(self, api: Api, resource: Resource, namespace: str, selector: str) -> None:
        self.machine = WatchMachine(
            api, resource, namespace, {"labelSelector": selector}, on_progress=self._progress
        )
        self.has_listed = self.has_ended = False
        self.inboxes: dict[tuple[str, str, str], list[Inbox]] = {}
        self.lock = threading.Lock()
        self.expiry: threading.Timer | None = None
        self.thread = threading.Thread(target=self._serve, name="reconcilekit-runs", daemon=True)

    def stop(self) -> None:
        self.has_ended = True
        if self.expiry is not None:
            self.expiry.cancel()
        self.machine.stop()

    def _serve(self) -> None:
        try:
            for event in self.machine.events():
                with self.lock:
                    for key in _runs_of(event.object):
                        for inbox in self.inboxes.get(key, ()):
                            inbox.put(event)
        except Exception as error:  # a run must never wait on a watch that has died
            self.has_ended = True
            self._tell_all(error)

    def _progress(self) -> None:
        if self.machine.state is WatchState.LISTING and self.machine.position:
            self.has_listed = True
            self._tell_all(Signal.LISTED)

    def _tell_all(self, message: Message) -> None:
        with self.lock:
            for inboxes in self.inboxes.values():
                for inbox in inboxes:
                    # Threads that raise one exception would all add to its traceback.
                    inbox.put(copy.copy(message))


def _runs_of(obj: Obj) -> list[tuple[str, str, str]]:
    namespace, controller = obj["metadata"].get("namespace", ""), controller_of(obj)
    own = (obj["kind"], namespace, obj["metadata"]["name"])
    return [own, (controller["kind"], namespace, controller["name"])] if controller else [own]


class SharedWatches:
    def __init__(self, api: Api, selector: str, *, cluster_wide: bool) -> None:
        self._api, self._selector, self._cluster_wide = api, selector, cluster_wide
        self._watches: dict[tuple[Resource, str], SharedWatch] = {}
        self._lock = threading.Lock()
        self._closed = False

    @contextlib.contextmanager
    def following(self, resource: Resource, ref: ObjectRef, inbox: Inbox) -> Iterator[SharedWatch]:
        """Deliver the events of the object `ref`, or of the objects that it controls."""
        scope = (resource, "" if self._cluster_wide else ref.namespace)
        key = (ref.kind, ref.namespace, ref.name)
        with self._lock:
            if self._closed:
                raise ClosedError("This PodRunner is closed.")
            watch = self._subscribe(scope, key, inbox)
        try:
            yield watch
        finally:
            with self._lock, watch.lock:
                watch.inboxes[key].remove(inbox)
                if not watch.inboxes[key]:
                    del watch.inboxes[key]
                if not watch.inboxes and not self._closed:
                    watch.expiry = threading.Timer(IDLE_SECONDS, self._expire, (scope, watch))
                    watch.expiry.daemon = True
                    watch.expiry.start()

    def _subscribe(self, scope: tuple[Resource, str], key: tuple[str, str, str], inbox: Inbox) -> SharedWatch:
        if watch := self._watches.get(scope):
            with watch.lock:
                if watch.expiry is not None:
                    watch.expiry.cancel()
                if not watch.has_ended and watch.thread.is_alive():
                    watch.inboxes.setdefault(key, []).append(inbox)
                    return watch
        watch = self._watches[scope] = SharedWatch(self._api, *scope, self._selector)
        watch.inboxes[key] = [inbox]
        watch.thread.start()
        return watch

    def _expire(self, scope: tuple[Resource, str], watch: SharedWatch) -> None:
        with self._lock:
            if not watch.inboxes and self._watches.get(scope) is watch:
                del self._watches[scope]
                watch.stop()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            watches, self._watches = list(self._watches.values()), {}
        for watch in watches:
            watch.stop()
        for watch in watches:
            watch.thread.join(self._api.timeout)
