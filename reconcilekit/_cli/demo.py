"""The command `demo`: the main job, five faults beside their fixes, and a release, on a control plane of its own."""

import logging
import runpy
from argparse import Namespace
from pathlib import Path

from reconcilekit._cli.terminal import Progress, paint, paint_plan
from reconcilekit._objects.manifests import load_manifests
from reconcilekit._reconciler.reconciler import Reconciler
from reconcilekit.testing import ControlPlane

_PACKAGE = Path(__file__).parents[1]
_EXAMPLES = _PACKAGE / "_examples" if (_PACKAGE / "_examples").is_dir() else _PACKAGE.parent / "examples"
_FAULTS = {
    "multi_cluster": "Clients that are made and never closed",
    "runaway_webhook": "Admission that makes a controller create children without end",
    "hot_loop": "Server defaults read as a difference",
    "volume_recycler": "A shared pod template edited in place, and a watch that spins",
    "scale_up": "A plan rendered again on every status update",
}


def run(_: Namespace) -> int:
    logging.getLogger("reconcilekit").setLevel(logging.ERROR)  # the faults are on purpose
    plane = ControlPlane(controller_manager=True)
    try:
        with Progress("starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1"):
            plane.start()
        _main_job(plane)
        for number, (name, fault) in enumerate(_FAULTS.items(), 1):
            _heading(f"Fault {number} of {len(_FAULTS)}. {fault} (examples/{name}.py)")
            runpy.run_path(str(_EXAMPLES / f"{name}.py"))["demonstrate"](plane)
        _heading("Preview an operator's upgrade before it ships (examples/upgrade.py)")
        runpy.run_path(str(_EXAMPLES / "upgrade.py"))["demonstrate"](plane)
        _heading("Ship a release whose image cannot be pulled (examples/bad_release.py)")
        runpy.run_path(str(_EXAMPLES / "bad_release.py"))["demonstrate"](plane)
    finally:
        plane.stop()
    return 0


def _main_job(plane: ControlPlane) -> None:
    from kubernetes import client

    from reconcilekit._pool.client_pool import ClientPool

    desired, audit = load_manifests(_EXAMPLES / "guestbook"), plane.audit("admin")
    with Reconciler(plane.credentials, manager="demo") as reconciler, reconciler.subscribe() as notices:
        _heading("Apply examples/guestbook")
        print(reconciler.reconcile(desired, name="guestbook").plan.summary())

        _heading("Someone scales the Deployment and edits the Service's port behind our back")
        with ClientPool() as pool, pool.lease(plane.credentials) as api:
            where = {"name": "guestbook", "namespace": "default", "field_manager": "kubectl-edit"}
            port = [{"op": "replace", "path": "/spec/ports/0/port", "value": 8000}]
            client.AppsV1Api(api).patch_namespaced_deployment(body={"spec": {"replicas": 9}}, **where)
            client.CoreV1Api(api).patch_namespaced_service(body=port, **where)
        while len(plan := reconciler.plan(desired, name="guestbook")) < 2 and notices.get(10):
            pass
        print(paint_plan(str(plan)))

        _heading("Mend it")
        print(*reconciler.apply(plan).outcomes, sep="\n")

        _heading("Reconcile 1,000 times more")
        audit.reset()
        changed = sum(reconciler.reconcile(desired, name="guestbook").changed for _ in range(1000))
        print(f"{changed} changes and {len(audit.requests)} requests, by the server's audit log")
        reconciler.delete(name="guestbook")


def _heading(text: str) -> None:
    print(f"\n{paint(f'== {text}', 'bold')}", flush=True)
