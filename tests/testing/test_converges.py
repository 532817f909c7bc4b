"""For each check of assert_converges, a small operator that it catches."""

import time
import warnings

import pytest

import reconcilekit as rk
from reconcilekit.testing import assert_converges
from tests.shops import install_kind
from tests.support import config_map, deployment, manifest, secret, unique

pytestmark = pytest.mark.filterwarnings("ignore:.*hash seeds are not checked")


@pytest.fixture
def versions(other):
    return [manifest(*install_kind(other), "shop", spec={"colour": colour}) for colour in ("blue", "red")]


@pytest.fixture
def complaint(plane, versions):
    def check(function, **options):
        with pytest.raises(AssertionError) as failure:
            assert_converges(plane, function, versions, **options)
        return str(failure.value)

    return check


def test_what_is_kept_generated_history_or_left_to_others_may_differ(plane, versions):
    def children(owner, ctx):
        colour = owner["spec"]["colour"]
        yield rk.generated_secret("password")
        yield rk.revision(config_map("settings", colour=colour))
        yield rk.with_policy(config_map(f"kept-{colour}"), keep=True)
        yield rk.with_policy(config_map("first", colour=colour), initial=["data.colour"])
        yield config_map("read", login=ctx.require("v1", "Secret", "login")["metadata"]["name"])
        if not (ctx.get("apps/v1", "Deployment", "demo") or {}).get("status", {}).get("readyReplicas"):
            yield deployment()
            raise rk.Wait("starting")
        yield deployment()

    assert assert_converges(plane, children, versions, given=[secret("login")], reverse=False) is None


def test_an_operator_that_does_not_settle(complaint):
    def children(owner, ctx):
        live = ctx.get("v1", "ConfigMap", "demo") or {"metadata": {}}
        return [config_map(seen=live["metadata"].get("resourceVersion", ""))]

    said = complaint(children)
    assert "installing version 1" in said and "ConfigMap" in said and "data.seen" in said


def test_a_step_that_is_refused(complaint):
    said = complaint(lambda owner: [config_map(colour=owner["spec"]["colour"]) | {"immutable": True}])
    assert "going from version 1 to version 2" in said and "refused" in said and "data.colour" in said


def test_a_way_back_that_ends_elsewhere_than_a_fresh_install(plane, versions, complaint):
    def children(owner, ctx):
        was_red = "warm" in (ctx.get("v1", "ConfigMap", "demo") or {}).get("data", {})
        return [config_map(**{"warm": "yes"} if was_red or owner["spec"]["colour"] == "red" else {})]

    assert_converges(plane, children, versions, reverse=False)
    said = complaint(children)
    assert "going from version 2 to version 1" in said and "ConfigMap" in said and "warm" in said


def test_an_operator_that_cannot_go_on_after_a_stop(complaint):
    def children(owner, ctx):
        is_installed = ctx.get("v1", "ConfigMap", "a")
        return [config_map("a"), *[config_map("b")] * (not is_installed)]

    said = complaint(children, prune=False)
    assert "stopped before write" in said and "/b: a fresh install has it" in said


def test_children_that_depend_on_the_time(complaint):
    said = complaint(lambda _: [config_map(year=time.strftime("%Y"))])
    assert "depend on the time" in said and "data.year" in said


def joins_a_set(owner):
    return [config_map(hosts=",".join({"ant", "bee", "cat", "dog", "eel"}))]


def test_children_that_depend_on_the_hash_seed(complaint):
    said = complaint(joins_a_set)
    assert "hash seed" in said and "data.hosts" in said


def test_what_a_deletion_leaves_behind(complaint, direct):
    name = unique("aside")

    def children(owner):
        direct.reconcile([config_map(name)], name=name)
        return [config_map()]

    said = complaint(children)
    assert "deleting version 1" in said and "left behind" in said and name in said


def test_a_wait_for_what_was_not_given(complaint):
    said = complaint(lambda owner, ctx: [ctx.require("v1", "Secret", "login")])
    assert "Secret login does not exist" in said and "given=" in said


@pytest.mark.parametrize("given", [[], [config_map("a"), config_map("b")]])
def test_the_versions_are_of_one_owner(plane, given):
    with pytest.raises(rk.InputError, match="versions"):
        assert_converges(plane, joins_a_set, given)


def test_what_was_on_the_plane_stays(plane, versions, direct, other, namespace):
    owner = versions[0] | {"metadata": {"name": "shop", "namespace": namespace}}
    direct.reconcile([config_map(colour="theirs")], name="theirs")
    theirs = other.get(config_map())
    with pytest.raises(AssertionError, match="installing version 1"):
        assert_converges(plane, lambda _: [config_map()], [owner])
    assert other.get(config_map()) == theirs

    given = config_map("old", colour="given")
    assert_converges(plane, lambda _: [config_map("old")], [owner], given=[given], adopt=True)
    after = other.get(given)
    assert after["data"] == given["data"] and "ownerReferences" not in after["metadata"]

    live = other.create(owner)
    with pytest.raises(rk.InputError, match="exists already"):
        assert_converges(plane, lambda _: [secret()], [owner])
    assert other.get(owner) == live


def test_a_cluster_scoped_owner_can_be_checked_twice(plane):
    owner, home = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("owner")), unique("home")
    child = config_map() | {"metadata": {"name": "demo", "namespace": home}}
    for _ in range(2):
        assert assert_converges(plane, lambda _: [manifest("v1", "Namespace", home), child], [owner]) is None


def test_a_function_whose_hash_seed_is_unchecked_is_named_but_passes_where_warnings_are_errors(
    plane, versions
):
    with warnings.catch_warnings(record=True) as shown:
        warnings.filterwarnings("error", category=UserWarning)
        assert_converges(plane, lambda _: [config_map()], versions[:1])
    (warning,) = [each for each in shown if each.category is UserWarning]
    assert "<lambda>" in str(warning.message) and "hash seeds are not checked" in str(warning.message)
    assert warning.filename == __file__


def test_what_is_derived_from_a_generated_value_is_compared(plane, versions):
    def children(owner, ctx):
        yield rk.generated_secret("keys", "blue", *{owner["spec"]["colour"]} - {"blue"})
        yield config_map(derived=ctx.require("v1", "Secret", "keys")["data"].get(owner["spec"]["colour"], ""))

    assert assert_converges(plane, children, versions, reverse=False, status=False) is None


def test_the_operator_watches_and_serves_no_other_owner(plane, versions, other, namespace):
    owner = versions[0] | {"metadata": {"name": "shop", "namespace": namespace}}
    bystander, audit = other.create(owner | {"metadata": {"name": "bystander"}}), plane.audit("admin")
    assert_converges(plane, lambda _: [config_map()], [owner])
    assert {"keyedshops", "configmaps"} <= {each.resource for each in audit.requests if each.verb == "watch"}
    assert other.get(bystander) == bystander


def test_an_owner_that_says_it_is_not_ready(complaint):
    def children(owner, ctx):
        ctx.conditions.append(rk.Condition("Ready", False, "Counting"))
        return [config_map()]

    said = complaint(children)
    assert "never becomes Ready" in said and "Counting" in said


def test_an_effect_that_raises_even_once(complaint):
    divisors = iter(range(1000))
    said = complaint(lambda _: [config_map(), rk.Effect("divide", lambda: 1 / next(divisors), once="1")])
    assert "installing version 1" in said and "'divide' fails: ZeroDivisionError" in said


def test_an_effect_that_cannot_run_again_after_a_stop(complaint):
    done = set()

    def restore(uid):
        assert uid not in done, "not empty"
        done.add(uid)

    def children(owner):
        return [config_map(), rk.Effect("restore", lambda: restore(owner["metadata"]["uid"]), once="1")]

    said = complaint(children)
    assert "stopped before write" in said and "not empty" in said


def test_the_operator_is_stopped_before_an_effect(complaint):
    def children(owner, ctx):
        uid = owner["metadata"]["uid"]
        if not ctx.get("v1", "ConfigMap", "demo"):
            yield rk.Effect("seed", lambda: seeded.add(uid))
        yield config_map(seeded=str(uid in seeded))

    seeded = set()
    said = complaint(children)
    assert "(RUN seed)" in said and "data.seeded" in said


def test_a_kubelet_needs_controllers(plane, versions):
    with pytest.raises(rk.InputError, match=r"kubelet: .*controller_manager=True"):
        assert_converges(plane, joins_a_set, versions, kubelet=True)
