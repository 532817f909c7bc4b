"""Watches that feed a cache: one thread for each kind in use, as wide as RBAC and the caller allow."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from reconcilekit._api.errors import is_not_found
from reconcilekit._api.wire import Resource
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.selectors import Selector
from reconcilekit._telemetry import log, measure
from reconcilekit._waiting import pause
from reconcilekit._watch.machine import WatchEvent, WatchMachine

Watched = tuple[Resource, str]  # a kind in a namespace, or in "" for all of them

_ASK_AGAIN_AFTER = 300.0
_FIRST_LIST_TIMEOUT = 15.0  # seconds without a page, after which callers stop waiting and read directly


class CacheLimits(NamedTuple):
    enabled: bool
    namespaces: Collection[str] | None
    selector: Selector


class Informer:
    """A subclass takes the events in `_take`, and calls `_start` once it is ready for them."""

    def __init__(self, resource: Resource, namespace: str) -> None:
        self.resource, self.namespace = resource, namespace
        self._lock = threading.Condition()
        self._paged_at = time.monotonic()
        self.ended = False
        self.failure: Exception | None = None

    def is_current(self) -> bool:
        return self._machine.current

    def await_start(self) -> None:
        """Wait for the first list while its pages keep coming. A whole fleet's direct reads would only slow it."""
        machine = self._machine
        while not machine.current and time.monotonic() < self._paged_at + _FIRST_LIST_TIMEOUT:
            pause()
            with self._lock:
                if self._lock.wait_for(lambda: machine.current or self.ended or machine.error, 0.1):
                    return

    def stop(self) -> None:
        self._machine.stop()

    def refresh(self) -> None:
        """List again. Until then it is not current, and callers wait as they do for the first list."""
        self._paged_at = time.monotonic()
        self._machine.refresh()

    def join(self) -> None:
        self._thread.join(1)

    def _start(self, machine: WatchMachine, events: Iterator[WatchEvent]) -> None:
        self._machine, name = machine, f"reconcilekit-watch-{self.resource.plural}"
        self._thread = threading.Thread(target=self._run, args=[events], name=name, daemon=True)
        self._thread.start()

    def _run(self, events: Iterator[WatchEvent]) -> None:
        measure("watches", +1)
        try:
            for change, obj in events:
                self._take(change == "DELETED", obj)
                if not self._machine.position:
                    self._paged_at = time.monotonic()
        except Exception as error:
            self.failure = error
            if not isinstance(error, ReconcileKitError):
                log("error", "cache.crashed", kind=self.resource.kind, error=type(error).__name__)
        finally:
            self._machine.stop()
            measure("watches", -1)
            with self._lock:
                self.ended = True
                self._end()
                self._lock.notify_all()

    def _advance(self) -> None:
        """The watch has made progress without an event, so `await_start` may be over."""
        with self._lock:
            self._lock.notify_all()

    def _take(self, deleted: bool, live: Obj) -> None:
        raise NotImplementedError

    def _end(self) -> None:
        raise NotImplementedError


_Informer = TypeVar("_Informer", bound=Informer)


class Informers(Generic[_Informer]):
    def __init__(
        self,
        limits: CacheLimits,
        start: Callable[[Resource, str], _Informer],
        is_needed: Callable[[_Informer], bool],
    ) -> None:
        self._enabled, self._namespaces = limits.enabled, limits.namespaces
        self._start, self._is_needed = start, is_needed
        self._lock = threading.Lock()
        self._running: dict[Watched, _Informer] = {}
        self._refused: dict[Watched, float] = {}
        self._reported: set[Resource] = set()

    def current(self, wanted: Iterable[Watched]) -> dict[Watched, _Informer]:
        """Those that can be trusted now, started if need be. The rest must be read directly."""
        found: dict[Watched, _Informer] = {}
        waiting = list(wanted)
        # A second round for the namespaces of a kind that may not be watched across the cluster.
        for _ in range(2):
            started = {each: informer for each in waiting if (informer := self._started(each))}
            for informer in started.values():
                informer.await_start()
            found |= {each: informer for each, informer in started.items() if informer.is_current()}
            if not (waiting := [each for each, informer in started.items() if informer.ended]):
                break
            self.sweep()
        return found

    def running(self, watched: Watched) -> _Informer | None:
        """The one that covers a kind and namespace, current or not."""
        return self._running.get((watched[0], "")) or self._running.get(watched)

    def is_refused(self, watched: Watched) -> bool:
        return watched in self._refused and self.running(watched) is None

    def all(self) -> list[_Informer]:
        return list(self._running.values())

    def refresh(self) -> None:
        for informer in self.all():
            informer.refresh()

    def sweep(self) -> None:
        """Forget those that have ended, and stop those that nobody needs."""
        with self._lock:
            for watched, informer in list(self._running.items()):
                if informer.ended:
                    del self._running[watched]
                    # A kind that was removed may be back at any moment, and discovery stands in the way until then.
                    if informer.failure and not is_not_found(informer.failure):
                        self._refused[watched] = time.monotonic() + _ASK_AGAIN_AFTER
                elif not self._is_needed(informer):
                    del self._running[watched]
                    informer.stop()
                    log("debug", "cache.stopped", kind=watched[0].kind, namespace=watched[1])
            self._refused = {each: until for each, until in self._refused.items() if until > time.monotonic()}

    def close(self) -> None:
        with self._lock:
            informers, self._running, self._enabled = self.all(), {}, False
        for informer in informers:
            informer.stop()
        for informer in informers:
            informer.join()

    def _started(self, watched: Watched) -> _Informer | None:
        resource, namespace = watched
        is_outside = namespace and self._namespaces is not None and namespace not in self._namespaces
        if is_outside or not resource.watchable:
            return None
        with self._lock:
            if (informer := self.running(watched)) is not None or not self._enabled:
                return informer
            is_narrow = self._namespaces is not None or any(kind == resource for kind, _ in self._running)
            for candidate in [watched] if is_narrow else [(resource, ""), watched]:
                if self._refused.get(candidate, 0) <= time.monotonic():
                    log("debug", "cache.started", kind=resource.kind, namespace=candidate[1])
                    informer = self._running[candidate] = self._start(*candidate)
                    return informer
            if resource not in self._reported:
                self._reported.add(resource)
                advice = (
                    f"reading it directly every time; grant list and watch on {resource.plural} to stop that"
                )
                log("warning", "cache.not_allowed", kind=resource.kind, namespace=namespace, advice=advice)
        return None
