"""The objects that make up a RemoteApp."""

import reconcilekit as rk


def anchor(owner):
    name = f"{owner['metadata']['name']}-anchor"
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


def remote_set(owner, spec):
    """The set has a name in place of an owner, because an owner reference cannot reach another cluster."""
    metadata = owner["metadata"]
    return {"name": f"{metadata['namespace']}.{metadata['name']}", "namespace": spec.namespace}


def remote_objects(owner, spec):
    name = owner["metadata"]["name"]
    labels = {"app": name}
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": spec.settings}
    container = {"name": "app", "image": spec.image, "envFrom": [{"configMapRef": {"name": name}}]}
    pod = rk.PodTemplate({"metadata": {"labels": labels}, "spec": {"containers": [container]}})
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": pod.with_checksum(settings).as_template()},
    }
    return [settings, deployment]
