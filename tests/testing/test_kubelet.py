import pytest

import reconcilekit as rk
from reconcilekit.testing import Fate, Kubelet
from tests.support import deployment, eventually, manifest


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


def pod(name="demo", **spec):
    containers = [{"name": "main", "image": "example.invalid/app:1"}]
    return manifest("v1", "Pod", name, spec={"restartPolicy": "Never", "containers": containers, **spec})


def status_in(other, phase, name="demo"):
    return eventually(lambda: (status := other.get(pod(name))["status"])["phase"] == phase and status)


def test_workloads_become_available_and_roll_without_a_request_of_the_tests_user(plane, other, audit):
    web = deployment("web")
    database = deployment("db") | {"kind": "StatefulSet"}
    database["spec"] |= {"replicas": 2, "serviceName": "db"}
    with Kubelet(plane, other.namespace):
        for workload, replicas in ((web, 1), (database, 2)):
            other.create(workload)
            eventually(lambda w=workload, n=replicas: other.get(w)["status"].get("availableReplicas") == n)
        other.patch(web, [{"op": "add", "path": "/spec/template/spec/containers/0/image", "value": "new"}])
        eventually(
            lambda: (
                [
                    p["spec"]["containers"][0]["image"]
                    for p in other.list("v1", "Pod", labelSelector="app=web")
                ]
                == ["new"]
            )
        )
    assert audit.requests == []


def test_a_deleted_pod_goes_away_even_when_it_has_a_node(plane, other):
    with Kubelet(plane, other.namespace):
        other.create(pod(nodeName="node-1", terminationGracePeriodSeconds=3600))
        status_in(other, "Running")
        other.delete(pod())
        eventually(lambda: other.get(pod()) is None, timeout=30)


def test_a_pod_passes_through_running_and_its_fate_is_asked_once(plane, other, credentials):
    asked = []

    def fate(pod):
        asked.append(pod["metadata"]["name"])
        return Fate.exit(3, "disk full")

    other.create(pod())
    with rk.Watch(credentials, "v1", "Pod", namespace=other.namespace) as watch:
        seen = [next(watch).object["status"]]
        with Kubelet(plane, other.namespace, fate):
            seen += [next(watch).object["status"] for _ in range(2)]
    assert [status["phase"] for status in seen] == ["Pending", "Running", "Failed"]
    ended = seen[-1]["containerStatuses"][0]["state"]["terminated"]
    assert (ended["exitCode"], ended["message"], asked) == (3, "disk full", ["demo"])


def test_a_container_that_would_be_restarted_crash_loops(plane, other):
    with Kubelet(plane, other.namespace, Fate.pending()) as kubelet:
        other.create(pod(restartPolicy="OnFailure"))
        kubelet.move("demo", Fate.exit(2))
    container = status_in(other, "Running")["containerStatuses"][0]
    assert container["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    assert container["lastState"]["terminated"]["exitCode"] == 2


def test_an_unschedulable_pod_can_be_moved_on_and_an_ended_one_cannot(plane, other):
    with Kubelet(plane, other.namespace, Fate.unschedulable()) as kubelet:
        other.create(pod())
        eventually(lambda: other.get(pod())["status"].get("conditions"))
        kubelet.move("demo", Fate.exit(0))
        assert "Unschedulable" not in str(status_in(other, "Succeeded"))
        with pytest.raises(rk.InputError, match="has ended already"):
            kubelet.move("demo", Fate.running())


def test_a_gated_pod_waits_for_its_gate(plane, other):
    with Kubelet(plane, other.namespace):
        other.create(pod(schedulingGates=[{"name": "example.com/quota"}]))
        other.create(pod("later"))
        status_in(other, "Running", "later")
        assert other.get(pod())["status"]["phase"] == "Pending"
        other.patch(pod(), {"spec": {"schedulingGates": None}})
        status_in(other, "Running")


def test_an_error_in_the_fate_function_is_raised_at_the_end_and_spares_other_pods(plane, other):
    fates = {"later": Fate.running()}
    with pytest.raises(KeyError), Kubelet(plane, other.namespace, lambda pod: fates[pod["metadata"]["name"]]):
        other.create(pod())
        other.create(pod("later"))
        status_in(other, "Running", "later")
