"""Previews an upgrade of the Shop operator that looks harmless, and would restart every shop.

It starts a control plane of its own: python upgrade.py
"""

import runpy
import time
from pathlib import Path

import reconcilekit as rk
from reconcilekit.testing import ControlPlane

SHOP = Path(__file__).with_name("shop")
manifests = runpy.run_path(str(SHOP / "manifests.py"))


def today(owner, defaults=()):
    name, spec = owner["metadata"]["name"], owner["spec"]
    config = manifests["settings"](name, dict(defaults) | spec["settings"])
    yield config
    yield manifests["service"](name)
    for index in range(spec["shards"]):
        yield manifests["shard"](name, index, spec["image"], rolls_with=config)


def tomorrow(owner):
    """The currency gets a default, and someone thinks that the Service is unused."""
    return [child for child in today(owner, {"CURRENCY": "EUR"}) if child["kind"] != "Service"]


def shop(name, shards=1, **settings):
    spec = {"image": "example.invalid/shop:1", "shards": shards, "settings": settings}
    return {"apiVersion": "example.com/v1", "kind": "Shop", "metadata": {"name": name}, "spec": spec}


SHOPS = [shop("bakery"), shop("florist"), shop("kiosk", CURRENCY="CHF"), shop("closed", shards=0)]


def demonstrate(plane):
    with rk.Reconciler(plane.credentials, manager="shop-operator") as reconciler:
        reconciler.reconcile([*rk.load_manifests(SHOP / "crd.yaml"), *SHOPS], name="shops")
        with rk.Controller(reconciler, "example.com/v1", "Shop", today) as running:
            while running.preview():
                time.sleep(0.2)
        print(rk.Controller(reconciler, "example.com/v1", "Shop", tomorrow).preview())


if __name__ == "__main__":
    with ControlPlane() as control_plane:
        demonstrate(control_plane)
