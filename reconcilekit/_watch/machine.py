"""The watch as a state machine, and its public form.

LISTING ──> CONNECTING ──> STREAMING ──> CONNECTING ...      any state ──> STOPPED
   ^            ^              │ a failure
   └─ 410 ───── WAITING <──────┘
"""

import contextlib
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol, Self

from reconcilekit._api import wire
from reconcilekit._api.client import JSON, METADATA_LIST, PAGE_SIZE, Api, items_of
from reconcilekit._api.discovery import resources_in
from reconcilekit._api.errors import (
    error_from_document,
    error_from_reply,
    ignoring,
    is_expired,
    is_not_found,
    is_rejected,
    status_of,
)
from reconcilekit._api.wire import Resource, version_path
from reconcilekit._auth.credentials import Credentials
from reconcilekit._http.transport import Stream
from reconcilekit._objects.errors import (
    ApiError,
    ClosedError,
    InputError,
    ReconcileKitError,
    UnreachableError,
)
from reconcilekit._objects.identity import check_name
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.selectors import Selector
from reconcilekit._objects.text import inert
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._telemetry import log, measure
from reconcilekit._waiting import backoff


class Clock(Protocol):
    """The time as a Watch sees it. Give a Watch one of your own to test it in virtual time."""

    def now(self) -> float:
        """Seconds that never go back."""

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Sleep until the event is set or the time is up. True if it is set."""


class SystemClock:
    def now(self) -> float:
        return time.monotonic()

    def wait(self, event: threading.Event, seconds: float) -> bool:
        return event.wait(seconds)


FIRST_DELAY = 0.8
LONGEST_DELAY = 30.0
LONGEST_RETRY_AFTER = 300.0
# Between two watch connections, whatever became of the first.
LEAST_INTERVAL = 1.0
# Lists and watch connections together, in any one minute.
ATTEMPTS_PER_MINUTE = 10


class Pacer:
    """Jittered back-off as in client-go, under two limits that no behaviour of the server can defeat."""

    def __init__(self) -> None:
        self.failures = 0
        self._not_before = self._last_connection = float("-inf")
        self._attempts: deque[float] = deque(maxlen=ATTEMPTS_PER_MINUTE)

    def delay(self, now: float, *, connecting: bool) -> float:
        earliest = self._not_before
        if connecting:
            earliest = max(earliest, self._last_connection + LEAST_INTERVAL)
        if len(self._attempts) == ATTEMPTS_PER_MINUTE:
            earliest = max(earliest, self._attempts[0] + 61)
        return max(earliest - now, 0)

    def attempted(self, now: float, *, connecting: bool) -> None:
        self._attempts.append(now)
        if connecting:
            self._last_connection = now

    def failed(self, now: float, retry_after: float | None) -> None:
        delay = backoff(self.failures, FIRST_DELAY, LONGEST_DELAY / 1.5, jitter=(1, 1.5))
        self._not_before = now + max(delay, min(retry_after or 0, LONGEST_RETRY_AFTER))
        self.failures += 1


# An idle kind gets no bookmarks, so silence alone proves nothing. We have the server end each watch a little
# sooner than this, and a connection that outlasts it in silence is dead.
SILENCE_TIMEOUT = 90.0
# How long a watch still counts as current while it is renewed after an orderly end.
_RENEWAL_SECONDS = 1.0
# After a failure we ask for a watch this short. Its orderly end proves that the stream has caught up.
_TRIAL_SECONDS = 2
_HEALTHY_AFTER = 30.0  # seconds of streaming without a failure, after which the back-off starts anew
# Load balancers close watches. An orderly end after this long is no failure, nor is a cut after such a silence.
_SHORTEST_WATCH = 0.9
# After this many broken streams in a row, a list gets further than another resume.
_BREAKS_BEFORE_LIST = 3
_NEVER, _UNTIL_IT_ENDS = float("-inf"), float("inf")
_Key = tuple[str, str]  # a namespace and a name


@pickled_by_public_name
class WatchState(Enum):
    """What a Watch is doing. WAITING is the back-off before its next attempt."""

    LISTING = "listing"
    CONNECTING = "connecting"
    STREAMING = "streaming"
    WAITING = "waiting"
    STOPPED = "stopped"


@pickled_by_public_name
class WatchEvent(NamedTuple):
    """One change. `type` is "ADDED", "MODIFIED" or "DELETED", and `object` is a dict.

    If an object was deleted while the watch was down, its event has only its identity.
    """

    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: dict[str, Any]


class WatchMachine:
    """One thread runs `events()`. Any thread may call `stop`, `refresh` and `start_over`, and read the attributes.

    `resource` may be a function that finds it, given a way to GET a path. Of refusals in a row, `patience`
    are retried once the watch has worked: a server that has just started refuses everyone for a moment.
    `on_progress` is called, with every earlier event consumed, when `current` or `position` moves without one.

    A list yields what differs from the last events. With `on_list`, which is called as a list begins, it yields
    every object. That is for a consumer that also learns from replies, which a restore of etcd may have undone.
    """

    def __init__(
        self,
        api: Api,
        resource: Resource | Callable[[Callable[[str], Obj]], Resource],
        namespace: str = "",
        query: Mapping[str, str] | None = None,
        *,
        clock: Clock | None = None,
        silence_timeout: float = SILENCE_TIMEOUT,
        patience: float = 3,
        accept: str = JSON,
        on_progress: Callable[[], None] = lambda: None,
        on_list: Callable[[], None] | None = None,
    ) -> None:
        self._api, self._source, self._namespace, self._query = api, resource, namespace, dict(query or {})
        self._clock = clock or SystemClock()
        self._silence_timeout, self._patience, self._on_progress = silence_timeout, patience, on_progress
        self._pacer, self._accept, self._on_list = Pacer(), accept, on_list
        self._stopped = threading.Event()
        self._interrupted = threading.Event()  # by `stop`, or by `refresh` until its list begins
        self._stream: Stream | None = None
        self._seen: dict[_Key, tuple[str, str]] = {}  # the UID and the resourceVersion
        self._has_worked = self._on_trial = False
        self._breaks = self._refusals = 0
        self._streamed = 0.0
        self.state = WatchState.LISTING
        self.has_listed = False  # ever
        self.position = ""  # the resourceVersion to resume from; none means that we must list
        self._current_until = _NEVER
        self.error: ReconcileKitError | None = None  # why it is not current

    @property
    def current(self) -> bool:
        """Connected, and known to have caught up."""
        until = _NEVER if self._interrupted.is_set() else self._current_until
        return until == _UNTIL_IT_ENDS or self._clock.now() < until

    @property
    def is_refreshed(self) -> bool:
        """Whether a list that began after the last `refresh` has ended."""
        return not self._interrupted.is_set() and bool(self.position)

    def stop(self) -> None:
        self._stopped.set()
        self._interrupted.set()
        self.state = WatchState.STOPPED
        self._hang_up()

    def refresh(self) -> None:
        """List again now, whatever the back-off. For a rare event, such as becoming the leader."""
        self._interrupted.set()
        self._hang_up()

    def start_over(self) -> None:
        """Count the present connection as failed, and list again after the back-off."""
        self._breaks = _BREAKS_BEFORE_LIST
        self._hang_up()

    def _hang_up(self) -> None:
        self._current_until = _NEVER
        if (stream := self._stream) is not None:
            stream.close()

    def events(self) -> Iterator[WatchEvent]:
        while self._await_turn():
            try:
                for event in self._watch() if self.position else self._list():
                    if self._stopped.is_set():
                        break
                    yield event
            except ReconcileKitError as error:
                if not self._interrupted.is_set():
                    self._recover(error)
        self.state = WatchState.STOPPED

    def _enter(self, state: WatchState) -> None:
        self.state = WatchState.STOPPED if self._stopped.is_set() else state

    def _await_turn(self) -> bool:
        connecting = bool(self.position)
        if delay := self._pacer.delay(self._clock.now(), connecting=connecting):
            self._enter(WatchState.WAITING)
            self._clock.wait(self._interrupted, delay)
        if self._interrupted.is_set() and not self._stopped.is_set():
            self.position, self._pacer, self._current_until, connecting = "", Pacer(), _NEVER, False
            self._interrupted.clear()
        self._pacer.attempted(self._clock.now(), connecting=connecting)
        return not self._stopped.is_set()

    def _recover(self, error: ReconcileKitError) -> None:
        self._current_until, self.error, self._on_trial = _NEVER, error, True
        self._streamed = 0.0
        is_refusal = is_rejected(error)
        self._refusals = self._refusals + 1 if is_refusal else 0
        self._breaks += self.state is WatchState.STREAMING
        # A 404 for a watch may be a stray one. A machine that never gives up lets a list say if the kind is gone.
        is_doubtful = is_not_found(error) and bool(self.position) and self._patience == math.inf
        if is_expired(error) or is_doubtful or self._breaks >= _BREAKS_BEFORE_LIST:
            self.position, self._breaks = "", 0
        self._pacer.failed(self._clock.now(), getattr(error, "retry_after", None))
        measure("watch_failures", kind=self._kind)
        is_final = is_not_found(error) or not self._has_worked or self._refusals > self._patience
        if (is_refusal and is_final and not is_doubtful) or isinstance(error, ClosedError):
            raise error
        if not (status_of(error) or self._has_worked or isinstance(error, UnreachableError)):
            raise error  # credentials or input that were never good
        level: Any = "warning" if self._pacer.failures > 1 else "info"
        log(level, "watch.failed", kind=self._kind, namespace=self._namespace, error=str(error))
        self._on_progress()

    @property
    def _kind(self) -> str:
        return self._source.kind if isinstance(self._source, Resource) else ""

    @property
    def _resource(self) -> Resource:
        if not isinstance(self._source, Resource):
            self._source = self._source(lambda path: self._get(path, {}))
        return self._source

    def _list(self) -> Iterator[WatchEvent]:
        self._enter(WatchState.LISTING)
        resource = self._resource
        measure("watch_lists", kind=resource.kind)
        path, query = resource.path(self._namespace), {**self._query, "limit": PAGE_SIZE}
        vanished = set(self._seen)
        if self._on_list:
            self._on_list()
        page = self._get(path, query)
        position = dig(page, "metadata", "resourceVersion") or "0"
        for item in self._items(page, path, query):
            vanished.discard(_identify(item)[0])
            yield from self._compared(item)
        for key in sorted(vanished):
            yield self._vanished(key)
        self.position, self.has_listed = position, True
        self._on_progress()

    def _items(self, page: Obj, path: str, query: Obj) -> Iterator[Obj]:
        """Of this page and those after it."""
        yield from items_of(page, self._resource)
        while token := dig(page, "metadata", "continue"):
            page = self._get(path, query | {"continue": token})
            yield from items_of(page, self._resource)

    def _compared(self, obj: Obj) -> Iterator[WatchEvent]:
        """The events that lead to this object from what we last saw under its name."""
        key, version = _identify(obj)
        if key in self._seen and self._seen[key][0] != version[0]:
            yield self._vanished(key)
        if (earlier := self._seen.get(key)) != version or self._on_list:
            self._seen[key] = version
            yield WatchEvent("MODIFIED" if earlier else "ADDED", obj)

    def _vanished(self, key: _Key) -> WatchEvent:
        uid, version = self._seen.pop(key)
        (namespace, name), resource = key, self._resource
        metadata = {"name": name, "uid": uid, "resourceVersion": version}
        if namespace:
            metadata["namespace"] = namespace
        obj = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
        return WatchEvent("DELETED", obj)

    def _watch(self) -> Iterator[WatchEvent]:
        self._enter(WatchState.CONNECTING)
        measure("watch_connections", kind=self._kind)
        seconds = 0 if self._on_trial else int(self._silence_timeout * random.uniform(0.8, 0.94))
        seconds = max(seconds, _TRIAL_SECONDS)
        resume = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": self.position}
        query = {**self._query, **resume, "timeoutSeconds": seconds}
        silence = min(self._silence_timeout, seconds + 5)
        began = float("inf")
        try:
            with self._open(self._resource.path(self._namespace), query, silence) as stream:
                self._enter(WatchState.STREAMING)
                began = self._clock.now()
                self._has_worked, self._refusals = True, 0
                if not self._on_trial:
                    self._current_until, self.error = _UNTIL_IT_ENDS, None
                    self._on_progress()
                for line in wire.lines(self._until_closed(stream, silence)):
                    yield from self._take(wire.decode(line, "a watch"))
        finally:
            was_current, self._current_until = self.current, _NEVER
            lasted = max(self._clock.now() - began, 0)
            self._streamed += lasted
            if self._streamed >= _HEALTHY_AFTER:
                self._pacer.failures = 0
        if lasted < _SHORTEST_WATCH:
            raise UnreachableError(f"The server closed the watch after {lasted:.1f} s.")
        self._on_trial, self._breaks = False, 0
        if was_current:
            self._current_until = self._clock.now() + _RENEWAL_SECONDS

    def _until_closed(self, stream: Stream, silence: float) -> Iterator[bytes]:
        """The chunks of a watch. A connection that is cut while idle ends them as an orderly close does."""
        heard_at = self._clock.now()
        try:
            for chunk in stream.chunks():
                yield chunk
                heard_at = self._clock.now()
        except UnreachableError:
            is_our_doing = self._interrupted.is_set() or self._breaks >= _BREAKS_BEFORE_LIST
            if is_our_doing or not _SHORTEST_WATCH <= self._clock.now() - heard_at < silence - 0.1:
                raise

    def _take(self, message: Obj) -> Iterator[WatchEvent]:
        kind, obj = message.get("type"), message.get("object")
        if kind == "ERROR" and isinstance(obj, dict):
            raise error_from_document(obj)
        position = dig(obj, "metadata", "resourceVersion")
        if not (isinstance(obj, dict) and isinstance(position, str)):
            raise UnreachableError("The watch sent something that is no event.")
        self.position = position
        if kind not in ("ADDED", "MODIFIED", "DELETED"):
            self._on_progress()
            return
        key, version = _identify(obj)
        if kind == "DELETED":
            self._seen.pop(key, None)
        else:
            self._seen[key] = version
        measure("watch_events", kind=self._kind)
        yield WatchEvent(kind, obj)

    def _get(self, path: str, query: Mapping[str, Any]) -> Obj:
        with self._open(path, query, self._api.timeout) as stream:
            return wire.decode(b"".join(stream.chunks()), f"GET {path}")

    @contextlib.contextmanager
    def _open(self, path: str, query: Mapping[str, Any], silence: float) -> Iterator[Stream]:
        with self._api.stream(path, query, silence, self._accept) as stream:
            self._stream = stream
            if self._interrupted.is_set():  # `stop` or `refresh` came too early to see this stream
                stream.close()
            reply = stream.open()
            if reply.status != 200:
                raise error_from_reply(reply.status, reply.headers, reply.data)
            yield stream


def _identify(obj: Obj) -> tuple[_Key, tuple[str, str]]:
    namespace, name, uid, version = (
        dig(obj, "metadata", field) or "" for field in ("namespace", "name", "uid", "resourceVersion")
    )
    return (namespace, name), (uid, version)


class WatchFromNow(WatchMachine):
    """Where a watch would list, it skips to the present and counts a gap."""

    def __init__(self, api: Api, resource: Resource, namespace: str, **options: Any) -> None:
        super().__init__(api, resource, namespace, **options)
        self.resource = resource
        self.gaps = 0
        self.is_empty = True

    @property
    def has_connected(self) -> bool:
        return self._has_worked

    def begin(self) -> None:
        self.position, self.is_empty = self._present()

    def follow(self) -> Iterator[WatchEvent]:
        """Events as they happen, until `stop`."""
        return self._forgetting(self.events())

    def catch_up(self) -> Iterator[WatchEvent]:
        """The events since the last call, out of the server's history. It holds a connection for 2 s."""
        try:
            if self.is_empty:
                present, self.is_empty = self._present()
                if self.is_empty:
                    self.position, self._has_worked = present, True
                    return
            self._on_trial = True
            yield from self._forgetting(self._watch())
        except (ApiError, UnreachableError) as error:
            if status_of(error) != 410:
                raise
            yield from self._list()

    def _list(self) -> Iterator[WatchEvent]:
        self.begin()
        self.gaps += 1
        self._on_progress()
        return iter(())

    def _present(self) -> tuple[str, bool]:
        page = self._api.request(
            "GET", self.resource.path(self._namespace), {"limit": 1}, accept=METADATA_LIST
        )
        if not (position := dig(page, "metadata", "resourceVersion")):
            raise UnreachableError("its list has no resourceVersion to watch from")
        return position, not page.get("items")

    def _forgetting(self, events: Iterator[WatchEvent]) -> Iterator[WatchEvent]:
        for event in events:
            self._seen.clear()  # `_seen` serves only to compare lists, and would grow with a runaway
            yield event


class Watch:
    """Every change to one kind, for as long as you iterate. It starts with an ADDED for each object there is.

    It resumes, lists again and backs off by itself, and makes at most 10 attempts a minute. Iteration
    raises only for a lasting refusal, such as 403 or 404; iterating again resumes, no faster than that.
    With no `namespace` it spans them all. It runs in the thread that iterates; `stop` works from any.

    It lists in pages of 500. `current` is true while it is connected and has caught up; after a failure, that takes
    a 2 s trial watch that ends in order. A longer `silence_timeout` renews the watch less often. `clock` is for
    tests in virtual time.

    `selector` picks by label, and `field_selector` by field. `credentials` may be None for `Credentials.default()`.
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
            with ignoring(is_not_found):
                for resource in resources_in(get(path), api_version):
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
        """What the watch is doing right now."""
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
