"""Orders of events that could let a release past its budget, or keep a healthy fleet waiting."""

import threading

import pytest

import reconcilekit as rk
from reconcilekit._controller import loop
from tests.rollout.fleets import Fleet, annotate, name_of, set_ready
from tests.rollout.releases import BAD, FIXED, GOOD, container_of, release
from tests.shops import await_reason
from tests.support import config_map, crd, deployment, eventually, manifest, secret

CLOSED = rk.Rollout(when=lambda owner: False)


def test_a_workload_that_the_release_adds_does_not_make_a_held_owner_unready_beforehand(fleet_of, ship):
    def function(owner, ctx):
        yield from release(BAD)(owner, ctx)
        yield deployment(f"{name_of(owner)}-added")

    fleet = fleet_of()
    ship(fleet, function, rollout=CLOSED)
    eventually(lambda: len(fleet.workloads()) == 6)
    fleet.await_halt(0)
    ship(fleet, function)
    fleet.await_halt(1)
    assert fleet.notes() == ["ready", "ready", "slot"]
    for count in (2, 3):
        set_ready(fleet, *(name + end for name in fleet.touched() for end in ("", "-added")))
        fleet.await_halt(count)
    set_ready(fleet, *fleet.workloads())
    eventually(lambda: not fleet.notes())


def test_a_release_without_pacing_ends_the_slots_of_a_halt(fleet_of, ship):
    fleet = fleet_of()
    ship(fleet, release(BAD))
    fleet.await_halt(1)
    ship(fleet, release(FIXED), rollout=None)
    eventually(lambda: {container_of(each)["image"] for each in fleet.workloads().values()} == {FIXED})
    set_ready(fleet, *fleet.names)
    eventually(lambda: not fleet.notes())


def test_a_new_image_for_a_bare_pod_is_paced(other, ship):
    def pods_of(image):
        spec = {"containers": [{"name": "main", "image": image}]}
        return lambda owner: [manifest("v1", "Pod", name_of(owner), spec=spec)]

    def images():
        return [each["spec"]["containers"][0]["image"] for each in other.list("v1", "Pod")]

    fleet = Fleet(other, 2)
    ship(fleet, pods_of(GOOD))
    eventually(lambda: len(images()) == 2)
    ship(fleet, pods_of(BAD), rollout=CLOSED)
    eventually(lambda: fleet.held().keys() == fleet.names or BAD in images())
    assert BAD not in images()


@pytest.mark.parametrize("is_halted", [True, False])
def test_an_edit_that_waits_is_not_held_after_a_restart(fleet_of, ship, is_halted):
    def function(owner, ctx):
        if owner["spec"]["colour"] == "green":
            raise rk.Wait("not yet", reason="Mixing")
        return release(image)(owner, ctx)

    fleet, image = fleet_of(), BAD if is_halted else GOOD
    rollout = rk.Rollout() if is_halted else CLOSED
    ship(fleet, function, rollout=rollout)
    edited = min(fleet.names - fleet.await_halt(1) if is_halted else fleet.names)
    fleet.other.patch(fleet.owner(edited), {"spec": {"colour": "green"}})
    await_reason(fleet.other, fleet.owner(edited), "Mixing")
    ship(fleet, release(image), rollout=rollout)
    eventually(lambda: container_of(fleet.workloads()[edited])["env"][0]["value"] == "green")


def test_a_new_service_that_needs_an_old_ones_port_is_held(fleet_of, ship, other):
    def serving(image, suffix, port=None):
        def function(owner, ctx):
            yield from release(image)(owner, ctx)
            if name_of(owner) == "shop0":
                spec = {"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}
                yield manifest("v1", "Service", f"shop0-{suffix}", spec=spec)

        return function

    def ports():
        return {name_of(each): each["spec"]["ports"][0]["nodePort"] for each in other.list("v1", "Service")}

    fleet = fleet_of(serving(GOOD, "old"))
    port = ports()["shop0-old"]
    ship(fleet, serving(FIXED, "new", port), rollout=CLOSED)
    fleet.await_halt(0)
    assert ports() == {"shop0-old": port}
    assert fleet.having("Ready", "True").keys() == fleet.names
    annotate(fleet, "shop0", "rollout", "now")
    eventually(lambda: ports() == {"shop0-new": port})


@pytest.mark.parametrize("hangs_from", ["the start", "its turn"])
def test_a_hung_function_is_not_waited_for(fleet_of, ship, monkeypatch, hangs_from):
    monkeypatch.setattr(loop, "HUNG_AFTER", 0.3)
    hung, returns, is_armed = [], threading.Event(), [hangs_from == "the start"]

    def on_call(name):
        if is_armed[0] and not hung and (hangs_from == "the start" or name not in fleet.touched()):
            hung.append(name)
            returns.wait(60)

    fleet = fleet_of()
    try:
        ship(fleet, release(FIXED, on_call=on_call))
        eventually(lambda: len(fleet.touched()) == 1 and len(fleet.held()) == 2 - len(hung))
        is_armed[0] = True
        set_ready(fleet, *fleet.touched())
        eventually(lambda: hung and fleet.touched() == fleet.names - {*hung})
    finally:
        returns.set()


def test_a_job_that_replaces_an_old_one_is_held(other, ship):
    def migrating(image, version):
        def function(owner):
            pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}
            yield manifest("batch/v1", "Job", f"{name_of(owner)}-{version}", spec={"template": {"spec": pod}})
            yield deployment(name_of(owner), image)

        return function

    def jobs():
        return {name_of(each) for each in other.list("batch/v1", "Job")}

    fleet = Fleet(other, 1)
    ship(fleet, migrating(GOOD, 1))
    eventually(lambda: jobs() and fleet.workloads())
    ship(fleet, migrating(BAD, 2), rollout=CLOSED)
    fleet.await_halt(0)
    assert jobs() == {"shop0-1"}


def test_a_preview_during_a_halt_names_the_owner_that_has_the_slot(fleet_of, ship, reconciler, namespace):
    fleet = fleet_of()
    ship(fleet, release(BAD))
    (holder,) = fleet.await_halt(1)
    preview = str(rk.Controller(reconciler, *fleet.kind, release(FIXED), namespace=namespace).preview())
    assert f"1 owner would go first, and 2 would wait. First: KeyedShop {namespace}/{holder}" in preview


def test_an_owner_that_has_never_got_past_a_wait_halts_nobody(fleet_of, ship, other):
    def waiting(image):
        def function(owner, ctx):
            yield config_map(f"{name_of(owner)}-version", image=image)
            if name_of(owner) == "stuck":
                raise rk.Wait("it has no licence")
            yield from release(image)(owner, ctx)

        return function

    fleet = fleet_of(waiting(GOOD))
    stuck = fleet.owner("stuck") | {"spec": {"colour": "blue"}}
    stuck["metadata"]["labels"] = {"ring": "first"}
    other.create(stuck)
    eventually(lambda: "stuck" in fleet.having("Ready", "False"))
    ship(fleet, waiting(FIXED), rollout=rk.Rollout(at_once=3, first="ring=first"))
    eventually(lambda: fleet.touched() == fleet.names)
    set_ready(fleet, *fleet.names)
    eventually(lambda: other.get(config_map("stuck-version"))["data"]["image"] == FIXED)


@pytest.mark.parametrize("waits", [False, True])
def test_a_secret_that_a_new_child_brings_is_a_part_of_the_release(fleet_of, ship, other, waits):
    def function(owner, ctx):
        yield manifest("v1", "ServiceAccount", name_of(owner))  # stands for a Certificate
        if not ctx.get("v1", "Secret", name_of(owner)) and waits:
            raise rk.Wait("its Secret is missing")
        seen[name_of(owner)] = ctx.get("v1", "Secret", name_of(owner))
        yield from release(BAD)(owner, ctx)

    fleet, seen = fleet_of(), {}
    ship(fleet, function)
    eventually(lambda: {name_of(each) for each in other.list("v1", "ServiceAccount")} >= fleet.names)
    for name in fleet.names:
        other.create(secret(name, key="issued"))
    eventually(lambda: all(map(seen.get, fleet.names)))
    rotated = min(fleet.names - fleet.await_halt(1))
    other.patch(secret(rotated), {"stringData": {"key": "rotated"}})
    assert rotated in fleet.await_halt(2)


def test_keep_frees_a_child_whose_change_is_held(fleet_of, ship, other):
    fleet = fleet_of()
    ship(fleet, release(BAD), rollout=CLOSED)
    fleet.await_halt(0)
    other.patch(deployment("shop0"), {"metadata": {"annotations": {"reconcilekit/keep": "true"}}})
    eventually(lambda: "ownerReferences" not in fleet.workloads()["shop0"]["metadata"])
    assert not fleet.touched()


def test_taking_back_a_workloads_fields_does_not_bring_the_release(fleet_of, ship, other):
    fleet = fleet_of()
    ship(fleet, None)
    for name in fleet.names:
        other.patch(deployment(name), {"metadata": {"managedFields": [{}]}})
    ship(fleet, release(BAD))
    fleet.await_halt(1)


def test_freeing_a_password_before_a_wait_takes_no_slot(other, ship):
    def function(owner):
        yield rk.generated_secret(name_of(owner))
        raise rk.Wait("it has no licence")

    def references():
        return [each["metadata"].get("ownerReferences") for each in other.list("v1", "Secret")]

    fleet = Fleet(other, 2)
    ship(fleet, function, status=False)
    eventually(lambda: len(references()) == 2)
    ship(fleet, function, status=False, finalize=lambda owner: [])
    eventually(lambda: references() == [None, None])
    assert not fleet.notes()


@pytest.mark.parametrize("subresource", [True, False])
def test_a_new_default_in_the_crd_is_no_edit(other, ship, subresource):
    definition, seen = crd("Store", f"{other.namespace}.example.com"), set()
    (version,) = definition["spec"]["versions"]
    if not subresource:
        del version["subresources"]
    other.apply(definition)

    def function(owner, ctx):
        yield from release(BAD)(owner, ctx)
        if "size" in owner["spec"] and owner["metadata"].get("labels", {}).get("round") == "2":
            seen.add(name_of(owner))

    fleet = Fleet(other, 0)
    fleet.kind, fleet.names = (f"{definition['spec']['group']}/v1", "Store"), {"shop0", "shop1"}
    for name in fleet.names:
        other.create(fleet.owner(name) | {"spec": {"colour": "blue"}})
    ship(fleet, release(GOOD))
    eventually(lambda: len(fleet.workloads()) == 2)
    ship(fleet, function, rollout=CLOSED)
    fleet.await_halt(0)
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    version["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec | {
        "properties": {"size": {"type": "integer", "default": 1}}
    }
    other.apply(definition)
    eventually(lambda: "size" in other.get(fleet.owner("shop0"))["spec"])
    other.patch(fleet.owner("shop0"), {"metadata": {"labels": {"round": "2"}}})
    other.patch(fleet.owner("shop1"), {"spec": {"colour": "green"}})
    eventually(lambda: seen and "shop1" in fleet.touched())
    ship(fleet, None)
    assert fleet.touched() == {"shop1"}


def test_an_update_that_a_release_without_notes_has_finished_exempts_nobody(fleet_of, ship, other):
    fleet = fleet_of()
    ship(fleet, None)
    # As after going back to 0.2.0, which makes the owners Ready and leaves their notes.
    for record in other.list("v1", "ConfigMap"):
        if "applyset.kubernetes.io/id" in record["metadata"].get("labels", {}):
            note = f"begun {record['metadata']['ownerReferences'][0]['uid']}"
            patch = {"metadata": {"annotations": {"reconcilekit/note-rollout": note}}}
            other.patch(config_map(name_of(record)), patch, manager="operator/notes")
    assert fleet.notes() == ["begun"] * 3
    ship(fleet, release(BAD))
    fleet.await_halt(1)
    ship(fleet, release(GOOD))
    eventually(lambda: not fleet.touched())
    set_ready(fleet, *fleet.names)
    eventually(lambda: not fleet.notes())
