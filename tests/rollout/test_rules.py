"""Who goes, and what a held owner still gets. No controller runs, so each test says when a workload is ready."""

import threading
import time

import pytest

import reconcilekit as rk
import reconcilekit.kopf
from reconcilekit._controller import pacing
from reconcilekit._rollout import pacer
from tests.kopf_thread import running_kopf
from tests.rollout.fleets import Fleet, annotate, name_of, set_ready
from tests.rollout.releases import BAD, FIXED, GOOD, container_of, release
from tests.shops import GROUP, await_reason, installed
from tests.support import config_map, crd, deployment, eventually, manifest, secret

CANARY = {"shop2": {"ring": "first"}}


def test_waiting_and_a_fleet_with_nothing_to_roll_cost_no_request(fleet_of, ship, audit, namespace):
    fleet, calls = fleet_of(), []

    def visit_each(controller):
        for name in sorted(fleet.names) * 2:  # a second call shows that the first visit has ended
            before = calls.count(name)
            eventually(lambda: controller.enqueue(name, namespace) and calls.count(name) > before)  # noqa: B023

    audit.reset()
    visit_each(ship(fleet, release(GOOD, on_call=calls.append)))
    assert audit.writes == []
    controller = ship(fleet, release(BAD, on_call=calls.append))
    fleet.await_halt(1)
    visit_each(controller)
    audit.reset()
    visit_each(controller)
    assert [each for each in audit.requests if each.verb != "watch"] == []


def test_a_slot_passes_on_when_its_owner_is_paused_deleted_or_deselected(other, ship):
    fleet = Fleet(other, 5)
    ship(fleet, release(GOOD))
    eventually(lambda: fleet.workloads().keys() == fleet.names)
    set_ready(fleet, *fleet.names)
    ship(fleet, release(BAD), selector="!away")
    gone = set()
    for leave in (
        lambda name: annotate(fleet, name, "paused", "true"),
        lambda name: other.patch(fleet.owner(name), {"metadata": {"labels": {"away": "yes"}}}),
        lambda name: other.delete(fleet.owner(name)),
    ):
        (holder,) = fleet.await_halt(len(gone) + 1) - gone
        gone.add(holder)
        leave(holder)
    fleet.await_halt(4)


def test_only_the_annotation_now_exempts_an_owner(fleet_of, ship):
    fleet = fleet_of()
    ship(fleet, release(BAD))
    first = fleet.await_halt(1)
    labelled, exempt = sorted(fleet.names - first)
    fleet.other.patch(
        fleet.owner(labelled), {"metadata": {"labels": {"team": "a"}, "annotations": {"b": "c"}}}
    )
    annotate(fleet, exempt, "rollout", "now")
    assert fleet.await_halt(2) == first | {exempt}
    assert fleet.notes() == ["begun", "slot"]


@pytest.mark.parametrize("status", [True, False])
def test_an_edit_while_no_operator_ran_is_known_only_by_our_observed_generation(fleet_of, ship, status):
    fleet = fleet_of()
    ship(fleet, None)
    fleet.other.patch(fleet.owner("shop1"), {"spec": {"colour": "green"}})
    ship(fleet, release(BAD), status=status, rollout=rk.Rollout(when=lambda owner: False))
    eventually(
        lambda: (
            len(fleet.other.list("v1", "Event", fieldSelector="reason=RolloutHeld")) == 3 or fleet.touched()
        )
    )
    assert fleet.touched() == ({"shop1"} if status else set())


def test_canaries_go_first_and_soak(fleet_of, ship):
    fleet = fleet_of(labels=CANARY)
    ship(fleet, release(FIXED), rollout=rk.Rollout(at_once=3, first="ring=first", soak=1))
    assert fleet.await_halt(1) == {"shop2"}
    assert all("go first" in why and "shop2" in why for why in fleet.held().values())
    began = time.monotonic()
    set_ready(fleet, "shop2")
    eventually(lambda: fleet.touched() != {"shop2"})
    assert time.monotonic() - began >= 1  # load can only make it longer
    eventually(lambda: fleet.touched() == fleet.names)


def test_a_canary_that_an_edit_gave_the_release_is_waited_for_across_a_restart(fleet_of, ship):
    fleet, rollout = fleet_of(labels=CANARY), rk.Rollout(first="ring=first")
    ship(fleet, None)
    fleet.other.patch(fleet.owner("shop2"), {"spec": {"colour": "green"}})
    for image in (BAD, FIXED):
        ship(fleet, release(image), rollout=rollout)
        eventually(lambda: container_of(fleet.workloads()["shop2"])["image"] == image)  # noqa: B023
        assert fleet.await_halt(1) == {"shop2"}
        assert fleet.notes() == ["first"]
    set_ready(fleet, "shop2")
    fleet.await_halt(2)


def test_a_canary_that_waits_before_its_change_is_waited_for(fleet_of, ship):
    def function(owner, ctx):
        if name_of(owner) == "shop2":
            raise rk.Wait("not yet")
        return release(BAD)(owner, ctx)

    fleet = fleet_of(labels=CANARY)
    ship(fleet, function, rollout=rk.Rollout(first="ring=first"))
    eventually(lambda: fleet.held().keys() == {"shop0", "shop1"} or fleet.touched())
    assert not fleet.touched()


@pytest.mark.parametrize("last", ["no canary", "unready"])
def test_the_order_holds_for_a_change_that_one_owner_meets_first(fleet_of, namespace, last):
    image = [GOOD]
    rollout = rk.Rollout(first="ring=first" if last == "no canary" else None)
    fleet = fleet_of(lambda owner, ctx: release(image[0])(owner, ctx), CANARY, rollout=rollout)
    if last == "unready":
        set_ready(fleet, "shop0", ready=False)
        await_reason(fleet.other, fleet.owner("shop0"), "Progressing")
    image[0] = BAD
    fleet.controller.enqueue("shop0", namespace)
    eventually(lambda: fleet.touched() and "shop0" in fleet.held().keys() | fleet.touched())
    assert "shop0" not in fleet.touched()


def test_an_unready_owner_goes_last_and_halts_nobody(fleet_of, ship):
    fleet = fleet_of(labels=CANARY)
    set_ready(fleet, "shop2", ready=False)
    ship(fleet, release(FIXED), rollout=rk.Rollout(first="ring=first"))
    for count in (1, 2):
        touched = fleet.await_halt(count)
        assert "shop2" not in touched
        set_ready(fleet, *touched)
    fleet.await_halt(3)
    assert fleet.notes() == ["begun"]


def test_a_window_is_asked_again_and_raising_means_no(fleet_of, ship, monkeypatch):
    monkeypatch.setattr(pacing, "WINDOW_SECONDS", 0.1)
    fleet, is_open = fleet_of(labels=CANARY), {"shop0": True, "shop1": True}
    set_ready(fleet, "shop0", "shop1", ready=False)
    ship(
        fleet,
        release(FIXED),
        rollout=rk.Rollout(first="ring=first", when=lambda owner: is_open[name_of(owner)]),
    )
    assert fleet.await_halt(0) == set()
    assert "window" in fleet.held()["shop2"]
    is_open["shop2"] = True
    assert fleet.await_halt(1) == {"shop2"}


def test_a_held_owner_keeps_its_old_release_whole_and_gets_back_what_it_loses(fleet_of, ship, other):
    ran = []

    def old(owner):
        name = name_of(owner)
        return [config_map(name), deployment(name), deployment(f"{name}-worker"), deployment(f"{name}-old")]

    def new(owner):
        name = name_of(owner)
        yield from (config_map(name, colour="new"), deployment(name), deployment(f"{name}-new"))
        yield from (deployment(f"{name}-worker"), config_map(f"{name}-added"))
        yield rk.Effect("migrate", lambda: ran.append(name), once="2")

    fleet = fleet_of(old)
    before = fleet.workloads().keys()
    ship(fleet, new, rollout=rk.Rollout(when=lambda owner: False))
    fleet.await_halt(0)
    assert fleet.having("Ready", "True").keys() == fleet.names
    other.delete(deployment("shop0-worker"))
    eventually(lambda: fleet.workloads().keys() == before)
    assert other.get(config_map("shop0-added"))
    assert other.get(config_map("shop0"))["data"] == {"colour": "blue"}
    assert not ran


def test_a_held_owner_is_ready_again_after_a_lapse_although_the_release_waits(fleet_of, ship):
    def function(owner, ctx):
        yield from release(FIXED)(owner, ctx)
        raise rk.Wait("the new version does not answer")

    fleet = fleet_of()
    ship(fleet, function)
    lapsing = min(fleet.names - fleet.await_halt(1))
    set_ready(fleet, lapsing, ready=False)
    eventually(lambda: lapsing in fleet.having("Ready", "False"))
    set_ready(fleet, lapsing)
    await_reason(fleet.other, fleet.owner(lapsing))


def test_scaling_down_is_paced_and_scaling_up_is_not(fleet_of, ship):
    def scaled(replicas):
        def function(owner):
            workload = deployment(name_of(owner))
            workload["spec"]["replicas"] = replicas
            yield workload

        return function

    def counts():
        return sorted(each["spec"]["replicas"] for each in fleet.workloads().values())

    fleet = fleet_of(scaled(2))
    ship(fleet, scaled(3))
    eventually(lambda: counts() == [3, 3, 3])
    set_ready(fleet, *fleet.names)
    ship(fleet, scaled(1))
    eventually(lambda: len(fleet.held()) == 2 and 1 in counts())
    assert counts() == [1, 3, 3]


def test_a_config_map_that_leaves_a_shared_list_is_paced(fleet_of, other):
    def function(owner, ctx):
        yield deployment(
            name_of(owner), GOOD if len(ctx.list("v1", "ConfigMap", selector="shared")) == 2 else BAD
        )

    for name in ("one", "two"):
        other.patch(other.create(config_map(name)), {"metadata": {"labels": {"shared": "yes"}}})
    fleet = fleet_of(function)
    other.delete(config_map("two"))
    fleet.await_halt(1)


def test_a_secret_is_not_an_owners_own_while_others_have_yet_to_read_it(fleet_of, ship, other):
    others_may_read, seen = threading.Event(), []

    def function(owner, ctx):
        if name_of(owner) != "shop0":
            others_may_read.wait(60)
        seen.append(ctx.get("v1", "Secret", "shared"))
        yield deployment(name_of(owner), BAD if seen[-1] else GOOD)

    fleet = fleet_of(lambda owner: [deployment(name_of(owner))])
    ship(fleet, function, rollout=rk.Rollout(when=lambda owner: False))
    eventually(lambda: seen)
    other.create(secret("shared", key="new"))
    eventually(lambda: "shop0" in fleet.held().keys() | fleet.touched())
    others_may_read.set()
    fleet.await_halt(0)


def test_a_secret_that_mends_a_failing_function_is_served_at_once(fleet_of, ship, other):
    def function(owner, ctx):
        if name_of(owner) == "shop0" and not ctx.get("v1", "Secret", "shop0"):
            raise KeyError
        return release(FIXED)(owner, ctx)

    fleet = fleet_of()
    ship(fleet, function, rollout=rk.Rollout(when=lambda owner: False))
    await_reason(other, fleet.owner("shop0"), "OperatorError")
    other.create(secret("shop0", key="new"))
    assert fleet.await_halt(1) == {"shop0"}


def test_a_halt_is_logged_once_and_counted_and_a_preview_counts_for_nothing(
    fleet_of, ship, reconciler, namespace, logs, monkeypatch
):
    gauge = {"held": [], "updating": []}
    monkeypatch.setattr(pacer, "measure", lambda name, step, kind, state: gauge[state].append(step))
    monkeypatch.setattr(pacer, "HALT_AFTER", 0)
    fleet = fleet_of()
    preview = rk.Controller(reconciler, *fleet.kind, release(BAD), namespace=namespace).preview()
    assert "1 owner would go first, and 2 would wait" in str(preview).partition("\n\n")[0]
    assert [sum(each) for each in gauge.values()] == [0, 0]

    ship(fleet, release(BAD))
    (holder,) = fleet.await_halt(1)
    assert [sum(each) for each in gauge.values()] == [2, 1]
    eventually(lambda: any(each["event"] == "rollout.halted" for each in logs))
    ship(fleet, None)
    (halt,) = (each for each in logs if each["event"] == "rollout.halted")
    assert holder in halt["detail"]
    eventually(lambda: [sum(each) for each in gauge.values()] == [0, 0])


def test_kopf_gives_out_no_slot_before_it_has_shown_every_owner_also_after_a_pause(
    fleet_of, ship, plane, kubeconfig, reconciler, other, namespace, logs, monkeypatch
):
    fleet, take, late, calls = fleet_of(labels=CANARY), reconcilekit.kopf._Operator.take, [], []
    ship(fleet, release(BAD), rollout=rk.Rollout(first="ring=first"))
    assert fleet.await_halt(1) == {"shop2"}
    ship(fleet, None)
    unserved = fleet.owner("unserved")
    unserved["metadata"]["namespace"] = other.new_namespace()
    other.create(unserved)

    async def take_all_but_the_holder(self, event, **_):
        if name_of(event["object"]) not in late:
            await take(self, event)

    def register(registry):
        function = release(BAD, on_call=calls.append)
        reconcilekit.kopf.children(*fleet.kind, reconciler=reconciler, registry=registry)(function)

    def stays_halted_without_the_holder():
        eventually(lambda: {"shop0", "shop1"} <= set(calls))
        with pytest.raises(AssertionError):
            eventually(lambda: fleet.touched() != {"shop2"}, timeout=1)
        late.clear()
        other.patch(fleet.owner("shop2"), {"metadata": {"labels": {"shown": str(len(logs))}}})
        eventually(lambda: "shop2" in calls)

    def pauses():
        return sum(each["event"] == "controller.paused" for each in logs)

    monkeypatch.setattr(reconcilekit.kopf._Operator, "take", take_all_but_the_holder)
    peering, definition = manifest("kopf.dev/v1", "KopfPeering", "shops"), crd("KopfPeering", "kopf.dev")
    del definition["spec"]["versions"][0]["subresources"]
    late.append("shop2")
    with (
        installed(other, [definition, peering]),
        running_kopf(plane, kubeconfig, [namespace], register, peering_name="shops"),
    ):
        stays_halted_without_the_holder()
        earlier = pauses()
        other.patch(peering, {"status": {"leader": {"priority": 100, "lifetime": 3600}}})
        eventually(lambda: pauses() > earlier)
        late.append("shop2")
        calls.clear()
        other.patch(peering, {"status": {"leader": None}})
        stays_halted_without_the_holder()
        annotate(fleet, "shop2", "paused", "true")
        fleet.await_halt(2)


def test_the_documented_role_in_one_namespace_is_enough_also_under_kopf(
    fleet_of, ship, plane, kubeconfig, new_reconciler, other, namespace
):
    fleet, rbac, reading = fleet_of(), "rbac.authorization.k8s.io/v1", ["get", "list", "watch"]
    grants = [
        (GROUP, "keyedshops", reading),
        (GROUP, "keyedshops/status", ["patch"]),
        ("apps", "deployments", [*reading, "create", "patch", "delete"]),
        ("", "configmaps", [*reading, "create", "patch", "delete"]),
        ("", "secrets", reading),
    ]
    rules = [{"apiGroups": [group], "resources": [name], "verbs": verbs} for group, name, verbs in grants]
    role, subjects = {"kind": "Role", "name": "confined"}, [{"kind": "User", "name": "confined"}]
    other.create(manifest(rbac, "Role", "confined", rules=rules))
    other.create(manifest(rbac, "RoleBinding", "confined", roleRef=role, subjects=subjects))
    confined = new_reconciler(
        using=rk.Credentials.from_kubeconfig(plane.kubeconfig_for("confined", groups=()))
    )

    def register(registry):
        reconcilekit.kopf.children(*fleet.kind, reconciler=confined, registry=registry)(release(FIXED))

    ship(fleet, None)
    with running_kopf(plane, kubeconfig, [namespace, other.new_namespace()], register, standalone=True):
        for count in (1, 2, 3):
            set_ready(fleet, *fleet.await_halt(count))
        eventually(lambda: not fleet.having("UpToDate", "False") and not fleet.notes())


@pytest.mark.parametrize(
    ("name", "value"),
    [("at_once", each) for each in (0, True, 1.5, "0%", "101%", "5", None)]
    + [
        ("first", 3),
        ("first", "a in (b"),
        ("soak", -1),
        ("soak", float("nan")),
        ("soak", "1"),
        ("when", True),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(rk.InputError, match=f"^{name}: "):
        rk.Rollout(**{name: value})
