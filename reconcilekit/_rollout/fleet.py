"""Who may take a release now: a pure function of what is known of the fleet."""

from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from reconcilekit._objects.identity import ObjectRef

_NAMED_AT_MOST = 5


class Phase(Enum):
    UNKNOWN = auto()  # its record has not been read, so it may hold a slot
    UNPLANNED = auto()  # it holds no slot, and the plan that shows what it has to roll is yet to come
    UNDECIDED = auto()  # its last visit ended before there was a whole plan
    UP_TO_DATE = auto()  # it has nothing to roll
    HELD = auto()
    INVITED = auto()  # its turn has come, and its next visit will start the update
    UPDATING = auto()  # it has begun, and is not ready yet
    IDLE = auto()  # paused, or being deleted


class Standing(NamedTuple):
    """All that the decision needs to know of one owner."""

    phase: Phase = Phase.UNKNOWN
    has_slot: bool = False
    is_canary: bool = False  # the selector `first` picks it
    was_ready: bool = True  # its workloads, before the first write
    is_in_window: bool = True  # what `when` said


# Owners are grouped by their standing, so that a decision costs no more in a large fleet than in a small one.
Fleet = Mapping[Standing, Collection[ObjectRef]]


def who_may_go(fleet: Fleet, slots: int) -> dict[ObjectRef, bool]:
    """The held owners that may start now, each with whether it takes a slot."""
    if _any(fleet, _may_hold_a_slot_unseen):
        return {}
    taken = sum(len(owners) for standing, owners in fleet.items() if standing.has_slot)
    are_canaries_due = _any(fleet, _is_due_canary)

    def is_next(standing: Standing) -> bool:
        return _is_held_in_window(standing) and (standing.is_canary or not are_canaries_due)

    if _any(fleet, _wants_a_slot):
        next_up = _owners(fleet, lambda each: is_next(each) and each.was_ready)
        return dict.fromkeys(islice(next_up, max(slots - taken, 0)), True)
    # An owner that was unready beforehand says nothing about the release, so it goes last, and takes no slot.
    if taken or not is_all_planned(fleet):
        return {}
    return dict.fromkeys(_owners(fleet, is_next), False)


def is_all_planned(fleet: Fleet) -> bool:
    return not _any(fleet, lambda each: each.phase in (Phase.UNKNOWN, Phase.UNPLANNED))


def why_held(standing: Standing, fleet: Fleet) -> str | None:
    """Whom or what a held owner waits for. None while that is not known."""
    if not standing.is_in_window:
        return "it waits for its window: the rollout's when() does not say yes"
    if not is_all_planned(fleet):
        return None
    if not standing.is_canary and _any(fleet, _is_due_canary):
        return f"it waits for the owners that go first: {_named(fleet, _is_due_canary)}"
    if standing.was_ready:
        return f"it waits for the owners that took the release to become ready: {_holders(fleet)}"
    ahead = _holders(fleet) or _named(fleet, _wants_a_slot)
    return f"it was not ready beforehand, so it goes after the ready owners, such as {ahead}"


def _holders(fleet: Fleet) -> str:
    return _named(fleet, lambda each: each.has_slot)


def awaited(fleet: Fleet) -> str:
    """The names of the owners that the rest wait for."""
    return _holders(fleet) or _named(
        fleet, lambda each: _is_due_canary(each) and each.phase is not Phase.HELD
    )


def _may_hold_a_slot_unseen(standing: Standing) -> bool:
    return standing.phase is Phase.UNKNOWN


def _is_held_in_window(standing: Standing) -> bool:
    return standing.phase is Phase.HELD and standing.is_in_window


def _wants_a_slot(standing: Standing) -> bool:
    return _is_held_in_window(standing) and standing.was_ready


def _is_due_canary(standing: Standing) -> bool:
    """One that is paused, or was unready beforehand, is not waited for. One outside its window is."""
    return standing.is_canary and standing.was_ready and standing.phase not in (Phase.UP_TO_DATE, Phase.IDLE)


def _owners(fleet: Fleet, picks: Callable[[Standing], bool]) -> Iterator[ObjectRef]:
    return (owner for standing, owners in fleet.items() if picks(standing) for owner in owners)


def _any(fleet: Fleet, picks: Callable[[Standing], bool]) -> bool:
    return any(owners and picks(standing) for standing, owners in fleet.items())


def _named(fleet: Fleet, picks: Callable[[Standing], bool]) -> str:
    owners = sorted(_owners(fleet, picks))
    more = f" and {len(owners) - _NAMED_AT_MOST} more" if len(owners) > _NAMED_AT_MOST else ""
    return ", ".join(map(str, owners[:_NAMED_AT_MOST])) + more
