"""A state machine for a database: a StatefulSet that is scaled, recreated, grown and rolled, with its effects.

The machine plays the kubelet itself. It starts a pod only once the operator has fallen silent, so it knows which pods
were ready at each of the operator's writes, and the operator has had every chance to take a second one down.
"""

import json
import sys
from functools import partial

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

import reconcilekit as rk
from tests.mishaps import (
    BEHIND,
    BEHIND_ON_CHILDREN,
    BEHIND_ON_OWNERS,
    BEHIND_ON_PODS,
    DOWN,
    FOREIGN_FINALIZER,
    LULL,
    OWNER,
    SPEC,
    UP,
    Lost,
    Machine,
    Moment,
    Operator,
    spec_of,
    uid_of,
)
from tests.shops import conditions
from tests.support import config_map, deployment, manifest, secret

SERVER, PASSWORD = manifest("apps/v1", "StatefulSet", "db"), secret("password")
BROKEN = "example.invalid/db:broken"  # its pods never start
FIRST_REPLICAS, MOST_REPLICAS = 2, 4

lags = st.sampled_from([BEHIND, BEHIND_ON_OWNERS, BEHIND_ON_CHILDREN, BEHIND_ON_PODS])
kills = st.builds(Moment, st.sampled_from(["killed before", "killed after"]), st.integers(1, 8))
moments = st.sampled_from([UP, DOWN]) | kills | lags
WISHES = ("image", "size", "order", "snapshot")


class Disrupted(AssertionError):
    """A ready pod was taken down when it had to stay."""


class Repeated(AssertionError):
    """An effect ran again after it was recorded."""


class Sql:
    """The world outside the cluster."""

    def __init__(self, other):
        self._other = other
        self.is_healthy, self.draining, self.drained = True, set(), set()
        self.restores, self.repeated = {}, []  # each restore with the owner's marks as it first ran

    def drain(self, pod_uid):
        """It takes two calls, so that a roll which does not wait for it is too early."""
        if pod_uid not in self.draining:
            self.draining.add(pod_uid)
            raise rk.Wait("sessions are still open", after=LULL / 4)
        if any(uid_of(pod) == pod_uid and not is_going(pod) for pod in self._other.list("v1", "Pod")):
            self.drained.add(pod_uid)

    def restore(self, owner_uid, snapshot):
        """It is the only effect with `once`, so the marks change only when a restore is recorded."""
        annotations = (self._other.get(OWNER) or OWNER)["metadata"].get("annotations", {})
        marks = [text for key, text in annotations.items() if key.startswith("reconcilekit/once-")]
        if self.restores.setdefault((owner_uid, snapshot), marks) != marks:
            self.repeated.append(snapshot)


def database(sql, owner, ctx):
    spec = spec_of(owner)
    yield config_map("settings", revision=str(spec["revision"]))
    if not spec["serves"]:
        return
    yield rk.generated_secret("password")
    initial = ["spec.replicas", "spec.revisionHistoryLimit"]
    yield rk.with_policy(server(spec), roll=True, on_immutable=spec["on_immutable"], initial=initial)
    if not sql.is_healthy:
        raise rk.Wait("replicas are catching up", after=0.5)
    due = outdated(ctx.get("apps/v1", "StatefulSet", "db"), ctx.list("v1", "Pod"))
    if due and uid_of(due[-1]) not in sql.drained:
        yield rk.Effect(f"drain {due[-1]['metadata']['name']}", partial(sql.drain, uid_of(due[-1])))
    if snapshot := spec["snapshot"]:
        yield rk.Effect("restore", partial(sql.restore, uid_of(owner), snapshot), once=snapshot, stage=1)


def server(spec):
    storage = {
        "storageClassName": spec["class"],
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{spec['size']}Gi"}},
    }
    return SERVER | {
        "spec": deployment("db", spec["image"])["spec"]
        | {
            "serviceName": "db",
            "replicas": FIRST_REPLICAS,
            "revisionHistoryLimit": 5,
            "podManagementPolicy": spec["order"],
            "updateStrategy": {"type": "OnDelete"},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}],
            # A recreate that forgot the replicas would cost a claim.
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
        }
    }


def outdated(live, pods):
    newest = (live or {}).get("status", {}).get("updateRevision")
    return [pod for pod in pods if newest and pod["metadata"]["labels"]["controller-revision-hash"] != newest]


def is_going(live):
    return live is None or "deletionTimestamp" in live["metadata"]


def is_up(pod):
    return not is_going(pod) and conditions(pod).get("Ready", {}).get("status") == "True"


def size_of(claim):
    return int(claim["spec"]["resources"]["requests"]["storage"].removesuffix("Gi"))


def left_to_others(live):
    spec = live["spec"]
    restarted = spec["template"]["metadata"].get("annotations", {}).get("restarted")
    return {"replicas": spec["replicas"], "history": spec["revisionHistoryLimit"], "restarted": restarted}


class Databases(Machine):
    def __init__(self, plane, tally):
        super().__init__(plane, tally)
        self.home = self.other.namespace = self.other.new_namespace()
        self.sql = Sql(self.other)
        growing = {"provisioner": "example.invalid/disks", "allowVolumeExpansion": True}
        self.other.create(manifest("storage.k8s.io/v1", "StorageClass", self.home, **growing))
        self.spec = {
            "class": self.home,
            "revision": 0,
            "serves": True,
            "image": "example.invalid/db:0",
            "size": 1,
            "order": "Parallel",
            "snapshot": "",
        }
        self.uid = self.password = self.crashed = None
        self.is_held = False  # whether a foreign finalizer would make the old StatefulSet linger
        self.claims, self.pods, self.theirs = {}, {}, None

    def new_operator(self):
        # A recreate waits for the old object as long as for a reply, and then leaves the rest to a later pass.
        return Operator(self.plane, self.manager, partial(database, self.sql), timeout=1.5)

    def is_served(self):
        return bool(self.uid) and self.spec["serves"]

    def is_obstructed(self):
        return self.is_held or self.crashed or not self.sql.is_healthy or self.spec["image"] == BROKEN

    # What people do

    @initialize(on_immutable=st.sampled_from(["recreate", "grow"]), moment=st.just(UP) | kills)
    def begin(self, on_immutable, moment):
        self.spec["on_immutable"] = on_immutable
        self.serve(moment)

    @precondition(lambda self: not self.is_served())
    @rule(moment=moments)
    def serve(self, moment):
        if self.claims:
            self.settle()
        with self.step("serve again" if self.uid else "create", moment):
            self.spec["serves"] = True
            self.theirs = left_to_others(server(self.spec))
            if self.uid:
                self.other.patch(OWNER, self.stated())
            else:
                owner = self.stated()
                owner["metadata"] |= {"name": "shop", "labels": {"run": self.manager}}
                self.uid = uid_of(self.other.create(OWNER | owner))

    @precondition(lambda self: self.is_served() and not self.is_obstructed() and self.spec["revision"] > 2)
    @rule(how=st.sampled_from(["prune", "Background", "Foreground"]), moment=moments)
    def take_down(self, how, moment):
        self.settle()
        with self.step(f"take it down ({how})", moment):
            self.spec["serves"], self.pods = False, {}
            if how == "prune":
                self.other.patch(OWNER, self.stated())
            else:
                self.uid = None
                self.other.delete(OWNER, propagationPolicy=how)

    @precondition(is_served)
    @rule(wishes=st.sets(st.sampled_from(WISHES), min_size=1), moment=moments)
    def edit(self, wishes, moment):
        spec = self.spec
        with self.step("edit", moment):
            changes = {
                "image": f"example.invalid/db:{spec['revision']}",
                "size": spec["size"] + 1,
                "snapshot": f"snapshot-{spec['revision']}",
            }
            if spec["on_immutable"] == "recreate":
                changes["order"] = "Parallel" if spec["order"] == "OrderedReady" else "OrderedReady"
            for wish in changes.keys() & wishes:
                spec[wish] = changes[wish]
                self.tally[f"edits of the {wish}", ""] += 1
            self.other.patch(OWNER, self.stated())

    @precondition(is_served)
    @rule(wishes=st.sets(st.sampled_from(WISHES)), moment=kills)
    def grow_until_killed(self, wishes, moment):
        """It has the most writes, and chance alone would seldom stop at each."""
        self.edit({"size", *wishes}, moment)

    @precondition(is_served)
    @rule(what=st.sampled_from(["replicas", "history", "restarted"]), moment=moments)
    def tune(self, what, moment):
        with self.step(f"others set {what}", moment):
            value = {
                "replicas": min(self.theirs["replicas"] + 1, MOST_REPLICAS),
                "history": self.theirs["history"] + self.other.is_at_least(31),  # immutable before that
                "restarted": f"{self.theirs['restarted']}+",
            }[what]
            patch = {
                "replicas": {"replicas": value},
                "history": {"revisionHistoryLimit": value},
                "restarted": {"template": {"metadata": {"annotations": {"restarted": value}}}},
            }[what]
            if self.patch_server(spec=patch):
                self.theirs[what] = value

    @precondition(lambda self: self.is_served() and not self.is_obstructed())
    @rule(
        obstacle=st.sampled_from(["a finalizer", "a crash", "bad health", "a broken image"]),
        wishes=st.sets(st.sampled_from(WISHES), min_size=1),
        moment=moments,
    )
    def edit_against(self, obstacle, wishes, moment):
        self.tally[f"obstruct with {obstacle}", ""] += 1
        if moment.is_behind:
            self.fall_behind(moment)
        self.nothing_is_lost()
        if obstacle == "a finalizer":
            self.is_held = True
            self.patch_server(metadata={"finalizers": [FOREIGN_FINALIZER]})
        elif obstacle == "a crash":
            self.crashed = uid_of(self.pods.get("db-0")) or "no pod"
            if "db-0" in self.pods:
                self.report(self.pods["db-0"], is_ready=False)
        elif obstacle == "bad health":
            self.sql.is_healthy = False
        else:
            self.spec["image"], wishes = BROKEN, wishes - {"image"}
        self.edit(wishes, moment)

    @precondition(is_obstructed)
    @rule(moment=moments)
    def clear_the_way(self, moment):
        with self.step("clear the way", moment):
            self.nothing_is_lost()
            self.is_held, self.crashed, self.sql.is_healthy = False, None, True
            while (live := self.other.get(SERVER)) and FOREIGN_FINALIZER in live["metadata"].get(
                "finalizers", ()
            ):
                rest = [name for name in live["metadata"]["finalizers"] if name != FOREIGN_FINALIZER]
                self.patch_if_unchanged(live, metadata={"finalizers": rest})
            if self.spec["image"] == BROKEN:
                self.spec["image"] = f"example.invalid/db:{self.spec['revision']}"
                self.other.patch(OWNER, self.stated())

    # What must hold

    @invariant()
    def nothing_is_lost(self):
        claims, pods, live = self.named("PersistentVolumeClaim"), self.named("Pod"), self.other.get(SERVER)
        for name, before in self.claims.items():
            if is_going(claims.get(name)) or uid_of(claims[name]) != uid_of(before):
                raise Lost(f"the claim {name} was deleted")
        self.claims = claims
        password = self.other.get(PASSWORD)
        if self.password and (is_going(password) or password["data"] != self.password["data"]):
            raise Lost("the password of the claims was deleted or changed")
        self.password = password if claims else None
        if live and self.is_served() and left_to_others(live) != self.theirs:
            raise Lost(f"others had set {self.theirs}, which became {left_to_others(live)}")
        if self.sql.repeated:
            raise Repeated(f"{self.sql.repeated} was restored again after that was recorded")
        if self.is_served():
            self.check_pods(pods)

    def check_pods(self, pods):
        for name, before in self.pods.items():
            if not is_up(before) or (uid_of(pods.get(name)) == uid_of(before) and not is_going(pods[name])):
                continue
            self.tally["ready pods replaced", ""] += 1
            if down := [each for each in self.pods if each != name and not is_up(pods.get(each))]:
                raise Disrupted(f"{name} was taken down while {down} was not ready")
            if not self.sql.is_healthy:
                raise Disrupted(f"{name} was taken down while the function waited")
            if uid_of(before) not in self.sql.drained:
                raise Disrupted(f"{name} was taken down before it was drained")
        self.pods = dict.fromkeys(self.pods) | pods

    def unfinished(self):
        """What the operator, Kubernetes and our kubelet have yet to do."""
        live, pods, owner = self.other.get(SERVER), self.named("Pod"), self.other.get(OWNER)
        if not self.is_served():
            todo = {"delete the server": live or pods, "release the owner": owner and not self.uid}
            return [task for task, is_due in todo.items() if is_due]
        settings = self.other.get(config_map("settings")) or {}
        if settings.get("data") != {"revision": str(self.spec["revision"])}:
            return ["update the settings"]
        if self.is_obstructed():  # all that is asked of the operator is to do no harm
            return [f"start {pod['metadata']['name']}" for pod in self.startable(pods)]
        if is_going(live) or live["status"].get("observedGeneration") != live["metadata"]["generation"]:
            return ["create the server"]
        spec, names = live["spec"], [f"db-{ordinal}" for ordinal in range(self.theirs["replicas"])]
        claims = [self.claims.get(f"data-{name}") for name in names]
        capacities = {claim and claim["status"].get("capacity", {}).get("storage") for claim in claims}
        size, snapshot = self.spec["size"], self.spec["snapshot"]
        todo = {
            "change the image": spec["template"]["spec"]["containers"][0]["image"] != self.spec["image"],
            "change the order": spec["podManagementPolicy"] != self.spec["order"],
            "grow the template": size_of(spec["volumeClaimTemplates"][0]) != size,
            "grow the claims": capacities != {f"{size}Gi"},
            "start the pods": not all(is_up(pods.get(name)) for name in names),
            "replace the pods": outdated(live, pods.values()),
            "restore": snapshot and (self.uid, snapshot) not in self.sql.restores,
            "report Ready": conditions(owner).get("Ready", {}).get("status") != "True",
        }
        return [task for task, is_due in todo.items() if is_due]

    def teardown(self):
        try:
            if sys.exception() is None and self.spec["revision"]:
                self.clear_the_way(UP)
                self.nothing_is_lost()
        finally:
            self.stop_operator()
            self.other.close()

    # The cluster

    def stated(self):
        self.spec["revision"] += 1
        # A change to the spec proper makes this the owner's own change, as it would be for a custom resource.
        return {
            "metadata": {"annotations": {SPEC: json.dumps(self.spec)}},
            "spec": OWNER["spec"] | {"externalName": f"r{self.spec['revision']}.invalid"},
        }

    def named(self, kind):
        listed = self.other.list("v1", kind)
        return {each["metadata"]["name"]: each | {"apiVersion": "v1", "kind": kind} for each in listed}

    def patch_server(self, **patch):
        """Not one that is being deleted: an operator that is down could never learn of that."""
        while not is_going(live := self.other.get(SERVER)):
            if self.patch_if_unchanged(live, **patch):
                return True
        return False

    def patch_if_unchanged(self, live, metadata=None, subresource="", **patch):
        patch["metadata"] = {"resourceVersion": live["metadata"]["resourceVersion"], **(metadata or {})}
        path = self.other.path(live) + subresource
        status, reply = self.other.send(
            "PATCH", path, patch, "application/merge-patch+json", fieldManager="someone"
        )
        assert status in (200, 404, 409), reply
        return reply if status == 200 else None

    # Playing the kubelet and the storage driver

    def work_behind(self):
        """Pods come and go unheard."""
        for _ in range(2):
            super().work_behind()
            self.pass_time()
        self.await_lull()

    def pass_time(self):
        self.await_lull()
        self.nothing_is_lost()
        if self.operator.is_trapped:
            return
        for name, claim in self.claims.items():
            wanted = {"storage": f"{size_of(claim)}Gi"}
            if claim["status"]["phase"] != "Bound":
                self.provide(f"{self.home}-{name}", claim, wanted)
            elif claim["status"]["capacity"] != wanted:
                self.patch_if_unchanged(claim, subresource="/status", status={"capacity": wanted})
        for pod in self.startable(self.pods):
            self.report(pod, is_ready=True)

    def startable(self, pods):
        return [
            pod
            for pod in pods.values()
            if not (is_going(pod) or is_up(pod) or uid_of(pod) == self.crashed)
            and pod["spec"]["containers"][0]["image"] != BROKEN
        ]

    def report(self, pod, *, is_ready):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(is_ready)}]}
        if pod and (reply := self.patch_if_unchanged(pod, subresource="/status", status=status)):
            self.pods[pod["metadata"]["name"]] = reply

    def provide(self, name, claim, capacity):
        spec = {
            "capacity": capacity,
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": self.home,
            "csi": {"driver": "disks.example.invalid", "volumeHandle": name},
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
        }
        self.other.apply(manifest("v1", "PersistentVolume", name, spec=spec))
