"""An operator that updates a CronJob on every pass because the server filled in defaults, and its fix.

    python examples/hot_loop.py [fault|fix]

The live spec never equals the desired one, so the faulty operator always sees a difference. Its updates
change nothing, and so no watch shows them. The API server's audit log counts them here.
"""

import contextlib
import sys

from kubernetes import client

import reconcilekit as rk
from reconcilekit.testing import ControlPlane

PASSES = 100
USER = "hot-loop-operator"


def cron_job():
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "report", "image": "registry.example/report:1"}],
        "volumes": [{"name": "settings", "configMap": {"name": "report"}}],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": "report"},
        "spec": {"schedule": "0 3 1 1 *", "jobTemplate": {"spec": {"template": {"spec": pod}}}},
    }


def faulty_operator(credentials, namespace):
    with rk.ClientPool() as pool, pool.lease(credentials) as api:
        batch = client.BatchV1Api(api)
        for _ in range(PASSES):
            desired = cron_job()
            try:
                live = api.sanitize_for_serialization(batch.read_namespaced_cron_job("report", namespace))
            except client.ApiException as error:
                if error.status != 404:
                    raise
                batch.create_namespaced_cron_job(namespace, desired)
                continue
            if live["spec"] != desired["spec"]:
                batch.replace_namespaced_cron_job("report", namespace, desired)


def fixed_operator(credentials, namespace):
    with rk.Reconciler(credentials, manager="report-operator") as reconciler:
        for _ in range(PASSES):
            reconciler.reconcile([cron_job()], name="report", namespace=namespace)


def run(plane, operator):
    """The writes to the CronJob, all the requests, and the fields that the server added."""
    credentials = rk.Credentials.from_kubeconfig(plane.kubeconfig_for(USER))
    with rk.ClientPool() as pool, pool.lease(plane.credentials) as api, fresh_namespace(api) as namespace:
        audit = plane.audit(USER)
        operator(credentials, namespace)
        live = client.BatchV1Api(api).read_namespaced_cron_job("report", namespace)
        writes = [write for write in audit.writes if write.resource == "cronjobs"]
        return len(writes), len(audit.requests), rk.diff(cron_job()["spec"], live.spec).changes


@contextlib.contextmanager
def fresh_namespace(api):
    core = client.CoreV1Api(api)
    name = core.create_namespace({"metadata": {"generateName": "hot-loop-"}}).metadata.name
    try:
        yield name
    finally:
        core.delete_namespace(name)


def demonstrate(plane, modes=("fault", "fix")):
    for mode in modes:
        writes, requests, defaults = run(plane, faulty_operator if mode == "fault" else fixed_operator)
        measured = f"{writes} write{'s' * (writes != 1)} to the CronJob, {requests} requests in all"
        print(f"{mode + ':':<7}{PASSES} passes, {measured}")
        if mode == "fault":
            print(f"       the server added {len(defaults)} defaults, such as spec.{defaults[0].path}")


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["fault"], ["fix"]):
        sys.exit(f"usage: {sys.argv[0]} [fault|fix]")
    with ControlPlane() as control_plane:
        demonstrate(control_plane, sys.argv[1:] or ("fault", "fix"))
