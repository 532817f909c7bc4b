"""The test kit: a real control plane on loopback. Install it with `reconcilekit[testing]`.

`ControlPlane` runs the servers and counts requests. `Kubelet`, `Webhook` and `FaultyProxy` attach to one.
`assert_converges` and `assert_settles` check an operator, and `assert_idempotent` a mutator. `render` calls an
operator's function with no server, and needs no extra.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reconcilekit.testing._assertions import assert_idempotent as assert_idempotent
    from reconcilekit.testing._assertions import assert_settles as assert_settles
    from reconcilekit.testing._control_plane import AuditLog as AuditLog
    from reconcilekit.testing._control_plane import ControlPlane as ControlPlane
    from reconcilekit.testing._control_plane import Request as Request
    from reconcilekit.testing._converges import assert_converges as assert_converges
    from reconcilekit.testing._key_pair import KeyPair as KeyPair
    from reconcilekit.testing._kubelet import Fate as Fate
    from reconcilekit.testing._kubelet import Kubelet as Kubelet
    from reconcilekit.testing._programs import ControlPlaneError as ControlPlaneError
    from reconcilekit.testing._proxy import FaultyProxy as FaultyProxy
    from reconcilekit.testing._proxy import ProxiedRequest as ProxiedRequest
    from reconcilekit.testing._render import Rendered as Rendered
    from reconcilekit.testing._render import render as render
    from reconcilekit.testing._webhook import Webhook as Webhook

# Imported on first use: every pytest run loads the plugin in this package, whatever it tests.
_MODULE_OF = {
    "AuditLog": "_control_plane",
    "ControlPlane": "_control_plane",
    "ControlPlaneError": "_programs",
    "Fate": "_kubelet",
    "FaultyProxy": "_proxy",
    "KeyPair": "_key_pair",
    "Kubelet": "_kubelet",
    "ProxiedRequest": "_proxy",
    "Rendered": "_render",
    "Request": "_control_plane",
    "Webhook": "_webhook",
    "assert_converges": "_converges",
    "assert_idempotent": "_assertions",
    "assert_settles": "_assertions",
    "render": "_render",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)
