"""A restart with more children or owners than one page of a list holds."""

import itertools
import threading
import time

import pytest

import reconcilekit as rk
from reconcilekit._watch import informers, machine
from reconcilekit.testing import FaultyProxy
from tests.shops import await_reason, install_kind
from tests.support import config_map, eventually, manifest


def test_an_edit_does_not_wait_for_a_long_first_list(
    plane, user, new_reconciler, new_owner, other, namespace, monkeypatch
):
    def controller(**options):
        reconciler = new_reconciler(cache_namespaces=[namespace], **options)
        return rk.Controller(reconciler, *install_kind(other), children, namespace=namespace, workers=1)

    def children(owner):
        name, colour = owner["metadata"]["name"], owner["spec"]["colour"]
        return [config_map(name, colour=colour), *[config_map(f"{name}-old")] * (colour == "blue")]

    def hold_later_pages(request):
        if "/configmaps?" in request.uri and "continue=" in request.uri:
            is_listing.set()
            may_list.wait()

    first, last = new_owner("first"), new_owner("last")
    with controller():
        await_reason(other, first), await_reason(other, last)

    other.patch(config_map("first"), {"data": {"colour": "red"}})
    is_listing, may_list = threading.Event(), threading.Event()
    monkeypatch.setattr(machine, "PAGE_SIZE", 2)
    monkeypatch.setattr(informers, "_FIRST_LIST_TIMEOUT", 1000)
    with FaultyProxy(plane, user) as proxy:
        proxy.fault = hold_later_pages
        with controller(using=proxy.credentials, timeout=1000):
            try:
                assert is_listing.wait(60)
                other.patch(last, {"spec": {"colour": "green"}})
                await_reason(other, last)
                assert other.get(config_map("last"))["data"] == {"colour": "green"}
                assert not [each for each in proxy.requests if "/first" in each.uri]  # its visit gave way
                # The update did not wait for the search for what to prune, which was not left out.
                steps = [
                    each.method
                    for each in proxy.requests
                    if "/configmaps/last?" in each.uri or "part-of" in each.uri
                ]
                assert steps[:2] == ["PATCH", "GET"] and other.get(config_map("last-old")) is None
                assert other.get(last)["status"]["plan"].startswith("1 to update, 1 to delete")
            finally:
                may_list.set()
            other.patch(config_map("last"), {"data": {"colour": "red"}})
            eventually(lambda: other.get(config_map("last"))["data"] == {"colour": "green"})
            eventually(lambda: other.get(config_map("first"))["data"] == {"colour": "blue"})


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
