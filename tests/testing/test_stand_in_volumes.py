import pytest

from reconcilekit.testing import Kubelet
from tests.support import eventually, manifest, unique


@pytest.fixture(params=["control_plane", "control_plane_with_controllers"])
def plane(request):
    return request.getfixturevalue(request.param)


def test_the_kubelet_binds_a_claim_and_grows_it(plane, other, namespace):
    name = unique("elastic")
    other.create(
        manifest(
            "storage.k8s.io/v1", "StorageClass", name, provisioner="a.invalid/b", allowVolumeExpansion=True
        )
    )
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": name}
    claim = manifest(
        "v1", "PersistentVolumeClaim", "data", spec=spec | {"resources": {"requests": {"storage": "1Gi"}}}
    )

    def has(size):
        status = other.get(claim)["status"]
        return (status["phase"], status.get("capacity")) == ("Bound", {"storage": size})

    with Kubelet(plane, namespace):
        other.create(claim)
        eventually(lambda: has("1Gi"))
        other.patch(claim, {"spec": {"resources": {"requests": {"storage": "2Gi"}}}})
        eventually(lambda: has("2Gi"))
