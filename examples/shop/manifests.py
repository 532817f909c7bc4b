"""The objects that make up a Shop."""

import reconcilekit as rk


def settings(shop, values):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"{shop}-settings"}, "data": values}


def service(shop):
    spec = {"clusterIP": "None", "selector": {"shop": shop}, "ports": [{"name": "http", "port": 8080}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": shop}, "spec": spec}


def shard(shop, index, image, rolls_with):
    labels = {"shop": shop, "shard": str(index)}
    sources = [{"configMapRef": {"name": f"{shop}-settings"}}, {"secretRef": {"name": f"{shop}-password"}}]
    container = {"name": "shop", "image": image, "envFrom": sources}
    pod = rk.PodTemplate({"metadata": {"labels": labels}, "spec": {"containers": [container]}})
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": f"{shop}-{index}"},
        "spec": {
            "serviceName": shop,
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "template": pod.with_checksum(rolls_with).as_template(),
        },
    }
