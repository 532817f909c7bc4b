"""Fights and idle rewrites, made by plain requests to the real server."""

import datetime
import json
import time

import pytest

from tests.support import config_map, deployment, manifest, secret, unique

IMAGE = "spec.template.spec.containers[name=main].image"


def moment(step):
    return (datetime.datetime(2030, 1, 1) + datetime.timedelta(seconds=step)).isoformat() + "Z"


def annotate(other, obj, annotations, manager="someone"):
    other.patch(obj, {"metadata": {"annotations": annotations}}, manager)


def summarise(report):
    return [(f.problem, f.ref.name, [field.path for field in f.fields], f.managers) for f in report.findings]


def set_image(other, how, image, manager):
    if how == "apply":
        other.apply(deployment(image=image), manager)
    elif how == "update":
        other.replace(deployment(image=image), manager)
    elif how == "json":
        patch = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]
        other.patch(deployment(), patch, manager)
    else:
        other.patch(deployment(), deployment(image=image), manager, kind=how)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("apply", "apply"), ("update", "update"), ("merge", "json"), ("apply", "strategic")]
)
def test_a_fight_names_the_field_and_both_managers_however_they_write(other, examine, ours, theirs):
    other.create(deployment(), "bystander")
    with examine() as conclude:
        for _ in range(4):
            set_image(other, ours, "one", "argo")
            set_image(other, theirs, "two", "operator")
        report = conclude()
    assert summarise(report) == [("fight", "demo", [IMAGE], ("argo", "operator"))]
    assert report.findings[0].fields[0][1:3] == ('"one"', '"two"')


def test_a_rival_that_never_repeats_a_value_is_a_fight_too(other, examine):
    obj = other.create(config_map())
    with examine() as conclude:
        for step in range(5):
            other.patch(obj, {"data": {"colour": f"shade-{step}"}}, "rival")
            other.apply(config_map(), "operator")
        assert summarise(conclude()) == [("fight", "demo", ["data.colour"], ("operator", "rival"))]


def test_a_label_that_an_update_keeps_wiping_names_the_candidates(other, examine):
    obj = other.create(config_map(), "operator")
    with examine() as conclude:
        for _ in range(6):
            other.patch(obj, {"metadata": {"labels": {"team": "a"}}}, "labeller")
            other.replace(config_map(), "operator")
        assert summarise(conclude()) == [
            ("fight", "demo", ["metadata.labels.team"], ("labeller", "operator"))
        ]


def test_two_programs_under_one_managers_name_are_caught(other, examine):
    obj = other.create(config_map())
    with examine() as conclude:
        for colour in ["red", "green"] * 6:
            other.patch(obj, {"data": {"colour": colour}}, "manager")
        assert summarise(conclude()) == [("fight", "demo", ["data.colour"], ("manager",))]


def test_fights_in_atomic_lists_and_in_a_status_are_caught_and_ranked_by_rate(other, examine, shop):
    slow, quick = shop("slow"), shop("quick")
    with examine() as conclude:
        for manager in ["a", "b"] * 3:
            other.patch(slow, {"spec": {"rules": [{"host": manager}]}}, manager)
        time.sleep(1)
        other.patch(slow, {"spec": {"rules": [{"host": "a"}]}}, "a")
        for manager in ["c", "d"] * 20:
            other.patch(quick, {"status": {"address": manager}}, manager, "status")
        assert summarise(conclude()) == [
            ("fight", "quick", ["status.address"], ("c", "d")),
            ("fight", "slow", ["spec.rules[0].host"], ("a", "b")),
        ]


def rotated(items, step):
    return items[step % len(items) :] + items[: step % len(items)]


def test_each_way_to_rewrite_without_a_real_change_is_caught(other, examine, shop):
    env = [{"name": name, "value": "1"} for name in "ABC"]
    patches = {
        "stamp": lambda n: {"metadata": {"annotations": {"synced": moment(n)}}},
        "epoch": lambda n: {"spec": {"at": 1_800_000_000 + n}},
        "counter": lambda n: {"metadata": {"annotations": {"passes": str(n)}}},
        "set": lambda n: {"spec": {"hosts": rotated(["a", "b", "c"], n)}},
        "maps": lambda n: {"spec": {"rules": rotated([{"port": 1}, {"port": 2}], n)}},
        "text": lambda n: {"spec": {"config": json.dumps(dict.fromkeys(rotated(["a", "b"], n)))}},
    }
    objects = {name: shop(name) for name in (*patches, "status")}
    other.create(deployment("env", env=env))
    with examine() as conclude:
        for name, patch in patches.items():
            for step in range(1, 14):
                other.patch(objects[name], patch(step), "looper")
        for step in range(1, 14):
            conditions = [{"type": "Ready", "status": "True", "lastTransitionTime": moment(step)}]
            other.patch(objects["status"], {"status": {"conditions": conditions}}, "looper", "status")
            other.replace(deployment("env", env=rotated(env, step)), "looper")
        found = {
            name: (problem, fields[0], managers) for problem, name, fields, managers in summarise(conclude())
        }
    assert found.pop("env")[:2] == ("rewriting", "spec.template.spec.containers[name=main].env")
    assert found == {
        name: ("rewriting", path, ("looper",))
        for name, path in {
            "stamp": "metadata.annotations.synced",
            "epoch": "spec.at",
            "counter": "metadata.annotations.passes",
            "set": "spec.hosts",
            "maps": "spec.rules[0].port",
            "text": "spec.config",
            "status": "status.conditions[type=Ready].lastTransitionTime",
        }.items()
    }


def test_heartbeats_and_real_changes_are_no_findings_however_quick(other, examine, shop):
    lease = other.create(manifest("coordination.k8s.io/v1", "Lease", "lock"))
    endpoints = other.create(manifest("v1", "Endpoints", "web"))
    node = other.create(manifest("v1", "Node", unique("node")))
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaler = other.create(
        manifest(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "web",
            spec={"scaleTargetRef": target, "maxReplicas": 9},
        )
    )
    lock, settings, agent, busy = (
        other.create(config_map("lock")),
        other.create(config_map()),
        shop("agent"),
        shop("busy"),
    )
    with examine(namespace="") as conclude:
        for step in range(16):
            who = "ab"[step % 2]
            other.patch(lease, {"spec": {"holderIdentity": who}}, who)
            other.patch(endpoints, {"subsets": [{"addresses": [{"ip": f"10.0.0.{step % 2 + 1}"}]}]}, who)
            conditions = [{"type": "Ready", "status": str(who == "a"), "lastHeartbeatTime": moment(step)}]
            other.patch(node, {"status": {"conditions": conditions}}, who, "status")
            other.patch(scaler, {"status": {"desiredReplicas": step % 2 + 1}}, who, "status")
            record = json.dumps({"holderIdentity": who, "renewTime": moment(step)})
            annotate(other, lock, {"control-plane.alpha.kubernetes.io/leader": record}, who)
            other.patch(
                agent, {"status": {"lastHeartbeatTime": moment(step), "at": moment(step)}}, "agent", "status"
            )
            other.patch(agent, {"status": {"active": step % 2}}, "agent", "status")
            other.patch(settings, {"data": {"release": str(step)}})
            other.patch(busy, {"spec": {"release": step}})
            for phase in ("Working", "Done"):
                other.patch(busy, {"status": {"phase": phase}}, phase, "status")
        report = conclude()
    other.delete(node)
    assert report.events >= 16 * 9
    assert [f for f in report.findings if f.ref.namespace in ("", other.namespace)] == []


def test_a_secrets_values_show_nowhere(other, examine, shop):
    obj, holder = other.create(secret(password="first")), shop()
    with examine() as conclude:
        for word in ["hunter2", "swordfish"] * 4:
            other.patch(
                obj, {"stringData": {"password": word}, "metadata": {"annotations": {"copy": word}}}, word[0]
            )
            other.patch(holder, {"spec": {"embedded": secret(password=word)}}, word[0])
        report = conclude()
    assert sorted(paths for _, _, paths, _ in summarise(report)) == [
        ["data.password", "metadata.annotations.copy"],
        ["spec.embedded.stringData.password"],
    ]
    for spelling in ("hunter2", "swordfish", "aHVudGVy", "c3dvcmRm"):
        assert spelling not in repr(report) + json.dumps(report.document())


def test_a_fight_over_an_object_without_managed_fields_is_found_and_blames_nobody(other, examine):
    obj = other.create(manifest("v1", "ConfigMap", "untracked"))
    with examine() as conclude:
        for manager in ["a", "b"] * 6:
            other.patch(obj, {"data": {"colour": manager}}, manager)
        report = conclude()
    assert summarise(report) == [("fight", "untracked", ["data.colour"], ())]
    assert "no managedFields" in report.findings[0].summary


def test_a_few_restarts_and_images_tagged_with_times_are_real_changes(other, examine):
    obj = other.create(deployment())
    with examine() as conclude:
        for step in range(6):
            annotations = {"kubectl.kubernetes.io/restartedAt": moment(step)}
            other.patch(obj, {"spec": {"template": {"metadata": {"annotations": annotations}}}})
        for step in range(14):
            set_image(other, "json", f"app:{1_800_000_000 + step}", "ci")
        assert conclude().findings == ()


def test_an_object_nested_too_deeply_costs_a_note_and_not_the_run(other, examine, shop):
    shop("first")
    with examine() as conclude:
        shop("deep", tree=json.loads('{"a":' * 300 + "1" + "}" * 300))
        assert conclude().notes == ("Skipped Shop objects that are nested too deeply to compare",)
