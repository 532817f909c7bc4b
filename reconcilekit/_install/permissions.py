"""The RBAC rules that an operator needs. `needs` is the table in docs/rbac.md: change the two together."""

from collections.abc import Iterator
from typing import NamedTuple

from reconcilekit._controller.loading import KopfRuntime
from reconcilekit._controller.pod_trouble import WORKLOADS
from reconcilekit._install.definitions import Catalogue
from reconcilekit._install.usage import Usage
from reconcilekit._objects.identity import group_of
from reconcilekit._objects.reading import BUILT_IN_GROUPS
from reconcilekit._sets.lifetimes import STATEFUL_SET, claims_of, of_templates
from reconcilekit._sets.policy import read_policy

EVERYWHERE = ""
_READ = "get list watch"
_MANAGE = "get list watch create patch delete"


class Grant(NamedTuple):
    """`verbs` has spaces between them. `name` limits it to one object. A non-resource URL has the group None."""

    namespace: str
    group: str | None
    resource: str
    verbs: str
    name: str = ""


def needs(usage: Usage, catalogue: Catalogue, home: str) -> Iterator[Grant]:
    """`home` is the operator's namespace."""
    runtime, owner, settings = usage.runtime, usage.owner, usage.runtime.functions.settings
    owners, served = catalogue.plural(owner.group, owner.kind), reach(usage, owner.namespace)
    records = served if owner.namespace else home
    policies = [read_policy(child) for child in usage.children.values()]

    # The loop
    yield Grant(served, owner.group, owners, _READ)
    # Children, and their cache
    for child in usage.children:
        yield Grant(reach(usage, child.namespace), child.group, catalogue.plural(*child[:2]), _MANAGE)
    # Reads
    for read in usage.reads:
        group, verbs = group_of(read.api_version), _READ if read.name else "list watch"
        yield Grant(reach(usage, read.namespace), group, catalogue.plural(group, read.kind), verbs)
    # A set's record, plan="configmap", and conditions of the function's own
    yield Grant(records, "", "configmaps", _MANAGE)
    # Deleting a generated Secret once the set's claims are gone
    if any(each.generate for each in policies) and any(map(claims_of, usage.children.values())):
        yield Grant(records, "", "persistentvolumeclaims", "list")
    # Growing a StatefulSet's claims
    for ref, obj in usage.children.items():
        if read_policy(obj).grow and of_templates(claims_of(obj)):
            yield Grant(reach(usage, ref.namespace), "", "persistentvolumeclaims", "list watch patch")
    # `roll`
    for child in (ref for ref, policy in zip(usage.children, policies, strict=True) if policy.roll):
        yield Grant(reach(usage, child.namespace), "", "pods", "list delete")
        yield Grant(reach(usage, child.namespace), "", "pods/eviction", "create")
    # Status
    if settings.status is not False:
        has_subresource = catalogue.has_status(*runtime.type)
        yield Grant(served, owner.group, f"{owners}/status" if has_subresource else owners, "patch")
    # The finalizer, for `finalize` or for what an owner reference cannot reach, such as the pods in a recreate
    is_out_of_reach = any(owner.namespace not in ("", child.namespace) for child in usage.children)
    orphans_pods = any(
        ref[:2] == STATEFUL_SET and read_policy(obj).grow for ref, obj in usage.children.items()
    )
    if settings.finalize or is_out_of_reach or orphans_pods:
        yield Grant(served, owner.group, owners, "patch")
    # An effect with `once`
    if any(each.once is not None for each in usage.effects):
        yield Grant(served, owner.group, owners, "patch")
    # Saying why pods do not come up, and whether a Service would lose its pods
    for child in usage.children:
        where = reach(usage, child.namespace)
        if child[:2] in WORKLOADS:
            yield Grant(where, "", "pods", "list watch")
        if child[:2] in WORKLOADS and child.kind != "Deployment":
            yield Grant(where, "", "events", "list")
        if child[:2] == ("", "Service"):
            yield Grant(where, "", "pods", "list")
    # Events
    if settings.events:
        yield Grant(served if owner.namespace else "default", "", "events", "get create patch")
    # Owner references, under OwnerReferencesPermissionEnforcement
    yield Grant(served, owner.group, f"{owners}/finalizers", "update")
    # Retrying a refused custom resource when its CRD changes
    for child in (each for each in usage.children if each.group not in BUILT_IN_GROUPS):
        name = f"{catalogue.plural(*child[:2])}.{child.group}"
        yield Grant(EVERYWHERE, "apiextensions.k8s.io", "customresourcedefinitions", "get", name)
    if isinstance(runtime, KopfRuntime):
        # kopf's discovery and peering
        yield Grant(EVERYWHERE, "apiextensions.k8s.io", "customresourcedefinitions", "list watch")
        yield Grant(EVERYWHERE, "", "namespaces", "list watch")
        yield Grant(EVERYWHERE, "kopf.dev", "clusterkopfpeerings", "get list watch patch")
    else:
        # The Lease. Its name is an argument of `rk.run`, which an import does not reach.
        yield Grant(home, "coordination.k8s.io", "leases", "get create update")


def reach(usage: Usage, namespace: str) -> str:
    """Where to grant what a sample did in one namespace. A Controller for all of them may do it in any."""
    return namespace if usage.runtime.namespace and usage.owner.namespace else EVERYWHERE
