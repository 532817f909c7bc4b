"""A database that rolls when its login changes, and is backed up before it is deleted.

Apply crd.yaml and sample.yaml, then: python database.py. In a cluster, use rbac.yaml and deployment.yaml.
"""

import os

from manifests import backup_job, server, service
from model import DatabaseSpec

import reconcilekit as rk


def database(owner, ctx: rk.Context[DatabaseSpec]):
    name, spec = owner["metadata"]["name"], ctx.spec
    live = ctx.get("apps/v1", "StatefulSet", name) or {}
    ctx.status["readyReplicas"] = live.get("status", {}).get("readyReplicas", 0)

    # `require` waits while the Secret is missing, and a change to it calls this function again.
    login = ctx.require("v1", "Secret", spec.login)

    # Pods carry a checksum of the login. Without a secret key, their readers could test guesses against it.
    yield rk.generated_secret(f"{name}-checksum", "key")
    key = ctx.require("v1", "Secret", f"{name}-checksum")["data"]["key"]

    yield service(name)
    yield server(name, spec, rolls_with=login, key=key)


def last_backup(owner, ctx: rk.Context[DatabaseSpec]):
    """The server stays until the Job has succeeded. If there is no server, there is nothing to dump."""
    if ctx.get("apps/v1", "StatefulSet", owner["metadata"]["name"]):
        ctx.require("v1", "Secret", ctx.spec.login)
        yield backup_job(owner, ctx.spec)


reconciler = rk.Reconciler(manager="database-operator")
controller = rk.Controller(
    reconciler, "example.com/v1", "Database", database, spec=DatabaseSpec, finalize=last_backup
)

if __name__ == "__main__":
    host, port = os.getenv("POD_IP", "127.0.0.1"), int(os.getenv("PORT", "8081"))  # for the probes
    rk.run(controller, lease="database-operator", host=host, port=port)
