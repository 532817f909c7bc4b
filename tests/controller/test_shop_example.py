import contextlib
import json
import os
import subprocess
import sys

import pytest

import reconcilekit as rk
from reconcilekit.testing import Kubelet
from tests.shops import SHOP, await_reason, events, installed
from tests.support import config_map, eventually, manifest


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


def test_it_is_at_most_twenty_lines():
    assert len((SHOP / "shop.py").read_text().splitlines()) <= 20


@pytest.mark.usefixtures("shop_kind")
def test_it_lives_a_whole_life_under_kopf_with_only_its_own_rbac(plane, other, namespace, tmp_path):
    user = "system:serviceaccount:default:shop-operator"
    (tmp_path / "kubeconfig").write_text(json.dumps(plane.kubeconfig_for(user, groups=())))
    audit = plane.audit(user)

    @contextlib.contextmanager
    def operator():
        command = [sys.executable, "-m", "kopf", "run", "-A", str(SHOP / "shop.py")]
        environment = os.environ | {"KUBECONFIG": str(tmp_path / "kubeconfig")}
        with subprocess.Popen(command, env=environment) as process:
            try:
                yield
                process.terminate()
                assert process.wait(60) == 0
            finally:
                process.kill()

    def names(api_version, kind):
        return {item["metadata"]["name"] for item in other.list(api_version, kind)} - {"kube-root-ca.crt"}

    def change(**spec):
        other.patch(shop, {"spec": spec})
        await_reason(other, shop)

    def pods():
        return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in other.list("v1", "Pod")}

    def mended(currency):
        other.patch(settings, {"data": {"CURRENCY": "XXX"}}, manager=currency)
        eventually(lambda: any(f"by {currency}" in event["message"] for event in events(other, shop)))
        return other.get(settings)["data"]["CURRENCY"]

    def written():
        return [(write.resource, write.subresource) for write in audit.writes]

    (shop,) = rk.load_manifests(SHOP / "sample.yaml")
    settings, password = config_map("corner-settings"), manifest("v1", "Secret", "corner-password")
    with (
        installed(other, rk.load_manifests(SHOP / "rbac.yaml")),
        Kubelet(plane, namespace),
    ):
        other.path(shop)  # waits until the kind is served
        with operator():
            shop = other.create(shop)
            live = await_reason(other, shop)
            assert live["metadata"].keys().isdisjoint({"finalizers", "annotations"})
            assert live["status"]["plan"].startswith("5 to create")
            assert pods().keys() == {"corner-0-0", "corner-1-0"}
            generated = other.get(password)["data"]

            change(shards=3)
            assert len(pods()) == 3
            change(shards=1)
            assert names("apps/v1", "StatefulSet") == {"corner-0"}

            before = pods()["corner-0-0"]
            change(settings={"CURRENCY": "CHF"})
            assert pods()["corner-0-0"] != before

            other.delete(manifest("v1", "Service", "corner"))
            eventually(lambda: names("v1", "Service"))
            assert mended("first") == "CHF"

            # A change to another's status field makes it visit the Shop, with nothing to do.
            audit.reset()
            other.patch(shop, {"status": {"planConfigMap": "theirs"}}, subresource="status")
            with pytest.raises(AssertionError):
                eventually(lambda: [r for r in audit.requests if r.verb != "watch"], timeout=2)

        audit.reset()
        with operator():
            eventually(
                lambda: (
                    {r.resource for r in audit.requests if r.verb == "watch"}
                    >= {"statefulsets", "configmaps", "secrets", "services"}
                )
            )
            with pytest.raises(AssertionError):
                eventually(written, timeout=1)
            # A mend comes after the first visit, so these are all the writes since the restart.
            assert mended("second") == "CHF"
            assert written() == [("configmaps", ""), ("shops", "status"), ("events", "")]
            assert other.get(password)["data"] == generated

            audit.reset()
            other.delete(shop)
            # The collector may take 30 s to learn of a new kind.
            kinds = [("apps/v1", "StatefulSet"), ("v1", "Secret"), ("v1", "Service"), ("v1", "ConfigMap")]
            eventually(lambda: not any(names(*kind) for kind in kinds), timeout=120)
        assert written() == []
