"""Primitives for Kubernetes operators that never hot-loop, leak or trample their own state.

The names in `__all__` are the public API, beside the modules without a leading underscore.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reconcilekit._auth.credentials import Credentials
    from reconcilekit._controller.conditions import Condition
    from reconcilekit._controller.controller import Controller
    from reconcilekit._controller.status import StatusWriter
    from reconcilekit._diff.changes import Change
    from reconcilekit._diff.diff import Diff, diff
    from reconcilekit._kinds.readiness import Readiness
    from reconcilekit._kinds.table import KindRule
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
    from reconcilekit._plan.action import Action
    from reconcilekit._plan.plan import ActionPlan
    from reconcilekit._plan.result import Outcome, Result, Waiting
    from reconcilekit._pods.template import PodTemplate
    from reconcilekit._pool.client_pool import ClientPool
    from reconcilekit._pool.pool import Pool, PoolStats
    from reconcilekit._reconciler.reconciler import Reconciler
    from reconcilekit._runs.outcome import RunOutcome
    from reconcilekit._runs.runner import PodRunner
    from reconcilekit._sets.policy import generated_secret, with_policy
    from reconcilekit._sets.revisions import revision
    from reconcilekit._watch.clock import Clock
    from reconcilekit._watch.machine import WatchEvent, WatchState
    from reconcilekit._watch.subscription import Notice, Subscription
    from reconcilekit._watch.watch import Watch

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
    "_auth.credentials": ("Credentials",),
    "_pool.pool": ("Pool", "PoolStats"),
    "_pool.client_pool": ("ClientPool",),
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
    "_plan.action": ("Action",),
    "_diff.changes": ("Change",),
    "_kinds.table": ("KindRule",),
    "_plan.plan": ("ActionPlan",),
    "_pods.template": ("PodTemplate",),
    "_sets.policy": ("generated_secret", "with_policy"),
    "_kinds.readiness": ("Readiness",),
    "_plan.result": ("Outcome", "Result", "Waiting"),
    "_sets.revisions": ("revision",),
    "_diff.diff": ("Diff", "diff"),
    "_controller.conditions": ("Condition",),
    "_controller.controller": ("Controller",),
    "_controller.status": ("StatusWriter",),
    "_reconciler.reconciler": ("Reconciler",),
    "_runs.outcome": ("RunOutcome",),
    "_runs.runner": ("PodRunner",),
    "_watch.clock": ("Clock",),
    "_watch.machine": ("WatchEvent", "WatchState"),
    "_watch.subscription": ("Notice", "Subscription"),
    "_watch.watch": ("Watch",),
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
