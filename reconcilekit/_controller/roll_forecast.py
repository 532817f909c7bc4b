"""For a preview: the pods that a roll would replace, and what a function would read at each turn of it."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from reconcilekit._api.client import Api
from reconcilekit._api.wire import Resource
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import clone
from reconcilekit._reconciler.pods import REVISION_LABEL, Pods, is_ready, look_at, revision_of
from reconcilekit._reconciler.steps import Plan

_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions", namespaced=True)
_NAME_LABEL, _INDEX_LABEL = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"

Turn = dict[ObjectRef, tuple[str, Obj | None]]  # as `PretendedReads.pretend` takes it


class Forecast(NamedTuple):
    pods: list[ObjectRef]  # in the order of replacing
    turns: list[Turn]  # the first is the state before any pod goes
    doubt: str | None = None
    undrained: Sequence[Obj] = ()  # broken pods, and those that a rollback leaves in place


def forecast(api: Api, plan: Plan, replies: Mapping[ObjectRef, Obj]) -> Forecast:
    """`replies` are the objects as the plan would store them."""
    changed = {s.action.ref: s.live for s in plan.writes if s.live and s.action.rolls_pods}
    looks, doubt = {}, None
    for ref in plan.desired.rolled:
        look = plan.pods.get(ref)
        if ref in changed:
            look = look or look_at(api, [changed[ref]])[ref]
        if look is not None and look.error:
            doubt = f"the pods that a roll would replace are not known: {look.error}"
        elif look is not None:
            looks[ref] = _once_seen(api, look, replies.get(ref), is_changed=ref in changed)
    broken = [(ref, pod) for ref, look in looks.items() for pod in look.outdated if not is_ready(pod)]
    ready = [(ref, pod) for ref, look in looks.items() for pod in look.outdated[::-1] if is_ready(pod)]
    groups = [group for group in (broken, *([each] for each in ready)) if group]
    going = [ref_of(pod) for _, pod in broken + ready]
    spared = [pod for look in plan.pods.values() for pod in look.outdated if ref_of(pod) not in going]
    return Forecast(going, list(_turns(looks, groups)), doubt, [*(pod for _, pod in broken), *spared])


def _once_seen(api: Api, look: Pods, reply: Obj | None, *, is_changed: bool) -> Pods:
    """The StatefulSet once its controller has seen the change."""
    workload, revision = reply or look.workload, look.revision
    has_new_template = workload["spec"]["template"] != look.workload["spec"]["template"]
    if revision is None or has_new_template or (is_changed and reply is None):
        revision = (reply and _earlier_revision(api, look, reply)) or f"{workload['metadata']['name']}-next"
    seen = {"observedGeneration": workload["metadata"].get("generation", 1), "updateRevision": revision}
    return look._replace(workload=workload | {"status": (look.workload.get("status") or {}) | seen})


def _earlier_revision(api: Api, look: Pods, reply: Obj) -> str | None:
    """After a rollback, the pods that never left the old template stay. If we cannot tell, we name too many."""
    for name in sorted(filter(None, set(map(revision_of, look.staying)) - {look.revision})):
        with suppress(ApiError):
            found = api.get(_REVISIONS, ObjectRef("apps", _REVISIONS.kind, ref_of(reply).namespace, name))
            if dig(found, "data", "spec", "template") == reply["spec"]["template"] | {"$patch": "replace"}:
                return name
    return None


def _turns(looks: dict[ObjectRef, Pods], groups: list[list[tuple[ObjectRef, Obj]]]) -> Iterator[Turn]:
    left = {ref: len(look.outdated) for ref, look in looks.items()}
    scaled = {ref: state for look in looks.values() for ref, state in _scaled(look).items()}
    for number, group in enumerate([[], *groups] if groups else []):
        turn = dict(scaled)
        for ref, pod in group:
            left[ref] -= 1
            turn[ref_of(pod)] = ("replaced", _successor(pod, looks[ref]))
        for ref, look in looks.items():
            count = len(look.ordinals)
            status = look.workload["status"] | {"replicas": count, "updatedReplicas": count - left[ref]}
            if number or all(map(is_ready, look.staying)):  # a ready pod goes only once all are ready
                status |= {"readyReplicas": count, "availableReplicas": count}
            turn[ref] = (f"turn {number}", look.workload | {"status": status})
        yield turn


def _scaled(look: Pods) -> Turn:
    """What the StatefulSet's own controller does first: it removes the surplus pods, and makes the missing ones."""
    staying = {ref_of(pod): pod for pod in look.staying}
    turn: Turn = {ref: ("gone", None) for ref in map(ref_of, look.all.values()) if ref not in staying}
    for ordinal in look.ordinals if staying else ():
        if ordinal not in look.all or ref_of(look.all[ordinal]) not in staying:
            pod, name = _successor(look.staying[0], look), f"{look.workload['metadata']['name']}-{ordinal}"
            pod["metadata"]["name"] = pod["spec"]["hostname"] = name
            pod["metadata"]["labels"] |= {_NAME_LABEL: name, _INDEX_LABEL: str(ordinal)}
            turn[ref_of(pod)] = ("made", pod)
    return turn


def _successor(pod: Obj, look: Pods) -> Obj:
    new, template = clone(pod), look.workload["spec"]["template"]
    metadata, stated = new["metadata"], template.get("metadata") or {}
    metadata["uid"] = str(uuid.uuid4())
    metadata["labels"] |= (stated.get("labels") or {}) | {REVISION_LABEL: look.revision}
    metadata["annotations"] = stated.get("annotations") or {}
    new["spec"] |= {name: value for name, value in template["spec"].items() if name != "volumes"}
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return new | {"status": (pod.get("status") or {}) | ready}
