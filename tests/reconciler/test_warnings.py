import pytest

import reconcilekit as rk
from reconcilekit._api.client import Api
from tests.support import config_map, crd, deployment, eventually, manifest, unique

CONTAINERS = "spec.template.spec.containers"


@pytest.fixture
def fetched(monkeypatch):
    """The schemas that were asked for."""
    paths, request = [], Api.request

    def recording(self, method, path, *args, **kwargs):
        paths.extend([path] * path.startswith("/openapi"))
        return request(self, method, path, *args, **kwargs)

    monkeypatch.setattr(Api, "request", recording)
    return paths


def warnings(reconciler, obj, **policy):
    return reconciler.reconcile([rk.with_policy(obj, **policy)], name="set", dry_run=True).warnings


def test_only_paths_that_the_kind_cannot_have_are_warned_of(direct, fetched):
    possible = [
        "spec.replicas",
        f"{CONTAINERS}[*].resources.limits.cpu",
        f"{CONTAINERS}[name=x].env[0]",
        "spec.*.type",
    ]
    assert warnings(direct, deployment(), ignore=possible) == ()
    for path, ending in {
        "spec.replica": "Did you mean spec.replicas?",
        f"{CONTAINERS}.image": f"Did you mean {CONTAINERS}[*].image?",
        f"{CONTAINERS}[nme=main]": "no such field",
        "spec.replicas.count": "no such field",
        "metadata.labels.example.com/tier": "no such field",
    }.items():
        for setting in ("ignore", "initial", "exclusive", "nullable"):
            [warning] = warnings(direct, deployment(), **{setting: [path]})
            assert f"{setting} has no effect on " in warning
            assert warning.endswith(ending)
    assert fetched == ["/openapi/v3/apis/apps/v1"]


def test_a_custom_kind_is_judged_by_its_schema(new_reconciler, other):
    group, free = (
        f"{unique('g')}.example.com",
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    )
    other.create(
        crd("Thing", group, {"type": "object", "properties": {"size": {"type": "integer"}, "free": free}})
    )
    eventually(lambda: other.send("GET", f"/openapi/v3/apis/{group}/v1")[0] == 200)
    rule = rk.KindRule(group, "Thing", ignore=("spec.siez", "spec.size", "spec.free.any.thing"))
    [warning] = warnings(new_reconciler(cache=False, rules=[rule]), manifest(f"{group}/v1", "Thing", "a"))
    assert warning.endswith("Did you mean spec.size?")


def test_a_path_in_the_object_and_a_settled_object_need_no_schema(new_reconciler, fetched):
    assert warnings(new_reconciler(cache=False), config_map(a="1"), initial=["data.a"]) == ()
    assert fetched == []
    desired = [rk.with_policy(config_map(), ignore=["dta"])]
    assert new_reconciler(cache=False).reconcile(desired, name="set").warnings
    new_reconciler(cache=False).reconcile(desired, name="set")
    assert len(fetched) == 1


def test_without_a_schema_nothing_is_said(direct, monkeypatch):
    monkeypatch.setattr("reconcilekit._reconciler.policy_paths.version_path", lambda _: "/apis/absent/v1")
    assert warnings(direct, deployment(), ignore=["spec.replica"]) == ()


def test_an_apply_goes_on_without_a_progress_callback_that_raises(direct):
    result = direct.reconcile([config_map(), deployment()], name="set", progress=lambda *_: 1 / 0)
    assert [outcome.status for outcome in result.outcomes] == ["done", "done"]
    assert result.warnings == ("the progress callback raised ZeroDivisionError, and got no further outcomes",)
