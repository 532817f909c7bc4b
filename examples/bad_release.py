"""Ships a release whose image cannot be pulled: first to every owner at once, and then paced, as by default.

It starts a control plane of its own: python bad_release.py
"""

from functools import partial

import yaml

import reconcilekit as rk
from reconcilekit.testing import ControlPlane, Fate, Kubelet

KIND, COUNT = ("releases.example.com/v1", "Database"), 20
GOOD, MISSING, CORRECTED = (f"example.invalid/database:{tag}" for tag in ("1.0", "2.O", "2.0"))
CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.releases.example.com}
spec:
  group: releases.example.com
  scope: Namespaced
  names: {kind: Database, plural: databases}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def database(image, owner):
    name = owner["metadata"]["name"]
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}}
    spec = {"selector": {"matchLabels": {"app": name}}, "strategy": {"type": "Recreate"}, "template": pod}
    yield {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def fate(pod):
    return Fate.image_not_pulled() if pod["spec"]["containers"][0]["image"] == MISSING else None


def ship(plane, reconciler, namespace, image, until, **options):
    """Run a release until `until` holds for the owners that are down and those that are held. Returns both."""
    function, conditions = partial(database, image), {}
    with (
        rk.Controller(reconciler, *KIND, function, namespace=namespace, **options),
        rk.Watch(plane.credentials, *KIND, namespace=namespace) as owners,
    ):
        for _, owner in owners:
            listed = owner.get("status", {}).get("conditions", [])
            conditions[owner["metadata"]["name"]] = {each["type"]: each for each in listed}
            down = [each for each in conditions.values() if each.get("Ready", {}).get("status") != "True"]
            held = [each["UpToDate"]["message"] for each in conditions.values() if "UpToDate" in each]
            if len(conditions) == COUNT and until(down, held):
                break
    return down, held


def install(plane, reconciler, namespace):
    owners = [
        {"apiVersion": KIND[0], "kind": KIND[1], "metadata": {"name": f"db-{number}", "namespace": namespace}}
        for number in range(COUNT)
    ]
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    reconciler.reconcile([home, *owners], name=namespace)
    ship(plane, reconciler, namespace, GOOD, lambda down, held: not down)


def demonstrate(plane):
    with rk.Reconciler(plane.credentials, manager="database-operator") as reconciler:
        reconciler.reconcile([yaml.safe_load(CRD)], name="definitions", wait=30)
        with Kubelet(plane, "unpaced", fate):
            install(plane, reconciler, "unpaced")
            down, _ = ship(
                plane, reconciler, "unpaced", MISSING, lambda down, held: len(down) == COUNT, rollout=None
            )
            print(f"With rollout=None: {len(down)} of {COUNT} databases are down.")
        with Kubelet(plane, "paced", fate):
            install(plane, reconciler, "paced")
            down, held = ship(
                plane, reconciler, "paced", MISSING, lambda down, held: len(down + held) == COUNT
            )
            print(
                f"By default: {len(down)} of {COUNT} databases are down. The other {len(held)} stay Ready, and say:"
            )
            print(f"  {held[0]}")
            down, _ = ship(plane, reconciler, "paced", CORRECTED, lambda down, held: not (down or held))
            print(
                f"The corrected release reaches them all by itself: {len(down)} of {COUNT} databases are down."
            )


if __name__ == "__main__":
    with ControlPlane(controller_manager=True) as control_plane:
        demonstrate(control_plane)
