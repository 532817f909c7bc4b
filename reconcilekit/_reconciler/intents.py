"""Turning a caller's objects into intents. Every fault of the input is found here, before any write."""

import threading
from collections.abc import Hashable
from typing import Any

from cachetools import LRUCache

from reconcilekit._api.discovery import Discovery, defined_by
from reconcilekit._api.wire import Resource
from reconcilekit._kinds.table import CRD, NAMESPACE, Kinds
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import dig
from reconcilekit._objects.plain import snapshot
from reconcilekit._objects.reading import Source, repeated, sources
from reconcilekit._ownership.intent import Intent
from reconcilekit._reconciler.work import Request, Work
from reconcilekit._sets.desired import Desired

# Normalising is most of a large set's plan when little has changed. So the last few such sets keep their intents.
LARGE_SET = 32
_SETS_KEPT = 4


class IntentReader:
    def __init__(self, kinds: Kinds, discovery: Discovery) -> None:
        self._kinds, self._discovery = kinds, discovery
        self._lock = threading.Lock()
        self._kept: LRUCache[Hashable, dict[bytes, Intent]] = LRUCache(_SETS_KEPT)

    def read(self, objects: list[Any], work: Work) -> None:
        request, given = work.request, list(sources(objects))
        if not given and request.prune and not request.allow_empty:
            raise InputError(
                f"nothing is desired, so pruning would delete all of {request.set}. "
                "If that is meant, pass allow_empty=True (--allow-empty)"
            )
        snapshots = _snapshots(given) if len(given) >= LARGE_SET else {}
        unchanged = self._take_unchanged(request, snapshots) if snapshots else {}
        all_desired = [
            unchanged[source].desired if source in unchanged else self._normalised(source, request)
            for source in given
        ]
        served = _Served(all_desired, self._discovery, fails_alone=request.in_loop)
        for desired in sorted(all_desired, key=lambda desired: desired.policy.stage):
            source, resource = desired.source, served.resource_of(desired)
            intent = unchanged.get(source)
            if intent is None:
                intent = _placed(desired, resource, request)
            elif resource.namespaced != bool(intent.ref.namespace):  # its CRD was made anew, in another scope
                intent = _placed(self._normalised(source, request), resource, request)
            if work.intents.setdefault(intent.ref, intent) is not intent:
                raise repeated(intent.ref, work.intents[intent.ref].desired.source, source)
            work.resources[intent.ref] = resource
            if resource in served.not_yet:
                work.unserved[intent.ref] = served.not_yet[resource]
            if crd := served.crds.get(intent.ref[:2]):
                work.definitions[intent.ref] = crd.ref._replace(namespace="")
            if (content := snapshots.get(source)) and _is_reusable(intent):
                work.reusable[content] = intent
        self._put_in_order(work)

    def keep_settled(self, work: Work) -> None:
        """After planning. An intent that is to be written stays with its plan, which adds marks to it."""
        written = {step.action.ref for step in work.writes}
        if settled := {key: each for key, each in work.reusable.items() if each.ref not in written}:
            with self._lock:
                self._kept[_context(work.request)] = settled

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

    def _put_in_order(self, work: Work) -> None:
        ordered = sorted(work.intents.values(), key=lambda i: (i.policy.stage, self._kinds.position(i.ref)))
        work.intents = {intent.ref: intent for intent in ordered}
        if not ordered or ordered[0].policy.stage == ordered[-1].policy.stage:
            return
        for ref, intent in work.intents.items():
            for needed in (work.definitions.get(ref), ObjectRef(*NAMESPACE, "", ref.namespace)):
                if needed in work.intents and work.intents[needed].policy.stage > intent.policy.stage:
                    with intent.desired.source:
                        raise InputError(f"a cycle: it needs {needed}, whose later stage waits for it")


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
        expected = Resource(api_version, kind, "", other is None or other.namespaced, watchable=False)
        self.not_yet[expected] = str(unknown).removeprefix("kind: ")
        return expected


def _snapshots(given: list[Source]) -> dict[Source, bytes]:
    return {source: content for source in given if (content := snapshot(source.given))}


def _placed(desired: Desired, resource: Resource, request: Request) -> Intent:
    desired.place_in((desired.ref.namespace or request.namespace) if resource.namespaced else "")
    return Intent(desired, request.set, delete_protected=request.delete_protected)


def _context(request: Request) -> Hashable:
    """All that an intent depends on, apart from its object."""
    return (
        request.set,
        request.namespace,
        request.delete_protected,
        repr(dict(request.owner_annotations or {})),
    )


def _is_reusable(intent: Intent) -> bool:
    """A Secret's values are not to linger, a user's rule may change its mind, and a revision gets a number."""
    return not (intent.is_secret or intent.kind_info.has_user_code or intent.policy.revision_of)
