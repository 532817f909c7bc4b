"""Another manager edits, removes and reorders desired fields at random. Every edit is seen and mended."""

import random

import pytest

from tests.generated import application, corpus_or_generated
from tests.oracle import holds, random_edit, stored_form
from tests.support import PATCH_TYPES, eventually


def edit_and_mend(reconciler, other, objects, edits, seed):
    chance, made = random.Random(seed), 0
    for obj in objects:
        reconciler.reconcile([obj], name=obj["kind"] + obj["metadata"]["name"])
    while made < edits:
        obj = chance.choice(objects)
        where, desired, before = (
            {"name": obj["kind"] + obj["metadata"]["name"]},
            stored_form(obj),
            other.get(obj),
        )
        edit = random_edit(chance, desired, before)
        status, edited = other.send(
            "PATCH", other.path(obj), [edit], PATCH_TYPES["json"], fieldManager="rival"
        )
        if status != 200 or holds(edited, desired):
            continue  # the server refused the edit, or undid it with a default
        made += 1
        plan = eventually(lambda obj=obj, where=where: reconciler.plan([obj], **where), timeout=10)
        assert [(action.reason, bool(action.changes)) for action in plan.actions] == [("drift", True)], edit
        reconciler.apply(plan)
        assert holds(other.get(obj), desired), edit
        assert not reconciler.plan([obj], **where), edit


@pytest.mark.parametrize(("cache", "seed"), [(False, 1), (True, 2)])
def test_every_edit_to_an_application_is_mended(new_reconciler, other, cache, seed):
    objects = application(0)
    edit_and_mend(new_reconciler(cache=cache, breaker=False), other, objects + objects[-1:] * 6, 150, seed)


@pytest.mark.slow
def test_every_edit_to_real_manifests_is_mended(request, new_reconciler, other):
    kinds = (
        "Deployment",
        "DaemonSet",
        "Service",
        "NetworkPolicy",
        "ServiceAccount",
        "PodDisruptionBudget",
        "Role",
    )
    objects = [obj for obj in corpus_or_generated(request.config, 2) if obj["kind"] in kinds]
    unique = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
    for obj in unique.values():
        obj["metadata"].pop("namespace", None)
    edit_and_mend(new_reconciler(breaker=False), other, list(unique.values()), 200, seed=3)


def test_an_edited_port_number_is_mended_where_plain_apply_never_can(direct, other):
    service = application(0)[5]
    direct.reconcile([service], name="set")
    other.patch(service, [{"op": "replace", "path": "/spec/ports/0/port", "value": 81}])
    plain = other.send(
        "PATCH", other.path(service), service, PATCH_TYPES["apply"], fieldManager="x", force="true"
    )
    assert plain[0] == 422

    result = direct.reconcile([service], name="set")

    live = other.get(service)
    assert [port["port"] for port in live["spec"]["ports"]] == [80, 9090]
    assert [entry["manager"] for entry in live["metadata"]["managedFields"]] == ["operator"]
    assert {change.path for change in result.outcomes[0].changes} == {
        "spec.ports[port=80]",
        "spec.ports[port=81]",
    }
