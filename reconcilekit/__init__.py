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
    from reconcilekit._objects.identity import ObjectRef
    from reconcilekit._objects.manifests import load_manifests
    from reconcilekit._planning.action import Action
    from reconcilekit._planning.changes import Change
    from reconcilekit._planning.kinds import KindRule
    from reconcilekit._planning.plan import ActionPlan
    from reconcilekit._planning.pods.template import PodTemplate
    from reconcilekit._planning.policy import generated_secret, with_policy
    from reconcilekit._planning.readiness import Readiness
    from reconcilekit._planning.result import Outcome, Result, Waiting
    from reconcilekit._planning.revisions import revision
    from reconcilekit._planning.value_diff import Diff, diff
    from reconcilekit._reconciling.operating.conditions import Condition
    from reconcilekit._reconciling.operating.controller import Controller
    from reconcilekit._reconciling.operating.status import StatusWriter
    from reconcilekit._reconciling.reconciler import Reconciler
    from reconcilekit._reconciling.runs.outcome import RunOutcome
    from reconcilekit._reconciling.runs.runner import PodRunner
    from reconcilekit._watching.clock import Clock
    from reconcilekit._watching.machine import WatchEvent, WatchState
    from reconcilekit._watching.subscription import Notice, Subscription
    from reconcilekit._watching.watch import Watch

__all__ = [
    "Action",
    "ActionPlan",
    "ApiError",
    "ApplyError",
    "Change",
    "ClientPool",
    "Clock",
    "ClosedError",
    "Condition",
    "Controller",
    "Credentials",
    "CredentialsError",
    "Diff",
    "FrozenError",
    "InputError",
    "KindRule",
    "NotReadyError",
    "Notice",
    "ObjectRef",
    "Outcome",
    "OwnershipError",
    "PodRunner",
    "PodTemplate",
    "Pool",
    "PoolStats",
    "Readiness",
    "ReconcileKitError",
    "Reconciler",
    "RefusedError",
    "Result",
    "RunOutcome",
    "RunawayError",
    "StalePlanError",
    "StatusWriter",
    "Subscription",
    "UnreachableError",
    "Waiting",
    "Watch",
    "WatchEvent",
    "WatchState",
    "diff",
    "generated_secret",
    "load_manifests",
    "revision",
    "with_policy",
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
    "_objects.identity": ("ObjectRef",),
    "_objects.manifests": ("load_manifests",),
    "_planning.action": ("Action",),
    "_planning.changes": ("Change",),
    "_planning.kinds": ("KindRule",),
    "_planning.plan": ("ActionPlan",),
    "_planning.pods.template": ("PodTemplate",),
    "_planning.policy": ("generated_secret", "with_policy"),
    "_planning.readiness": ("Readiness",),
    "_planning.result": ("Outcome", "Result", "Waiting"),
    "_planning.revisions": ("revision",),
    "_planning.value_diff": ("Diff", "diff"),
    "_reconciling.operating.conditions": ("Condition",),
    "_reconciling.operating.controller": ("Controller",),
    "_reconciling.operating.status": ("StatusWriter",),
    "_reconciling.reconciler": ("Reconciler",),
    "_reconciling.runs.outcome": ("RunOutcome",),
    "_reconciling.runs.runner": ("PodRunner",),
    "_watching.clock": ("Clock",),
    "_watching.machine": ("WatchEvent", "WatchState"),
    "_watching.subscription": ("Notice", "Subscription"),
    "_watching.watch": ("Watch",),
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
