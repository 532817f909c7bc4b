"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import json
import re
from pathlib import Path

import pytest

import reconcilekit as rk
from tests.public_api import public_names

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
