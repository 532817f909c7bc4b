"""A slip on the command line deletes nothing. The command runs in this process, which is much faster."""

import gc
import json
import logging
from pathlib import Path

import pytest
import yaml

import reconcilekit as rk
from reconcilekit._cli.main import main
from tests.support import config_map, manifest, secret, unique

KEYS, SETTINGS = secret("keys", a="1"), config_map("settings")


def save(name, *objects):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(yaml.safe_dump_all(objects))


@pytest.fixture
def run(kubeconfig, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)
    monkeypatch.setattr(logging.getLogger("reconcilekit"), "filters", [])
    Path("kubeconfig").write_text(json.dumps(kubeconfig))

    def run(line):
        status = main([*line.split(), "--kubeconfig", "kubeconfig", "--name", "app"])
        return status, capsys.readouterr().err

    return run


@pytest.fixture
def refusal(run, audit):
    def refusal(flags):
        audit.reset()
        planned, applied = run(f"plan {flags}"), run(f"apply {flags}")
        assert planned == applied and applied[0] == 2 and audit.writes == []
        return applied[1]

    return refusal


@pytest.fixture
def applied(run):
    save("app/settings.yaml", SETTINGS)
    save("app/db/keys.yaml", KEYS)
    assert run("apply -f app -R --prune")[0] == 0


@pytest.mark.parametrize("damage", ["", "a: [broken"])
def test_a_forgotten_recursive_flag_is_refused(applied, refusal, run, other, damage):
    Path("app/db/keys.yaml").write_text(yaml.safe_dump(KEYS) + damage)
    said = refusal("-f app --prune")
    assert "app/db/keys.yaml was not read" in said and "Pass -R" in said
    assert run("apply -f app")[0] == 0 and other.get(KEYS)
    assert run("apply -f app/settings.yaml --prune")[0] == 0 and not other.get(KEYS)


def test_unrelated_subfolders_and_a_circle_of_links_do_not_stop_pruning(applied, run, other):
    save("app/db/keys.yaml", secret("unrelated", a="1"))
    Path("app/db/values.yaml").write_text("name: {{ template }}")
    Path("app/db/up").symlink_to("..")
    assert run("apply -f app --prune")[0] == 0 and not other.get(KEYS)


def test_a_linked_folder_is_refused_until_it_is_named(applied, refusal, run, other):
    Path("app/db").rename("shared")
    Path("app/db").symlink_to("../shared")
    assert "Add -f app/db" in refusal("-f app -R --prune")
    assert run("apply -f app -f app/db -R --prune")[0] == 0 and other.get(KEYS)
    Path("shared").rename("moved")
    assert "remove the link" in refusal("-f app -R --prune")


@pytest.mark.parametrize(
    "left", ["", "# exported today\n---\n", '{"apiVersion": "v1", "kind": "List", "items": []}']
)
def test_an_empty_file_stops_only_a_deletion(applied, refusal, run, other, left):
    Path("app/spare.yaml").write_text(left)
    assert run("apply -f app -R --prune")[0] == 0
    Path("app/spare.yaml").replace("app/db/keys.yaml")
    assert "no object in app/db/keys.yaml" in refusal("-f app -R --prune")
    assert run("apply -f app -R --prune --allow-empty")[0] == 0 and not other.get(KEYS)


@pytest.mark.parametrize("adopts", [False, True])
def test_the_name_of_another_set_is_refused(applied, refusal, run, other, adopts):
    save("web.yaml", config_map("web"))
    if adopts:
        other.create(config_map("web"))
    assert "another set's name" in refusal("-f web.yaml --prune --adopt")
    assert run("apply -f web.yaml --prune --adopt --allow-empty")[0] == 0 and not other.get(KEYS)


def test_a_namespace_that_every_object_ignores_is_refused(refusal, run, other, namespace):
    elsewhere = other.create(manifest("v1", "Namespace", unique("production")))["metadata"]["name"]
    placed, role = (
        config_map("placed"),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("role")),
    )
    placed["metadata"]["namespace"] = elsewhere
    save("role.yaml", role)
    save("placed.yaml", placed)
    save("settings.yaml", SETTINGS)
    assert run(f"apply -n {namespace} -f role.yaml")[0] == 0
    assert f"or pass -n {elsewhere}" in refusal(f"-n {namespace} -f role.yaml placed.yaml")
    assert run(f"apply -n {namespace} -f placed.yaml settings.yaml")[0] == 0
    assert run(f"apply -n {namespace} -f placed.yaml --prune")[0] == 0  # -n finds the set that it is in
    assert not other.get(role)


@pytest.mark.parametrize("flag", ["--context", "-n", "--kubeconfig", "--name", "--field-manager", "-f"])
def test_an_empty_flag_is_refused(flag, capsys, tmp_path):
    absent = str(tmp_path / "absent")
    with pytest.raises(SystemExit, match="2"):
        main(["apply", "--kubeconfig", absent, "-f", absent, "--name", "app", flag, ""])
    assert "is empty. Is a variable unset?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (yaml.safe_dump(KEYS) + yaml.safe_dump(SETTINGS), r"all.yaml:7: apiVersion: given twice.*`---`"),
        (
            "kind: List\nitems:\n- kind: A\n  metadata: {}\n  kind: B\n",
            r"all.yaml:5: kind: given twice.*`- `",
        ),
        ("kind: List\nitems: []\nkind: List\nitems: []\n", "kind: given twice"),
        (f"[{json.dumps(KEYS)[:-1]}, {json.dumps(SETTINGS)[1:]}]", "apiVersion: given twice"),
    ],
)
def test_objects_that_have_run_together_are_refused(tmp_path, text, message):
    (tmp_path / "all.yaml").write_text(text)
    with pytest.raises(rk.InputError, match=message):
        rk.load_manifests(tmp_path)


def test_a_key_that_overrides_a_merge_is_no_repetition(tmp_path):
    (tmp_path / "all.yaml").write_text(
        f"- &first {json.dumps(SETTINGS)}\n- <<: *first\n  metadata: {{name: b}}\n"
    )
    assert rk.load_manifests(tmp_path) == [SETTINGS, config_map("b")]
