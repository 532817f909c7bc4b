"""The CRDs, ServiceAccount, roles, bindings and Deployment of an operator."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from reconcilekit._controller.controller import Runtime
from reconcilekit._controller.loading import KopfRuntime
from reconcilekit._install.definitions import Catalogue, owners_definitions
from reconcilekit._install.delegation import RBAC, delegated
from reconcilekit._install.permissions import EVERYWHERE, Grant, needs
from reconcilekit._install.usage import Usage, usages
from reconcilekit._kinds.names import LONGEST_LABEL
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import canonical

_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete")
_ANY_SPEC = b'"spec":{"type":"object","x-kubernetes-preserve-unknown-fields":true}'
_LARGEST_ANNOTATIONS = 256 * 1024  # a client-side apply keeps a copy of the object there


@dataclass(frozen=True, slots=True)
class Process:
    """Where and how the operator runs. `target` is its file, or `-m` and its module."""

    namespace: str
    image: str
    target: tuple[str, ...]
    port: int | None


def installation(
    runtimes: Sequence[Runtime], top_level: Iterable[Any], samples: list[Obj], process: Process
) -> tuple[list[Obj], list[str]]:
    """The objects in the order to apply them, and notes for whoever does."""
    home, name = process.namespace, _name_of(runtimes[0].reconciler.manager)
    definitions = owners_definitions(runtimes, top_level, samples)
    used = usages(runtimes, [*samples, *definitions], home)
    catalogue = Catalogue([*(c for usage in used for c in usage.children.values()), *samples, *definitions])
    grants = [grant for usage in used for grant in needs(usage, catalogue, home)]
    grants += delegated(used, samples, home)
    is_kopf = any(isinstance(runtime, KopfRuntime) for runtime in runtimes)
    objects = [
        *definitions,
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": home}},
        *_roles(grants, name, home),
        _deployment(name, process, is_kopf),
    ]
    notes = list(_notes(used, catalogue, definitions))
    if process.port is not None and not is_kopf:
        notes.append(f"The probes need rk.run(..., port={process.port}).")
    return objects, notes


def _name_of(manager: str) -> str:
    return re.sub("[^a-z0-9]+", "-", manager.lower())[:LONGEST_LABEL].strip("-") or "operator"


def _notes(used: list[Usage], catalogue: Catalogue, definitions: list[Obj]) -> Iterator[str]:
    yield (
        "The roles cover what the samples show. They do not cover branches that no sample takes, effects, "
        "or kinds that an earlier release made. For those, add a sample, or a role with their rules."
    )
    for owner in dict.fromkeys(usage.owner for usage in used if usage.is_cut_short):
        yield (
            f"For {owner}, the operator sends a request of its own. That was not sent, "
            "and the roles cover neither it nor what follows it."
        )
    for (group, kind), plural in sorted(catalogue.guessed.items()):
        yield f"{kind} is taken to be {plural}.{group}, and namespaced. If it is not, add its CRD to the samples."
    for definition in definitions:
        name, versions = definition["metadata"]["name"], definition["spec"].get("versions")
        if len(canonical(definition)) > _LARGEST_ANNOTATIONS:
            yield f"The CRD {name} is too large for a client-side apply. Use kubectl apply --server-side."
        if versions and _ANY_SPEC in canonical(versions):
            yield f"The CRD {name} takes any spec. For a schema, give its Controller a model as spec=."


def _roles(grants: list[Grant], account: str, home: str) -> Iterator[Obj]:
    # With the namespace in it, the name is neither a built-in role's nor that of another installation.
    name, subject = f"{home}:{account}", {"kind": "ServiceAccount", "name": account, "namespace": home}
    single = {grant._replace(verbs=verb) for grant in grants for verb in grant.verbs.split()}
    least = [
        grant
        for grant in single
        if single.isdisjoint({grant._replace(namespace=EVERYWHERE), grant._replace(name="")} - {grant})
    ]
    for namespace in sorted({grant.namespace for grant in least}):
        kind = "Role" if namespace else "ClusterRole"
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        rules = _rules(grant for grant in least if grant.namespace == namespace)
        yield {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules}
        yield {
            "apiVersion": f"{RBAC}/v1",
            "kind": f"{kind}Binding",
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [subject],
        }


def _rules(grants: Iterable[Grant]) -> list[Obj]:
    """One rule for the resources of a group that have the same verbs."""
    verbs: dict[tuple[str | None, str, str], list[str]] = defaultdict(list)
    for grant in sorted(grants, key=lambda each: ((*_VERBS, each.verbs).index(each.verbs), each.verbs)):
        verbs[grant.group, grant.resource, grant.name].append(grant.verbs)
    rules: dict[tuple[object, ...], Obj] = {}
    for group, resource, name in sorted(verbs, key=lambda key: (key[0] is None, key[0] or "", *key[1:])):
        field, allowed = "nonResourceURLs" if group is None else "resources", verbs[group, resource, name]
        rule = {
            "apiGroups": [] if group is None else [group],
            field: [resource],
            "resourceNames": [name] * bool(name),
        }
        rule = {key: value for key, value in rule.items() if value} | {"verbs": allowed}
        if (earlier := rules.setdefault((group, name, *allowed), rule)) is not rule:
            earlier[field].append(resource)
    return list(rules.values())


def _deployment(name: str, process: Process, is_kopf: bool) -> Obj:
    labels = {"app.kubernetes.io/name": name}
    container: Obj = {
        "name": "operator",
        "image": process.image,
        "command": ["python", *process.target],
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    if is_kopf:
        liveness = [] if process.port is None else [f"--liveness=http://0.0.0.0:{process.port}/healthz"]
        container["command"] = ["kopf", "run", "--all-namespaces", *liveness, *process.target]
        # Without it, kopf names itself after its user, whom the image may not know.
        container["env"] = [{"name": "POD_ID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    if process.port is not None:
        container["ports"] = [{"name": "probes", "containerPort": process.port}]
        alive = {"httpGet": {"path": "/healthz", "port": "probes"}}
        container["startupProbe"] = alive | {"periodSeconds": 2, "failureThreshold": 60}
        container["livenessProbe"] = alive
        container["readinessProbe"] = alive if is_kopf else {"httpGet": {"path": "/readyz", "port": "probes"}}
    pod = {
        "serviceAccountName": name,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": process.namespace},
        "spec": {
            "replicas": 1,
            "strategy": {"type": "Recreate"},  # two releases never run at once, even with no Lease
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
