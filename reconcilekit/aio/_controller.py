"""The Controller as a task."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from reconcilekit._controller import controller
from reconcilekit._controller.options import LoopOptions
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import Children
from reconcilekit.aio._bridge import sync_or_async, to_the_end
from reconcilekit.aio._reconciler import Reconciler, inside


class Controller:
    """`reconcilekit.Controller`, with the same arguments. `children` and `status` may be async functions."""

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
        if not callable(children):
            raise InputError("children: must be a function of the owner")
        if callable(status := options.get("status")):
            options["status"] = self._bridged(status)
        self._sync = controller.Controller(
            inside(reconciler),
            api_version,
            kind,
            self._bridged(children),
            namespace=namespace,
            selector=selector,
            **options,
        )

    async def run(self) -> None:
        """Work until `stop`, or until this task is cancelled."""
        self._loop = asyncio.get_running_loop()
        try:
            await to_the_end(self._sync.run)
        finally:
            self.stop()

    def stop(self) -> None:
        self._sync.stop()

    def enqueue(self, name: str, namespace: str = "") -> bool:
        """Visit an owner soon, because something else that `children` reads has changed. False if unknown."""
        return self._sync.enqueue(name, namespace)

    def _bridged(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: sync_or_async(self._loop, function)(*args)
