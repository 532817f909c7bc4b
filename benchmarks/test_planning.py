"""Planning, beside the diff libraries and beside itself. The times are the CPU time of this process."""

import copy
import gc
import hashlib
import json
import time
import tracemalloc
from itertools import starmap

import dictdiffer
import jsonpatch
import orjson
import pytest
from deepdiff import DeepDiff

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.generated import applications, corpus_or_generated
from tests.support import Other, config_map, deployment, eventually, manifest

CHANGED = "changed-by-the-benchmark"


def change(obj):
    """As a release does: a new image where there is one, else a new label."""
    containers = obj.get("spec", {}).get("template", {}).get("spec", {}).get("containers")
    if containers:
        containers[0]["image"] = CHANGED
    else:
        obj["metadata"].setdefault("labels", {})["release"] = CHANGED


@pytest.fixture(scope="module")
def cluster(request):
    """A Reconciler with a current cache, what it applied, and those objects as the server has them."""
    applied = corpus_or_generated(request.config, 22)
    with ControlPlane() as plane, rk.Reconciler(plane.credentials, manager="bench") as reconciler:
        reconciler.reconcile(applied, name="bench")
        other = Other(plane)
        live = [other.get(obj) for obj in applied]
        other.close()
        audit = plane.audit("admin")

        def plans_from_the_cache():
            audit.reset()
            return not reconciler.plan(applied, name="bench") and all(
                r.verb == "watch" for r in audit.requests
            )

        eventually(plans_from_the_cache, 120)
        yield reconciler, applied, live


def bare(live):
    """As people hand an object to a diff library: less the status and the bookkeeping."""
    metadata = {name: value for name, value in live["metadata"].items() if name != "managedFields"}
    return {name: value for name, value in live.items() if name != "status"} | {"metadata": metadata}


def digest(obj):
    return hashlib.sha256(orjson.dumps(obj, option=orjson.OPT_SORT_KEYS)).digest()


DIFFS = {
    "dictdiffer": lambda old, new: "\n".join(map(str, dictdiffer.diff(old, new))),
    "jsonpatch": lambda old, new: jsonpatch.make_patch(old, new).to_string(),
    "DeepDiff": lambda old, new: DeepDiff(old, new, verbose_level=2).pretty(),
}
FILTERED = "dictdiffer behind a hash check"


@pytest.mark.on_manifests
@pytest.mark.parametrize(("share", "which"), [("a tenth", slice(7, None, 10)), ("all", slice(None))])
def test_building_and_rendering_a_plan(race, compare, cluster, share, which):
    """The peers are handed the live objects. `Reconciler.plan` reads those that changed, and that is timed."""
    reconciler, applied, live = cluster
    desired = copy.deepcopy(applied)
    for obj in desired[which]:
        change(obj)
    pairs, digests = list(zip(map(bare, live), desired, strict=True)), set(map(digest, applied))
    ours = {
        "Reconciler.plan": lambda: str(reconciler.plan(desired, name="bench")),
        "ActionPlan.against": lambda: str(rk.ActionPlan.against(live, desired)),
    }
    peers = {name: lambda diff=diff: "\n".join(starmap(diff, pairs)) for name, diff in DIFFS.items()}
    # A Reconciler passes over an object that is as it was in the last plan, so a peer gets to do that too.
    peers[FILTERED] = lambda: "\n".join(
        DIFFS["dictdiffer"](old, new) for old, new in pairs if digest(new) not in digests
    )
    if share == "all":  # every library does the same work as for a tenth, so one stands for them
        peers = {"dictdiffer": peers["dictdiffer"]}
    ways, changed = ours | peers, len(desired[which])
    assert len(reconciler.plan(desired, name="bench")) == len(rk.ActionPlan.against(live, desired)) == changed
    # The peers find the changes too, among every default that the server added.
    assert {name: way().count(CHANGED) for name, way in ways.items()} == dict.fromkeys(ways, changed)

    seconds = race(ways, rounds=5, repeats=dict.fromkeys([*ours, "dictdiffer"], 3), clock=time.process_time)

    targets = {
        "Reconciler.plan": {"dictdiffer": 1, FILTERED: None},
        "ActionPlan.against": {"dictdiffer": 5, "jsonpatch": 5, "DeepDiff": 100},
    }
    for way, by_peer in targets.items():
        for peer in (peer for peer in by_peer if peer in peers):
            at_least = by_peer[peer] if share == "a tenth" or way == "Reconciler.plan" else None
            compare(f"{way}, {share} changed", peer, seconds[way], seconds[peer], at_least=at_least)


def more_objects(size):
    live, desired = applications(size * 20), applications(size * 20)
    for obj in desired[7::10]:
        change(obj)
    return live, desired


def more_items(size):
    def side(tenth):
        env = [{"name": f"V{i}", "value": tenth if i % 10 == 0 else "same"} for i in range(size * 1000)]
        rules = [{"host": f"h{i}", "port": tenth if i % 10 == 0 else "same"} for i in range(size * 1000)]
        return [deployment(env=env), manifest("example.com/v1", "Router", "demo", spec={"rules": rules})]

    return side("old"), side("new")


def more_text(size):
    text = "a line of configuration\n" * (size * 4000)
    return [config_map(text=text + "old")], [config_map(text=text + "new")]


def peak_memory(work):
    gc.collect()
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    ("what", "make"), [("objects", more_objects), ("list items", more_items), ("text", more_text)]
)
def test_ten_times_the_input(race, compare, what, make):
    def planner(size):
        before, after = json.loads(json.dumps(make(size)))
        assert rk.ActionPlan.against(before, after)
        return lambda: (rk.ActionPlan.against(before, after), rk.ActionPlan.between(before, after))

    ways = {"once": planner(1), "ten times": planner(10)}
    seconds = race(ways, rounds=11, repeats={"once": 10}, clock=time.process_time)

    compare(f"Ten times the {what}: time", "itself", seconds["ten times"], seconds["once"], at_most=12)
    compare(
        f"Ten times the {what}: memory",
        "itself",
        *map(peak_memory, reversed(ways.values())),
        at_most=12,
        unit="B",
    )
