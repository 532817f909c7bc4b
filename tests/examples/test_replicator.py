import base64

from tests.shops import await_reason, conditions
from tests.support import eventually, manifest, secret, unique

EXAMPLE = "replicator"
ACCEPTS = "example.com/accepts-secrets-from"


def test_a_secret_is_copied_only_from_home_and_only_where_it_is_welcome(example, other, namespace):
    def new_namespace(accepts):
        metadata = team["metadata"] | {"name": unique("team"), "annotations": {ACCEPTS: accepts}}
        return other.create(team | {"metadata": metadata})["metadata"]["name"]

    def within(place, obj=None):
        return (obj or source) | {"metadata": {"name": "registry", "namespace": place}}

    def token(place):
        live = other.get(within(place))
        return live and base64.b64decode(live["data"]["token"]).decode()

    def label(place, value):
        other.patch(manifest("v1", "Namespace", place), {"metadata": {"labels": {"registry": value}}})

    team, source, owner = example.load("sample.yaml")
    assert team["metadata"]["annotations"] == {ACCEPTS: "default"}
    first, closed = new_namespace(f"default, {namespace}"), new_namespace(f"{namespace}-2")
    with example.running():
        # Another namespace has a Secret of that name, and no way of spelling the name reaches it.
        other.create(within(closed, secret(token="not-for-others")))
        owner = other.create(owner)
        await_reason(other, owner, "Waiting")
        other.patch(owner, {"spec": {"secret": f"../../{closed}/secrets/registry"}})
        eventually(lambda: conditions(other.get(owner))["Ready"]["observedGeneration"] == 2)
        assert conditions(other.get(owner))["Ready"]["status"] == "False" and token(first) is None
        other.delete(within(closed))

        other.patch(owner, {"spec": {"secret": "registry"}})
        other.create(source)
        assert await_reason(other, owner)["status"]["namespaces"] == [first]
        second = new_namespace(namespace)
        eventually(lambda: token(first) == token(second) == "change-this-token")

        other.delete(source)
        await_reason(other, owner, "Waiting")
        assert token(first) == token(second) == "change-this-token"
        other.create(secret("registry", token="of-another-type") | {"type": "example.com/token"})
        eventually(lambda: token(first) == token(second) == "of-another-type")
        other.patch(source, {"stringData": {"token": "a-rotated-token"}})
        eventually(lambda: token(first) == token(second) == "a-rotated-token")

        label(first, None)
        eventually(lambda: token(first) is None)
        assert token(second)
        label(second, None)
        eventually(lambda: token(second) is None)
        label(first, "shared")
        eventually(lambda: token(first))

        other.delete(owner)
        eventually(lambda: other.get(owner) is None)
    assert token(first) is None and token(namespace) == "a-rotated-token"
    assert [request for request in example.audit.requests if request.namespace == closed] == []
    assert "a-rotated-token" not in example.log()
