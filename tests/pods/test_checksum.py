import hashlib
import hmac

import pytest

import reconcilekit as rk
from tests.support import config_map, deployment, manifest, secret

TEMPLATE = rk.PodTemplate(deployment())
KEY = b"0123456789abcdef"


def checksum(*objects, key=KEY, namespace="shop"):
    return TEMPLATE.with_checksum(*objects, key=key, namespace=namespace).clone()["metadata"]["annotations"]


def test_the_stored_format_is_the_documented_one():
    suffix = hashlib.sha256(b"demo").hexdigest()[:8]
    plain = hashlib.sha256(b'[{"a":"1"},{}]').hexdigest()[:32]
    keyed = hmac.new(
        KEY, b'["reconcilekit checksum v1","shop","demo",[{"a":"MQ=="},{}]]', "sha256"
    ).hexdigest()[:32]
    assert checksum(config_map(a="1"), secret(a="1")) == {
        f"reconcilekit/checksum-configmap-demo-{suffix}": f"v1:{plain}",
        f"reconcilekit/checksum-secret-demo-{suffix}": f"v1:{keyed}",
    }


def test_spelling_order_metadata_and_being_stored_change_nothing(other):
    wanted = [config_map(a="1", b=""), secret(a="1", b="2")]
    expected = checksum(*wanted, namespace=other.namespace)
    respelt = [manifest("v1", "Secret", "demo", data={"b": "Mg==\n", "a": "eA=="}, stringData={"a": "1"})]
    assert checksum(respelt, config_map(b=None, a="1"), namespace=other.namespace) == expected
    live = [other.patch(other.create(obj), {"metadata": {"labels": {"new": "1"}}}) for obj in wanted]
    assert checksum(live, namespace=None) == expected
    assert TEMPLATE.with_checksum(wanted[0]).with_checksum(live[1], key=KEY) == TEMPLATE.with_annotations(
        expected
    )


@pytest.mark.parametrize("make", [config_map, secret])
def test_any_change_of_content_changes_it(make):
    contents = [{"a": "1"}, {"a": "2"}, {"b": "1"}, {"a": "1", "b": ""}, {"a": "b1"}, {"ab": "1"}]
    assert len({str(checksum(make(**content))) for content in contents}) == len(contents)


def test_a_right_guess_does_not_match_without_the_key_or_from_another_secret():
    [real] = checksum(secret(pin="1234")).values()
    assert real not in checksum(secret(pin="1234"), key=b"another key, as long").values()
    assert real not in checksum(secret(pin="1234"), namespace="guesser").values()
    assert real not in checksum(secret("other", pin="1234")).values()


@pytest.mark.parametrize(
    ("objects", "options", "message"),
    [
        ([secret(pin="hunter2")], {"key": None}, "at least 16 random bytes"),
        ([secret(pin="hunter2")], {"key": "hunter2"}, "at least 16 random bytes"),
        ([secret(pin="hunter2")], {"namespace": None}, "Pass namespace="),
        ([secret(pin="hunter2")] * 2, {}, "given twice"),
        ([manifest("v1", "Secret", "a", data={"pin": "hunter2"})], {}, "not valid base64"),
        ([rk.generated_secret("db")], {}, "pass the live object"),
        ([rk.with_policy(config_map(), create_only=True)], {}, "pass the live object"),
        ([rk.with_policy(config_map(), initial=["data.colour"])], {}, "pass the live object"),
        ([deployment()], {}, "only a ConfigMap or a Secret"),
        ([None], {}, "NoneType"),
    ],
)
def test_what_cannot_be_promised_is_refused_and_shows_no_value(objects, options, message):
    with pytest.raises(rk.InputError, match=message) as caught:
        checksum(*objects, **options)
    assert "hunter2" not in str(caught.value)


def test_pods_roll_when_a_generated_secret_is_rotated_and_not_on_a_restart(new_reconciler, other):
    generated = rk.generated_secret("db")

    def generation_after_a_restart():
        reconciler, workload = new_reconciler(cache=False), deployment()
        reconciler.reconcile([generated], name="secrets")
        workload["spec"]["template"] = TEMPLATE.with_checksum(other.get(generated), key=KEY)
        reconciler.reconcile([workload], name="app")
        return other.get(workload)["metadata"]["generation"]

    assert [generation_after_a_restart() for _ in range(2)] == [1, 1]
    other.patch(generated, {"data": {"password": None}})
    assert [generation_after_a_restart() for _ in range(2)] == [2, 2]
