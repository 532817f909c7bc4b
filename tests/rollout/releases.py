"""An operator whose releases differ in their image. As a program, it takes a JSON file and works under a Lease."""

import json
import os
import sys
from pathlib import Path

import reconcilekit as rk
from tests.support import config_map, deployment

GOOD, BAD, FIXED = "example.invalid/app:1", "example.invalid/app:missing", "example.invalid/app:2"


def release(image, style="plain", on_call=lambda name: None):
    """With "stages" and "wait", a sound change to a front comes first, and the image only in a later visit."""

    def children(owner, ctx):
        name = owner["metadata"]["name"]
        on_call(name)
        login = ctx.get("v1", "Secret", name) or {}
        yield config_map(name)
        if style in ("stages", "wait"):
            yield deployment(f"{name}-front", env=[{"name": "BACKEND", "value": image}])
        if style == "wait" and not _serves(ctx.get("apps/v1", "Deployment", f"{name}-front"), image):
            raise rk.Wait("the front is not ready")
        settings = {"COLOUR": owner["spec"]["colour"], "LOGIN": login.get("metadata", {}).get("uid", "none")}
        main = deployment(name, image, env=[{"name": key, "value": each} for key, each in settings.items()])
        if style in ("roll", "on delete"):
            main["kind"] = "StatefulSet"
            main["spec"] |= {"replicas": 2, "serviceName": name, "updateStrategy": {"type": "OnDelete"}}
            main = rk.with_policy(main, roll=True) if style == "roll" else main
        yield rk.with_policy(main, stage=1) if style == "stages" else main

    return children


def _serves(front, image):
    return front and container_of(front)["env"][0]["value"] == image and is_complete(front)


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def is_complete(workload):
    status, wanted = workload["status"], workload["spec"]["replicas"]
    counts = {status.get(each) for each in ("replicas", "updatedReplicas", "availableReplicas")}
    return status.get("observedGeneration") == workload["metadata"]["generation"] and counts == {wanted}


def finalize(owner):
    """With it, the operator itself deletes an owner's children, so no test waits for the garbage collector."""
    return []


if __name__ == "__main__":
    settings = json.loads(Path(sys.argv[1]).read_text())
    credentials = rk.Credentials.from_kubeconfig(settings["kubeconfig"])
    function = release(settings["image"], on_call=lambda name: os.write(1, f"call {name}\n".encode()))
    with rk.Reconciler(credentials, manager="operator") as reconciler:
        where = {"namespace": credentials.namespace, "finalize": finalize}
        rk.run(
            rk.Controller(reconciler, *settings["kind"], function, **where),
            lease="operator",
            lease_duration=6,
        )
