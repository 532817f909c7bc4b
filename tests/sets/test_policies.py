import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

import reconcilekit as rk
from tests.support import config_map, crd, deployment, eventually, manifest, unique

CONTAINER = "spec.template.spec.containers[name=main]"


def scaled(replicas, **container):
    obj = deployment(**container)
    obj["spec"]["replicas"] = replicas
    return obj


def job(image):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}
    return manifest("batch/v1", "Job", "demo", spec={"template": {"spec": pod}})


def password(other):
    return base64.b64decode(other.get(manifest("v1", "Secret", "db"))["data"]["password"]).decode()


def test_an_ignored_field_is_never_set_or_mended(direct, other):
    desired = rk.with_policy(scaled(3), ignore=["spec.replicas"])
    direct.reconcile([desired], name="set")
    assert other.get(desired)["spec"]["replicas"] == 1
    other.patch(desired, {"spec": {"replicas": 7}}, subresource="scale")
    assert not direct.plan([desired], name="set")


@pytest.mark.parametrize("policy", ["ignore", "initial"])
def test_handing_a_field_over_keeps_its_value(direct, other, policy):
    direct.reconcile([deployment(args=["old"], workingDir="/a")], name="set")
    handed_over = rk.with_policy(deployment(args=["new"], workingDir="/b"), **{policy: [f"{CONTAINER}.args"]})
    direct.reconcile([handed_over], name="set")
    [container] = other.get(handed_over)["spec"]["template"]["spec"]["containers"]
    assert (container["args"], container["workingDir"]) == (["old"], "/b")


def test_an_initial_field_is_set_on_create_and_then_left_to_others(direct, other):
    direct.reconcile([rk.with_policy(scaled(3), initial="spec.replicas")], name="set")
    assert other.get(deployment())["spec"]["replicas"] == 3
    other.patch(deployment(), {"spec": {"replicas": 7}}, subresource="scale")
    direct.reconcile(
        [rk.with_policy(scaled(4, image="example.invalid/new"), initial="spec.replicas")], name="set"
    )
    assert other.get(deployment())["spec"]["replicas"] == 7


def test_a_field_inside_an_atomic_list_can_be_left_to_others(direct, other):
    def desired(effect):
        obj = deployment()
        obj["spec"]["template"]["spec"]["tolerations"] = [{"key": "a", "value": "ours", "effect": effect}]
        return rk.with_policy(obj, initial=["spec.template.spec.tolerations[*].value"])

    direct.reconcile([desired("NoSchedule")], name="set")
    other.patch(
        deployment(),
        [{"op": "replace", "path": "/spec/template/spec/tolerations/0/value", "value": "theirs"}],
    )
    assert not direct.plan([desired("NoSchedule")], name="set")
    direct.reconcile([desired("NoExecute")], name="set")
    tolerations = other.get(deployment())["spec"]["template"]["spec"]["tolerations"]
    assert tolerations == [{"key": "a", "value": "theirs", "effect": "NoExecute"}]


@pytest.mark.parametrize("cache", [False, True])
def test_what_others_add_to_an_exclusive_field_is_removed(new_reconciler, other, cache):
    reconciler = new_reconciler(cache=cache)
    paths = [f"{CONTAINER}.env", f"{CONTAINER}.args"]
    desired = rk.with_policy(deployment(env=[{"name": "A", "value": "1"}]), exclusive=paths)
    reconciler.reconcile([desired], name="set")
    added = {"name": "main", "env": [{"name": "B", "value": "2"}], "args": ["x"], "workingDir": "/theirs"}
    other.patch(desired, {"spec": {"template": {"spec": {"containers": [added]}}}}, kind="strategic")

    plan = eventually(lambda: reconciler.plan([desired], name="set"))
    assert [change.op for change in plan.actions[0].changes] == ["remove", "remove"]
    reconciler.apply(plan)

    [container] = other.get(desired)["spec"]["template"]["spec"]["containers"]
    assert (container["env"], container.get("args"), container["workingDir"]) == (
        [{"name": "A", "value": "1"}],
        None,
        "/theirs",
    )
    assert not reconciler.plan([desired], name="set")


def test_null_is_sent_where_the_policy_says_that_it_means_something(direct, other):
    group = unique("g") + ".example.com"
    chart = manifest(f"{group}/v1", "Chart", "demo", spec={"values": {"limit": None}, "unset": None})
    desired = [crd("Chart", group), rk.with_policy(chart, nullable=["spec.values"])]
    direct.reconcile(desired, name="set")
    assert other.get(chart)["spec"] == {"values": {"limit": None}}
    assert not direct.plan(desired, name="set")


@pytest.mark.parametrize("cache", [False, True])
def test_a_create_only_object_gets_nothing_but_its_marks_back(new_reconciler, other, cache):
    reconciler = new_reconciler(cache=cache)
    reconciler.reconcile([rk.with_policy(config_map(a="first"), create_only=True)], name="set")
    changed = [rk.with_policy(config_map(a="second"), create_only=True)]
    assert not reconciler.plan(changed, name="set")

    other.patch(config_map(), [{"op": "remove", "path": "/metadata/labels"}])
    eventually(lambda: reconciler.reconcile(changed, name="set").changed)

    live = other.get(config_map())
    assert (live["data"], len(live["metadata"]["labels"])) == ({"a": "first"}, 2)
    assert not reconciler.plan(changed, name="set")


class TestRecreate:
    def reconcile(self, reconciler, obj):
        return reconciler.reconcile([rk.with_policy(obj, on_immutable="recreate")], name="set")

    def test_an_immutable_change_deletes_and_creates(self, reconciler, other):
        self.reconcile(reconciler, job("example.invalid/a"))
        uid = other.get(job(""))["metadata"]["uid"]
        assert "! recreate Job" in str(self.reconcile(reconciler, job("example.invalid/b")).plan)
        assert other.get(job(""))["metadata"]["uid"] != uid
        assert not self.reconcile(reconciler, job("example.invalid/b")).changed

    def test_a_mutable_change_does_not(self, direct):
        self.reconcile(direct, deployment())
        assert self.reconcile(direct, deployment(image="example.invalid/b")).plan.actions[0].verb == "update"

    def test_an_invalid_replacement_deletes_nothing(self, direct, other, audit):
        self.reconcile(direct, job("example.invalid/a"))
        with pytest.raises(rk.ApplyError, match="image"):
            self.reconcile(direct, job(""))
        assert "delete" not in [request.verb for request in audit.requests]

    def test_a_service_is_not_deleted_for_a_port_that_another_holds(self, direct, other):
        def service(name, address=None, **port):
            spec = {"type": "NodePort", "ports": [{"port": 80, **port}], "clusterIP": address}
            return manifest("v1", "Service", name, spec=spec)

        taken = other.create(service("theirs"))["spec"]["ports"][0]["nodePort"]
        self.reconcile(direct, service("ours"))
        ours = other.get(service("ours"))
        with pytest.raises(rk.ApplyError, match="already allocated"):
            self.reconcile(direct, service("ours", nodePort=taken))
        assert other.get(ours) == ours

        held = ours["spec"]["ports"][0]["nodePort"]
        assert (
            self.reconcile(direct, service("ours", "10.96.0.77", nodePort=held)).plan.actions[0].verb
            == "recreate"
        )

    def test_a_claim_is_not_recreated_unless_the_caller_asks(self, direct):
        def claim(mode):
            spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
            return rk.with_policy(
                manifest("v1", "PersistentVolumeClaim", "demo", spec=spec), on_immutable="recreate"
            )

        direct.reconcile([claim("ReadWriteOnce")], name="set")
        plans = [
            direct.plan([claim("ReadWriteMany")], name="set", delete_protected=asks) for asks in (False, True)
        ]
        assert [plan.actions[0].verb for plan in plans] == ["update", "recreate"]

    def test_a_change_that_the_server_would_ignore_recreates(self, direct, other):
        service = manifest("v1", "Service", "demo", spec={"ports": [{"port": 80}]})
        self.reconcile(direct, service | {"spec": service["spec"] | {"clusterIP": "None"}})
        self.reconcile(direct, service)
        assert other.get(service)["spec"]["clusterIP"] != "None"


class TestRecreateWithControllers:
    @pytest.fixture
    def plane(self, control_plane_with_controllers):
        return control_plane_with_controllers

    def test_a_stateful_set_leaves_its_pods_to_its_successor(self, reconciler, other):
        def desired(order):
            obj = deployment() | {"kind": "StatefulSet"}
            obj["spec"] |= {"serviceName": "a", "podManagementPolicy": order}
            return [rk.with_policy(obj, on_immutable="recreate")]

        reconciler.reconcile(desired("Parallel"), name="set")
        other.patch(desired("Parallel")[0], {"spec": {"replicas": 2}}, subresource="scale")
        pods = eventually(lambda: len(found := other.list("v1", "Pod")) == 2 and found)

        eventually(lambda: reconciler.reconcile(desired("OrderedReady"), name="set").changed)

        spec = other.get(desired("OrderedReady")[0])["spec"]
        assert (spec["podManagementPolicy"], spec["replicas"]) == ("OrderedReady", 2)
        assert [pod["metadata"]["uid"] for pod in other.list("v1", "Pod")] == [
            pod["metadata"]["uid"] for pod in pods
        ]


class TestGeneratedSecret:
    def test_racing_processes_make_it_once(self, new_reconciler, other):
        def race(reconciler):
            reconciler.reconcile([rk.generated_secret("db", "password")], name="set")
            return password(other)

        with ThreadPoolExecutor(8) as threads:
            [only] = set(threads.map(race, [new_reconciler(cache=i % 2 == 0) for i in range(8)]))
        assert len(only) == 32

    @pytest.mark.parametrize("lost", ["labels", "annotations", "managedFields"])
    def test_nothing_but_removing_its_key_rotates_it(self, direct, new_reconciler, other, lost):
        desired = rk.generated_secret("db", "password")
        direct.reconcile([desired], name="set")
        first = password(other)

        other.patch(desired, {"metadata": {lost: [{}] if lost == "managedFields" else None}})
        assert new_reconciler().reconcile([desired], name="set").changed
        wider = rk.generated_secret("db", "password", "token") | {"stringData": {"user": "admin"}}
        direct.reconcile([wider], name="set")
        assert (password(other), sorted(other.get(desired)["data"])) == (first, ["password", "token", "user"])
        assert not direct.plan([wider], name="set")

        other.patch(desired, {"data": {"password": None}})
        direct.reconcile([wider], name="set")
        assert password(other) != first

    def test_adopting_keeps_the_value_that_is_there(self, direct, other):
        other.create(manifest("v1", "Secret", "db", stringData={"password": "old"}), manager="operator")
        direct.reconcile([rk.generated_secret("db", "password")], name="set", adopt=True)
        assert password(other) == "old"


def test_a_rule_covers_every_object_of_a_users_kind(new_reconciler, other):
    group = unique("g") + ".example.com"
    rule = rk.KindRule(
        group,
        "Pool",
        normalise=lambda obj: obj["spec"].update(zone=obj["spec"]["zone"].lower()),
        ready=lambda obj: obj["spec"].get("size") == 9,
        ignore=("spec.size",),
    )
    reconciler = new_reconciler(cache=False, rules=[rule])
    desired = [crd("Pool", group), manifest(f"{group}/v1", "Pool", "demo", spec={"zone": "EAST", "size": 1})]
    assert not reconciler.reconcile(desired, name="set").ready
    assert other.patch(desired[1], {"spec": {"size": 9}})["spec"] == {"zone": "east", "size": 9}
    result = reconciler.reconcile(desired, name="set")
    assert (result.ready, result.changed) == (True, False)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"reconcilekit/kep": "true"}, "Did you mean reconcilekit/keep"),
        ({"reconcilekit/keep": "yes"}, "must be 'false' or 'true'"),
        ({"reconcilekit/ignore": "spec..x"}, "not a field path"),
        ({"reconcilekit/ignore": "metadata"}, "fields that name the object"),
        ({"reconcilekit/stage": "soon"}, "whole number"),
        ({"reconcilekit/generate": "a"}, "only a Secret"),
    ],
)
def test_a_bad_policy_is_an_error(annotation, message):
    obj = config_map()
    obj["metadata"]["annotations"] = annotation
    with pytest.raises(rk.InputError, match=message):
        rk.ActionPlan.between([], [obj])


def test_a_repair_never_removes_an_ignored_field(direct, other):
    group, number = unique("g") + ".example.com", {"type": "integer"}
    rule = {"rule": "!has(self.size) || self.size <= self.most"}
    schema = {
        "type": "object",
        "properties": {"size": number, "most": number},
        "x-kubernetes-validations": [rule],
    }

    def desired(most):
        pool = manifest(f"{group}/v1", "Pool", "demo", spec={"most": most})
        return [crd("Pool", group, schema), rk.with_policy(pool, ignore=["spec.size"])]

    direct.reconcile(desired(9), name="set")
    scaled_up = other.patch(desired(9)[1], {"spec": {"size": 8}})
    with pytest.raises(rk.ApplyError, match="size <= self"):
        direct.reconcile(desired(3), name="set")
    assert other.get(scaled_up) == scaled_up
