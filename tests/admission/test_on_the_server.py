"""The helpers in a real webhook, called by the real API server."""

import itertools
import socket
import threading

import pytest

import reconcilekit as rk
from reconcilekit import admission
from reconcilekit.testing import Webhook
from tests.support import config_map, deployment, eventually, manifest, unique

SEAL = admission.Seal("example.com/admitted", "spec.template.spec.containers[*].image")
CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


def label(review):
    changed = review.object
    changed["metadata"]["labels"] = {"example.com/seen": "yes"}
    return review.allow(changed)


def test_a_webhook_sees_its_own_namespace_from_the_first_request_to_the_last(plane, other):
    elsewhere = config_map()
    elsewhere["metadata"]["namespace"] = other.new_namespace()
    cluster_wide = manifest("scheduling.k8s.io/v1", "PriorityClass", unique("class"), value=1)
    with Webhook(plane, other.namespace, "*", mutate=label) as webhook:
        assert other.create(config_map("inside"))["metadata"]["labels"] == {"example.com/seen": "yes"}
        assert "labels" not in other.create(elsewhere)["metadata"]
        assert "labels" not in other.create(cluster_wide)["metadata"]
        url = other.send("GET", f"{CONFIGURATIONS}/{webhook.name}")[1]["webhooks"][0]["clientConfig"]["url"]
    other.delete(cluster_wide)
    assert "labels" not in other.create(config_map("after"))["metadata"]
    assert other.send("GET", f"{CONFIGURATIONS}/{webhook.name}")[0] == 404
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.split(":")[2].partition("/")[0])))
    eventually(
        lambda: not [t for t in threading.enumerate() if "process_request" in t.name or t.name == "webhook"]
    )


def test_a_handlers_error_denies_the_request_and_fails_the_test(plane, other):
    with (
        pytest.raises(KeyError, match="spec"),
        Webhook(plane, other.namespace, "configmaps", mutate=lambda r: r.object["spec"]),
    ):
        status, reply = other.send("POST", other.path(config_map(), named=False), config_map())
    assert (status, "raised KeyError" in reply["message"]) == (403, True)


def test_a_webhook_that_cannot_start_leaves_nothing_behind(plane, other):
    webhook = Webhook(plane, "no-such-namespace", "configmaps", mutate=label)
    with pytest.raises(rk.ApiError, match="no-such-namespace"), webhook:
        pass
    assert other.send("GET", f"{CONFIGURATIONS}/{webhook.name}")[0] == 404


def test_denials_and_warnings_reach_the_client(plane, other):
    def validate(review):
        if review.object["data"]["colour"] == "red":
            return review.deny("no red", code=422)
        return review.allow(warnings=["first line\nsecond line"])

    with Webhook(plane, other.namespace, "configmaps", validate=validate):
        status, reply = other.send("POST", other.path(config_map(), named=False), config_map(colour="red"))
        warning = other._http.request(
            "POST",
            plane.url + other.path(config_map(), named=False),
            json=config_map(),
            headers={"Authorization": f"Bearer {other._token}"},
        ).headers["Warning"]
    assert (status, reply["message"].endswith("no red")) == (422, True)
    assert "first line" in warning and "second line" in warning


class TestALookUpThatChangesBetweenThePhases:
    @pytest.fixture
    def look_up(self):
        versions = itertools.count()
        return lambda image: f"{image.partition('@')[0]}@{next(versions)}"

    def create(self, other, obj):
        return other.send("POST", other.path(obj, named=False), obj)

    def pinned(self, obj, look_up):
        def pin(template):
            for container in template["spec"]["containers"]:
                container["image"] = look_up(container["image"])

        return admission.change_template(obj, pin)

    def sealing(self, plane, other, look_up):
        def validate(review):
            broken = SEAL.broken(review.object, old=review.old_object)
            wrong = [path for path, image in broken.items() if image and look_up(image) != image]
            return review.deny(f"changed after admission: {wrong[0]}") if wrong else review.allow()

        def mutate(review):
            return review.allow(SEAL.apply(self.pinned(review.object, look_up)))

        return Webhook(plane, other.namespace, "deployments", mutate=mutate, validate=validate)

    def test_it_rejects_a_good_object_when_the_validator_looks_again(self, plane, other, look_up):
        def validate(review):
            is_same = self.pinned(review.object, look_up) == review.object
            return review.allow() if is_same else review.deny("changed after admission")

        def mutate(review):
            return review.allow(self.pinned(review.object, look_up))

        with Webhook(plane, other.namespace, "deployments", mutate=mutate, validate=validate):
            assert self.create(other, deployment())[0] == 403

    def test_it_rejects_nothing_under_a_seal(self, plane, other, look_up):
        with self.sealing(plane, other, look_up):
            assert self.create(other, deployment())[0] == 201

    def test_a_later_webhooks_change_is_still_caught(self, plane, other, look_up):
        def swap(review):
            changed = review.object
            changed["spec"]["template"]["spec"]["containers"][0]["image"] = "swapped"
            return review.allow(changed)

        first = self.sealing(plane, other, look_up)
        # The server calls configurations in the order of their names.
        hooks = (Webhook(plane, other.namespace, "deployments", mutate=swap) for _ in itertools.count())
        with first, next(hook for hook in hooks if hook.name > first.name):
            status, reply = self.create(other, deployment())
        assert (status, reply["message"].endswith("containers[name=main].image")) == (403, True)
