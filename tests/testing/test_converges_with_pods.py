"""assert_converges beside real controllers and the stand-in kubelet."""

import pytest

import reconcilekit as rk
from reconcilekit.testing import assert_converges
from tests.shops import install_kind
from tests.support import config_map, deployment, manifest, unique

pytestmark = pytest.mark.filterwarnings("ignore:.*hash seeds are not checked")


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


def storage(size):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}


def server(size="1Gi", **spec):
    made, claim = deployment("db") | {"kind": "StatefulSet"}, storage(size) | spec
    made["spec"] |= {"replicas": 1, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}
    return made


def test_each_install_has_its_own_ready_pod_and_bound_claim_before_a_later_stage(plane, other, namespace):
    found = {}
    pod, claim = manifest("v1", "Pod", "db-0"), manifest("v1", "PersistentVolumeClaim", "data-db-0")
    older = other.create(manifest("v1", "PersistentVolumeClaim", "older", spec=storage("1Gi")))

    def children(owner):
        def look():
            found[owner["metadata"]["uid"]] = other.get(pod), other.get(claim)

        return [server(), rk.Effect("look", look, once="1", stage=1)]

    owner = manifest(*install_kind(other), "shop", spec={})
    owner["metadata"]["namespace"] = namespace
    assert_converges(plane, children, [owner], kubelet=True)
    assert {each["status"]["phase"] for each, _ in found.values()} == {"Running"}
    assert len({each["metadata"]["uid"] for _, each in found.values()}) == len(found) > 3
    assert other.get(pod) is None and other.get(claim) is None
    assert "deletionTimestamp" not in other.get(older)["metadata"]


@pytest.mark.parametrize(
    ("which", "kubelet"),
    [
        ("control_plane", False),
        pytest.param("control_plane_with_controllers", False, marks=pytest.mark.slow),
        ("control_plane_with_controllers", True),
    ],
)
def test_a_server_that_is_grown_converges(request, which, kubelet):
    def children(owner):
        made = server(owner["data"]["size"], storageClassName=growing["metadata"]["name"])
        made["spec"]["template"]["metadata"]["annotations"] = owner["data"]
        return [
            rk.with_policy(made, on_immutable="grow"),
            rk.with_policy(config_map(**owner["data"]), stage=1),
        ]

    fields = {"provisioner": "example.invalid/disks", "allowVolumeExpansion": True}
    growing = manifest("storage.k8s.io/v1", "StorageClass", unique("growing"), **fields)
    versions = [config_map("wish", size=size) for size in ("1Gi", "2Gi")]
    options = {"given": [growing], "reverse": False, "kubelet": kubelet}
    assert assert_converges(request.getfixturevalue(which), children, versions, **options) is None
