"""Which kinds the server serves, and where."""

import difflib
import threading
from collections.abc import Iterable, Iterator

from reconcilekit._api.client import JSON, Api
from reconcilekit._api.errors import ignoring, is_not_found
from reconcilekit._api.wire import Resource, version_path
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_name, group_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.text import clip, inert

_AGGREGATED_IN = JSON + ";g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
_AGGREGATED = ",".join([_AGGREGATED_IN.format("v2"), _AGGREGATED_IN.format("v2beta1"), JSON])


class Discovery:
    """Two requests learn every kind. A kind that is not known costs one more, so a new CRD is found at once."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._loaded = False
        self._known: dict[tuple[str, str], Resource] = {}  # preferred versions first

    def find(self, api_version: str, kind: str) -> Resource | None:
        self._load()
        if (api_version, kind) not in self._known:
            self._learn(self._read_version(api_version))
        return self._known.get((api_version, kind))

    def require(self, api_version: str, kind: str) -> Resource:
        resource = self.find(api_version, kind)
        if resource is None:
            raise self.unknown(api_version, kind)
        return resource

    def find_any_version(self, group: str, kind: str) -> Resource | None:
        """None only if the server says that there is no such kind: one that is out of reach raises."""
        self._load()
        for resource in self._known.values():
            if resource.kind == kind and resource.group == group:
                return resource
        if not group:
            return self.find("v1", kind)
        check_name("group", group)
        versions = maps_in(self._get(version_path(f"{group}/v").removesuffix("/v")).get("versions"))
        return next(filter(None, (self.find(version["groupVersion"], kind) for version in versions)), None)

    def preferred(self) -> list[Resource]:
        """Every kind, in its preferred version."""
        self._load()
        return list({(r.group, r.kind): r for r in reversed(self._known.values())}.values())[::-1]

    def forget(self, resource: Resource) -> None:
        with self._lock:
            self._known = {key: known for key, known in self._known.items() if known != resource}

    def unknown(self, api_version: str, kind: str) -> InputError:
        served = [version for version, known in self._known if known == kind]
        spellings = {known.lower(): known for _, known in self._known}
        alike = difflib.get_close_matches(clip(kind, 100).lower(), spellings, 1, 0.8)
        if served:
            advice = f"It serves {kind} as {', '.join(served)}"
        elif alike:
            advice = f"Did you mean {spellings[alike[0]]}?"
        else:
            advice = "Install its CRD, or put the CRD in this set"
        return InputError(
            inert(f"kind: the server has no {clip(kind, 100)} in {clip(api_version, 300)}. {advice}")
        )

    def _load(self) -> None:
        if self._loaded:
            return
        with self._lock:
            if not self._loaded:
                documents = [self._api.request("GET", root, accept=_AGGREGATED) for root in ("/api", "/apis")]
                found = [resource for document in documents for resource in _aggregated(document)]
                self._known = {(resource.api_version, resource.kind): resource for resource in found}
                self._loaded = True

    def _learn(self, resources: Iterable[Resource]) -> None:
        with self._lock:
            self._known = self._known | {(found.api_version, found.kind): found for found in resources}

    def _read_version(self, api_version: str) -> list[Resource]:
        return resources_in(self._get(version_path(api_version)), api_version)

    def _get(self, path: str) -> Obj:
        with ignoring(is_not_found):
            return self._api.request("GET", path)
        return {}


def resources_in(document: Obj, api_version: str) -> list[Resource]:
    """The kinds in one group version's discovery document."""
    listed = {item["name"]: item for item in maps_in(document.get("resources"))}
    return [
        Resource(
            api_version, item["kind"], name, item["namespaced"], f"{name}/status" in listed, _watchable(item)
        )
        for name, item in listed.items()
        if "/" not in name
    ]


def _aggregated(document: Obj) -> Iterator[Resource]:
    for group in maps_in(document.get("items")):
        for version in maps_in(group.get("versions")):
            api_version = f"{dig(group, 'metadata', 'name') or ''}/{version['version']}".lstrip("/")
            for item in maps_in(version.get("resources")):
                has_status = any(sub["subresource"] == "status" for sub in maps_in(item.get("subresources")))
                if kind := dig(item, "responseKind", "kind"):
                    namespaced = item["scope"] == "Namespaced"
                    yield Resource(
                        api_version, kind, item["resource"], namespaced, has_status, _watchable(item)
                    )


def _watchable(item: Obj) -> bool:
    return {"list", "watch"} <= set(item.get("verbs") or ())


def defined_by(crd: Obj, api_version: str, kind: str) -> Resource | None:
    """The resource that a CRD will serve once it is established."""
    spec = crd.get("spec")
    if dig(spec, "group") != group_of(api_version) or dig(spec, "names", "kind") != kind:
        return None
    for version in maps_in(dig(spec, "versions")):
        if version.get("served") and version.get("name") == api_version.partition("/")[2]:
            has_status = dig(version, "subresources", "status") is not None
            namespaced = dig(spec, "scope") == "Namespaced"
            return Resource(api_version, kind, str(dig(spec, "names", "plural")), namespaced, has_status)
    return None
