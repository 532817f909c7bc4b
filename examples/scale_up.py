"""A scale-up that stores its plan on every status update: python examples/scale_up.py [fault|fix]

A database of 2 clusters with 2 replicas grows from 20 to 39 shards, which makes 156 hosts. Workers go through
the hosts, and each step of each host updates the status and stores the plan in a ConfigMap.

fault: the plan is rendered for every update, in no fixed order, so what is stored always differs. Then
    again in a fixed order, which shows the cost of rendering alone. Together they take about two minutes.
fix: it is rendered once, and the rest is equal. Then once more, with StatusWriter.store_plan as the store.
"""

import random
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from kubernetes import client

import reconcilekit as rk
from reconcilekit.testing import ControlPlane

CLUSTERS, REPLICAS = 2, 2
STEPS = ("started", "applied", "finished")
WORKERS = 4
GROUP = "scale-up.example.com"


def hosts(shards):
    return [f"db-{c}-{s}-{r}" for c in range(CLUSTERS) for s in range(shards) for r in range(REPLICAS)]


def objects_of(host):
    labels, ports = {"host": host}, {"http": 8123, "native": 9000, "interserver": 9009}
    container = {
        "name": "db",
        "image": "example.invalid/db:1",
        "ports": [{"name": name, "containerPort": port} for name, port in ports.items()],
        "resources": {"requests": {"cpu": "2", "memory": "8Gi"}},
        "readinessProbe": {"httpGet": {"path": "/ping", "port": "http"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/db"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "config", "configMap": {"name": host}}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    workload = {"serviceName": host, "selector": {"matchLabels": labels}, "template": template}
    service = {
        "clusterIP": "None",
        "selector": labels,
        "ports": [{"name": n, "port": p} for n, p in ports.items()],
    }
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": host}, "data": {"host": host}},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": host}, "spec": service},
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": host}, "spec": workload},
    ]


def store_by_hand(core, namespace, render):
    """Read, change and replace if it differs; try again after a conflict."""
    while True:
        stored = core.read_namespaced_config_map("plan", namespace)
        data = {"plan": render()}
        if stored.data == data:
            return
        stored.data = data
        try:
            core.replace_namespaced_config_map("plan", namespace, stored)
            return
        except client.ApiException as error:
            if error.status != 409:
                raise


def rendered_on_every_update(core, status, database, plan):
    def render():  # the order stands for that of a Go map, or of any unordered collection
        return str(rk.ActionPlan(random.sample(plan.actions, len(plan))))

    store_by_hand(core, database["metadata"]["namespace"], render)


def the_same_in_a_fixed_order(core, status, database, plan):
    store_by_hand(core, database["metadata"]["namespace"], lambda: str(rk.ActionPlan(plan.actions)))


def rendered_once(core, status, database, plan):
    store_by_hand(core, database["metadata"]["namespace"], lambda: str(plan))


def with_store_plan(core, status, database, plan):
    status.store_plan(database, plan)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    writes: int
    conflicts: int


def scale_up(plane, store, shards):
    namespace = user = f"scale-up-{uuid.uuid4().hex[:8]}"
    credentials = rk.Credentials.from_kubeconfig(plane.kubeconfig_for(user))
    before, after = ([obj for host in hosts(count) for obj in objects_of(host)] for count in shards)
    with (
        rk.ClientPool() as pool,
        pool.lease(credentials) as api_client,
        rk.Reconciler(credentials, manager="database-operator", pool=pool) as reconciler,
    ):
        core, status = client.CoreV1Api(api_client), rk.StatusWriter(reconciler)
        core.create_namespace({"metadata": {"name": namespace}})
        try:
            core.create_namespaced_config_map(namespace, {"metadata": {"name": "plan"}})
            body = {"apiVersion": f"{GROUP}/v1", "kind": "Database", "metadata": {"name": "db"}}
            custom = client.CustomObjectsApi(api_client)
            database = custom.create_namespaced_custom_object(GROUP, "v1", namespace, "databases", body)

            def reconcile(host):
                reconciler.reconcile(objects_of(host), name=host, namespace=namespace)

            for host in hosts(shards[0]):
                reconcile(host)
            audit, began, began_cpu = plane.audit(user), time.perf_counter(), time.process_time()
            plan = rk.ActionPlan.between(before, after, namespace=namespace)

            def visit(host):
                for step in STEPS:
                    if step == "applied":
                        reconcile(host)
                    status.write(database, fields={"progress": f"{host} {step}"})
                    store(core, status, database, plan)

            with ThreadPoolExecutor(WORKERS) as workers:
                list(workers.map(visit, hosts(shards[1])))
            seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - began_cpu
            writes = audit.writes
            return Cost(seconds, cpu_seconds, len(writes), sum(write.status == 409 for write in writes))
        finally:
            core.delete_namespace(namespace)


def compare(plane, stores, shards=(20, 39)):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"databases.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": "Database", "plural": "databases"},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        },
    }
    print(
        f"{shards[0]} to {shards[1]} shards: {len(hosts(shards[1]))} hosts, {len(STEPS)} status updates each"
    )
    costs = []
    with rk.Reconciler(plane.credentials, manager="scale-up", cache=False) as installer:
        installer.reconcile([definition], name="scale-up", wait=60)
        try:
            for store in stores:
                costs.append(cost := scale_up(plane, store, shards))
                print(
                    f"{'fault:' if store in FAULT else 'fix:':7}{store.__name__:27}{cost.seconds:5.1f} s, "
                    f"{cost.cpu_seconds:4.1f} s of CPU, {cost.writes:4} writes, conflicts: {cost.conflicts}"
                )
        finally:
            installer.delete(name="scale-up", delete_protected=True)
    return costs


FAULT, FIX = [rendered_on_every_update, the_same_in_a_fixed_order], [rendered_once, with_store_plan]


def demonstrate(plane):
    compare(plane, [rendered_on_every_update, *FIX], shards=(3, 6))  # the full size takes minutes


if __name__ == "__main__":
    chosen = {(): FAULT + FIX, ("fault",): FAULT, ("fix",): FIX}.get(tuple(sys.argv[1:]))
    if chosen is None:
        sys.exit("usage: scale_up.py [fault|fix]")
    with ControlPlane() as control_plane:
        compare(control_plane, chosen)
