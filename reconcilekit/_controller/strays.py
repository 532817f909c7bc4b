"""For a preview under `adopt`: what an earlier operator made for an owner, and no set of ours has taken."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial

from reconcilekit._api.client import METADATA_LIST
from reconcilekit._api.wire import Resource
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, controller_of, ref_of
from reconcilekit._reconciler.engine import Engine
from reconcilekit._sets import marks
from reconcilekit._waiting import FEW_REQUESTS, map_parallel


def strays_by_owner(engine: Engine, namespaces: Collection[str]) -> dict[str, list[ObjectRef]]:
    """By the owner's UID, among the kinds that we may list. A cluster-scoped owner's namespace is ""."""
    kinds = [
        each
        for each in engine.discovery.preferred()
        if each.watchable and each.kind != "Event" and (each.namespaced or "" in namespaces)
    ]
    found = defaultdict(list)
    for strays in map_parallel(partial(_of_kind, engine, namespaces), kinds, engine.tools.width):
        for uid, ref in strays:
            found[uid].append(ref)
    return found


def _of_kind(engine: Engine, namespaces: Collection[str], resource: Resource) -> list[tuple[str, ObjectRef]]:
    def listed(namespace: str) -> list[tuple[str, ObjectRef]] | None:
        try:
            return [
                (controller["uid"], ref_of(obj))
                for page in engine.api.pages(resource, namespace, f"!{marks.MANAGER_LABEL}", METADATA_LIST)
                for obj in page
                if (controller := controller_of(obj))
            ]
        except ReconcileKitError:  # a kind that we may not list, or whose server is down, fails no preview
            return None

    is_wide = "" in namespaces or len(namespaces) > FEW_REQUESTS
    if is_wide and (everywhere := listed("")) is not None:
        return everywhere
    return [each for namespace in namespaces if namespace for each in listed(namespace) or ()]
