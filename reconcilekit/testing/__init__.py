"""The test kit: a real control plane on loopback. Install it with `reconcilekit[testing]`.

`ControlPlane` runs the servers and counts requests. `Kubelet`, `Webhook` and `FaultyProxy` attach to one.
`assert_settles` and `assert_idempotent` check an operator and a mutator for loops.
"""

from reconcilekit.testing._assertions import assert_idempotent, assert_settles
from reconcilekit.testing._control_plane import AuditLog, ControlPlane, Request
from reconcilekit.testing._key_pair import KeyPair
from reconcilekit.testing._kubelet import Fate, Kubelet
from reconcilekit.testing._programs import ControlPlaneError
from reconcilekit.testing._proxy import FaultyProxy, ProxiedRequest
from reconcilekit.testing._webhook import Webhook

__all__ = [
    "AuditLog",
    "ControlPlane",
    "ControlPlaneError",
    "Fate",
    "FaultyProxy",
    "KeyPair",
    "Kubelet",
    "ProxiedRequest",
    "Request",
    "Webhook",
    "assert_idempotent",
    "assert_settles",
]
