"""`reconcilekit manifests`: what it prints with no cluster is enough to run the operator, and no more."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
import yaml

import reconcilekit as rk
from reconcilekit._models.definition import plural_of
from tests.shops import await_reason, events, installed
from tests.support import crd, eventually, manifest, secret, unique

RBAC = "rbac.authorization.k8s.io/v1"
MANAGE = ["get", "list", "watch", "create", "patch", "delete"]
BLOG = manifest("example.com/v1", "Site", "blog", spec={"image": "web:1"})
HEAD = """
from typing import Literal
import pydantic
import reconcilekit as rk

class Spec(pydantic.BaseModel):
    image: str
    answer: Literal["y", "1e3", "é\\x85"] = "y"
    zones: frozenset[str] = frozenset("abcdef")

def make(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}

def role(name, **rule):
    return make("rbac.authorization.k8s.io/v1", "Role", name, rules=[{"apiGroups": [""], **rule}])

def binding(kind, name):
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name}
    return make("rbac.authorization.k8s.io/v1", "RoleBinding", name, roleRef=reference)

def control(function, api_version="example.com/v1", kind="Site", **options):
    return rk.Controller(reconciler, api_version, kind, function, **options)

reconciler = rk.Reconciler(manager="Site Operator")
print("this is no YAML")
"""


@pytest.fixture
def manifests(tmp_path):
    def run(source, samples=(BLOG,), *flags, seed="0"):
        (tmp_path / "main.py").write_text(HEAD + source)
        (tmp_path / "samples.yaml").write_text(yaml.safe_dump_all(samples))
        command = [
            sys.executable,
            "-m",
            "reconcilekit",
            "manifests",
            tmp_path / "main.py",
            "--image",
            "site:1",
        ]
        environment = os.environ | {"KUBECONFIG": str(tmp_path / "none"), "PYTHONHASHSEED": seed}
        environment.pop("KUBERNETES_SERVICE_HOST", None)
        done = subprocess.run(
            [*command, "-f", tmp_path / "samples.yaml", *flags],
            capture_output=True,
            text=True,
            env=environment,
        )
        (tmp_path / "printed.yaml").write_text(done.stdout)
        done.objects = rk.load_manifests(tmp_path / "printed.yaml")
        return done

    return run


def granted(done):
    """The verbs for each namespace and resource."""
    assert done.returncode == 0, done.stderr
    return {
        (obj["metadata"].get("namespace", ""), " ".join([resource, *rule.get("resourceNames", ())])): rule[
            "verbs"
        ]
        for obj in done.objects
        for rule in obj.get("rules", ())
        for resource in rule["resources"]
    }


@contextlib.contextmanager
def running(plane, namespace, folder):
    """The operator, as its ServiceAccount."""
    config = plane.kubeconfig_for(f"system:serviceaccount:{namespace}:site-operator", groups=())
    config["contexts"][0]["context"]["namespace"] = namespace
    (folder / "confined").write_text(json.dumps(config))
    environment = os.environ | {"KUBECONFIG": str(folder / "confined")}
    with subprocess.Popen([sys.executable, folder / "main.py"], env=environment) as operator:
        try:
            yield
        finally:
            operator.terminate()


WHOLE = """
def site(owner, ctx):
    name = owner["metadata"]["name"]
    yield rk.generated_secret(name)
    ctx.require("v1", "Secret", name)["data"]["password"]
    ctx.list("v1", "Namespace")
    yield role(name, resources=["endpoints"], verbs=["update"], resourceNames=[name])
    yield binding("Role", name)
    yield binding("ClusterRole", READER)

def last(owner, ctx):
    if ctx.get("v1", "Secret", owner["metadata"]["name"]):
        yield make("v1", "ServiceAccount", "farewell")

controller = control(site, GROUP + "/v1", spec=Spec, finalize=last)
if __name__ == "__main__":
    rk.run(controller, lease="site")
"""


def test_what_it_prints_installs_an_operator_that_lives_a_whole_life(
    manifests, plane, other, namespace, tmp_path
):
    group, name = f"{unique('installed')}.example.com", unique("reader")
    reader = manifest(
        RBAC, "ClusterRole", name, rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    )
    arguments = f"GROUP, READER = {group!r}, {name!r}{WHOLE}", [BLOG | {"apiVersion": f"{group}/v1"}, reader]
    done = manifests(*arguments, "-n", namespace, "--port", "8081")
    assert granted(done) == {
        **{
            ("", each): MANAGE
            for each in ("configmaps", "secrets", "serviceaccounts", "roles", "rolebindings")
        },
        ("", "sites"): ["get", "list", "watch", "patch"],
        ("", "sites/status"): ["patch"],
        ("", "sites/finalizers"): ["update"],
        ("", "events"): ["get", "create", "patch"],
        ("", "namespaces"): ["list", "watch"],
        ("", "endpoints"): ["update"],
        ("", "pods"): ["get"],
        (namespace, "leases"): ["get", "create", "update"],
    }
    (version,) = done.objects[0]["spec"]["versions"]
    answer = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["answer"]
    assert answer["enum"] == ["y", "1e3", "é\x85"]
    assert "branches that no sample takes, effects, or kinds that an earlier release made" in done.stderr
    assert manifests(*arguments, "-n", namespace, "--port", "8081", seed="1").stdout == done.stdout

    audit = plane.audit(f"system:serviceaccount:{namespace}:site-operator")
    with installed(other, [reader, *done.objects]):
        # Another name than the sample's, which the role of its child holds.
        owner = other.apply(manifest(f"{group}/v1", "Site", "wiki", spec={"image": "web:1", "answer": "1e3"}))
        assert owner["spec"]["zones"] == list("abcdef")
        with running(plane, namespace, tmp_path):
            await_reason(other, owner)
            other.delete(owner)
            eventually(lambda: not other.get(owner))
    assert [request for request in audit.requests if request.status == 403] == []
    assert "serviceaccounts" in {request.resource for request in audit.writes}

    template = done.objects[-1]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert (container["command"], container["ports"][0]["containerPort"]) == (["python", "main.py"], 8081)
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    other.patch(manifest("v1", "Namespace", namespace), restricted)
    pod, lax = (
        manifest("v1", "Pod", "operator", spec=template["spec"]),
        template["spec"] | {"securityContext": {}},
    )
    path = other.path(pod, named=False)
    eventually(lambda: other.send("POST", path, pod | {"spec": lax}, dryRun="All")[0] == 403)
    assert other.send("POST", path, pod, dryRun="All")[0] == 201


@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
def test_roles_for_single_namespaces_are_enough(manifests, plane, other, namespace, tmp_path, scope):
    api_version, team = f"{unique('narrow')}.example.com/v1", other.new_namespace()
    source = f"""
crd = rk.crd({api_version!r}, "Site", Spec, scope={scope!r})
site = lambda owner, ctx: [make("v1", "ServiceAccount", ctx.spec.image.replace(":", "-"))]
rk.run(control(site, {api_version!r}, spec=Spec, namespace={team if scope == "Namespaced" else None!r}))
"""
    done = manifests(source, [BLOG | {"apiVersion": api_version}], "-n", namespace)
    assert ("", "configmaps") not in granted(done)
    other.namespace = team if scope == "Namespaced" else namespace
    with installed(other, done.objects):
        owner = other.apply(BLOG | {"apiVersion": api_version})
        with running(plane, namespace, tmp_path):
            await_reason(other, owner)
            await_reason(other, other.patch(owner, {"spec": {"image": "web:2"}}))
            assert [
                each["metadata"]["name"]
                for each in other.list("v1", "ServiceAccount")
                if "web" in each["metadata"]["name"]
            ] == ["web-2"]
            other.namespace = team if scope == "Namespaced" else "default"
            eventually(lambda: events(other, owner))


def test_a_controller_of_one_namespace_gets_rules_there_and_samples_supply_names_and_rules(manifests):
    source = """
control(lambda owner: [make("zoo.example/v1", "Mouse", "a"), make("zoo.example/v1", "Fox", "b")],
        namespace="team", status=False, events=False, spec=Spec)
"""
    mice, sites = crd("Mouse", "zoo.example"), crd("Site", "example.com")
    mice["spec"]["names"]["plural"], sites["spec"]["names"]["plural"] = "mice", "websites"
    more = manifest(
        RBAC, "Role", "more", rules=[{"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"]}]
    )
    done = manifests(source, [BLOG, mice, sites, more], "-n", "system")
    assert granted(done) == {
        **{("team", each): MANAGE for each in ("configmaps", "mice", "foxes")},
        ("team", "websites"): ["get", "list", "watch"],
        ("team", "websites/finalizers"): ["update"],
        ("system", "leases"): ["get", "create", "update"],
        ("system", "pods/exec"): ["create"],
        ("", "customresourcedefinitions mice.zoo.example"): ["get"],
        ("", "customresourcedefinitions foxes.zoo.example"): ["get"],
    }
    assert done.objects[0]["metadata"]["name"] == "websites.example.com"
    assert "Fox is taken to be foxes.zoo.example" in done.stderr


def test_a_crd_at_the_top_level_is_printed_and_a_built_in_owner_gets_none(manifests):
    source = """
crd = rk.crd("example.com/v1", "Site", Spec, scope="Cluster")
crd["spec"]["names"]["shortNames"] = ["st"]
control(lambda owner: [make("v1", "ServiceAccount", "b")], "v1", "Secret")
control(lambda owner: [make("v1", "Secret", "a")], spec=Spec)
"""
    done = manifests(source)
    assert granted(done)["", "serviceaccounts"] == MANAGE  # for the other Controller's child
    (definition,) = (obj for obj in done.objects if obj["kind"] == "CustomResourceDefinition")
    assert (definition["spec"]["scope"], definition["spec"]["names"]["shortNames"]) == ("Cluster", ["st"])


def test_a_request_of_the_functions_own_is_not_sent(manifests, kubeconfig, audit):
    source = f"""
def site(owner):
    yield make("v1", "Service", "a")
    rk.Reconciler(rk.Credentials.from_kubeconfig({kubeconfig!r}), manager="m").plan([owner], name="a")

control(site)
"""
    done = manifests(source)
    assert granted(done)["", "services"] == MANAGE
    assert "For Site default/blog, the operator sends a request of its own" in done.stderr
    assert audit.requests == []


@pytest.mark.parametrize(
    ("source", "samples", "message"),
    [
        (
            'control(lambda owner, ctx: [ctx.require("v1", "Secret", "login")])',
            [BLOG],
            "Site default/blog, still waits: Secret login does not exist. Add what it waits for",
        ),
        (
            'control(lambda owner, ctx: int(ctx.get("v1", "Secret", "demo")["data"]["password"]))',
            [BLOG, secret(password="correct-horse")],
            "fails: ValueError: invalid literal for int() with base 10: '(hidden)'",
        ),
        ("control(lambda owner: [])", [secret()], "the samples hold no Site of example.com/v1. Add one"),
        ("control(lambda owner: [], spec=Spec)", [BLOG | {"spec": {}}], "fails: spec.image: Field required"),
        (
            'control(lambda owner: [binding("ClusterRole", "view")])',
            [BLOG],
            "binds ClusterRole view, whose rules",
        ),
        (
            'control(lambda owner: [role("all", resources=["pods"], verbs=["*"])])',
            [BLOG],
            "to make Role default/all, the operator must hold the verb * on pods",
        ),
    ],
)
def test_a_fault_gets_one_error_and_no_output(manifests, source, samples, message):
    done = manifests(source, samples)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_plural_of_every_built_in_kind_is_the_servers(other):
    groups = [each["preferredVersion"]["groupVersion"] for each in other.send("GET", "/apis")[1]["groups"]]
    built_in = [f"/apis/{each}" for each in groups if "." not in each or ".k8s.io/" in each]
    resources = [each for path in ("/api/v1", *built_in) for each in other.send("GET", path)[1]["resources"]]
    served = {each["kind"]: each["name"] for each in resources if "/" not in each["name"]}
    assert len(served) > 40
    assert {kind: plural_of(kind) for kind in served} == served
