import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

import reconcilekit as rk
from reconcilekit._controller import status_patch
from reconcilekit.testing import FaultyProxy
from tests.shops import conditions, events
from tests.support import config_map, deployment, manifest, secret

UP = rk.Condition("Ready", True, "Up", "all is well")
DOWN = rk.Condition("Ready", False, "Down")
THEIRS = {"type": "Audited", "status": "True", "reason": "Passed"}

every_shape = pytest.mark.parametrize(
    ("shape", "subresource"), [("keyed", True), ("atomic", True), ("keyed", False), ("atomic", False)]
)


@pytest.fixture
def writer(reconciler):
    return rk.StatusWriter(reconciler)


@every_shape
def test_the_same_status_is_written_once_from_stale_copies_and_after_a_restart(
    writer, new_reconciler, new_owner, other, audit, shape, subresource
):
    stale = new_owner(shape=shape, subresource=subresource)
    untouched = copy.deepcopy(stale)
    assert writer.write(stale, [UP], {"url": "x"})
    live = other.get(stale)
    generation = live["metadata"]["generation"]
    assert (
        conditions(live)["Ready"]["observedGeneration"] == live["status"]["observedGeneration"] == generation
    )
    audit.reset()
    assert not writer.write(stale, [UP], {"url": "x"})
    assert not writer.write(live, [UP], {"url": "x"})
    assert audit.requests == []
    for given in (stale, live):
        assert not rk.StatusWriter(new_reconciler()).write(given, [UP], {"url": "x"})
    assert audit.writes == []
    assert stale == untouched


@every_shape
def test_a_stale_copy_that_agrees_with_us_does_not_hide_a_difference(
    writer, new_reconciler, new_owner, other, shape, subresource
):
    owner = new_owner(shape=shape, subresource=subresource)
    writer.write(owner, [UP])
    was_up = other.get(owner)
    for second in (writer, rk.StatusWriter(new_reconciler())):
        assert rk.StatusWriter(new_reconciler()).write(was_up, [DOWN])
        assert second.write(was_up if second is not writer else other.get(owner), [UP])
        assert conditions(other.get(owner))["Ready"]["status"] == "True"


@every_shape
def test_conditions_that_others_added_since_our_copy_stay(writer, new_owner, other, shape, subresource):
    owner = new_owner(shape=shape, subresource=subresource)
    theirs = {"status": {"conditions": [THEIRS], "auditor": "x"}}
    other.patch(owner, theirs, subresource="status" if subresource else None)
    writer.write(owner, [UP])
    writer.write(owner, [DOWN])
    live = other.get(owner)
    assert conditions(live)["Audited"] == THEIRS
    assert (conditions(live)["Ready"]["reason"], live["status"]["auditor"]) == ("Down", "x")
    assert len(live["status"]["conditions"]) == 2


@pytest.mark.parametrize("shape", ["keyed", "atomic"])
def test_racing_managers_meet_no_conflict_and_lose_nothing(new_reconciler, new_owner, other, audit, shape):
    owner = new_owner(shape=shape)
    writers = {name: rk.StatusWriter(new_reconciler(name)) for name in "ABCD"}

    def count(name, steps=range(1, 11)):
        for step in steps:
            assert writers[name].write(owner, [rk.Condition(name, True, "Counting", str(step))])

    for name in writers:
        count(name, [0])
    audit.reset()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, writers))
    assert {name: entry["message"] for name, entry in conditions(other.get(owner)).items()} == dict.fromkeys(
        "ABCD", "10"
    )
    assert len(audit.writes) == 40
    assert {write.status for write in audit.writes} <= {200, None}


@pytest.mark.parametrize("at_first", [None, [THEIRS]])
def test_a_list_that_is_rearranged_as_we_write_is_left_alone(
    plane, new_reconciler, new_owner, other, at_first
):
    owner = new_owner(shape="atomic")
    if at_first:
        other.patch(owner, {"status": {"conditions": at_first}}, subresource="status")
    rearranged = [{"type": "Late", "status": "True"}, THEIRS]

    def interfere(request):
        if request.is_write:
            other.patch(owner, {"status": {"conditions": rearranged}}, subresource="status")

    with FaultyProxy(plane) as proxy:
        proxy.fault = interfere
        with pytest.raises(rk.StalePlanError, match="rearranged"):
            rk.StatusWriter(new_reconciler(using=proxy.credentials)).write(owner, [UP])
        assert sum(request.is_write for request in proxy.requests) == 1
    assert other.get(owner)["status"]["conditions"] == rearranged


def test_a_lost_reply_neither_doubles_a_condition_nor_fails(plane, new_reconciler, new_owner, other):
    owner = new_owner(shape="atomic")
    other.patch(owner, {"status": {"conditions": [THEIRS]}}, subresource="status")
    faults = ["lose_reply"]
    with FaultyProxy(plane) as proxy:
        proxy.fault = lambda request: faults.pop() if request.is_write and faults else None
        assert rk.StatusWriter(new_reconciler(using=proxy.credentials)).write(owner, [UP])
    assert [entry["type"] for entry in other.get(owner)["status"]["conditions"]] == ["Ready", "Audited"]


def test_the_transition_time_moves_only_when_the_status_does(writer, new_owner, other, monkeypatch):
    owner = new_owner()

    def since(year, condition):
        monkeypatch.setattr(status_patch, "timestamp", lambda: f"{year}-01-01T00:00:00Z")
        assert writer.write(other.get(owner), [condition])
        return int(conditions(other.get(owner))["Ready"]["lastTransitionTime"][:4])

    assert since(2001, UP) == 2001
    assert since(2002, rk.Condition("Ready", True, "Other", "words")) == 2001
    other.patch(owner, {"spec": {"colour": "red"}})
    assert since(2003, UP) == 2001
    assert since(2004, DOWN) == 2004
    assert since(2005, rk.Condition("Ready", None, "Lost")) == 2005


@pytest.mark.parametrize("subresource", [True, False])
def test_a_report_on_an_old_spec_neither_claims_the_new_one_nor_replaces_its_report(
    writer, new_owner, other, subresource
):
    old = new_owner(subresource=subresource)
    new = other.patch(old, {"spec": {"colour": "red"}})
    writer.write(old, [DOWN])
    assert other.get(old)["status"]["observedGeneration"] == 1
    assert writer.write(new, [UP])
    assert not writer.write(old, [DOWN])
    assert conditions(other.get(old))["Ready"]["reason"] == "Up"


def test_a_generation_from_a_restored_backup_is_overwritten(writer, new_owner, other):
    owner = other.patch(new_owner(), {"status": {"observedGeneration": 9}}, subresource="status")
    assert writer.write(owner, [UP])
    assert other.get(owner)["status"]["observedGeneration"] == 1


def test_two_managers_without_a_subresource_stop_chasing_the_generation(new_reconciler, new_owner, other):
    owner = new_owner(subresource=False)
    writers = {name: rk.StatusWriter(new_reconciler(name)) for name in "AB"}
    rounds = [
        [writer.write(other.get(owner), [rk.Condition(name, True, "Up")]) for name, writer in writers.items()]
        for _ in range(6)
    ]
    assert rounds[0] == [True, True]
    assert rounds[-1] == [False, False]


def test_fields_that_the_crd_drops_are_named_and_not_written_again(
    writer, new_reconciler, new_owner, audit, logs
):
    owner = new_owner(shape="narrow")
    assert writer.write(owner, [UP], {"url": "x"})
    assert "/status/url" in next(log for log in logs if log["event"] == "status.dropped")["fields"]
    audit.reset()
    assert not writer.write(owner, [UP], {"url": "x"})
    assert not rk.StatusWriter(new_reconciler()).write(owner, [UP], {"url": "x"})
    assert audit.writes == []
    with pytest.raises(rk.ApiError, match="count"):
        writer.write(owner, fields={"count": "many"})


def test_a_field_set_to_none_goes_and_odd_text_stays_text(writer, new_owner, other):
    owner = new_owner()
    writer.write(owner, [rk.Condition("Ready", True, "Up", "\x1b[2J" + "é" * 9000)], {"a/b~": 1, "gone": 2})
    assert writer.write(owner, fields={"gone": None, "never": None})
    assert not writer.write(owner, fields={"gone": None})
    status = other.get(owner)["status"]
    assert status.keys() == {"a/b~", "conditions", "observedGeneration"}
    assert status["conditions"][0]["message"].startswith("\\u001b[2Jé")
    assert len(status["conditions"][0]["message"].encode()) <= 4096


def test_a_namesake_of_a_deleted_owner_gets_no_status(writer, new_owner, other):
    first = new_owner()
    other.delete(first)
    second = new_owner()
    with pytest.raises(rk.StalePlanError, match="deleted or replaced"):
        writer.write(first, [UP])
    assert "status" not in other.get(second)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda writer, owner: rk.Condition("Ready", "True", "Up"), "status"),
        (lambda writer, owner: rk.Condition("Ready", True, "two words"), "reason"),
        (lambda writer, owner: rk.Condition("", True, "Up"), "type"),
        (lambda writer, owner: writer.write(owner, ["Ready"]), "Condition"),
        (lambda writer, owner: writer.write(owner, [{"type": "Ready"}]), "status"),
        (lambda writer, owner: writer.write(owner, fields={"conditions": []}), "erase"),
        (lambda writer, owner: writer.write(config_map(), [UP]), "uid"),
        (lambda writer, owner: writer.report(owner, None), "outcome"),
    ],
)
def test_bad_input_is_named(writer, new_owner, call, complaint):
    with pytest.raises(rk.InputError, match=complaint):
        call(writer, new_owner())


def test_a_report_says_what_changed_and_what_it_waits_for(writer, reconciler, new_owner, other, audit):
    owner = new_owner()
    desired = [deployment(), secret(password="hunter2")]
    assert writer.report(owner, reconciler.reconcile(desired, owner=owner))
    live = other.get(owner)
    assert live["status"]["plan"].startswith("2 to create")
    assert conditions(live)["Ready"]["reason"] == "Progressing"
    assert "Deployment" in conditions(live)["Ready"]["message"]
    assert [(event["reason"], event["type"]) for event in events(other, owner)] == [("Changed", "Normal")]
    assert "hunter2" not in str([live, events(other, owner)])
    audit.reset()
    assert not writer.report(owner, reconciler.reconcile(desired, owner=owner))
    assert audit.writes == []


def test_a_failure_is_one_event_until_it_comes_back(writer, reconciler, new_reconciler, new_owner, other):
    owner, error = new_owner(), rk.InputError("spec.colour: no such colour")
    for each in (writer, writer, rk.StatusWriter(new_reconciler())):
        each.report(owner, error)
    assert [(event["reason"], event["count"]) for event in events(other, owner)] == [("InvalidInput", 1)]
    assert conditions(other.get(owner))["Stalled"]["status"] == "True"
    writer.report(owner, reconciler.reconcile([], owner=owner))
    assert conditions(other.get(owner))["Stalled"]["status"] == "False"
    writer.report(owner, error)
    assert [event["count"] for event in events(other, owner)] == [2]


def test_a_runaway_names_field_values_and_rival_once_while_its_countdown_moves(
    direct, new_owner, other, audit
):
    owner, writer = new_owner(), rk.StatusWriter(direct)

    def fight():
        for _ in range(20):
            direct.reconcile([config_map()], owner=owner)
            other.patch(config_map(), {"data": {"colour": "red"}}, manager="rival")

    with pytest.raises(rk.ApplyError) as caught:
        fight()
    writer.report(owner, caught.value)
    ready, (event,) = conditions(other.get(owner))["Ready"], events(other, owner)
    assert ready["reason"] == event["reason"] == "Runaway"
    for word in ("data.colour", "red", "blue", "rival"):
        assert word in ready["message"]
        assert word in event["message"]
    held = caught.value.result.failures[0].error
    later = str(held).replace(f" {held.retry_after:.0f} s", " 12345 s")
    assert later != str(held)
    held.args = (later,)
    audit.reset()
    assert not writer.report(owner, caught.value)
    assert audit.requests == []


def test_a_warning_surfaces_once_though_its_count_moves(writer, reconciler, new_owner, other):
    owner = new_owner()
    for step in range(7):
        writer.report(owner, reconciler.reconcile([config_map(now=str(step))], owner=owner))
    (warning,) = [event for event in events(other, owner) if event["type"] == "Warning"]
    assert (warning["reason"], warning["count"]) == ("ReconcileWarning", 1)
    assert "data.now" in warning["message"]
    assert "data.now" in conditions(other.get(owner))["Ready"]["message"]


def test_an_event_is_recorded_once_also_across_a_restart(writer, new_reconciler, new_owner, other, audit):
    owner = new_owner()
    assert writer.event(owner, "BackedUp", "to bucket a")
    assert not writer.event(owner, "BackedUp", "to bucket a")
    assert not rk.StatusWriter(new_reconciler()).event(owner, "BackedUp", "to bucket a")
    assert len(audit.writes) == len(events(other, owner)) == 1


def test_a_flood_of_events_is_cut_off_and_leaves_room_for_warnings(writer, new_owner):
    owner = new_owner()
    assert sum(writer.event(owner, "Tick", str(step)) for step in range(40)) == 25
    assert writer.event(owner, "Broken", "it broke", warning=True)


def test_a_refused_event_fails_nothing(plane, new_reconciler, new_owner, logs):
    nobody = rk.Credentials.from_kubeconfig(plane.kubeconfig_for("nobody", groups=()))
    assert not rk.StatusWriter(new_reconciler(using=nobody)).event(new_owner(), "Tick", "one")
    assert "forbidden" in next(log for log in logs if log["event"] == "event.failed")["error"]


def test_a_cluster_scoped_owner_gets_events_and_a_stored_plan(writer, other, namespace):
    owner = other.get(manifest("v1", "Namespace", namespace))
    assert writer.event(owner, "Tick", "one")
    name = writer.store_plan(owner, rk.ActionPlan.between([], [config_map()]))
    assert other.get(config_map(name))["metadata"]["ownerReferences"][0]["name"] == namespace


def test_a_plan_is_stored_once_and_cut_to_fit(reconciler, new_reconciler, new_owner, other, audit):
    owner, writer = new_owner(), rk.StatusWriter(reconciler, plan="configmap")
    result = reconciler.reconcile([config_map()], owner=owner)
    writer.report(owner, result)
    stored = config_map(other.get(owner)["status"]["planConfigMap"])
    assert other.get(stored)["data"]["plan"] == str(result.plan)
    audit.reset()
    writer.store_plan(owner, result.plan)
    rk.StatusWriter(new_reconciler()).store_plan(owner, result.plan)
    assert not reconciler.reconcile([config_map()], owner=owner, prune=True).changed
    assert audit.writes == []
    data = {f"key{index}": "é" * 50 for index in range(10)}
    huge = rk.ActionPlan.between([], [config_map(f"map{index}", **data) for index in range(1000)])
    assert len(str(huge).encode()) > 2**20
    writer.store_plan(owner, huge)
    assert other.get(stored)["data"]["plan"].endswith("…")
