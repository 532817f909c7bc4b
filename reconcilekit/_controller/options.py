"""The settings that every way of running the loop shares."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from reconcilekit._controller.context import checked_seconds
from reconcilekit._controller.status import PlanPlace, check_plan_place
from reconcilekit._models.model import model_of
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import Children
from reconcilekit._plan.plan import Result
from reconcilekit._rollout.options import Rollout

StatusFunction = Callable[[Any, Result], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]


Bridge = Callable[..., Any]  # given a function and its arguments, it returns what a sync function would


_PACED = Rollout()


class LoopOptions(TypedDict, total=False):
    prune: bool
    adopt: bool
    allow_empty: bool
    delete_protected: bool
    status: bool | StatusFunction
    plan: PlanPlace
    events: bool
    workers: int
    resync: float
    finalize: Children | None
    timeout: float | None
    spec: Any
    rollout: Rollout | None


@dataclass(frozen=True, slots=True)
class Settings:
    prune: bool = True
    adopt: bool = False
    allow_empty: bool = False
    delete_protected: bool = False
    status: bool | StatusFunction = True
    plan: PlanPlace = "status"
    events: bool = True
    workers: int = 4
    resync: float = 300
    finalize: Children | None = None
    timeout: float | None = None
    spec: Any = None
    rollout: Rollout | None = _PACED
    bridge: Bridge | None = None  # no option: it is how aio and kopf call functions that may be async


def read_options(options: LoopOptions) -> Settings:
    known = [field.name for field in fields(Settings) if field.name != "bridge"]
    for name in options.keys() - known:
        raise InputError(f"{name}: no such option. There are {', '.join(known)}")
    settings = Settings(**options)
    check_plan_place(settings.plan)
    if not (isinstance(settings.workers, int) and settings.workers >= 1):
        raise InputError("workers: must be at least 1")
    if not (isinstance(settings.resync, int | float) and settings.resync > 0):
        raise InputError("resync: must be a positive number of seconds")
    if settings.timeout is not None:
        checked_seconds("timeout", settings.timeout)
    if settings.spec is not None:
        model_of(settings.spec)
    if not isinstance(settings.rollout, Rollout | None):
        raise InputError(f"rollout: expected a Rollout or None, not {type(settings.rollout).__name__}")
    if settings.finalize is not None:
        check_function("finalize", settings.finalize)
    if not (isinstance(settings.status, bool) or callable(settings.status)):
        raise InputError("status: must be True, False or a function of the owner and the Result")
    return settings


def check_function(name: str, function: Any) -> None:
    if not callable(function) or required_parameters(function) > 2:
        raise InputError(f"{name}: must be a function of the owner, or of the owner and a Context")


def required_parameters(function: Callable[..., Any]) -> int:
    """The positional ones. A decorator may supply some itself, so we look behind only one that takes anything."""
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):
        return 1
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if not positional and hasattr(function, "__wrapped__"):
        return required_parameters(function.__wrapped__) - inspect.ismethod(function)
    return sum(each.default is each.empty for each in positional)
