"""Keeps each RemoteApp's objects in another cluster, whose kubeconfig is in a Secret beside it.

Apply crd.yaml and sample.yaml, then: python clusters.py
"""

from base64 import b64decode

from manifests import anchor, remote_objects, remote_set
from model import RemoteAppSpec

import reconcilekit as rk

pool = rk.ClientPool()


def remote_app(owner, ctx: rk.Context[RemoteAppSpec]):
    with connect(ctx) as remote:
        ctx.status["hasConnected"] = True
        # The anchor is the only local child. It comes first, so that `take_down` can tell an orphaning by it.
        yield anchor(owner)
        ctx.require("v1", "ConfigMap", anchor(owner)["metadata"]["name"])
        result = remote.reconcile(remote_objects(owner, ctx.spec), **remote_set(owner, ctx.spec), prune=True)
    if not result.ready:
        raise rk.Wait("; ".join(map(str, result.waiting)), after=5)
    ctx.revisit(ctx.spec.interval_seconds)  # we watch nothing over there


def take_down(owner, ctx: rk.Context[RemoteAppSpec]):
    live = ctx.get("v1", "ConfigMap", anchor(owner)["metadata"]["name"])
    # --cascade=orphan shows first as a finalizer, and afterwards as children with no owner reference.
    if "orphan" in owner["metadata"]["finalizers"] or (live and "ownerReferences" not in live["metadata"]):
        return
    if live or owner.get("status", {}).get("hasConnected"):
        with connect(ctx) as remote:
            result = remote.delete(**remote_set(owner, ctx.spec))
        if not result.ready:
            raise rk.Wait("; ".join(map(str, result.waiting)), after=5)


def connect(ctx):
    name = ctx.spec.kubeconfig_secret
    kubeconfig = ctx.require("v1", "Secret", name).get("data", {}).get("kubeconfig")
    if not kubeconfig:
        raise rk.Wait(f"the Secret {name} has no key named kubeconfig")
    # A tenant wrote this text, so it may run no plugin and name no file of ours. The tenant still
    # chooses the server and the proxy: limit where the operator can connect, as with a NetworkPolicy.
    credentials = rk.Credentials.from_kubeconfig_text(b64decode(kubeconfig))
    return rk.Reconciler(credentials, manager="clusters-operator", pool=pool, cache=False, timeout=10)


reconciler = rk.Reconciler(manager="clusters-operator", pool=pool)
controller = rk.Controller(
    reconciler, "example.com/v1", "RemoteApp", remote_app, spec=RemoteAppSpec, finalize=take_down, timeout=60
)

if __name__ == "__main__":
    rk.run(controller, lease="clusters-operator")
