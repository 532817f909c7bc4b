"""What an owner's readers see holds no password, and nothing from a server that is no cluster."""

import base64
import gc
import json
from urllib.parse import quote

import pytest

import reconcilekit as rk
from reconcilekit._objects import hiding
from reconcilekit.testing import Webhook
from tests.shops import await_reason, conditions, events
from tests.support import config_map, deployment, eventually, manifest, secret

OLD, NEW = "first/pass+word", "the-second-0ne"


def password_of(login):
    return base64.b64decode(login["data"]["password"]).decode()


def test_a_stored_plan_shows_neither_password_after_a_rotation_during_a_restart(start, new_owner, other):
    def children(owner, ctx):
        password = quote(password_of(ctx.require("v1", "Secret", "login")), safe="")
        return [config_map(dsn=f"app/{password}", user="postgres"), deployment("postgres", "postgres:16")]

    def stored(verb):
        name = other.get(owner).get("status", {}).get("planConfigMap")
        plan = other.get(config_map(name))["data"]["plan"] if name else ""
        return verb in plan and plan

    owner, plans = new_owner(), []
    for password, verb in ((OLD, "create"), (NEW, "update")):
        other.apply(secret("login", user="postgres", password=password))
        controller = start(children, plan="configmap")
        plans.append(eventually(lambda verb=verb: stored(verb)))
        controller.__exit__(None)
    assert "image: postgres:16" in plans[0] and "app/(hidden)" in plans[0]
    assert "first" not in str(plans) and "second" not in str(plans)
    assert "/postgres" in conditions(other.get(owner))["Ready"]["message"]


def test_a_refusal_quotes_neither_the_new_password_nor_the_old(reconciler, plane, namespace, logs):
    def desired(password):
        return [
            secret(password=password),
            config_map(header=base64.b64encode(f"a:{password}".encode()).decode()),
        ]

    def deny(review):
        return review.deny(f"{OLD} became {review.object['data']['header']}, in dump:{NEW}")

    reconciler.reconcile(desired(OLD), name="a")
    with Webhook(plane, namespace, ["configmaps"], validate=deny), pytest.raises(rk.ApplyError) as caught:
        reconciler.reconcile(desired(NEW), name="a")
    assert "(hidden) became (hidden), in dump:(hidden)" in str(caught.value)
    text = caught.value.result.to_json() + str(logs)
    assert OLD not in text and NEW not in text and desired(NEW)[1]["data"]["header"] not in text


def test_an_owner_that_is_a_secret_is_hidden_in_events_and_logs(reconciler, other, namespace, logs):
    def children(owner):
        spec = {"type": "ExternalName", "externalName": password_of(owner)}
        return [manifest("v1", "Service", "db", spec=spec)]

    owner = other.create(secret("login", password=OLD))
    with rk.Controller(reconciler, "v1", "Secret", children, namespace=namespace):
        text = str([eventually(lambda: events(other, owner)), logs])
    assert "(hidden)" in text and OLD not in text


def test_a_secret_is_worked_out_once_a_version_and_then_forgotten(start, new_owner, other, monkeypatch):
    def children(owner, ctx):
        login = ctx.require("v1", "Secret", "login")
        raise rk.Wait(f"version {login['metadata']['resourceVersion']} has {password_of(login)}")

    def counted(key, content):
        worked_out.append(content.decode())
        return values_of(key, content)

    worked_out, values_of = [], hiding._values_of
    monkeypatch.setattr(hiding, "_values_of", counted)
    owners, passwords = [new_owner(name) for name in "abc"], ["rotated-0nce", "rotated-tw1ce"]
    start(children, workers=1)
    for password in passwords:
        version = other.apply(secret("login", password=password))["metadata"]["resourceVersion"]
        said = f"version {version} has (hidden)"
        eventually(lambda said=said: all(said in str(other.get(owner)) for owner in owners))
    assert worked_out == passwords
    gc.collect()
    kept = {each.text for each in gc.get_objects() if type(each) is hiding._Value}
    assert b"rotated-tw1ce" in kept and b"rotated-0nce" not in kept


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("HTTP/1.1 403 Forbidden", "payroll"),
        ("HTTP/1.1 403 Forbidden", json.dumps({"message": "payroll", "reason": "payroll"})),
        ("HTTP/1.1 200 OK", json.dumps({"items": [{"versions": [{"payroll": 1}]}]})),
        ("payroll-2.0", ""),
    ],
)
def test_a_server_that_is_no_cluster_is_not_quoted(start, new_owner, other, listen, head, body):
    def answer(connection):
        connection.recv(2**16)
        connection.sendall(
            f"{head}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )

    kubeconfig = {
        "current-context": "tenant",
        "contexts": [{"name": "tenant", "context": {"cluster": "tenant"}}],
        "clusters": [{"name": "tenant", "cluster": {"server": f"http://{listen(answer).address}"}}],
    }

    def children(owner):
        credentials = rk.Credentials.from_kubeconfig_text(json.dumps(kubeconfig))
        with rk.Reconciler(credentials, manager="remote", timeout=0.2) as remote:
            return remote.reconcile([config_map()], name="a")

    start(children)
    owner = await_reason(other, new_owner(), "ReconcileFailed")
    assert "payroll" not in str([owner, eventually(lambda: events(other, owner))])


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_secret_that_is_gone_or_no_longer_read_stays_hidden(start, new_owner, other, is_deleted):
    def children(owner, ctx):
        is_used = owner["spec"]["colour"] == "blue"
        return [config_map(setting=password_of(ctx.require("v1", "Secret", "login")) if is_used else "off")]

    login = other.apply(secret("login", password=OLD))
    start(children, plan="configmap")
    owner = await_reason(other, new_owner())
    if is_deleted:
        other.delete(login)
        await_reason(other, owner, "Waiting")
    other.patch(owner, {"spec": {"colour": "red"}})
    stored = config_map(owner["status"]["planConfigMap"])
    plan = eventually(lambda: "update" in (text := other.get(stored)["data"]["plan"]) and text)
    assert "data.setting" in plan and OLD not in plan
