import base64
import json
import os
import pickle
from pathlib import Path

import pytest
import yaml

import reconcilekit as rk
from reconcilekit._auth import credentials as credentials_module
from tests.connections import EXEC_V1, SECRET, edited, everything_in, who

HOST = "https://127.0.0.1:1"
CONFIG = {
    "current-context": "main",
    "clusters": [{"name": "main", "cluster": {"server": HOST}}],
    "users": [{"name": "main", "user": {"token": SECRET}}],
    "contexts": [{"name": "main", "context": {"cluster": "main", "user": "main"}}],
}
EXEC = {"apiVersion": EXEC_V1, "command": "true"}


def load(user=None, cluster=None):
    return rk.Credentials.from_kubeconfig(edited(CONFIG, user, cluster), allow_exec=True, allow_files=True)


def test_equal_content_is_equal_however_it_arrived(tmp_path):
    (tmp_path / "config").write_text(yaml.safe_dump(CONFIG))
    ways = {
        load(),
        rk.Credentials.from_kubeconfig(tmp_path / "config"),
        rk.Credentials.from_kubeconfig_text(json.dumps(CONFIG)),
        rk.Credentials("127.0.0.1:1/", token=f"{SECRET}\n"),
        pickle.loads(pickle.dumps(load())),
    }
    assert len(ways) == 1


def test_whatever_changes_who_we_are_or_whom_we_trust_changes_the_key():
    clusters = [
        {},
        {"server": f"{HOST}/prefix"},
        {"certificate-authority-data": "YQ=="},
        {"certificate-authority-data": "Yg=="},
        {"tls-server-name": "localhost"},
        {"insecure-skip-tls-verify": True},
        {"proxy-url": "http://127.0.0.1:2"},
    ]
    users = [
        {},
        {"token": "a"},
        {"tokenFile": "a"},
        {"username": "a", "password": "b"},
        {"client-certificate": "a", "client-key": "b"},
        {"as": "a"},
        {"as": "a", "as-uid": "b"},
        {"as": "a", "as-groups": ["b"]},
        {"as": "a", "as-user-extra": {"b": ["c"]}},
        {"exec": EXEC},
        {"exec": {**EXEC, "args": ["a"]}},
        {"exec": {**EXEC, "env": [{"name": "a", "value": "b"}]}},
    ]
    keys = {load(user, cluster)._identity for user in users for cluster in clusters}
    assert len(keys) == len(users) * len(clusters)


def test_the_namespace_plays_no_part_in_pooling(pool):
    first, second = (rk.Credentials(HOST, namespace=name) for name in "ab")
    with pool.lease(first) as one, pool.lease(second) as two:
        assert one.rest_client.pool_manager._transport is two.rest_client.pool_manager._transport
    assert (first.namespace, second.namespace, load().namespace) == ("a", "b", "default")


def test_credentials_cannot_change_and_show_no_secret():
    credentials = load(cluster={"proxy-url": f"http://me:{SECRET}@127.0.0.1:2"})
    with pytest.raises(rk.FrozenError):
        credentials.host = "other"
    assert SECRET not in f"{credentials!r} {vars(credentials._identity)}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_kubeconfig_is_read_as_people_save_it(tmp_path, encoding, dump):
    config = {**edited(CONFIG, {"token": SECRET, "exec": None}), "preferences": None}
    (tmp_path / "config").write_text(dump(config), encoding, newline="\r\n")
    assert rk.Credentials.from_kubeconfig(tmp_path / "config") == load()


def test_the_first_file_in_a_list_wins_and_paths_are_relative_to_their_own_file(tmp_path, monkeypatch):
    first = {"users": [{"name": "main", "user": {"tokenFile": "token"}}], "clusters": None}
    last = {**edited(CONFIG, cluster={"server": "https://127.0.0.1:2"}), "current-context": "ignored"}
    for name, config in {"a": first, "b": CONFIG, "c": last}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_text(json.dumps(config))
    listed = os.pathsep.join(str(tmp_path / name / "config") for name in ("absent", "a", "b", "c"))
    monkeypatch.setenv("KUBECONFIG", listed)
    expected = rk.Credentials(HOST, token=tmp_path / "a" / "token")
    assert rk.Credentials.default() == rk.Credentials.from_kubeconfig(listed) == expected


def test_the_default_is_the_home_file_and_then_the_service_account(
    plane, pool, token_of, tmp_path, monkeypatch
):
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(credentials_module, "_SERVICE_ACCOUNT", tmp_path)
    with pytest.raises(rk.CredentialsError, match=r"no kubeconfig.*KUBECONFIG.*KUBERNETES_SERVICE_HOST"):
        rk.Credentials.default()

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    (tmp_path / "token").write_text(token_of("pod"))
    (tmp_path / "ca.crt").write_bytes(plane.ca_certificate)
    (tmp_path / "namespace").write_text("shop\n")
    assert (who(pool, rk.Credentials.default()), rk.Credentials.default().namespace) == ("pod", "shop")
    with pytest.raises(rk.CredentialsError, match='no context "staging"'):
        rk.Credentials.default("staging")

    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube" / "config").write_text(json.dumps(CONFIG))
    assert rk.Credentials.default() == load()


@pytest.mark.parametrize(
    ("user", "cluster", "permission"),
    [
        ({"exec": EXEC}, {}, "allow_exec"),
        ({"tokenFile": "token"}, {}, "allow_files"),
        ({"client-certificate": "a", "client-key-data": "YQ=="}, {}, "allow_files"),
        ({"client-certificate-data": "YQ==", "client-key": "a"}, {}, "allow_files"),
        ({}, {"certificate-authority": "a"}, "allow_files"),
    ],
)
def test_a_tenant_may_neither_run_programs_nor_name_files(user, cluster, permission):
    config = edited(CONFIG, user, cluster)
    readers = {
        rk.Credentials.from_kubeconfig: config,
        rk.Credentials.from_kubeconfig_text: json.dumps(config),
    }
    for read, source in readers.items():
        with pytest.raises(rk.CredentialsError, match=permission):
            read(source)
        assert read(source, **{permission: True}).host == HOST


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"token": f"{SECRET}\r\nX: y"}, {}, "white space"),
        ({"token": [SECRET]}, {}, "must be text"),
        ({"token": SECRET, "username": "a"}, {}, "exclude each other"),
        ({"client-key-data": f"{SECRET}!"}, {}, "not base64"),
        ({"client-key-data": "YQ=="}, {}, "together"),
        ({"as-groups": ["a"]}, {}, "needs a user"),
        ({"as": "a\r\nImpersonate-Group: b"}, {}, "printable"),
        ({"as": "admin "}, {}, "either end"),
        ({"as": "a", "as-groups": ["b"] * 1001}, {}, "at most 1000"),
        ({"auth-provider": {"name": "gcp"}}, {}, "not supported"),
        ({"exec": {**EXEC, "interactiveMode": "Always"}}, {}, "no terminal"),
        ({"exec": {**EXEC, "apiVersion": "v1alpha1"}}, {}, "apiVersion"),
        ({}, {"server": None}, "no server"),
        ({}, {"server": f"https://me:{SECRET}@127.0.0.1"}, "password"),
        ({}, {"proxy-url": f"http://me:{SECRET}@127.0.0.1:port"}, "proxy is not a URL"),
        ({}, {"insecure-skip-tls-verify": "false"}, "true or false"),
        ({}, {"insecure-skip-tls-verify": True, "certificate-authority": "a"}, "exclude each other"),
    ],
)
def test_a_bad_kubeconfig_is_refused_by_its_cause_and_without_its_secrets(user, cluster, cause):
    with pytest.raises(rk.CredentialsError, match=cause) as caught:
        load(user, cluster)
    assert SECRET not in everything_in(caught.value)


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BAD_TEXTS = {
    "not valid YAML": f"users:\n- user: {{token: {SECRET}\n",
    "aliases expand": ALIAS_BOMB,
    "nested deeper": "a: " + "[" * 500 + "]" * 500,
    "larger than 4 MiB": " " * (4 * 2**20 + 1),
    "must be a mapping": base64.b64encode(SECRET.encode()),
    "no current-context": "",
}


@pytest.mark.parametrize("cause", BAD_TEXTS)
def test_bad_text_is_refused_without_being_quoted(cause):
    with pytest.raises(rk.CredentialsError, match=cause) as caught:
        rk.Credentials.from_kubeconfig_text(BAD_TEXTS[cause])
    assert SECRET not in everything_in(caught.value)


def test_content_given_in_place_of_a_path_is_not_quoted():
    with pytest.raises(rk.CredentialsError, match="from_kubeconfig_text") as caught:
        rk.Credentials.from_kubeconfig(json.dumps(CONFIG))
    assert SECRET not in everything_in(caught.value)


def test_a_missing_file_or_context_is_named():
    with pytest.raises(rk.CredentialsError, match=r"absent.*No such file"):
        rk.Credentials.from_kubeconfig(Path("absent"))
    with pytest.raises(rk.CredentialsError, match=r'no context "mian".*"main"'):
        rk.Credentials.from_kubeconfig(CONFIG, "mian")


def test_no_credentials_travel_over_plain_http():
    plain = "http://127.0.0.1:1"
    assert load(cluster={"server": plain}) == rk.Credentials(plain)
    with pytest.raises(rk.CredentialsError, match="not HTTPS"):
        rk.Credentials(plain, token=SECRET)


def test_an_empty_context_does_not_stand_for_the_current_one(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    for load in (rk.Credentials.default, lambda context: rk.Credentials.from_kubeconfig(CONFIG, context)):
        with pytest.raises(rk.CredentialsError, match="name is empty"):
            load("")
