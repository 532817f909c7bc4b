"""A whole operator for users of the plain client."""

import inspect
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from math import inf
from typing import Any, Self, Unpack

from reconcilekit._controller.bookkeeping import is_bookkeeping
from reconcilekit._controller.functions import Functions
from reconcilekit._controller.leavers import Leavers
from reconcilekit._controller.loop import Loop
from reconcilekit._controller.options import LoopOptions, Settings, check_function, read_options
from reconcilekit._controller.preview import Progress, survey
from reconcilekit._controller.preview_report import Preview
from reconcilekit._controller.rivals import Reach, begin_work, end_work
from reconcilekit._objects.errors import ClosedError, InputError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, check_name, ref_of
from reconcilekit._objects.paths import Children
from reconcilekit._objects.selectors import Selector
from reconcilekit._reconciler.reconciler import Reconciler, credentials_of, engine_of
from reconcilekit._telemetry import log
from reconcilekit._waiting import start_thread
from reconcilekit._watch.machine import WatchMachine


class Controller:
    """Runs an operator: it calls `children(owner)` for every object of one kind, and keeps the result in the cluster.

    `children` returns or yields all the objects that the owner should have. If it has a second required parameter, it
    also gets a Context. The Controller applies, mends and prunes those objects, and writes the owner's status.

    An owner is visited when it changes, when a child drifts or changes readiness, when something that the function
    read changes, and with back-off after a failure. It is never visited twice at once.

    To start a Controller, give it to `reconcilekit.run`, call its own `run`, or enter a `with` block, which runs it in
    the background. Once stopped, it does not start again.

    namespace, selector: serve only the owners in this namespace, or with these labels. The default is all.
    spec: a type that pydantic can validate. The function then gets the owner's spec as that type, in `ctx.spec`.
    prune, adopt, allow_empty, delete_protected: as for `Reconciler.plan`, except that `prune` is on by default.
    status: False writes none. Or a function of the owner and the Result, which returns more status fields.
    plan: where the last plan is kept: "status" (the default), "configmap" or None.
    events: False records no Events.
    workers: how many owners are visited at once. The default is 4.
    resync: the seconds between visits to an owner when nothing happens. The default is 300.
    finalize: a function like `children`. It is called when the owner is deleted, before any child is deleted.
    rollout: a Rollout, which paces the changes that restart pods. The default is `Rollout()`, and None turns it off.
    timeout: the seconds that one call of a function may take. By default there is no limit.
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
        for name, function in {"children": children, **options}.items():
            if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
                raise InputError(f"{name}: an async function needs reconcilekit.aio.Controller")
        self._runtime = Runtime(
            reconciler, api_version, kind, children, namespace, selector, read_options(options)
        )

    def run(self) -> None:
        """Work until `stop`. It raises if the owners may not be watched, or their kind is removed."""
        self._runtime.run()

    def stop(self) -> None:
        """Stop it, from any thread or a signal handler. This returns at once, and no visit sends another request."""
        self._runtime.stop()

    def enqueue(self, name: str, namespace: str = "") -> bool:
        """Visit an owner soon, because something changed that no Context reads. False if the owner is unknown."""
        return self._runtime.enqueue(name, namespace)

    def preview(self) -> Preview:
        """What a visit to every live owner would do. It writes nothing, and needs no running loop."""
        return self._runtime.preview(self._runtime.reconciler)

    def __enter__(self) -> Self:
        if not is_disarmed():
            self._runtime.start()
            lead([self._runtime])
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if not is_disarmed():
            self._runtime.finish(raises=error_type is None)


class Runtime:
    """A loop and the watch of its owners: what is behind a Controller, sync or async."""

    def __init__(
        self,
        reconciler: Reconciler,
        api_version: str,
        kind: str,
        children: Children,
        namespace: str | None,
        selector: str | Mapping[str, str] | None,
        settings: Settings,
    ) -> None:
        if not isinstance(reconciler, Reconciler):
            raise InputError(f"reconciler: expected a Reconciler, not {type(reconciler).__name__}")
        check_function("children", children)
        if namespace is not None:
            check_name("namespace", namespace)
        self.type, self.namespace, self.selector = (api_version, kind), namespace or "", Selector(selector)
        self.reconciler, self.functions = reconciler, Functions(children, settings, self.selector)
        self.loop = Loop(reconciler, api_version, kind, self.functions)
        self.event_loop: Any = None  # where an aio.Controller's async functions run
        self.failure: Exception | None = None
        self._lock = threading.RLock()  # `stop` may come from a signal handler
        self._machine: WatchMachine | None = None
        self._leavers: Leavers | None = None
        self._threads: list[threading.Thread] = []
        self.is_stopped = False
        if _made_while_disarmed is not None:
            _made_while_disarmed.append(self)

    @property
    def has_listed(self) -> bool:
        """Whether the loop has been offered every owner."""
        return self._machine is not None and self._machine.has_listed

    @property
    def is_refreshed(self) -> bool:
        """Whether the loop has been offered every owner since `refresh`."""
        return self._machine is not None and self._machine.is_refreshed

    @property
    def watch_error(self) -> ReconcileKitError | None:
        """Why the watch of the owners is not current."""
        return self._machine.error if self._machine else None

    def run(self) -> None:
        if is_disarmed():
            return
        self.start()
        try:
            lead([self])
            for thread in self._threads:
                thread.join()
        except BaseException:
            self.finish(raises=False)
            raise
        self.finish(raises=True)

    def require_unused(self) -> None:
        if self._machine is not None:
            raise ClosedError("This Controller has run already. Make a new one.")

    def start(self) -> None:
        """Watch the owners. None is visited before `lead`."""
        engine = engine_of(self.reconciler)
        resource, query = engine.discovery.require(*self.type), {"labelSelector": self.selector.text}
        with self._lock:
            self.require_unused()
            # With `on_list`, each list offers every owner, so that the loop sees if a write of ours was undone.
            self._machine = machine = WatchMachine(
                engine.api, resource, self.namespace, query, patience=inf, on_list=lambda: None
            )
            if not self.is_stopped:
                self.loop.start(
                    lambda: machine.has_listed,
                    on_closed=self.stop,
                    is_behind=lambda: machine.error is not None,
                )
                watches: list[Callable[[], None]] = [partial(self._watch, machine)]
                if self.selector.text:
                    self._leavers = Leavers(engine, resource, self.namespace, self.functions, self.loop)
                    watches.append(self._leavers.run)
                name = f"reconcilekit-watch-{resource.plural}"
                for watch in watches:
                    self._threads.append(start_thread(partial(self._stop_after, watch), name))

    def refresh(self) -> None:
        """List the owners and the caches again. A standby's watches may be behind without knowing it."""
        if self._machine is not None and not self.is_stopped:
            self._machine.refresh()
            self.loop.refresh()

    def stop(self) -> None:
        with self._lock:
            self.is_stopped = True
            if self._machine is not None:
                self._machine.stop()
            if self._leavers is not None:
                self._leavers.stop()
        self.loop.stop()
        end_work(self.functions)

    def finish(self, *, raises: bool) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()
        self.loop.join()
        if self.failure is not None and raises:
            raise self.failure

    def enqueue(self, name: str, namespace: str) -> bool:
        return self.loop.enqueue(ObjectRef(self.loop.group, self.loop.kind, namespace, name))

    def preview(
        self, reconciler: Reconciler, namespace: str | None = None, progress: Progress | None = None
    ) -> Preview:
        """`namespace` narrows the Controller's own."""
        engine = engine_of(reconciler)
        resource = engine.discovery.require(*self.type)
        is_elsewhere = resource.namespaced and namespace and self.namespace not in ("", namespace)
        where = namespace or self.namespace
        pages = () if is_elsewhere else engine.api.pages(resource, where, self.selector.text)
        owners = itertools.filterfalse(is_bookkeeping, itertools.chain.from_iterable(pages))
        return survey(reconciler, self.functions, owners, progress)

    def _watch(self, machine: WatchMachine) -> None:
        leavers = self._leavers
        for change, owner in machine.events():
            with leavers.lock if leavers else nullcontext():
                if leavers and leavers.follows(owner):
                    continue
                if change == "DELETED":
                    self.loop.forget(ref_of(owner), owner["metadata"]["uid"])
                else:
                    self.loop.offer(owner, is_listed=not machine.position)

    def _stop_after(self, watch: Callable[[], None]) -> None:
        try:
            watch()
        except Exception as error:
            self.failure = error
            said = str(error) if isinstance(error, ReconcileKitError) else type(error).__name__
            log("error", "controller.failed", kind=self.loop.kind, error=said)
        finally:
            self.stop()


def lead(runtimes: Sequence[Runtime]) -> None:
    """Begin the visits, once each Controller can see which of its owners another one picks too."""
    for each in runtimes:
        reconciler, loop, host = each.reconciler, each.loop, credentials_of(each.reconciler).host
        reach = Reach(host, reconciler.manager, loop.group, loop.kind, each.namespace, id(reconciler))
        begin_work(each.functions, reach)
        if each.is_stopped:
            end_work(each.functions)
    for each in runtimes:
        each.loop.lead()


def runtime_of(controller: object) -> Runtime:
    """What is behind a Controller or an aio.Controller."""
    runtime = getattr(controller, "_runtime", None)
    if not isinstance(runtime, Runtime):
        raise InputError(f"controllers: expected a Controller, not {type(controller).__name__}")
    return runtime


_made_while_disarmed: list[Runtime] | None = None


def disarm() -> list[Runtime]:
    """Make every way of running a Controller return at once, so that an operator's file can be loaded safely.

    It holds for the rest of the process. The list grows by each Runtime that is made from now on.
    """
    global _made_while_disarmed
    _made_while_disarmed = []
    return _made_while_disarmed


def is_disarmed() -> bool:
    return _made_while_disarmed is not None
