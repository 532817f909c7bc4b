"""What the tests share: someone else's hands on the cluster, and small objects."""

import json
import ssl
import time
import uuid
from urllib.parse import quote, urlencode

import urllib3

PATCH_TYPES = {
    "apply": "application/apply-patch+yaml",
    "json": "application/json-patch+json",
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


class Other:
    """The user "admin", writing as another field manager. It shares no code with the library."""

    def __init__(self, plane, namespace="default"):
        self.namespace = namespace
        self._url = plane.url
        self._token = json.loads(plane.kubeconfig.read_text())["users"][0]["user"]["token"]
        context = ssl.create_default_context(cadata=plane.ca_certificate.decode())
        self._http = urllib3.PoolManager(ssl_context=context, maxsize=8, timeout=30, retries=False)
        self._resources = {}

    def send(self, method, path, body=None, content_type="application/json", **query):
        """The status and the decoded reply."""
        reply = self._http.request(
            method,
            f"{self._url}{path}?{urlencode(query)}",
            body=None if body is None else json.dumps(body, ensure_ascii=False).encode(),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": content_type},
        )
        return reply.status, json.loads(reply.data) if reply.data.startswith(b"{") else {"text": reply.data}

    def path(self, obj, named=True):
        api_version, kind, metadata = obj["apiVersion"], obj["kind"], obj.get("metadata", {})
        base = f"/apis/{api_version}" if "/" in api_version else "/api/v1"

        def discover():
            for resource in self.send("GET", base)[1].get("resources", []):
                if "/" not in resource["name"]:
                    self._resources[api_version, resource["kind"]] = resource
            return self._resources.get((api_version, kind))

        resource = self._resources.get((api_version, kind)) or eventually(discover)
        if resource["namespaced"]:
            base += f"/namespaces/{metadata.get('namespace', self.namespace)}"
        return f"{base}/{resource['name']}" + (f"/{quote(metadata['name'])}" if named else "")

    def get(self, obj):
        status, live = self.send("GET", self.path(obj))
        assert status in (200, 404), live
        return live if status == 200 else None

    def is_at_least(self, minor):
        """Whether the server is Kubernetes 1.`minor` or later."""
        return int(self.send("GET", "/version")[1]["gitVersion"].split(".")[1]) >= minor

    def list(self, api_version, kind, **query):
        path = self.path({"apiVersion": api_version, "kind": kind}, named=False)
        return _ok(self.send("GET", path, **query))["items"]

    def create(self, obj, manager="someone"):
        return _ok(self.send("POST", self.path(obj, named=False), obj, fieldManager=manager))

    def replace(self, obj, manager="someone"):
        return _ok(self.send("PUT", self.path(obj), obj, fieldManager=manager))

    def apply(self, obj, manager="someone"):
        query = {"fieldManager": manager, "force": "true"}
        return _ok(self.send("PATCH", self.path(obj), obj, PATCH_TYPES["apply"], **query))

    def patch(self, obj, patch, manager="someone", subresource=None, kind=None):
        """A list is a JSON patch, and a dict a merge patch."""
        content_type = PATCH_TYPES[kind or ("json" if isinstance(patch, list) else "merge")]
        path = self.path(obj) + (f"/{subresource}" if subresource else "")
        return _ok(self.send("PATCH", path, patch, content_type, fieldManager=manager))

    def delete(self, obj, **options):
        return _ok(self.send("DELETE", self.path(obj), options or None))

    def new_namespace(self):
        name = unique("test")
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return name

    def close(self):
        self._http.clear()


def _ok(reply):
    status, body = reply
    assert status < 300, body
    return body


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def eventually(check, timeout=60):
    """The first truthy value of `check`. The timeout only ends a failing test; it measures nothing."""
    began = time.monotonic()
    while not (value := check()):
        waited = time.monotonic() - began
        assert waited < timeout, f"{check} stayed {value!r}"
        time.sleep(min(0.05 + waited / 4, 0.4))  # polling takes CPU from the work that it waits for
    return value


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def config_map(name="demo", **data):
    return manifest("v1", "ConfigMap", name, data=data or {"colour": "blue"})


def secret(name="demo", **data):
    return manifest("v1", "Secret", name, stringData=data)


def deployment(name="demo", image="example.invalid/app:1", **container):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": image, **container}]},
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec=spec)


def crd(kind, group, spec_schema=None, scope="Namespaced"):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"type": "object", "properties": {"spec": spec_schema or anything, "status": anything}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
    }
    plural = f"{kind.lower()}s"
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]}
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
