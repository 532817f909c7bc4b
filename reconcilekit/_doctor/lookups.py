"""What no watch shows: owners, webhooks, runaways that have come to rest, and writes that change nothing."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from reconcilekit._api.client import Api
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import is_forbidden
from reconcilekit._api.wire import Resource
from reconcilekit._api.wire import lines as split_lines
from reconcilekit._doctor import runaways as multiplying
from reconcilekit._doctor.findings import Finding, Tally
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, controller_of, group_of, ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.selectors import selector_of
from reconcilekit._objects.text import clip, inert

NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments", namespaced=True)
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", namespaced=True)
_WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
)
_COLLISIONS = 2  # two true collisions of a hash are all but impossible
_MOST_STALLED = 100


class Lookups:
    """Every look-up is optional: one that fails becomes a note in the report."""

    def __init__(self, api: Api, discovery: Discovery) -> None:
        self._api, self._discovery = api, discovery
        self.notes: dict[str, str] = {}

    def owner(self, reference: Obj, namespace: str) -> tuple[ObjectRef, Obj | None]:
        api_version, kind, name = (str(reference.get(field)) for field in ("apiVersion", "kind", "name"))
        ref = ObjectRef(group_of(api_version), kind, namespace, name)
        with self._noting(f"the owners of kind {clip(kind, 100)}"):
            if resource := self._discovery.find_any_version(ref.group, kind):
                ref = ref if resource.namespaced else ref._replace(namespace="")
                owner = self._api.get(resource, ref)
                return ref, owner if dig(owner, "metadata", "uid") == reference.get("uid") else None
        return ref, None

    def webhooks_for(self, resource: Resource, obj: Obj) -> tuple[str, ...]:
        """The mutating webhooks that may have seen it. The server does not say which of them changed it."""
        namespace = None
        if self._webhooks and (name := obj["metadata"].get("namespace")):
            with contextlib.suppress(ReconcileKitError):
                namespace = self._api.get(NAMESPACES, ObjectRef("", "Namespace", "", name))
        return tuple(
            f"{configuration}/{hook.get('name')}"
            for configuration, hook in self._webhooks
            if any(_covers(rule, resource) for rule in maps_in(hook.get("rules")))
            and _selects(hook.get("objectSelector"), obj)
            and (namespace is None or _selects(hook.get("namespaceSelector"), namespace))
        )

    def stalled_runaways(self, namespace: str, known: set[ObjectRef]) -> Iterator[tuple[Finding, Obj]]:
        """A quota stops a runaway's events and not its cause. The Deployment's collisionCount remains."""
        with self._noting("Deployments and ReplicaSets, for runaways that have stalled"):
            suspects = 0
            for page in self._api.pages(DEPLOYMENTS, namespace):
                for owner in page:
                    collisions = dig(owner, "status", "collisionCount") or 0
                    if collisions < _COLLISIONS or ref_of(owner) in known or suspects >= _MOST_STALLED:
                        continue
                    suspects += 1
                    if found := self._stalled(owner):
                        yield found

    def _stalled(self, owner: Obj) -> tuple[Finding, Obj] | None:
        ref, count, newest = ref_of(owner), 0, None
        if _awaits_its_controller(owner):
            return None
        selector = selector_of(dig(owner, "spec", "selector")).text
        for page in self._api.pages(REPLICA_SETS, ref.namespace, selector):
            for child in page:
                if dig(controller_of(child), "uid") != owner["metadata"]["uid"]:
                    continue
                if not multiplying.mismatch(owner, child):
                    return None
                count += 1
                newest = max(newest or child, child, key=lambda it: it["metadata"]["creationTimestamp"])
        if newest is None:
            return None
        summary = f"has {count} ReplicaSet objects from a runaway that has slowed or hit a quota"
        return multiplying.finding(ref, summary, newest, multiplying.mismatch(owner, newest), Tally()), newest

    @cached_property
    def _webhooks(self) -> list[tuple[str, Obj]]:
        with self._noting("the mutating webhooks"):
            return [
                (configuration["metadata"]["name"], hook)
                for configuration in self._api.list(_WEBHOOKS)
                for hook in maps_in(configuration.get("webhooks"))
            ]
        return []

    @contextlib.contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except ReconcileKitError as error:
            cause = "no permission" if is_forbidden(error) else clip(str(error), 200)
            self.notes[what] = f"Could not read {what}: {cause}"


def _awaits_its_controller(deployment: Obj) -> bool:
    """Whether its template may simply be too new to have a ReplicaSet."""
    reasons = [condition.get("reason") for condition in maps_in(dig(deployment, "status", "conditions"))]
    observed = dig(deployment, "status", "observedGeneration")
    is_seen = observed in (None, deployment["metadata"].get("generation"))
    return bool(dig(deployment, "spec", "paused")) or not (is_seen or "ReplicaSetCreateError" in reasons)


def _covers(rule: Obj, resource: Resource) -> bool:
    wanted = {
        "apiGroups": {"*", resource.group},
        "resources": {"*", "*/*", resource.plural},
        "operations": {"*", "CREATE"},
    }
    return all(accepted.intersection(rule.get(name) or ()) for name, accepted in wanted.items())


def _selects(selector: Obj | None, obj: Obj) -> bool:
    try:
        return selector_of(selector).matches(obj["metadata"].get("labels") or {})
    except InputError:
        return True


# No watch shows a write that changes nothing, but the API server counts it in its metrics.
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_LEAST_WRITES, _LEAST_RATE, _MOST_NOTES = 20, 1.0, 10


class Counts(NamedTuple):
    process: bytes  # when the server started: a load balancer may give us another one next time
    writes: Counter[tuple[str, str]]


def read_counts(api: Api) -> Counts | None:
    """Successful updates, patches and applies, by group and plural. None if the metrics are closed to us."""
    process, writes = b"", Counter[tuple[str, str]]()
    try:
        with api.stream("/metrics", {}, api.timeout) as stream:
            if stream.open().status != 200:
                return None
            for line in split_lines(stream.chunks()):
                if line.startswith(b"process_start_time_seconds "):
                    process = line
                elif line.startswith(b"apiserver_request_total{"):
                    labels = dict(_LABEL.findall(line.decode()))
                    is_write = labels.get("verb") in ("PUT", "PATCH", "APPLY") and not labels.get("dry_run")
                    if is_write and labels.get("code") == "200":
                        key = labels.get("group", ""), labels.get("resource", "")
                        writes[key] += int(float(line.rpartition(b" ")[2]))
    except (ReconcileKitError, ValueError):
        return None
    return Counts(process, writes)


def unseen_write_notes(
    before: Counts | None, after: Counts | None, changes: dict[Resource, int], seconds: float
) -> list[str]:
    """`changes` are the events that each kind had, in all namespaces."""
    if before is None or after is None or before.process != after.process:
        why = "/metrics could not be read" if None in (before, after) else "another API server answered"
        return [f"Writes that change nothing were not counted: {why}"]
    made = after.writes - before.writes
    unseen = {resource: made[resource.group, resource.plural] - seen for resource, seen in changes.items()}
    return [
        inert(f"{count} writes to {resource.kind} objects changed nothing. The audit log names their sender")
        for resource, count in sorted(unseen.items(), key=lambda pair: -pair[1])[:_MOST_NOTES]
        if count >= max(_LEAST_WRITES, _LEAST_RATE * seconds, changes[resource])
    ]
