"""The Reconciler and the StatusWriter, awaitable."""

from collections.abc import Iterable, Mapping
from typing import Self, TypedDict, Unpack

from reconcilekit._auth.credentials import Credentials
from reconcilekit._controller import status
from reconcilekit._kinds.table import KindRule
from reconcilekit._objects.errors import InputError
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._reconciler import reconciler as core
from reconcilekit.aio._bridge import Threads, awaitable, to_the_end
from reconcilekit.aio._streams import Subscription


class _Options(TypedDict, total=False):
    pool: ClientPool | None
    rules: Iterable[KindRule]
    cache: bool
    cache_namespaces: Iterable[str] | None
    cache_selector: str | Mapping[str, str] | None
    parallelism: int
    timeout: float
    breaker: bool


class Reconciler:
    """`reconcilekit.Reconciler`, with the same arguments. Up to 64 calls run at once, and the rest wait.

    A call reads its arguments in another thread: do not change them until it has returned.
    """

    def __init__(
        self, credentials: Credentials | None = None, *, manager: str, **options: Unpack[_Options]
    ) -> None:
        self._sync = core.Reconciler(credentials, manager=manager, **options)
        self._threads = Threads()

    @property
    def manager(self) -> str:
        return self._sync.manager

    plan = awaitable(core.Reconciler.plan)
    apply = awaitable(core.Reconciler.apply)
    reconcile = awaitable(core.Reconciler.reconcile)
    delete = awaitable(core.Reconciler.delete)

    def subscribe(self) -> Subscription:
        return Subscription(self._sync.subscribe())

    async def close(self) -> None:
        """Calls that are still running raise ClosedError."""
        self._threads.close()
        await to_the_end(self._sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class StatusWriter:
    """`reconcilekit.StatusWriter`, with the same arguments."""

    def __init__(
        self, reconciler: Reconciler, *, plan: status.PlanPlace = "status", events: bool = True
    ) -> None:
        self._sync = status.StatusWriter(inside(reconciler), plan=plan, events=events)
        self._threads = reconciler._threads

    write = awaitable(status.StatusWriter.write)
    report = awaitable(status.StatusWriter.report)
    event = awaitable(status.StatusWriter.event)
    store_plan = awaitable(status.StatusWriter.store_plan)


def inside(reconciler: Reconciler) -> core.Reconciler:
    if not isinstance(reconciler, Reconciler):
        raise InputError("reconciler: expected a reconcilekit.aio.Reconciler")
    return reconciler._sync
