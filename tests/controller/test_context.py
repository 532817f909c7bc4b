"""Functions that read, wait, and state their own status."""

import asyncio
import base64
import functools
import threading

import pytest

import reconcilekit as rk
from reconcilekit import aio
from reconcilekit._controller.queue import Urgency, WorkQueue
from reconcilekit.testing import FaultyProxy
from tests.shops import await_reason, conditions, events, install_kind
from tests.support import config_map, eventually, manifest, secret, unique


def data(other, name="copy"):
    return (other.get(config_map(name)) or {}).get("data")


def copying(owner, ctx):
    name = owner["metadata"]["name"]
    yield config_map(f"{name}-first")
    yield config_map(f"{name}-copy", **ctx.require("v1", "ConfigMap", owner["spec"]["source"])["data"])


def message(owner):
    return conditions(owner)["Ready"]["message"]


def rest(controller):
    """Wait until no visit is under way or due."""
    loop = controller._runtime.loop
    eventually(
        lambda: (
            loop.is_idle
            and all(urgency is Urgency.ROUTINE for _, urgency in list(loop._queue._queued.values()))
        )
    )


def test_an_owner_waits_for_what_it_requires_follows_it_and_deletes_nothing_meanwhile(
    start, new_owner, other
):
    start(copying)
    owner = await_reason(other, new_owner(source="source"), "Waiting")
    assert message(owner) == "ConfigMap source does not exist"
    assert conditions(owner)["Stalled"]["status"] == "False"
    assert other.get(config_map("shop-first"))

    for colour in ("red", "green"):
        other.apply(config_map("source", colour=colour))
        eventually(lambda colour=colour: data(other, "shop-copy") == {"colour": colour})
    other.delete(config_map("source"))
    await_reason(other, owner, "Waiting")
    assert data(other, "shop-copy") == {"colour": "green"}


def test_a_change_wakes_only_those_who_asked_and_other_visits_cost_nothing(
    start, new_owner, other, audit, namespace
):
    called = []
    controller = start(lambda owner, ctx: called.append(owner["metadata"]["name"]) or copying(owner, ctx))
    for name in ("a", "b"):
        other.apply(config_map(f"of-{name}"))
        await_reason(other, new_owner(name, source=f"of-{name}"))
    await_reason(other, new_owner("waits", source="absent"), "Waiting")
    rest(controller)
    called.clear()

    other.apply(config_map("unread"))
    other.apply(config_map("of-a", colour="red"))
    eventually(lambda: data(other, "a-copy") == {"colour": "red"})
    rest(controller)
    assert set(called) == {"a"}

    audit.reset()
    for name in ("a", "b", "waits"):
        controller.enqueue(name, namespace)
    eventually(lambda: {"b", "waits"} <= set(called))
    rest(controller)
    assert [request for request in audit.requests if request.verb != "watch"] == []


def test_a_list_follows_labels_in_and_out_across_namespaces(start, new_owner, other):
    tag = unique("tag")

    def listing(owner, ctx):
        found = ctx.list("v1", "Secret", namespace="*", selector={"tag": tag})
        return [config_map("copy", names=",".join(each["metadata"]["name"] for each in found))]

    def labelled(name, value, namespace):
        return manifest("v1", "Secret", name) | {
            "metadata": {"name": name, "namespace": namespace, "labels": {"tag": value}}
        }

    far = other.new_namespace()
    start(listing)
    await_reason(other, new_owner())
    for value, name, expected in ((tag, "b", "b"), (tag, "a", "a,b"), ("other", "b", "a")):
        other.apply(labelled(name, value, far))
        eventually(lambda expected=expected: data(other) == {"names": expected})


@pytest.mark.parametrize("status", [403, 404, 500])
def test_a_failed_read_never_looks_like_nothing(plane, start, new_reconciler, new_owner, other, status):
    def optional(owner, ctx):
        return [config_map("first"), *([config_map("copy")] if ctx.get("v1", "Secret", "login") else [])]

    other.apply(secret("login", a="1"))
    with FaultyProxy(plane) as proxy:
        controller = start(optional, new_reconciler(using=proxy.credentials))
        owner = await_reason(other, new_owner())
        proxy.fault = lambda request: status if "secrets/login" in request.uri else None
        other.apply(secret("login", a="2"))
        await_reason(other, owner, "ReconcileFailed")
        controller.stop()
    assert data(other)


def test_without_list_and_watch_every_visit_reads(plane, start, new_reconciler, new_owner, other):
    with FaultyProxy(plane) as proxy:
        proxy.fault = lambda request: 403 if "/secrets?" in request.uri else None
        controller = start(
            lambda _, ctx: [ctx.require("v1", "Secret", "login") and config_map()],
            new_reconciler(using=proxy.credentials),
        )
        owner = await_reason(other, new_owner(), "Waiting")
        other.apply(secret("login", a="1"))
        await_reason(other, owner)
        controller.stop()


def test_a_watch_that_nobody_needs_is_closed(start, new_owner, other):
    controller = start(
        lambda owner, ctx: [config_map(found=str(owner["spec"]["reads"] and ctx.get("v1", "Secret", "a")))]
    )
    owner, reads = await_reason(other, new_owner(reads=True)), controller._runtime.loop._reads
    assert len(reads._watches.all()) == 1
    other.patch(owner, {"spec": {"reads": False}})
    eventually(lambda: not reads._watches.all() and not reads._reads)


@pytest.mark.parametrize(("error", "reason"), [(rk.Wait("soon"), "Waiting"), (KeyError(), "OperatorError")])
def test_status_and_conditions_are_written_at_once_whatever_follows(
    start, new_owner, other, audit, error, reason
):
    def function(owner, ctx):
        ctx.status["shelves"] = 3
        ctx.conditions += [
            rk.Condition("Open", True, "Hours"),
            {"type": "Lit", "status": "False", "reason": "Night"},
        ]
        raise error

    start(function)
    owner = await_reason(other, new_owner(), reason)
    assert owner["status"]["shelves"] == 3
    assert [conditions(owner)[name]["status"] for name in ("Open", "Lit")] == ["True", "False"]
    assert [request.subresource for request in audit.writes if request.resource == "keyedshops"] == ["status"]


@pytest.mark.parametrize("by", ["revisit", "after"])
def test_a_function_is_called_again_when_it_asks(start, new_owner, by):
    calls = []

    def function(owner, ctx):
        calls.append(1)
        if by == "after":
            raise rk.Wait("polling", after=0.01)
        ctx.revisit(0.01)
        return [config_map()]

    start(function)
    new_owner()
    eventually(lambda: len(calls) > 20)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda ctx: ctx.get("v1", "Secret", "a/b"), "name"),
        (lambda ctx: ctx.get("v1", "Secret", "a", namespace="*"), "namespace"),
        (lambda ctx: ctx.list("v1", "Secret", selector="a=b=c"), "selector"),
        (lambda ctx: ctx.list("v1", "Secrit"), "kind"),
        (lambda ctx: ctx.revisit(0), "seconds"),
        (lambda ctx: rk.Wait("x", after=-1), "after"),
        (
            lambda ctx: ctx.conditions.append({"type": "A", "status": "yes", "reason": "B"}),
            "ctx.conditions: status",
        ),
        (lambda ctx: ctx.status.update(a=object()), "ctx.status"),
    ],
)
def test_a_bad_argument_is_named(start, new_owner, other, call, named):
    start(lambda owner, ctx: [call(ctx), config_map()][1:])
    assert message(await_reason(other, new_owner(), "InvalidInput")).startswith(f"{named}: ")


def test_only_a_second_required_parameter_gets_a_context(start, new_owner, other):
    def supplying(function):
        return functools.wraps(function)(lambda owner: function(owner, "supplied"))

    def passing(function):
        return functools.wraps(function)(lambda *args: function(*args))

    def show(owner, second):
        return [config_map("copy", second=type(second).__name__)]

    owner = new_owner()
    for function, expected in [
        (lambda o, c=1: show(o, c), "int"),
        (supplying(show), "str"),
        (passing(show), "Context"),
    ]:
        controller = start(function)
        eventually(lambda expected=expected: data(other) == {"second": expected})
        controller.stop()
    assert other.get(owner)


def test_what_was_read_from_a_secret_shows_nowhere(start, new_owner, other, logs):
    def careless(owner, ctx):
        password = base64.b64decode(ctx.require("v1", "Secret", "login")["data"]["password"]).decode()
        ctx.conditions.append(rk.Condition("Login", False, "Refused", f"tried {password}"))
        raise {"wait": rk.Wait, "input": rk.InputError, "other": KeyError}[owner["spec"]["how"]](password)

    other.apply(secret("login", password="correct-horse"))
    start(careless)
    reasons = {"wait": "Waiting", "input": "InvalidInput", "other": "OperatorError"}
    owners = [await_reason(other, new_owner(how, how=how), reason) for how, reason in reasons.items()]
    shown = str([owners, [eventually(lambda o=o: events(other, o)) for o in owners[1:]], logs])
    assert "(hidden)" in shown
    assert "horse" not in shown


@pytest.mark.parametrize(
    ("reads", "through"),
    [({"a": "a"}, "child"), ({"a": "b", "b": "a"}, "child"), ({"a": "b", "b": "a"}, "status")],
)
def test_a_function_that_feeds_on_its_own_writes_is_stopped(start, new_owner, other, audit, reads, through):
    def feeding(owner, ctx):
        name = owner["metadata"]["name"]
        kind = ("v1", "ConfigMap") if through == "child" else (owner["apiVersion"], owner["kind"])
        seen = (ctx.get(*kind, reads[name]) or {"metadata": {}})["metadata"].get("resourceVersion", "")
        ctx.status["seen"] = seen if through == "status" else None
        return [config_map(name, seen=seen if through == "child" else "")]

    start(feeding, events=False)
    owners = [new_owner(name) for name in reads]

    def stopped():
        found = (conditions(other.get(owner)).get("Ready", {}) for owner in owners)
        return next((ready for ready in found if ready.get("reason") == "Runaway"), None)

    assert ("data.seen" if through == "child" else "status.seen") in eventually(stopped)["message"]
    assert len(audit.writes) < 100


def test_changes_from_outside_are_no_loop_however_far_they_travel(start, new_owner, other, logs):
    other.apply(config_map("source"))
    start(copying, events=False)
    new_owner("a", source="source"), new_owner("b", source="a-copy")
    for round_ in map(str, range(20)):
        other.apply(config_map("source", colour=round_))
        eventually(lambda round_=round_: data(other, "b-copy") == {"colour": round_})
    assert not [log for log in logs if log["event"] in ("breaker.tripped", "intent.unstable")]


def test_a_call_that_overruns_is_reported_and_dropped_and_costs_no_worker(start, new_owner, other):
    release, calls = threading.Event(), []

    def function(owner, ctx):
        if (name := owner["metadata"]["name"]) == "slow":
            calls.append(name)
            if len(calls) == 1:
                release.wait(60)
                return [config_map("late")]
        return [config_map(name)]

    start(function, timeout=0.5, workers=1)
    slow = await_reason(other, new_owner("slow"), "Timeout")
    other.patch(slow, {"spec": {"colour": "red"}})
    await_reason(other, new_owner("quick"))
    assert calls == ["slow"]
    release.set()
    await_reason(other, slow)
    assert other.get(config_map("late")) is None


def test_async_functions_await_their_reads_keep_what_they_yielded_and_are_cancelled(
    credentials, new_owner, other, namespace
):
    async def function(owner, ctx):
        yield config_map("first")
        source = await ctx.require("v1", "ConfigMap", "source")
        await asyncio.sleep(float(source["data"]["sleep"]))

    def drive(owner):
        await_reason(other, owner, "Waiting")
        assert other.get(config_map("first"))
        for seconds, reason in (("3600", "Timeout"), ("0", "Ready")):
            other.apply(config_map("source", sleep=seconds))
            await_reason(other, owner, reason)

    async def main():
        async with aio.Reconciler(credentials, manager="operator") as reconciler:
            controller = aio.Controller(
                reconciler, *install_kind(other), function, namespace=namespace, timeout=2
            )
            running = asyncio.create_task(controller.run())
            try:
                await asyncio.to_thread(drive, new_owner())
            finally:
                controller.stop()
                await running

    asyncio.run(main())


def test_a_paused_owners_children_are_left_alone_and_it_can_still_be_deleted(start, new_owner, other):
    start(lambda owner: [config_map("copy", **owner["spec"])], finalize=lambda owner, ctx: None)
    owner = await_reason(other, new_owner())
    other.patch(
        owner, {"metadata": {"annotations": {"reconcilekit/paused": "true"}}, "spec": {"colour": "red"}}
    )
    await_reason(other, owner, "Paused")
    assert data(other) == {"colour": "blue"}
    other.delete(owner)
    eventually(lambda: other.get(owner) is None)
    assert data(other) is None


def test_a_child_that_fails_holds_up_only_its_own_namespace(start, new_owner, other):
    taken, dropped, added = (other.new_namespace() for _ in range(3))

    def copy(namespace, name="copy"):
        return config_map() | {"metadata": {"name": name, "namespace": namespace}}

    theirs = other.create(copy(taken))
    start(lambda owner: [copy(*each) for each in owner["spec"]["copies"]])
    owner = await_reason(other, new_owner(copies=[[taken, "old"], [dropped]]))
    other.patch(owner, {"spec": {"copies": [[taken], [added]]}})
    await_reason(other, owner, "NotOwned")
    assert other.get(theirs) == theirs
    assert [bool(other.get(each)) for each in (copy(taken, "old"), copy(dropped), copy(added))] == [
        True,
        False,
        True,
    ]


def test_what_a_person_changed_goes_before_drift_and_that_before_the_backlog():
    queue = WorkQueue("test")
    for key, urgency in [("old", Urgency.ROUTINE), ("edited", Urgency.ROUTINE), ("drifted", Urgency.DRIFTED)]:
        queue.add(key, 0, urgency)
    queue.add("edited", 0, Urgency.EDITED)
    assert [queue.take() for _ in range(3)] == ["edited", "drifted", "old"]


def test_a_standbys_old_backlog_still_goes_after_an_edit():
    queue = WorkQueue("test")
    queue.add("listed long ago", -2 * Urgency.ROUTINE, Urgency.ROUTINE)
    queue.add("edited", 0, Urgency.EDITED)
    assert queue.take() == "edited"
