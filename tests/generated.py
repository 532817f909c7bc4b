"""Made-up applications of any size, for the tests and the benchmarks."""

import json

import reconcilekit as rk
from tests.support import manifest


def application(number):
    """Eight objects of the kinds and shapes that operators commonly make."""
    name = f"app-{number}"
    labels = {"app.kubernetes.io/name": name, "tier": "web"}
    container = {
        "name": "server",
        "image": f"example.invalid/{name}:1.4",
        "args": ["serve", "--port=8080"],
        "env": [
            {"name": "ROOT", "value": "/srv"},
            {"name": "DATA", "value": "$(ROOT)/data"},
            {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": name, "key": "password"}}},
        ],
        "ports": [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 5},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/app"},
            {"name": "scratch", "mountPath": "/tmp"},
        ],
    }
    pod = {
        "serviceAccountName": name,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "initContainers": [
            {"name": step, "image": f"example.invalid/{step}:2"} for step in ("wait", "migrate")
        ],
        "containers": [container],
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "volumes": [{"name": "config", "configMap": {"name": name}}, {"name": "scratch", "emptyDir": {}}],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    ports = [{"name": "http", "port": 80, "targetPort": 8080}, {"name": "metrics", "port": 9090}]
    rbac = "rbac.authorization.k8s.io"
    objects = [
        manifest("v1", "ConfigMap", name, data={"app.ini": "".join(f"key{i} = {i}\n" for i in range(40))}),
        manifest("v1", "Secret", name, stringData={"password": f"password-of-{name}"}),
        manifest("v1", "ServiceAccount", name, automountServiceAccountToken=False),
        manifest(
            f"{rbac}/v1", "Role", name, rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
        ),
        manifest(
            f"{rbac}/v1",
            "RoleBinding",
            name,
            roleRef={"apiGroup": rbac, "kind": "Role", "name": name},
            subjects=[{"kind": "Group", "name": f"team-{number}"}],
        ),
        manifest("v1", "Service", name, spec={"selector": labels, "ports": ports}),
        manifest(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            name,
            spec={"podSelector": {"matchLabels": labels}, "ingress": [{"ports": [{"port": 8080}]}]},
        ),
        manifest(
            "apps/v1",
            "Deployment",
            name,
            spec={"replicas": 2, "selector": {"matchLabels": labels}, "template": template},
        ),
    ]
    for obj in objects:
        obj["metadata"]["labels"] = labels
    return json.loads(json.dumps(objects))  # so that no part is shared


def applications(count):
    return [obj for number in range(count) for obj in application(number)]


def corpus_or_generated(config, count):
    """The manifests under --corpus, or else `count` applications."""
    folder = config.getoption("--corpus")
    return [dict(obj) for obj in rk.load_manifests(folder, recursive=True)] if folder else applications(count)
