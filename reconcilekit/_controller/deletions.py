"""What kopf does not say of the owners: that one is gone after a 410, and that its list has ended."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from math import inf

from cachetools import LRUCache

from reconcilekit._api.errors import is_forbidden
from reconcilekit._controller.loop import LONGEST_POLL, Loop
from reconcilekit._objects.errors import ClosedError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._telemetry import log
from reconcilekit._waiting import start_thread
from reconcilekit._watch.metadata import MetadataWatch

_RECALLED = 4096


class Deletions:
    """It watches the owners' metadata in every namespace, or if that is forbidden, in each that is served.

    `served` gives the namespaces that kopf serves, where "" stands for all. Those that have had an owner count too.
    """

    def __init__(
        self, reconciler: Reconciler, api_version: str, loop: Loop, served: Callable[[], Iterable[str]]
    ) -> None:
        self._reconciler, self._api_version, self._loop, self._served = reconciler, api_version, loop, served
        self._lock, self._stopped = threading.RLock(), threading.Event()
        self._threads: dict[str, threading.Thread] = {}  # by namespace
        self._machines: dict[str, MetadataWatch] = {}
        self._namespaces: set[str] = set()
        self._forbidden: set[str] = set()
        self._gone: LRUCache[str, None] = LRUCache(_RECALLED)  # the source may yet deliver an earlier event
        self._listed: dict[str, set[str]] = {}  # by namespace, the UIDs that our own watches show
        self._heard: set[str] = set()  # the UIDs that kopf has shown since its last pause
        self._is_paused = False
        self.has_heard_of_all = False

    def offer(self, owner: Obj, *, is_listed: bool, is_ours: bool) -> None:
        """Pass an owner on to the loop, which is made to forget it once it has gone. It does not block."""
        ref, uid = ref_of(owner), owner["metadata"]["uid"]
        with self._lock:
            if uid in self._gone:
                return
            if is_ours:
                self._loop.offer(owner, is_listed=is_listed)
            self._heard.add(uid)
            if ref.namespace not in self._namespaces:
                self._namespaces |= {ref.namespace, *(self._served() if ref.namespace else ())}
                self._start()
            self._compare()

    def pause(self) -> None:
        with self._lock:
            self._is_paused, self.has_heard_of_all, self._heard = True, False, set()

    def resume(self) -> None:
        with self._lock:
            self._is_paused = False
            for machine in self._machines.values():
                machine.refresh()

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            for machine in self._machines.values():
                machine.stop()

    def join(self) -> None:
        for thread in self._threads.values():
            thread.join(1)

    def _watched(self) -> set[str]:
        is_confined = "" in self._forbidden and self._namespaces != {""}
        return self._namespaces - {""} if is_confined else {""}

    def _compare(self) -> None:
        """Every owner is known once kopf has shown each that a list of our own has."""
        with self._lock:
            if self.has_heard_of_all or self._is_paused:
                return
            machines = (self._machines.get(each) for each in self._watched() - self._forbidden)
            served = self._listed if "" in self._namespaces else self._namespaces
            self.has_heard_of_all = all(each and each.is_refreshed for each in machines) and all(
                self._listed.get(each, set()) <= self._heard for each in served
            )

    def _start(self) -> None:
        for namespace in () if self._stopped.is_set() else self._watched() - self._threads.keys():
            name = f"reconcilekit-deletions-{self._loop.kind}"
            self._threads[namespace] = start_thread(partial(self._keep_watching, namespace), name)

    def _keep_watching(self, namespace: str) -> None:
        while not self._stopped.is_set():
            try:
                self._watch(namespace)
            except ClosedError:
                return
            except ReconcileKitError as error:
                if is_forbidden(error):
                    with self._lock:
                        self._forbidden.add(namespace)
                        self._start()
                        self._compare()
                        if namespace not in self._watched():
                            return
                log("warning", "watch.failed", kind=self._loop.kind, namespace=namespace, error=str(error))
                self._stopped.wait(LONGEST_POLL)

    def _watch(self, namespace: str) -> None:
        engine, loop = engine_of(self._reconciler), self._loop
        resource = engine.discovery.require(self._api_version, loop.kind)
        with self._lock:
            if self._stopped.is_set():
                return
            machine = self._machines.setdefault(
                namespace,
                MetadataWatch(engine.api, resource, namespace, patience=inf, on_progress=self._compare),
            )
        for change, seen in machine.events():
            metadata, uid = seen["metadata"], seen["metadata"]["uid"]
            ref = ObjectRef(loop.group, loop.kind, metadata.get("namespace") or "", metadata["name"])
            with self._lock:
                listed = self._listed.setdefault(ref.namespace, set())
                if change != "DELETED":
                    listed.add(uid)
                    continue
                listed.discard(uid)
                if not listed:
                    del self._listed[ref.namespace]
                self._heard.discard(uid)
                self._gone[uid] = None
                loop.forget(ref, uid)
                self._compare()
