import base64
import json
import os
import tempfile
from datetime import UTC, datetime

import psutil
import pytest
from cryptography.hazmat.primitives import serialization

import reconcilekit as rk
from tests.connections import EXEC_V1, SECRET, edited, everything_in, review, together, user_info, who
from tests.support import eventually


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def test_a_token_file_is_read_again_and_keeps_its_client(plane, pool, token_of, tmp_path, clock):
    path = tmp_path / "token"
    credentials = rk.Credentials(plane.url, ca=plane.ca_certificate, token=path)
    for name in ("first", "second"):
        path.write_text(token_of(name) + "\n")
        clock.now += 2
        assert who(pool, credentials) == name
    path.unlink()
    clock.now += 2
    assert who(pool, credentials) == "second"
    assert pool.stats().builds == 1


def test_a_rotated_certificate_is_used_once_both_its_halves_are_there(plane, pool, tmp_path, clock):
    certificate, key = tmp_path / "crt", tmp_path / "key"
    credentials = rk.Credentials(plane.url, ca=plane.ca_certificate, certificate=certificate, key=key)
    old, new = plane.issue_certificate("old"), plane.issue_certificate("new")
    for halves, expected in [(old, "old"), ((new.certificate, old.key), "old"), (new, "new")]:
        certificate.write_bytes(halves[0])
        key.write_bytes(halves[1])
        clock.now += 2
        assert who(pool, credentials) == expected


def test_a_401_refreshes_once_for_all_threads(plane, pool, token_of):
    tokens = ["revoked", token_of("fresh"), "unused"]
    credentials = rk.Credentials(plane.url, ca=plane.ca_certificate, token=lambda: tokens.pop(0))
    assert together(8, lambda: who(pool, credentials)) == ["fresh"] * 8
    assert tokens == ["unused"]


def test_a_second_401_is_returned(plane, pool):
    tokens = ["bad", "worse", "unused"]
    credentials = rk.Credentials(plane.url, ca=plane.ca_certificate, token=lambda: tokens.pop(0))
    assert (review(pool, credentials).status, tokens) == (401, ["unused"])


def test_a_callback_is_asked_again_at_its_expiry(plane, pool, token_of, clock):
    answers = iter([(token_of("first"), clock.now + 600), token_of("second")])
    credentials = rk.Credentials(plane.url, ca=plane.ca_certificate, token=answers.__next__)
    for seconds, expected in [(0, "first"), (580, "first"), (20, "second")]:
        clock.now += seconds
        assert who(pool, credentials) == expected
    clock.now += 61
    with pytest.raises(rk.CredentialsError, match="callback raised StopIteration"):
        who(pool, credentials)


def test_a_plugin_runs_once_for_all_threads_until_its_real_expiry(pool, plugin, token_of, clock):
    plugin.answers(token=token_of("first"), expirationTimestamp=timestamp(clock.now + 120))
    credentials = plugin.credentials()
    assert together(8, lambda: who(pool, credentials)) == ["first"] * 8
    plugin.answers("sleep 0.2", token=token_of("second"))
    clock.now += 100
    assert (who(pool, credentials), plugin.runs) == ("first", 1)
    clock.now += 20
    assert together(8, lambda: who(pool, credentials)) == ["second"] * 8
    assert (plugin.runs, pool.stats().builds) == (2, 1)


def test_a_plugins_certificate_is_renewed(plane, pool, plugin, clock):
    for name in ("first", "second"):
        certificate, key = (part.decode() for part in plane.issue_certificate(name))
        expiry = timestamp(clock.now + 60)
        plugin.answers(clientCertificateData=certificate, clientKeyData=key, expirationTimestamp=expiry)
        assert who(pool, plugin.credentials()) == name
        clock.now += 60


def test_a_plugin_gets_its_arguments_variables_and_cluster(plane, pool, plugin, token_of):
    plugin.answers('echo "$1 $COLOUR" > given; echo "$KUBERNETES_EXEC_INFO" > info', token=token_of("me"))
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "shop"}}]
    credentials = plugin.credentials(
        cluster={"extensions": extensions},
        args=["a; b"],
        env=[{"name": "COLOUR", "value": "blue"}],
        provideClusterInfo=True,
    )
    assert who(pool, credentials) == "me"
    assert (plugin.folder / "given").read_text() == "a; b blue\n"
    ca = base64.b64encode(plane.ca_certificate).decode()
    assert json.loads((plugin.folder / "info").read_text())["spec"] == {
        "interactive": False,
        "cluster": {"server": plane.url, "certificate-authority-data": ca, "config": {"audience": "shop"}},
    }


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('echo "session of $KEY expired" >&2; exit 3', "status 3.*session of .hidden. expired"),
        ('echo "{$KEY"', "did not print an ExecCredential"),
        ("""echo '{"kind": "ExecCredential", "apiVersion": "v0"}'""", "did not answer in"),
        ("cat reply", "neither a token nor a certificate"),
        ("head -c 2000000 /dev/zero", "more than 1 MiB"),
    ],
)
def test_a_plugin_that_fails_is_an_error_and_sends_nothing(
    plane, pool, plugin, token_of, clock, script, cause
):
    plugin.answers(token=token_of("me"), expirationTimestamp=timestamp(clock.now + 60))
    credentials = plugin.credentials(env=[{"name": "KEY", "value": SECRET}])
    assert who(pool, credentials) == "me"
    plugin.answers()
    plugin.runs_script(script)
    clock.now += 60
    audit = plane.audit()
    with pytest.raises(rk.CredentialsError, match=cause) as caught:
        who(pool, credentials)
    assert SECRET not in everything_in(caught.value)
    assert not [request for request in audit.requests if request.resource == "selfsubjectreviews"]


def test_a_missing_plugin_gives_its_hint_and_is_not_cached(pool, plugin, token_of):
    credentials = plugin.credentials(installHint="Install it\nfirst.")
    with pytest.raises(rk.CredentialsError, match=r"not found\. Install it first"):
        who(pool, credentials)
    plugin.answers(token=token_of("me"))
    assert who(pool, credentials) == "me"


def test_a_plugin_that_hangs_is_ended_with_its_children(pool, plugin):
    plugin.runs_script("sleep 600 & echo $! > child; wait")
    with pytest.raises(rk.CredentialsError, match="did not finish in 1 s"):
        who(pool, plugin.credentials(timeout=1))
    child = int((plugin.folder / "child").read_text())

    def has_ended():
        try:
            return psutil.Process(child).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert eventually(has_ended)


def test_impersonation_is_honoured(pool, kubeconfig, credentials, user):
    extra = {"example.com/scope": ["a", "b"]}
    acting = {"as": "zoë", "as-uid": "7", "as-groups": ["red, blue", "green"], "as-user-extra": extra}
    kubeconfig["users"][0]["user"].update(acting)
    from_file = rk.Credentials.from_kubeconfig(kubeconfig)
    assert from_file == credentials.impersonate("zoë", uid="7", groups=acting["as-groups"], extra=extra)
    groups = ["red, blue", "green", "system:authenticated"]
    assert user_info(pool, from_file) == {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}
    assert who(pool, credentials) == user


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs memfd")
def test_a_private_key_needs_no_disk(pool, credentials, user, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert who(pool, credentials) == user


def test_without_memfd_a_private_key_does_not_stay_on_disk(pool, credentials, user, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert (who(pool, credentials), list(tmp_path.iterdir())) == (user, [])


def test_an_encrypted_key_is_refused_without_a_prompt(plane, pool):
    pair = plane.issue_certificate("me")
    key = serialization.load_pem_private_key(pair.key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"word"),
    )
    with pytest.raises(rk.CredentialsError, match="encrypted"):
        who(pool, rk.Credentials(plane.url, ca=plane.ca_certificate, certificate=pair.certificate, key=key))


def test_a_token_serves_until_its_token_file_holds_one(pool, kubeconfig, token_of, tmp_path, clock):
    path = tmp_path / "token"
    config = edited(kubeconfig, {"token": token_of("spare"), "tokenFile": str(path)})
    credentials = rk.Credentials.from_kubeconfig(config, allow_files=True)
    assert who(pool, credentials) == "spare"
    for content, expected in [("\n", "spare"), (token_of("filed"), "filed"), ("", "filed")]:
        path.write_text(content)
        clock.now += 2
        assert who(pool, credentials) == expected


def test_a_plugin_may_print_yaml(pool, plugin, token_of):
    status = f"status:\n  token: {token_of('yaml')}\n  expirationTimestamp: 2099-01-01T00:00:00Z"
    plugin.runs_script(f"echo 'apiVersion: {EXEC_V1}\nkind: ExecCredential\n{status}'")
    assert who(pool, plugin.credentials()) == "yaml"
