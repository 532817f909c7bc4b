"""Looking at the pods of the StatefulSets that have the policy `roll`, and taking one of them away."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from reconcilekit._api.client import Api
from reconcilekit._api.errors import is_conflict, is_forbidden, is_not_found, is_over_budget
from reconcilekit._api.wire import PODS, STATEFUL_SETS
from reconcilekit._kinds.rolling import is_seen
from reconcilekit._objects.errors import ApiError, StalePlanError
from reconcilekit._objects.identity import ObjectRef, is_going, ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.selectors import Selector

REVISION_LABEL = "controller-revision-hash"


class Pods(NamedTuple):
    """A live StatefulSet, and its pods by their ordinals."""

    workload: Obj
    all: Mapping[int, Obj] = {}
    error: ApiError | None = None  # if we may not list them

    @property
    def ordinals(self) -> range:
        start = dig(self.workload, "spec", "ordinals", "start") or 0
        return range(start, start + self.workload["spec"].get("replicas", 1))

    @property
    def revision(self) -> str | None:
        """None until its controller has seen this generation: until then, the status names an earlier one."""
        is_current = is_seen(self.workload) and not is_going(self.workload)
        return dig(self.workload, "status", "updateRevision") if is_current else None

    @property
    def staying(self) -> list[Obj]:
        """The lowest ordinal first. Pods outside the ordinals are the controller's to remove."""
        return [pod for at, pod in sorted(self.all.items()) if at in self.ordinals and not is_going(pod)]

    @property
    def outdated(self) -> list[Obj]:
        return [pod for pod in self.staying if self.revision not in (None, revision_of(pod))]

    @property
    def is_whole(self) -> bool:
        """Every pod is there and ready, and has been for `minReadySeconds`, which only the status tells."""
        wanted, status = len(self.ordinals), self.workload.get("status") or {}
        return (
            self.revision is not None
            and len(self.all) == sum(map(is_ready, self.staying)) == wanted
            and status.get("availableReplicas", 0) == wanted
            and status.get("updatedReplicas", 0) == wanted - len(self.outdated)
        )


def look_at(api: Api, workloads: Iterable[Obj]) -> dict[ObjectRef, Pods]:
    return {ref_of(workload): _pods_of(api, workload) for workload in workloads}


def read_workloads(api: Api, refs: Iterable[ObjectRef]) -> list[Obj]:
    return list(filter(None, (api.get(STATEFUL_SETS, ref) for ref in refs)))


def versions_of(looks: Mapping[ObjectRef, Pods]) -> frozenset[tuple[str, str]]:
    """Equal for two looks if nothing happened in between."""
    objects = (obj for each in looks.values() for obj in (each.workload, *each.all.values()))
    return frozenset((obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]) for obj in objects)


def remove(api: Api, pod: Obj, *, dry_run: bool) -> bool:
    """False if its disruption budget refuses. A pod that is not ready is deleted, which no budget stops."""
    ref, guards = ref_of(pod), {"uid": pod["metadata"]["uid"]}
    try:
        if is_ready(pod):
            api.evict(ref, guards, dry_run=dry_run)
        else:  # with the version, so that it stays if it has just become ready
            guards["resourceVersion"] = pod["metadata"]["resourceVersion"]
            api.delete(PODS, ref, guards, dry_run=dry_run)
    except ApiError as error:
        if is_conflict(error) or is_not_found(error):
            raise StalePlanError(f"{ref} has changed since this plan was made. Plan again.") from None
        if not is_over_budget(error):
            raise
        return False
    return True


def revision_of(pod: Obj) -> str | None:
    revision: str | None = dig(pod, "metadata", "labels", REVISION_LABEL)
    return revision


def is_ready(pod: Obj) -> bool:
    conditions = maps_in(dig(pod, "status", "conditions"))
    return any(each.get("type") == "Ready" and each.get("status") == "True" for each in conditions)


def _pods_of(api: Api, workload: Obj) -> Pods:
    metadata, selector = workload["metadata"], Selector(dig(workload, "spec", "selector", "matchLabels"))
    try:
        listed = api.list(PODS, metadata["namespace"], selector.text)
    except ApiError as error:
        if not is_forbidden(error):
            raise
        return Pods(workload, error=error)
    found = {}
    for pod in listed:
        parent, _, ordinal = pod["metadata"]["name"].rpartition("-")
        owners = {each.get("uid") for each in maps_in(pod["metadata"].get("ownerReferences"))}
        if metadata["uid"] in owners and parent == metadata["name"] and ordinal.isdecimal():
            found[int(ordinal)] = pod
    return Pods(workload, found)
