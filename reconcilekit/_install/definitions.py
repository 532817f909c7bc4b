"""The CRDs to install, and how the server names each kind."""

from collections.abc import Iterable, Sequence
from typing import Any

from reconcilekit._api.discovery import defined_by
from reconcilekit._controller.controller import Runtime
from reconcilekit._kinds.normalise import strip_server_fields
from reconcilekit._kinds.table import CRD
from reconcilekit._models.definition import crd, plural_of
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import group_of, ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.reading import BUILT_IN_GROUPS

_Kind = tuple[str, str]  # a group and a kind
_BUILT_IN_WITHOUT_STATUS = {
    *("ConfigMap", "Secret", "ServiceAccount", "Endpoints", "EndpointSlice", "LimitRange", "NetworkPolicy"),
    *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "StorageClass", "IngressClass", "Lease"),
}


class Catalogue:
    """Stands in for discovery. Of two CRDs for one kind, the later counts."""

    def __init__(self, objects: Iterable[Obj]) -> None:
        self._definitions = _by_kind(objects)
        self.guessed: dict[_Kind, str] = {}

    def plural(self, group: str, kind: str) -> str:
        if stated := dig(self._definitions.get((group, kind)), "spec", "names", "plural"):
            return str(stated)
        if group not in BUILT_IN_GROUPS:
            self.guessed[group, kind] = plural_of(kind)
        return plural_of(kind)

    def has_status(self, api_version: str, kind: str) -> bool:
        if definition := self._definitions.get((group_of(api_version), kind)):
            resource = defined_by(definition, api_version, kind)
            return resource is None or resource.has_status
        return kind not in _BUILT_IN_WITHOUT_STATUS


def owners_definitions(
    runtimes: Sequence[Runtime], top_level: Iterable[Any], samples: list[Obj]
) -> list[Obj]:
    """For each custom kind of owner: the CRD at the top level of the operator's module, or else its model's."""
    is_crd = (each for each in top_level if isinstance(each, dict) and each.get("kind") == CRD[1])
    own, given, found = _by_kind(map(to_plain, is_crd)), _by_kind(samples), {}
    for runtime in runtimes:
        kind = (group_of(runtime.type[0]), runtime.type[1])
        if kind[0] not in BUILT_IN_GROUPS and kind not in found:
            peers = [each for each in runtimes if (group_of(each.type[0]), each.type[1]) == kind]
            found[kind] = to_plain(own.get(kind) or _of_model(peers, given.get(kind)))
            strip_server_fields(found[kind])
    return list(found.values())


def _of_model(runtimes: Sequence[Runtime], sample: Obj | None) -> Obj:
    typed = [each for each in runtimes if each.functions.model]
    if sample is not None and not typed:
        return sample
    names, scope = dig(sample, "spec", "names") or {}, dig(sample, "spec", "scope") or "Namespaced"
    first, *others = (
        crd(*each.type, each.functions.settings.spec, plural=names.get("plural"), scope=scope)  # type: ignore[arg-type]
        for each in typed or runtimes
    )
    if any(other != first for other in others):
        raise InputError(
            f"the Controllers of {runtimes[0].type[1]} differ in their model or version. "
            "Say which CRD to install, with `crd = rk.crd(...)` at the top level of the operator's file"
        )
    # The server refuses a CRD that lacks a version which it has stored.
    (ours,), theirs = first["spec"]["versions"], maps_in(dig(sample, "spec", "versions"))
    older = [each for each in theirs if each.get("name") != ours["name"]]
    ours["storage"] = not any(each.get("storage") for each in older)
    first["spec"] |= {"names": first["spec"]["names"] | names, "versions": [ours, *older]}
    if conversion := dig(sample, "spec", "conversion"):
        first["spec"]["conversion"] = conversion
    return first


def _by_kind(objects: Iterable[Obj]) -> dict[_Kind, Obj]:
    definitions = (each for each in objects if ref_of(each)[:2] == CRD)
    return {(dig(each, "spec", "group"), dig(each, "spec", "names", "kind")): each for each in definitions}
