import contextlib
import contextvars
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

import reconcilekit as rk
from reconcilekit._runs import watches
from reconcilekit._waiting import cancellation
from reconcilekit.testing import Fate, FaultyProxy, Kubelet
from tests.pods.samples import small_pod
from tests.support import config_map, eventually, manifest

TEMPLATE = rk.PodTemplate(small_pod())
HELPER = {"name": "helper", "image": "example.invalid/helper:1"}


@pytest.fixture
def plane(control_plane_with_controllers):
    return control_plane_with_controllers


class Scene:
    """Runners whose calls go on in the background, and a kubelet that waits to be told."""

    def __init__(self, stack, plane, other, credentials):
        self._stack, self._other, self._credentials = stack, other, credentials
        self._threads = stack.enter_context(ThreadPoolExecutor(32))
        self.fate, self.seen = Fate.pending(), []
        self.kubelet = stack.enter_context(Kubelet(plane, other.namespace, self._choose))
        self.runner = self.new_runner()

    def _choose(self, pod):
        self.seen.append(pod)
        return self.fate(pod) if callable(self.fate) else self.fate

    def new_runner(self, credentials=None, **options):
        return self._stack.enter_context(
            rk.PodRunner(credentials or self._credentials, manager="op", **options)
        )

    def restart(self):
        self.runner.close()
        self.runner = self.new_runner()

    def run(self, source=TEMPLATE, **options):
        defaults = {"name": "work", "deadline": 60, "namespace": self._other.namespace}
        return self.runner.run(source, **defaults | options)

    def start(self, *source, **options):
        return self._threads.submit(contextvars.copy_context().run, self.run, *source, **options)

    def pod(self, number=1):
        eventually(lambda: len(self.seen) >= number)
        return self.seen[number - 1]

    def move(self, fate, number=1):
        self.kubelet.move(self.pod(number)["metadata"]["name"], fate)

    def left(self):
        return self._other.list("v1", "Pod") + self._other.list("batch/v1", "Job")


@pytest.fixture
def scene(plane, other, credentials):
    with contextlib.ExitStack() as stack:
        yield Scene(stack, plane, other, credentials)


@pytest.fixture
def proxy(plane, scene):
    with FaultyProxy(plane) as proxy:
        scene.runner = scene.new_runner(proxy.credentials)
        yield proxy
        scene.runner.close()


def asked(audit, verb):
    return [
        r
        for r in audit.requests
        if r.verb == verb and r.status is not None and r.resource in ("pods", "jobs")
    ]


@pytest.mark.parametrize(
    ("fate", "expected"),
    [
        (Fate.exit(0, "42 files"), ("succeeded", "Completed", "42 files", 0, "main")),
        (Fate.exit(3, "disk full"), ("failed", "Error", "disk full", 3, "main")),
        (Fate.exit(137, reason="OOMKilled"), ("failed", "OOMKilled", "", 137, "main")),
        (Fate.exit(2, "no schema", container="setup"), ("failed", "Error", "no schema", 2, "setup")),
        (Fate.evicted("low memory"), ("evicted", "Evicted", "low memory", None, "")),
        (Fate.unschedulable("no room"), ("unschedulable", "Unschedulable", "no room", None, "")),
        (Fate.image_not_pulled("gone"), ("image_not_pulled", "ImagePullBackOff", "gone", None, "main")),
        (
            Fate.waiting("CreateContainerConfigError"),
            ("not_started", "CreateContainerConfigError", "", None, "main"),
        ),
    ],
)
def test_the_outcome_says_why_and_the_pod_is_cleaned_up(scene, fate, expected):
    scene.fate = fate
    outcome = scene.run(
        TEMPLATE.with_sidecar(HELPER).with_init_container(HELPER | {"name": "setup"}), patience=0
    )
    assert (outcome.status, outcome.reason, outcome.message, outcome.exit_code, outcome.container) == expected
    assert bool(outcome) == (outcome.status == "succeeded")
    assert (outcome.cleaned_up, outcome.joined, scene.left()) == (True, False, [])


def test_a_pods_message_is_kept_as_data_and_shown_inert(scene):
    scene.fate = Fate.exit(1, "a\n\x1b[2J")
    outcome = scene.run()
    assert outcome.message == "a\n\x1b[2J"
    assert str(outcome) == f"{outcome.ref}: failed: main exited with 1: Error: a\\n\\u001b[2J"


def test_an_obstacle_is_waited_out_unless_it_is_hopeless(scene):
    running = scene.start()
    for fate in (Fate.unschedulable(), Fate.image_not_pulled(), Fate.exit(0)):
        scene.move(fate)
    assert running.result()
    scene.fate = Fate.waiting("InvalidImageName")
    assert scene.start(deadline=None).result(60).status == "image_not_pulled"


def test_the_deadline_is_kept_by_us_and_by_the_cluster(scene):
    scene.fate = Fate.past_deadline()
    assert scene.run(TEMPLATE.with_deadline(30)).status == "timed_out"
    scene.fate = Fate.running()
    assert scene.run(deadline=1).status == "timed_out"
    assert [scene.pod(n)["spec"]["activeDeadlineSeconds"] for n in (1, 2)] == [30, 1]
    assert scene.left() == []


def test_a_restart_does_not_win_a_run_more_time(scene, monkeypatch):
    scene.start(deadline=1000)
    scene.pod()
    scene.restart()
    later = time.time() + 2000
    monkeypatch.setattr(time, "time", lambda: later)
    outcome = scene.start(deadline=1000).result(60)
    assert (outcome.status, outcome.joined) == ("timed_out", True)


def test_a_pod_that_is_deleted_or_drained_is_told_apart(scene, other):
    running = scene.start()
    other.delete(scene.pod())
    assert running.result().status == "deleted"
    running = scene.start(TEMPLATE.with_scheduling(node_name="node-1"))
    scene.move(Fate.running(), 2)
    eviction = manifest("policy/v1", "Eviction", scene.pod(2)["metadata"]["name"])
    assert other.send("POST", other.path(scene.pod(2)) + "/eviction", eviction)[0] == 201
    assert (running.result().status, running.result().reason) == ("evicted", "EvictionByEvictionAPI")


def test_cancelling_deletes_the_pod(scene):
    cancel = threading.Event()
    running = scene.start(cancel=cancel, keep=True)
    scene.pod()
    cancel.set()
    assert (running.result().status, scene.left()) == ("cancelled", [])
    assert (scene.run(cancel=cancel).status, len(scene.seen)) == ("cancelled", 1)


def test_a_caller_that_has_gone_cancels_the_run_and_the_pod_is_still_deleted(scene):
    gone = threading.Event()
    token = cancellation.set(gone)
    running = scene.start()
    cancellation.reset(token)
    scene.pod()
    gone.set()
    assert isinstance(running.exception(), CancelledError)
    assert scene.left() == []


def test_closing_with_cancel_deletes_the_pods_and_leaves_no_thread(scene):
    before = set(threading.enumerate())
    running = scene.start()
    scene.pod()
    ours = [thread for thread in set(threading.enumerate()) - before if thread.name == "reconcilekit-runs"]
    scene.runner.close(cancel=True)
    assert (running.result().status, scene.left()) == ("cancelled", [])
    assert [thread.is_alive() for thread in ours] == [False]
    with pytest.raises(rk.ClosedError):
        scene.run()


def test_a_restarted_controller_joins_the_run_under_way(scene, audit):
    first = scene.start()
    scene.pod()
    scene.restart()
    assert isinstance(first.exception(), rk.ClosedError)
    second = scene.start()
    eventually(lambda: asked(audit, "get"))
    scene.move(Fate.exit(0))
    assert (second.result().status, second.result().joined, len(scene.seen)) == ("succeeded", True, 1)


@pytest.mark.parametrize(
    ("earlier", "later", "is_trusted"),
    [
        ({"run_id": "a"}, {"run_id": "a"}, True),
        ({"run_id": "a"}, {"run_id": "b"}, False),
        ({}, {}, False),
        ({"run_id": "a"}, {"run_id": "a", "source": TEMPLATE.with_image("new")}, False),
    ],
)
def test_a_finished_result_counts_only_for_the_same_id_and_pod(scene, earlier, later, is_trusted):
    scene.fate = Fate.exit(0, "old")
    assert not scene.run(keep=True, **earlier).cleaned_up
    scene.restart()
    scene.fate = Fate.exit(0, "new")
    outcome = scene.run(**later)
    assert (outcome.message, outcome.joined) == (("old", True) if is_trusted else ("new", False))


def test_a_new_run_waits_until_the_older_pod_is_gone(scene, other):
    older = scene.start(run_id="a")
    other.patch(scene.pod(), {"metadata": {"finalizers": ["example.com/slow"]}})
    blocked = scene.run(run_id="b", deadline=1.5)
    assert (blocked.status, blocked.uid) == ("timed_out", "")
    newer = scene.start(run_id="b")
    assert older.result().status == "deleted"
    scene.fate = Fate.exit(0)
    other.patch(scene.pod(), {"metadata": {"finalizers": None}})
    assert newer.result().uid == scene.pod(2)["metadata"]["uid"]


def test_someone_elses_pod_is_neither_believed_nor_deleted(scene, other):
    scene.fate = Fate.exit(0)
    ours = scene.run()
    theirs = other.create(TEMPLATE.with_labels(scene.pod()["metadata"]["labels"]).as_pod(ours.ref.name))
    with pytest.raises(rk.OwnershipError, match="left alone"):
        scene.run()
    scene.runner.clean_up(ours)
    assert [pod["metadata"]["uid"] for pod in scene.left()] == [theirs["metadata"]["uid"]]


def test_a_kept_pod_goes_with_clean_up_or_with_its_owner(scene, other):
    scene.fate = Fate.exit(1)
    owners = [other.create(config_map(name)) for name in ("one", "two")]
    outcomes = [scene.run(owner=owner, keep=True) for owner in owners]
    assert len(scene.left()) == 2
    scene.runner.clean_up(outcomes[0])
    other.delete(owners[1])
    eventually(lambda: not scene.left())
    with pytest.raises(rk.InputError, match="another namespace"):
        scene.run(owner=owners[0], namespace="default")


@pytest.mark.parametrize("source", [TEMPLATE.as_pod(), TEMPLATE.as_job()], ids=["pod", "job"])
def test_an_owner_reference_in_the_source_is_kept(scene, other, source):
    scene.fate, uid = Fate.exit(0), other.create(config_map())["metadata"]["uid"]
    owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "demo", "uid": uid}]
    outcome = scene.run(source | {"metadata": {"ownerReferences": owners}}, keep=True)
    assert (
        other.get(source | {"metadata": {"name": outcome.ref.name}})["metadata"]["ownerReferences"] == owners
    )


def test_a_pod_that_loses_our_labels_is_still_followed(scene, other, audit):
    running = scene.start()
    other.patch(scene.pod(), {"metadata": {"labels": None}})
    eventually(lambda: asked(audit, "get"))
    scene.move(Fate.exit(0))
    assert running.result()


def test_runs_share_one_watch_and_cost_two_requests_each(scene, audit):
    runs = [scene.start(name=f"Work #{number}") for number in range(20)]
    for number in range(20):
        scene.move(Fate.exit(0), number + 1)
    assert len({run.result().ref for run in runs if run.result()}) == 20
    scene.fate = Fate.exit(0)
    assert scene.run()
    verbs = [request.verb for request in audit.requests]
    counts = {verb: verbs.count(verb) for verb in verbs}
    assert 1 <= counts.pop("watch") <= 3  # the server drops a watch that is slow, as on a busy machine
    assert counts == {"list": 1, "create": 21, "delete": 21}


def test_a_burst_of_runs_has_few_requests_in_flight(scene, proxy):
    release = threading.Event()
    proxy.fault = lambda request: None if request.method != "POST" or release.wait(60) else 500
    scene.fate = Fate.exit(0)
    runs = [scene.start(name=f"work-{number}") for number in range(30)]
    eventually(lambda: sum(request.method == "POST" for request in list(proxy.requests)) >= 16)
    scene.left()  # a round trip, in which more could have come
    in_flight = sum(request.method == "POST" for request in list(proxy.requests))
    release.set()
    assert in_flight == 16
    assert all(run.result() for run in runs)


def test_one_watch_can_serve_every_namespace(scene, plane, other, audit):
    scene.runner, scene.fate, elsewhere = (
        scene.new_runner(cluster_wide=True),
        Fate.exit(0),
        other.new_namespace(),
    )
    with Kubelet(plane, elsewhere, Fate.exit(1)):
        runs = [scene.start(), scene.start(namespace=elsewhere)]
        assert [run.result().exit_code for run in runs] == [0, 1]
    assert [request.namespace for request in audit.requests if request.verb == "watch"] == [""]


def test_an_idle_watch_ends_and_the_next_run_starts_another(scene, monkeypatch):
    monkeypatch.setattr(watches, "IDLE_SECONDS", 0)
    before, scene.fate = set(threading.enumerate()), Fate.exit(0)
    for _ in range(2):
        assert scene.run()
        eventually(lambda: "reconcilekit-runs" not in {t.name for t in set(threading.enumerate()) - before})


def test_a_pod_that_comes_and_goes_while_the_watch_is_down_is_not_waited_for(scene, proxy, other):
    proxy.watch_fault = 410
    running = scene.start(deadline=None)
    other.delete(scene.pod())
    assert running.result(60).status == "deleted"


def test_a_silent_watch_does_not_turn_a_success_into_a_timeout(scene, proxy):
    proxy.watch_fault, scene.fate = "stall", Fate.exit(0)
    assert scene.run(deadline=3)


def test_a_lost_reply_to_the_create_starts_no_second_pod(scene, proxy):
    faults = ["lose_reply"]
    proxy.fault = lambda request: faults.pop() if faults and request.method == "POST" else None
    scene.fate = Fate.exit(0)
    outcome = scene.run()
    assert (outcome.status, outcome.joined, len(scene.seen), faults) == ("succeeded", False, 1, [])


def test_a_create_that_fails_after_it_took_effect_is_cleaned_up(scene, proxy):
    faults = [400, "lose_reply"]
    proxy.fault = lambda request: faults.pop() if request.method == "POST" else None
    with pytest.raises(rk.ApiError):
        scene.run()
    assert scene.pod() and scene.left() == []


def test_a_refused_watch_is_an_error_and_leaves_no_pod(scene, proxy):
    proxy.watch_fault = 403
    with pytest.raises(rk.ApiError, match="403"):
        scene.run()
    assert scene.left() == []


def test_a_failed_clean_up_does_not_hide_the_outcome(scene, proxy):
    proxy.fault = lambda request: 403 if request.method == "DELETE" else None
    scene.fate = Fate.exit(0)
    outcome = scene.run()
    assert (outcome.status, outcome.cleaned_up) == ("succeeded", False)


def test_a_run_that_has_used_up_the_quota_is_still_joined(scene, proxy):
    scene.fate = Fate.exit(0)
    scene.run(run_id="a", keep=True)
    proxy.fault = lambda request: 403 if request.method == "POST" else None
    assert scene.run(run_id="a").joined
    with pytest.raises(rk.ApiError, match="403"):
        scene.run(run_id="a")


def test_the_documented_role_is_enough(scene, plane, other):
    rbac = "rbac.authorization.k8s.io"
    rule = {"apiGroups": ["", "batch"], "resources": ["pods", "jobs"]}
    other.create(
        manifest(
            f"{rbac}/v1", "Role", "r", rules=[rule | {"verbs": ["create", "get", "list", "watch", "delete"]}]
        )
    )
    role, subjects = {"kind": "Role", "name": "r"}, [{"kind": "User", "name": other.namespace}]
    other.create(manifest(f"{rbac}/v1", "RoleBinding", "r", roleRef=role, subjects=subjects))
    scene.runner = scene.new_runner(rk.Credentials.from_kubeconfig(plane.kubeconfig_for(other.namespace, ())))
    scene.fate = Fate.exit(0)

    def run_once_the_role_has_taken_effect():
        with contextlib.suppress(rk.ApiError):
            return scene.run().cleaned_up and scene.run(TEMPLATE.as_job())

    assert eventually(run_once_the_role_has_taken_effect).cleaned_up


@pytest.mark.parametrize(
    "options",
    [{"name": ""}, {"deadline": 0}, {"patience": -1}, {"run_id": 7}, {"namespace": "a/b"}, {"cancel": True}],
)
def test_bad_arguments_send_no_request(scene, audit, options):
    with pytest.raises(rk.InputError, match=next(iter(options))):
        scene.run(**options)
    assert audit.requests == []


@pytest.mark.parametrize(
    ("fate", "expected"),
    [
        (Fate.exit(0, "done"), ("succeeded", "Completed", "done", 0)),
        (Fate.exit(3, "disk full"), ("failed", "BackoffLimitExceeded", "disk full", 3)),
        (Fate.evicted("low memory"), ("evicted", "BackoffLimitExceeded", "low memory", None)),
        (Fate.image_not_pulled("gone"), ("image_not_pulled", "ImagePullBackOff", "gone", None)),
    ],
)
def test_a_jobs_outcome_has_what_its_pod_said_and_both_are_cleaned_up(scene, fate, expected):
    scene.fate = fate
    outcome = scene.run(TEMPLATE.as_job(spec={"backoffLimit": 0}), name="long " * 30, patience=0)
    assert (outcome.status, outcome.reason, outcome.message, outcome.exit_code) == expected
    eventually(lambda: not scene.left())


def test_a_job_is_joined_with_what_its_pod_said_before_the_restart(scene):
    job = TEMPLATE.as_job()
    scene.start(job)
    scene.move(Fate.unschedulable())
    scene.restart()
    outcome = scene.run(job, patience=0)
    assert (outcome.status, outcome.joined, outcome.ref.kind) == ("unschedulable", True, "Job")


def test_an_older_job_and_its_pods_are_gone_before_the_next_starts(scene, other):
    job = TEMPLATE.as_job()
    older = scene.start(job, run_id="a")
    scene.pod()
    scene.fate = lambda pod: Fate.exit(0, f"{len(other.list('v1', 'Pod'))} pod")
    assert scene.run(job, run_id="b").message == "1 pod"
    assert older.result().status == "deleted"


def test_a_job_whose_pods_are_refused_says_why_it_timed_out(scene):
    job = TEMPLATE.as_job()
    job["spec"]["template"]["spec"]["priorityClassName"] = "absent"
    outcome = scene.run(job, deadline=3)
    assert outcome.status == "timed_out" and "no PriorityClass" in outcome.message
