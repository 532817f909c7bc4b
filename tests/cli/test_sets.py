import json
import os
import pty
import signal
import subprocess
import sys

import pytest
import yaml

import reconcilekit as rk
from reconcilekit._cli.main import parser
from reconcilekit.testing import ControlPlane
from tests.generated import corpus_or_generated
from tests.support import config_map, deployment, secret

COMMAND = [sys.executable, "-m", "reconcilekit"]


@pytest.fixture
def command(kubeconfig, tmp_path):
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    return [*COMMAND, "--kubeconfig", str(tmp_path / "kubeconfig")]


@pytest.fixture
def run(command):
    def run(verb, objects, *flags):
        text = objects if isinstance(objects, str) else yaml.safe_dump_all(objects)
        source = [] if verb == "delete" else ["-f", "-"]
        return subprocess.run(
            [*command, verb, *source, "--name", "set", *flags], input=text, capture_output=True, text=True
        )

    return run


def test_apply_creates_a_whole_folder_and_a_second_process_finds_nothing_to_do(request, tmp_path):
    objects = corpus_or_generated(request.config, 3)
    (tmp_path / "all.yaml").write_text(json.dumps(objects))
    with ControlPlane() as plane:
        folder = request.config.getoption("--corpus") or tmp_path
        flags = ["-R", "-f", folder, "--name", "all", "--kubeconfig", plane.kubeconfig]
        audit = plane.audit("admin")
        assert subprocess.check_output([*COMMAND, "apply", *flags], text=True).endswith(
            f"\n{len(objects)} created.\n"
        )
        assert "watch" not in {request.verb for request in audit.requests}
        audit.reset()
        assert [subprocess.check_output([*COMMAND, verb, *flags]) for verb in ("plan", "apply")] == [b"", b""]
        assert {request.verb for request in audit.requests} <= {"get", "list"}


def test_a_delete_that_leaves_a_member_is_no_success(run, direct, other):
    direct.reconcile([secret()], name="set")
    other.patch(secret(), {"metadata": {"finalizers": ["example.com/slow"]}})
    done = run("delete", [], "--field-manager", direct.manager, "--request-timeout", "2")
    assert done.returncode == 2 and "example.com/slow" in done.stderr


def test_plan_exits_as_kubectl_diff_does(run, namespace):
    planned = run("plan", [config_map()])
    assert (planned.returncode, planned.stderr) == (1, "")
    assert planned.stdout.startswith(f"+ create ConfigMap {namespace}/demo")
    assert run("apply", [config_map()]).returncode == 0
    assert run("plan", [config_map()]).returncode == 0
    assert run("plan", [config_map()], "--context", "nothing").returncode == 2


def test_json_output_is_json_alone_also_on_a_failure(run):
    assert json.loads(run("plan", [secret(a="hunter2")], "-o", "json").stdout)["actions"][0]["changes"] == [
        {"path": "data.a", "op": "add", "hidden": True}
    ]
    applied = run("apply", [config_map(), deployment(image="")], "-o", "json")
    assert [outcome["status"] for outcome in json.loads(applied.stdout)["outcomes"]] == ["done", "failed"]
    assert applied.returncode == 2
    assert applied.stderr.startswith("error: 1 of 2 actions failed")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("apiVersion: v1\nmetadata: {name: a}", "<stdin>:8: a: kind: missing"),
        (
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: demo}",
            "is given twice: as <stdin>:1 and as <stdin>:8",
        ),
        (
            "apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {v: 1}}",
            "<stdin>:8: Pod a: metadata.labels.v: must be",
        ),
        (
            "apiVersion: v1\nkind: Confimap\nmetadata: {name: a}",
            "<stdin>:8: Confimap a: kind: the server has no Confimap in v1. Did you mean ConfigMap?",
        ),
        (
            "apiVersion: apps/v1beta1\nkind: Deployment\nmetadata: {name: a}",
            "It serves Deployment as apps/v1",
        ),
        ("a: &a {b: *a}", "<stdin>:8: a cycle"),
        ("metadata:\n    name: a\n  labels: {}", "<stdin>:10:3: not valid YAML"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata:\nname: a", "<stdin>:8: ConfigMap: metadata: missing"),
        (
            "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\ncontainers: []",
            "<stdin>:8: Pod a: containers: ",
        ),
    ],
)
def test_a_bad_input_gets_one_error_before_anything_is_written(run, audit, bad, message):
    done = run("apply", f"{yaml.safe_dump(config_map())}---\n{bad}\n")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert audit.writes == []


def test_prune_adopt_dry_run_and_delete(run, other):
    other.create(config_map("a"))
    assert "--adopt" in run("apply", [config_map("a")]).stderr
    assert run("apply", [config_map("a"), config_map("b")], "--adopt").stdout.endswith(
        "1 updated, 1 created.\n"
    )
    assert run("apply", [config_map("a")], "--prune", "--dry-run").stdout.endswith(
        "nothing stored: 1 deleted.\n"
    )
    assert other.get(config_map("b"))
    run("apply", [config_map("a")], "--prune")
    assert other.get(config_map("b")) is None
    assert "--allow-empty" in run("apply", "", "--prune").stderr
    assert run("delete", "").returncode == 0
    assert other.list("v1", "ConfigMap") == []
    assert "No set set of the field manager reconcilekit" in run("delete", "").stderr


def test_wait_fails_at_its_deadline_with_the_reason(run):
    done = run("apply", [deployment()], "--wait", "--timeout", "1s")
    assert (done.returncode, "1 created" in done.stdout) == (2, True)
    assert "is not ready after 1 s" in done.stderr


def test_json_output_is_utf_8_in_any_locale(command):
    done = subprocess.run(
        [*command, "plan", "-f", "-", "--name", "set", "-o", "json"],
        input=json.dumps(config_map(a="café")).encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert json.loads(done.stdout)["actions"][0]["changes"][0]["after"] == {"a": "café"}


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_no_color_is_set(command, no_color):
    screen, terminal = pty.openpty()
    subprocess.run(
        [*command, "plan", "-f", "-", "--name", "set"],
        input=json.dumps(config_map()).encode(),
        stdout=terminal,
        env=os.environ | {"NO_COLOR": no_color, "TERM": "xterm"},
    )
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert shown.startswith(b"+ create" if no_color else b"\x1b[32m+ create")


def test_help_imports_nothing_heavy_and_plan_does_not_import_the_official_client(command):
    def imported(*arguments):
        traced = [arguments[0], "-X", "importtime", *arguments[1:]]
        lines = subprocess.run(
            traced, input=json.dumps(config_map()), capture_output=True, text=True
        ).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines} & {
            "kubernetes",
            "urllib3",
            "yaml",
            "structlog",
            "orjson",
        }

    assert imported(*COMMAND, "--help") == set()
    assert imported(*command, "plan", "-f", "-", "--name", "set") == {"urllib3", "yaml", "orjson"}


def test_diff_is_plan_and_the_detail_can_be_chosen(run):
    misspelt = run("diff", [rk.with_policy(config_map(), ignore=["dta"])])
    assert misspelt.returncode == 2
    assert misspelt.stderr.count("Did you mean data?") == misspelt.stderr.count("\n") == 1
    desired = [config_map(a="x" * 999)]
    full, summary = run("diff", desired, "--full"), run("apply", desired, "--summary")
    assert (full.returncode, "x" * 999 in full.stdout) == (1, True)
    assert summary.returncode == 0
    for verb in ("plan", "apply"):
        shown = run(verb, [config_map(a="new value")], "--summary").stdout
        assert ("update" in shown, "new value" in shown) == (True, False)


def test_wait_says_what_it_waits_for_and_ctrl_c_what_was_done(command, namespace, tmp_path):
    (tmp_path / "all.json").write_text(json.dumps([deployment(), rk.with_policy(config_map(), stage=1)]))
    with subprocess.Popen(
        [*command, "apply", "-f", tmp_path / "all.json", "--name", "set", "--timeout", "60s"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        waiting = next(line for line in process.stderr if line.startswith("waiting"))
        process.send_signal(signal.SIGINT)
        shown, notes = process.communicate()
    assert waiting.startswith(f"waiting for Deployment {namespace}/demo: ")
    assert (process.returncode, "Interrupted, with 1 done." in notes) == (130, True)
    assert shown.startswith(f"+ created Deployment {namespace}/demo\ndeferred: create ConfigMap")


def test_every_flag_has_help():
    root = parser()
    commands = root._subparsers._group_actions[0].choices.values()
    flags = [action for each in (root, *commands) for action in each._actions if action.option_strings]
    assert [flag.option_strings for flag in flags if not flag.help] == []
