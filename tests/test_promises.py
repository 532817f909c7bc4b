"""What a release lets users write and store must keep working. Add to these files; change nothing in them.

Some tests take releases 0.1.0 and 0.2.0 from git and run them in a subprocess. Without git history, they are skipped.
"""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.public_api import describe
from tests.shops import Calls, await_reason
from tests.support import Other, config_map, deployment, eventually, manifest

HERE = Path(__file__).parent
STORED = HERE / "stored" / "v1"
RELEASES = ("47cfe8a", "f2c9754")
LAST = RELEASES[-1]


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


# The rest runs the releases themselves, taken from git.

# One program, which every release runs.
PROGRAM = """
import reconcilekit as rk

def children(namespace, away, revision=2):
    def make(api_version, kind, name, where=None, **fields):
        metadata = {"name": name} | ({"namespace": where} if where else {})
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def deployment(name, image):
        labels, containers = {"app": name}, [{"name": "main", "image": image}]
        template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
        return make("apps/v1", "Deployment", name, spec={"selector": {"matchLabels": labels}, "template": template})

    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return [
        make("v1", "ConfigMap", "settings", data={"a": "é"}),
        make("v1", "ConfigMap", namespace, away),
        make("rbac.authorization.k8s.io/v1", "ClusterRole", namespace),
        make("v1", "PersistentVolumeClaim", "data", spec=storage),
        rk.generated_secret("login") | {"stringData": {"user": "shop"}},
        rk.with_policy(make("v1", "ConfigMap", "seed", data={"a": "1"}), create_only=True),
        rk.with_policy(make("v1", "ConfigMap", "archive"), keep=True),
        deployment("server", "example.invalid/server:1"),
        rk.revision(deployment("web", f"example.invalid/web:{revision}")),
    ]
"""
# It reads expressions, one a line, and prints their values as JSON.
INTERPRETER = """
import json, sys
for line in sys.stdin:
    print(json.dumps(eval(line), default=repr), flush=True)
"""
exec(PROGRAM, program := {})


@pytest.fixture(scope="module", params=RELEASES)
def released_tree(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("release")
    command = [
        "git",
        "archive",
        f"--output={folder / 'tree.zip'}",
        request.param,
        "reconcilekit",
        "tests/public_api.txt",
    ]
    if not shutil.which("git") or subprocess.run(command, cwd=HERE.parent, capture_output=True).returncode:
        pytest.skip(f"needs git, and a clone whose history has release {request.param}")
    shutil.unpack_archive(folder / "tree.zip", folder)
    return folder


@pytest.fixture
def release(released_tree, kubeconfig):
    """Evaluates an expression in the release's process, which has a `reconciler`. Keywords become variables."""
    command = [sys.executable, "-X", "utf8", "-c", PROGRAM + INTERPRETER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=released_tree, **pipes) as process:

        def evaluate(expression, **variables):
            print(f"globals().update({variables!r}) or ({expression})", file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, f"the release failed at {expression}"
            return json.loads(answer)

        try:
            assert Path(evaluate("rk.__file__")).resolve().is_relative_to(released_tree.resolve())
            evaluate(
                "reconciler := rk.Reconciler(rk.Credentials.from_kubeconfig(config), manager='operator')",
                config=kubeconfig,
            )
            yield evaluate
        finally:
            process.kill()


class Shop:
    """One set of the program's children."""

    def __init__(self, other, is_owned):
        self.other, self.places = other, [other.namespace, other.new_namespace()]
        owner = manifest("v1", "Service", "shop", spec={"type": "ExternalName", "externalName": "a.invalid"})
        self.owner = other.create(owner) if is_owned else None
        self.where = {"owner": self.owner} if is_owned else {"name": "shop"}
        self.desired = program["children"](*self.places)
        self.first_revision = program["children"](*self.places, revision=1)[-1]

    def stored(self):
        members = [*self.desired, self.first_revision]
        return {
            obj["metadata"]["name"] + "/" + obj["kind"]: live
            for obj in members
            if (live := self.other.get(obj))
        }

    def written_by(self, release):
        for revision in (1, 2):
            call = "reconciler.reconcile(children(*places, revision), **where, prune=True)"
            release(call, places=self.places, revision=revision, where=self.where)
        stored = self.stored()
        assert len(stored) == len(self.desired) + 1
        return stored


KEPT_BY_RELEASES = {"data/PersistentVolumeClaim", "archive/ConfigMap"}
LOGIN = "login/Secret"
KEPT = {*KEPT_BY_RELEASES, LOGIN}  # the password stays with the claim
named_and_owned = pytest.mark.parametrize("is_owned", [False, True], ids=["named", "owned"])


def child_writes(audit):
    """All but those to the owner, to its Events and to the set's record."""
    return [
        write
        for write in audit.writes
        if write.resource not in ("services", "events") and not write.name.startswith("reconcilekit-shop-")
    ]


def upgraded(shop, before):
    """The stored objects, of which only an owner's password has changed: it no longer goes with the owner."""
    after = shop.stored()
    assert after[LOGIN]["data"] == before[LOGIN]["data"]
    assert "ownerReferences" not in after[LOGIN]["metadata"]
    assert after == before | ({LOGIN: after[LOGIN]} if shop.owner else {})
    return after


@named_and_owned
def test_a_set_that_the_release_wrote_is_settled_and_can_be_pruned(
    release, other, new_reconciler, audit, is_owned
):
    shop = Shop(other, is_owned)
    before = shop.written_by(release)
    audit.reset()
    plan = new_reconciler().reconcile(shop.desired, **shop.where, prune=True).plan
    assert [(each.ref.name, each.rolls_pods) for each in plan.actions] == [("login", False)] * is_owned
    assert [write.name for write in child_writes(audit)] == ["login"] * is_owned
    assert len(audit.writes) <= 1 + is_owned
    before = upgraded(shop, before)
    audit.reset()
    assert not new_reconciler().reconcile(shop.desired, **shop.where, prune=True).outcomes
    assert audit.writes == []
    assert shop.stored() == before

    new_reconciler().reconcile(shop.desired[:1], **shop.where, prune=True)
    assert shop.stored() == {name: before[name] for name in {"settings/ConfigMap", *KEPT}}
    new_reconciler().delete(**shop.where)
    assert shop.stored().keys() == KEPT


@named_and_owned
def test_the_release_reads_a_set_that_we_wrote(release, other, reconciler, audit, is_owned):
    shop = Shop(other, is_owned)
    for revision in (1, 2):
        reconciler.reconcile(program["children"](*shop.places, revision), **shop.where, prune=True)
    before = shop.stored()
    assert len(before) == len(shop.desired) + 1
    audit.reset()
    call = (
        "[o.action.ref.name for o in reconciler.reconcile(children(*places), **where, prune=True).outcomes]"
    )
    # A release gives the password its owner reference again.
    assert release(call, places=shop.places, where=shop.where) == ["login"] * is_owned
    assert [write.name for write in child_writes(audit)] == ["login"] * is_owned
    after = shop.stored()
    assert after == before | {LOGIN: after[LOGIN]} and after[LOGIN]["data"] == before[LOGIN]["data"]
    release("reconciler.delete(**where)")
    assert shop.stored().keys() == KEPT_BY_RELEASES


def start_released_controller(release, shop):
    release(
        "controller := rk.Controller(reconciler, 'v1', 'Service', lambda _: children(*places), namespace=places[0])",
        places=shop.places,
    )
    release("controller.__enter__()")


def our_controller(reconciler, shop, function=None):
    return rk.Controller(
        reconciler, "v1", "Service", function or (lambda _: shop.desired), namespace=shop.places[0]
    )


def await_served(shop):
    eventually(lambda: shop.other.get(shop.owner)["status"].get("conditions"))
    assert len(shop.stored()) == len(shop.desired)
    (finalizer,) = shop.other.get(shop.owner)["metadata"]["finalizers"]
    return finalizer


@pytest.mark.parametrize("is_visited", [True, False], ids=["after a visit", "during the upgrade"])
def test_we_clean_up_an_owner_that_the_released_controller_held(
    release, other, reconciler, audit, is_visited
):
    shop = Shop(other, is_owned=True)
    start_released_controller(release, shop)
    finalizer = await_served(shop)
    release("controller.__exit__(None)")
    before = shop.stored()
    audit.reset()
    if not is_visited:
        other.delete(shop.owner)
    with our_controller(reconciler, shop, calls := Calls(lambda _: shop.desired)) as controller:
        if is_visited:
            # Visits do not overlap, so the first has ended when the second begins.
            eventually(lambda: controller.enqueue("shop", other.namespace) and calls.count > 1)
            assert [write.name for write in child_writes(audit)] == ["login"]
            upgraded(shop, before)
            assert other.get(shop.owner)["metadata"]["finalizers"] == [finalizer]
            other.delete(shop.owner)
        eventually(lambda: not other.get(shop.owner))
    assert out_of_the_collectors_reach(shop) == KEPT


def test_the_released_controller_cleans_up_an_owner_that_we_held(release, other, reconciler):
    shop = Shop(other, is_owned=True)
    with our_controller(reconciler, shop):
        await_served(shop)
    other.delete(shop.owner)
    start_released_controller(release, shop)
    eventually(lambda: not other.get(shop.owner))
    assert out_of_the_collectors_reach(shop) - {LOGIN} == KEPT_BY_RELEASES


def database(name, image="example.invalid/db:1"):
    made = deployment(name, image) | {"kind": "StatefulSet"}
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    made["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": storage}]
    return made


@pytest.mark.parametrize("released_tree", [LAST], indirect=True)
@pytest.mark.parametrize("finalize", [None, lambda _: []], ids=["plain", "with finalize"])
def test_data_is_freed_from_an_owner_that_gets_no_whole_plan(release, other, new_owner, start, finalize):
    def function(owner):
        name = owner["metadata"]["name"]
        if name == "failing":
            raise KeyError
        yield rk.generated_secret(name, "password", *["added"] * (name == "held"))
        if name == "waiting":
            raise rk.Wait("it has no licence")
        yield database(name, "example.invalid/db:2")

    def metadata_of(kind, name):
        return other.get(manifest("v1", kind, name))["metadata"]

    def is_freed(name):
        found = metadata_of("Secret", name)
        needs = found["annotations"].get("reconcilekit/needed-by")
        return "ownerReferences" not in found and needs == f"template:{other.namespace}/data-{name}"

    owners = {name: new_owner(name) for name in ("paused", "failing", "waiting", "held")}
    for name, owner in owners.items():
        storage = database(name)["spec"]["volumeClaimTemplates"][0]["spec"]
        claims = [manifest("v1", "PersistentVolumeClaim", name, spec=storage)] * (name == "paused")
        desired = [rk.generated_secret(name, "password"), database(name), *claims]
        call = "reconciler.reconcile(desired, owner=owner, prune=True, delete_protected=True)"
        release(call, desired=desired, owner=owner)
    other.patch(owners["paused"], {"metadata": {"annotations": {"reconcilekit/paused": "true"}}})
    start(function, finalize=finalize, rollout=rk.Rollout(when=lambda owner: False))
    eventually(lambda: all(map(is_freed, ("failing", "waiting", "held"))))
    await_reason(other, owners["paused"], "Paused")
    assert "ownerReferences" not in metadata_of("Secret", "paused")
    assert "ownerReferences" not in metadata_of("PersistentVolumeClaim", "paused")
    assert other.get(manifest("v1", "Secret", "held"))["data"].keys() == {"password"}


def out_of_the_collectors_reach(shop):
    return {name for name, live in shop.stored().items() if not live["metadata"].get("ownerReferences")}


@named_and_owned
def test_each_release_opens_the_plans_of_the_other(release, other, reconciler, is_owned):
    shop = Shop(other, is_owned)
    shop.written_by(release)
    desired = [config_map("settings", a="2"), config_map("new"), deployment("successor")]
    ours = reconciler.plan(desired, **shop.where, prune=True)
    assert {action.verb for action in ours.actions} == {"create", "update", "delete"}
    assert ours.kept

    def content(plan):
        return [[action.verb, str(action.ref), action.reason, len(action.changes)] for action in plan.actions]

    actions = "[[a.verb, str(a.ref), a.reason, len(a.changes)] for a in plan.actions]"
    release("plan := rk.ActionPlan.from_json(text)", text=ours.to_json())
    assert release(actions) == content(ours)
    assert release("list(map(str, plan.kept))") == list(map(str, ours.kept))
    release("plan := reconciler.plan(desired, **where, prune=True)", desired=desired)
    assert content(rk.ActionPlan.from_json(release("plan.to_json()"))) == release(actions)


@pytest.mark.parametrize("released_tree", [LAST], indirect=True)
def test_every_line_of_the_released_api_still_holds(released_tree):
    released = (released_tree / "tests" / "public_api.txt").read_text().splitlines()
    assert broken_promises(released, list(describe())) == []


@pytest.mark.parametrize("released_tree", [LAST], indirect=True)
def test_the_release_reads_and_rewrites_a_record_that_holds_a_note(release, other, reconciler):
    desired = [rk.generated_secret("login"), database("db")]
    reconciler.reconcile(desired, name="db", prune=True)
    call = "[str(each.action.ref) for each in reconciler.reconcile(desired, name='db', prune=True).outcomes]"
    assert len(release(call, desired=[*desired, manifest("v1", "ServiceAccount", "new")])) == 1
    [record] = other.list("v1", "ConfigMap")
    marks = record["metadata"]["annotations"]
    assert "ServiceAccount" in marks["applyset.kubernetes.io/contains-group-kinds"]
    assert marks["reconcilekit/note-claims"] == f"template:{other.namespace}/data-db"


@pytest.mark.parametrize(
    ("released", "today", "holds"),
    [
        ("f(a, *, b=1)", "f(a, c=2, *, d=3, b=1)", True),
        ("f(a, *, b)", "f(a, b=1)", True),
        ("f(a, b=1)", "f(a, c=2, b=1)", False),
        ("f(a, b=1)", "f(a, *, b=1)", False),
        ("f(a, b=1)", "f(a, b=2)", False),
        ("f(a, b=1)", "f(a, b)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(a)", "f(a, /)", False),
        ("f(a)", "f(b)", False),
        ("f(a)", "f(a) async", False),
        ("f(a)", "g(a)", False),
        ("f(**options)", "f()", False),
        ("C.size", "C.size()", False),
        ("E < A", "E < B, A", True),
        ("E < A", "E < B", False),
        ("$ rk apply -f", "$ rk apply -f --file", True),
        ("$ rk apply -f --file", "$ rk apply --file", False),
    ],
)
def test_only_additions_count_as_compatible(released, today, holds):
    assert broken_promises([released], [today]) == ([] if holds else [released])


def broken_promises(released, today):
    return [line for line in released if line not in today and not any(extends(new, line) for new in today)]


def extends(new, old):
    """Whether a line of public_api.txt allows all that an older line did."""
    for after_name, between in ((" -", " -"), (" < ", ", ")):  # a flag's spellings; an error's bases
        (name, found, had), (new_name, _, has) = old.partition(after_name), new.partition(after_name)
        if found and "(" not in name:
            return name == new_name and set(had.split(between)) <= set(has.split(between))
    name = old.partition("(")[0]
    if name == old or not new.startswith(name + "(") or new.endswith(" async") != old.endswith(" async"):
        return False
    (had_places, had), (has_places, has) = parameters_of(old), parameters_of(new)
    return (
        has_places[: len(had_places)] == had_places
        and all(key in has and default in (None, has[key]) for key, default in had.items())
        and all(default is not None for key, default in has.items() if key not in had)
    )


def parameters_of(line):
    """The names that may be given by position, and each keyword with its default, or None if it is required."""
    text = line[line.index("(") : line.rindex(")") + 1]
    found = (
        ast.parse("def f" + re.sub(r"<[^<>]*>", lambda match: repr(match[0]), text) + ": ...").body[0].args
    )
    places = [each.arg for each in (*found.posonlyargs, *found.args)]
    defaults = [None] * (len(places) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = [
        *(f"{each.arg}/" for each in found.posonlyargs),
        *(each.arg for each in found.args + found.kwonlyargs),
    ]
    keywords = {name: default and ast.unparse(default) for name, default in zip(names, defaults, strict=True)}
    return places, keywords | {
        stars: "" for stars, rest in (("*", found.vararg), ("**", found.kwarg)) if rest
    }
