"""Owners live whole lives, and nobody's data is lost.

A failure prints its steps, unshrunk. To replay them, call them from a function that you pass to `play`. A seed
repeats the steps, but not the timing of races. `make soak` also repeats each fixed run with its rule taken out of
the library, and expects it to fail.
"""

import dataclasses

import pytest

from reconcilekit._controller.cleanup import childrens_request
from reconcilekit._sets.marks import Scope
from tests.life_machine import EVERYTHING, OUTSIDE, Lives
from tests.mishaps import BEHIND_ON_OWNERS, DOWN, UP, Lost, Moment, Stuck, play, search, take_out


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


@pytest.mark.timeout(3600)
def test_whole_lives_lose_nothing_and_leak_nothing(plane, pytestconfig):
    search(Lives, plane, pytestconfig)


# Short runs of the same machine, each of which depends on a rule. A random run may take minutes to reach one.


def drop_everything_while_waiting(lives):
    lives.create(EVERYTHING, False, UP)
    lives.name_a_missing_source({"settings", "extra"}, UP)
    lives.supply_source(UP)


def drop_a_password_that_has_no_claim(lives):
    lives.create({"settings", "password"}, False, UP)
    lives.edit({"settings"}, UP)


def delete_with_a_backup(lives):
    lives.begin(EVERYTHING, False, UP, finalizes=True)
    lives.delete("Background", DOWN)
    lives.help_finalize(-1, UP)  # it has returned, and its Pod is not ready


def orphan_and_create_a_namesake(lives):
    lives.create(EVERYTHING, False, UP)
    lives.delete("Orphan", UP)
    lives.create({"settings", "role"}, False, UP)


def orphan_unheard(lives):
    lives.create(EVERYTHING - OUTSIDE, True, UP)
    lives.delete("Orphan", BEHIND_ON_OWNERS)


def delete_under_a_foreign_finalizer(lives):
    lives.create(EVERYTHING, True, UP)
    lives.delete("Background", UP)


def orphan_while_the_operator_is_down(lives):
    lives.create(EVERYTHING, False, UP)
    lives.delete("Orphan", DOWN)


def lose_the_record_and_delete(lives):
    lives.create(EVERYTHING, False, Moment("killed after", 4))
    lives.edit(EVERYTHING, UP)
    lives.lose_record(DOWN)
    lives.delete("Foreground", DOWN)


def want_a_child_back_unheard(lives):
    lives.create(EVERYTHING, False, UP)
    lives.name_a_missing_source({"settings"}, UP)
    with lives.step("edit", BEHIND_ON_OWNERS):
        lives.state(EVERYTHING)
        lives.other.create(lives.missing)  # the old spec, which drops children, no longer waits


def claim_blindly(gate, object_set, resource, live, write, *, dry_run):
    return write()


def prune_regardless(client, settings, owner, wait, **_flags):
    return childrens_request(client, dataclasses.replace(settings, allow_empty=True), owner, None)


# Each rule: the code that states it, a stand-in without it, the run that depends on it, and how that then fails.
RULES = {
    "what is kept stays": (
        "_reconciler.rules.Rules.keeps",
        lambda *_: False,
        drop_everything_while_waiting,
        Lost,
    ),
    "an owner is its UID": (
        "_reconciler.rules.Rules.is_inherited",
        lambda *_: False,
        orphan_and_create_a_namesake,
        Lost,
    ),
    "a removed reference stays removed": (
        "_reconciler.gate.Gate.claiming",
        claim_blindly,
        orphan_unheard,
        Lost,
    ),
    "others finish first": (
        "_controller.cleanup.foreign_finalizers",
        lambda _: [],
        delete_under_a_foreign_finalizer,
        Lost,
    ),
    "a generated value is made once": (
        "_reconciler.rules.Rules.goes_with_owner",
        lambda *_: False,
        drop_a_password_that_has_no_claim,
        Lost,
    ),
    "an orphaning outlasts the process": (
        "_reconciler.rules.Rules.shows_orphaning",
        lambda *_: False,
        orphan_while_the_operator_is_down,
        Lost,
    ),
    "a cleanup outlives the record": (
        "_sets.marks.Scope.parse",
        lambda *_: Scope(),
        lose_the_record_and_delete,
        Stuck,
    ),
    "nothing is deleted while waiting": (
        "_controller.visit.childrens_request",
        prune_regardless,
        drop_everything_while_waiting,
        Lost,
    ),
    "nothing is deleted for an outdated spec": (
        "_controller.visit._confirmed",
        lambda plan, *_: plan,
        want_a_child_back_unheard,
        Lost,
    ),
    "what was read wakes its owner": (
        "_controller.reads.Reads._notify",
        lambda *_: None,
        drop_everything_while_waiting,
        Stuck,
    ),
    "finalize comes first": (
        "_controller.cleanup.Cleanup._finalize",
        lambda *_: None,
        delete_with_a_backup,
        Lost,
    ),
    "what finalize made goes too": (
        "_controller.cleanup.Cleanup._delete_finalizes_objects",
        lambda *_: None,
        delete_with_a_backup,
        Stuck,
    ),
}


@pytest.mark.parametrize("run", dict.fromkeys(run for _, _, run, _ in RULES.values()))
def test_a_life_that_depends_on_a_rule(plane, run):
    play(Lives, plane, run)


@pytest.mark.skipif("not config.getoption('--soak-mutants')", reason="`make soak` runs it")
@pytest.mark.parametrize("taken_out", RULES)
def test_the_machine_fails_without_a_rule(plane, monkeypatch, taken_out):
    target, stand_in, run, failure = RULES[taken_out]
    calls = take_out(monkeypatch, target, stand_in)
    with pytest.raises(failure, match=r"was deleted|delete (role|remote|the backup)") as caught:
        play(Lives, plane, run)
    assert calls
    print(f"without the rule that {taken_out}: {caught.value}")
