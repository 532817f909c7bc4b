"""A large scale-up whose plan is kept beside the owner: rendered once, or again for every status update.

The size is that of a public report against a ClickHouse operator, in which rendering took most of the CPU: two
clusters grow from 20 shards to 39, which makes 156 hosts, and the status is updated thousands of times.
Both ways would send the same status updates, so those are left out.
"""

import contextlib
import time

import dictdiffer
from kubernetes import client, config

import reconcilekit as rk
from benchmarks.operators import workload
from reconcilekit.testing import ControlPlane
from tests.shops import install_kind
from tests.support import Other, config_map, manifest

HEADING = "Plans"
UPDATES = 2000


def children(shards):
    hosts = [
        f"{cluster}-{shard}-{replica}" for cluster in "ab" for shard in range(shards) for replica in range(2)
    ]
    return [
        child
        for host in hosts
        for child in (
            config_map(host, macros=f"<replica>{host}</replica>"),
            manifest("v1", "Service", host, spec={"clusterIP": "None", "selector": {"app": host}}),
            workload("StatefulSet", host),
        )
    ]


def by_name(objects):
    return {f"{obj['kind']}/{obj['metadata']['name']}": obj for obj in objects}


def test_a_plan_that_is_stored_through_a_scale_up(race, compare, size):
    before, after, updates = children(20), children(39), range(size(UPDATES))
    with (
        ControlPlane() as plane,
        contextlib.closing(Other(plane)) as other,
        rk.Reconciler(plane.credentials, manager="bench") as reconciler,
        config.new_client_from_config(str(plane.kubeconfig)) as api_client,
    ):
        owner = other.create(manifest(*install_kind(other), "database"))
        other.create(config_map("by-hand"))
        writer, api, audit = rk.StatusWriter(reconciler), client.CoreV1Api(api_client), plane.audit("admin")

        def once():
            plan = rk.ActionPlan.between(before, after)
            for _ in updates:
                writer.store_plan(owner, plan)

        def every_time():
            plan = list(dictdiffer.diff(by_name(before), by_name(after)))
            for _ in updates:
                text = "\n".join(map(str, plan))
                api.patch_namespaced_config_map("by-hand", "default", {"data": {"plan": text}})

        # The updates are the repetition, so one round is enough.
        seconds = race({"once": once, "every time": every_time}, rounds=1, clock=time.process_time)
        assert len(audit.writes) == 1 + len(updates)
        stored = [each["data"]["plan"] for each in other.list("v1", "ConfigMap")]
    added = {obj["metadata"]["name"] for obj in after if obj not in before}
    assert [all(host in text for host in added) for text in stored] == [True, True]
    work = f"Keep the plan of a scale-up from 80 hosts to 156, through {UPDATES:,} status updates"
    compare(work, "rendering and storing it at each update", *seconds.values(), is_headline=True)
