"""The owners that have left a Controller's selector with its finalizer on, and are deleted afterwards."""

import itertools
import threading
from math import inf

from reconcilekit._api.wire import Resource
from reconcilekit._controller.finalizer import is_deletion_held
from reconcilekit._controller.functions import Functions
from reconcilekit._controller.loop import FIRST_RETRY, LONGEST_POLL, Loop
from reconcilekit._objects.errors import ApiError, CredentialsError, UnreachableError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.engine import Engine
from reconcilekit._telemetry import log
from reconcilekit._waiting import backoff
from reconcilekit._watch.metadata import MetadataWatch


class Leavers:
    """The selector hides them from the watch of the owners, so this watches the metadata of the whole kind.

    The two watches run apart. Once this one has offered an owner to the loop, the other must not: hold `lock`, and
    ask `follows`.
    """

    def __init__(
        self, engine: Engine, resource: Resource, namespace: str, functions: Functions, loop: Loop
    ) -> None:
        self._engine, self._resource, self._functions, self._loop = engine, resource, functions, loop
        self._machine = MetadataWatch(engine.api, resource, namespace, patience=inf)
        self._stopped = threading.Event()
        self._uids: set[str] = set()
        self.lock = threading.Lock()

    def follows(self, owner: Obj) -> bool:
        return owner["metadata"]["uid"] in self._uids

    def stop(self) -> None:
        self._stopped.set()
        self._machine.stop()

    def run(self) -> None:
        resource, functions = self._resource, self._functions
        for change, seen in self._machine.events():
            metadata = seen["metadata"]
            ref = ObjectRef(resource.group, resource.kind, metadata.get("namespace") or "", metadata["name"])
            if change == "DELETED":
                if self.follows(seen):
                    self._uids.remove(metadata["uid"])
                    self._loop.forget(ref, metadata["uid"])
            elif self.follows(seen) or (
                not functions.picks(seen) and is_deletion_held(seen, self._engine.manager)
            ):
                self._offer(ref, metadata["uid"])

    def _offer(self, ref: ObjectRef, uid: str) -> None:
        for failures in itertools.count():
            try:
                with self.lock:
                    live = self._engine.api.get(self._resource, ref)
                    if live and live["metadata"]["uid"] == uid:
                        self._uids.add(uid)
                        self._loop.offer(live, is_listed=False)
                return
            except (ApiError, CredentialsError, UnreachableError) as error:
                log("warning", "watch.failed", kind=ref.kind, namespace=ref.namespace, error=str(error))
            if self._stopped.wait(backoff(failures, FIRST_RETRY, LONGEST_POLL)):
                return
