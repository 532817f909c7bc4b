"""Real manifests, as they are first applied and then sit idle."""

import pytest

import reconcilekit as rk
from reconcilekit._doctor.examination import Examination
from reconcilekit.testing import ControlPlane, Kubelet
from tests.support import Other, eventually

# These would have the API server call services that do not exist here.
CALLING_OUT = ("APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@pytest.mark.slow
def test_a_first_apply_of_real_manifests_is_healthy(request):
    if not (corpus := request.config.getoption("--corpus")):
        pytest.skip("needs --corpus")
    objects = [obj for obj in rk.load_manifests(corpus, recursive=True) if obj["kind"] not in CALLING_OUT]
    objects.sort(key=lambda obj: obj["kind"] not in ("Namespace", "CustomResourceDefinition"))
    with (
        ControlPlane(controller_manager=True) as plane,
        Kubelet(plane),
        Examination(plane.credentials) as doctor,
    ):
        other = Other(plane)
        for obj in objects:
            other.apply(obj)
        deployments = [obj for obj in objects if obj["kind"] == "Deployment"]
        eventually(lambda: all(other.get(obj)["status"].get("readyReplicas") for obj in deployments))
        report = doctor.report()
        other.close()
    assert report.events > len(objects)
    assert report.findings == ()
