"""The PodRunner, awaitable."""

from typing import Self, TypedDict, Unpack

from reconcilekit._auth.credentials import Credentials
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._runs import runner
from reconcilekit.aio._bridge import Threads, awaitable, to_the_end

_RUNS_AT_ONCE = 1024


class _Options(TypedDict, total=False):
    pool: ClientPool | None
    cluster_wide: bool
    timeout: float


class PodRunner:
    """`reconcilekit.PodRunner`, with the same arguments. Up to 1,024 runs go on at once, and the rest wait."""

    def __init__(
        self, credentials: Credentials | None = None, *, manager: str, **options: Unpack[_Options]
    ) -> None:
        self._sync = runner.PodRunner(credentials, manager=manager, **options)
        self._threads = Threads(_RUNS_AT_ONCE)

    run = awaitable(runner.PodRunner.run)
    clean_up = awaitable(runner.PodRunner.clean_up)

    async def close(self, *, cancel: bool = False) -> None:
        """Runs under way raise ClosedError, and their pods go on. With `cancel`, their pods are deleted."""
        try:
            await to_the_end(lambda: self._sync.close(cancel=cancel))
        finally:
            self._threads.close(cancel=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
