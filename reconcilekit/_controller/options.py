"""The settings that every way of running the loop shares."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from reconcilekit._controller.status import PlanPlace, check_plan_place
from reconcilekit._objects.errors import InputError
from reconcilekit._plan.plan import Result

StatusFunction = Callable[[Any, Result], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]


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


def read_options(options: LoopOptions) -> Settings:
    known = [field.name for field in fields(Settings)]
    for name in options.keys() - known:
        raise InputError(f"{name}: no such option. There are {', '.join(known)}")
    settings = Settings(**options)
    check_plan_place(settings.plan)
    if not (isinstance(settings.workers, int) and settings.workers >= 1):
        raise InputError("workers: must be at least 1")
    if not (isinstance(settings.resync, int | float) and settings.resync > 0):
        raise InputError("resync: must be a positive number of seconds")
    if not (isinstance(settings.status, bool) or callable(settings.status)):
        raise InputError("status: must be True, False or a function of the owner and the Result")
    return settings
