"""A restart with more children than one page of a list holds."""

import threading

import reconcilekit as rk
from reconcilekit._watch import informers, machine
from reconcilekit.testing import FaultyProxy
from tests.shops import await_reason, install_kind
from tests.support import config_map, eventually


def test_an_edit_does_not_wait_for_a_long_first_list(
    plane, user, new_reconciler, new_owner, other, namespace, monkeypatch
):
    def controller(**options):
        reconciler = new_reconciler(cache_namespaces=[namespace], **options)
        return rk.Controller(reconciler, *install_kind(other), children, namespace=namespace, workers=1)

    def children(owner):
        return [config_map(owner["metadata"]["name"], colour=owner["spec"]["colour"])]

    def hold_later_pages(request):
        if "/configmaps?" in request.uri and "continue=" in request.uri:
            is_listing.set()
            may_list.wait()

    first, last = new_owner("first"), new_owner("last")
    with controller():
        await_reason(other, first), await_reason(other, last)

    is_listing, may_list = threading.Event(), threading.Event()
    monkeypatch.setattr(machine, "PAGE_SIZE", 2)
    monkeypatch.setattr(informers, "PAGE_SIZE", 2)
    monkeypatch.setattr(informers, "_FIRST_LIST_TIMEOUT", 1000)
    with FaultyProxy(plane, user) as proxy:
        proxy.fault = hold_later_pages
        with controller(using=proxy.credentials, timeout=1000):
            try:
                assert is_listing.wait(60)
                other.patch(last, {"spec": {"colour": "green"}})
                await_reason(other, last)
                assert other.get(config_map("last"))["data"] == {"colour": "green"}
                assert not [each for each in proxy.requests if each.is_write and "/first" in each.uri]
            finally:
                may_list.set()
            other.patch(config_map("last"), {"data": {"colour": "red"}})
            eventually(lambda: other.get(config_map("last"))["data"] == {"colour": "green"})
