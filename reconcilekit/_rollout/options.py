"""How fast a release may reach a Controller's owners."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.selectors import Selector

_SHARE = re.compile(r"[0-9]{1,3}(\.[0-9]{1,6})?%")


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Rollout:
    """Paces the changes that restart or remove pods although the owner did not ask for them, such as a new release.

    Give it to a Controller as `rollout=`. An owner takes a slot before its first write, and keeps it until it is
    ready again. So a release that breaks its first owners stops there. An edit of an owner never waits.

    at_once: the number of slots. A count, or a share of the Controller's owners, rounded down and at least 1.
    first: a label selector. The owners that it picks go first, and the rest wait until those are ready.
    soak: the seconds for which an owner must stay ready before its slot is free.
    when: a function of the owner that says whether it may start now. It is asked again each minute. Raising means no.
    """

    at_once: int | str = "10%"
    first: str | Mapping[str, str] | None = None
    soak: float = 0
    when: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not _is_count_or_share(self.at_once):
            raise InputError('at_once: must be a count of at least 1, or a share from above "0%" to "100%"')
        try:
            if not isinstance(self.first, str | Mapping | None):
                raise InputError(f"expected a label selector, not {type(self.first).__name__}")
            Selector(self.first)
        except InputError as error:
            raise InputError(f"first: {error}") from None
        is_number = isinstance(self.soak, int | float) and not isinstance(self.soak, bool)
        if not (is_number and 0 <= self.soak < math.inf):
            raise InputError("soak: must be a number of seconds, 0 or more")
        if not (self.when is None or callable(self.when)):
            raise InputError("when: must be a function of the owner")


def slots(rollout: Rollout, owners: int) -> int:
    if isinstance(rollout.at_once, int):
        return rollout.at_once
    return max(Fraction(rollout.at_once[:-1]) * owners // 100, 1)


def _is_count_or_share(at_once: object) -> bool:
    if isinstance(at_once, str):
        return bool(_SHARE.fullmatch(at_once)) and 0 < Fraction(at_once[:-1]) <= 100
    return isinstance(at_once, int) and not isinstance(at_once, bool) and at_once >= 1
