"""A preview names what the loop then does, over random releases of one operator. PREVIEW_SEEDS=100 tries more."""

import json
import os
import random
import re
from dataclasses import dataclass, replace
from functools import partial

import pytest

import reconcilekit as rk
from tests.access import RBAC, access, without_escalation
from tests.shops import install_kind
from tests.support import PATCH_TYPES, config_map, deployment, eventually, manifest

WORKLOADS = ("Deployment", "StatefulSet")
KINDS = {"ConfigMap": "v1", "Role": RBAC, "RoleBinding": RBAC} | dict.fromkeys(WORKLOADS, "apps/v1")
PARTS = (*["ConfigMap"] * 3, *WORKLOADS * 2, "access", "once", "effect", "gate", "wait")
RELEASES = 6


@dataclass(frozen=True)
class Part:
    """One statement of the function."""

    kind: str
    name: str
    value: int = 0
    stage: int = 0
    size: int = 1
    reads: str = ""  # a ConfigMap, which may be yielded earlier, later or not at all


def edited(parts, chance, names):
    """The next release: some parts are added, changed, moved, renamed or dropped."""
    parts = [each for each in parts if each.kind != "wait" or chance.random() < 0.4]
    for _ in range(chance.randint(3, 7) if parts else 5):
        configs = [each.name for each in parts if each.kind == "ConfigMap"]
        reads, stage = chance.choice(["", *configs * 2]), chance.choice([0, 0, 1, 2])
        if len(parts) < 5 or chance.random() < 0.2:
            new = Part(chance.choice(PARTS), next(names), stage=stage, reads=reads)
            parts.insert(chance.randint(len(parts) // 2, len(parts)), new)
            continue
        old = parts[index := chance.randrange(len(parts))]
        other_kind = chance.choice(WORKLOADS) if old.kind in WORKLOADS else old.kind
        changes = [{"value": old.value + 1}] * 3 + [
            {"size": old.size + 1},
            {"stage": stage},
            {"reads": reads},
        ]
        change = chance.choice([*changes, {"name": next(names), "kind": other_kind}, None])
        parts[index : index + 1] = [replace(old, **change)] if change else []
    return parts


def function_of(parts, ran):
    def children(owner, ctx):
        yield config_map("always")
        for index, part in enumerate(parts):
            staged, earlier = partial(rk.with_policy, stage=part.stage), parts[:index]
            if part.kind in ("ConfigMap", *WORKLOADS):
                yield staged(child_of(part, earlier, ctx))
            elif part.kind == "access":
                yield from map(staged, access(part.name, ["get", "list", "watch"][: part.value % 3 + 1]))
            elif part.kind == "once":
                yield rk.Effect(
                    part.name,
                    partial(ran.append, (part.name, part.value)),
                    once=str(part.value),
                    stage=part.stage,
                )
            elif part.kind == "effect" and (part.name, part.value) not in ran:
                yield rk.Effect(part.name, partial(ran.append, (part.name, part.value)), stage=part.stage)
            elif part.kind == "wait":
                raise rk.Wait(f"closed by {part.name}")
            elif part.kind == "gate":
                for workload in (each for each in earlier if each.kind in WORKLOADS):
                    live = ctx.require("apps/v1", workload.kind, workload.name)
                    if live.get("status", {}).get("observedGeneration") != live["metadata"]["generation"]:
                        raise rk.Wait("starting")

    return children


def child_of(part, earlier, ctx):
    """A ConfigMap reads only earlier ones, so that there is no circle."""
    is_yielded, seen = any(each.name == part.reads for each in earlier), "saw"
    if part.reads and (is_yielded or part.kind in WORKLOADS):
        source = (ctx.require if is_yielded else ctx.get)("v1", "ConfigMap", part.reads)
        seen = "{seen}/{value}".format(**source["data"]) if source else seen
    if part.kind == "ConfigMap":
        return config_map(part.name, value=str(part.value), seen=seen)
    made = deployment(part.name, f"example.invalid/app:{part.value}") | {"kind": part.kind}
    made["spec"]["replicas"] = part.size
    made["spec"]["template"]["metadata"]["annotations"] = {"seen": seen}
    return made


def children_on(other):
    """Each child with what shows that it was written, its pod template and its data."""
    return {
        (kind, each["metadata"]["name"]): (
            each["metadata"].get("generation") or each["metadata"]["resourceVersion"],
            each["metadata"].get("annotations"),
            each.get("spec", {}).get("template"),
            each.get("data"),
        )
        for kind, api_version in KINDS.items()
        for each in other.list(api_version, kind)
        if each["metadata"]["name"].startswith(("part-", "always"))
    }


def report_ready(other, kind, live):
    """As its controller would. It may just have been pruned, so the reply does not matter."""
    counts = ("replicas", "readyReplicas", "availableReplicas", "updatedReplicas")
    status = dict.fromkeys(counts, live["spec"]["replicas"]) | {
        "observedGeneration": live["metadata"]["generation"]
    }
    if live["status"] != status:
        path = other.path(manifest("apps/v1", kind, live["metadata"]["name"]))
        other.send("PATCH", f"{path}/status", {"status": status}, PATCH_TYPES["merge"])


def seen_in(value):
    """What a child, or a change to one, says that the function has read."""
    return re.findall(r"saw[^'\"]*", str(value))


def settle(make_controller, other, ran):
    """Run the loop until two visits in a row leave nothing to do, beyond what a lasting Wait withholds."""
    quiet = []

    def note(owner, result):
        withheld = {each.action.ref for each in result.outcomes if each.action.verb == "delete"}
        awaited = [each for each in result.waiting if each.ref not in withheld]
        is_closed = awaited and all(each.reason.startswith("closed") for each in awaited)
        quiet.append(not result.changed and (result.ready or bool(is_closed)))
        return {}

    def is_settled():
        for kind in WORKLOADS:
            for live in other.list("apps/v1", kind):
                report_ready(other, kind, live)
        controller.enqueue("shop", other.namespace)
        return quiet[-2:] == [True, True]

    with make_controller(status=note) as controller:
        eventually(is_settled, 20)


@pytest.mark.parametrize("seed", range(int(os.getenv("PREVIEW_SEEDS", "4"))))
def test_a_preview_names_what_the_loop_then_does(seed, plane, user, new_reconciler, new_owner, other, audit):
    chance, names, parts, ran = random.Random(seed), (f"part-{n}" for n in range(1000)), [], []
    owner, before = new_owner(), {}
    reconciler = new_reconciler(
        using=without_escalation(plane, other, user), cache_namespaces=[other.namespace]
    )
    for release in range(RELEASES):
        story = f"from {parts}\nto {(parts := edited(parts, chance, names))}\n"
        if chance.random() < 0.3:  # the owner's own change is not paced
            other.patch(owner, {"spec": {"release": release}})
        arguments = (reconciler, *install_kind(other), function_of(parts, ran))
        make_controller = partial(rk.Controller, *arguments, namespace=other.namespace)

        audit.reset()
        runs, preview = len(ran), make_controller().preview()
        assert (audit.writes, ran[runs:], dict(preview.errors)) == ([], [], {}), story
        said = {(each.verb, each.ref.kind, each.ref.name) for plan in preview.plans.values() for each in plan}
        said |= {("roll", ref.kind, ref.name) for ref in preview.rolls}
        said |= {("run", name) for names_of_owner in preview.effects.values() for name in names_of_owner}

        settle(make_controller, other, ran)
        after = children_on(other)
        done = {("create", *key) for key in after.keys() - before.keys()}
        done |= {("delete", *key) for key in before.keys() - after.keys()}
        for key in before.keys() & after.keys():
            done |= {("update", *key)} if before[key] != after[key] else set()
            done |= {("roll", *key)} if before[key][2] != after[key][2] else set()
        done |= {("run", name) for name, _ in ran[runs:]}
        before = after

        doubts = [
            each["incomplete"] for each in json.loads(preview.to_json())["owners"] if each["incomplete"]
        ]
        assert all("starting" in each or "closed" in each for each in doubts), story + str(preview)
        assert said <= done if doubts else said == done, story + str(preview)
        for action in (each for plan in preview.plans.values() for each in plan if not doubts):
            if promised := seen_in([change.after for change in action.changes]):
                assert promised == seen_in(after[action.ref.kind, action.ref.name]), story + str(preview)
