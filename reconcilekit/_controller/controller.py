"""A whole operator for users of the plain client."""

import contextvars
import inspect
import threading
from collections.abc import Mapping
from typing import Self, Unpack

from reconcilekit._controller.loop import Loop
from reconcilekit._controller.options import LoopOptions, read_options
from reconcilekit._objects.errors import ClosedError, InputError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, check_name, ref_of
from reconcilekit._objects.paths import Children
from reconcilekit._objects.selectors import Selector
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._telemetry import log
from reconcilekit._watch.machine import WatchMachine


class Controller:
    """Keeps the children of every object of one kind as `children(owner)` returns them, and keeps its status.

    It visits an owner when that changes, when a child drifts or changes readiness, with back-off after a
    failure, and every `resync` seconds; never twice at once. It elects no leader: run one at a time. Call
    `run`, or use a `with` block to run it in the background. Once stopped, it does not start again.

    namespace, selector: which owners. The default is all of them.
    prune, adopt, allow_empty, delete_protected: as for `Reconciler.reconcile`, but `prune` is on.
    status: False for none, or a function of the owner and the Result that returns more status fields.
    plan, events: as for `StatusWriter`.
    workers: how many owners are visited at once. The default is 4.
    resync: the default is 300.
    """

    def __init__(
        self,
        reconciler: Reconciler,
        api_version: str,
        kind: str,
        children: Children,
        *,
        namespace: str | None = None,
        selector: str | Mapping[str, str] | None = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        if inspect.iscoroutinefunction(children) or inspect.isasyncgenfunction(children):
            raise InputError("children: an async function needs reconcilekit.aio.Controller")
        if not callable(children):
            raise InputError("children: must be a function of the owner")
        if namespace is not None:
            check_name("namespace", namespace)
        self._reconciler, self._type, self._namespace = reconciler, (api_version, kind), namespace or ""
        self._query = {"labelSelector": Selector(selector).text}
        self._loop = Loop(reconciler, api_version, kind, children, read_options(options))
        self._lock = threading.RLock()  # `stop` may come from a signal handler
        self._machine: WatchMachine | None = None
        self._thread: threading.Thread | None = None
        self._stopped = False
        self._failure: Exception | None = None

    def run(self) -> None:
        """Work until `stop`. It raises if the owners may not be watched, or their kind is removed."""
        with self:
            if self._thread is not None:
                self._thread.join()

    def stop(self) -> None:
        """From any thread, or a signal handler. It does not wait: no visit sends a further request."""
        with self._lock:
            self._stopped = True
            if self._machine is not None:
                self._machine.stop()
        self._loop.stop()

    def enqueue(self, name: str, namespace: str = "") -> bool:
        """Visit an owner soon, because something else that `children` reads has changed. False if unknown."""
        return self._loop.enqueue(ObjectRef(self._loop.group, self._loop.kind, namespace, name))

    def __enter__(self) -> Self:
        engine = engine_of(self._reconciler)
        resource = engine.discovery.require(*self._type)
        with self._lock:
            if self._machine is not None:
                raise ClosedError("This Controller has run already. Make a new one.")
            self._machine = machine = WatchMachine(
                engine.api, resource, self._namespace, self._query, patience=float("inf")
            )
            if not self._stopped:
                self._loop.start(on_closed=self.stop)
                self._thread = threading.Thread(
                    target=contextvars.copy_context().run,
                    args=[self._watch, machine],
                    name=f"reconcilekit-watch-{resource.plural}",
                    daemon=True,
                )
                self._thread.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.stop()
        if self._thread is not None:
            self._thread.join()
        self._loop.join()
        if self._failure is not None and error_type is None:
            raise self._failure

    def _watch(self, machine: WatchMachine) -> None:
        try:
            for change, owner in machine.events():
                if change == "DELETED":
                    self._loop.forget(ref_of(owner), owner["metadata"]["uid"])
                else:
                    self._loop.offer(owner)
        except Exception as error:
            self._failure = error
            said = str(error) if isinstance(error, ReconcileKitError) else type(error).__name__
            log("error", "controller.failed", kind=self._loop.kind, error=said)
        finally:
            self.stop()
