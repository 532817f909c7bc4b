"""A kind as the server serves it, and its URLs."""

from dataclasses import dataclass
from urllib.parse import quote

from reconcilekit._objects.identity import ObjectRef, check_name, group_of


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool = False  # as a subresource
    watchable: bool = True

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """With no namespace, the path that spans them all."""
        parts = ["namespaces", namespace] if self.namespaced and namespace else []
        parts += filter(None, (self.plural, name, subresource))
        for part in parts:
            check_name("a name in a URL", part)
        return "/".join([version_path(self.api_version), *(quote(part, safe=":") for part in parts)])

    def path_of(self, ref: ObjectRef, subresource: str = "") -> str:
        return self.path(ref.namespace, ref.name, subresource)


def version_path(api_version: str) -> str:
    parts = api_version.split("/", 1)
    for part in parts:
        check_name("apiVersion", part)
    return "/".join(["/apis" if len(parts) == 2 else "/api", *(quote(part, safe="") for part in parts)])


CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", namespaced=True)
