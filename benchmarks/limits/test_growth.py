"""The time and the memory of a plan grow in step with its input."""

import gc
import json
import time
import tracemalloc

import pytest

import reconcilekit as rk
from benchmarks.test_planning import change
from tests.generated import applications
from tests.support import config_map, deployment, manifest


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
