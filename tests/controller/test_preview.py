import asyncio
import contextlib
import json
import threading

import pytest

import reconcilekit as rk
from reconcilekit import aio
from tests.lives import annotate, record
from tests.shops import await_reason, install_kind, installed
from tests.support import config_map, deployment, manifest, secret, unique


def shop(image="example.invalid/app:1", extra=True):
    def children(owner):
        name = owner["metadata"]["name"]
        yield deployment(name, image)
        yield from [config_map(f"{name}-extra")] * extra

    return children


@pytest.fixture
def fleet(start, new_owner, other):
    """Owners that the first version of an operator has settled."""

    def settle(*names, children=shop()):  # noqa: B008
        controller, owners = start(children), [new_owner(name) for name in names]
        for owner in owners:
            await_reason(other, owner, "Progressing")
        controller.__exit__(None)
        return owners

    return settle


@pytest.fixture
def preview(new_reconciler, other, namespace, audit):
    def run(children, using=None, **options):
        audit.reset()
        reconciler = using or new_reconciler()
        found = rk.Controller(
            reconciler, *install_kind(other), children, namespace=namespace, **options
        ).preview()
        assert [request for request in audit.requests if request.is_write] == []
        return found

    return run


def names(refs):
    return [ref.name for ref in refs]


def test_an_unchanged_fleet_costs_no_request_for_each_owner(fleet, preview, audit, plane):
    fleet(*"abcdef")
    found = preview(shop())
    assert not found and str(found) == f"0 of 6 owners would change, on {plane.url}."
    assert [request.uri for request in audit.requests if request.name] == []


def test_it_names_what_rolls_and_goes_and_shows_one_change_once(fleet, preview):
    fleet("a", "b", "c")
    found = preview(shop("example.invalid/app:2", extra=False), finalize=lambda owner: 1 / 0)
    assert found and not found.errors
    assert names(found.plans) == names(found.rolls) == ["a", "b", "c"]
    assert names(found.deletes) == ["a-extra", "b-extra", "c-extra"]
    lines = str(found).splitlines()
    assert lines[0].startswith("3 of 3 owners would change")
    assert lines[1].startswith("3 workloads would restart") and lines[2].startswith(
        "3 objects would be deleted"
    )
    assert str(found).count("app:2") == 1 and "the same in 3 objects of 3 owners" in str(found)
    document = json.loads(found.to_json())
    assert [rk.ActionPlan.from_json(json.dumps(each["plan"])) for each in document["owners"]] == list(
        found.plans.values()
    )


def test_the_controllers_own_options_apply(fleet, preview, other):
    _, picked = fleet("a", "b")
    other.patch(picked, {"metadata": {"labels": {"tier": "gold"}}})
    assert not preview(shop(extra=False), prune=False)
    assert names(preview(shop(extra=False), selector="tier=gold").deletes) == ["b-extra"]


def test_an_owner_that_fails_waits_or_is_paused_stops_no_other(fleet, preview, other):
    def children(owner, ctx):
        name = owner["metadata"]["name"]
        if name == "fails":
            return owner["spec"]["missing"]
        if name == "waits":
            ctx.require("v1", "Secret", "login")
        return shop(extra=False)(owner)

    annotate(other, fleet("paused", "fails", "waits", "works")[0], "reconcilekit/paused", "true")
    found = preview(children)
    assert {ref.name: type(error) for ref, error in found.errors.items()} == {"fails": KeyError}
    assert names(found.deletes) == ["works-extra"]
    for said in ("KeyError: 'missing' (at test_preview.py", "Secret login does not exist", "paused by"):
        assert said in str(found)


def test_a_change_to_an_immutable_field_is_an_error_or_a_recreation(fleet, preview):
    def reselected(owner):
        workload = deployment(owner["metadata"]["name"])
        workload["spec"]["selector"]["matchLabels"] = workload["spec"]["template"]["metadata"]["labels"] = {
            "new": "yes"
        }
        return workload

    fleet("a")
    found = preview(lambda owner: [reselected(owner)])
    assert [isinstance(error, rk.RefusedError) for error in found.errors.values()] == [True]
    assert "Would be refused" in str(found) and "spec.selector" in str(found)
    assert not found.rolls and not found.deletes
    found = preview(lambda owner: [rk.with_policy(reselected(owner), on_immutable="recreate")], prune=False)
    assert not found.errors and names(found.deletes) == names(found.rolls) == ["a"]


def test_what_lies_behind_a_later_stage_is_shown_and_marked(new_owner, preview):
    new_owner()
    found = preview(lambda _: [deployment(), rk.with_policy(config_map("after"), stage=1)])
    assert [names(action.ref for action in plan) for plan in found.plans.values()] == [["demo", "after"]]
    assert str(found).count("= later: it is in stage 1") == 1


@pytest.mark.parametrize("swallows", [False, True])
def test_a_write_by_the_function_is_refused_and_reported(new_owner, preview, direct, other, swallows):
    def children(owner):
        with contextlib.suppress(*[Exception] * swallows):
            direct.reconcile([config_map("aside")], name="aside")
        return [config_map()]

    new_owner()
    assert "a preview writes nothing" in str(preview(children))
    assert direct.reconcile([config_map("aside")], name="aside").changed


def test_what_was_read_from_a_secret_stays_hidden(new_owner, preview, other):
    def children(owner, ctx):
        login = ctx.require("v1", "Secret", "login")
        if owner["metadata"]["name"] == "fails":
            raise ValueError(login["data"])
        return [
            config_map(url=f"db://{login['data']['password']}@host"),
            secret("copy", password="hunter2-hunter2"),
        ]

    login, _ = other.create(secret("login", password="hunter2-hunter2")), [new_owner("fails"), new_owner()]
    found = preview(children)
    assert len(found.plans) == len(found.errors) == 1
    for text in (str(found), found.to_json()):
        assert "hunter2" not in text and login["data"]["password"] not in text


def test_an_owner_that_is_a_secret_stays_hidden(reconciler, other, namespace):
    login = other.create(secret("login", password="hunter2-hunter2"))
    copies = lambda owner: [config_map(copied=owner["data"]["password"])]  # noqa: E731
    found = rk.Controller(reconciler, "v1", "Secret", copies, namespace=namespace).preview()
    assert found.plans and login["data"]["password"] not in str(found) + found.to_json()


def test_what_only_the_owner_lists_is_pruned_in_a_preview_too(start, new_owner, preview, other):
    controller = start(lambda _: [secret(), config_map()], finalize=lambda _: [])
    await_reason(other, new_owner())
    controller.__exit__(None)
    other.delete(record(other))
    assert [ref.kind for ref in preview(lambda _: [config_map()], finalize=lambda _: []).deletes] == [
        "Secret"
    ]


def test_a_function_that_hangs_is_left_behind_after_its_timeout(new_owner, preview):
    release, _ = threading.Event(), new_owner()
    found = preview(lambda _: release.wait(60), timeout=0.1)
    release.set()
    assert "within its timeout" in str(found)


def test_with_read_only_access_it_says_that_the_server_has_not_checked(
    fleet, preview, new_reconciler, other, plane
):
    fleet("a")
    reader, rbac = unique("reader"), "rbac.authorization.k8s.io"
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": reader},
        "subjects": [{"kind": "User", "name": reader}],
    }
    with installed(
        other,
        [
            manifest(f"{rbac}/v1", "Role", reader, rules=rules),
            manifest(f"{rbac}/v1", "RoleBinding", reader, **binding),
        ],
    ):
        using = new_reconciler(using=rk.Credentials.from_kubeconfig(plane.kubeconfig_for(reader, groups=())))
        found = preview(shop("example.invalid/app:2", extra=False), using)
        replaced = deployment("a", "example.invalid/app:2")
        doubtful = preview(lambda _: [rk.with_policy(replaced, on_immutable="recreate")], using, prune=False)
    assert "1 object would be recreated if" in str(doubtful) and "recreated if" not in str(found)
    assert not found.errors and (names(found.rolls), names(found.deletes)) == (["a"], ["a-extra"])
    assert "The server has not checked the plans" in str(found)
    assert "not checked" not in str(preview(shop("example.invalid/app:2")))


def test_an_async_controller_previews_too(new_owner, credentials, other, namespace):
    async def children(owner, ctx):
        yield config_map(seen=str(await ctx.get("v1", "Secret", "login")))

    async def main():
        async with aio.Reconciler(credentials, manager="operator") as reconciler:
            return await aio.Controller(
                reconciler, *install_kind(other), children, namespace=namespace
            ).preview()

    new_owner()
    assert "seen:" in str(asyncio.run(main()))


def test_a_write_through_another_client_is_refused_in_the_preview_alone(
    reconciler, new_owner, other, namespace
):
    owner = new_owner()
    controller = rk.Controller(
        reconciler,
        owner["apiVersion"],
        owner["kind"],
        lambda _: [other.create(config_map())],
        namespace=namespace,
    )
    [error] = controller.preview().errors.values()
    assert "a preview writes nothing" in str(error) and other.get(config_map()) is None
    assert other.create(config_map())
