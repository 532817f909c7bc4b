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
from reconcilekit._api.resource import Resource
from reconcilekit._doctor.findings import Moment, listed
from reconcilekit._doctor.tail import Tail
from reconcilekit._objects.builtin_kinds import BUILT_IN_GROUPS
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.text import clip
from reconcilekit._watch.machine import WatchEvent, WatchState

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
        self._tails = [Tail(api, resource, namespace) for resource in resources]
        self._take, self._connections = take, connections
        self._pool = ThreadPoolExecutor(connections, "reconcilekit-doctor")
        self._lock, self._ending = threading.Lock(), threading.Event()
        self._tasks: list[Future[None]] = []
        self._followed: list[Tail] = []
        self._taking_turns: list[Tail] = []
        self._read_until: dict[Tail, float] = {}
        self._failures: dict[Tail, ReconcileKitError] = {}
        self.events = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        for tail in self._tails:
            tail.stop()
        self._pool.shutdown(cancel_futures=True)

    @property
    def kinds(self) -> int:
        return len(self._tails) - len(self._failures)

    def saw_all_of(self, group: str, kind: str) -> bool:
        return any(
            (tail.resource.group, tail.resource.kind) == (group, kind)
            and not (tail.gaps or tail in self._failures)
            for tail in self._tails
        )

    def start(self) -> None:
        """From its return on, no change is missed."""
        self._each(self._begin, self._tails, _PROBES_AT_ONCE)
        if error := self.blindness():
            raise error
        tails = [tail for tail in self._tails if tail not in self._failures]
        tails.sort(key=lambda tail: (tail.is_empty, tail.resource.group not in BUILT_IN_GROUPS))
        spare = max(self._connections // _SHARE_FOR_TURNS, 1) if len(tails) > self._connections else 0
        followed = self._connections - spare
        self._followed, self._taking_turns = tails[:followed], tails[followed:]
        self._tasks = [self._pool.submit(self._follow, tail) for tail in self._followed]
        self._tasks += [self._pool.submit(self._rounds, self._taking_turns[n::spare]) for n in range(spare)]

    def finish(self, *, catch_up: bool) -> None:
        self._ending.set()
        for tail in self._followed:
            # An error stands until a watch has proved itself, so one that streams again is not counted.
            if tail.error and tail.state is not WatchState.STREAMING:
                self._failures.setdefault(tail, tail.error)
            tail.stop()
        for task in self._tasks:
            task.result()
        behind = [tail for tail in self._followed if not tail.has_connected and tail not in self._failures]
        self._failures |= dict.fromkeys(behind, ReconcileKitError("no watch was open before the time was up"))
        if catch_up:
            self._each(self._turn, self._taking_turns, self._connections)

    def blindness(self) -> ReconcileKitError | None:
        """Why silence would prove nothing: no kind was watched to the end."""
        if self.kinds:
            return None
        causes = list(self._failures.values())
        cause = next((e for e in causes if not is_forbidden(e)), causes[0] if causes else "there are none")
        return ReconcileKitError(f"No kind could be watched: {cause}")

    def notes(self) -> list[str]:
        by_cause: dict[str, list[str]] = {}
        for tail, error in self._failures.items():
            cause = "no permission to list and watch" if is_forbidden(error) else clip(str(error), 200)
            by_cause.setdefault(cause, []).append(_name(tail))
        notes = [f"Skipped {listed(sorted(names), 40)}: {cause}" for cause, names in sorted(by_cause.items())]
        if gapped := sorted(_name(tail) for tail in self._tails if tail.gaps):
            notes.append(f"Missed some changes to {listed(gapped)}: the server no longer had them")
        return notes

    def _each(self, work: Callable[[Tail], None], tails: list[Tail], width: int) -> None:
        pending = iter(tails)

        def drain() -> None:
            for tail in pending:
                if tail.state is not WatchState.STOPPED:
                    work(tail)

        for task in [self._pool.submit(drain) for _ in range(min(width, len(tails)))]:
            task.result()

    def _begin(self, tail: Tail) -> None:
        self._read_until[tail] = time.monotonic()
        try:
            tail.begin()
        except ReconcileKitError as error:
            self._failures[tail] = error

    def _follow(self, tail: Tail) -> None:
        try:
            for event in tail.follow():
                self._deliver(tail, event, time.monotonic())
        except ReconcileKitError as error:
            self._failures[tail] = error

    def _rounds(self, tails: list[Tail]) -> None:
        while not self._ending.wait(_BETWEEN_ROUNDS):
            for tail in tails:
                if not self._ending.is_set():
                    self._turn(tail)

    def _turn(self, tail: Tail) -> None:
        since, began = self._read_until[tail], time.monotonic()
        try:
            for event in tail.catch_up():
                self._deliver(tail, event, since)
        except ReconcileKitError as error:
            self._failures[tail] = error
        else:
            self._read_until[tail] = began
            self._failures.pop(tail, None)

    def _deliver(self, tail: Tail, event: WatchEvent, earliest: float) -> None:
        with self._lock:
            self.events += 1
            self._take(tail.resource, event, Moment(earliest, time.monotonic()))


def _name(tail: Tail) -> str:
    return f"{tail.resource.plural}.{tail.resource.group}".rstrip(".")
