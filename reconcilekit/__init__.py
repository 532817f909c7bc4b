"""Primitives for Kubernetes operators that never hot-loop, leak or trample their own state.

The names in `__all__` are the public API, beside the modules without a leading underscore.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reconcilekit._clients.credentials import Credentials
    from reconcilekit._clients.lease_pool import Pool, PoolStats
    from reconcilekit._clients.pool import ClientPool
    from reconcilekit._objects.errors import (
        ApiError,
        ApplyError,
        ClosedError,
        CredentialsError,
        FrozenError,
        InputError,
        NotReadyError,
        OwnershipError,
        ReconcileKitError,
        RefusedError,
        RunawayError,
        StalePlanError,
        UnreachableError,
    )

__all__ = [
    "ApiError",
    "ApplyError",
    "ClientPool",
    "ClosedError",
    "Credentials",
    "CredentialsError",
    "FrozenError",
    "InputError",
    "NotReadyError",
    "OwnershipError",
    "Pool",
    "PoolStats",
    "ReconcileKitError",
    "RefusedError",
    "RunawayError",
    "StalePlanError",
    "UnreachableError",
]

# Imported on first use, so that `reconcilekit --help` and pure planning stay quick.
_MODULES = {
    "_clients.credentials": ("Credentials",),
    "_clients.lease_pool": ("Pool", "PoolStats"),
    "_clients.pool": ("ClientPool",),
    "_objects.errors": (
        "ApiError",
        "ApplyError",
        "ClosedError",
        "CredentialsError",
        "FrozenError",
        "InputError",
        "NotReadyError",
        "OwnershipError",
        "ReconcileKitError",
        "RefusedError",
        "RunawayError",
        "StalePlanError",
        "UnreachableError",
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
