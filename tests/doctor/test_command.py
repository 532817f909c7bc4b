"""The command, and what it costs the cluster."""

import json
import threading

import pytest

import reconcilekit as rk
from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._cli import doctor
from reconcilekit._cli.main import main
from reconcilekit._doctor.examination import Examination, Observations
from reconcilekit._doctor.findings import Moment
from reconcilekit.testing import FaultyProxy
from tests.support import config_map, eventually, manifest, unique

RBAC = "rbac.authorization.k8s.io"


def fight(other, obj, rounds=4):
    for manager in ["left", "right"] * rounds:
        other.patch(obj, {"data": {"colour": f"\x1b[31m{manager}"}}, manager)


@pytest.fixture
def command(kubeconfig, tmp_path, capsys, monkeypatch):
    """Runs the command. `meanwhile` takes the place of the wait, and returns how many events it caused."""

    def run(*options, meanwhile=lambda: 0, using=kubeconfig, is_whole=True):
        def wait(examination, progress, seconds):
            survey, events = examination._survey, meanwhile()
            eventually(lambda: all(t.has_connected or t.error for t in survey._followed))
            eventually(lambda: survey.events >= events)
            return is_whole

        monkeypatch.setattr(doctor, "_wait", wait)
        (tmp_path / "config").write_text(json.dumps(using))
        status = main(["doctor", "--kubeconfig", str(tmp_path / "config"), *options])
        return status, *capsys.readouterr()

    return run


def restricted(plane, other, verbs):
    user = unique("viewer")
    rules = [{"apiGroups": [""], "resources": [name], "verbs": allowed} for name, allowed in verbs.items()]
    other.create(manifest(f"{RBAC}/v1", "Role", user, rules=rules))
    role = {"apiGroup": RBAC, "kind": "Role", "name": user}
    other.create(
        manifest(f"{RBAC}/v1", "RoleBinding", user, roleRef=role, subjects=[{"kind": "User", "name": user}])
    )
    asked = {"namespace": other.namespace, "verb": "list", "resource": next(iter(verbs))}
    review = {"spec": {"user": user, "resourceAttributes": asked}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    eventually(lambda: other.send("POST", path, review)[1]["status"]["allowed"])
    return plane.kubeconfig_for(user, groups=())


def test_a_healthy_namespace_exits_0_and_only_reads(command, other, audit):
    status, out, _ = command()
    assert (status, out.startswith(f"No findings in namespace {other.namespace}")) == (0, True)
    assert {request.verb for request in audit.requests} == {"get", "list", "watch"}
    lists = [r for r in audit.requests if r.verb == "list" and r.resource != "deployments"]
    assert all(request.uri.endswith("?limit=1") for request in lists)


def test_findings_exit_1_as_text_and_as_json(command, other):
    obj = other.create(config_map())
    status, out, _ = command(meanwhile=lambda: fight(other, obj) or 8)
    assert status == 1
    assert f"1. fight: ConfigMap {other.namespace}/demo" in out
    assert all(word in out for word in ("data.colour", "left and right", "a minute", "remedy:"))
    assert "\x1b" not in out
    status, out, _ = command("-o", "json", meanwhile=lambda: fight(other, obj) or 8)
    (finding,) = json.loads(out)["findings"]
    assert (status, finding["managers"], finding["count"]) == (1, ["left", "right"], 7)
    assert finding["object"] == {
        "group": "",
        "kind": "ConfigMap",
        "namespace": other.namespace,
        "name": "demo",
    }
    assert finding["perMinute"] > 0


def test_an_interrupted_look_is_not_called_healthy(command):
    assert command(is_whole=False)[0] == 130


def test_what_it_may_not_read_is_skipped_with_a_note(command, plane, other):
    viewer = restricted(plane, other, {"configmaps": ["list", "watch"], "pods": ["list"]})
    obj = other.create(config_map())
    status, out, _ = command(
        "-n", other.namespace, "-o", "json", using=viewer, meanwhile=lambda: fight(other, obj) or 8
    )
    report = json.loads(out)
    assert (status, report["kinds"]) == (1, 1)
    assert all(word in report["notes"][0] for word in ("Skipped", "secrets", "pods", "no permission"))


def test_seeing_nothing_is_an_error_and_not_health(command, plane, other):
    nobody = plane.kubeconfig_for(unique("nobody"), groups=())
    for using in (nobody, restricted(plane, other, {"pods": ["list"]})):
        status, out, err = command("-n", other.namespace, using=using)
        assert (status, out, "No kind could be watched" in err) == (2, "", True)
    status, _, err = command("-n", "misspelt")
    assert (status, "has no 'misspelt'" in err) == (2, True)


def test_watches_that_keep_failing_are_an_error(plane, namespace):
    with FaultyProxy(plane) as proxy:
        proxy.watch_fault = 503
        with Examination(proxy.credentials, namespace) as examination:
            eventually(lambda: all(tail.error for tail in examination._survey._followed))
            with pytest.raises(rk.ReconcileKitError, match=r"No kind could be watched.*503"):
                examination.report()


def test_an_expired_watch_skips_ahead_and_says_so(plane, other):
    expired = []

    def expire_once(request):
        if request.is_watch and "/configmaps" in request.uri and not expired:
            expired.append(request)
            return 410
        return None

    obj = other.create(config_map())
    with FaultyProxy(plane) as proxy:
        proxy.fault = expire_once
        with Examination(proxy.credentials, other.namespace) as examination:
            eventually(lambda: all(tail.has_connected for tail in examination._survey._followed))
            fight(other, obj)
            eventually(lambda: examination._survey.events == 8)
            report = examination.report()
    assert len(report.findings) == 1
    assert report.notes[0].startswith("Missed some changes to configmaps")


def test_kinds_beyond_the_connections_take_turns_and_miss_nothing(other, examine, shop):
    before = set(threading.enumerate())
    with examine(connections=4) as conclude:
        obj = shop()
        for manager in ["left", "right"] * 4:
            other.patch(obj, {"spec": {"colour": manager}}, manager)
        report = conclude()
        assert len([t for t in set(threading.enumerate()) - before if "doctor" in t.name]) <= 4
    assert [finding.ref.kind for finding in report.findings] == ["Shop"]
    assert report.kinds > 20
    assert not [thread for thread in threading.enumerate() if "doctor" in thread.name]


def test_writes_that_change_nothing_are_noted_across_all_namespaces(command, other):
    template = {"spec": {"containers": [{"name": "main", "image": "x"}]}}
    desired = manifest("v1", "PodTemplate", "demo", template=template)
    other.create(desired)

    def hot_loop():
        for _ in range(100):
            other.replace(desired)
        return 0

    report = json.loads(command("-A", "-o", "json", meanwhile=hot_loop)[1])
    assert any(
        note.startswith("100 writes to PodTemplate objects changed nothing") for note in report["notes"]
    )


def test_memory_is_bounded_and_a_finding_outlives_its_objects_record():
    seen = Observations(memory=2**20)

    def write(name, manager):
        fields = [{"manager": manager, "fieldsV1": {"f:data": {"f:colour": {}}}}]
        owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": f"owner-{name}"}]
        metadata = {"name": name, "uid": name, "managedFields": fields, "ownerReferences": owners}
        event = rk.WatchEvent(
            "ADDED", {"metadata": metadata, "data": {"colour": manager, "bulk": "x" * 5000}}
        )
        seen.take(CONFIG_MAPS, event, Moment(0, 0))

    for manager in "abababab":
        write("contested", manager)
    for number in range(2000):
        write(f"quiet-{number}", "a")
    assert len(seen._histories) < 150 and len(seen._families) < 50 and len(seen._demands) < 400
    assert [finding.ref.name for finding in seen.findings()] == ["contested"]
