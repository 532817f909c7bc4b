"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import reconcilekit as rk
from tests.public_api import public_names
from tests.support import eventually, manifest, unique

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]* -->\n)?```python\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_code_of_a_page_runs_in_order(
    page, plane, kubeconfig, credentials, namespace, tmp_path, monkeypatch
):
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.chdir(ROOT)
    names = {"rk": rk, "plane": plane, "credentials": credentials, "namespace": namespace}
    names |= {"kubeconfig_path": tmp_path / "kubeconfig", "__name__": "manual"}
    text = page.read_text()
    for block in BLOCK.finditer(text):
        code = compile("\n" * text.count("\n", 0, block.start(2)) + block[2], str(page), "exec")
        if not block[1]:
            exec(code, names)


def confine(plane, other, path):
    """Write a kubeconfig whose user has the role on the page about permissions, and nothing more."""
    user, rbac = unique("operator"), "rbac.authorization.k8s.io"
    rules = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/rbac.md").read_text(), re.DOTALL)[1])
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": user}
    other.create(manifest(f"{rbac}/v1", "ClusterRole", user, **rules))
    other.create(
        manifest(
            f"{rbac}/v1", "ClusterRoleBinding", user, roleRef=role, subjects=[{"kind": "User", "name": user}]
        )
    )
    path.write_text(json.dumps(plane.kubeconfig_for(user, groups=())))
    return plane.audit(user)


def test_the_readmes_operator_is_checked_run_and_previewed_as_shown(
    plane, kubeconfig, other, namespace, tmp_path, monkeypatch
):
    readme = PAGES[0].read_text()
    for text, name in re.findall(r"```\w+\n(# (\w+\.\w+)\n.*?)```", readme, re.DOTALL):
        (tmp_path / name).write_text(text)
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    def command(line):
        arguments = [sys.executable, "-m", "reconcilekit", *line.split()]
        return subprocess.run(arguments, capture_output=True, text=True, check=False)

    runpy.run_path("test_sites.py")["test_it_converges"](plane)

    # The check has left the CRD on this control plane.
    assert command("apply -f sites.yaml --name samples --adopt").returncode == 0
    audit = confine(plane, other, tmp_path / "confined")
    environment = os.environ | {"KUBECONFIG": str(tmp_path / "confined")}
    with subprocess.Popen([sys.executable, "main.py"], env=environment) as operator:
        try:
            eventually(lambda: other.get(manifest("apps/v1", "Deployment", "blog")))
            eventually(lambda: "events" in {request.resource for request in audit.requests if request.status})
        finally:
            operator.terminate()
    assert 403 not in {request.status for request in audit.requests}

    source = tmp_path / "sites.py"
    source.write_text(source.read_text().replace(*re.search(r"change `(.*)` to `(.*)`", readme).groups()))
    printed = command("preview main.py").stdout.replace(namespace, "default")
    shown = re.search(r"\$ reconcilekit preview main.py\n(.*?)```", readme, re.DOTALL)[1]
    assert re.sub(r":\d+", "", printed) == re.sub(r":\d+", "", shown)


def test_the_shop_is_shown_as_it_is_tested():
    source = (ROOT / "examples/shop/shop.py").read_text()
    assert source[source.index("from manifests") :] in (ROOT / "docs/kopf-and-asyncio.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_reference_has_every_public_name_and_the_readme_every_page():
    reference, readme = (ROOT / "docs/reference.md").read_text(), PAGES[0].read_text()
    assert [
        name for name, _ in public_names() if not re.search(rf"`{name.rpartition('.')[2]}\b", reference)
    ] == []
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
