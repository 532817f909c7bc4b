"""Turning a caller's objects into intents. Every fault of the input is found here, before any write."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from cachetools import LRUCache

from reconcilekit._api.discovery import Discovery, defined_by
from reconcilekit._api.wire import Resource
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._kinds.table import CRD, NAMESPACE, Kinds
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.hiding import Secrets
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import snapshot
from reconcilekit._objects.reading import Source, repeated, sources
from reconcilekit._ownership.intent import Intent
from reconcilekit._plan.effect import Effect
from reconcilekit._reconciler.request import Request
from reconcilekit._reconciler.rules import Rules
from reconcilekit._sets.desired import Desired

# Normalising is most of a large set's plan when little has changed. So the last few such sets keep their intents.
LARGE_SET = 32
_SETS_KEPT = 4


class DesiredSet(NamedTuple):
    request: Request
    kinds: Kinds
    secrets: Secrets  # to hide in whatever is said about the set
    intents: Mapping[ObjectRef, Intent] = {}  # in the order of setting up
    resources: Mapping[ObjectRef, Resource] = {}
    definitions: Mapping[ObjectRef, ObjectRef] = {}  # each object's CRD, if that is in this set
    unserved: Mapping[ObjectRef, str] = {}  # objects whose kind the server lacks, each with the message
    rolled: tuple[ObjectRef, ...] = ()  # those with the policy `roll`: by stage, and then in the order given

    @property
    def rules(self) -> Rules:
        return Rules(self.request.set, self.request.options, self.kinds)

    @property
    def defers(self) -> bool:
        """Whether what must wait for a deletion is left to a later pass."""
        next_pass = self.request.options.next_pass
        has_stages = any(intent.policy.stage for intent in self.intents.values())
        return next_pass == "certain" or (next_pass == "if staged" and has_stages)

    def readiness_of(self, live: Obj) -> Readiness:
        ref = ref_of(live)
        return self.intents[ref].kind_info.readiness(live, has_status=self.resources[ref].has_status)


def refuse_emptying(request: Request) -> None:
    if request.options.prune and not request.options.allow_empty:
        raise InputError(
            f"nothing is desired, so pruning would delete all of {request.set}. "
            "If that is meant, pass allow_empty=True (--allow-empty)"
        )


class IntentReader:
    def __init__(self, kinds: Kinds, discovery: Discovery) -> None:
        self._kinds, self._discovery = kinds, discovery
        self._lock = threading.Lock()
        self._kept: LRUCache[Hashable, dict[bytes, Intent]] = LRUCache(_SETS_KEPT)

    def read(self, objects: list[Any], request: Request) -> DesiredSet:
        if any(isinstance(each, Effect) for each in objects):
            raise InputError("an Effect is no object: only a Controller or the kopf decorator can run one")
        given = list(sources(objects))
        if not given and not request.options.has_only_effects:
            refuse_emptying(request)
        snapshots = _snapshots(given) if len(given) >= LARGE_SET else {}
        unchanged = self._take_unchanged(request, snapshots) if snapshots else {}
        all_desired = [
            unchanged[source].desired if source in unchanged else self._normalised(source, request)
            for source in given
        ]
        served = _Served(all_desired, self._discovery, fails_alone=request.options.fails_alone)
        intents: dict[ObjectRef, Intent] = {}
        resources, definitions, unserved, reusable = {}, {}, {}, {}
        for desired in sorted(all_desired, key=lambda desired: desired.policy.stage):
            source, resource = desired.source, served.resource_of(desired)
            intent = unchanged.get(source)
            if intent is None:
                intent = _placed(desired, resource, request)
            elif resource.namespaced != bool(intent.ref.namespace):  # its CRD was made anew, in another scope
                intent = _placed(self._normalised(source, request), resource, request)
            if intents.setdefault(intent.ref, intent) is not intent:
                raise repeated(intent.ref, intents[intent.ref].desired.source, source)
            resources[intent.ref] = resource
            if resource in served.not_yet:
                unserved[intent.ref] = served.not_yet[resource]
            if crd := served.crds.get(intent.ref[:2]):
                definitions[intent.ref] = crd.ref._replace(namespace="")
            if (content := snapshots.get(source)) and _is_reusable(intent):
                reusable[content] = intent
        if reusable:
            with self._lock:
                self._kept[_context(request)] = reusable
        secrets = Secrets([intent.desired.at_creation for intent in intents.values()])
        ordered = _in_order(intents, definitions)
        rolled = tuple(ref for ref, intent in intents.items() if intent.policy.roll)
        return DesiredSet(request, self._kinds, secrets, ordered, resources, definitions, unserved, rolled)

    def _take_unchanged(self, request: Request, snapshots: dict[Source, bytes]) -> dict[Source, Intent]:
        with self._lock:
            earlier = self._kept.pop(_context(request), {})
        unchanged = {}
        for source, content in snapshots.items():
            if intent := earlier.pop(content, None):
                source.count_as(intent.desired.source)
                intent.desired.source = source  # so that an error names its present place
                unchanged[source] = intent
        return unchanged

    def _normalised(self, source: Source, request: Request) -> Desired:
        return Desired(source, self._kinds, owner_annotations=request.owner_annotations)


def _in_order(
    intents: dict[ObjectRef, Intent], definitions: dict[ObjectRef, ObjectRef]
) -> dict[ObjectRef, Intent]:
    ordered = sorted(intents.values(), key=lambda each: (each.policy.stage, each.kind_info.order, each.ref))
    for intent in ordered if ordered and ordered[0].policy.stage != ordered[-1].policy.stage else ():
        for needed in (definitions.get(intent.ref), ObjectRef(*NAMESPACE, "", intent.ref.namespace)):
            if needed in intents and intents[needed].policy.stage > intent.policy.stage:
                with intent.desired.source:
                    raise InputError(f"a cycle: it needs {needed}, whose later stage waits for it")
    return {intent.ref: intent for intent in ordered}


class _Served:
    """How the kinds of one set are served, or will be once its CRDs and its earlier stages are applied."""

    def __init__(self, all_desired: list[Desired], discovery: Discovery, *, fails_alone: bool) -> None:
        self._discovery, self._fails_alone = discovery, fails_alone
        self._first_stage = min((desired.policy.stage for desired in all_desired), default=0)
        self._resources: dict[tuple[str, str], Resource] = {}
        self.crds = {
            (str(dig(each.body, "spec", "group")), str(dig(each.body, "spec", "names", "kind"))): each
            for each in all_desired
            if each.ref[:2] == CRD
        }
        self.not_yet: dict[Resource, str] = {}  # with the reason

    def resource_of(self, desired: Desired) -> Resource:
        key = (desired.api_version, desired.ref.kind)
        if key not in self._resources:
            with desired.source:
                self._resources[key] = self._find(desired, *key)
        return self._resources[key]

    def _find(self, desired: Desired, api_version: str, kind: str) -> Resource:
        crd, discovery = self.crds.get(desired.ref[:2]), self._discovery
        if served := (crd and defined_by(crd.body, api_version, kind)) or discovery.find(api_version, kind):
            return served
        unknown = discovery.unknown(api_version, kind)
        if crd or (desired.policy.stage == self._first_stage and not self._fails_alone):
            raise unknown
        other = discovery.find_any_version(*desired.ref[:2])
        plural, namespaced = (other.plural, other.namespaced) if other else ("", True)
        expected = Resource(api_version, kind, plural, namespaced, watchable=False)
        self.not_yet[expected] = str(unknown).removeprefix("kind: ")
        return expected


def _snapshots(given: list[Source]) -> dict[Source, bytes]:
    return {source: content for source in given if (content := snapshot(source.given))}


def _placed(desired: Desired, resource: Resource, request: Request) -> Intent:
    desired.place_in((desired.ref.namespace or request.namespace) if resource.namespaced else "")
    return Intent(desired, request.set, delete_protected=request.options.delete_protected)


def _context(request: Request) -> Hashable:
    """All that an intent depends on, apart from its object."""
    annotations = repr(dict(request.owner_annotations or {}))
    return request.set, request.namespace, request.options.delete_protected, annotations


def _is_reusable(intent: Intent) -> bool:
    """A Secret's values are not to linger, and a user's rule may change its mind."""
    return not (intent.is_secret or intent.kind_info.has_user_code)
