"""Events name the fields and the cause of a change, and the status names what a Wait withholds."""

import pytest

import reconcilekit as rk
from tests.shops import Calls, await_reason, conditions, events
from tests.support import config_map, deployment, eventually, manifest


def test_the_event_of_a_change_names_its_fields_and_its_cause(start, new_reconciler, new_owner, other):
    def shop(owner, ctx):
        size = ctx.require("v1", "ConfigMap", "sizes")["data"]["size"]
        yield config_map(colour=owner["spec"]["colour"], size=size, release=release)
        yield rk.with_policy(config_map("later", colour=owner["spec"]["colour"]), stage=1)

    def new_event():
        (message,) = eventually(lambda: {each["message"] for each in events(other, owner)} - seen)
        seen.add(message)
        return message

    release, seen, sizes = "1", set(), other.create(config_map("sizes", size="small"))
    controller, owner = start(shop), new_owner()
    assert new_event().startswith("Caused by a new owner: create")
    other.patch(owner, {"spec": {"colour": "red"}})
    assert (said := new_event()).startswith("Caused by an edit of the owner: ") and "data.colour" in said
    other.patch(sizes, {"data": {"size": "large"}})
    assert (said := new_event()).startswith("Caused by a read that changed (ConfigMap sizes): ")
    assert said.endswith("data.size") and "large" not in said
    other.patch(config_map(), {"data": {"size": "tiny"}})
    assert (said := new_event()).startswith("Caused by drift: ") and said.endswith("data.size")
    other.delete(config_map())
    assert new_event().startswith("Caused by drift: create")
    controller.stop()
    release = "2"
    start(shop, new_reconciler())
    assert (said := new_event()).startswith("Caused by a new release") and said.endswith("data.release")


def test_a_wait_gives_its_reason_and_names_what_it_withholds(start, new_owner, other):
    def shop(owner):
        frozen = config_map(**owner["spec"]) | {"immutable": True}
        yield rk.with_policy(frozen, on_immutable="recreate")
        if owner["spec"]["colour"] == "red":
            raise rk.Wait("the paint is wet", reason="Drying")

    controller = start(shop)
    owner = other.patch(await_reason(other, new_owner()), {"spec": {"colour": "red"}})
    message = conditions(await_reason(other, owner, "Drying"))["Ready"]["message"]
    assert message.startswith("the paint is wet. Withheld: recreate ConfigMap")
    assert "incomplete" not in str(controller.preview())
    with pytest.raises(rk.InputError, match="reason"):
        rk.Wait("no", reason="two words")


def test_a_failing_child_does_not_slow_the_revisits(start, new_owner, other, monkeypatch):
    monkeypatch.setattr("reconcilekit._controller.loop.backoff", lambda *_, **__: 300)
    calls = []

    def shop(_, ctx):
        calls.append(ctx.revisit(0.01))
        return [manifest("v1", "Service", "desk", spec={"ports": [{"port": 0}]})]

    start(shop)
    await_reason(other, new_owner(), "Refused")
    eventually(lambda: len(calls) > 3)


def test_no_pod_is_looked_for_until_a_controller_has_seen_the_workload(
    start, new_owner, other, audit, monkeypatch
):
    monkeypatch.setattr("reconcilekit._controller.pod_trouble.PATIENCE", 0)
    job = manifest("batch/v1", "Job", "task", spec={"template": deployment()["spec"]["template"]})
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    start(calls := Calls(lambda _: [deployment(), job]), resync=0.05)
    await_reason(other, new_owner(), "Progressing")
    calls.await_more()
    assert "pods" not in {each.resource for each in audit.requests}
