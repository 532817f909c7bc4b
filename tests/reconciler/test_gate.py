"""What may be deleted, recreated or given an owner reference."""

import contextlib

import pytest

import reconcilekit as rk
from reconcilekit._api import errors
from reconcilekit._diff.changes import Change
from reconcilekit._objects.errors import Cause
from reconcilekit._reconciler.breaker import MENDS_OF_A_FIELD
from reconcilekit.testing import FaultyProxy, Webhook
from tests.lives import annotate, claim, orphan, record, references, set_finalizers, uid
from tests.shops import installed
from tests.support import PATCH_TYPES, config_map, crd, deployment, eventually, manifest, secret, unique

GROUP = "gate.example.com"
LOGIN = rk.generated_secret("login", "password")


def define(other, definition):
    other.apply(definition)
    eventually(lambda: other.get(definition).get("status", {}).get("acceptedNames", {}).get("kind"))


@pytest.fixture
def new_owner(other):
    definition = crd("Tenant", GROUP)
    (version,) = definition["spec"]["versions"]
    definition["spec"]["versions"].append(version | {"name": "v1beta1", "storage": False})
    define(other, definition)
    return lambda: other.create(manifest(f"{GROUP}/v1", "Tenant", "acme"))


@pytest.fixture
def owner(new_owner):
    return new_owner()


def recreating(obj):
    return rk.with_policy(obj, on_immutable="recreate")


# Orphaning


@pytest.mark.parametrize("finish", [False, True], ids=["going", "gone"])
def test_a_stale_copy_of_an_orphaning_owner_claims_and_prunes_nothing(direct, other, owner, finish):
    direct.reconcile([LOGIN, config_map("old")], owner=owner, prune=True)
    orphan(other, owner, finish=finish)
    result = direct.reconcile([LOGIN], owner=owner, prune=True)
    assert "left alone" in " ".join(result.warnings)
    assert [references(other, each) for each in (LOGIN, config_map("old"), record(other))] == [[], [], []]


@pytest.mark.parametrize("finish", [False, True], ids=["going", "gone"])
@pytest.mark.parametrize("desired", [[config_map("a", n="2"), secret("b")], [config_map("a", n="1")]])
def test_a_plan_applied_after_an_orphaning_takes_nothing(direct, other, owner, desired, finish):
    direct.reconcile([config_map("a", n="1"), secret("b")], owner=owner, prune=True)
    plan = direct.plan(desired, owner=owner, prune=True)
    assert plan
    orphan(other, owner, finish=finish)
    direct.apply(plan)
    assert [references(other, each) for each in (config_map("a"), secret("b"), record(other))] == [[], [], []]


@pytest.mark.parametrize("had_reference", [True, False])
def test_an_orphaning_just_before_our_write_leaves_no_reference(
    plane, new_reconciler, direct, other, owner, had_reference
):
    direct.reconcile([config_map(n="1")], owner=owner)
    if not had_reference:
        other.patch(config_map(), {"metadata": {"ownerReferences": None}})

    def interfere(request):
        if request.is_write and "/configmaps/demo" in request.uri and other.get(owner):
            orphan(other, owner)

    with FaultyProxy(plane) as proxy:
        proxy.fault = interfere
        new_reconciler(using=proxy.credentials, cache=False).reconcile([config_map(n="2")], owner=owner)
    assert other.get(owner) is None
    assert references(other, config_map()) == []


def test_a_living_owner_gets_its_reference_back(direct, other, owner):
    direct.reconcile([LOGIN], owner=owner)
    other.patch(LOGIN, {"metadata": {"ownerReferences": None}})
    direct.reconcile([LOGIN], owner=owner)
    assert references(other, LOGIN) == [owner["metadata"]["uid"]]


# An owner is its UID


def test_a_namesake_takes_what_it_wants_with_a_warning(direct, other, owner, new_owner):
    direct.reconcile([LOGIN, claim()], owner=owner, prune=True)
    password = other.get(LOGIN)["data"]
    orphan(other, owner)
    namesake = new_owner()
    warnings = " ".join(direct.reconcile([LOGIN, claim()], owner=namesake, prune=True).warnings)
    assert "login" in warnings
    assert "data" in warnings
    assert (other.get(LOGIN)["data"], references(other, LOGIN)) == (
        password,
        [],
    )  # it outlives the owner, as the claim does
    assert (
        other.get(LOGIN)["metadata"]["annotations"]["reconcilekit/owner-uid"] == namesake["metadata"]["uid"]
    )
    again = direct.reconcile([LOGIN, claim()], owner=namesake, prune=True)
    assert (again.changed, again.warnings) == (False, ())


@pytest.mark.parametrize("restart", [False, True])
def test_a_cache_does_not_hand_a_namesake_the_old_claim_in_silence(
    reconciler, new_reconciler, other, owner, new_owner, restart
):
    for _ in range(2):
        reconciler.reconcile([claim()], owner=owner)
    other.delete(owner)
    (warning,) = (
        (new_reconciler() if restart else reconciler).reconcile([claim()], owner=new_owner()).warnings
    )
    assert "data was left by an earlier owner" in warning


def test_a_namesake_never_deletes_what_it_does_not_want(direct, other, owner, new_owner):
    left = [config_map("notes"), LOGIN, claim()]
    direct.reconcile(left, owner=owner, prune=True)
    orphan(other, owner)
    namesake = new_owner()
    result = direct.reconcile([config_map("own")], owner=namesake, prune=True, delete_protected=True)
    assert {ref.name for ref in result.plan.kept} == {"notes", "login", "data"}
    direct.delete(owner=namesake, delete_protected=True)
    assert other.get(config_map("own")) is None
    assert all(uid(other, each) and not references(other, each) for each in left)


def test_references_follow_the_owners_version(direct, other, owner):
    seed = rk.with_policy(config_map("seed"), create_only=True)
    as_beta = other.get(owner | {"apiVersion": f"{GROUP}/v1beta1"})
    direct.reconcile([config_map(), seed, LOGIN], owner=as_beta, prune=True)
    direct.reconcile([config_map(), seed], owner=owner, prune=True)
    for each in (config_map(), seed, LOGIN, record(other)):
        assert references(other, each, "apiVersion") == [f"{GROUP}/v1"]


@pytest.mark.parametrize("name", ["acme", "unknown"])
def test_an_owner_of_another_cluster_is_warned_of(direct, owner, name):
    owner["metadata"] |= {"name": name, "uid": "11111111-2222-3333-4444-555555555555"}
    (warning,) = direct.reconcile([config_map()], owner=owner).warnings
    assert "another cluster" in warning


def test_keep_set_by_hand_drops_the_reference_of_a_desired_child(direct, other, owner):
    direct.reconcile([config_map(n="1")], owner=owner)
    annotate(other, config_map(), "reconcilekit/keep", "true")
    for value in "12":
        direct.reconcile([config_map(n=value)], owner=owner)
        assert references(other, config_map()) == []
    assert not direct.reconcile([config_map(n="2")], owner=owner).changed
    direct.delete(owner=owner)
    assert other.get(config_map())["data"] == {"n": "2"}


# Recreating


@pytest.mark.parametrize(
    ("status", "words", "expected"),
    [
        (400, "spec.engine is immutable", True),
        (403, "the engine cannot be changed", True),
        (422, "spec is immutable", True),
        (500, "spec.engine is immutable", False),
        (403, "spec.region is fixed", False),
        (403, "images must have an immutable tag", False),
        (403, "this object cannot be changed", False),
        (403, "the spec cannot be changed", False),
        (403, "spec.engine cannot be changed during the sale", False),
        (422, "change freeze: the engine cannot be changed", False),
        (400, "the engine cannot be changed to a lower version", False),
    ],
)
def test_a_denial_must_call_a_changed_field_immutable(status, words, expected):
    error = rk.ApiError(f'admission webhook "a.example.com" denied the request: {words}', status)
    assert errors.is_immutable(error, [Change("spec.engine", "replace")]) is expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ('Invalid value: "freeze": field is immutable', True),
        ('Invalid value: "immutable": must be a number', False),
        ('Invalid value: "integer": failed rule: self >= oldSelf', False),
    ],
)
def test_a_value_that_the_server_quotes_decides_nothing(words, expected):
    error = rk.ApiError("invalid", 422, causes=[Cause("spec.engine", words)])
    assert errors.is_immutable(error) is expected


@pytest.fixture
def disk(other):
    rules = {"zone": "self == oldSelf", "size": "self >= oldSelf"}
    fields = {key: {"type": "integer", "x-kubernetes-validations": [{"rule": r}]} for key, r in rules.items()}
    define(
        other, crd("Disk", GROUP, {"type": "object", "properties": fields | {"speed": {"type": "integer"}}})
    )
    return lambda **spec: recreating(
        manifest(f"{GROUP}/v1", "Disk", "disk", spec={"zone": 1, "size": 5, "speed": 1} | spec)
    )


def was_recreated(reconciler, other, new):
    """Or else it was refused, and the old object is as it was."""
    before = other.get(new)
    try:
        reconciler.reconcile([new], name="set")
    except rk.ReconcileKitError:
        assert other.get(new) == before
        return False
    assert uid(other, new) not in (None, before["metadata"]["uid"])
    return True


@pytest.mark.parametrize(("change", "expected"), [({"zone": 2}, True), ({"size": 4}, False)])
def test_only_a_rule_of_equality_recreates(direct, other, disk, change, expected):
    direct.reconcile([disk()], name="set")
    assert was_recreated(direct, other, disk(**change)) is expected


def test_a_webhook_recreates_only_by_calling_the_field_immutable(plane, direct, other, disk):
    denials = {
        2: ("spec.speed is immutable", 400),
        3: ("speed cannot be changed", 403),
        4: ("not on a Friday", 400),
        5: ("spec.speed cannot be changed until Monday", 403),
    }

    def validate(review):
        words, code = denials[review.object["spec"]["speed"]]
        return review.deny(words, code=code)

    direct.reconcile([disk()], name="set")
    with Webhook(plane, other.namespace, ["disks"], validate=validate, operations=["UPDATE"]):
        assert [speed for speed in denials if was_recreated(direct, other, disk(speed=speed))] == [2, 3]


def test_a_policy_that_freezes_changes_recreates_nothing(direct, other):
    name, version = unique("freeze"), "admissionregistration.k8s.io/v1"
    if other.send("GET", f"/apis/{version}/validatingadmissionpolicies")[0] == 404:
        pytest.skip("admission policies are served from Kubernetes 1.30")
    updates = {"apiGroups": [""], "apiVersions": ["*"], "resources": ["secrets"], "operations": ["UPDATE"]}
    match = {
        "resourceRules": [updates],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": other.namespace}},
    }
    checks = [{"expression": "false", "message": "production cannot be changed"}]
    policy = {"matchConstraints": match, "validations": checks}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    direct.reconcile([recreating(secret(a="1"))], name="set")
    freeze = [
        manifest(version, "ValidatingAdmissionPolicy", name, spec=policy),
        manifest(version, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
    with installed(other, freeze):
        probe = "PATCH", other.path(secret()), {"stringData": {"a": "3"}}, PATCH_TYPES["merge"]
        eventually(lambda: other.send(*probe, dryRun="All")[0] == 422)
        assert not was_recreated(direct, other, recreating(secret(a="2")))


def test_what_is_kept_by_hand_is_not_recreated(direct, other, disk):
    direct.reconcile([disk()], name="set")
    annotate(other, disk(), "reconcilekit/keep", "true")
    assert not was_recreated(direct, other, disk(zone=2))


def test_a_grown_claim_keeps_its_size_and_blocks_nothing(direct, other):
    name = unique("elastic")
    elastic = manifest(
        "storage.k8s.io/v1", "StorageClass", name, provisioner="a.b/c", allowVolumeExpansion=True
    )
    data = recreating(claim(storageClassName=name, volumeName=name))
    with installed(other, [elastic]):
        direct.reconcile([data, config_map("old")], name="set")
        other.patch(data, {"status": {"phase": "Bound"}}, subresource="status")
        growth = "PATCH", other.path(data), {"spec": {"resources": {"requests": {"storage": "3Gi"}}}}
        eventually(lambda: other.send(*growth, PATCH_TYPES["merge"])[0] == 200)
        before = uid(other, data)
        data["metadata"]["labels"] = {"tier": "gold"}
        options = {"name": "set", "prune": True, "delete_protected": True}
        direct.reconcile([data], **options)
        live = other.get(data)
        assert (uid(other, data), live["spec"]["resources"]["requests"]) == (before, {"storage": "3Gi"})
        assert live["metadata"]["labels"]["tier"] == "gold"
        assert other.get(config_map("old")) is None
        assert not direct.reconcile([data], **options).changed


def database(label, **spec):
    spec = deployment(label)["spec"] | {"serviceName": "db"} | spec
    return recreating(manifest("apps/v1", "StatefulSet", "db", spec=spec))


@pytest.mark.parametrize(("when_deleted", "expected"), [("Retain", True), ("Delete", False)])
def test_another_selector_takes_the_pods_along_but_never_the_claims(direct, other, when_deleted, expected):
    spec = {
        "volumeClaimTemplates": [claim()],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
    }
    direct.reconcile([database("old", **spec)], name="set")
    # With no garbage collector here, a StatefulSet that orphaned its pods would linger.
    assert was_recreated(direct, other, database("new", **spec)) is expected


def test_the_same_selector_leaves_the_pods_to_the_new_stateful_set(new_reconciler, direct, other):
    direct.reconcile([database("db")], name="set")
    new = database("db", podManagementPolicy="Parallel")
    assert not new_reconciler(cache=False, timeout=1).reconcile([new], name="set").ready
    assert other.get(new)["metadata"]["finalizers"] == ["orphan"]
    set_finalizers(other, new)
    direct.reconcile([new], name="set")
    assert other.get(new)["spec"]["podManagementPolicy"] == "Parallel"


# Trouble with the record


@pytest.mark.parametrize("trouble", ["quota", "mangled"])
def test_trouble_with_the_record_stops_pruning_and_not_mending(direct, other, trouble):
    direct.reconcile([secret(a="1"), secret("old")], name="set", prune=True)
    before = other.get(secret())["data"]
    if trouble == "mangled":
        annotate(other, record(other), "applyset.kubernetes.io/tooling", "nonsense")
    else:
        other.delete(record(other))
        limit = {"configmaps": "0"}
        quota = other.create(manifest("v1", "ResourceQuota", "full", spec={"hard": limit}))
        other.patch(quota, {"status": {"hard": limit, "used": limit}}, subresource="status")
        probe = "POST", other.path(config_map(), named=False), config_map()
        eventually(lambda: other.send(*probe, dryRun="All")[0] == 403)
    other.patch(secret(), {"stringData": {"a": "2"}})
    unrecorded = manifest("v1", "ServiceAccount", "new")
    with pytest.raises(rk.ApplyError, match=r"quota|nonsense"):
        direct.reconcile([secret(a="1"), unrecorded], name="set", prune=True)
    assert other.get(secret())["data"] == before
    assert uid(other, secret("old"))
    assert other.get(unrecorded) is None


# Two versions of one operator


@pytest.mark.parametrize(
    "older", [config_map(), rk.generated_secret("login", "token")], ids=["secret", "key"]
)
def test_a_password_that_comes_and_goes_is_made_once(new_reconciler, other, owner, older):
    old, new = new_reconciler(cache=False), new_reconciler(cache=False)
    passwords = set()
    for _ in range(3):
        new.reconcile([rk.generated_secret("login", "password", "token")], owner=owner, prune=True)
        passwords.add(other.get(LOGIN)["data"]["password"])
        old.reconcile([older], owner=owner, prune=True)
    assert passwords == {other.get(LOGIN)["data"]["password"]}
    old.delete(owner=owner)
    assert other.get(LOGIN) is None


def test_the_breaker_stops_pruning_what_keeps_coming_back(new_reconciler, other, owner, audit):
    old, new = new_reconciler(cache=False), new_reconciler(cache=False)
    errors = []
    for _ in range(MENDS_OF_A_FIELD + 3):
        with contextlib.suppress(rk.ApplyError):
            new.reconcile([config_map(), config_map("extra")], owner=owner, prune=True)
        try:
            old.reconcile([config_map()], owner=owner, prune=True)
        except rk.ApplyError as error:
            errors.append(str(error))
    assert sum(write.verb == "delete" for write in audit.writes) == MENDS_OF_A_FIELD
    assert "another version" in errors[0]
