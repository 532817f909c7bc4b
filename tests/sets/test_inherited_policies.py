"""A child that copies its owner's annotations keeps its own policies, and gets none of the owner's but keep."""

import pytest

import reconcilekit as rk
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.reading import Source
from reconcilekit._sets.desired import Desired
from reconcilekit._sets.policy import Policy
from tests.support import config_map, secret

OWNERS = {
    "reconcilekit/member": "v1:owner",
    "reconcilekit/create-only": "true",
    "reconcilekit/on-immutable": "recreate",
    "reconcilekit/stage": "2",
    "reconcilekit/ignore": "data",
    "reconcilekit/revision-of": "site",
    "reconcilekit/revision-history": "2",
    "reconcilekit/sequence": "7",
}


def copying(child, annotations=OWNERS):
    return child | {
        "metadata": child["metadata"]
        | {"annotations": child["metadata"].get("annotations", {}) | annotations}
    }


def read(child, owner=OWNERS):
    return Desired(Source(child, "", 1), BUILT_IN_KINDS, owner_annotations=owner)


@pytest.mark.parametrize(
    ("child", "expected"),
    [
        (copying(config_map()), Policy()),
        (rk.with_policy(copying(config_map()), create_only=True), Policy(create_only=True)),
        (copying(rk.with_policy(config_map(), create_only=True)), Policy(create_only=True)),
        (copying(rk.with_policy(config_map(), stage=1)), Policy(stage=1)),
        (rk.with_policy(copying(config_map()), keep=True), Policy(keep=True)),
        (copying(rk.generated_secret("login", "pin")), Policy(generate=("pin",))),
        (rk.revision(copying(config_map())), Policy(revision_of="demo", revision_history=2)),
        (copying(rk.revision(config_map())), Policy(revision_of="demo", revision_history=2)),
        (copying(copying(config_map()), {"reconcilekit/stage": "3"}), Policy(stage=3)),
        (copying(config_map(), {"reconcilekit/stage": "2"}), Policy(stage=2)),
    ],
)
def test_only_the_childs_own_policies_count(child, expected):
    assert read(child).policy == expected


def test_a_copied_keep_stays():
    owner = {"reconcilekit/member": "v1:owner", "reconcilekit/keep": "true"}
    assert read(copying(config_map(), owner), owner).policy.keep


def test_a_copied_generate_stays_only_where_a_value_would_be_lost_without_it():
    owner = {"reconcilekit/member": "v1:owner", "reconcilekit/generate": "pin"}
    children = [config_map(), secret(pin="1234"), secret(user="ann")]
    assert [read(copying(child, owner), owner).policy.generate for child in children] == [(), (), ("pin",)]


def test_the_owners_revision_and_our_own_note_are_not_stored():
    child = rk.with_policy(copying(config_map()), stage=1)
    child["metadata"]["labels"] = {"reconcilekit/revision": "0123456789"}
    assert read(child).at_creation["metadata"] == {"name": "demo", "annotations": {"reconcilekit/stage": "1"}}


def test_a_child_of_a_create_only_owner_is_updated_and_an_export_is_no_copy(direct, other):
    direct.reconcile([rk.with_policy(config_map("owner"), create_only=True)], name="owners")
    owner = other.get(config_map("owner"))
    for colour in ("red", "green"):
        direct.reconcile([copying(config_map(colour=colour), owner["metadata"]["annotations"])], owner=owner)
    assert other.get(config_map())["data"] == {"colour": "green"}
    assert read(owner, owner["metadata"]["annotations"]).policy.create_only
