import pytest

import reconcilekit as rk
from tests.shops import SHOP
from tests.support import Other, eventually, manifest


@pytest.fixture(scope="session")
def shop_kind(control_plane_with_controllers):
    admin = Other(control_plane_with_controllers)
    admin.apply(*rk.load_manifests(SHOP / "crd.yaml"))
    admin.close()


@pytest.fixture(scope="session", autouse=True)
def shop_kind_early(request):
    """The garbage collector takes up to 30 s to learn of a kind. Other tests can run meanwhile."""
    if any("shop_kind" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("shop_kind")


@pytest.fixture
def allowed(other, token_of, kubeconfig):
    """Credentials that may use only these verbs on these resources, in the test's namespace."""

    def credentials(verbs_on):
        group, name = "rbac.authorization.k8s.io", "narrow"
        rules = [{"apiGroups": ["*"], "resources": [r], "verbs": v.split()} for r, v in verbs_on.items()]
        role = {"apiGroup": group, "kind": "Role", "name": name}
        subjects = [{"kind": "ServiceAccount", "name": name}]
        other.create(manifest(f"{group}/v1", "Role", name, rules=rules))
        other.create(manifest(f"{group}/v1", "RoleBinding", name, roleRef=role, subjects=subjects))
        asked = {"namespace": other.namespace, "resource": "configmaps", "verb": "get"}
        spec = {"user": f"system:serviceaccount:{other.namespace}:{name}", "resourceAttributes": asked}
        review = manifest("authorization.k8s.io/v1", "SubjectAccessReview", "", spec=spec)
        eventually(lambda: other.create(review)["status"]["allowed"])
        user = kubeconfig["users"][0] | {"user": {"token": token_of(name)}}
        return rk.Credentials.from_kubeconfig(kubeconfig | {"users": [user]})

    return credentials
