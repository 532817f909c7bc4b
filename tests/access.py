"""Roles, and an operator that the server checks when it binds one."""

import reconcilekit as rk
from tests.support import eventually, manifest

GROUP = "rbac.authorization.k8s.io"
RBAC = f"{GROUP}/v1"


def access(name, verbs=("get",), *, to=None, groups=("",), resources=("pods",)):
    """A Role and its binding."""
    rules = [{"apiGroups": list(groups), "resources": list(resources), "verbs": list(verbs)}]
    role, subject = {"apiGroup": GROUP, "kind": "Role", "name": name}, {"apiGroup": GROUP, "kind": "User"}
    binding = manifest(RBAC, "RoleBinding", name, roleRef=role, subjects=[subject | {"name": to or "reader"}])
    return [manifest(RBAC, "Role", name, rules=rules), binding]


def without_escalation(plane, other, user):
    """Credentials for all but `bind` and `escalate` in the test's namespace. The server then looks a bound role up."""
    verbs = ("get", "list", "watch", "create", "update", "patch", "delete")
    for each in access("operator", verbs, to=user, groups=["*"], resources=["*"]):
        other.create(each)
    asked = {
        "user": user,
        "resourceAttributes": {"namespace": other.namespace, "verb": "get", "resource": "pods"},
    }
    review = manifest("authorization.k8s.io/v1", "SubjectAccessReview", "", spec=asked)
    eventually(lambda: other.create(review)["status"]["allowed"])
    return rk.Credentials.from_kubeconfig(plane.kubeconfig_for(user, groups=()))
