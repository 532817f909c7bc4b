import pytest

import reconcilekit as rk
from tests.support import config_map, deployment, manifest

JOB = {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "a:1"}]}}}
INDEXED = JOB | {"completionMode": "Indexed", "completions": 100}


def cron_job(job):
    return manifest("batch/v1", "CronJob", "", spec={"schedule": "@daily", "jobTemplate": {"spec": job}})


@pytest.mark.parametrize(
    ("obj", "longest"),
    [
        (config_map(), 63),
        (deployment(), 63),
        (deployment() | {"kind": "StatefulSet"}, 52),
        (manifest("batch/v1", "Job", "", spec=JOB), 63),
        (manifest("batch/v1", "Job", "", spec=INDEXED), 60),
        (cron_job(JOB), 52),
        (cron_job(INDEXED), 51),
    ],
)
def test_a_name_is_cut_only_where_its_kind_has_no_room(obj, longest, direct):
    def revised(name):
        return rk.revision(obj | {"metadata": {"name": name}})

    fitting = "n" * (longest - 11)
    revisions = [revised(fitting + more) for more in ("", "a", "b", "c" * 100)]
    names = [each["metadata"]["name"] for each in revisions]
    assert names[0] == f"{fitting}-{revisions[0]['metadata']['labels']['reconcilekit/revision']}"
    assert len(set(names)) == 4 and set(map(len, names)) == {longest}
    assert len(direct.reconcile(revisions, name="set").outcomes) == 4
