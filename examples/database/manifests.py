"""The objects that make up a Database."""

import reconcilekit as rk


def service(name):
    spec = {"clusterIP": "None", "selector": {"database": name}, "ports": [{"name": "sql", "port": 5432}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def server(name, spec, replicas, rolls_with, key):
    labels = {"database": name}
    container = logged_in(spec) | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    pod = rk.PodTemplate({"metadata": {"labels": labels}, "spec": {"containers": [container]}})
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": spec.storage}}}
    storage["storageClassName"] = spec.storage_class  # None leaves it to the cluster's default
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name},
        "spec": {
            "serviceName": name,
            "replicas": replicas,
            "updateStrategy": {"type": "OnDelete"},  # the operator says when a pod restarts
            "selector": {"matchLabels": labels},
            "template": pod.with_checksum(rolls_with, key=key).as_template(),
            # Kubernetes keeps these claims when the StatefulSet is deleted.
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}],
        },
    }


def backup_job(owner, spec):
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    container = logged_in(spec) | {"args": ["dump", f"--host={name}", f"--to={spec.backup_to}"]}
    # With the UID in its name, the Job of an earlier Database cannot pass for this one's backup.
    return rk.PodTemplate({"spec": {"containers": [container]}}).as_job(f"{name}-backup-{uid[:8]}")


def logged_in(spec):
    return {"name": "database", "image": spec.image, "envFrom": [{"secretRef": {"name": spec.login}}]}
