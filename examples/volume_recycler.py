"""A volume recycler: for each released volume, run a pod that wipes it, then make it available again.

    python examples/volume_recycler.py [fault|fix]

The fault: every thread edits one shared pod template, so pods wipe each other's paths; and the wait for a pod
reconnects as fast as it can when the server closes its watch. The fix: a PodTemplate and a PodRunner.
"""

import contextlib
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from kubernetes import client, watch

import reconcilekit as rk
from reconcilekit.testing import ControlPlane, Fate, FaultyProxy, Kubelet

VOLUMES = 100
CLOSED_SECONDS = 1.5

RECYCLER_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "recycler"},
    "spec": {
        "restartPolicy": "Never",
        "volumes": [{"name": "volume", "hostPath": {"path": "/nowhere"}}],
        "containers": [
            {
                "name": "wipe",
                "image": "example.invalid/busybox:1",
                "command": ["find", "/scrub", "-mindepth", "1", "-delete"],
                "volumeMounts": [{"name": "volume", "mountPath": "/scrub"}],
            }
        ],
    },
}
TEMPLATE = rk.PodTemplate(RECYCLER_POD)


def faulty_wipe(core, namespace, volume, stop):
    pod, name = RECYCLER_POD, f"recycle-{volume.metadata.name}"  # not a copy
    pod["spec"]["volumes"][0]["hostPath"]["path"] = volume.spec.host_path.path
    with contextlib.suppress(client.ApiException):
        core.delete_namespaced_pod(name, namespace)  # what an earlier attempt may have left
    pod["metadata"]["name"] = name
    try:
        name = core.create_namespaced_pod(namespace, pod).metadata.name
    except client.ApiException:
        return False
    while not stop.is_set():  # no pause before it connects again
        for event in watch.Watch().stream(
            core.list_namespaced_pod, namespace, field_selector=f"metadata.name={name}", timeout_seconds=60
        ):
            if event["type"] == "DELETED" or event["object"].status.phase == "Failed":
                return False
            if event["object"].status.phase == "Succeeded":
                core.delete_namespaced_pod(name, namespace)
                return True
    return False


def fixed_wipe(runner, namespace, volume, stop):
    outcome = runner.run(
        TEMPLATE.with_volume("volume", {"hostPath": {"path": volume.spec.host_path.path}}),
        name=f"recycle-{volume.metadata.name}",
        run_id=volume.spec.claim_ref.uid,  # wiping the last claim's data says nothing about this one's
        owner=volume,
        namespace=namespace,
        deadline=600,
        cancel=stop,
    )
    return bool(outcome)


def recycle(credentials, namespace, *, fixed, stop=None):
    """One pass of the controller: every released volume at once."""
    stop = stop or threading.Event()
    with (
        rk.ClientPool() as pool,
        pool.lease(credentials) as api_client,
        rk.PodRunner(credentials, manager="volume-recycler", pool=pool) as runner,
        ThreadPoolExecutor(VOLUMES) as threads,
    ):
        core = client.CoreV1Api(api_client)

        def recycle_one(volume):
            wipe, using = (fixed_wipe, runner) if fixed else (faulty_wipe, core)
            if wipe(using, namespace, volume, stop):
                same_claim = {"op": "test", "path": "/spec/claimRef/uid", "value": volume.spec.claim_ref.uid}
                core.patch_persistent_volume(
                    volume.metadata.name, [same_claim, {"op": "remove", "path": "/spec/claimRef"}]
                )

        list(threads.map(recycle_one, unrecycled(core, namespace)))


def unrecycled(core, namespace):
    volumes = core.list_persistent_volume(label_selector=f"recycler={namespace}").items
    return [volume for volume in volumes if volume.spec.claim_ref]


@contextlib.contextmanager
def released_volumes(plane, count):
    """A namespace for the pods, and volumes whose claims have been deleted."""
    namespace = f"vol-{uuid.uuid4().hex[:6]}"
    with rk.ClientPool() as pool, pool.lease(plane.credentials) as api_client:
        core = client.CoreV1Api(api_client)
        core.create_namespace({"metadata": {"name": namespace}})
        try:
            for name in (f"{namespace}-{number:03}" for number in range(count)):
                spec = {
                    "capacity": {"storage": "1Gi"},
                    "accessModes": ["ReadWriteOnce"],
                    "storageClassName": namespace,
                    "hostPath": {"path": f"/volumes/{name}"},
                    "claimRef": {"namespace": namespace, "name": name, "uid": str(uuid.uuid4())},
                }
                metadata = {"name": name, "labels": {"recycler": namespace}}
                core.create_persistent_volume({"metadata": metadata, "spec": spec})
            yield core, namespace
        finally:
            core.delete_collection_persistent_volume(label_selector=f"recycler={namespace}")
            core.delete_namespace(namespace)


def has_wrong_path(pod):
    volume = pod["spec"]["volumes"][0]["hostPath"]["path"].removeprefix("/volumes/")
    return not pod["metadata"]["name"].startswith(f"recycle-{volume}")


def count_wrong_paths(plane, *, fixed):
    pods = []

    def succeed(pod):
        pods.append(pod)
        return Fate.exit(0)

    with released_volumes(plane, VOLUMES) as (core, namespace), Kubelet(plane, namespace, succeed):
        recycle(plane.credentials, namespace, fixed=fixed)
        return len(pods), sum(map(has_wrong_path, pods)), len(unrecycled(core, namespace))


def measure_closed_watch(plane, *, fixed):
    """One recycler waits for its pod, while a proxy in this process closes every watch at once."""
    stop = threading.Event()
    with (
        released_volumes(plane, 1) as (_, namespace),
        FaultyProxy(plane) as proxy,
        ThreadPoolExecutor(1) as thread,
    ):
        proxy.watch_fault = "close"
        waiting = thread.submit(recycle, proxy.credentials, namespace, fixed=fixed, stop=stop)

        def watches():
            return sum(request.is_watch for request in list(proxy.requests))

        try:
            while not (waiting.done() or watches() > 1):
                time.sleep(0.05)
            time.sleep(0.5)  # leave starting up out of the measurement
            began, cpu, earlier = time.monotonic(), time.process_time(), watches()
            time.sleep(CLOSED_SECONDS)
            measured = watches() - earlier, (time.process_time() - cpu) / (time.monotonic() - began)
        finally:
            stop.set()
        waiting.result()
        return measured


def demonstrate(plane, modes=("fault", "fix")) -> None:
    for mode in modes:
        pods, wrong, stuck = count_wrong_paths(plane, fixed=mode == "fix")
        print(f"{mode}: {wrong} of {pods} pods got the wrong path; {stuck} of {VOLUMES} volumes are stuck")
        watches, share = measure_closed_watch(plane, fixed=mode == "fix")
        print(
            f"{mode}: a closed watch cost {watches / CLOSED_SECONDS:.1f} connections a second, "
            f"and {share:.1%} of a core (with the proxy that closes it)"
        )


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["fault"], ["fix"]):
        sys.exit("usage: volume_recycler.py [fault|fix]")
    with ControlPlane(controller_manager=True) as control_plane:
        demonstrate(control_plane, sys.argv[1:] or ("fault", "fix"))
