"""Lists to which a platform appends, inside the items of another list."""

import json

import pytest

import reconcilekit as rk
from reconcilekit._objects.paths import parse_path
from reconcilekit._ownership.intent import our_entries
from tests.support import crd, manifest, unique

PATH = "spec.routes[*].match.hosts"


def routes(key, **hosts):
    return [{key: name} | ({"match": {"hosts": each}} if each else {}) for name, each in hosts.items()]


@pytest.mark.parametrize("key", ["name", "path"], ids=["named", "unnamed"])
def test_each_item_keeps_what_was_appended_to_its_own_list(key, new_reconciler, other):
    group = unique("g") + ".example.com"
    other.create(crd("Router", group))
    router = manifest(f"{group}/v1", "Router", "demo")
    other.path(router)
    reconciler = new_reconciler(cache=False, rules=[rk.KindRule(group, "Router", appended=(PATH,))])

    def reconcile(**hosts):
        return reconciler.reconcile([router | {"spec": {"routes": routes(key, **hosts)}}], name="set")

    def platform_sets(**hosts):
        other.patch(router, {"spec": {"routes": routes(key, **hosts)}}, "platform")

    def live():
        return other.get(router)["spec"]["routes"]

    reconcile(a=["a1"], b=["b1", "b2"], c=[])
    platform_sets(a=["a1", "x"], b=["b1", "b2", "y"], c=["a1"])
    assert not reconcile(a=["a1"], b=["b1", "b2"], c=[]).changed

    platform_sets(a=["a1", "x"], b=["y"], c=["a1"])
    reconcile(a=["a1"], b=["b1", "b2"], c=[])
    assert live() == routes(key, a=["a1", "x"], b=["b1", "b2", "y"], c=["a1"])

    reconcile(c=[], b=["b2"], a=[])
    assert live() == routes(key, c=["a1"], b=["b2", "y"], a=["x"])
    assert not reconcile(c=[], b=["b2"], a=[]).changed


def test_items_with_equal_lists_share_one_record():
    body = {"spec": {"routes": routes("name", a=["x"], b=["x"])}}
    assert json.loads(our_entries(body, (parse_path(PATH),))) == {PATH: ["x"]}
