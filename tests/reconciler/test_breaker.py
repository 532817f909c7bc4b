import contextlib
import itertools
import random
import time

import pytest
import structlog

import reconcilekit as rk
from tests.support import config_map, crd, deployment, eventually, manifest, unique


class VirtualTime:
    seconds = 0.0


@pytest.fixture
def clock(direct):
    """The breaker of `direct` runs on this."""
    clock = VirtualTime()
    direct._engine.breaker._now = lambda: clock.seconds
    return clock


@pytest.fixture
def owner(other):
    group = unique("g") + ".example.com"
    other.create(crd("Shop", group))
    return other.create(manifest(f"{group}/v1", "Shop", "shop", spec={"size": 1}))


def held(reconciler, desired, **where):
    """The breaker's error, if it held anything back."""
    try:
        reconciler.reconcile(desired, **where or {"name": "set"})
    except rk.ApplyError as error:
        [failure] = error.result.failures
        assert isinstance(failure.error, rk.RunawayError)
        return failure.error
    return None


def fight(direct, other):
    other.patch(config_map(), {"data": {"colour": "red"}}, manager="rival")
    return held(direct, [config_map()])


def test_a_rival_that_rewrites_a_field_150_times_in_ten_seconds_gets_few_writes(direct, other, audit, clock):
    direct.reconcile([config_map()], name="set")
    with structlog.testing.capture_logs() as logs:
        for _ in range(150):
            clock.seconds += 10 / 150
            error = fight(direct, other)

    assert len([request for request in audit.requests if request.verb == "patch"]) <= 15
    assert 'against rival. data.colour: "red" -> "blue"' in str(error)
    trip = next(entry for entry in logs if entry["event"] == "breaker.tripped")
    assert (trip["field"], trip["manager"]) == ("data.colour", "rival")


def test_it_tries_again_ever_more_slowly_and_recovers_by_itself(direct, other, clock):
    direct.reconcile([config_map()], name="set")
    waits = []
    while len(waits) < 9:
        if error := fight(direct, other):
            waits.append(error.retry_after)
            clock.seconds += error.retry_after
    assert waits == [5, 10, 20, 40, 80, 160, 320, 600, 600]

    assert held(direct, [config_map()]) is None
    assert other.get(config_map())["data"] == {"colour": "blue"}
    clock.seconds += 3600
    assert [fight(direct, other) for _ in range(5)] == [None] * 5


def test_it_holds_back_only_the_offender_and_only_its_old_intent(direct, other, clock):
    direct.reconcile([config_map()], name="set")
    eventually(lambda: fight(direct, other))
    assert held(direct, [config_map(), config_map("innocent")])
    assert other.get(config_map("innocent"))
    assert held(direct, [config_map(colour="green")]) is None


def test_someone_who_keeps_deleting_an_object_trips_it(direct, other, clock):
    errors = []
    while not any(errors):
        errors.append(held(direct, [config_map()]))
        with contextlib.suppress(AssertionError):
            other.delete(config_map())
        assert len(errors) < 15
    assert "someone keeps deleting it" in str(errors[-1])


def test_a_twin_process_with_another_intent_trips_it(direct, new_reconciler, clock):
    twin = new_reconciler(cache=False, breaker=False)
    for _ in range(12):
        twin.reconcile([config_map(colour="red")], name="set")
        error = held(direct, [config_map()])
    assert "another process named operator" in str(error)


@pytest.mark.parametrize("keeps_the_earlier", [False, True])
def test_a_child_with_a_new_random_name_on_every_pass_trips_it(direct, other, clock, keeps_the_earlier):
    children, errors, chance = [], [], random.Random(1)
    for _ in range(40):
        children = [*children[: 99 * keeps_the_earlier], config_map(f"child-{chance.getrandbits(32):08x}")]
        if error := held(direct, children):
            errors.append(error)
            children.pop()
    assert len(other.list("v1", "ConfigMap")) < 30
    assert "without settling" in str(errors[-1])


def test_a_revision_with_a_timestamp_in_it_trips_it_until_the_owner_changes(direct, other, owner, clock):
    def desired():
        return [rk.revision(config_map(at=str(time.time_ns())), history=50)]

    errors = [held(direct, desired(), owner=owner) for _ in range(20)]
    assert "for the same generation of the owner" in str(errors[-1])
    assert held(direct, desired(), owner=other.patch(owner, {"spec": {"size": 2}})) is None


def test_a_scale_up_to_1000_children_does_not_trip_it(reconciler, owner):
    for count in itertools.chain(range(1, 40), range(40, 1001, 64)):
        assert reconciler.reconcile([config_map(f"shard-{i}") for i in range(count)], owner=owner).changed
    assert count == 1000


def test_a_quick_run_of_real_changes_does_not_trip_it(reconciler, other, owner):
    for size in range(2, 40):
        owner = other.patch(owner, {"spec": {"size": size}})
        desired = [config_map(on=str(size % 2)), rk.revision(config_map("versioned", size=str(size)))]
        assert reconciler.reconcile(desired, owner=owner).warnings == ()


def test_a_desired_state_that_differs_on_every_pass_gets_a_warning(reconciler, owner):
    results = [reconciler.reconcile([config_map(same="x", at=str(i))], owner=owner) for i in range(4)]
    assert results[1].warnings == ()
    [warning] = results[-1].warnings
    assert "the desired data.at has differed on 3 passes" in warning


def test_a_change_that_waits_for_its_stage_gets_no_such_warning(reconciler, owner):
    reconciler.reconcile([config_map(a="1")], owner=owner)
    desired = [deployment(), rk.with_policy(config_map(a="2"), stage=1)]
    assert [reconciler.reconcile(desired, owner=owner).warnings for _ in range(4)] == [()] * 4
