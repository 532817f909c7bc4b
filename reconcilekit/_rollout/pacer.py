"""What a Controller knows of its fleet, and the invitations that follow from it. Any thread may call it."""

import threading
import time

from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.selectors import Selector
from reconcilekit._rollout.fleet import Phase, Standing, awaited, is_all_planned, who_may_go, why_held
from reconcilekit._rollout.options import Rollout, slots
from reconcilekit._telemetry import log, measure

HALT_AFTER = 300.0  # seconds for which the same owners hold the slots, while others wait
FIRST_UPDATE = 5.0  # likewise, until held owners are told again whom they wait for. It doubles each time
_GAUGED = {Phase.HELD: "held", Phase.INVITED: "held", Phase.UPDATING: "updating"}
_UNLISTED = ObjectRef("", "", "", "")  # stands for the owners that we have yet to hear of


class Pacer:
    def __init__(self, rollout: Rollout | None, kind: str) -> None:
        self.rollout, self._kind = rollout, kind
        self._first = Selector(rollout.first) if rollout and rollout.first else None
        self._lock = threading.RLock()
        self._standings: dict[ObjectRef, Standing] = {}
        self._fleet: dict[Standing, dict[ObjectRef, None]] = {Standing(): {_UNLISTED: None}}
        self._due: set[ObjectRef] = set()
        self._outdated: set[ObjectRef] = set()  # to be planned in a visit that has yet to begin
        self._told: dict[ObjectRef, str | None] = {}  # what each held owner last said that it waits for
        self._passed_over: set[ObjectRef] = set()  # their function hung when their turn came
        self._untold = False
        self._slots_moved_at, self._update_after, self._is_halted = time.monotonic(), FIRST_UPDATE, False
        self._has_news = False  # the slots have moved since the held owners were last told

    @property
    def is_calm(self) -> bool:
        """Whether every owner has been planned, and none is held or has a slot."""
        waiting = (Phase.UNKNOWN, Phase.UNPLANNED, Phase.HELD, Phase.INVITED)
        with self._lock:
            return not any(each.has_slot or each.phase in waiting for each in self._fleet)

    @property
    def is_all_planned(self) -> bool:
        with self._lock:
            return is_all_planned(self._fleet)

    def is_canary(self, owner: Obj) -> bool:
        return self._first is not None and self._first.matches(owner["metadata"].get("labels") or {})

    def standing(self, ref: ObjectRef) -> Standing:
        with self._lock:
            return self._standings.get(ref) or Standing()

    def begin_visit(self, ref: ObjectRef) -> Standing:
        with self._lock:
            self._outdated.discard(ref)
            return self.standing(ref)

    def add(self, ref: ObjectRef) -> None:
        if self.rollout is not None:
            with self._lock:
                self._move(ref, Standing())

    def update(self, ref: ObjectRef, standing: Standing | None) -> None:
        """None for an owner that has gone, or has left the selector."""
        with self._lock:
            if standing and standing.phase is Phase.UP_TO_DATE and ref in self._outdated:
                standing = standing._replace(phase=Phase.UNPLANNED)
            if (old := self._standings.get(ref)) and old != standing:
                self._move(ref, standing)
                if (
                    standing
                    and standing.phase is Phase.HELD
                    and old.phase in (Phase.UP_TO_DATE, Phase.UNDECIDED)
                ):
                    self._plan_those_ahead_of(standing)
                self._invite()

    def stop_waiting_for(self, ref: ObjectRef) -> None:
        """A hung function must not hold up the others. Its owner loses a turn only once, as it may just be slow."""
        with self._lock:
            standing = self.standing(ref)
            if standing.phase is Phase.INVITED and ref not in self._passed_over:
                self._passed_over.add(ref)
            elif standing.phase not in (Phase.UNPLANNED, Phase.HELD):
                return
            self.update(ref, standing._replace(phase=Phase.UNDECIDED, has_slot=False))

    def know_every_owner(self, *, is_known: bool) -> None:
        """No slot is given out before, since an owner that we have not heard of may hold one."""
        with self._lock:
            if is_known == (_UNLISTED in self._fleet.get(Standing(), ())):
                self._place(_UNLISTED, *((Standing(), None) if is_known else (None, Standing())))
                self._invite()

    def start(self, ref: ObjectRef) -> bool:
        """Whether the owner's turn has come. If so, it has begun."""
        with self._lock:
            standing = self.standing(ref)
            if standing.phase is Phase.INVITED:
                self._due.discard(ref)
                self._move(ref, standing._replace(phase=Phase.UPDATING))
            return standing.phase is Phase.INVITED

    def why_held(self, ref: ObjectRef) -> str | None:
        with self._lock:
            if self.standing(ref).phase is not Phase.HELD:
                return None
            why = self._told[ref] = why_held(self.standing(ref), self._fleet)
            self._untold |= why is None
            return why

    def note_halt(self) -> None:
        """An owner that the rest wait for has failed, or is taking long."""
        with self._lock:
            if self._told and not self._is_halted and (names := awaited(self._fleet)):
                self._is_halted = True
                log("warning", "rollout.halted", kind=self._kind, held=len(self._told), detail=names)

    def take_due(self) -> set[ObjectRef]:
        """The owners to visit: those whose turn has come, and held ones that now wait for something else."""
        with self._lock:
            if self._told:
                self._follow_held()
            due, self._due = self._due, set()
            return due

    def _follow_held(self) -> None:
        still = time.monotonic() - self._slots_moved_at
        if self._untold and is_all_planned(self._fleet):
            self._untold = False
            self._due.update(ref for ref, why in self._told.items() if why is None)
        if self._has_news and still > self._update_after:
            whys = {each: why_held(each, self._fleet) for each in self._fleet if each.phase is Phase.HELD}
            outdated = [ref for ref, why in self._told.items() if why != whys[self._standings[ref]]]
            self._due.update(outdated)
            self._has_news, self._update_after = False, self._update_after * (2 if outdated else 1)
        if self.rollout and still > HALT_AFTER + self.rollout.soak:
            self.note_halt()

    def _plan_those_ahead_of(self, held: Standing) -> None:
        """A change that needs no restart, as to a shared ConfigMap, may show first in an owner that must go later."""
        for standing in [each for each in self._fleet if each.phase is Phase.UP_TO_DATE]:
            if not held.was_ready or (standing.is_canary and not held.is_canary):
                for ref in list(self._fleet[standing]):
                    self._move(ref, standing._replace(phase=Phase.UNPLANNED))
                    self._outdated.add(ref)
                    self._due.add(ref)

    def _invite(self) -> None:
        if self.rollout is not None:
            for ref, takes_slot in who_may_go(self._fleet, slots(self.rollout, len(self._standings))).items():
                self._move(ref, self._standings[ref]._replace(phase=Phase.INVITED, has_slot=takes_slot))
                self._due.add(ref)

    def _move(self, ref: ObjectRef, new: Standing | None) -> None:
        old = self._standings.pop(ref, None)
        if new is None:
            self._outdated.discard(ref)
        else:
            self._standings[ref] = new
        self._place(ref, old, new)
        if new is None or new.phase is Phase.UPDATING:
            self._passed_over.discard(ref)
        if new is None or new.phase is not Phase.HELD:
            self._told.pop(ref, None)
        self._has_news = True
        if bool(old and old.has_slot) != bool(new and new.has_slot) or not self._told:
            self._slots_moved_at, self._is_halted = time.monotonic(), False
            self._update_after = self._update_after if self._told else FIRST_UPDATE
        for standing, step in ((old, -1), (new, +1)):
            if standing is not None and standing.phase in _GAUGED:
                self._count(_GAUGED[standing.phase], step)

    def _count(self, state: str, step: int) -> None:
        measure("rollout_owners", step, kind=self._kind, state=state)

    def _place(self, ref: ObjectRef, old: Standing | None, new: Standing | None) -> None:
        if old is not None:
            del self._fleet[old][ref]
            if not self._fleet[old]:
                del self._fleet[old]
        if new is not None:
            self._fleet.setdefault(new, {})[ref] = None


class Census(Pacer):
    """For a preview: every owner may go, so that its whole plan shows, and `turns` says in which order they would."""

    def __init__(self, rollout: Rollout | None, kind: str) -> None:
        super().__init__(rollout, kind)
        self._held: dict[ObjectRef, Standing] = {}

    def start(self, ref: ObjectRef) -> bool:
        with self._lock:
            self._held[ref] = self._standings[ref]
            self._move(ref, self._standings[ref]._replace(phase=Phase.UPDATING))
        return True

    def _count(self, state: str, step: int) -> None:
        """The gauge is of the running Controller's owners."""

    def turns(self) -> tuple[list[ObjectRef], list[ObjectRef]]:
        """Of the owners whose plans are paced, those that would go first, and those that would wait."""
        fleet: dict[Standing, list[ObjectRef]] = {}
        for ref, standing in sorted((self._standings | self._held).items()):
            is_unplanned = standing.phase in (Phase.UNKNOWN, Phase.UNPLANNED)
            fleet.setdefault(
                standing._replace(phase=Phase.UNDECIDED) if is_unplanned else standing, []
            ).append(ref)
        first = who_may_go(fleet, slots(self.rollout, len(self._standings))) if self.rollout else {}
        later = sorted(self._held.keys() - first.keys())
        holders = [ref for ref, each in self._standings.items() if each.has_slot and later]  # as in a halt
        return [*holders, *first], later
