import json
import subprocess

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

import reconcilekit as rk
from reconcilekit._objects.documents import read_documents
from reconcilekit.testing._programs import DEFAULT_VERSION, find_binary
from tests.strategies import json_values
from tests.support import config_map

CLEAN = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: demo\ndata:\n  text: |\n    é😀\n    two\n"
OBJECT = config_map(text="é😀\ntwo\n")
SCALARS = (
    "y n Yes OFF ~ null 0 -0 +1 010 0o17 08 0x1F 0b11 1_000 1e3 1.0 1.50 .5 -.5e-3 1. 12:30 1:2:3 2024-01-01 "
    "2024-01-01T00:00:00Z = 1.2.3 0x 1e 9223372036854775807 !!str_1 '010' _1 1__0 +.5 0O7 . - 1E2 tRUE"
)


def load(tmp_path, content, name="manifest.yaml"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return rk.load_manifests(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        f"# a comment\n---\n---\n{CLEAN}...\n---\n# nothing\n---\nnull\n---\n{{}}\n",
        f"---\n\ufeff{CLEAN}",
        json.dumps(OBJECT),
        json.dumps(OBJECT, indent="\t").encode("utf-16"),
        json.dumps([OBJECT]),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [{"kind": "List", "items": [OBJECT]}]}),
        json.dumps(
            {
                "apiVersion": "v1",
                "kind": "ConfigMapList",
                "items": [{k: OBJECT[k] for k in ("metadata", "data")}],
            }
        ),
        json.dumps({"kind": "List", "items": None}) + "\n" + json.dumps(OBJECT),
        yaml.safe_dump(OBJECT, default_flow_style=True),
        f"# a comment\n{json.dumps(OBJECT, ensure_ascii=False)}\n---\n",
        f"{json.dumps(OBJECT)}\n---\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    assert load(tmp_path, content) == [OBJECT]


def test_scalars_anchors_and_repeated_keys_mean_what_they_do_to_kubectl(tmp_path, plane):
    scalars = "".join(
        f"  s{i}: {text.replace('str_', 'str ')}\n"
        for i, text in enumerate(SCALARS.replace(" - ", " ").split())
    )
    merges = "  a: &a {k: 1, m: 1}\n  b: &b {k: 2}\n  c: {m: 3, <<: [*b, *a], z: 1, z: 2}\n  on: 1\n  80: 1\n"
    [ours] = load(
        tmp_path, f"apiVersion: example.com/v1\nkind: Any\nmetadata: {{name: a}}\nspec:\n{scalars}{merges}"
    )
    kubectl = [
        find_binary("kubectl", DEFAULT_VERSION),
        "--kubeconfig",
        plane.kubeconfig,
        "--cache-dir",
        tmp_path,
    ]
    command = [*kubectl, "label", "--local", "-f", tmp_path / "manifest.yaml", "-o", "json", "a=b"]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert json.dumps(ours["spec"], sort_keys=True, indent=0) == json.dumps(
        theirs["spec"], sort_keys=True, indent=0
    )


def test_a_folder_gives_its_manifests_and_its_subfolders_on_request(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.yaml", "b.YML", "sub/c.json"):
        (tmp_path / name).write_text(json.dumps(config_map(name[-6:])))
    (tmp_path / "README.md").write_text("not: [a manifest")
    (tmp_path / "._a.yaml").write_bytes(b"\0\5\x16\7")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert (len(rk.load_manifests(tmp_path)), len(rk.load_manifests(tmp_path, recursive=True))) == (2, 3)


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(30)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "kind: Secret\nstringData:\n  a: hunter2\n b: hunter2\n",
            r"manifest.yaml:4:2: not valid YAML.*indentation",
        ),
        ("a:\n\tb: hunter2\n", r"manifest.yaml:2:1: not valid YAML.*not tabs"),
        ('a: "hunter2\n', "that starts on line 1"),
        ("a: *hunter2\n", "Quote text that starts with"),
        ('{"a": "hunter2",\n "b" 1 2]', r"manifest.yaml:2:6: not valid JSON"),
        ('// hunter2\n{\n "a": 1,\n "b": 2}', "manifest.yaml:1:1: .*JSON has no comments"),
        ("a: &x [*x]", "a cycle"),
        ("name: {{ .Values.name }}", "template that was not rendered"),
        ("a: {<<: 1}", "merges only a map"),
        ("just text", r"manifest.yaml:1: expected a Kubernetes object"),
        (b"a: b\nc: caf\xe9\n", r"manifest.yaml:2: not valid UTF-8"),
        ("a: \x00", "not valid YAML"),
        (CLEAN + "  n: .nan\n".replace("n:", "k:"), r"ConfigMap demo: data.k: NaN"),
        (BOMB, "aliases expand past the limit"),
        ("a: " + "[" * 100_000, "nested deeper than the limit of 128"),
        ("[" * 100_000, "nested deeper than the limit of 128"),
        ('{"a":' * 200 + "1" + "}" * 200, "nested deeper than the limit of 128"),
        (b" " * (64 * 2**20 + 1), "larger than the limit of 64 MiB"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_text_gets_an_error_that_names_the_place_and_quotes_nothing(tmp_path, content, message):
    with pytest.raises(rk.InputError, match=message) as caught:
        load(tmp_path, content)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


@given(st.dictionaries(st.text(), json_values, min_size=1))
def test_what_was_written_as_yaml_or_json_is_read_back(value):
    for text in (json.dumps(value), "#\n" + yaml.safe_dump(value, default_style='"')):
        assert read_documents(text.encode(), "text") == [value]


@given(st.binary(max_size=60) | st.text("ab:-?&*!<|>'\"{}[],#%@ \n\t1.e\\ux", max_size=40).map(str.encode))
@example(b"<<")
@example(b"? [a]\n: b")
@example(b"a: !!binary /w==")
@example(b"&a <<: {}\nb: *a")
@example(b'a: "\\ud800"')
@example(b"[1" + b"0" * 5000 + b"]")
def test_no_bytes_crash_the_reader(content):
    try:
        documents = read_documents(content, "fuzz")
    except rk.InputError as error:
        assert str(error).startswith("fuzz")
    else:
        assert json.dumps(documents).startswith("[")
