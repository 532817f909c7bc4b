"""Learning that an owner is gone where the source of owners may not say so: after a 410, kopf sends no DELETED."""

import contextvars
import threading
from math import inf

from cachetools import LRUCache

from reconcilekit._api.errors import is_forbidden
from reconcilekit._controller.loop import LONGEST_POLL, Loop
from reconcilekit._objects.errors import ClosedError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._telemetry import log
from reconcilekit._watch.metadata import MetadataWatch

_RECALLED = 4096


class Deletions:
    """It watches the owners' metadata in every namespace, or if that is forbidden, in each that has an owner."""

    def __init__(self, reconciler: Reconciler, api_version: str, loop: Loop) -> None:
        self._reconciler, self._api_version, self._loop = reconciler, api_version, loop
        self._lock, self._stopped = threading.RLock(), threading.Event()
        self._threads: dict[str, threading.Thread] = {}  # by namespace
        self._machines: dict[str, MetadataWatch] = {}
        self._namespaces: set[str] = set()
        self._is_confined = False
        self._gone: LRUCache[str, None] = LRUCache(_RECALLED)  # the source may yet deliver an earlier event

    def offer(self, owner: Obj, *, is_listed: bool) -> None:
        """Pass an owner on to the loop, which is made to forget it once it has gone. It does not block."""
        with self._lock:
            if owner["metadata"]["uid"] not in self._gone:
                self._namespaces.add(namespace := ref_of(owner).namespace)
                self._start(namespace if self._is_confined else "")
                self._loop.offer(owner, is_listed=is_listed)

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            for machine in self._machines.values():
                machine.stop()

    def join(self) -> None:
        for thread in self._threads.values():
            thread.join(1)

    def _start(self, namespace: str) -> None:
        if namespace not in self._threads and not self._stopped.is_set():
            run, name = contextvars.copy_context().run, f"reconcilekit-deletions-{self._loop.kind}"
            thread = threading.Thread(
                target=run, args=[self._keep_watching, namespace], name=name, daemon=True
            )
            thread.start()
            self._threads[namespace] = thread

    def _keep_watching(self, namespace: str) -> None:
        while not self._stopped.is_set():
            try:
                self._watch(namespace)
            except ClosedError:
                return
            except ReconcileKitError as error:
                if is_forbidden(error) and not namespace and "" not in self._namespaces:
                    with self._lock:
                        self._is_confined = True
                        for each in self._namespaces:
                            self._start(each)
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
                namespace, MetadataWatch(engine.api, resource, namespace, patience=inf)
            )
        for change, seen in machine.events():
            if change == "DELETED":
                metadata = seen["metadata"]
                ref = ObjectRef(loop.group, loop.kind, metadata.get("namespace") or "", metadata["name"])
                with self._lock:
                    self._gone[metadata["uid"]] = None
                    loop.forget(ref, metadata["uid"])
