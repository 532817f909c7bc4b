"""A larger claim template grows the claims, and the pods keep running."""

import pytest

import reconcilekit as rk
from reconcilekit.testing import Kubelet
from tests.support import eventually, manifest, unique

CLAIM = ("v1", "PersistentVolumeClaim")


@pytest.fixture
def classes(other):
    names = {can_grow: unique("disks") for can_grow in (True, False)}
    for can_grow, name in names.items():
        fields = {"provisioner": "a.invalid/b", "allowVolumeExpansion": can_grow}
        other.create(manifest("storage.k8s.io/v1", "StorageClass", name, **fields))
    return names


@pytest.fixture
def claim_spec(classes):
    return lambda size, can_grow=True: {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": classes[can_grow],
        "resources": {"requests": {"storage": size}},
    }


@pytest.fixture
def server(claim_spec):
    def build(size, on_immutable="grow", **spec):
        labels, pod = {"app": "db"}, {"containers": [{"name": "db", "image": "example.invalid/db:1"}]}
        stated = {
            "replicas": 2,
            "serviceName": "db",
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec(size)}],
        }
        return rk.with_policy(
            manifest("apps/v1", "StatefulSet", "db", spec=stated | spec), on_immutable=on_immutable
        )

    return build


@pytest.fixture
def claim(other, claim_spec):
    def create(name, size="1Gi", can_grow=True, bound=True):
        made = other.create(manifest(*CLAIM, name, spec=claim_spec(size, can_grow)))
        return give(other, made, size) if bound else made

    return create


def give(other, claim, size):
    return other.patch(
        claim, {"status": {"phase": "Bound", "capacity": {"storage": size}}}, subresource="status"
    )


def requested(other):
    return {c["metadata"]["name"]: c["spec"]["resources"]["requests"]["storage"] for c in other.list(*CLAIM)}


def report_ready(other, server):
    counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas", "updatedReplicas"), 2)
    status = counts | {"observedGeneration": other.get(server)["metadata"]["generation"]}
    other.patch(server, {"status": status}, subresource="status")


def release(other, server):
    """Do the garbage collector's part of an orphaning."""
    other.patch(server, {"metadata": {"finalizers": None}})


@pytest.mark.parametrize("policy", ["grow", "recreate"])
def test_the_plan_lists_each_claim_and_rolls_nothing(reconciler, server, claim, audit, policy):
    reconciler.reconcile([server("1Gi", policy)], name="db")
    for name in ("data-db-0", "data-db-7", "data-db-copy-0", "data-db-01"):
        claim(name)
    claim("data-db-1", "5Gi")
    audit.reset()
    plan = reconciler.plan([server("2Gi", policy)], name="db")
    assert [(a.verb, a.ref.name, a.rolls_pods) for a in plan] == [
        ("update", "data-db-0", False),
        ("update", "data-db-7", False),
        ("recreate", "db", False),
    ]
    assert rk.ActionPlan.from_json(plan.to_json()) == plan
    assert not audit.writes


@pytest.mark.parametrize(
    ("size", "policy", "spec", "can_grow", "said"),
    [
        ("2Gi", "refuse", {}, True, 'on_immutable="grow"'),
        ("512Mi", "grow", {}, True, "cannot shrink"),
        ("2Gi", "grow", {"podManagementPolicy": "Parallel"}, True, "no other immutable change"),
        ("2Gi", "grow", {}, False, "data-db-1: .*cannot grow to 2Gi"),
        ("2Gi", "recreate", {}, False, "data-db-1: .*cannot grow to 2Gi"),
    ],
)
def test_a_refusal_comes_before_any_change(direct, other, server, claim, size, policy, spec, can_grow, said):
    direct.reconcile([server("1Gi", policy)], name="db")
    claim("data-db-0")
    claim("data-db-1", can_grow=can_grow)
    before = other.list("apps/v1", "StatefulSet"), other.list(*CLAIM)
    with pytest.raises(rk.ApplyError, match=said):
        direct.reconcile([server(size, policy, **spec)], name="db")
    assert (other.list("apps/v1", "StatefulSet"), other.list(*CLAIM)) == before


def test_claims_that_are_bound_or_appear_later_grow_and_are_waited_for(
    reconciler, other, server, claim, audit
):
    def reconcile():
        return reconciler.reconcile([server("2Gi")], name="db")

    first, second = claim("data-db-0"), claim("data-db-1", bound=False)
    reconcile()
    report_ready(other, server("2Gi"))
    give(other, first, "2Gi")
    eventually(lambda: reconcile().waiting[0].reason == "its claim data-db-1 grows to 2Gi once it is bound")
    give(other, second, "1Gi")
    claim("data-db-5")
    eventually(lambda: not reconcile().ready and set(requested(other).values()) == {"2Gi"})
    eventually(lambda: reconcile().waiting[0].reason == "its claim data-db-1 has 1Gi of 2Gi")
    give(other, second, "2Gi")
    eventually(lambda: reconcile().ready)  # no pod uses data-db-5
    audit.reset()
    assert reconcile().ready
    assert not audit.requests


def test_after_a_stop_it_is_created_for_the_pods_that_it_adopts(new_reconciler, other, server, claim):
    first = new_reconciler(timeout=1)
    first.reconcile([server("1Gi")], name="db")
    claim("data-db-0")
    assert not first.apply(first.plan([server("2Gi")], name="db")).ready
    release(other, server("1Gi"))
    second, fewer = new_reconciler(), server("2Gi", replicas=1)
    assert not second.reconcile([fewer], name="db").ready
    assert other.get(fewer)["spec"]["replicas"] == 2
    second.reconcile([fewer], name="db")
    assert (other.get(fewer)["spec"]["replicas"], requested(other)) == (1, {"data-db-0": "2Gi"})


def test_a_missing_permission_is_named(plane, other, namespace, new_reconciler, server, claim):
    user = unique("limited")
    rule = {"apiGroups": ["", "apps"], "resources": ["configmaps", "statefulsets"], "verbs": ["*"]}
    rbac = "rbac.authorization.k8s.io/v1"
    other.create(manifest(rbac, "Role", "db", rules=[rule]))
    granted = {"roleRef": {"kind": "Role", "name": "db"}, "subjects": [{"kind": "User", "name": user}]}
    other.create(manifest(rbac, "RoleBinding", "db", **granted))
    limited = new_reconciler(using=rk.Credentials.from_kubeconfig(plane.kubeconfig_for(user, groups=())))
    where = {"name": "db", "namespace": namespace}
    limited.reconcile([server("1Gi", "recreate")], **where)
    with pytest.raises(rk.ApiError, match='list resource "persistentvolumeclaims"'):
        limited.reconcile([server("2Gi", "recreate")], **where)
    assert "persistentvolumeclaims" in limited.reconcile([server("1Gi")], **where).waiting[0].reason


def test_a_quota_stops_it_partway_and_the_old_size_is_still_allowed(direct, other, server, claim):
    direct.reconcile([server("1Gi")], name="db")
    claim("data-db-0")
    claim("data-db-1")
    hard = {"hard": {"requests.storage": "3Gi"}}
    quota = other.create(manifest("v1", "ResourceQuota", "disks", spec=hard))
    other.patch(quota, {"status": hard | {"used": {"requests.storage": "2Gi"}}}, subresource="status")
    with pytest.raises(rk.ApplyError, match=r"cannot grow to 2Gi: .*exceeded quota"):
        direct.reconcile([server("2Gi")], name="db")
    assert sorted(requested(other).values()) == ["1Gi", "2Gi"]
    assert not direct.plan([server("1Gi")], name="db")


def test_a_preview_names_the_claims_and_a_held_owner_keeps_them(
    reconciler, other, namespace, new_owner, start, server, claim, audit
):
    owner, small, large = new_owner(), server("1Gi"), server("2Gi")
    reconciler.reconcile([small], owner=owner, prune=True)
    claim("data-db-0")
    report_ready(other, small)
    audit.reset()
    kind = owner["apiVersion"], owner["kind"]
    preview = rk.Controller(reconciler, *kind, lambda *_: [large], namespace=namespace).preview()
    assert [action.ref.name for plan in preview.plans.values() for action in plan] == ["data-db-0", "db"]
    assert (preview.rolls, [ref.name for ref in preview.deletes]) == ((), ["db"])
    assert not audit.writes

    def is_held():
        conditions = other.get(owner).get("status", {}).get("conditions", [])
        return any((each["type"], each["status"]) == ("UpToDate", "False") for each in conditions)

    with rk.Controller(reconciler, *kind, lambda *_: [small], namespace=namespace):
        eventually(lambda: other.get(owner).get("status"))
    large["spec"]["template"]["spec"]["containers"][0]["image"] = "example.invalid/db:2"
    start(lambda *_: [large], rollout=rk.Rollout(when=lambda _: False))
    eventually(is_held)
    assert requested(other) == {"data-db-0": "1Gi"}


def test_a_preview_with_read_only_access_says_that_growth_may_recreate(
    reconciler, new_reconciler, other, plane, namespace, new_owner, server
):
    owner, reader, rbac = new_owner(), unique("reader"), "rbac.authorization.k8s.io"
    reconciler.reconcile([server("1Gi")], owner=owner, prune=True)
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    role, subject = {"apiGroup": rbac, "kind": "Role", "name": reader}, {"kind": "User", "name": reader}
    other.create(manifest(f"{rbac}/v1", "Role", reader, rules=rules))
    other.create(manifest(f"{rbac}/v1", "RoleBinding", reader, roleRef=role, subjects=[subject]))
    using = new_reconciler(using=rk.Credentials.from_kubeconfig(plane.kubeconfig_for(reader, groups=())))

    def preview(desired):
        kind = owner["apiVersion"], owner["kind"]
        return str(rk.Controller(using, *kind, lambda *_: [desired], namespace=namespace).preview())

    assert "1 object would be recreated if" in preview(server("2Gi"))
    assert "recreated if" not in preview(server("1Gi", replicas=3))


def test_only_a_stateful_set_grows():
    with pytest.raises(rk.InputError, match=r"on-immutable.*StatefulSet"):
        rk.with_policy(manifest(*CLAIM, "data"), on_immutable="grow")


class TestWithControllers:
    @pytest.fixture
    def plane(self, control_plane_with_controllers):
        return control_plane_with_controllers

    def test_growth_goes_on_while_the_function_waits(self, plane, other, namespace, start, new_owner, server):
        def children(owner, ctx):
            yield server(owner["spec"]["colour"])
            if set(requested(other).values()) != {owner["spec"]["colour"]}:
                raise rk.Wait("the disk is full", after=0.2)

        def is_ready():
            live = other.get(owner)
            status = live.get("status", {})
            is_current = status.get("observedGeneration") == live["metadata"]["generation"]
            return is_current and any(
                (c["type"], c["status"]) == ("Ready", "True") for c in status["conditions"]
            )

        def pods():
            return {pod["metadata"]["uid"] for pod in other.list("v1", "Pod")}

        with Kubelet(plane, namespace):
            owner = new_owner(colour="1Gi")
            start(children)
            eventually(is_ready)
            before = pods()
            other.patch(owner, {"spec": {"colour": "2Gi"}})
            eventually(is_ready)
        assert [claim["status"]["capacity"]["storage"] for claim in other.list(*CLAIM)] == ["2Gi", "2Gi"]
        template = other.get(server("2Gi"))["spec"]["volumeClaimTemplates"][0]
        assert template["spec"]["resources"]["requests"]["storage"] == "2Gi"
        assert len(before) == 2
        assert pods() == before
