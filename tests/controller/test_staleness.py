"""Watches that are behind, and an etcd that goes back in time."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import reconcilekit as rk
from reconcilekit._api import wire
from reconcilekit._http import guards
from reconcilekit.testing import FaultyProxy
from tests.shops import await_reason, install_kind
from tests.support import config_map, eventually, manifest


@pytest.fixture
def proxy(plane, user):
    with FaultyProxy(plane, user) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy, new_reconciler, namespace):
    return new_reconciler(using=proxy.credentials, cache_namespaces=[namespace])


def data(other, name):
    return (other.get(config_map(name)) or {}).get("data")


def coloured(owner):
    return [config_map(owner["metadata"]["name"], colour=owner["spec"]["colour"])]


def watches(proxy, plural):
    return [each for each in proxy.requests if each.is_watch and f"/{plural}?" in each.uri]


def test_a_new_leader_lists_again_before_it_visits(proxy, proxied, new_owner, other, namespace, monkeypatch):
    def children(owner):
        seen.append(owner["spec"]["colour"])
        return coloured(owner)

    def edit_unseen_before_the_election(request):
        if "/leases" in request.uri and not was_edited.is_set():
            eventually(lambda: watches(proxy, "keyedshops"))
            proxy.silence_watches()
            other.patch(owner, {"spec": {"colour": "green"}})
            was_edited.set()

    monkeypatch.setattr(guards, "_of_process", [])
    seen, owner, was_edited = [], new_owner(), threading.Event()
    proxy.fault = edit_unseen_before_the_election
    controller = rk.Controller(proxied, *install_kind(other), children, namespace=namespace)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(rk.run, controller, lease=namespace)
        try:
            eventually(lambda: seen)
        finally:
            controller.stop()
        running.result()
    assert set(seen) == {"green"}


def test_while_the_owners_watch_is_down_an_old_spec_is_not_applied(
    proxy, proxied, start, new_owner, other, logs
):
    controller, owner = start(coloured, using=proxied), await_reason(other, new_owner())
    proxy.fault = lambda request: 503 if request.is_watch and "shops" in request.uri else None
    proxy.cut_watches()
    eventually(
        lambda: any("503" in each.get("error", "") for each in logs if each["event"] == "watch.failed")
    )
    other.patch(owner, {"spec": {"colour": "green"}})
    since = len(proxy.requests)
    other.patch(config_map("shop"), {"data": {"colour": "green"}})
    controller.enqueue("shop", owner["metadata"]["namespace"])
    eventually(lambda: sum("shops/shop" in each.uri for each in proxy.requests[since:]) > 1)
    assert data(other, "shop") == {"colour": "green"}


def test_reads_show_our_writes_while_their_watch_is_stalled(proxy, proxied, start, new_owner, other):
    def children(owner, ctx):
        listed = [each["data"] for each in ctx.list("v1", "ConfigMap", selector="read")]
        own = ctx.get(owner["apiVersion"], owner["kind"], "shop").get("status", {}).get("observedGeneration")
        seen.append(((ctx.get("v1", "ConfigMap", "child") or {}).get("data"), listed, own))
        child = config_map("child", colour=owner["spec"]["colour"])
        child["metadata"]["labels"] = {"read": "yes"}
        return [config_map("fixed"), *[child] * bool(owner["spec"]["colour"])]

    def stall_all_but_the_owners_watch(request):
        return "stall" if request.is_watch and request != watches(proxy, "keyedshops")[0] else None

    seen = []
    start(children, using=proxied)
    eventually(lambda: watches(proxy, "keyedshops"))
    proxy.fault = stall_all_but_the_owners_watch
    owner = new_owner()
    eventually(lambda: seen[-1:] == [({"colour": "blue"}, [{"colour": "blue"}], 1)], 20)
    other.patch(owner, {"spec": {"colour": "green"}})
    eventually(lambda: seen[-1] == ({"colour": "green"}, [{"colour": "green"}], 2), 20)
    other.patch(owner, {"spec": {"colour": ""}})
    eventually(lambda: seen[-1] == (None, [], 3), 20)


def test_every_reader_wakes_for_a_change_that_another_saw_first(proxy, proxied, start, new_owner, other):
    def children(owner, ctx):
        name = owner["metadata"]["name"]
        found = (
            ctx.list("v1", "ServiceAccount") if name == "lists" else [ctx.get("v1", "ServiceAccount", "a")]
        )
        source = next(each for each in found if each["metadata"]["name"] == "a")
        return [config_map(name, **source["metadata"].get("labels", {}))]

    source = other.create(manifest("v1", "ServiceAccount", "a"))
    proxy.fault = lambda request: 403 if request.is_watch and "/serviceaccounts" in request.uri else None
    start(children, using=proxied)
    first, *_ = (await_reason(other, new_owner(name)) for name in ("first", "gets", "lists"))
    other.patch(source, {"metadata": {"labels": {"colour": "red"}}})
    other.patch(first, {"spec": {"colour": "green"}})
    eventually(lambda: data(other, "gets") == data(other, "lists") == {"colour": "red"}, 20)


def test_a_watch_that_gets_404_backs_off_and_recovers(proxy, proxied, start, new_owner, other):
    def children(owner, ctx):
        return [config_map("shop", found=str(bool(ctx.get("v1", "ServiceAccount", "a"))))]

    def refuse_twice(request):
        return 404 if request.is_watch and "/serviceaccounts" in request.uri and next(count) < 2 else None

    count, proxy.fault = itertools.count(), refuse_twice
    start(children, using=proxied)
    await_reason(other, new_owner())
    assert len(watches(proxy, "serviceaccounts")) < 3
    eventually(lambda: len(watches(proxy, "serviceaccounts")) >= 3, 20)
    other.create(manifest("v1", "ServiceAccount", "a"))
    eventually(lambda: data(other, "shop") == {"found": "True"}, 20)


@pytest.fixture
def restore(proxy, other, monkeypatch):
    """Puts saved objects back. To the library they have their old versions, and its watches have expired."""
    old_versions = {}

    def respelt(content, pairs):
        for one, another in pairs:
            content = content.replace(f'"{one}"'.encode(), f'"{another}"'.encode())
        return content

    decode, encode = wire.decode, wire.encode
    monkeypatch.setattr(wire, "decode", lambda data, what: decode(respelt(data, old_versions.items()), what))
    monkeypatch.setattr(
        wire, "encode", lambda *args: respelt(encode(*args), [pair[::-1] for pair in old_versions.items()])
    )

    def put_back(*saved):
        proxy.silence_watches()
        for obj in saved:
            version = other.get(obj)["metadata"]["resourceVersion"]
            live = other.replace(obj | {"metadata": obj["metadata"] | {"resourceVersion": version}})
            if "status" in obj:
                live = other.patch(obj, {"status": obj["status"]}, subresource="status")
            old_versions[live["metadata"]["resourceVersion"]] = obj["metadata"]["resourceVersion"]
        bumped = int(other.create(config_map("bump"))["metadata"]["resourceVersion"])

        def expire(request):
            position = request.uri.partition("resourceVersion=")[2].partition("&")[0]
            return 410 if request.is_watch and int(position) < bumped else None

        proxy.fault = expire
        proxy.cut_watches()

    return put_back


def test_after_a_restore_of_etcd_a_child_and_a_status_are_written_again(
    proxied, restore, start, new_owner, other
):
    def children(owner, ctx):
        ctx.status["colour"] = wanted["colour"]
        return [config_map("shop", **wanted)]

    def has_both():
        return data(other, "shop") == wanted and other.get(owner)["status"]["colour"] == wanted["colour"]

    wanted = {"colour": "blue"}
    controller, owner = start(children, using=proxied), await_reason(other, new_owner())
    child, wanted = other.get(config_map("shop")), {"colour": "green"}
    controller.enqueue("shop", owner["metadata"]["namespace"])
    eventually(has_both)
    restore(owner, child)
    eventually(has_both, 20)
