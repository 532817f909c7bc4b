"""The objects that make up a Replication."""

import reconcilekit as rk


def copy_of(secret, namespace):
    """Without the original's labels and annotations, which would instruct controllers in the other namespace."""
    copy = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret["metadata"]["name"], "namespace": namespace},
        "type": secret["type"],
        "data": secret.get("data", {}),
    }
    return rk.with_policy(copy, on_immutable="recreate")  # a Secret's type cannot be changed in place
