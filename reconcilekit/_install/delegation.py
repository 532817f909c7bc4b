"""The rules that come from roles. Kubernetes lets an operator make or bind a role only if it holds all of its rules."""

from collections.abc import Iterator, Sequence
from itertools import product

from reconcilekit._install.permissions import EVERYWHERE, Grant, reach
from reconcilekit._install.usage import Usage
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in

RBAC = "rbac.authorization.k8s.io"
_ROLES = ((RBAC, "Role"), (RBAC, "ClusterRole"))
_BINDINGS = ((RBAC, "RoleBinding"), (RBAC, "ClusterRoleBinding"))


def delegated(usages: Sequence[Usage], samples: list[Obj], home: str) -> list[Grant]:
    """The rules of the roles among the samples as they stand, and those of the roles among the children."""
    owners = {usage.owner[:2] for usage in usages}
    roles = {ref_of(obj): obj for obj in samples if ref_of(obj)[:2] in _ROLES}
    stated: list[Grant] = []
    bound = set()
    for usage in usages:
        for ref, binding in usage.children.items():
            if ref[:2] in _BINDINGS and (role := _bound_sample(ref, binding, usage, roles)):
                stated += _grants(roles[role], reach(usage, ref.namespace))
                bound.add(role)
    for ref in roles.keys() - bound:
        if ref[:2] not in owners:
            stated += _grants(roles[ref], (ref.namespace or home) if ref.kind == "Role" else EVERYWHERE)
    held: list[Grant] = []
    for usage in usages:
        for ref, child in usage.children.items():
            if ref[:2] in _ROLES:
                held += _held(ref, child, reach(usage, ref.namespace), stated)
    return stated + held


def _bound_sample(
    ref: ObjectRef, binding: Obj, usage: Usage, roles: dict[ObjectRef, Obj]
) -> ObjectRef | None:
    """None if the binding's role is a child too."""
    kind, name = str(dig(binding, "roleRef", "kind")), str(dig(binding, "roleRef", "name"))
    role = ObjectRef(RBAC, kind, ref.namespace if kind == "Role" else "", name)
    if role in usage.children:
        return None
    for candidate in (role, role._replace(namespace="")):
        if candidate in roles:
            return candidate
    raise InputError(f"{ref} binds {role}, whose rules the operator must hold. Add that role to the samples")


def _held(ref: ObjectRef, role: Obj, namespace: str, stated: list[Grant]) -> Iterator[Grant]:
    """For any object's name: the names in a child's rules mostly differ from owner to owner."""
    everything = [Grant(EVERYWHERE, "*", "*", "*"), Grant(EVERYWHERE, None, "*", "*")]
    may_escalate = Grant(namespace, RBAC, f"{ref.kind.lower()}s", "escalate")
    if _is_covered(may_escalate, stated):
        return
    for grant in everything if role.get("aggregationRule") else _grants(role, namespace):
        if (
            grant.verbs not in ("escalate", "bind")
            and "*" not in f"{grant.group}{grant.resource}{grant.verbs}"
        ):
            yield grant._replace(name="")
        elif not _is_covered(grant, stated):
            raise InputError(
                f"to make {ref}, the operator must hold the verb {grant.verbs} on {grant.resource} in the group "
                f'"{grant.group or ""}". No wildcard, escalate or bind is granted unasked. '
                "Spell the role's rules out, or add a ClusterRole with that rule to the samples"
            )


def _is_covered(wanted: Grant, grants: list[Grant]) -> bool:
    return any(
        each.namespace in (EVERYWHERE, wanted.namespace)
        and each.name in ("", wanted.name)
        and all(has in ("*", needs) for has, needs in zip(each[1:4], wanted[1:4], strict=True))
        for each in grants
    )


def _grants(role: Obj, namespace: str) -> Iterator[Grant]:
    """One for each verb."""

    def listed(rule: Obj, field: str) -> list[str]:
        found = rule.get(field) or []
        if not (isinstance(found, list) and all(isinstance(each, str) for each in found)):
            raise InputError(f"{ref_of(role)}: rules: {field}: must be a list of texts")
        return found

    for rule in maps_in(role.get("rules")):
        targets = product(listed(rule, "apiGroups"), listed(rule, "resources"), listed(rule, "verbs"))
        for (group, resource, verb), name in product(targets, listed(rule, "resourceNames") or [""]):
            yield Grant(namespace, group, resource, verb, name)
        for url, verb in product(listed(rule, "nonResourceURLs"), listed(rule, "verbs")):
            yield Grant(EVERYWHERE, None, url, verb)
