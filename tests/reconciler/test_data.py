"""Data outlives what would take it along, and nothing that is left undone counts as a success."""

import pytest

import reconcilekit as rk
from reconcilekit.testing import FaultyProxy
from tests.shops import await_reason, conditions
from tests.support import config_map, crd, deployment, eventually, manifest, secret, unique

STORAGE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CLAIM = manifest("v1", "PersistentVolumeClaim", "data-db-0", spec=STORAGE)
LOGIN = rk.generated_secret("login")


def database(when_deleted="Retain"):
    made = deployment("db") | {"kind": "StatefulSet"}
    made["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": STORAGE}]
    made["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": when_deleted}
    return made


def references(other, obj):
    return other.get(obj)["metadata"].get("ownerReferences", [])


@pytest.mark.parametrize("is_owned", [False, True], ids=["named", "owned"])
@pytest.mark.parametrize("holder", [CLAIM, database()], ids=["claim", "template"])
def test_a_generated_value_lives_as_long_as_the_claims(direct, other, holder, is_owned):
    where = {"owner": other.create(config_map("owner"))} if is_owned else {"name": "set"}
    direct.reconcile([LOGIN], **where)
    password = other.get(LOGIN)["data"]
    direct.reconcile([LOGIN, holder], **where)
    if holder is not CLAIM:
        other.create(CLAIM)
    for desired in ([LOGIN], [config_map()], [LOGIN]):
        direct.reconcile(desired, **where, prune=True)
        assert references(other, LOGIN) == []
    for _ in range(2):
        assert "login" in [ref.name for ref in direct.delete(**where).plan.kept]
    assert other.get(LOGIN)["data"] == password
    other.delete(CLAIM)
    direct.delete(**where)
    assert other.get(LOGIN) is None


def test_a_namesake_that_has_yet_to_state_its_claims_does_not_tie_the_password_to_itself(direct, other):
    direct.reconcile([LOGIN, database()], owner=other.create(config_map("owner")))
    password = other.get(LOGIN)["data"]
    other.delete(config_map("owner"))
    direct.reconcile([LOGIN], owner=other.create(config_map("owner")))
    assert (other.get(LOGIN)["data"], references(other, LOGIN)) == (password, [])


def test_a_password_that_left_the_set_before_the_claims_came_outlives_the_owner(direct, other):
    owner = other.create(config_map("owner"))
    direct.reconcile([LOGIN], owner=owner)
    direct.reconcile([CLAIM], owner=owner, prune=True)
    assert references(other, LOGIN) == []
    assert not direct.plan([CLAIM], owner=owner, prune=True)


@pytest.mark.parametrize("holder", [CLAIM, database("Delete")], ids=["claim", "template"])
def test_a_generated_value_goes_with_claims_that_go(direct, other, holder):
    options = {"owner": other.create(config_map("owner")), "delete_protected": holder is CLAIM}
    direct.reconcile([LOGIN, holder], **options)
    assert references(other, LOGIN)
    direct.delete(**options)
    assert other.get(LOGIN) is None


def test_with_finalize_the_collector_cannot_take_data_and_we_delete_it_afterwards(start, new_owner, other):
    found = []

    def finalize(_):
        found.append(bool(other.get(LOGIN) and other.get(CLAIM)))
        return []

    start(lambda _: [LOGIN, CLAIM], finalize=finalize, delete_protected=True)
    owner = new_owner()
    eventually(lambda: other.get(LOGIN) and other.get(CLAIM))
    assert references(other, LOGIN) == references(other, CLAIM) == []
    other.delete(owner)
    eventually(lambda: other.get(LOGIN) is None and "deletionTimestamp" in other.get(CLAIM)["metadata"])
    other.patch(CLAIM, {"metadata": {"finalizers": None}})
    eventually(lambda: other.get(owner) is None)
    assert found and all(found)


def test_claims_that_go_with_their_namespace_keep_no_password(direct, other):
    home, options = unique("home"), {"name": "set", "delete_protected": True}
    inside = [each | {"metadata": each["metadata"] | {"namespace": home}} for each in (LOGIN, database())]
    direct.reconcile([manifest("v1", "Namespace", home), *inside], **options)
    assert not direct.delete(**options).plan.kept
    assert "deletionTimestamp" in other.get(manifest("v1", "Namespace", home))["metadata"]


@pytest.mark.parametrize(
    ("group", "kind"), [("snapshot", "VolumeSnapshot"), ("groupsnapshot", "VolumeGroupSnapshotContent")]
)
def test_a_snapshot_is_protected(direct, other, group, kind):
    definition = crd(kind, f"{group}.storage.k8s.io")
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    other.apply(definition)
    snapshot = manifest(f"{group}.storage.k8s.io/v1", kind, "last", spec={})
    eventually(lambda: other.send("GET", other.path(snapshot, named=False))[0] == 200)
    owner = other.create(config_map("owner"))
    direct.reconcile([snapshot], owner=owner)
    direct.delete(owner=owner)
    assert references(other, snapshot) == []


@pytest.mark.parametrize("make", [secret, config_map])
@pytest.mark.parametrize("maker", ["kubectl-create", "another set"])
def test_adoption_erases_no_key(direct, other, make, maker):
    if maker == "another set":
        direct.reconcile([make(user="a", host="b", password="c")], name="earlier")
    else:
        other.create(make(user="a", host="b", password="c"), maker)
    before = other.get(make())["data"]
    direct.reconcile([make(user="a", host="b")], name="set", adopt=True)
    assert other.get(make())["data"] == before
    direct.reconcile([make() | {"data": {}}], name="set")
    assert other.get(make())["data"] == {"password": before["password"]}
    assert not direct.plan([make() | {"data": {}}], name="set")


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_a_stray_404_does_not_count_as_a_deletion(plane, new_reconciler, other, method):
    where, faults = {"name": "set", "namespace": other.namespace}, [404]
    with FaultyProxy(plane) as proxy:
        reconciler = new_reconciler(using=proxy.credentials, cache=False)
        reconciler.reconcile([config_map(), secret("old")], **where)
        plan = reconciler.plan([config_map()], **where, prune=True)
        proxy.fault = lambda r: faults.pop() if faults and r.method == method and "/old" in r.uri else None
        reconciler.apply(plan)
    assert not faults and other.get(secret("old")) is None


def test_a_child_whose_crd_is_missing_fails_alone_and_is_made_once_it_is_there(start, new_owner, other):
    group = f"{unique('late')}.example.com"
    late = manifest(f"{group}/v1", "Scrape", "web", spec={})
    start(lambda owner: [secret("old")] if owner["spec"]["colour"] == "blue" else [config_map(), late])
    owner = await_reason(other, new_owner())
    other.patch(owner, {"spec": {"colour": "red"}})
    assert "Scrape" in conditions(await_reason(other, owner, "ApplyFailed"))["Ready"]["message"]
    assert other.get(config_map()) and other.get(secret("old"))
    other.create(crd("Scrape", group))
    eventually(lambda: other.get(late) and not other.get(secret("old")))


def test_delete_finds_the_members_of_a_set_whose_record_is_lost(direct, new_reconciler, other):
    away = secret("away") | {"metadata": {"name": "away", "namespace": other.new_namespace()}}
    direct.reconcile([deployment(), away], name="set")
    other.delete(other.list("v1", "ConfigMap")[0] | {"apiVersion": "v1", "kind": "ConfigMap"})
    assert new_reconciler().delete(name="set").ready
    assert not other.get(deployment()) and not other.get(away)


def test_the_children_of_an_owner_in_another_cluster_are_not_ready(direct, namespace):
    owner = config_map("owner") | {"metadata": {"name": "owner", "namespace": namespace, "uid": "0-1"}}
    with pytest.raises(rk.NotReadyError, match="not in this cluster"):
        direct.reconcile([secret()], owner=owner, wait=5)


def test_a_password_outlives_the_owner_beside_a_claim_that_left_the_set_before_it_was_marked(
    reconciler, other
):
    where = {"owner": other.create(config_map("owner")), "prune": True}
    reconciler.reconcile([CLAIM], **where)
    reconciler.reconcile([LOGIN], **where)
    assert references(other, LOGIN) == []
    assert not reconciler.plan([LOGIN], **where)


def test_a_password_outlives_the_owner_beside_a_claim_that_is_kept_by_hand(direct, other):
    where = {"owner": other.create(config_map("owner")), "delete_protected": True}
    direct.reconcile([LOGIN, CLAIM], **where)
    password = other.get(LOGIN)["data"]
    other.patch(CLAIM, {"metadata": {"annotations": {"reconcilekit/keep": "true"}}})
    direct.reconcile([LOGIN, CLAIM], **where)
    assert (references(other, CLAIM), references(other, LOGIN), other.get(LOGIN)["data"]) == (
        [],
        [],
        password,
    )
    assert not direct.plan([LOGIN, CLAIM], **where)
