"""Removals after a CRD has changed whether a list or a map is atomic."""

import pytest

import reconcilekit as rk
from tests.support import crd, eventually, manifest, unique

TEXT = {"type": "string"}
WEB, ADMIN, THEIRS = ({"name": name, "port": "80"} for name in ("web", "admin", "theirs"))
BOTH = {"a": "1", "b": "2"}


def schema(atomic):
    def listed(items, kind):
        keys = {"x-kubernetes-list-map-keys": ["name"]} if kind == "map" else {}
        return {"type": "array", "items": items, "x-kubernetes-list-type": kind or "atomic", **keys}

    def item(**more):
        return {"type": "object", "required": ["name"], "properties": {"name": TEXT, "port": TEXT, **more}}

    texts = {"type": "object", "additionalProperties": TEXT}
    texts["x-kubernetes-map-type"] = "atomic" if atomic else "granular"
    properties = {
        "list": listed(item(map=texts), not atomic and "map"),
        "set": listed(TEXT, not atomic and "set"),
        "map": texts,
        "outer": listed(item(map=texts), "map"),
    }
    return {"type": "object", "properties": properties}


# The spec at first, what another manager applies after the schema has changed, the spec then, and the outcome.
CHANGES = {
    "item": ({"list": [WEB, ADMIN]}, None, {"list": [WEB]}, None),
    "renamed": ({"list": [ADMIN]}, None, {"list": [WEB]}, None),
    "field": ({"list": [WEB | {"map": BOTH}]}, None, {"list": [{"name": "web", "map": {"a": "1"}}]}, None),
    "set": ({"set": ["a", "b"]}, None, {"set": ["b"]}, None),
    "key": ({"map": BOTH}, None, {"map": {"a": "1"}}, None),
    "emptied": ({"map": BOTH, "list": [WEB]}, None, {"map": {}, "list": []}, None),
    "dropped": ({"map": BOTH, "list": [WEB], "set": ["a"]}, None, {"set": ["a"]}, None),
    "nested": ({"outer": [WEB | {"map": BOTH}]}, None, {"outer": [WEB | {"map": {"b": "2"}}]}, None),
}
SHARED = {
    "beside": (
        {"list": [WEB, ADMIN], "map": BOTH, "set": ["a", "b"]},
        {"list": [THEIRS], "map": {"c": "3"}, "set": ["c"]},
        {"list": [WEB], "map": {"a": "1"}, "set": ["a"]},
        {"list": [WEB, THEIRS], "map": {"a": "1", "c": "3"}, "set": ["a", "c"]},
    ),
    "left": (
        {"list": [WEB], "set": ["a"]},
        {"list": [THEIRS]},
        {"set": ["a"]},
        {"list": [THEIRS], "set": ["a"]},
    ),
}


@pytest.fixture
def relay(other):
    """Sets whether the kind's values are atomic, and returns a maker of its objects."""
    group = unique("g") + ".example.com"

    def make(name, spec):
        return manifest(f"{group}/v1", "Relay", name, spec=spec)

    def define(atomic):
        other.apply(crd("Relay", group, schema(atomic)))
        path, twice = other.path(make("", {}), named=False), make("probe", {"set": ["a", "a"]})
        eventually(lambda: other.send("POST", path, twice, dryRun="All")[0] == (201 if atomic else 422))
        return make

    return define


@pytest.mark.parametrize("was_atomic", [True, False])
def test_a_removal_is_made_after_the_schema_has_changed(was_atomic, relay, direct, new_reconciler, other):
    cases = CHANGES | SHARED if was_atomic else CHANGES
    make = relay(was_atomic)
    direct.reconcile([make(name, case[0]) for name, case in cases.items()], name="set")
    relay(not was_atomic)
    for name, (_, theirs, _, _) in cases.items():
        if theirs:
            other.apply(make(name, theirs))
    desired = [make(name, case[2]) for name, case in cases.items()]
    before = {name: other.get(make(name, {}))["metadata"]["generation"] for name in cases}

    direct.reconcile(desired, name="set")

    live = {name: other.get(make(name, {})) for name in cases}
    assert {name: obj["spec"] for name, obj in live.items()} == {
        name: c[3] or c[2] for name, c in cases.items()
    }
    assert {obj["metadata"]["generation"] - before[name] for name, obj in live.items()} == {1}
    assert not new_reconciler(cache=False).plan(desired, name="set")


def test_a_removal_from_what_is_still_atomic_takes_one_write(relay, direct, other, audit):
    make = relay(True)
    direct.reconcile([make("demo", {"list": [WEB, ADMIN], "map": BOTH})], name="set")
    audit.reset()
    smaller = make("demo", {"list": [WEB], "map": {"a": "1"}})
    direct.reconcile([smaller], name="set")
    assert other.get(smaller)["spec"] == smaller["spec"]
    assert len(audit.writes) == 1


def test_an_ignored_key_stays_in_a_map_that_was_atomic(relay, direct, other):
    make = relay(True)
    direct.reconcile([make("demo", {"map": BOTH | {"c": "3"}})], name="set")
    relay(False)
    other.apply(make("demo", {"map": {"d": "4"}}))
    smaller = rk.with_policy(make("demo", {"map": {"a": "1"}}), ignore=["spec.map.b"])
    direct.reconcile([smaller], name="set")
    assert other.get(smaller)["spec"]["map"] == BOTH | {"d": "4"}
