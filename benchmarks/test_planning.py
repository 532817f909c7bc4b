"""Planning with no cluster, beside the diff libraries and beside itself."""

import copy
import gc
import json
import tracemalloc

import dictdiffer
import jsonpatch
import pytest
from deepdiff import DeepDiff

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.generated import applications, corpus_or_generated
from tests.support import Other, config_map, deployment, manifest

CHANGED = "changed-by-the-benchmark"


def change(obj):
    """As a release does: a new image where there is one, else a new label."""
    containers = obj.get("spec", {}).get("template", {}).get("spec", {}).get("containers")
    if containers:
        containers[0]["image"] = CHANGED
    else:
        obj["metadata"].setdefault("labels", {})["release"] = CHANGED


@pytest.fixture(scope="module")
def live_and_desired(request):
    desired = corpus_or_generated(request.config, 22)
    with (
        ControlPlane() as plane,
        rk.Reconciler(plane.credentials, manager="bench", cache=False) as reconciler,
    ):
        reconciler.reconcile(desired, name="bench")
        other = Other(plane)
        live = [other.get(obj) for obj in desired]
        other.close()
    # The peers get the objects as people hand them over: less the status and the bookkeeping.
    bare = [{name: value for name, value in copy.deepcopy(obj).items() if name != "status"} for obj in live]
    for obj in bare:
        del obj["metadata"]["managedFields"]
    for obj in desired[7::10]:
        change(obj)
    return live, bare, desired


def test_building_and_rendering_a_plan(race, compare, live_and_desired):
    live, bare, desired = live_and_desired
    pairs = list(zip(bare, desired, strict=True))
    ways = {
        "ours": lambda: str(rk.ActionPlan.against(live, desired)),
        "DeepDiff": lambda: "\n".join(DeepDiff(old, new, verbose_level=2).pretty() for old, new in pairs),
        "dictdiffer": lambda: "\n".join(
            str(change) for old, new in pairs for change in dictdiffer.diff(old, new)
        ),
        "jsonpatch": lambda: "\n".join(jsonpatch.make_patch(old, new).to_string() for old, new in pairs),
    }
    changed = len(desired[7::10])
    assert len(rk.ActionPlan.against(live, desired)) == changed
    # The peers find the changes too, among every default that the server added.
    assert {name: way().count(CHANGED) for name, way in ways.items()} == dict.fromkeys(ways, changed)

    seconds = race(ways, rounds=5, repeats={"ours": 10})

    work = f"Plan {len(desired)} objects, a tenth changed"
    for peer in ("DeepDiff", "dictdiffer", "jsonpatch"):
        compare(work, peer, seconds["ours"], seconds[peer], at_least=100 if peer == "DeepDiff" else 5)


def test_reading_a_plans_text_again(race, compare):
    plan = rk.ActionPlan.between([], [deployment(f"host-{number}") for number in range(156)])
    small = rk.ActionPlan.between([], [deployment()])
    ways = {
        "read": lambda: str(plan),
        "read small": lambda: str(small),
        "render": lambda: str(rk.ActionPlan(plan.actions)),
    }
    assert ways["read"]() == ways["render"]()

    seconds = race(ways, rounds=15, repeats={"read": 10_000, "read small": 10_000})

    compare(
        "Read a plan's text, 156 hosts",
        "rendering it again",
        seconds["read"],
        seconds["render"],
        at_least=1000,
    )
    compare("Read a plan's text, 156 hosts", "1 host", seconds["read"], seconds["read small"], at_most=1.5)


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
    seconds = race(ways, rounds=11, repeats={"once": 10})

    compare(f"Ten times the {what}: time", "itself", seconds["ten times"], seconds["once"], at_most=12)
    compare(
        f"Ten times the {what}: memory",
        "itself",
        *map(peak_memory, reversed(ways.values())),
        at_most=12,
        unit="B",
    )
