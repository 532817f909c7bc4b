"""Kubernetes' own controllers keep the status of a built-in owner."""

import pytest

import reconcilekit as rk
from tests.shops import conditions, events
from tests.support import config_map, deployment, eventually, manifest

POD = manifest("v1", "Pod", "web", spec={"containers": [{"name": "main", "image": "example.invalid/web:1"}]})
NOT_READY = {"conditions": [{"type": "Ready", "status": "False", "reason": "KubeletSaysSo"}]}


@pytest.mark.parametrize(
    ("given", "status"), [(POD, NOT_READY), (deployment(), {"replicas": 1}), (config_map("owner"), None)]
)
def test_a_visit_leaves_the_status_alone_and_reports_by_events(
    reconciler, other, namespace, audit, given, status
):
    owner = other.create(given)
    owner = other.patch(owner, {"status": status}, subresource="status") if status else owner
    options = {"namespace": namespace, "selector": "!reconcilekit/manager,!applyset.kubernetes.io/id"}
    with rk.Controller(
        reconciler, given["apiVersion"], given["kind"], lambda _: [config_map("child")], **options
    ):
        eventually(lambda: events(other, owner))
    assert other.get(owner) == owner
    assert not [request for request in audit.requests if request.subresource == "status"]


def test_a_function_may_state_a_condition_of_its_own(reconciler, other, namespace):
    def gate(owner, ctx):
        ctx.conditions.append(rk.Condition("example.com/Registered", True, "Done"))
        return [config_map("child")]

    pod = other.patch(other.create(POD), {"status": NOT_READY}, subresource="status")
    with rk.Controller(reconciler, "v1", "Pod", gate, namespace=namespace):
        eventually(lambda: "example.com/Registered" in conditions(other.get(pod)))
    assert conditions(other.get(pod))["Ready"] == conditions(pod)["Ready"]
    assert "observedGeneration" not in other.get(pod)["status"]


def test_a_service_has_room_for_our_conditions(reconciler, other, namespace):
    service = other.create(manifest("v1", "Service", "web", spec={"clusterIP": "None"}))
    with rk.Controller(reconciler, "v1", "Service", lambda _: [config_map("child")], namespace=namespace):
        assert eventually(lambda: conditions(other.get(service)))["Ready"]["status"] == "True"
