"""A CRD that changes together with its instances."""

import copy

import pytest

from tests.support import crd, eventually, manifest, unique


@pytest.fixture
def group():
    return unique("g") + ".example.com"


def with_versions(group, *names):
    definition = crd("Thing", group)
    [template] = definition["spec"]["versions"]
    definition["spec"]["versions"] = [
        copy.deepcopy(template) | {"name": n, "storage": n == names[-1]} for n in names
    ]
    return definition


def test_a_new_field_can_be_declared_and_used_in_one_reconcile(direct, other, group):
    for count in range(1, 7):
        fields = [f"f{number}" for number in range(count)]
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in fields}}
        thing = manifest(f"{group}/v1", "Thing", "demo", spec=dict.fromkeys(fields, "x"))
        for dry_run in (True, False):
            direct.reconcile([crd("Thing", group, schema), thing], name="set", dry_run=dry_run)
    assert other.get(thing)["spec"] == thing["spec"]


def test_an_object_in_a_new_version_is_updated_and_outlives_the_old_version(direct, other, group):
    def thing(version, size=1):
        return manifest(f"{group}/{version}", "Thing", "demo", spec={"size": size})

    direct.reconcile([with_versions(group, "v1"), thing("v1")], name="set")
    other.patch(thing("v1"), {"spec": {"theirs": 1}})

    plan = direct.plan([with_versions(group, "v1", "v2"), thing("v2", 2)], name="set")
    assert [action.verb for action in plan.actions] == ["update", "update"]
    direct.apply(plan)
    other.patch(with_versions(group, "v1"), {"status": {"storedVersions": ["v2"]}}, subresource="status")
    direct.reconcile([with_versions(group, "v2"), thing("v2", 2)], name="set")
    eventually(lambda: other.send("GET", other.path(thing("v1")))[0] == 404)

    direct.reconcile([with_versions(group, "v2"), thing("v2", 3)], name="set")
    assert other.get(thing("v2"))["spec"] == {"size": 3, "theirs": 1}


def test_a_change_of_version_alone_is_written(direct, other, group):
    for version in ("v1", "v2"):
        thing = manifest(f"{group}/{version}", "Thing", "demo", spec={"size": 1})
        direct.reconcile([with_versions(group, "v1", "v2"), thing], name="set")
    assert [entry["apiVersion"] for entry in other.get(thing)["metadata"]["managedFields"]] == [f"{group}/v2"]
