"""One decorator that makes a kopf operator of a function. Install it with `reconcilekit[kopf]`."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, Unpack

from reconcilekit._controller.controller import Runtime, is_disarmed
from reconcilekit._controller.deletions import Deletions
from reconcilekit._controller.finalizer import is_deletion_held
from reconcilekit._controller.functions import Functions, TryLaterError
from reconcilekit._controller.loading import KopfRuntime
from reconcilekit._controller.loop import Loop
from reconcilekit._controller.options import LoopOptions, Settings, check_function, read_options
from reconcilekit._controller.rivals import Reach, begin_work, end_work
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.identity import check_text, ref_of
from reconcilekit._objects.paths import Children
from reconcilekit._objects.reading import with_returned
from reconcilekit._objects.selectors import Selector
from reconcilekit._reconciler.reconciler import Reconciler, credentials_of
from reconcilekit._telemetry import log
from reconcilekit.aio._bridge import call_sync_or_async, to_the_end

try:
    import kopf
except ImportError as error:
    raise ImportError("reconcilekit.kopf needs the extra: install reconcilekit[kopf].") from error

__all__ = ["children"]

# kopf parses and copies each owner recursively, at two frames a level, and stops the operator if that fails.
# A far higher limit would turn an endless recursion in the user's code into a crash of the interpreter.
_RECURSION_LIMIT = 2500

_Function = TypeVar("_Function", bound=Children)


def children(
    api_version: str,
    kind: str,
    *,
    manager: str | None = None,
    reconciler: Reconciler | None = None,
    selector: str | Mapping[str, str] | None = None,
    registry: kopf.OperatorRegistry | None = None,
    **options: Unpack[LoopOptions],
) -> Callable[[_Function], _Function]:
    """Keep the children of every object of a kind as the function returns them, and keep its status.

    The function, sync or async, is called as a Controller calls it, and returned unchanged. The options are
    those of `reconcilekit.Controller`. kopf chooses the namespaces, and its peering pauses the work.

    manager: for a Reconciler with `Credentials.default()`. kopf's login handlers do not apply to it.
    reconciler: one of your own instead, which you close.
    """
    check_text("api_version", api_version)
    check_text("kind", kind)
    if (manager is None) == (reconciler is None):
        raise InputError("give either manager= or reconciler=")
    if not isinstance(reconciler, Reconciler | None):
        raise InputError("reconciler: expected a reconcilekit.Reconciler")
    settings, wanted = read_options(options), Selector(selector)

    def register(function: _Function) -> _Function:
        check_function("the decorated function", function)
        if is_disarmed():  # `reconcilekit preview` is importing the function, and finds it by its Runtime
            bridged = replace(settings, bridge=lambda *args: _call(runtime.event_loop, *args))
            using = reconciler or Reconciler(manager=manager or "")
            runtime: Runtime = KopfRuntime(using, api_version, kind, function, None, selector, bridged)
            return function
        operator = _Operator(api_version, kind, function, settings, wanted, manager, reconciler)
        name = f"reconcilekit-{kind}-{getattr(function, '__name__', 'children')}-{id(operator):x}"
        group, _, version = api_version.rpartition("/")
        handlers: Any = operator
        kopf.on.startup(id=name, registry=registry)(handlers.start)
        kopf.on.cleanup(id=name, registry=registry)(handlers.stop)
        # Unlike the other handlers, this one costs the owner no finalizer and no annotation.
        kopf.on.event(group=group, version=version, kind=kind, id=name, registry=registry)(handlers.take)
        return function

    return register


@dataclass
class _Operator:
    api_version: str
    kind: str
    function: Children
    settings: Settings
    selector: Selector
    manager: str | None
    given: Reconciler | None

    async def start(self, settings: kopf.OperatorSettings, **_: Any) -> None:
        root_task, self._paused = _find_argument("operator_paused")
        if self._paused is None and not settings.peering.standalone:
            raise kopf.PermanentError(
                "reconcilekit cannot see when this version of kopf pauses for a peer, and two replicas would "
                "fight. Upgrade reconcilekit, or run one replica with --standalone."
            )
        try:
            reconciler = self.given or await to_the_end(lambda: Reconciler(manager=self.manager or ""))
        except ReconcileKitError as error:
            raise kopf.PermanentError(str(error)) from None
        options = replace(self.settings, bridge=partial(_call, asyncio.get_running_loop()))
        self._recursion_limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(self._recursion_limit, _RECURSION_LIMIT))
        self._functions = Functions(self.function, options, self.selector)
        self._loop = Loop(reconciler, self.api_version, self.kind, self._functions)
        self._deletions = Deletions(reconciler, self.api_version, self._loop, _find_namespaces())
        self._reach = Reach(credentials_of(reconciler).host, reconciler.manager, self._loop.group, self.kind)
        begin_work(self._functions, self._reach)
        self._loop.start(lambda: self._deletions.has_heard_of_all)
        self._loop.lead()
        self._task = asyncio.create_task(self._supervise(reconciler), name=f"reconcilekit for {self.kind}")
        if root_task is not None:  # kopf hands over to a peer before it runs the clean-up handlers
            root_task.add_done_callback(lambda _: self._loop.stop())

    async def take(self, event: Mapping[str, Any], **_: Any) -> None:
        owner = {"apiVersion": self.api_version, "kind": self.kind, **event["object"]}
        is_ours = self._functions.picks(owner) or is_deletion_held(owner, self._reach.manager)
        if event["type"] == "DELETED" or not is_ours:
            self._loop.forget(ref_of(owner), owner["metadata"]["uid"])
        if event["type"] != "DELETED" and (self._paused is None or not self._paused.is_on()):
            self._deletions.offer(owner, is_listed=event["type"] is None, is_ours=is_ours)

    async def stop(self, **_: Any) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _supervise(self, reconciler: Reconciler) -> None:
        """Paused, kopf shows no changes, so our owners go stale. It lists them all again when it resumes."""
        try:
            while self._paused is not None:
                await self._paused.wait_for(True)
                self._deletions.pause()
                self._loop.forget_all()
                end_work(self._functions)
                log("info", "controller.paused", kind=self.kind)
                await self._paused.wait_for(False)
                begin_work(self._functions, self._reach)
                self._loop.refresh()
                self._deletions.resume()
                log("info", "controller.resumed", kind=self.kind)
            await asyncio.Event().wait()
        finally:  # kopf skips the clean-up handlers when it is cancelled itself
            self._loop.stop()
            self._deletions.stop()
            end_work(self._functions)
            if self._recursion_limit < _RECURSION_LIMIT:
                sys.setrecursionlimit(self._recursion_limit)
            await to_the_end(self._loop.join)
            await to_the_end(self._deletions.join)
            if self.given is None:
                await to_the_end(reconciler.close)


def _call(event_loop: asyncio.AbstractEventLoop, function: Callable[..., Any], *args: Any) -> Any:
    def translated(items: Iterator[Any]) -> Iterator[Any]:
        with _kopf_errors_translated():
            yield from with_returned(items)

    with _kopf_errors_translated():
        returned = call_sync_or_async(event_loop, function, *args)
    return translated(returned) if isinstance(returned, Iterator) else returned


@contextlib.contextmanager
def _kopf_errors_translated() -> Iterator[None]:
    try:
        yield
    except kopf.TemporaryError as error:
        later = TryLaterError(str(error))
        later.retry_after = error.delay
        raise later from None
    except kopf.PermanentError as error:
        raise InputError(str(error)) from None


def _find_namespaces() -> Callable[[], list[str]]:
    """kopf resolves its patterns after startup, and before it shows any owner. None is the whole cluster."""
    _, insights = _find_argument("insights")
    return lambda: [each or "" for each in getattr(insights, "namespaces", ())]


def _find_argument(name: str) -> tuple["asyncio.Task[Any] | None", Any]:
    """One of kopf's own tasks that has it, and its value.

    kopf tells no handler which namespaces it serves. It tells only daemons of a pause, and a daemon costs a finalizer.
    """
    for task in _locals_of(asyncio.current_task()).get("root_tasks") or ():
        if (value := _locals_of(task).get(name)) is not None:
            return task, value
    return None, None


def _locals_of(task: "asyncio.Task[Any] | None") -> dict[str, Any]:
    """The arguments of a task's coroutine, and of the one that kopf's guard wraps."""
    found: dict[str, Any] = {}
    coroutine = task and task.get_coro()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        found |= frame.f_locals
        coroutine = frame.f_locals.get("coro")
    return found
