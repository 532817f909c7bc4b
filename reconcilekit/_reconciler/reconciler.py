"""The Reconciler: desired objects in, a settled cluster out."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import Discovery
from reconcilekit._auth.credentials import Credentials
from reconcilekit._kinds.table import KindRule, Kinds
from reconcilekit._objects.errors import ClosedError, InputError
from reconcilekit._objects.reading import as_list
from reconcilekit._objects.selectors import Selector
from reconcilekit._plan.plan import ActionPlan, Outcome, Result
from reconcilekit._pool.client_pool import ClientPool
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.execute import execute
from reconcilekit._reconciler.request import Options, Trigger
from reconcilekit._reconciler.steps import Plan
from reconcilekit._reconciler.writers import DryRunWriter, LiveWriter
from reconcilekit._sets.marks import check_manager
from reconcilekit._telemetry import bound, log
from reconcilekit._watch.informers import CacheLimits
from reconcilekit._watch.subscription import Subscription


class Reconciler:
    """Keeps sets of objects as you desire them. Make one for the life of the process, and call it from any thread.

    Most callers need only `reconcile(desired, name=...)` or `reconcile(desired, owner=...)`.

    credentials: the cluster and the identity. The default is `Credentials.default()`.
    manager: the field manager's name. Sets belong to it, so keep it the same across releases.
    pool: a ClientPool to share with other code.
    rules: KindRules, which change how whole kinds are treated.
    cache: watch the members, so that a reconcile with nothing to do sends no request. Turn it off for one-shot work.
    cache_namespaces, cache_selector: limit the cache. What lies outside is read from the server.
    parallelism: the most requests that one call has in flight. In a Controller, four or fewer go one by one.
    timeout: seconds for each request. A passing fault is retried up to four times, for at most as long again.
    breaker: hold back writes that would feed an endless loop.
    """

    def __init__(
        self,
        credentials: Credentials | None = None,
        *,
        manager: str,
        pool: ClientPool | None = None,
        rules: Iterable[KindRule] = (),
        cache: bool = True,
        cache_namespaces: Iterable[str] | None = None,
        cache_selector: str | Mapping[str, str] | None = None,
        parallelism: int = 8,
        timeout: float = 30,
        breaker: bool = True,
    ) -> None:
        check_manager(manager)
        if parallelism < 1:
            raise InputError("parallelism: must be at least 1")
        if isinstance(cache_namespaces, str):
            cache_namespaces = [cache_namespaces]
        namespaces = None if cache_namespaces is None else frozenset(cache_namespaces)
        kinds, limits = Kinds(rules), CacheLimits(cache, namespaces, Selector(cache_selector))
        self._manager = manager
        self._api = Api(credentials, pool, timeout)
        self._new_engine = partial(Engine, self._api, manager, kinds, limits, parallelism, breaker)
        self._engine: Engine | None = self._new_engine()

    @property
    def manager(self) -> str:
        """The field manager's name."""
        return self._manager

    def plan(
        self,
        desired: Iterable[Any],
        *,
        owner: Any = None,
        name: str | None = None,
        namespace: str | None = None,
        prune: bool = False,
        adopt: bool = False,
        allow_empty: bool = False,
        delete_protected: bool = False,
    ) -> ActionPlan:
        """What `reconcile` would do. It writes nothing, though it may ask the server for a dry run.

        The set is an `owner`'s children, or the objects given one `name` in one `namespace`. `namespace` is
        also the default for objects that name none.

        prune: delete the members that are no longer desired.
        adopt: take over objects that exist and are not in this set. Otherwise they raise OwnershipError.
        allow_empty: let an empty `desired` prune the whole set.
        delete_protected: let pruning delete claims, volumes, snapshots, Namespaces and CRDs.
        """
        engine = engine_of(self)
        request = engine.request(owner, Options(prune, adopt, allow_empty, delete_protected), name, namespace)
        with bound(set=str(request.set)):
            steps = engine.plan(as_list(desired), request)
            if steps.record.error and not steps.writes:
                raise steps.record.error
            if steps.record.error:  # `apply` mends what it can, and then raises
                log("warning", "record.failed", error=str(steps.record.error))
        plan = steps.action_plan()
        plan._set(_steps=steps.to_keep())
        return plan

    def apply(
        self,
        plan: ActionPlan,
        *,
        dry_run: bool = False,
        progress: Callable[[Outcome, int, int], None] | None = None,
    ) -> Result:
        """Carry out a plan from `Reconciler.plan`. With `dry_run`, the server only checks each write.

        Every action is tried, except those that depend on one that failed. Then ApplyError is raised if any failed. An
        action fails with StalePlanError if its object was created or replaced, or updated by another reconcile, after
        the plan was made.

        `progress` is called with each outcome, the number done and the number in all. If it raises, the apply goes on
        without it, and the result has a warning.
        """
        steps = plan._steps if isinstance(plan, ActionPlan) else None
        if not isinstance(steps, Plan):
            if isinstance(plan, ActionPlan) and not plan:
                return Result(plan)
            raise InputError(
                "only a plan from Reconciler.plan can be applied, not one made offline or read from JSON"
            )
        if steps.request.set.manager != self._manager:
            raise InputError(f"this plan was made for the manager {steps.request.set.manager!r}")
        engine = engine_of(self)
        writer, trigger = DryRunWriter if dry_run else LiveWriter, Trigger(steps.request.generation)
        with engine.locked(steps.request):
            executed = execute(steps, writer(engine.tools, steps, trigger), progress)
        return executed._replace(result=replace(executed.result, plan=plan)).result_or_raise()

    def reconcile(
        self,
        desired: Iterable[Any],
        *,
        owner: Any = None,
        name: str | None = None,
        namespace: str | None = None,
        prune: bool = False,
        adopt: bool = False,
        allow_empty: bool = False,
        delete_protected: bool = False,
        dry_run: bool = False,
        wait: float | None = None,
        progress: Callable[[Outcome, int, int], None] | None = None,
    ) -> Result:
        """Plan and apply, and plan again if the plan went stale. When all is settled it sends no request.

        It does not wait for readiness: later stages are deferred to a later call. With `wait`, it goes on
        until the set is ready, and raises NotReadyError after that many seconds or when an object has failed.

        `desired` must be the whole set. `plan` and `apply` describe the other arguments.
        """
        if isinstance(wait, bool):
            raise InputError("wait: must be a number of seconds, such as 300")
        engine = engine_of(self)
        request = engine.request(owner, Options(prune, adopt, allow_empty, delete_protected), name, namespace)
        writer = DryRunWriter if dry_run else LiveWriter
        return engine.reconcile(as_list(desired), request, writer, wait=wait, progress=progress)

    def delete(
        self,
        *,
        owner: Any = None,
        name: str | None = None,
        namespace: str | None = None,
        delete_protected: bool = False,
        dry_run: bool = False,
    ) -> Result:
        """Delete the whole set that `owner` or `name` identifies, even members that the garbage collector cannot reach.

        Members go in the reverse of the order in which they were applied, and each step waits for the one before to
        vanish. If that takes longer than the Reconciler's `timeout`, it raises NotReadyError. What is marked `keep`
        stays. So do claims, volumes, snapshots, Namespaces and CRDs, unless you pass `delete_protected`.
        """
        options = Options(prune=True, allow_empty=True, delete_protected=delete_protected, deletes_set=True)
        request = engine_of(self).request(owner, options, name, namespace)
        return engine_of(self).reconcile([], request, DryRunWriter if dry_run else LiveWriter)

    def subscribe(self) -> Subscription:
        """Notices of sets that drifted or changed readiness. While one is open, idle watches keep running."""
        return engine_of(self).subscribers.subscribe()

    def close(self) -> None:
        """Stop the watches and free the connections. Later calls raise ClosedError. A `with` block calls it for you."""
        engine, self._engine = self._engine, None
        if engine is not None and engine.pid == os.getpid():
            engine.close()
        self._api.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def engine_of(reconciler: Reconciler) -> Engine:
    """For the loop and the command, which ask for more than the public calls offer."""
    if reconciler._engine is None:
        raise ClosedError("This Reconciler is closed.")
    if reconciler._engine.pid != os.getpid():  # a fork has none of the watch threads
        reconciler._engine = reconciler._new_engine()
    return reconciler._engine


def credentials_of(reconciler: Reconciler) -> Credentials:
    return reconciler._api.credentials


def twin_of(
    reconciler: Reconciler,
    server: Credentials | Api,
    kinds: Kinds | None = None,
    discovery: Discovery | None = None,
) -> Reconciler:
    """A new Reconciler with the same options, as after a restart. The first may be closed already."""
    twin, (api, manager, own_kinds, *options) = copy.copy(reconciler), reconciler._new_engine.args
    twin._api = server if isinstance(server, Api) else Api(server, None, api.timeout)
    twin._new_engine = partial(Engine, twin._api, manager, kinds or own_kinds, *options, discovery=discovery)
    twin._engine = twin._new_engine()
    return twin
