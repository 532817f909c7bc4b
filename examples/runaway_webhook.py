"""A webhook that makes one Deployment create ReplicaSets without end, and its fix.

    python examples/runaway_webhook.py [fault|fix]

The webhook pins image tags to digests. Here the image is pushed just after the Deployment is created, so
the Deployment keeps its tag, and its ReplicaSet gets the digest. The Deployment controller does not
recognise that ReplicaSet, and makes another.
"""

import contextlib
import json
import subprocess
import sys
import time

from kubernetes import client

import reconcilekit as rk
from reconcilekit import admission
from reconcilekit.testing import ControlPlane, Webhook

TAG = "registry.example/shop:1"
PINNED = "registry.example/shop@sha256:" + "5d" * 32
SECONDS = 4
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "shop"},
    "spec": {
        "selector": {"matchLabels": {"app": "shop"}},
        "template": {
            "metadata": {"labels": {"app": "shop"}},
            "spec": {"containers": [{"name": "main", "image": TAG}]},
        },
    },
}


class Registry:
    """The first look-up comes a moment before the push."""

    def __init__(self):
        self.digests = {}

    def pin_images(self, template):
        for container in template["spec"]["containers"]:
            container["image"] = self.digests.get(container["image"], container["image"])
        self.digests[TAG] = PINNED


def faulty_webhook(review, registry):
    changed = review.object
    registry.pin_images(changed["spec"]["template"])
    return review.allow(changed)


def fixed_webhook(review, registry):
    return review.allow(admission.change_template(review.object, registry.pin_images))


def run(plane, webhook):
    """How many ReplicaSets the Deployment got, in how many seconds, and what the doctor found."""
    registry = Registry()
    with rk.ClientPool() as pool, pool.lease(plane.credentials) as api, fresh_namespace(api) as namespace:
        apps = client.AppsV1Api(api)

        def count():
            return len(apps.list_namespaced_replica_set(namespace).items)

        with Webhook(plane, namespace, ["deployments", "replicasets"], mutate=lambda r: webhook(r, registry)):
            began = time.monotonic()
            apps.create_namespaced_deployment(namespace, DEPLOYMENT)
            while not count():
                if time.monotonic() > began + 60:
                    raise TimeoutError(
                        "No ReplicaSet came. Does the control plane have the controller manager?"
                    )
                time.sleep(0.1)
            findings = doctor(plane, namespace)
            measured = count(), time.monotonic() - began, findings
            apps.delete_namespaced_deployment("shop", namespace)
    return measured


def doctor(plane, namespace):
    options = ["--kubeconfig", str(plane.kubeconfig), "-n", namespace, "--for", f"{SECONDS}s", "-o", "json"]
    done = subprocess.run([sys.executable, "-m", "reconcilekit", "doctor", *options], capture_output=True)
    if not done.stdout:
        raise RuntimeError(done.stderr.decode())
    return json.loads(done.stdout)["findings"]


@contextlib.contextmanager
def fresh_namespace(api):
    core = client.CoreV1Api(api)
    name = core.create_namespace({"metadata": {"generateName": "runaway-"}}).metadata.name
    try:
        yield name
    finally:
        core.delete_namespace(name)


def demonstrate(plane, modes=("fault", "fix")):
    for mode in modes:
        count, seconds, findings = run(plane, faulty_webhook if mode == "fault" else fixed_webhook)
        print(
            f"{mode + ':':<7}{count} ReplicaSet{'s' * (count != 1)} for one Deployment after {seconds:.0f} s"
        )
        for finding in findings:
            kind, name = finding["object"]["kind"], finding["object"]["name"]
            print(f"       doctor: {finding['problem']}: {kind} {name}, at {finding['fields'][0]['path']}")
        if not findings:
            print("       doctor: no findings")


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["fault"], ["fix"]):
        sys.exit(f"usage: {sys.argv[0]} [fault|fix]")
    with ControlPlane(controller_manager=True) as control_plane:
        demonstrate(control_plane, sys.argv[1:] or ("fault", "fix"))
