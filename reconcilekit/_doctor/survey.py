"""Watching every kind over a bounded number of connections.

Up to CONNECTIONS kinds are each followed as they change. With more, the rest take turns to replay what
they missed from the server's history.
"""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from reconcilekit._api.client import Api
from reconcilekit._api.errors import is_forbidden
from reconcilekit._api.wire import Resource
from reconcilekit._doctor.findings import Moment, listed
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.reading import BUILT_IN_GROUPS
from reconcilekit._objects.text import clip
from reconcilekit._watch.machine import WatchEvent, WatchFromNow, WatchState

CONNECTIONS = 64
_SHARE_FOR_TURNS = 4  # one connection in four
_BETWEEN_ROUNDS = 15.0  # the server keeps about 75 s of history
_PROBES_AT_ONCE = 8


class Survey:
    """`take` is called for one event at a time. While it works, events wait in the server, not here."""

    def __init__(
        self,
        api: Api,
        resources: Iterable[Resource],
        namespace: str,
        take: Callable[[Resource, WatchEvent, Moment], None],
        connections: int = CONNECTIONS,
    ) -> None:
        self._watches = [WatchFromNow(api, resource, namespace) for resource in resources]
        self._take, self._connections = take, connections
        self._pool = ThreadPoolExecutor(connections, "reconcilekit-doctor")
        self._lock, self._ending = threading.Lock(), threading.Event()
        self._tasks: list[Future[None]] = []
        self._followed: list[WatchFromNow] = []
        self._taking_turns: list[WatchFromNow] = []
        self._read_until: dict[WatchFromNow, float] = {}
        self._failures: dict[WatchFromNow, ReconcileKitError] = {}
        self.events = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        for watch in self._watches:
            watch.stop()
        self._pool.shutdown(cancel_futures=True)

    @property
    def kinds(self) -> int:
        return len(self._watches) - len(self._failures)

    def saw_all_of(self, group: str, kind: str) -> bool:
        return any(
            (watch.resource.group, watch.resource.kind) == (group, kind)
            and not (watch.gaps or watch in self._failures)
            for watch in self._watches
        )

    def start(self) -> None:
        """Open the watches. No change after this returns is missed."""
        self._each(self._begin, self._watches, _PROBES_AT_ONCE)
        if error := self.total_failure():
            raise error
        watches = [watch for watch in self._watches if watch not in self._failures]
        watches.sort(key=lambda watch: (watch.is_empty, watch.resource.group not in BUILT_IN_GROUPS))
        spare = max(self._connections // _SHARE_FOR_TURNS, 1) if len(watches) > self._connections else 0
        followed = self._connections - spare
        self._followed, self._taking_turns = watches[:followed], watches[followed:]
        self._tasks = [self._pool.submit(self._follow, watch) for watch in self._followed]
        self._tasks += [self._pool.submit(self._rounds, self._taking_turns[n::spare]) for n in range(spare)]

    def finish(self, *, catch_up: bool) -> None:
        self._ending.set()
        for watch in self._followed:
            # An error stands until a watch has proved itself, so one that streams again is not counted.
            if watch.error and watch.state is not WatchState.STREAMING:
                self._failures.setdefault(watch, watch.error)
            watch.stop()
        for task in self._tasks:
            task.result()
        behind = [
            watch for watch in self._followed if not watch.has_connected and watch not in self._failures
        ]
        self._failures |= dict.fromkeys(behind, ReconcileKitError("no watch was open before the time was up"))
        if catch_up:
            self._each(self._turn, self._taking_turns, self._connections)

    def total_failure(self) -> ReconcileKitError | None:
        """An error if no kind could be watched, because an empty report would then look healthy."""
        if self.kinds:
            return None
        causes = list(self._failures.values())
        cause = next((e for e in causes if not is_forbidden(e)), causes[0] if causes else "there are none")
        return ReconcileKitError(f"No kind could be watched: {cause}")

    def notes(self) -> list[str]:
        by_cause: dict[str, list[str]] = {}
        for watch, error in self._failures.items():
            cause = "no permission to list and watch" if is_forbidden(error) else clip(str(error), 200)
            by_cause.setdefault(cause, []).append(_name(watch))
        notes = [f"Skipped {listed(sorted(names), 40)}: {cause}" for cause, names in sorted(by_cause.items())]
        if gapped := sorted(_name(watch) for watch in self._watches if watch.gaps):
            notes.append(f"Missed some changes to {listed(gapped)}: the server no longer had them")
        return notes

    def _each(self, work: Callable[[WatchFromNow], None], watches: list[WatchFromNow], width: int) -> None:
        pending = iter(watches)

        def drain() -> None:
            for watch in pending:
                if watch.state is not WatchState.STOPPED:
                    work(watch)

        for task in [self._pool.submit(drain) for _ in range(min(width, len(watches)))]:
            task.result()

    def _begin(self, watch: WatchFromNow) -> None:
        self._read_until[watch] = time.monotonic()
        try:
            watch.begin()
        except ReconcileKitError as error:
            self._failures[watch] = error

    def _follow(self, watch: WatchFromNow) -> None:
        try:
            for event in watch.follow():
                self._deliver(watch, event, time.monotonic())
        except ReconcileKitError as error:
            self._failures[watch] = error

    def _rounds(self, watches: list[WatchFromNow]) -> None:
        while not self._ending.wait(_BETWEEN_ROUNDS):
            for watch in watches:
                if not self._ending.is_set():
                    self._turn(watch)

    def _turn(self, watch: WatchFromNow) -> None:
        since, began = self._read_until[watch], time.monotonic()
        try:
            for event in watch.catch_up():
                self._deliver(watch, event, since)
        except ReconcileKitError as error:
            self._failures[watch] = error
        else:
            self._read_until[watch] = began
            self._failures.pop(watch, None)

    def _deliver(self, watch: WatchFromNow, event: WatchEvent, earliest: float) -> None:
        with self._lock:
            self.events += 1
            self._take(watch.resource, event, Moment(earliest, time.monotonic()))


def _name(watch: WatchFromNow) -> str:
    return f"{watch.resource.plural}.{watch.resource.group}".rstrip(".")
