"""The public watch."""

from collections.abc import Callable, Iterator, Mapping
from typing import Self

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import resources_in
from reconcilekit._api.errors import is_not_found
from reconcilekit._api.wire import Resource, version_path
from reconcilekit._auth.credentials import Credentials
from reconcilekit._objects.errors import ApiError, InputError, ReconcileKitError
from reconcilekit._objects.identity import check_name
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.selectors import Selector
from reconcilekit._objects.text import inert
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._watch.machine import SILENCE_TIMEOUT, Clock, WatchEvent, WatchMachine, WatchState


class Watch:
    """Every change to one kind, for as long as you iterate. It starts with an ADDED for each object there is.

    It resumes, lists again and backs off by itself, and makes at most 10 attempts a minute. Iteration
    raises only for a lasting refusal, such as 403 or 404; iterating again resumes, no faster than that.
    With no `namespace` it spans them all. It runs in the thread that iterates; `stop` works from any.
    """

    def __init__(
        self,
        credentials: Credentials | None,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        selector: str | Mapping[str, str] | None = None,
        field_selector: str | None = None,
        pool: ClientPool | None = None,
        timeout: float = 30,
        silence_timeout: float = SILENCE_TIMEOUT,
        clock: Clock | None = None,
    ) -> None:
        if namespace is not None:
            check_name("namespace", namespace)
        path = version_path(api_version)

        def find(get: Callable[[str], Obj]) -> Resource:
            try:
                served = resources_in(get(path), api_version)
            except ApiError as error:
                if not is_not_found(error):
                    raise
                served = []
            for resource in served:
                if resource.kind == kind:
                    return resource
            raise InputError(inert(f"kind: the server has no {kind} in {api_version}"))

        query = {"labelSelector": Selector(selector).text, "fieldSelector": field_selector or ""}
        self._api = Api(credentials, pool, timeout)
        self._machine = WatchMachine(
            self._api, find, namespace or "", query, clock=clock, silence_timeout=silence_timeout
        )
        self._events: Iterator[WatchEvent] | None = None

    @property
    def state(self) -> WatchState:
        return self._machine.state

    @property
    def current(self) -> bool:
        """Whether it is connected and known to have caught up."""
        return self._machine.current

    @property
    def error(self) -> ReconcileKitError | None:
        """The last failure, until the watch is current again."""
        return self._machine.error

    def stop(self) -> None:
        """End the iteration, in whatever state, and free the connection."""
        self._machine.stop()
        self._api.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> WatchEvent:
        events = self._events = self._events or self._machine.events()
        try:
            return next(events)
        except BaseException:
            self._events = None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._events = None  # a suspended generator still holds its lease
