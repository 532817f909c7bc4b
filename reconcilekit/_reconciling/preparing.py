"""From a caller's objects to intents. Every fault of the input is found here, before any write."""

from typing import Any

from reconcilekit._clients.discovery import Discovery, defined_by
from reconcilekit._clients.resource import Resource
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import dig
from reconcilekit._objects.reading import repeated, sources
from reconcilekit._planning.desired import Desired
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.kinds import CRD, NAMESPACE, Kinds
from reconcilekit._reconciling.work import Request, Work


def prepare(objects: list[Any], request: Request, kinds: Kinds, discovery: Discovery) -> Work:
    all_desired = [
        Desired(source, kinds, owner_annotations=request.owner_annotations) for source in sources(objects)
    ]
    if not all_desired and request.prune and not request.allow_empty:
        raise InputError(
            f"nothing is desired, so pruning would delete all of {request.set}. "
            "If that is meant, pass allow_empty=True (--allow-empty)"
        )
    crds = {
        (str(dig(desired.body, "spec", "group")), str(dig(desired.body, "spec", "names", "kind"))): desired
        for desired in all_desired
        if desired.ref[:2] == CRD
    }
    work = Work(request)
    resources: dict[tuple[str, str], Resource] = {}
    unserved: dict[tuple[str, str], str] = {}
    first_stage = min((desired.policy.stage for desired in all_desired), default=0)
    for desired in sorted(all_desired, key=lambda desired: desired.policy.stage):
        ref, crd = desired.ref, crds.get(desired.ref[:2])
        with desired.source:
            key = (desired.api_version, ref.kind)
            if key not in resources:
                served = (crd and defined_by(crd.body, *key)) or discovery.find(*key)
                if served is None and (crd or desired.policy.stage == first_stage):
                    raise discovery.unknown(*key)
                if served is None:  # an earlier stage may install it
                    unserved[key] = str(discovery.unknown(*key)).removeprefix("kind: ")
                    other = discovery.find_any_version(*ref[:2])
                    served = Resource(*key, "", other is None or other.namespaced, watchable=False)
                resources[key] = served
        desired.place_in((ref.namespace or request.namespace) if resources[key].namespaced else "")
        intent = Intent(desired, request.set, delete_protected=request.delete_protected)
        if work.intents.setdefault(intent.ref, intent) is not intent:
            raise repeated(intent.ref, work.intents[intent.ref].desired.source, desired.source)
        work.resources[intent.ref] = resources[key]
        if key in unserved:
            work.unserved[intent.ref] = unserved[key]
        if crd:
            work.definitions[intent.ref] = crd.ref._replace(namespace="")
    work.intents = dict(
        sorted(work.intents.items(), key=lambda item: (item[1].policy.stage, kinds.position(item[0])))
    )
    _check_stages(work)
    return work


def _check_stages(work: Work) -> None:
    for ref, intent in work.intents.items():
        for needed in (work.definitions.get(ref), ObjectRef(*NAMESPACE, "", ref.namespace)):
            if needed in work.intents and work.intents[needed].policy.stage > intent.policy.stage:
                with intent.desired.source:
                    raise InputError(f"a cycle: it needs {needed}, whose later stage waits for it")
