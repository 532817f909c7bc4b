"""`render` calls a function with no server, and shows it what a server would."""

import asyncio

import pydantic
import pytest

import reconcilekit as rk
from reconcilekit.testing import render
from tests.support import config_map, crd, manifest, secret

BLOG = manifest("example.com/v1", "Site", "blog", spec={"image": "web:1"})


def placed(obj, namespace, **labels):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace, "labels": labels}}


def seen_by(look, owner=BLOG, **options):
    seen = []
    render(lambda owner, ctx: seen.append(look(owner, ctx)) or [], owner, **options)
    return seen[0]


def site(owner, ctx):
    ctx.status["url"] = "https://blog.example.invalid"
    ctx.conditions.append({"type": "Served", "status": "False", "reason": "Starting"})
    yield manifest("v1", "Service", "blog")
    yield rk.Effect("announce", pytest.fail, once="1")
    yield rk.with_policy(config_map("blog"), keep=True)
    ctx.require("v1", "Secret", "login")
    yield config_map("later")


async def async_site(owner, ctx):
    yield config_map("blog")
    await ctx.require("v1", "Secret", "login")
    yield config_map("later")


def test_it_returns_all_that_was_stated_before_a_wait_and_runs_no_effect():
    rendered = render(site, BLOG)
    kept = config_map("blog") | {"metadata": {"name": "blog", "annotations": {"reconcilekit/keep": "true"}}}
    assert rendered.children == [manifest("v1", "Service", "blog"), kept]
    assert [(effect.description, effect.once) for effect in rendered.effects] == [("announce", "1")]
    assert rendered.status == {"url": "https://blog.example.invalid"}
    assert rendered.conditions == [rk.Condition("Served", False, "Starting")]
    assert rendered.wait.message == "Secret login does not exist"


@pytest.mark.parametrize("function", [site, async_site])
@pytest.mark.parametrize("in_async_test", [False, True])
def test_a_function_may_be_sync_or_async_and_so_may_the_test(function, in_async_test):
    def both():
        return render(function, BLOG), render(function, BLOG, given=[secret("login")])

    async def later():
        return both()

    waiting, done = asyncio.run(later()) if in_async_test else both()
    assert (bool(waiting.wait), done.wait) == (True, None)
    assert done.children == [*waiting.children, config_map("later")]


def test_reads_find_what_they_find_on_a_server(reconciler, new_owner, other, namespace):
    away = other.new_namespace()
    given = [
        secret("login", password="é"),
        placed(config_map("b"), namespace, tier=namespace),
        placed(config_map("a"), namespace),
        placed(config_map("c"), away, tier=namespace),
    ]

    def look(owner, ctx):
        def names(*arguments, **options):
            return [each["metadata"]["name"] for each in ctx.list("v1", *arguments, **options)]

        login = ctx.get("v1", "Secret", "login")
        return [
            (login["data"], login["type"], "stringData" in login, login["metadata"]["namespace"]),
            ctx.get("v1", "ConfigMap", "c"),
            ctx.get("v1", "ConfigMap", "c", namespace=away)["data"],
            names("ConfigMap", selector="!applyset.kubernetes.io/id"),
            sorted(names("ConfigMap", namespace="*", selector={"tier": namespace})),
            names("Namespace", selector={"kubernetes.io/metadata.name": away}),
            {"uid", "generation", "namespace", "creationTimestamp"} - owner["metadata"].keys(),
        ]

    for obj in given:
        other.create(obj)
    real, owner = [], new_owner()
    kind = owner["apiVersion"], owner["kind"]
    controller = rk.Controller(
        reconciler, *kind, lambda owner, ctx: real.append(look(owner, ctx)) or [], namespace=namespace
    )
    controller.preview()
    given.append(manifest("v1", "Namespace", away))
    assert [seen_by(look, placed(BLOG, namespace), given=given)] == real


def test_the_owner_gets_a_steady_uid_and_its_defaults_and_the_callers_copy_is_left_alone():
    model = pydantic.create_model("Spec", image=str, replicas=(int, 2))
    owner = seen_by(lambda owner, _: owner, spec=model)
    assert owner == seen_by(lambda owner, _: owner, spec=model)
    assert (owner["metadata"]["namespace"], owner["spec"]["replicas"]) == ("default", 2)
    assert (BLOG["metadata"], BLOG["spec"]) == ({"name": "blog"}, {"image": "web:1"})

    schema = {"type": "object", "properties": {"replicas": {"type": "integer", "default": 3}}}
    owner = seen_by(lambda owner, _: owner, given=[crd("Site", "example.com", schema, scope="Cluster")])
    assert ("namespace" in owner["metadata"], owner["spec"]["replicas"]) == (False, 3)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda owner: owner["spec"]["missing"], KeyError, "missing"),
        (lambda owner: None, rk.InputError, "must return the desired children"),
        (lambda owner: [config_map(), placed(config_map(), "default")], rk.InputError, "given twice"),
        (lambda owner: [config_map(port=80)], rk.InputError, "data.port: must be text"),
        ("site", rk.InputError, "function: "),
    ],
)
def test_errors_reach_the_test(function, error, message):
    with pytest.raises(error, match=message):
        render(function, BLOG)


def test_finalize_is_rendered_for_an_owner_that_is_being_deleted():
    going = BLOG | {"metadata": {"name": "blog", "deletionTimestamp": "2024-01-01T00:00:00Z"}}
    assert render(lambda owner: None, going, spec=pydantic.create_model("Spec", absent=int)).children == []
    with pytest.raises(rk.InputError):  # a null timestamp is no deletion
        render(lambda owner: None, BLOG | {"metadata": {"name": "blog", "deletionTimestamp": None}})
