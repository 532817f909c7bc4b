"""Calling the user's functions, which may raise anything, return anything, or never return."""

import inspect
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reconcilekit._api.client import requeueing
from reconcilekit._controller.conditions import (
    AssessedError,
    Assessment,
    Condition,
    assess_error,
    checked_conditions,
)
from reconcilekit._controller.context import Context, Wait, give_spec
from reconcilekit._controller.options import Settings, StatusFunction, required_parameters
from reconcilekit._controller.owner import as_stated
from reconcilekit._models.model import model_of
from reconcilekit._objects.errors import InputError, ReconcileKitError, RunawayError
from reconcilekit._objects.hiding import scrub
from reconcilekit._objects.paths import Children, Obj
from reconcilekit._objects.plain import clone, to_plain
from reconcilekit._objects.reading import Tally, as_list, with_returned
from reconcilekit._objects.selectors import Selector
from reconcilekit._objects.text import clip, inert
from reconcilekit._plan.effect import Effect
from reconcilekit._plan.plan import Result
from reconcilekit._telemetry import log
from reconcilekit._waiting import cancellation, pause


class TryLaterError(ReconcileKitError):
    """The function asks to be called again after `retry_after` seconds."""

    retry_after: float | None = None


class Functions:
    """An operator's functions, how to call them, and for which owners."""

    def __init__(self, children: Children, settings: Settings, selector: Selector | None = None) -> None:
        self.children, self.settings, self.selector = children, settings, selector or Selector()
        given = filter(None, (children, settings.finalize))
        self.take_context = [function for function in given if required_parameters(function) == 2]
        self.model = None if settings.spec is None else model_of(settings.spec)

    def picks(self, owner: Obj) -> bool:
        return self.selector.matches(owner["metadata"].get("labels") or {})

    def call(self, function: Children, owner: Obj, context: Context) -> tuple[list[Any], Wait | None]:
        """What the function returned, or what it had yielded when it raised Wait."""
        objects: list[Any] = []
        give_spec(context, owner, self.model)
        stated = clone(as_stated(owner))
        arguments = (stated, context) if function in self.take_context else (stated,)
        try:
            returned = self.bridged(function, *arguments)
            if returned is None and function is not self.children:
                return [], None
            if returned is None or inspect.iscoroutine(returned):
                if returned is not None:
                    returned.close()  # or Python warns that it was never awaited
                found = "None" if returned is None else "a coroutine: use reconcilekit.aio.Controller"
                raise InputError(f"the function must return the desired children, and returned {found}")
            if not isinstance(returned, Iterator):
                return as_list(returned), None
            for obj in map(Tally().take, with_returned(returned)):  # a generator's code runs here
                objects.append(obj)
        except Wait as wait:
            return objects, _detached(wait)
        return objects, None

    def bridged(self, function: Callable[..., Any], *arguments: Any) -> Any:
        bridge = self.settings.bridge
        return bridge(function, *arguments) if bridge else function(*arguments)


class Caller:
    """Calls the functions for one owner. Whatever they raise comes out as an AssessedError."""

    __slots__ = ("_functions", "_interrupted", "_took", "since")

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self.since: float | None = None  # when the call that is running began, for the loop's watchdog
        self._took = 0.0
        self._interrupted: threading.Event | None = None

    def objects(self, function: Children, owner: Obj, context: Context) -> tuple[list[Any], Wait | None]:
        with self._calling():
            return self._functions.call(function, owner, context)

    def status(self, function: StatusFunction, owner: Obj, result: Result) -> tuple[list[Condition], Obj]:
        with self._calling():
            returned = self._functions.bridged(function, clone(as_stated(owner)), result)
            return checked_status(returned, "what the status function returned")

    def effect(self, effect: Effect) -> Wait | None:
        """The Wait, if it raised one."""
        with self._calling():
            try:
                _refuse_coroutine("run", self._functions.bridged(effect.run))
            except Wait as wait:
                return _detached(wait)
        return None

    def window(self, when: Callable[[Any], Any], owner: Obj) -> bool:
        with self._calling():
            return bool(_refuse_coroutine("when", self._functions.bridged(when, clone(as_stated(owner)))))

    def interrupt(self) -> None:
        """End an async function, and a sync one's next request. Python cannot end a thread."""
        if (interrupted := self._interrupted) is not None:
            interrupted.set()

    def overrun(self) -> AssessedError | None:
        """The failure, if the call that is running or the last one has taken longer than `timeout`."""
        since, timeout = self.since, self._functions.settings.timeout
        if timeout is None or (self._took if since is None else time.monotonic() - since) <= timeout:
            return None
        message = f"the operator's function did not return within its timeout of {timeout:g} s"
        return AssessedError(Assessment("Timeout", message, is_trouble=True))

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self._interrupted = threading.Event()
        pause()  # an interrupt may have come just before
        # The function's own calls of a Reconciler retry and wait as they do anywhere else.
        tokens = requeueing.set(False), cancellation.set(self._interrupted)
        self.since = began = time.monotonic()
        raised = None
        try:
            yield
        except BaseException as error:  # a sys.exit() too
            raised = error
        self._took, self.since, self._interrupted = time.monotonic() - began, None, None
        requeueing.reset(tokens[0])
        cancellation.reset(tokens[1])
        if (overrun := self.overrun()) is not None:
            log("warning", "reconcile.failed", error=str(overrun))
            raise overrun
        if raised is not None:
            raise contained("reconcile.failed", raised) from None


def _detached(wait: Wait) -> Wait:
    """Without the traceback, which holds the function's variables."""
    return Wait(wait.message, wait.after, reason=wait.reason)


def _refuse_coroutine(name: str, returned: Any) -> Any:
    if inspect.iscoroutine(returned):
        returned.close()
        raise InputError(f"{name}: an async function needs reconcilekit.aio.Controller")
    return returned


def checked_status(given: Any, what: str) -> tuple[list[Condition], Obj]:
    try:
        if not isinstance(given, Iterable) or isinstance(given, str):
            raise InputError(f"expected a map, not {type(given).__name__}")
        fields = dict(given if isinstance(given, Mapping) else as_list(given))
        return checked_conditions(fields.pop("conditions", ())), to_plain(fields)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what}: {error if isinstance(error, InputError) else 'expected a map'}") from None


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
            text = clip(scrub(str(error)[:8000]), 4000)
    if text:
        log("warning", event, error=inert(text))
    else:
        with suppress(BaseException):
            trace = scrub("".join(traceback.format_exception(error))[-16000:])[-8000:]
        log("error", event, error=type(error).__name__, traceback=inert(trace))
    stand_in = AssessedError(assess_error(error, text), retry_after(error), is_timed=is_timed(error))
    stand_in.original = error
    return stand_in


def described(error: BaseException) -> str:
    """For the operator's author, who unlike the readers of a status may see any error's text."""
    error = getattr(error, "original", None) or error
    if isinstance(error, ReconcileKitError | AssessedError):
        return scrub(str(error))
    frames = [
        f" (at {Path(each.filename).name}:{each.lineno})"
        for each in traceback.extract_tb(error.__traceback__)
    ]
    return scrub("".join(traceback.format_exception_only(error)).strip()[:8000]) + "".join(frames[-1:])


def retry_after(error: BaseException | None) -> float:
    """The seconds that an error asks us to wait, or 0 if it names no usable number."""
    with suppress(BaseException):
        seconds = float(getattr(error, "retry_after", 0))
        if 0 < seconds < math.inf:
            return seconds
    return 0


def is_timed(error: BaseException | None) -> bool:
    """Whether its `retry_after` says when to come back. That of other errors only says when not to."""
    if isinstance(error, AssessedError):
        return error.is_timed
    return isinstance(error, RunawayError | TryLaterError)
