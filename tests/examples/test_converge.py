import copy
import json
import runpy
import sys

import pytest

import reconcilekit as rk
from reconcilekit.testing import assert_converges
from tests.examples.conftest import EXAMPLES
from tests.support import secret


@pytest.fixture
def load(monkeypatch, tmp_path):
    def loaded(name, plane, **change):
        monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
        monkeypatch.setenv("SQL_FOLDER", str(tmp_path))
        monkeypatch.syspath_prepend(EXAMPLES / name)
        try:
            operator = runpy.run_path(str(EXAMPLES / name / f"{name}.py"))
        finally:
            sys.modules.pop("manifests", None)
            sys.modules.pop("model", None)
            sys.modules.pop("sql", None)
        *given, first = rk.load_manifests(EXAMPLES / name / "sample.yaml")
        second = copy.deepcopy(first)
        second["spec"] |= change
        return operator, [first, second], [*rk.load_manifests(EXAMPLES / name / "crd.yaml"), *given]

    return loaded


@pytest.mark.slow
def test_the_shop_converges(load, control_plane):
    operator, versions, given = load("shop", control_plane, shards=1, settings={"CURRENCY": "CHF"})
    assert (
        assert_converges(control_plane, operator["shop"], versions, given=given, spec=operator["ShopSpec"])
        is None
    )


@pytest.mark.slow
def test_the_database_converges_beside_real_controllers(load, plane):
    operator, versions, given = load("database", plane, replicas=1)
    options = {"given": given, "finalize": operator["last_backup"], "reverse": False}
    assert (
        assert_converges(plane, operator["database"], versions, spec=operator["DatabaseSpec"], **options)
        is None
    )


def test_the_database_converges_through_a_roll_unless_its_drain_is_broken(load, plane, monkeypatch):
    operator, versions, given = load("database", plane, image="example.invalid/database:2")
    for version in versions:
        version["spec"] |= {"replicas": 1, "users": [], "restore": None}
    options = {"given": given, "spec": operator["DatabaseSpec"], "reverse": False, "kubelet": True}
    assert assert_converges(plane, operator["database"], versions, **options) is None
    monkeypatch.setattr(operator["Sql"], "drain", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="drain orders-0"):
        assert_converges(plane, operator["database"], versions, **options)


def test_the_replicator_converges(load, control_plane):
    operator, versions, given = load("replicator", control_plane, namespaceSelector="registry=private")
    for version in versions:
        version["metadata"]["namespace"] = "default"  # which the sample's Namespace welcomes
    options = {"given": given, "allow_empty": True, "spec": operator["ReplicationSpec"]}
    assert assert_converges(control_plane, operator["copies"], versions, **options) is None


@pytest.mark.slow
def test_the_multi_cluster_operator_converges(load, control_plane):
    operator, versions, given = load("clusters", control_plane, settings={"LANGUAGE": "fr"})
    remote = secret("edge", kubeconfig=json.dumps(control_plane.kubeconfig_for("edge")))
    options = {"given": [*given, remote], "finalize": operator["take_down"], "reverse": False}
    options["spec"] = operator["RemoteAppSpec"]
    assert assert_converges(control_plane, operator["remote_app"], versions, **options) is None
