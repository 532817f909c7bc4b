"""Calling the user's functions, which may raise anything, return anything, or never return."""

import inspect
import math
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from reconcilekit._api.client import requeueing
from reconcilekit._controller.conditions import (
    AssessedError,
    Condition,
    assess_error,
    checked_conditions,
)
from reconcilekit._controller.options import StatusFunction
from reconcilekit._controller.owner import as_stated
from reconcilekit._objects.errors import InputError, ReconcileKitError, RunawayError
from reconcilekit._objects.paths import Children, Obj
from reconcilekit._objects.plain import clone, to_plain
from reconcilekit._objects.reading import as_list
from reconcilekit._objects.text import clip, inert
from reconcilekit._plan.plan import Result
from reconcilekit._telemetry import log
from reconcilekit._waiting import pause


class TryLaterError(ReconcileKitError):
    """The function asks to be called again after `retry_after` seconds."""

    retry_after: float | None = None


class Caller:
    """Calls the functions for one owner. Whatever they raise comes out as an AssessedError."""

    def __init__(self) -> None:
        self.since: float | None = None  # when the call that is running began, for the loop's watchdog

    def children(self, function: Children, owner: Obj) -> list[Any]:
        with self._calling():
            returned = function(clone(as_stated(owner)))
            if returned is None or inspect.iscoroutine(returned):
                getattr(returned, "close", str)()
                found = "None" if returned is None else "a coroutine: use reconcilekit.aio.Controller"
                raise InputError(f"the function must return the desired children, and returned {found}")
            return as_list(returned)  # a generator's code runs here

    def status(self, function: StatusFunction, owner: Obj, result: Result) -> tuple[list[Condition], Obj]:
        with self._calling():
            returned: Any = function(clone(as_stated(owner)), result)
            try:
                if not isinstance(returned, Iterable) or isinstance(returned, str):
                    raise InputError(f"expected a map, not {type(returned).__name__}")
                fields = dict(returned if isinstance(returned, Mapping) else as_list(returned))
                return checked_conditions(fields.pop("conditions", ())), to_plain(fields)
            except InputError as error:
                raise InputError(f"what the status function returned: {error}") from None

    @contextmanager
    def _calling(self) -> Iterator[None]:
        # The function's own calls of a Reconciler retry as they do anywhere else.
        token, self.since = requeueing.set(False), time.monotonic()
        try:
            yield
        except BaseException as error:  # a sys.exit() too
            raise contained("reconcile.failed", error) from None
        finally:
            self.since = None
            requeueing.reset(token)


def contained(event: str, error: BaseException) -> AssessedError:
    """Log an error, and return a stand-in that is safe to handle.

    The original may fail when it is printed, and the `result` of an ApplyError or a NotReadyError that a
    function raises is about some other set.
    """
    if isinstance(error, CancelledError):
        pause()  # raises if it is we who are cancelled, and not a future of the user's
    text = trace = ""
    if isinstance(error, ReconcileKitError):
        with suppress(BaseException):
            text = clip(str(error), 4000)
    if text:
        log("warning", event, error=inert(text))
    else:
        with suppress(BaseException):
            trace = "".join(traceback.format_exception(error))[-8000:]
        log("error", event, error=type(error).__name__, traceback=inert(trace))
    return AssessedError(assess_error(error, text), retry_after(error), is_timed=is_timed(error))


def retry_after(error: BaseException | None) -> float:
    """The seconds that an error asks us to wait, or 0 if it names no usable number."""
    with suppress(BaseException):
        seconds = float(getattr(error, "retry_after", 0))
        if 0 < seconds < math.inf:
            return seconds
    return 0


def is_timed(error: BaseException | None) -> bool:
    """Whether its `retry_after` says when to come back. That of other errors only says when not to."""
    return (
        error.is_timed
        if isinstance(error, AssessedError)
        else isinstance(error, RunawayError | TryLaterError)
    )
