"""Telling the server's refusals apart, whatever the object is called and whatever text it holds."""

import pytest

import reconcilekit as rk
from reconcilekit._api import errors
from reconcilekit._api.client import Api
from reconcilekit.testing import FaultyProxy
from tests.support import config_map, deployment, manifest

MAIN = {"name": "main", "image": "example.invalid/app:1"}
WORDS = ["while frozen: until denied the request: already allocated", "request is too large"]


def pod(*more, container=None, **spec):
    return manifest("v1", "Pod", "demo", spec={"containers": [MAIN | (container or {}), *more], **spec})


def job(container=None, **spec):
    template = {"spec": {"restartPolicy": "Never", "containers": [MAIN | (container or {})]}}
    return manifest("batch/v1", "Job", "demo", spec={"template": template, **spec})


CHANGES = {
    "pod-gains-container": (pod(), pod(MAIN | {"name": "logs"})),
    "pod-gains-init-container": (pod(), pod(initContainers=[MAIN | {"name": "setup"}])),
    "pod-gets-more-time": (pod(activeDeadlineSeconds=60), pod(activeDeadlineSeconds=90)),
    "pod-loses-deadline": (pod(activeDeadlineSeconds=60), pod()),
    "pod-gains-gate": (pod(), pod(schedulingGates=[{"name": "example.com/wait"}])),
    "pod-with-our-words": (pod(), pod(container={"args": WORDS})),
    "job-with-our-words": (job(), job({"args": WORDS})),
    "job-with-a-long-script": (job(), job({"args": ["x" * 140_000]})),
    "indexed-job": tuple(job(completionMode="Indexed", parallelism=1, completions=n) for n in (2, 4)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_that_only_a_new_object_can_have_recreates(direct, other, name):
    old, new = CHANGES[name]
    direct.reconcile([old], name="set")
    uid = other.get(old)["metadata"]["uid"]
    with pytest.raises(rk.ApplyError, match='on_immutable="recreate"'):
        direct.reconcile([new], name="set")
    direct.reconcile([rk.with_policy(new, on_immutable="recreate")], name="set")
    assert other.get(new)["metadata"]["uid"] != uid


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ('Invalid value: "a": field cannot be set once created', True),
        ("Invalid value: null: field cannot be cleared once set", True),
        ('Invalid value: ["while: true"]: field is immutable', True),
        ('Invalid value: []string{"until \\"x\\": y"}: field is immutable', True),
        ('Invalid value: ["immutable"]: must be sorted', False),
        ('Unsupported value: "immutable": supported values: "a"', False),
        ('Invalid value: "a": cannot be cleared once set, until the backup has ended', False),
    ],
)
def test_only_the_servers_own_words_make_a_field_immutable(words, expected):
    cause = {"field": "spec.engine", "message": words}
    assert (
        errors.is_immutable(errors.error_from_status({"code": 422, "details": {"causes": [cause]}}))
        is expected
    )


def test_a_lost_reply_to_the_creation_of_a_quota_is_survived(plane, new_reconciler, other):
    quota, faults = manifest("v1", "ResourceQuota", "few", spec={"hard": {"pods": "5"}}), ["lose_reply"]
    with FaultyProxy(plane) as proxy:
        proxy.fault = lambda sent: sent.is_write and "resourcequotas" in sent.uri and faults and faults.pop()
        reconciler = new_reconciler(using=proxy.credentials, cache=False)
        assert reconciler.reconcile([quota], name="set", namespace=other.namespace).ready
    assert not faults


def test_a_conflict_in_admission_is_not_taken_for_a_namesake(direct, monkeypatch):
    once = Api._once

    def racing(self, method, target, headers, body):
        if method != "GET" and "/deployments" in target:
            raise errors.error_from_status({"code": 409, "message": "lost a race for a budget"})
        return once(self, method, target, headers, body)

    monkeypatch.setattr(Api, "_once", racing)
    with pytest.raises(rk.ApplyError, match="lost a race"):
        direct.reconcile([deployment()], name="set")


def test_what_an_apply_cannot_take_is_not_posted_instead(direct, other):
    twice = config_map()
    twice["metadata"]["finalizers"] = ["example.com/a"] * 2
    with pytest.raises(rk.ApplyError, match="duplicate"):
        direct.reconcile([twice], name="set")
    assert other.get(twice) is None


def test_the_fix_for_a_deployment_that_timed_out_has_not_failed(direct, other):
    def report(generation, moment):
        verdict = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}
        status = {"observedGeneration": generation, "conditions": [verdict | {"lastUpdateTime": moment}]}
        other.patch(deployment(), {"status": status}, subresource="status")
        return [each.failed for each in direct.reconcile([deployment(image="a:2")], name="set").waiting]

    for image in ("a:1", "a:2"):
        direct.reconcile([deployment(image=image)], name="set")
    assert report(2, "2020-01-01T00:00:00Z") == [False]
    assert report(2, "2999-01-01T00:00:00Z") == [True]
