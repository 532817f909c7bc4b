"""Guards that may refuse a write just before it is sent, and the count of writes in flight.

A guard gets the method and the target of each write, on every attempt, and refuses it by raising. It never sees a
read or a dry run. It is asked twice: before the write waits for a connection, and once it has one.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from urllib.parse import parse_qs

import orjson
from urllib3 import BaseHTTPResponse

Guard = Callable[[str, str], None]

# Set for the requests of an election, which decide whether the others may be sent.
exempt: ContextVar[bool] = ContextVar("reconcilekit_exempt_from_guards", default=False)

# The API server's default --request-timeout. It may work this long on a write that we have given up on.
_SERVER_TIMEOUT = 60.0
# With these the API server, or a gateway before it, says that it has stopped waiting for the outcome.
_OUTCOME_UNKNOWN = (502, 504)

_of_context: ContextVar[tuple[Guard, ...]] = ContextVar("reconcilekit_guards", default=())
_of_process: list[Guard] = []
_of_every_request: list[Guard] = []
_under_way: set["_Write"] = set()
_current: ContextVar["_Write | None"] = ContextVar("reconcilekit_write", default=None)
_unanswered_until = float("-inf")


def add_guard(guard: Guard) -> None:
    """For every thread of the process."""
    _of_process.append(guard)


def forbid_requests(guard: Guard) -> None:
    """For the rest of the process. Unlike the others, this guard gets reads and dry runs too."""
    _of_every_request.append(guard)


def remove_guard(guard: Guard) -> None:
    with suppress(ValueError):
        _of_process.remove(guard)


@contextmanager
def guarding(guard: Guard) -> Iterator[None]:
    """For this context alone. A thread or a task that copies the context keeps the guard after the block."""
    token = _of_context.set((*_of_context.get(), guard))
    try:
        yield
    finally:
        _of_context.reset(token)


def is_asked_again() -> bool:
    """For a guard that counts writes."""
    return _current.get() is not None


def is_write_under_way() -> bool:
    """Whether a write still waits for its reply."""
    return bool(_under_way)


def is_write_in_flight() -> bool:
    """Whether a server may yet carry out a write of ours: one under way, or a recent one that got no answer."""
    return is_write_under_way() or time.monotonic() < _unanswered_until


def send_guarded(
    method: str, target: str, body: bytes | str | None, send: Callable[[], BaseHTTPResponse]
) -> BaseHTTPResponse:
    """One attempt at a request. Its connection must call `before_sending`."""
    global _unanswered_until
    for guard in _of_every_request:
        guard(method, target)
    if exempt.get() or not is_write(method.upper(), target, body):
        return send()
    write, status = _Write(method.upper(), target), None
    write.ask_guards()
    # It counts before the guards are asked again, so whoever shuts a guard and then counts misses no write.
    _under_way.add(write)
    token = _current.set(write)
    try:
        response = send()
        status = response.status
        return response
    except Exception:
        if write.refusal is not None:  # as the guard raised it, whatever the layers between made of it
            raise write.refusal from None
        raise
    finally:
        _current.reset(token)
        if write.was_sent and status in (None, *_OUTCOME_UNKNOWN):
            _unanswered_until = time.monotonic() + _SERVER_TIMEOUT
        _under_way.discard(write)


@contextmanager
def guarded_as_a_write(verb: str, what: str) -> Iterator[None]:
    """For work outside the cluster: the guards may refuse it, and it counts as under way."""
    write = _Write(verb, what)
    _under_way.add(write)
    try:
        write.ask_guards()
        yield
    finally:
        _under_way.discard(write)


def before_sending() -> None:
    """Connecting can take longer than a guard's answer holds, so a connection calls this once it is open."""
    if (write := _current.get()) is not None:
        write.ask_guards()
        write.was_sent = True


def is_write(method: str, target: str, body: bytes | str | None) -> bool:
    if method in ("GET", "HEAD", "OPTIONS"):
        return False
    if method == "DELETE" and body:  # the server then reads dryRun in the body, and ignores the URL's
        with suppress(ValueError, TypeError, KeyError):
            return bool(orjson.loads(body)["dryRun"] != ["All"])
        return True
    return "dryRun" not in target or parse_qs(target.partition("?")[2]).get("dryRun") != ["All"]


@dataclass(eq=False, slots=True)
class _Write:
    method: str
    target: str
    was_sent: bool = False
    refusal: Exception | None = None

    def ask_guards(self) -> None:
        try:
            for guard in (*_of_process, *_of_context.get()):
                guard(self.method, self.target)
        except Exception as error:
            self.refusal = error
            raise
