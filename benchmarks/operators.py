"""The operators that the fleet benchmarks run, each in a process of its own.

    python -m benchmarks.operators reconcilekit|kopf CHILDREN API_VERSION KIND NAMESPACE

Each line on stdin is answered with what the process has used so far. The operator starts after the first answer,
so a difference between two answers holds neither the interpreter's start nor the imports. It ends with stdin.
"""

import json
import os
import re
import sys
import threading
import time
from pathlib import Path

calls = 0


def _named(api_version, kind, name, **fields):
    metadata = {"name": name, "labels": {"app": name}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def workload(kind, name, version=1):
    container = {
        "name": "main",
        "image": f"example.invalid/app:{version}",
        "ports": [{"containerPort": 8080}],
        "envFrom": [{"configMapRef": {"name": name}}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
    }
    pod = {"serviceAccountName": name, "containers": [container]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template}
    return _named("apps/v1", kind, name, spec=spec)


def settings(name, spec):
    return [_named("v1", "ConfigMap", name, data={"colour": spec["colour"]})]


def application(name, spec):
    service = {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}
    return [
        *settings(name, spec),
        _named("v1", "ServiceAccount", name),
        _named("v1", "Service", name, spec=service),
        workload("Deployment", name),
    ]


def next_release(name, spec):
    return [*application(name, spec)[:-1], workload("Deployment", name, version=2)]


def replica_set(name, spec):
    return [workload("ReplicaSet", name)]


def with_reconcilekit(children, api_version, kind, namespace):
    import reconcilekit as rk

    controller, reconciler = rk.Controller, rk.Reconciler  # these names are imported on first use

    def desired(owner):
        return children(owner["metadata"]["name"], owner["spec"])

    def run():
        using = reconciler(manager="fleet", cache_namespaces=[namespace])
        controller(using, api_version, kind, desired, namespace=namespace).run()

    return run


def with_kopf(children, _api_version, kind, namespace):
    """One apply for each child on a kept client. No Events, and no pruning, drift or readiness."""
    import kopf
    import lightkube
    from lightkube import codecs
    from lightkube.resources import apps_v1, core_v1  # noqa: F401  (else the first apply imports them)

    @kopf.on.login()
    def login(**given):
        return kopf.login_with_kubeconfig(**given)

    @kopf.on.startup()
    async def connect(settings, memo, **_):
        settings.posting.enabled = False
        config = lightkube.KubeConfig.from_file(os.environ["KUBECONFIG"])
        memo.client = lightkube.AsyncClient(config, namespace, field_manager="fleet", trust_env=False)

    @kopf.on.create(kind=kind)
    @kopf.on.update(kind=kind)
    @kopf.on.resume(kind=kind)
    async def reconcile(name, spec, meta, patch, memo, **_):
        for child in children(name, spec):
            kopf.append_owner_reference(child)
            await memo.client.apply(codecs.from_dict(child), force=True)
        patch.status["observedGeneration"] = meta["generation"]

    return lambda: kopf.run(standalone=True, namespaces=[namespace])


def _answer():
    peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 2**10
    print(json.dumps({"cpu": time.process_time(), "peak": peak, "calls": calls}), flush=True)


def _keep_answering():
    for _ in sys.stdin:
        _answer()
    os._exit(0)


def main(library, function, *owners):
    build = {each.__name__: each for each in (settings, application, next_release, replica_set)}[function]

    def children(name, spec):
        global calls
        calls += 1
        return build(name, spec)

    run = {"reconcilekit": with_reconcilekit, "kopf": with_kopf}[library](children, *owners)
    sys.stdin.readline()
    _answer()
    threading.Thread(target=_keep_answering, daemon=True).start()
    run()


if __name__ == "__main__":
    main(*sys.argv[1:])
