import pytest

import reconcilekit as rk
from reconcilekit._kinds.table import BUILT_IN_KINDS


def condition(kind, status="True", **more):
    return {"conditions": [{"type": kind, "status": status, **more}]}


SEEN = {"observedGeneration": 2}
ROLLED = SEEN | dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], 2)
WAITING = {"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "expected"),
    [
        ("apps/Deployment", {}, ROLLED, "ready"),
        ("apps/Deployment", {}, ROLLED | {"observedGeneration": 1}, "not seen this generation"),
        ("apps/Deployment", {}, ROLLED | {"updatedReplicas": 1}, "1 of 2 pods are updated"),
        ("apps/Deployment", {}, ROLLED | {"replicas": 3}, "1 old pods"),
        ("apps/Deployment", {"replicas": 0}, SEEN, "ready"),
        (
            "apps/Deployment",
            {},
            SEEN | condition("Progressing", "False", reason="ProgressDeadlineExceeded"),
            "failed",
        ),
        ("apps/StatefulSet", {}, ROLLED, "ready"),
        ("apps/StatefulSet", {}, ROLLED | {"updatedReplicas": 1}, "1 of 2 pods are updated"),
        (
            "apps/StatefulSet",
            {"updateStrategy": {"rollingUpdate": {"partition": 1}}},
            ROLLED | {"updatedReplicas": 1},
            "ready",
        ),
        (
            "apps/StatefulSet",
            {"updateStrategy": {"type": "OnDelete"}},
            ROLLED | {"updatedReplicas": 0},
            "ready",
        ),
        (
            "apps/DaemonSet",
            {},
            SEEN | {"desiredNumberScheduled": 3, "updatedNumberScheduled": 3},
            "0 of 3 pods are available",
        ),
        ("apps/DaemonSet", {}, SEEN, "ready"),
        ("apps/ReplicaSet", {}, ROLLED, "ready"),
        ("/Pod", {}, {"phase": "Running"} | condition("Ready"), "ready"),
        ("/Pod", {}, {"phase": "Succeeded"}, "ready"),
        ("/Pod", {}, {"observedGeneration": 1} | condition("Ready"), "kubelet has not seen"),
        ("/Pod", {}, SEEN | condition("Ready"), "ready"),
        ("/Pod", {}, {"observedGeneration": 1, "phase": "Succeeded"}, "ready"),
        ("monitoring.coreos.com/PrometheusRule", {}, None, "ready"),
        ("monitoring.coreos.com/ScrapeConfig", {}, None, "ready"),
        ("monitoring.coreos.com/Prometheus", {}, None, "reported no status"),
        ("example.com/ServiceMonitor", {}, None, "reported no status"),
        ("/Pod", {}, {"phase": "Failed"}, "failed"),
        ("/Pod", {}, WAITING, "ImagePullBackOff"),
        ("/Pod", {}, condition("PodScheduled", "False", reason="Unschedulable"), "Unschedulable"),
        ("batch/Job", {}, {"active": 1}, "not completed"),
        ("batch/Job", {}, condition("Complete"), "ready"),
        ("batch/Job", {}, condition("Failed"), "failed"),
        ("/Service", {}, {}, "ready"),
        ("/Service", {"type": "LoadBalancer"}, {"loadBalancer": {}}, "no address"),
        ("/PersistentVolumeClaim", {}, {"phase": "Pending"}, "is Pending"),
        ("/PersistentVolumeClaim", {}, {"phase": "Bound"}, "ready"),
        ("policy/PodDisruptionBudget", {}, {"observedGeneration": 0}, "not seen"),
        ("apiextensions.k8s.io/CustomResourceDefinition", {}, condition("NamesAccepted", "False"), "failed"),
        ("/ConfigMap", {}, None, "ready"),
        ("example.com/Thing", {}, None, "reported no status"),
        ("example.com/Thing", {}, condition("Ready"), "ready"),
        ("example.com/Thing", {}, condition("Ready", observedGeneration=1), "not seen"),
        ("example.com/Thing", {}, condition("Ready") | {"observedGeneration": 1}, "not seen"),
        ("example.com/Thing", {}, condition("Available", "False", message="a\x1b[2J"), "a\\u001b[2J"),
        ("example.com/Thing", {}, condition("Stalled"), "failed"),
        ("example.com/Thing", {}, {"conditions": "nonsense"}, "ready"),
        (
            "example.com/Thing",
            {},
            condition("Synced", "False", reason="Slow"),
            "Synced condition is not true: Slow",
        ),
        ("example.com/Thing", {}, condition("Synced", "Unknown"), "Synced condition is not true"),
        ("example.com/Thing", {}, condition("Synced"), "ready"),
        ("example.com/Thing", {}, condition("Degraded", "False"), "ready"),
        ("example.com/Thing", {}, condition("Paused", "False"), "ready"),
        ("example.com/Thing", {}, condition("NoErrors"), "ready"),
        ("example.com/Thing", {}, condition("SyncFailed"), "SyncFailed condition is true"),
        ("example.com/Thing", {}, {"phase": "Pending"}, "phase is Pending"),
        ("example.com/Thing", {}, {"phase": "Pending"} | condition("Ready"), "ready"),
        ("example.com/Thing", {}, {"phase": "Running"}, "ready"),
        ("example.com/Thing", {}, {"phase": ["Pending"]}, "ready"),
        ("apps/Deployment", {"paused": True}, ROLLED | {"updatedReplicas": 0}, "paused"),
        ("apps/Deployment", {"paused": True}, ROLLED, "ready"),
        ("batch/Job", {"suspend": True}, {}, "suspended"),
        ("batch/Job", {"suspend": True}, condition("Complete"), "ready"),
    ],
)
def test_readiness(kind, spec, status, expected):
    group, name = kind.split("/")
    live = {"metadata": {"generation": 2}, "spec": {"replicas": 2} | spec, "status": status}
    found = rk.readiness(live | {"apiVersion": f"{group}/v1".lstrip("/"), "kind": name})
    assert (found.ready, found.failed) == (expected == "ready", expected == "failed")
    assert expected in ("ready", "failed") or expected in found.reason


def test_a_custom_kind_that_has_no_status_is_ready_once_it_exists():
    assert BUILT_IN_KINDS.of("example.com", "Thing").readiness({"metadata": {}}, has_status=False)


def thing(status):
    return {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"generation": 2}, "status": status}


def conditions(reason="Seen", **truths):
    return {
        "conditions": [
            {"type": name, "status": str(truth), "reason": reason} for name, truth in truths.items()
        ]
    }


@pytest.mark.parametrize(
    ("unready", "ready"),
    [
        ({"state": "ConfigError"}, {"state": "NoError"}),
        ({"status": "UPDATING"}, {"status": "UPDATED"}),
        ({"phase": "ScalingUp"}, {"lastPhase": "ScalingUp"}),
        ({"managerStatus": "DEPLOYED_NOT_READY"}, {"managerStatus": "READY"}),
        ({"health": "red"}, {"health": "green"}),
        ({"appState": {"state": "FAILED"}}, {"settings": {"state": "FAILED"}}),
        ({"state": "failed"}, {"message": "failed"}),
        ({"readyToUse": False}, {"readyToUse": True}),
        ({"replicas": 3, "readyReplicas": 2}, {"replicas": 3, "readyReplicas": 3}),
        ({"observedGeneration": "1"}, {"observedGeneration": "1f0c"}),
        (condition("Synced", observedGeneration=1), condition("Synced", observedGeneration=2)),
        (conditions(Installed=True, Healthy=False), conditions(Installed=True, UpdateAvailable=False)),
        (conditions(Valid=True, ErrorOccurred=True), conditions(Valid=True, ErrorOccurred=False)),
        (conditions(Valid=True, NodesNotReady=True), conditions(Valid=True, NodesNotReady=False)),
        (conditions(Ready=True, Synced=False), conditions(Ready=True, BackupSucceeded=False)),
        (conditions(Ready=True, Degraded=True), conditions(Ready=True, Progressing=True)),
        (conditions(Available=True, InvalidSpec=True), conditions(Available=True, Progressing=True)),
        (
            conditions("RolloutAborted", Available=True, Progressing=False),
            conditions(Available=True, Progressing=False),
        ),
        (
            conditions(Started=True, HookCompleted=False),
            conditions(Started=True, HookCompleted=False) | {"state": "Completed"},
        ),
        ({"parents": [conditions(Accepted=False)]}, {"history": [conditions(Accepted=False)]}),
        (
            {"parents": [condition("Accepted", "False", observedGeneration=2)]},
            {"parents": [condition("Accepted", "False", observedGeneration=1)]},
        ),
    ],
)
def test_a_custom_resource_is_judged_by_the_usual_words(unready, ready):
    assert not rk.readiness(thing(unready))
    assert rk.readiness(thing(unready)).reason
    assert rk.readiness(thing(ready))


def test_a_rule_decides_and_cannot_change_the_object():
    obj = thing({"phase": "Pending"})
    assert rk.readiness(obj, [rk.KindRule("example.com", "Thing", ready=lambda copy: copy.pop("status"))])
    assert obj == thing({"phase": "Pending"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"apiVersion": "v1"},), "kind: missing"),
        ((None,), "expected one Kubernetes object"),
        ((thing({}) | {"metadata": []},), "metadata: must be a map"),
        ((thing({}), ["Ready"]), "must be a KindRule"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(rk.InputError, match=message):
        rk.readiness(*arguments)


@pytest.mark.parametrize(
    ("generation", "field", "written", "has_failed"),
    [
        (2, "f:template", "10:00:01", False),
        (2, "f:template", "10:00:00", False),
        (2, "f:template", "09:59:59", True),
        (2, "f:replicas", "10:00:01", True),
        (1, "f:template", "10:00:01", True),
    ],
)
def test_a_timeout_from_before_a_deployments_last_change_is_no_failure(
    generation, field, written, has_failed
):
    entry = {"time": f"2026-01-01T{written}Z", "fieldsV1": {"f:spec": {field: {}}}}
    verdict = {"reason": "ProgressDeadlineExceeded", "lastUpdateTime": "2026-01-01T10:00:00Z"}
    live = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"generation": generation, "managedFields": [entry]},
        "spec": {"replicas": 2},
        "status": ROLLED | {"replicas": 3} | condition("Progressing", "False", **verdict),
    }
    found = rk.readiness(live)
    assert (found.ready, found.failed) == (False, has_failed)
