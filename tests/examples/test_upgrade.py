import runpy

import reconcilekit as rk
from reconcilekit.testing import Kubelet
from tests.examples.conftest import EXAMPLES
from tests.shops import installed
from tests.support import eventually

SHARD = {"apiVersion": "apps/v1", "kind": "StatefulSet"}
KINDS = [("v1", "ConfigMap"), ("v1", "Service"), ("apps/v1", "StatefulSet")]


def test_what_rolls_and_goes_is_exactly_what_the_preview_named(
    plane, other, namespace, new_reconciler, audit
):
    example = runpy.run_path(str(EXAMPLES / "upgrade.py"))

    def controller(version):
        return rk.Controller(
            new_reconciler(), "example.com/v1", "Shop", example[version], namespace=namespace
        )

    def objects():
        found = ((kind[1], obj["metadata"]) for kind in KINDS for obj in other.list(*kind))
        return {metadata["uid"]: (kind, metadata["name"]) for kind, metadata in found}

    def pods():
        return {
            pod["metadata"]["uid"]: pod["metadata"]["ownerReferences"][0]["name"]
            for pod in other.list("v1", "Pod")
        }

    def run(version):
        with controller(version) as running:
            eventually(lambda: not running.preview())
            eventually(lambda: all(rk.readiness(each | SHARD) for each in other.list(*SHARD.values())))

    other.apply(*rk.load_manifests(EXAMPLES / "shop/crd.yaml"))
    eventually(lambda: other.send("GET", "/apis/example.com/v1/shops")[0] == 200)
    # The Shops must go afterwards: another test's operator serves every namespace.
    with installed(other, example["SHOPS"]), Kubelet(plane, namespace):
        run("today")
        old_objects, old_pods = objects(), pods()
        audit.reset()
        preview = controller("tomorrow").preview()
        assert [request for request in audit.requests if request.is_write] == []
        run("tomorrow")
        rolled = sorted(old_pods[uid] for uid in old_pods.keys() - pods().keys())
        gone = sorted(old_objects[uid] for uid in old_objects.keys() - objects().keys())
    assert rolled == [ref.name for ref in preview.rolls] == ["bakery-0", "florist-0"]
    assert str(preview).count("checksum") == 1
    assert gone == [(ref.kind, ref.name) for ref in preview.deletes] != []
