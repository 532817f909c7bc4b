"""The loop, when an owner is deleted or orphaned, and when a child is denied."""

import base64
import json
import threading

import pytest

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy, Webhook
from tests.lives import (
    annotate,
    lift_finalizer,
    make_ready,
    orphan,
    record,
    references,
    set_finalizers,
    uid,
)
from tests.shops import await_reason, conditions, events, install_kind
from tests.support import config_map, deployment, eventually, manifest, secret, unique

RELEASE = "reconcilekit/release"


@pytest.fixture
def new_role(other):
    made = []

    def make():
        made.append(manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("deletion")))
        return made[-1]

    yield make
    for role in made:
        other.send("DELETE", other.path(role))


def await_message(other, owner, words):
    def message():
        said = conditions(other.get(owner)).get("Ready", {}).get("message", "")
        return words in said and said

    return eventually(message, 15)


def await_gone(other, obj):
    eventually(lambda: other.get(obj) is None, 15)


def finalizers(other, owner):
    return other.get(owner)["metadata"].get("finalizers", [])


def test_an_orphaning_during_a_visit_puts_no_reference_back(start, new_reconciler, new_owner, other, plane):
    login, entered, orphaned = rk.generated_secret("login"), threading.Event(), threading.Event()

    def children(owner):
        if owner["spec"]["colour"] == "red":
            entered.set()
            orphaned.wait(30)
        return [login, config_map(colour=owner["spec"]["colour"])]

    with FaultyProxy(plane) as proxy:
        controller, owner = start(children, new_reconciler(using=proxy.credentials, cache=False)), new_owner()
        await_reason(other, owner)
        other.patch(owner, {"spec": {"colour": "red"}})
        assert entered.wait(30)
        proxy.silence_watches()  # or the visit would hear of the orphaning, and end early
        orphan(other, owner, finish=False)
        orphaned.set()
        # The visit ends with its status write.
        eventually(lambda: other.get(owner)["status"]["observedGeneration"] > 1, 15)
        controller.stop()
    assert [references(other, each) for each in (login, config_map(), record(other))] == [[], [], []]


@pytest.mark.parametrize(("prune", "restarts"), [(True, False), (False, False), (True, True)])
def test_a_child_that_is_collected_during_a_visit_is_not_made_again(
    start, new_reconciler, new_owner, other, plane, prune, restarts
):
    entered, collected = threading.Event(), threading.Event()

    def children(owner):
        if owner["spec"]["colour"] == "red":
            entered.set()
            collected.wait(30)
        return [config_map()]

    def reads_of_owner():
        return [each for each in proxy.requests if each.method == "GET" and each.uri.endswith("shops/shop")]

    with FaultyProxy(plane) as proxy:
        reconciler = new_reconciler(using=proxy.credentials, cache=False)
        controller, owner = start(children, reconciler, prune=prune), new_owner()
        await_reason(other, owner)
        if restarts:
            controller.stop()
        other.patch(owner, {"spec": {"colour": "red"}})
        if restarts:
            controller = start(children, new_reconciler(using=proxy.credentials, cache=False))
        assert entered.wait(30)
        eventually(lambda: sum(each.is_watch for each in proxy.requests) > restarts)
        proxy.silence_watches()  # so the loop hears of neither deletion
        other.delete(owner), other.delete(config_map())
        before = len(reads_of_owner())
        collected.set()
        eventually(lambda: len(reads_of_owner()) > before)
        controller.stop()
    assert other.get(config_map()) is None


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"metadata": {"annotations": {"reconcilekit/paused": "true"}}}, "Paused"),
        ({"spec": {"colour": "none"}}, "Ready"),
    ],
)
def test_a_child_that_is_paused_or_dropped_and_then_deleted_during_a_visit_is_not_made_again(
    start, new_reconciler, new_owner, other, plane, edit, reason
):
    login, was_edited = rk.generated_secret("login"), threading.Event()

    def children(owner):
        return [config_map(), *[login] * (owner["spec"]["colour"] != "none")]

    def edit_before_the_read(request):
        if request.method == "GET" and "/secrets/login" in request.uri and not was_edited.is_set():
            other.patch(owner, edit), other.delete(secret("login"))
            was_edited.set()

    with FaultyProxy(plane) as proxy:
        controller, owner = start(children, new_reconciler(using=proxy.credentials, cache=False)), new_owner()
        await_reason(other, owner)
        proxy.fault = edit_before_the_read
        controller.enqueue("shop", other.namespace)
        assert was_edited.wait(30)
        await_reason(other, owner, reason)
        controller.stop()
    assert other.get(secret("login")) is None


def test_a_deleted_child_comes_back_though_its_owner_changes_during_every_visit(start, new_owner, other):
    def children(owner):
        annotate(other, owner, "example.com/heartbeat", unique("beat"))
        return [config_map()]

    start(children)
    new_owner()
    first = eventually(lambda: uid(other, config_map()))
    other.delete(config_map())
    eventually(lambda: uid(other, config_map()) not in (None, first))


@pytest.mark.parametrize("orphaned", [True, False])
@pytest.mark.parametrize("has_local_child", [True, False])
def test_an_orphaning_while_the_operator_is_down_is_told_from_a_deletion(
    start, new_reconciler, new_owner, new_role, other, has_local_child, orphaned
):
    desired = [new_role(), *[secret()] * has_local_child]
    controller, owner = start(lambda _: desired), new_owner()
    await_reason(other, owner)
    controller.stop()
    assert references(other, record(other)) == [owner["metadata"]["uid"]]
    orphan(other, owner) if orphaned else other.delete(owner)
    start(lambda _: desired, new_reconciler())
    await_gone(other, owner)
    assert [bool(uid(other, each)) for each in desired] == [orphaned] * len(desired)


def test_a_record_that_never_had_a_reference_shows_no_orphaning(
    start, new_reconciler, new_owner, new_role, other
):
    role, owner = new_role(), new_owner()
    controller = start(lambda _: [role])
    await_reason(other, owner)
    controller.stop()
    as_first_released = {"ownerReferences": None, "annotations": {"reconcilekit/owner-uid": None}}
    other.patch(record(other), {"metadata": as_first_released})
    other.delete(owner)
    start(lambda _: [role], new_reconciler())
    await_gone(other, owner)
    assert other.get(role) is None


def test_a_lost_record_leaks_nothing_even_if_the_function_has_changed(
    start, new_reconciler, new_owner, new_role, other
):
    far = secret()
    far["metadata"]["namespace"] = other.new_namespace()
    desired = [new_role(), far]
    controller, owner = start(lambda _: desired), new_owner()
    await_reason(other, owner)
    controller.stop()
    other.delete(record(other))
    other.delete(owner)
    start(lambda _: [config_map()], new_reconciler())
    await_gone(other, owner)
    assert not any(map(other.get, desired))


def test_children_stay_until_a_foreign_finalizer_has_finished(start, new_owner, new_role, other):
    desired, owner = [secret(), new_role()], new_owner()
    set_finalizers(other, owner, "example.com/export")
    start(lambda _: desired)
    await_reason(other, owner)
    other.delete(owner)
    await_message(other, owner, "example.com/export")
    assert all(uid(other, each) for each in desired)
    lift_finalizer(other, owner, "example.com/export")
    await_gone(other, owner)
    assert not any(map(other.get, desired))


def test_two_managers_do_not_wait_for_each_other(start, new_reconciler, new_owner, new_role, other):
    roles, owner = [new_role(), new_role()], new_owner()
    start(lambda _: roles[:1], new_reconciler("first"))
    start(lambda _: roles[1:], new_reconciler("second"), status=False)
    eventually(lambda: all(map(other.get, roles)), 15)
    assert len(finalizers(other, owner)) == 2
    other.delete(owner)
    await_gone(other, owner)
    assert not any(map(other.get, roles))


def test_a_stuck_owner_says_why_and_can_be_released(start, new_owner, new_role, other):
    role, stuck, owner = new_role(), rk.with_policy(secret("stuck"), stage=1), new_owner()
    start(lambda _: [role, stuck])
    await_reason(other, owner)
    set_finalizers(other, stuck, "example.com/never")
    other.delete(owner)
    assert RELEASE in await_message(other, owner, "example.com/never")
    annotate(other, owner, RELEASE, "true")
    await_gone(other, owner)
    (event,) = [event for event in events(other, owner) if event["reason"] == "Released"]
    assert event["type"] == "Warning"
    assert "stuck" in event["message"]
    assert role["metadata"]["name"] in event["message"]
    assert uid(other, role)


def test_a_renamed_manager_takes_over_and_its_owners_can_be_deleted(
    start, new_reconciler, new_owner, new_role, other
):
    login = rk.generated_secret("login")
    desired, owner = [new_role(), login], new_owner()
    old = start(lambda _: desired, new_reconciler("before"))
    await_reason(other, owner)
    old.stop()
    (retired,), password = finalizers(other, owner), other.get(login)["data"]

    start(lambda _: desired, new_reconciler("after"), adopt=True)
    eventually(lambda: all("after" in str(other.get(each)["metadata"]["labels"]) for each in desired), 15)
    annotate(other, owner, RELEASE, "before")
    eventually(lambda: retired not in finalizers(other, owner), 15)
    assert len(finalizers(other, owner)) == 1
    assert other.get(login)["data"] == password
    other.delete(owner)
    await_gone(other, owner)
    assert not any(map(other.get, desired))


def test_the_loop_keeps_a_workload_until_its_replacement_is_ready(start, new_owner, other):
    start(lambda owner: [deployment(owner["spec"]["colour"])])
    owner = new_owner()
    eventually(lambda: other.get(deployment("blue")))
    other.patch(owner, {"spec": {"colour": "green"}})
    assert "blue" in await_message(other, owner, "green")
    assert uid(other, deployment("blue"))
    make_ready(other, deployment("green"))
    await_gone(other, deployment("blue"))


@pytest.mark.parametrize("case", ["custom resource", "generated", "long", "cut", "warning"])
def test_a_quoted_secret_shows_nowhere(plane, start, direct, new_owner, other, logs, case):
    value, quoted = "".join(f"s3cr3t{n:04}" for n in range(300 if case == "long" else 4)), []
    if case == "generated":
        child = rk.generated_secret("login", "key")
    elif case in ("long", "cut"):
        child = secret(key=value)
    else:
        child = manifest(*install_kind(other, "atomic"), "vault", spec={"stringData": {"key": value}})

    def validate(review):
        is_secret = review.object["kind"] == "Secret"
        text = base64.b64decode(review.object["data"]["key"]).decode() if is_secret else value
        quoted.append(text[:12])
        words = f"guessable: {text[:25] if case == 'cut' else text}"
        return review.allow(warnings=[words]) if case == "warning" else review.deny(words)

    owner, shown = new_owner(), []
    with Webhook(plane, other.namespace, ["secrets", "atomicshops"], validate=validate):
        if case != "warning":
            with pytest.raises(rk.ApplyError, match="guessable") as raised:
                direct.reconcile([child], name="set")
            shown += [str(raised.value), repr(raised.value.__cause__)]
        controller = start(lambda _: [child])
        if case == "warning":
            eventually(lambda: other.get(child) and conditions(other.get(owner)), 15)
        else:
            await_message(other, owner, "guessable")
            eventually(lambda: events(other, owner), 15)
        controller.stop()
    assert "guessable" in str(logs)
    everything = json.dumps([shown, other.get(owner), events(other, owner), str(logs)])
    assert quoted
    assert [text for text in quoted if text in everything] == []
