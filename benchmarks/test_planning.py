"""Planning, beside the diff libraries. The times are the CPU time of this process."""

import copy
import hashlib
import time
from itertools import starmap

import dictdiffer
import jsonpatch
import orjson
import pytest
from deepdiff import DeepDiff

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.support import Other, eventually

HEADING = "Plans"
CHANGED = "changed-by-the-benchmark"


def change(obj):
    """As a release does: a new image where there is one, else a new label."""
    containers = obj.get("spec", {}).get("template", {}).get("spec", {}).get("containers")
    if containers:
        containers[0]["image"] = CHANGED
    else:
        obj["metadata"].setdefault("labels", {})["release"] = CHANGED


@pytest.fixture(scope="module")
def cluster(manifests):
    """A Reconciler with a current cache, what it applied, and those objects as the server has them."""
    _, applied = manifests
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
FILTERED = "dictdiffer, on the objects whose hash changed"
TARGETS = {"small": {"dictdiffer": 2}, "real": {"dictdiffer": 5, "DeepDiff": 100}}


def release(applied, which):
    desired = copy.deepcopy(applied)
    for obj in desired[which]:
        change(obj)
    return desired, len(desired[which])


def timed(race, ways, changed, rounds):
    # The peers find the changes too, among every default that the server added.
    assert {name: way().count(CHANGED) for name, way in ways.items()} == dict.fromkeys(ways, changed)
    return race(ways, rounds=rounds, clock=time.process_time)


def test_a_plan_against_objects_in_hand(race, compare, cluster, manifests):
    (_, applied, live), (sort, _) = cluster, manifests
    desired, changed = release(applied, slice(7, None, 10))
    assert len(rk.ActionPlan.against(live, desired)) == changed
    ways = {"ours": lambda: str(rk.ActionPlan.against(live, desired))}
    pairs = list(zip(map(bare, live), desired, strict=True))
    ways |= {name: lambda diff=diff: "\n".join(starmap(diff, pairs)) for name, diff in DIFFS.items()}
    slow = {"DeepDiff": ways.pop("DeepDiff")}  # it takes seconds, which even out the noise in one round
    seconds = timed(race, ways, changed, 11) | timed(race, slow, changed, 1)
    work = f"`ActionPlan.against` {len(live)} {sort} objects, a tenth changed"
    for name in DIFFS:
        compare(
            work, name, seconds["ours"], seconds[name], at_least=TARGETS[sort].get(name), is_headline=True
        )


@pytest.mark.parametrize(("share", "which"), [("a tenth", slice(7, None, 10)), ("all", slice(None))])
def test_a_plan_against_the_cluster(race, compare, cluster, manifests, share, which):
    """The peer is handed the live objects. `Reconciler.plan` reads those that changed, and that is timed."""
    (reconciler, applied, live), (sort, _) = cluster, manifests
    desired, changed = release(applied, which)
    assert len(reconciler.plan(desired, name="bench")) == changed
    pairs, digests = list(zip(map(bare, live), desired, strict=True)), set(map(digest, applied))
    ways = {
        "ours": lambda: str(reconciler.plan(desired, name="bench")),
        # A Reconciler passes over an object that is as it was in the last plan, so the peer does that too.
        FILTERED: lambda: "\n".join(
            DIFFS["dictdiffer"](old, new) for old, new in pairs if digest(new) not in digests
        ),
    }
    seconds = timed(race, ways, changed, 5)
    compare(f"`Reconciler.plan` of {len(live)} {sort} objects, {share} changed", FILTERED, *seconds.values())
