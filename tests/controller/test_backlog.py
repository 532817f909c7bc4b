"""A restart with more children or owners than one page of a list holds."""

import contextlib
import itertools
import threading
import time

import pytest

import reconcilekit as rk
from reconcilekit import _telemetry
from reconcilekit._controller.functions import Functions
from reconcilekit._controller.loop import Loop
from reconcilekit._controller.options import Settings
from reconcilekit._watch import informers, machine
from reconcilekit.testing import FaultyProxy
from tests.lives import orphan, record
from tests.shops import await_reason, install_kind
from tests.support import config_map, eventually, manifest, secret


@pytest.fixture
def settle(new_reconciler, other, namespace):
    """Runs an operator until the owners have its report."""

    def run(children, *owners):
        reconciler = new_reconciler(cache_namespaces=[namespace])
        with rk.Controller(reconciler, *install_kind(other), children, namespace=namespace):
            return [await_reason(other, owner) for owner in owners]

    return run


@pytest.fixture
def restart(plane, user, new_reconciler, other, namespace, monkeypatch):
    """An operator with one worker, whose first list of ConfigMaps stalls until `proxy.may_list` is set."""

    @contextlib.contextmanager
    def restarted(children, **options):
        def hold_later_pages(request):
            if "/configmaps?" in request.uri and "continue=" in request.uri:
                is_listing.set()
                proxy.may_list.wait()

        monkeypatch.setattr(machine, "PAGE_SIZE", 1)
        monkeypatch.setattr(informers, "_FIRST_LIST_TIMEOUT", 1000)
        with FaultyProxy(plane, user) as proxy:
            proxy.fault, proxy.may_list, is_listing = hold_later_pages, threading.Event(), threading.Event()
            reconciler = new_reconciler(using=proxy.credentials, cache_namespaces=[namespace], timeout=1000)
            kind = install_kind(other)
            proxy.controller = rk.Controller(
                reconciler, *kind, children, namespace=namespace, workers=1, **options
            )
            with proxy.controller:
                try:
                    assert is_listing.wait(60)
                    yield proxy
                finally:
                    proxy.may_list.set()

    return restarted


def test_an_edit_does_not_wait_for_a_long_first_list(settle, restart, new_owner, other):
    def children(owner):
        name, colour = owner["metadata"]["name"], owner["spec"]["colour"]
        return [config_map(name, colour=colour), *[config_map(f"{name}-old")] * (colour == "blue")]

    _, last = settle(children, new_owner("first"), new_owner("last"))
    other.patch(config_map("first"), {"data": {"colour": "red"}})
    with restart(children) as proxy:
        other.patch(last, {"spec": {"colour": "green"}})
        await_reason(other, last)
        assert other.get(config_map("last"))["data"] == {"colour": "green"}
        assert not [each for each in proxy.requests if "/first" in each.uri]  # its visit gave way
        # The update did not wait for the search for what to prune, which was not left out.
        steps = [
            each.method for each in proxy.requests if "/configmaps/last?" in each.uri or "part-of" in each.uri
        ]
        assert steps[:2] == ["PATCH", "GET"] and other.get(config_map("last-old")) is None
        assert other.get(last)["status"]["plan"].startswith("1 to update, 1 to delete")
        proxy.may_list.set()
        other.patch(config_map("last"), {"data": {"colour": "red"}})
        eventually(lambda: other.get(config_map("last"))["data"] == {"colour": "green"})
        eventually(lambda: other.get(config_map("first"))["data"] == {"colour": "blue"})


def test_a_visit_that_gives_way_is_not_counted_as_failed(settle, restart, new_owner, other, monkeypatch):
    def children(owner):
        return [config_map(owner["metadata"]["name"], colour=owner["spec"]["colour"])]

    results = []
    _, last = settle(children, new_owner("first"), new_owner("last"))
    monkeypatch.setattr(
        _telemetry, "_observers", [lambda _, __, labels: results.append(labels.get("result"))]
    )
    with restart(children):
        await_reason(other, other.patch(last, {"spec": {"colour": "green"}}))
        assert "changed" in results and "failed" not in results


def test_a_visit_that_has_written_does_not_give_way_before_it_has_reported(settle, restart, new_owner, other):
    def children(owner):
        name, colour = owner["metadata"]["name"], owner["spec"]["colour"]
        if name == "first" and other.get(last)["spec"]["colour"] == "green":
            other.patch(last, {"spec": {"colour": "red"}})
            time.sleep(1)  # for that edit to reach the queue
        return [manifest("v1", "ServiceAccount", name, automountServiceAccountToken=colour == "blue")]

    first, last = new_owner("first"), new_owner("last")
    settle(children, first, last)
    other.patch(first, {"spec": {"colour": "green"}})
    with restart(children) as proxy:
        other.patch(last, {"spec": {"colour": "green"}})
        eventually(lambda: other.get(last)["status"]["observedGeneration"] == 3)
        proxy.may_list.set()
        assert await_reason(other, first)["status"]["plan"].startswith("1 to update")


def test_a_visit_that_waits_for_the_list_finishes_when_the_process_drains(settle, restart, new_owner, other):
    def children(owner):
        return [config_map(owner["metadata"]["name"], colour=owner["spec"]["colour"])]

    first, last = settle(children, new_owner("first"), new_owner("last"))
    other.patch(first, {"spec": {"colour": "green"}})
    with restart(children) as proxy:
        loop = proxy.controller._runtime.loop
        loop.drain()
        loop.offer(other.patch(last, {"spec": {"colour": "green"}}), is_listed=False)
        await_reason(other, first)
        assert other.get(config_map("first"))["data"] == {"colour": "green"}


def test_an_edit_during_the_list_prunes_a_kind_that_only_a_lost_record_listed(
    settle, restart, new_owner, other
):
    def children(owner):
        name, colour = owner["metadata"]["name"], owner["spec"]["colour"]
        return [
            config_map(name, colour=colour),
            *[manifest("v1", "ServiceAccount", name)] * (colour == "blue"),
        ]

    def has_seen_the_accounts():
        return any("/serviceaccounts?" in each.uri and "watch=" in each.uri for each in proxy.requests)

    (last,) = settle(children, new_owner("last"))
    lost = record(other)
    settle(children, new_owner("first"))
    other.delete(lost)
    with restart(children) as proxy:
        eventually(has_seen_the_accounts)
        await_reason(other, other.patch(last, {"spec": {"colour": "green"}}))
        assert other.get(manifest("v1", "ServiceAccount", "last")) is None


@pytest.mark.parametrize("hurry", ["edit", "shutdown"])
def test_members_that_the_list_shows_after_a_lost_record_was_made_again_are_pruned(
    settle, restart, new_owner, other, hurry
):
    def children(owner):
        if owner["metadata"]["name"] == "other":
            return [config_map("0")]  # the list's first page
        is_blue = owner["spec"]["colour"] == "blue"
        return [manifest("v1", "ServiceAccount", "last"), *[config_map("a"), config_map("b")] * is_blue]

    (last,) = settle(children, new_owner("last"))
    lost = record(other)
    other.delete(*settle(children, new_owner("other")))
    other.delete(lost)
    if hurry == "shutdown":
        other.patch(last, {"spec": {"colour": "green"}})
    with restart(children) as proxy:
        if hurry == "shutdown":
            proxy.controller._runtime.loop.drain()
        else:
            other.patch(last, {"spec": {"colour": "green"}})
        await_reason(other, last)
    assert other.get(lost) and other.get(config_map("a"))
    with restart(children) as proxy:
        proxy.may_list.set()
        eventually(lambda: not other.get(config_map("a")) and not other.get(config_map("b")), 15)


def test_a_kept_child_that_is_orphaned_during_the_list_is_not_overwritten(settle, restart, new_owner, other):
    def children(owner):
        child = config_map(owner["metadata"]["name"], colour=owner["spec"]["colour"])
        child["metadata"]["annotations"] = {"reconcilekit/keep": "true"}
        return [child]

    def orphan_before_the_read(request):
        if request.method == "GET" and "/configmaps/last" in request.uri and not was_orphaned.is_set():
            was_orphaned.set()
            orphan(other, last, finish=False)
            other.patch(config_map("last"), {"data": {"colour": "mine now"}})
        return hold_later_pages(request)

    was_orphaned = threading.Event()
    _, last = settle(children, new_owner("first"), new_owner("last"))
    with restart(children) as proxy:
        hold_later_pages, proxy.fault = proxy.fault, orphan_before_the_read
        other.patch(last, {"spec": {"colour": "green"}})
        eventually(lambda: other.get(last)["status"]["observedGeneration"] > 1, 15)
    assert other.get(config_map("last"))["data"] == {"colour": "mine now"}


def test_an_adoption_during_the_list_comes_after_the_record_of_it(settle, restart, new_owner, other):
    def children(owner):
        name = owner["metadata"]["name"]
        return [config_map(name), *[secret("found")] * (owner["spec"]["colour"] == "green")]

    other.create(secret("found"))
    _, last = settle(children, new_owner("first"), new_owner("last"))
    with restart(children, adopt=True) as proxy:
        await_reason(other, other.patch(last, {"spec": {"colour": "green"}}))
        written = [each.uri for each in proxy.requests if each.is_write and "dryRun" not in each.uri]
        assert "/configmaps/reconcilekit-" in written[0] and "/secrets/found" in written[1]


def test_a_standby_serves_a_new_edit_before_those_that_the_leader_has_served(reconciler, new_owner, other):
    def children(owner):
        visited.append(owner["metadata"]["name"])
        return [config_map(owner["metadata"]["name"])]

    reported = {"status": {"observedGeneration": 1}}
    visited, served, waiting, labelled = [], *map(new_owner, ["served", "waiting", "labelled"])
    loop = Loop(reconciler, *install_kind(other), Functions(children, Settings(workers=1)))
    loop.start()
    try:
        for owner in (served, waiting, labelled):
            loop.offer(owner | reported, is_listed=True)
        for owner in (served, waiting):
            loop.offer(other.patch(owner, {"spec": {"colour": "green"}}), is_listed=False)
        loop.offer(other.get(served) | {"status": {"observedGeneration": 2}}, is_listed=False)
        # A label moves no generation, so the status cannot show that it was served.
        loop.offer(other.patch(labelled, {"metadata": {"labels": {"a": "b"}}}) | reported, is_listed=False)
        loop.lead()
        eventually(lambda: len(visited) > 2)
    finally:
        loop.stop(), loop.join()
    assert visited[:3] == ["waiting", "labelled", "served"]


def test_the_backlog_waits_for_a_list_that_keeps_coming(
    plane, user, new_reconciler, new_owner, other, namespace, monkeypatch
):
    def controller(**options):
        reconciler = new_reconciler(cache_namespaces=[namespace], **options)
        return rk.Controller(reconciler, *install_kind(other), children, namespace=namespace, status=status)

    def children(owner):
        return [config_map(f"c{number}") for number in range(12)]

    def status(owner, result):
        visited.set()
        return {}

    visited, owner = threading.Event(), new_owner()
    with controller():
        await_reason(other, owner)

    visited.clear()
    monkeypatch.setattr(machine, "PAGE_SIZE", 1)
    monkeypatch.setattr(informers, "_FIRST_LIST_TIMEOUT", 4)
    with FaultyProxy(plane, user) as proxy:
        proxy.fault = lambda request: time.sleep(0.5) if "continue=" in request.uri else None
        with controller(using=proxy.credentials):
            assert visited.wait(60)
        assert not [each for each in proxy.requests if "/configmaps/" in each.uri]


@pytest.mark.parametrize("is_list_cut", [False, True])
def test_a_change_overtakes_a_long_list_of_owners_and_is_never_undone_by_it(
    plane, user, new_reconciler, new_owner, other, namespace, monkeypatch, is_list_cut
):
    seen, pages, may_end = [], itertools.count(1), threading.Event()

    def children(owner):
        seen.append((owner["metadata"]["name"], owner["spec"]["colour"]))
        return [config_map(owner["metadata"]["name"], colour=owner["spec"]["colour"])]

    def change_owners_between_pages(request):
        page = next(pages) if "shops?" in request.uri and "continue=" in request.uri else 0
        if page == 1:
            other.patch(owners["a"], {"spec": {"colour": "green"}})  # listed already
            other.patch(owners["z"], {"spec": {"colour": "green"}})
            other.delete(owners["y"])
            new_owner("born")
        if 0 < page < 10 and ("z", "green") not in seen:
            time.sleep(0.5)  # the changes are handed out between two pages
        if page == 10:
            may_end.wait(60)
            return 410 if is_list_cut else None
        return None

    owners = {name: new_owner(name) for name in "abcdefghijklyz"}
    monkeypatch.setattr(machine, "PAGE_SIZE", 1)
    with FaultyProxy(plane, user) as proxy:
        proxy.fault = change_owners_between_pages
        reconciler = new_reconciler(using=proxy.credentials, cache=False, timeout=1000)
        with rk.Controller(reconciler, *install_kind(other), children, namespace=namespace) as controller:
            try:
                eventually(lambda: {("a", "green"), ("z", "green"), ("born", "blue")} <= set(seen))
                assert not controller.enqueue("l", namespace)  # the list has not come that far
                other.delete(other.get(manifest(*install_kind(other), "born")))
            finally:
                may_end.set()
            eventually(lambda: ("l", "blue") in seen and not controller.enqueue("born", namespace))
            other.patch(owners["l"], {"spec": {"colour": "red"}})
            eventually(lambda: ("l", "red") in seen)
            assert controller.enqueue("z", namespace) and not controller.enqueue("y", namespace)
    assert not {("y", "blue"), ("z", "blue")} & set(seen)
