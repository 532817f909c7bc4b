"""A database is scaled, recreated, grown and rolled by an operator that keeps being killed, and loses nothing.

As in test_lifecycle.py, `make soak` repeats each fixed run with a rule taken out of the library.
"""

import itertools
from dataclasses import replace

import pytest

from reconcilekit._controller.effects import Effects
from reconcilekit._reconciler.gate import Gate
from reconcilekit._reconciler.replacements import with_replacements
from reconcilekit._watch.claims import CLAIMS
from tests.database_machine import Databases, Disrupted, Repeated
from tests.mishaps import BEHIND_ON_PODS, DOWN, HITS, UP, Lost, Moment, Stuck, play, search, take_out


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@pytest.mark.timeout(3600)
def test_whole_lives_lose_no_claim_and_take_down_one_pod_at_a_time(plane, pytestconfig):
    search(Databases, plane, pytestconfig)


def stop_at_each_write(databases, wishes):
    for write in itertools.count(1):
        hits = databases.tally[HITS]
        databases.edit(wishes, Moment("killed after", write))
        databases.settle()
        if databases.tally[HITS] == hits:
            assert write > 2
            return


def grow(databases):
    databases.begin("grow", UP)
    databases.tune("replicas", UP)
    databases.edit({"size"}, Moment("killed after", 3))  # between two claims
    databases.edit({"size"}, Moment("killed after", 6))  # as the StatefulSet is deleted


def restore(databases):
    databases.begin("grow", UP)
    stop_at_each_write(databases, {"snapshot"})


def recreate_slowly(databases):
    databases.begin("recreate", UP)
    for what in ("replicas", "history", "restarted"):
        databases.tune(what, DOWN)
    databases.edit_against("a finalizer", {"order"}, UP)
    databases.clear_the_way(DOWN)


def roll(databases):
    databases.begin("grow", UP)
    databases.edit_against("bad health", {"image", "snapshot"}, UP)
    databases.clear_the_way(BEHIND_ON_PODS)
    databases.edit_against("a broken image", {"size"}, UP)


def leave_the_claims_behind(databases):
    databases.begin("grow", UP)
    for how in ("prune", "Background"):
        databases.take_down(how, UP)
        databases.serve(UP)


def delete_with_the_pods(gate, resource, live, propagation, dry_run, delete=Gate._delete):
    return delete(gate, resource, live, "Background", dry_run)


def delete_the_claim(api, action, manager, *, dry_run):
    api.delete(CLAIMS, action.ref, {}, dry_run=dry_run)


def record_at_once(effects, live, added, *, dry_run=False, store=Effects._store):
    store(effects, live, added)


def replace_regardless(plan):
    plan = with_replacements(plan)
    return replace(plan, replacements=tuple(replace(step, hold=None) for step in plan.replacements))


# Each rule: the code that states it, a stand-in without it, the run that depends on it, and how that then fails.
RULES = {
    "a recreate keeps what others set": (
        "_reconciler.remnants.Remnants.load",
        lambda *_: None,
        recreate_slowly,
        Lost,
        "others had set|claim",
    ),
    "a password outlasts a prune": (
        "_sets.members.generated_keys",
        lambda _: frozenset(),
        leave_the_claims_behind,
        Lost,
        "password",
    ),
    "a password outlasts its owner": (
        "_sets.lifetimes.leaves_claims",
        lambda _: False,
        leave_the_claims_behind,
        Lost,
        "password",
    ),
    "claims grow": ("_reconciler.decide.with_growth", lambda plan, _: plan, grow, Stuck, "grow the claims"),
    "a claim grows in place": ("_reconciler.volumes.grow", delete_the_claim, grow, Lost, "claim"),
    "growth leaves the pods running": (
        "_reconciler.gate.Gate._delete",
        delete_with_the_pods,
        grow,
        Disrupted,
        "taken down",
    ),
    "pods go one at a time": ("_reconciler.pods.Pods.is_whole", lambda _: True, roll, Disrupted, "not ready"),
    "a Wait holds a roll": (
        "_reconciler.engine.with_replacements",
        replace_regardless,
        roll,
        Disrupted,
        "waited",
    ),
    "a due effect holds a roll": (
        "_controller.visit.with_effect",
        lambda plan, _: plan,
        roll,
        Disrupted,
        "drained",
    ),
    "an effect is recorded after it ran": (
        "_controller.effects.Effects._store",
        record_at_once,
        restore,
        Stuck,
        "restore",
    ),
    "a recorded effect is done": (
        "_controller.effects.Effects._marks",
        lambda *_: {},
        restore,
        Repeated,
        "again",
    ),
}


@pytest.mark.parametrize("run", dict.fromkeys(rule[2] for rule in RULES.values()))
def test_a_life_that_depends_on_a_rule(plane, run):
    play(Databases, plane, run)


@pytest.mark.skipif("not config.getoption('--soak-mutants')", reason="`make soak` runs it")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("wish", ["size", "image"])
def test_a_stop_at_any_write_ends_the_same(plane, wish):
    def run(databases):
        databases.begin("grow", UP)
        stop_at_each_write(databases, {wish})

    play(Databases, plane, run)


@pytest.mark.skipif("not config.getoption('--soak-mutants')", reason="`make soak` runs it")
@pytest.mark.parametrize("taken_out", RULES)
def test_the_machine_fails_without_a_rule(plane, monkeypatch, taken_out):
    target, stand_in, run, failure, words = RULES[taken_out]
    calls = take_out(monkeypatch, target, stand_in)
    with pytest.raises(failure, match=words) as caught:
        play(Databases, plane, run)
    assert calls
    print(f"without the rule that {taken_out}: {caught.value}")
