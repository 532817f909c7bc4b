"""Copies a Secret into the namespaces that a selector picks, and removes a copy when it no longer does.

Apply crd.yaml and sample.yaml, then: python replicator.py

The operator may read and write Secrets everywhere, and must not lend that power to whoever creates a
Replication. So the Secret comes from the Replication's own namespace, and goes only where it is welcome.
"""

from manifests import copy_of
from model import ReplicationSpec, ReplicationStatus

import reconcilekit as rk

ACCEPTS = "example.com/accepts-secrets-from"  # on a Namespace: other namespaces, with commas between them


def copies(owner, ctx: rk.Context[ReplicationSpec]):
    home, spec = owner["metadata"]["namespace"], ctx.spec
    secret = ctx.require("v1", "Secret", spec.secret)  # while it is missing, the copies stay
    picked = ctx.list("v1", "Namespace", selector=spec.namespace_selector)
    targets = [namespace["metadata"]["name"] for namespace in picked if accepts(namespace, home)]
    ctx.status["namespaces"] = targets
    return [copy_of(secret, target) for target in targets]


def accepts(namespace, source):
    metadata = namespace["metadata"]
    welcome = metadata.get("annotations", {}).get(ACCEPTS, "").replace(",", " ").split()
    return source in welcome and source != metadata["name"] and "deletionTimestamp" not in metadata


crd = rk.crd("example.com/v1", "Replication", ReplicationSpec, status=ReplicationStatus)
reconciler = rk.Reconciler(manager="replicator")
# Without allow_empty, the last copy would never be pruned.
controller = rk.Controller(
    reconciler, "example.com/v1", "Replication", copies, spec=ReplicationSpec, allow_empty=True
)

if __name__ == "__main__":
    rk.run(controller, lease="replicator")
