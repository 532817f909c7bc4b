import base64
import copy
import datetime
import json
import pickle

import jsonpatch
import kopf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes import client

import reconcilekit as rk
from reconcilekit import admission
from reconcilekit.testing import assert_idempotent
from tests.support import config_map, deployment, manifest, secret

IMAGES = "spec.template.spec.containers[*].image"
MAIN_IMAGE = "spec.template.spec.containers[name=main].image"
SEAL = admission.Seal("example.com/admitted", IMAGES)
KEYS = st.sampled_from(["a", "b", "a/b", "~", "~1", "", "0", "-", "é"])


def json_values(scalars):
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
    )


def review_of(obj, **request):
    request = {"uid": "7", "operation": "CREATE", "object": obj, **request}
    return admission.Review(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    )


def owned(obj, controller=True):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "parent", "controller": controller}
    return obj | {"metadata": {"generateName": "child-", "namespace": "shop", "ownerReferences": [reference]}}


def pin(template):
    for container in template["spec"]["containers"]:
        container["image"] = "pinned"


@given(*[json_values(st.sampled_from([None, True, 1, 0, False, "", "1000m", "1"]))] * 2)
def test_the_patch_in_a_reply_makes_exactly_the_changed_copy(before, after):
    obj, changed = (manifest("v1", "Thing", "x", spec=spec) for spec in (before, after))
    response = review_of(obj).allow(changed)["response"]
    patched = jsonpatch.apply_patch(obj, json.loads(base64.b64decode(response.get("patch", "W10="))))
    assert json.dumps(patched, sort_keys=True) == json.dumps(changed, sort_keys=True)
    assert ("patch" in response) == ("patchType" in response)


def test_an_unchanged_copy_gets_no_patch():
    review = review_of(deployment())
    assert review.allow(review.object) == {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": "7", "allowed": True},
    }


def test_editing_the_reviews_object_does_not_hide_the_change():
    review = review_of(deployment())
    changed = review.object
    pin(changed["spec"]["template"])
    patch = json.loads(base64.b64decode(review.allow(changed)["response"]["patch"]))
    assert patch == [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "pinned"}]


def test_a_part_of_the_object_is_refused_as_the_changed_copy():
    review = review_of(deployment())
    with pytest.raises(rk.InputError, match="whole object"):
        review.allow(review.object["spec"])
    with pytest.raises(rk.InputError, match="no object"):
        review_of(None, operation="DELETE").allow(deployment())
    with pytest.raises(rk.InputError, match="400 to 599"):
        review.deny("no", code=200)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"password": "hunter2"',
        {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1"},
        None,
    ],
)
def test_what_is_no_review_is_refused_without_being_quoted(body):
    with pytest.raises(rk.InputError) as caught:
        admission.Review(body)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_review_shows_no_values_and_survives_pickling():
    review = review_of(secret(password="hunter2"), name="db", kind={"kind": "Secret"}, dryRun=True)
    assert repr(review) == "<Review CREATE Secret db>"
    assert pickle.loads(pickle.dumps(review)).dry_run


def test_kopf_turns_the_merge_patch_into_the_same_change():
    obj = deployment()
    obj["metadata"]["labels"] = {"old": "1", "kept": "1"}
    body = kopf.Body(obj)
    changed = SEAL.apply(admission.change_template(body, pin))
    del changed["metadata"]["labels"]["old"]
    patch = kopf.Patch(body=body)
    patch.update(admission.merge_patch(body, changed))
    assert jsonpatch.apply_patch(obj, patch.as_json_patch()) == changed
    assert admission.merge_patch(body, obj) == {}


TEMPLATE = deployment()["spec"]["template"]
WORKLOADS = [
    deployment(),
    manifest("v1", "Pod", "x", spec=TEMPLATE["spec"]),
    manifest("batch/v1", "CronJob", "x", spec={"jobTemplate": {"spec": {"template": TEMPLATE}}}),
    manifest("example.com/v1", "Rollout", "x", spec={"template": TEMPLATE}),
]


@pytest.mark.parametrize("obj", WORKLOADS, ids=lambda obj: obj["kind"])
def test_a_parents_template_is_changed_and_a_childs_is_not(obj):
    untouched = copy.deepcopy(obj)
    assert [change.after for change in rk.diff(obj, admission.change_template(obj, pin))] == ["pinned"]
    assert obj == untouched
    assert admission.change_template(owned(obj), pin) == owned(obj)
    assert admission.change_template(obj, pin, old=obj) == obj


def test_only_a_controller_owns_the_template():
    assert admission.template_owner(owned(deployment())) == rk.ObjectRef(
        "apps", "Deployment", "shop", "parent"
    )
    assert admission.template_owner(owned(deployment(), controller=False)) is None


def test_templates_are_found_in_models_and_at_a_given_path():
    pod = client.V1Pod(spec=client.V1PodSpec(containers=[client.V1Container(name="main", image="x")]))
    assert admission.change_template(pod, pin)["spec"]["containers"][0]["image"] == "pinned"
    custom = manifest("example.com/v1", "Shop", "x", spec={"web": TEMPLATE})
    assert "pinned" in str(admission.change_template(custom, pin, path="spec.web"))
    assert admission.change_template(config_map(), pin) == config_map()


def test_a_change_that_returns_a_new_template_is_not_silently_lost():
    with pytest.raises(rk.InputError, match="in place"):
        admission.change_template(deployment(), lambda template: {**template})


def test_a_seal_breaks_only_where_a_later_writer_changed_something():
    sealed = SEAL.apply(deployment())
    assert SEAL.broken(sealed) == {}
    containers = sealed["spec"]["template"]["spec"]["containers"]
    containers.insert(0, {"name": "sidecar", "image": "proxy"})
    assert SEAL.broken(sealed) == {"spec.template.spec.containers[name=sidecar].image": "proxy"}
    del containers[0], containers[0]["image"]
    assert SEAL.broken(sealed) == {MAIN_IMAGE: None}


@pytest.mark.parametrize("record", ["", "[]", "{", '{"version":2,"fields":{}}', '{"version":1,"fields":[]}'])
def test_a_seal_that_cannot_be_read_vouches_for_nothing(record):
    obj = deployment(image="x")
    obj["metadata"]["annotations"] = {"example.com/admitted": record}
    assert SEAL.broken(obj) == {MAIN_IMAGE: "x"}
    assert SEAL.broken(obj, old=obj) == {}
    assert SEAL.broken(SEAL.apply(obj)) == {}


def test_a_secret_is_not_sealed():
    with pytest.raises(rk.InputError, match="guessed"):
        admission.Seal("example.com/admitted", "stringData[*]").apply(secret(password="hunter2"))


def test_our_helpers_are_idempotent():
    assert_idempotent(lambda obj: SEAL.apply(admission.change_template(obj, pin)), WORKLOADS, pause=0)
    assert_idempotent(
        admission.Seal("example.com/all", "metadata.annotations[*]").apply, SEAL.apply(deployment()), pause=0
    )


def test_a_mutator_that_injects_twice_is_caught_and_the_field_named():
    def inject(obj):
        obj["spec"]["template"]["spec"]["containers"].append({"name": "sidecar"})

    obj = deployment()
    with pytest.raises(
        AssertionError, match=r"Deployment demo:\n\+ spec.template.spec.containers\[2\]"
    ) as caught:
        assert_idempotent(inject, obj, pause=0)
    assert isinstance(caught.value, rk.ReconcileKitError)
    assert obj == deployment()


def test_a_timestamp_in_whole_seconds_is_caught():
    def stamp(obj):
        obj["metadata"]["annotations"] = {"at": datetime.datetime.now().isoformat(timespec="seconds")}

    with pytest.raises(AssertionError, match=r"metadata\.annotations\.at"):
        assert_idempotent(stamp, [config_map()])


def test_the_idempotence_check_shows_no_secret_and_cannot_pass_on_nothing():
    def salt(obj):
        obj["stringData"]["password"] += "!"

    with pytest.raises(AssertionError, match=r"stringData\.password") as caught:
        assert_idempotent(salt, secret(password="hunter2"), pause=0)
    assert "hunter2" not in str(caught.value)
    with pytest.raises(rk.InputError, match="at least one"):
        assert_idempotent(salt, [])
    with pytest.raises(rk.InputError, match="not a patch"):
        assert_idempotent(lambda obj: {"metadata": {}}, config_map(), pause=0)
