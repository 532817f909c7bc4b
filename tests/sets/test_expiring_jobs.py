"""A desired Job never deletes itself, or it would run again."""

import reconcilekit as rk
from tests.support import manifest

TTL = "ttlSecondsAfterFinished"
POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.invalid/a"}]}
JOB = manifest("batch/v1", "Job", "demo", spec={TTL: 0, "template": {"spec": POD}})


def test_a_job_is_created_without_its_ttl_and_a_cron_job_keeps_it(direct, other):
    spec = {"schedule": "@daily", "jobTemplate": {"spec": JOB["spec"]}}
    nightly = manifest("batch/v1", "CronJob", "nightly", spec=spec)
    [warning] = direct.reconcile([JOB, nightly], name="set").warnings
    assert f"{TTL} is left out" in warning
    assert TTL not in other.get(JOB)["spec"]
    assert other.get(nightly)["spec"]["jobTemplate"]["spec"][TTL] == 0
    assert not direct.plan([JOB, nightly], name="set")


def test_a_ttl_that_we_applied_earlier_is_taken_off_the_same_job(direct, other):
    direct.reconcile([JOB], name="set")
    stored = other.get(JOB)["metadata"]
    annotations = stored["annotations"] | {"reconcilekit/digest": "v1:" + "0" * 32}
    labels = {key: value for key, value in stored["labels"].items() if "/" in key and "batch" not in key}
    metadata = {"name": "demo", "labels": labels, "annotations": annotations}
    assert TTL in other.apply(JOB | {"metadata": metadata}, manager=direct.manager)["spec"]
    direct.reconcile([rk.with_policy(JOB, on_immutable="recreate")], name="set")
    live = other.get(JOB)
    assert TTL not in live["spec"]
    assert live["metadata"]["uid"] == stored["uid"]
