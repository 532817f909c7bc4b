"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import inspect
import json
import os
import re
import runpy
import subprocess
import sys
from contextlib import closing
from itertools import product
from pathlib import Path

import pytest
import yaml

import reconcilekit as rk
from tests.public_api import public_names
from tests.shops import await_reason
from tests.support import Other, eventually, manifest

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


def permissions(roles):
    rules = [rule for role in roles for rule in role.get("rules", ())]
    return {each for rule in rules for each in product(rule["apiGroups"], rule["resources"], rule["verbs"])}


def test_the_readmes_operator_is_tested_installed_run_and_previewed_as_shown(plane, tmp_path, monkeypatch):
    readme = PAGES[0].read_text()
    for text, name in re.findall(r"```\w+\n(# (\w+\.\w+)\n.*?)```", readme, re.DOTALL):
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "admin.kubeconfig"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    tests = runpy.run_path("test_sites.py")
    tests["test_each_key_becomes_a_variable"]()
    tests["test_it_converges"](plane)

    def in_another_terminal(prompt):
        throwaway = inspect.currentframe().f_back.f_globals["plane"]
        *install, start = re.search(r"```sh\n(export KUBECONFIG.*?)```", readme, re.DOTALL)[1].splitlines()
        subprocess.run(["sh", "-ec", "\n".join(install)], check=True)
        audit = throwaway.audit("system:serviceaccount:default:site-operator")
        with closing(Other(throwaway)) as admin, subprocess.Popen(["env", *start.split()]) as operator:
            try:
                await_reason(admin, manifest("example.com/v1", "Site", "blog"), "Progressing")
                eventually(lambda: "events" in {write.resource for write in audit.writes if write.status})
            finally:
                operator.terminate()
        assert 403 not in {request.status for request in audit.requests}

        source = tmp_path / "sites.py"
        source.write_text(source.read_text().replace(*re.search(r"change `(.*)` to `(.*)`", readme).groups()))
        line, shown = re.search(r"\$ (reconcilekit preview main.py)\n(.*?)```", readme, re.DOTALL).groups()
        printed = subprocess.run(line.split(), capture_output=True, text=True, check=False).stdout
        assert re.sub(r":\d+", "", printed) == re.sub(r":\d+", "", shown)

    runpy.run_path("cluster.py", {"input": in_another_terminal})
    documented = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/rbac.md").read_text(), re.DOTALL)[1]
    assert permissions(rk.load_manifests("operator.yaml")) == permissions([yaml.safe_load(documented)])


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
