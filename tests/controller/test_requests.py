"""What an owner costs the server, and that a create without a look harms nothing."""

from collections import Counter

import pytest

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy
from tests.lives import record
from tests.shops import await_reason, conditions, events
from tests.support import config_map, eventually, manifest, secret


def children(owner):
    name = owner["metadata"]["name"]
    yield config_map(name, colour=owner["spec"]["colour"])
    yield from (manifest("v1", "ServiceAccount", f"{name}-{number}") for number in range(3))


def test_a_create_takes_seven_requests_and_a_change_or_a_mending_four(start, new_owner, other, audit):
    def cost(act, event_count):
        audit.reset()
        owner = act()
        eventually(lambda: len(events(other, owner)) == event_count)
        return Counter((request.verb, request.resource, request.subresource) for request in audit.requests)

    def drift():
        other.patch(config_map("shop"), {"data": {"colour": "green"}})
        return owner

    start(children)
    cost(lambda: new_owner("first"), 1)  # which starts the watches
    created = cost(new_owner, 1)
    assert created.total() == 7 and {verb for verb, *_ in created} == {"patch"}
    owner = other.get(manifest("operating.example.com/v1", "KeyedShop", "shop"))
    assert cost(lambda: other.patch(owner, {"spec": {"colour": "red"}}), 2).total() == 4
    assert cost(drift, 3).total() == 4


def test_a_strangers_object_is_found_by_the_create_and_left_alone(start, new_owner, other):
    stranger = other.create(config_map("shop", colour="theirs"))
    start(children)
    owner = await_reason(other, new_owner(), "NotOwned")
    assert "ConfigMap" in conditions(owner)["Ready"]["message"]
    assert other.get(stranger) == stranger
    assert other.get(manifest("v1", "ServiceAccount", "shop-2"))


@pytest.mark.parametrize("lost", ["child", "record"])
def test_what_lost_its_labels_while_we_were_down_is_found_again(
    start, new_reconciler, new_owner, other, lost
):
    controller, owner = start(lambda _: [secret()]), new_owner()
    await_reason(other, owner)
    controller.stop()
    unlabelled = {"metadata": {"labels": {"reconcilekit/manager": None}}}
    other.patch(record(other), unlabelled)
    before = other.patch(secret(), unlabelled) if lost == "child" else None
    start(lambda _: [secret()] if before else [config_map()], new_reconciler())
    if before:
        eventually(lambda: "reconcilekit/manager" in other.get(secret())["metadata"]["labels"])
        assert other.get(secret())["metadata"]["uid"] == before["metadata"]["uid"]
    else:
        eventually(lambda: other.get(secret()) is None and other.get(config_map()))


def test_a_status_that_someone_wrote_unseen_is_kept(start, new_reconciler, new_owner, other, plane):
    def meddling(owner):
        proxy.silence_watches()
        rk.StatusWriter(new_reconciler("other")).write(owner, [rk.Condition("Audited", True, "Yes")])
        return [config_map()]

    with FaultyProxy(plane) as proxy:
        controller = start(meddling, new_reconciler(using=proxy.credentials, cache=False))
        assert set(conditions(await_reason(other, new_owner()))) == {"Audited", "Ready", "Stalled"}
        controller.stop()
