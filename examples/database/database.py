"""A database with users, a restore, drained restarts, growing volumes and a last backup. All of it is in its plan.

Apply crd.yaml and sample.yaml, then: python database.py. In a cluster, use rbac.yaml and deployment.yaml.
"""

import os
from functools import partial

from manifests import backup_job, server, service
from model import DatabaseSpec
from sql import Sql

import reconcilekit as rk


def database(owner, ctx: rk.Context[DatabaseSpec]):
    name, spec, sql = owner["metadata"]["name"], ctx.spec, Sql(owner)
    live = ctx.get("apps/v1", "StatefulSet", name) or {}
    status = live.get("status", {})
    ctx.status["readyReplicas"] = status.get("readyReplicas", 0)

    # `require` waits while the Secret is missing, and a change to it calls this function again.
    login = ctx.require("v1", "Secret", spec.login)

    # Pods carry a checksum of the login. Without a secret key, their readers could test guesses against it.
    yield rk.generated_secret(f"{name}-checksum", "key")
    key = ctx.require("v1", "Secret", f"{name}-checksum")["data"]["key"]

    # A pod that is scaled away stays until it is drained.
    pods = sorted(ctx.list("v1", "Pod", selector={"database": name}), key=ordinal)
    leaving = [pod for pod in pods if ordinal(pod) >= spec.replicas and not sql.is_drained(pod)]
    replicas = ordinal(leaving[-1]) + 1 if leaving else spec.replicas
    yield service(name)
    yield rk.with_policy(server(name, spec, replicas, login, key), roll=True, on_immutable="grow")

    if not sql.is_healthy():  # while we wait, no ready pod restarts and nothing below runs
        raise rk.Wait("the replicas are catching up", after=5, reason="CatchingUp")
    for pod in reversed(leaving):
        yield rk.Effect(f"drain {pod['metadata']['name']} for good", partial(sql.drain, pod))

    # A roll takes the outdated pod with the highest ordinal, once all are ready, and after this effect.
    outdated = [pod for pod in pods if revision(pod) != status.get("updateRevision", revision(pod))]
    is_current = live and status.get("observedGeneration") == live["metadata"]["generation"]
    if outdated and is_current and len(pods) == spec.replicas and all(map(rk.readiness, pods)):
        pod = outdated[-1]
        yield rk.Effect(
            f"drain {pod['metadata']['name']}", partial(sql.drain, pod), once=pod["metadata"]["uid"]
        )

    # Stage 1 waits until the server is ready.
    if spec.restore and sql.is_empty():
        yield rk.Effect("restore a snapshot", partial(sql.restore, spec.restore), once=spec.restore, stage=1)
    for user in sorted(set(spec.users) - sql.users()):
        yield rk.Effect(f"create the user {user}", partial(sql.create_user, user), stage=1)


def last_backup(owner, ctx: rk.Context[DatabaseSpec]):
    """The server stays until the Job has succeeded. If there is no server, there is nothing to dump."""
    if ctx.get("apps/v1", "StatefulSet", owner["metadata"]["name"]):
        ctx.require("v1", "Secret", ctx.spec.login)
        yield backup_job(owner, ctx.spec)


def ordinal(pod):
    return int(pod["metadata"]["name"].rpartition("-")[2])


def revision(pod):
    return pod["metadata"]["labels"]["controller-revision-hash"]


reconciler = rk.Reconciler(manager="database-operator")
controller = rk.Controller(
    reconciler, "example.com/v1", "Database", database, spec=DatabaseSpec, finalize=last_backup
)

if __name__ == "__main__":
    host, port = os.getenv("POD_IP", "127.0.0.1"), int(os.getenv("PORT", "8081"))  # for the probes
    rk.run(controller, lease="database-operator", host=host, port=port)
