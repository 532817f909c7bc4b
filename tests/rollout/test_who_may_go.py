"""The pure decision, driven through random fleets, failures, edits and restarts."""

import inspect
import random
from dataclasses import dataclass

import pytest

from reconcilekit._objects.identity import ObjectRef
from reconcilekit._rollout import fleet as module
from reconcilekit._rollout.fleet import Phase, Standing

SEEDS = range(300)


@dataclass
class Owner:
    """What is true of an owner, and how much of that the operator has found out since it started."""

    is_canary: bool
    was_ready: bool
    is_in_window: bool
    is_paused: bool = False
    has_begun: bool = False
    has_slot: bool = False
    is_through: bool = False
    steps_known: int = 0  # 1 once its record is read, and 2 once it is planned

    @property
    def is_due(self):
        return not (self.is_through or self.is_paused)

    def standing(self):
        if not self.steps_known:
            return Standing()
        if self.is_paused:
            return Standing(Phase.IDLE)
        if self.has_begun and not self.is_through:
            return Standing(Phase.UPDATING, self.has_slot, self.is_canary, self.was_ready)
        if self.steps_known == 1:
            return Standing(Phase.UNPLANNED, is_canary=self.is_canary)
        if self.is_through:
            return Standing(Phase.UP_TO_DATE, is_canary=self.is_canary)
        return Standing(Phase.HELD, False, self.is_canary, self.was_ready, self.is_in_window)


def decide(who_may_go, owners, slots):
    """Lets those begin who may, and checks each against what is true of the fleet."""
    fleet = {}
    for ref, owner in owners.items():
        fleet.setdefault(owner.standing(), []).append(ref)
    everyone, going = owners.values(), who_may_go(fleet, slots)
    for ref, takes_slot in going.items():
        owner = owners[ref]
        assert owner.is_due and not owner.has_begun and owner.is_in_window, "it may not start"
        assert takes_slot == owner.was_ready, "only a ready owner takes a slot"
        assert owner.is_canary or not any(e.is_canary and e.was_ready and e.is_due for e in everyone), "order"
        is_ahead = (
            e.has_slot or (e.was_ready and e.is_due and e.is_in_window and not e.has_begun) for e in everyone
        )
        assert owner.was_ready or not any(is_ahead), "an unready owner goes last"
        owner.has_begun, owner.has_slot = True, takes_slot
    assert sum(each.has_slot for each in everyone) <= slots, "budget"


def recover(owner):
    """One that was unready beforehand stays so, whatever the release."""
    if owner.has_begun and owner.was_ready and owner.steps_known == 2 and not owner.is_paused:
        owner.is_through, owner.has_slot = True, False


def live_through_a_release(who_may_go, seed):
    chance = random.Random(seed)
    slots, breaks, canaries = chance.randint(1, 4), chance.choice([0, 0.3, 1]), chance.choice([0, 0.2])
    owners = {
        ObjectRef("", "Shop", "", str(number)): Owner(
            chance.random() < canaries, chance.random() < 0.8, chance.random() < 0.8
        )
        for number in range(chance.randint(1, 16))
    }
    broken = {ref for ref in owners if chance.random() < breaks}
    for _ in range(200):
        ref, event = chance.choice(list(owners)), chance.random()
        owner = owners[ref]
        if event < 0.6:
            owner.steps_known = min(owner.steps_known + 1, 2)
        elif event < 0.9 and ref not in broken:
            recover(owner)
        elif 0.9 <= event < 0.92 and owner.steps_known:  # an edit
            owner.has_begun = True
        elif 0.92 <= event < 0.94 and owner.steps_known:
            owner.is_paused, owner.has_slot = not owner.is_paused, False
        elif 0.94 <= event < 0.98:
            owner.is_in_window = not owner.is_in_window
        elif 0.98 <= event < 0.985 and len(owners) > 1:
            del owners[ref]
        elif event >= 0.99:  # a restart
            for each in owners.values():
                each.steps_known = 0
        decide(who_may_go, owners, slots)

    for owner in owners.values():  # the corrected release, with every window open
        owner.steps_known, owner.is_in_window = 2, True
    for _ in range(len(owners) + 1):
        for owner in owners.values():
            recover(owner)
        decide(who_may_go, owners, slots)
    assert all(each.has_begun or each.is_paused for each in owners.values()), "it never finishes"


def test_the_budget_and_the_order_hold_and_a_healthy_fleet_finishes():
    for seed in SEEDS:
        live_through_a_release(module.who_may_go, seed)


@pytest.mark.parametrize(
    ("rule", "without", "fault"),
    [
        ("max(slots - taken, 0)", "slots", "budget"),
        ("if _any(fleet, _may_hold_a_slot_unseen):", "if False:", "budget|order"),
        ("(standing.is_canary or not are_canaries_due)", "True", "order"),
        ("Phase.HELD and standing.is_in_window", "Phase.HELD", "may not start"),
        ("is_next(each) and each.was_ready", "is_next(each)", "only a ready owner"),
        ("if taken or not", "if not", "goes last"),
        ("if taken or not is_all_planned(fleet):", "if taken:", "goes last"),
        ("standing.is_canary and standing.was_ready and", "standing.is_canary and", "never finishes"),
    ],
)
def test_it_fails_when_a_rule_is_taken_out(rule, without, fault):
    source, mutant = inspect.getsource(module), {}
    assert source.count(rule) == 1
    exec(source.replace(rule, without), mutant)
    mutant["Phase"] = Phase
    with pytest.raises(AssertionError, match=fault):
        for seed in SEEDS:
            live_through_a_release(mutant["who_may_go"], seed)
