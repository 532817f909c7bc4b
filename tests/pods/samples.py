"""Pods for the tests and the benchmark."""


def small_pod(**spec):
    containers = [{"name": "main", "image": "example.invalid/app:1"}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "demo"},
        "spec": {"containers": containers, **spec},
    }


def web_template():
    """About 2.2 KB of JSON: the size of a typical production pod."""

    def container(name, port):
        probe = {"httpGet": {"path": "/healthz", "port": port}, "periodSeconds": 10, "failureThreshold": 3}
        return {
            "name": name,
            "image": f"example.invalid/{name}:1.2.3",
            "args": ["--listen", f":{port}", "--config", "/etc/app/config.yaml"],
            "ports": [{"name": name, "containerPort": port}, {"containerPort": port + 1, "protocol": "UDP"}],
            "env": [
                *({"name": letter, "value": f"value of {letter}"} for letter in "ABCD"),
                {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}},
            ],
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
            "volumeMounts": [
                {"name": "config", "mountPath": "/etc/app"},
                {"name": "tmp", "mountPath": "/tmp"},
            ],
            "readinessProbe": probe,
            "livenessProbe": {"exec": {"command": ["true"]}},
            "securityContext": {"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}},
        }

    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    return {
        "metadata": {"labels": {"app": "web", "tier": "front"}, "annotations": {"example.com/team": "shop"}},
        "spec": {
            "initContainers": [{"name": "migrate", "image": "example.invalid/migrate:1"}],
            "containers": [container("web", 8080), container("proxy", 9090)],
            "volumes": [{"name": "config", "configMap": {"name": "web"}}, {"name": "tmp", "emptyDir": {}}],
            "nodeSelector": {"disk": "ssd"},
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
            "imagePullSecrets": [{"name": "registry"}],
            "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "web"}}}],
        },
    }


def parts_of(value):
    """Every map and list in a value, itself included."""
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return []
    items = value.values() if hasattr(value, "values") else value
    return [value, *(part for item in items for part in parts_of(item))]
