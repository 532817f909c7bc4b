"""What a release lets users write and store must keep working. Add to these files; change nothing in them."""

from pathlib import Path

import pytest
import yaml

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.public_api import describe
from tests.support import Other

HERE = Path(__file__).parent
STORED = HERE / "stored" / "v1"


def test_the_public_api_is_as_recorded():
    assert list(describe()) == (HERE / "public_api.txt").read_text().splitlines()


def test_a_stored_plan_opens_whole():
    text = (STORED / "plan.json").read_text(encoding="utf-8").strip()
    plan = rk.ActionPlan.from_json(text)
    assert plan.to_json() == text
    assert [action.verb for action in plan.actions] == ["create", "update", "delete"]


def test_stored_sets_are_still_ours_and_settled_and_can_be_pruned():
    desired = rk.load_manifests(STORED / "desired.yaml")
    owner = {
        "apiVersion": "example.com/v1",
        "kind": "Shop",
        "metadata": {"name": "shop", "namespace": "owned", "uid": "0-1"},
    }
    with ControlPlane() as plane, rk.Reconciler(plane.credentials, manager="v1 operator") as reconciler:
        other = Other(plane)
        for obj in yaml.safe_load_all((STORED / "cluster.yaml").read_text()):
            other.create(obj) if obj["kind"] == "Namespace" else other.apply(obj, manager="v1 operator")
        audit = plane.audit("admin")
        for where in ({"name": "shop", "namespace": "named"}, {"owner": owner}):
            audit.reset()
            assert not reconciler.reconcile(desired, **where, prune=True).outcomes
            assert audit.writes == []
            assert len(reconciler.delete(**where).outcomes) == len(desired)
        other.close()


@pytest.mark.parametrize(
    ("name", "expected"), [("web", "web-9aae1ea13e"), ("w" * 70, "w" * 52 + "-4d4cfbb481")]
)
def test_a_revision_keeps_its_name(name, expected):
    obj = rk.load_manifests(STORED / "desired.yaml")[-1]
    assert rk.revision(obj | {"metadata": {"name": name}})["metadata"]["name"] == expected
