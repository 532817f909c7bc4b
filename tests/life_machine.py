"""A state machine that takes owners through whole lives, under real Controllers and a real garbage collector.

`Lives` changes the cluster, and tells a `Ledger` which children that change lets go. All others must stay. To cover
a new feature, give it a field in the owner's spec, act on that in `children`, and add a rule that tells the ledger.
"""

import json
import sys
import time
import uuid
from dataclasses import dataclass, field
from functools import partial

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

import reconcilekit as rk
from tests.mishaps import (
    BEHIND,
    BEHIND_ON_CHILDREN,
    BEHIND_ON_OWNERS,
    DOWN,
    FOREIGN_FINALIZER,
    IN_FUNCTION,
    LULL,
    OWNER,
    SPEC,
    UP,
    Lost,
    Machine,
    Moment,
    Operator,
    kills,
    spec_of,
    uid_of,
)
from tests.shops import conditions
from tests.support import config_map, eventually, manifest, secret, unique

OWNER_UID = "reconcilekit/owner-uid"

KEPT = frozenset({"claim", "archive"})
REFERENCED = frozenset({"settings", "extra", "password"})  # the collector takes these; see `Lives.referenced`
OUTSIDE = frozenset({"role", "remote"})  # only our finalizer takes these
PRUNABLE = OUTSIDE | {"extra"}
EVERYTHING = KEPT | REFERENCED | OUTSIDE
EARLY = frozenset({"extra", "archive"})  # yielded before the function reads its source, for which it may wait
# A Pod that it yields must succeed, and a ConfigMap that it reads must exist.
FINALIZE_NEEDS = ("backup", "permit")


def children(owner, ctx, wants=None):
    home, spec = owner["metadata"]["namespace"], spec_of(owner)
    wants = set(wants or spec["wants"])
    yield from named_children(home, spec["away"], wants & EARLY, {}).values()
    source = ctx.require("v1", "ConfigMap", spec["source"], namespace=spec["away"])
    settings = source["data"] | {"revision": str(spec["revision"])}
    yield from named_children(home, spec["away"], wants - EARLY, settings).values()


def finalize(owner, ctx):
    metadata, away = owner["metadata"], spec_of(owner)["away"]
    # A terminating namespace takes no record of new objects.
    if "deletionTimestamp" not in ctx.require("v1", "Namespace", metadata["namespace"])["metadata"]:
        yield backup(away, metadata["uid"])
        ctx.require("v1", "ConfigMap", f"permit-{metadata['uid']}", namespace=away)


def backup(away, uid):
    spec = {"containers": [{"name": "dump", "image": "example.invalid/dump"}]}
    return within(away, manifest("v1", "Pod", f"backup-{uid}", spec=spec))


def named_children(home, away, wants, settings):
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    possible = {
        "settings": within(home, config_map("settings", **settings)),
        "extra": within(home, config_map("extra")),
        "password": rk.generated_secret("password", namespace=home),
        "claim": within(home, manifest("v1", "PersistentVolumeClaim", "claim", spec=storage)),
        "archive": rk.with_policy(within(home, config_map("archive")), keep=True),
        "role": manifest("rbac.authorization.k8s.io/v1", "ClusterRole", home),
        "remote": within(away, config_map(home)),
    }
    return {name: possible[name] for name in sorted(wants)}


def within(namespace, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


def owners_of(live):
    return [reference["uid"] for reference in live["metadata"].get("ownerReferences", ())]


lags = st.sampled_from([BEHIND, BEHIND_ON_OWNERS, BEHIND_ON_CHILDREN])
moments = st.sampled_from([UP, DOWN]) | kills | lags
pauses = st.just(IN_FUNCTION) | st.builds(Moment, st.just("paused"), st.integers(1, 6))
cascades = st.sampled_from(["Orphan", "Background", "Foreground"])
wishes = st.sets(st.sampled_from(sorted(EVERYTHING - {"settings"}))).map(
    lambda left_out: EVERYTHING - left_out
)


@dataclass
class Life:
    """One owner, from its creation until it is gone."""

    uid: str
    is_held: bool  # by the foreign finalizer
    inherited: set  # what earlier owners left, until this one has surely taken it
    wants: frozenset = frozenset()
    claimed: set = field(default_factory=set)  # all that it may have made or taken
    ending: str = ""  # a cascade, or "Namespace"
    mishaps: set = field(default_factory=set)  # each comes once in a life, or they would crowd out the rest
    was_served: bool = False
    left_witness: bool = False  # whether a child shows that it was orphaned
    awaited: frozenset | None = None  # while its source is missing: what it will want once that exists
    finalize_needs: list = field(default_factory=list)
    is_finalized_by_us: bool = False  # whether it had our finalizer when it was deleted
    has_backup: bool = False

    @property
    def is_finalizing(self):
        return self.is_finalized_by_us and bool(self.finalize_needs)

    @property
    def is_held_up(self):
        return self.is_held or self.is_finalizing

    @property
    def yielded(self):
        return self.wants if self.awaited is None else self.awaited & EARLY


class Ledger:
    """The children as they were last seen, and which of them have a reason to go."""

    def __init__(self):
        self.seen, self.may_go, self.must_go = {}, set(), set()

    def let_go(self, names, unless_inherited):
        self.may_go |= names
        self.must_go |= names - unless_inherited

    def check(self, present):
        for name, before in self.seen.items():
            now = present.get(name)
            is_same = uid_of(now) == uid_of(before)
            if name not in self.may_go and (not is_same or "deletionTimestamp" in now["metadata"]):
                raise Lost(f"{name} was deleted")
            if is_same and name == "password" and now["data"] != before["data"]:
                raise Lost("the generated password changed")
        self.seen = present


class Lives(Machine):
    """Owners of one name, one after another."""

    def __init__(self, plane, tally):
        super().__init__(plane, tally)
        self.away = self.other.new_namespace()
        self.revision, self.has_moved = 0, False
        self.strangers, self.finalize = {}, None
        self.source = self.new_source()
        self.other.create(self.source)
        self.move_in()

    def move_in(self):
        self.home = self.other.namespace = self.other.new_namespace()
        self.possible = named_children(self.home, self.away, EVERYTHING, {})
        self.ledger, self.life = Ledger(), None
        self.unlocks_claim = False  # whether the password was ever served beside the claim, which stays

    def referenced(self):
        """With `finalize`, or beside the claim, the password is out of the collector's reach."""
        return REFERENCED - {"password"} if self.finalize or self.unlocks_claim else REFERENCED

    def outside(self):
        return OUTSIDE | {"password"} if self.finalize and not self.unlocks_claim else OUTSIDE

    def may_have_claim(self):
        return "claim" in {*self.life.claimed, *self.ledger.seen}

    def right_references(self, name):
        if name not in self.referenced() or (name == "password" and "claim" in self.life.yielded):
            return [[]]
        return [[self.life.uid], []] if name == "password" and self.may_have_claim() else [[self.life.uid]]

    def is_alive(self):
        return self.life is not None and not self.life.ending

    def is_served(self):
        return self.is_alive() and self.life.awaited is None

    # What people do

    @initialize(wants=wishes, is_held=st.booleans(), moment=st.just(UP) | kills, finalizes=st.booleans())
    def begin(self, wants, is_held, moment, finalizes):
        self.finalize = finalize if finalizes else None
        self.create(wants, is_held, moment)

    @precondition(lambda self: not self.is_alive())
    @rule(wants=wishes, is_held=st.booleans(), moment=moments)
    def create(self, wants, is_held, moment):
        if self.life and (self.life.is_held or self.other.get(OWNER)):
            self.end_life()
        with self.step("create a namesake" if self.life else "create", moment):
            metadata = {
                "name": "shop",
                "labels": {"run": self.manager},
                "annotations": self.next_spec(wants),
                "finalizers": [FOREIGN_FINALIZER] if is_held else [],
            }
            inherited = set(self.ledger.seen) - self.ledger.must_go
            self.life = Life(uid_of(self.other.create(OWNER | {"metadata": metadata})), is_held, inherited)
            self.note_wish(wants)

    @precondition(is_alive)
    @rule(wants=wishes, moment=moments)
    def edit(self, wants, moment):
        with self.step("edit", moment):
            self.state(wants)

    @precondition(is_served)
    @rule(moment=moments)
    def edit_source(self, moment):
        with self.step("edit what it reads", moment):
            self.source["data"] = {"colour": unique("colour")}
            self.other.patch(self.source, {"data": self.source["data"]})

    @precondition(is_served)
    @rule(wants=wishes, moment=moments)
    def name_a_missing_source(self, wants, moment):
        life, ledger = self.life, self.ledger
        with self.step("name a missing source", moment):
            # Nothing is let go, and a prune that was due may wait as well.
            life.awaited, self.missing = wants, self.new_source()
            life.wants |= life.yielded | (ledger.must_go & PRUNABLE)
            life.claimed |= life.yielded
            ledger.must_go -= life.wants
            self.other.patch(OWNER, {"metadata": {"annotations": self.next_spec(wants, self.missing)}})

    @precondition(lambda self: self.is_alive() and not self.is_served())
    @rule(moment=moments)
    def supply_source(self, moment):
        with self.step("supply the source", moment):
            self.source = self.missing
            self.note_wish(self.life.awaited)
            self.other.create(self.source)

    @precondition(lambda self: self.life and self.life.finalize_needs)
    @rule(index=st.sampled_from([0, -1]), moment=moments)
    def help_finalize(self, index, moment):
        life = self.life
        if life.is_finalizing and not life.has_backup:
            self.settle()
        with self.step(f"give finalize its {life.finalize_needs[index]}", moment):
            self.give(life.finalize_needs[index])

    @precondition(is_alive)
    @rule(cascade=cascades, moment=moments)
    def delete(self, cascade, moment):
        with self.step(f"delete ({cascade})", moment):
            self.delete_owner(cascade)

    @precondition(is_alive)
    @rule(cascade=cascades, wants=wishes, pause=pauses)
    def delete_during_a_visit(self, cascade, wants, pause):
        with self.step(f"delete ({cascade})", pause):
            self.state(wants)
            self.run_until_trapped()
            self.await_lull()
            self.delete_owner(cascade)
            if pause.write:
                # No guard can stop a request that is on its way and gives an old orphan to the deleted owner.
                self.ledger.may_go |= self.life.inherited & self.life.claimed & self.referenced()

    @precondition(lambda self: self.life and self.life.ending and self.life.is_held)
    @rule(moment=moments)
    def lift_foreign_finalizer(self, moment):
        with self.step("lift the foreign finalizer", moment):
            self.lift()

    @precondition(lambda self: self.life and "lost record" not in self.life.mishaps)
    @rule(moment=moments)
    def lose_record(self, moment):
        self.life.mishaps.add("lost record")
        with self.step("lose the record", moment):
            for record in self.records():
                self.other.send("DELETE", self.other.path(record))
            if self.life.ending == "Orphan" and not self.life.left_witness:
                self.ledger.may_go |= self.life.claimed & self.outside()

    @precondition(lambda self: self.is_alive() and not self.has_moved)  # it takes Kubernetes 5 s or more
    @rule(moment=moments)
    def delete_namespace(self, moment):
        with self.step("delete the namespace", moment):
            self.has_moved, self.life.ending = True, "Namespace"
            self.ledger.may_go |= EVERYTHING - OUTSIDE
            self.strangers.pop((self.home, "settings"), None)
            self.note_ending()
            self.other.delete(manifest("v1", "Namespace", self.home))
            eventually(lambda: not self.other.list("v1", "ConfigMap") and self.is_owner_deleted())
        self.end_life()
        self.move_in()

    @precondition(lambda self: self.is_served() and "two versions" not in self.life.mishaps)
    @rule(theirs=wishes)
    def run_two_versions(self, theirs):
        life, ours = self.life, self.life.wants
        with self.step("run two versions", UP):
            life.mishaps.add("two versions")
            life.claimed |= theirs
            self.ledger.may_go |= (ours ^ theirs) & PRUNABLE
            self.ledger.let_go((theirs - ours) & PRUNABLE, life.inherited)
            self.start_operator()
            rival = Operator(
                self.plane, self.manager, partial(children, wants=theirs), finalize=self.finalize
            )
            try:
                rival.start()
                eventually(lambda: rival.writes > 8 or time.monotonic() - rival.last_request > 2 * LULL)
            finally:
                rival.stop()
            self.stop_operator()  # the breaker may hold it back by now, and a restart resets that

    # What must hold

    @invariant()
    def nothing_is_lost(self):
        has_backup = self.life and self.life.is_finalized_by_us and self.other.get(self.backup())
        self.ledger.check(self.present())
        if has_backup:
            self.life.has_backup = True
        elif self.life and self.life.has_backup:
            left = self.ledger.must_go & self.ledger.seen.keys() & OUTSIDE
            if self.life.is_finalizing or left:
                raise Lost("the backup was deleted before the children")
        for stranger in self.strangers.values():
            if self.other.get(stranger) != stranger:
                raise Lost(f"a stranger's {stranger['kind']} was deleted or changed")
        if self.life and self.life.is_held:
            owner = self.other.get(OWNER)
            if not owner or FOREIGN_FINALIZER not in owner["metadata"].get("finalizers", ()):
                raise Lost("the foreign finalizer was removed")

    def unfinished(self):
        """What the operator and the garbage collector have yet to do."""
        life, present = self.life, self.present()
        todo = [f"delete {name}" for name in sorted(self.ledger.must_go & present.keys())]
        if not life.ending:
            if life.awaited is not None:
                ready = conditions(self.other.get(OWNER)).get("Ready", {})
                if (
                    ready.get("reason") != "Waiting"
                    or self.missing["metadata"]["name"] not in ready["message"]
                ):
                    todo.append("report the missing source")
            for name in sorted(life.yielded):
                live = present.get(name)
                if not live or live["metadata"]["annotations"].get(OWNER_UID) != life.uid:
                    todo.append(f"create or take {name}")
                elif owners_of(live) not in self.right_references(name):
                    todo.append(f"mend the references of {name}")
                elif name == "settings" and live["data"] != self.source["data"] | {
                    "revision": str(self.revision)
                }:
                    todo.append("update settings")
        elif life.is_finalizing:
            if not life.has_backup:
                todo.append("create the backup")
        elif not life.is_held:
            if self.other.get(OWNER):
                todo.append("release the owner")
            if self.other.get(self.backup()):
                todo.append("delete the backup")
            if self.finalize and any(
                OWNER_UID not in each["metadata"]["annotations"] for each in self.records()
            ):
                todo.append("delete the backup's record")
            todo += [f"collect {name}" for name, live in present.items() if owners_of(live)]
            if life.was_served and life.ending != "Orphan" and not present and self.records():
                todo.append("delete the record")
        return todo

    def teardown(self):
        try:
            if sys.exception() is None and self.life:
                if self.is_alive():
                    self.delete("Background", UP)
                self.end_life()
        finally:
            self.stop_operator()
            self.other.close()

    # Telling the ledger

    def next_spec(self, wants, source=None):
        self.revision += 1
        spec = {"away": self.away, "wants": sorted(wants), "revision": self.revision}
        return {SPEC: json.dumps(spec | {"source": (source or self.source)["metadata"]["name"]})}

    def state(self, wants):
        self.note_wish(wants)
        self.other.patch(OWNER, {"metadata": {"annotations": self.next_spec(wants)}})

    def note_wish(self, wants):
        life = self.life
        self.ledger.let_go((life.wants - wants) & PRUNABLE, life.inherited)
        self.ledger.must_go -= wants
        life.wants, life.awaited = wants, None
        life.claimed |= wants

    def delete_owner(self, cascade):
        life, ledger = self.life, self.ledger
        self.await_collector()  # it orphans only the children that it has seen
        self.nothing_is_lost()
        life.ending = cascade
        if cascade == "Orphan":
            ledger.must_go.clear()
            ledger.may_go |= EVERYTHING - ledger.seen.keys()  # what a visit still creates was never orphaned
            life.left_witness = "settings" in ledger.seen and life.uid in owners_of(ledger.seen["settings"])
            if not life.left_witness and not any(life.uid in owners_of(record) for record in self.records()):
                ledger.may_go |= life.claimed & self.outside()
        elif cascade == "Foreground":
            ledger.may_go |= life.claimed & self.referenced()
        self.other.delete(OWNER, propagationPolicy=cascade)
        if self.finalize:
            life.finalize_needs = list(FINALIZE_NEEDS)
            life.is_finalized_by_us = any(name.startswith("reconcilekit/") for name in self.finalizers())
            makers = {live["metadata"]["annotations"].get(OWNER_UID) for live in ledger.seen.values()}
            if life.uid in makers and not life.is_finalized_by_us:
                raise Lost("a child was made before our finalizer was on its owner")
        self.note_ending()
        if cascade == "Orphan":
            eventually(lambda: "orphan" not in self.finalizers())

    def note_ending(self):
        life = self.life
        if life.is_held_up:
            self.ledger.must_go.clear()  # a prune that was due may wait as well
        elif life.ending != "Orphan":
            going = life.claimed - KEPT - ({"password"} if self.unlocks_claim else set())
            self.ledger.let_go(going, life.inherited | ({"password"} if self.may_have_claim() else set()))

    def lift(self):
        def removed():
            at = f"/metadata/finalizers/{self.finalizers().index(FOREIGN_FINALIZER)}"
            patch = [{"op": "test", "path": at, "value": FOREIGN_FINALIZER}, {"op": "remove", "path": at}]
            return (
                self.other.send("PATCH", self.other.path(OWNER), patch, "application/json-patch+json")[0]
                == 200
            )

        self.nothing_is_lost()
        self.life.is_held = False
        self.note_ending()
        eventually(removed)

    def give(self, need):
        life = self.life
        self.nothing_is_lost()
        life.finalize_needs.remove(need)
        if not life.is_finalized_by_us:
            return
        self.note_ending()
        if need == "backup":
            self.other.patch(self.backup(), {"status": {"phase": "Succeeded"}}, subresource="status")
        else:
            self.other.create(within(self.away, config_map(f"permit-{life.uid}")))

    def end_life(self):
        self.settle()
        if self.life.finalize_needs:
            for need in list(self.life.finalize_needs):
                self.give(need)
            self.settle()
        if self.life.is_held:
            self.lift()
            self.settle()

    # Running the operator

    def new_operator(self):
        return Operator(self.plane, self.manager, children, finalize=self.finalize)

    def settle(self):
        super().settle()
        self.await_collector()
        self.nothing_is_lost()
        life, ledger = self.life, self.ledger
        ledger.must_go.clear()
        if not life.ending:
            life.was_served = True
            self.unlocks_claim |= {"password", "claim"} <= life.yielded
            life.inherited -= life.yielded
            life.claimed &= ledger.seen.keys()
            ledger.may_go &= ledger.seen.keys() - life.wants
            self.copy_marks()
        elif not life.is_held_up:
            ledger.may_go.clear()
            life.claimed.clear()

    def await_collector(self):
        """Once it has collected a new ConfigMap and a new Secret, it has seen every earlier change to those kinds."""
        if self.life.ending == "Namespace":
            return
        nobody = {"apiVersion": "v1", "kind": "Service", "name": "nobody", "uid": str(uuid.uuid4())}
        baits = [config_map("bait"), secret("bait")]
        for bait in baits:
            bait["metadata"]["ownerReferences"] = [nobody]
            self.other.create(bait)
        eventually(lambda: not any(map(self.other.get, baits)))

    # The cluster

    def present(self):
        return {name: live for name, child in self.possible.items() if (live := self.other.get(child))}

    def new_source(self):
        return within(self.away, config_map(unique("source")))

    def backup(self):
        return backup(self.away, self.life.uid)

    def records(self):
        listed = self.other.list("v1", "ConfigMap", labelSelector="applyset.kubernetes.io/id")
        return [record | {"apiVersion": "v1", "kind": "ConfigMap"} for record in listed]

    def finalizers(self):
        return (self.other.get(OWNER) or OWNER)["metadata"].get("finalizers", [])

    def is_owner_deleted(self):
        owner = self.other.get(OWNER)
        return owner is None or "deletionTimestamp" in owner["metadata"]

    def copy_marks(self):
        """Strangers put objects beside the children, with all their labels and annotations."""
        for name in (OUTSIDE | {"settings"}) & self.ledger.seen.keys():
            if (self.home, name) not in self.strangers:
                child = self.possible[name]
                marks = {key: self.ledger.seen[name]["metadata"][key] for key in ("labels", "annotations")}
                metadata = child["metadata"] | marks | {"name": unique("stranger")}
                self.strangers[self.home, name] = self.other.create(child | {"metadata": metadata})
