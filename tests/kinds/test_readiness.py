import pytest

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
    live = {"metadata": {"generation": 2}, "spec": {"replicas": 2} | spec, "status": status}
    found = BUILT_IN_KINDS.of(*kind.split("/")).readiness(live, has_status=True)
    assert (found.ready, found.failed) == (expected == "ready", expected == "failed")
    assert expected in ("ready", "failed") or expected in found.reason


def test_a_custom_kind_that_has_no_status_is_ready_once_it_exists():
    assert BUILT_IN_KINDS.of("example.com", "Thing").readiness({"metadata": {}}, has_status=False)
