"""Primitives for Kubernetes operators that never hot-loop, leak or trample their own state.

The names in `__all__` are the public API, beside the modules without a leading underscore.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `as` tells a type checker that the name is exported
    from reconcilekit._auth.credentials import Credentials as Credentials
    from reconcilekit._controller.conditions import Condition as Condition
    from reconcilekit._controller.context import Context as Context
    from reconcilekit._controller.context import Wait as Wait
    from reconcilekit._controller.controller import Controller as Controller
    from reconcilekit._controller.preview_report import Preview as Preview
    from reconcilekit._controller.status import StatusWriter as StatusWriter
    from reconcilekit._diff.changes import Change as Change
    from reconcilekit._diff.changes import Diff as Diff
    from reconcilekit._diff.changes import diff as diff
    from reconcilekit._kinds.assess import readiness as readiness
    from reconcilekit._kinds.readiness import Readiness as Readiness
    from reconcilekit._kinds.table import KindRule as KindRule
    from reconcilekit._models.definition import crd as crd
    from reconcilekit._objects.errors import ApiError as ApiError
    from reconcilekit._objects.errors import Cause as Cause
    from reconcilekit._objects.errors import ClosedError as ClosedError
    from reconcilekit._objects.errors import CredentialsError as CredentialsError
    from reconcilekit._objects.errors import FrozenError as FrozenError
    from reconcilekit._objects.errors import InputError as InputError
    from reconcilekit._objects.errors import OwnershipError as OwnershipError
    from reconcilekit._objects.errors import ReconcileKitError as ReconcileKitError
    from reconcilekit._objects.errors import RefusedError as RefusedError
    from reconcilekit._objects.errors import RunawayError as RunawayError
    from reconcilekit._objects.errors import StalePlanError as StalePlanError
    from reconcilekit._objects.errors import UnreachableError as UnreachableError
    from reconcilekit._objects.identity import ObjectRef as ObjectRef
    from reconcilekit._objects.manifests import load_manifests as load_manifests
    from reconcilekit._plan.action import Action as Action
    from reconcilekit._plan.effect import Effect as Effect
    from reconcilekit._plan.plan import ActionPlan as ActionPlan
    from reconcilekit._plan.plan import ApplyError as ApplyError
    from reconcilekit._plan.plan import NotReadyError as NotReadyError
    from reconcilekit._plan.plan import Outcome as Outcome
    from reconcilekit._plan.plan import Result as Result
    from reconcilekit._plan.plan import Waiting as Waiting
    from reconcilekit._pods.template import PodTemplate as PodTemplate
    from reconcilekit._pool.base import PoolStats as PoolStats
    from reconcilekit._pool.client_pool import ClientPool as ClientPool
    from reconcilekit._pool.pool import Pool as Pool
    from reconcilekit._process.run import run as run
    from reconcilekit._reconciler.reconciler import Reconciler as Reconciler
    from reconcilekit._rollout.options import Rollout as Rollout
    from reconcilekit._runs.outcome import RunOutcome as RunOutcome
    from reconcilekit._runs.runner import PodRunner as PodRunner
    from reconcilekit._sets.desired import revision as revision
    from reconcilekit._sets.policy import generated_secret as generated_secret
    from reconcilekit._sets.policy import with_policy as with_policy
    from reconcilekit._watch.machine import Clock as Clock
    from reconcilekit._watch.machine import Watch as Watch
    from reconcilekit._watch.machine import WatchEvent as WatchEvent
    from reconcilekit._watch.machine import WatchState as WatchState
    from reconcilekit._watch.subscription import Notice as Notice
    from reconcilekit._watch.subscription import Subscription as Subscription

# Imported on first use, so that `reconcilekit --help` and pure planning stay quick.
_MODULES = {
    "_auth.credentials": ("Credentials",),
    "_pool.base": ("PoolStats",),
    "_pool.pool": ("Pool",),
    "_pool.client_pool": ("ClientPool",),
    "_objects.errors": (
        "ApiError",
        "Cause",
        "ClosedError",
        "CredentialsError",
        "FrozenError",
        "InputError",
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
    "_diff.changes": ("Change", "Diff", "diff"),
    "_kinds.table": ("KindRule",),
    "_plan.plan": ("ActionPlan", "ApplyError", "NotReadyError", "Outcome", "Result", "Waiting"),
    "_pods.template": ("PodTemplate",),
    "_sets.policy": ("generated_secret", "with_policy"),
    "_kinds.assess": ("readiness",),
    "_kinds.readiness": ("Readiness",),
    "_sets.desired": ("revision",),
    "_controller.conditions": ("Condition",),
    "_controller.context": ("Context", "Wait"),
    "_controller.controller": ("Controller",),
    "_plan.effect": ("Effect",),
    "_models.definition": ("crd",),
    "_controller.preview_report": ("Preview",),
    "_controller.status": ("StatusWriter",),
    "_process.run": ("run",),
    "_reconciler.reconciler": ("Reconciler",),
    "_rollout.options": ("Rollout",),
    "_runs.outcome": ("RunOutcome",),
    "_runs.runner": ("PodRunner",),
    "_watch.machine": ("Clock", "Watch", "WatchEvent", "WatchState"),
    "_watch.subscription": ("Notice", "Subscription"),
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _MODULES.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
