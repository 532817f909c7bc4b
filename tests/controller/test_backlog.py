"""A restart with more children or owners than one page of a list holds."""

import threading
import time

import reconcilekit as rk
from reconcilekit._controller.functions import Functions
from reconcilekit._controller.loop import Loop
from reconcilekit._controller.options import Settings
from reconcilekit._watch import informers, machine
from reconcilekit.testing import FaultyProxy
from tests.shops import await_reason, install_kind
from tests.support import config_map, eventually


def test_a_standby_serves_a_new_edit_before_those_that_the_leader_has_served(reconciler, new_owner, other):
    def children(owner):
        visited.append(owner["metadata"]["name"])
        return [config_map(owner["metadata"]["name"])]

    def reported(owner, generation):
        return other.patch(owner, {"status": {"observedGeneration": generation}}, subresource="status")

    visited, served, waiting, labelled = [], *map(new_owner, ["served", "waiting", "labelled"])
    loop = Loop(reconciler, *install_kind(other), Functions(children, Settings(workers=1)))
    loop.start(lambda: True)
    try:
        for owner in (served, waiting, labelled):
            loop.offer(reported(owner, 1), is_listed=True)
        for owner in (served, waiting):
            loop.offer(other.patch(owner, {"spec": {"colour": "green"}}), is_listed=False)
        loop.offer(reported(served, 2), is_listed=False)
        # A label moves no generation, so the status cannot show that it was served.
        loop.offer(other.patch(labelled, {"metadata": {"labels": {"a": "b"}}}), is_listed=False)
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
