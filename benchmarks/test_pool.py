"""What a lease costs, and what 10,000 credentials leave behind."""

import gc
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from kubernetes import client, config

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.connections import sockets_to
from tests.support import eventually

ROUNDS, REQUESTS = 40, 20
USERS, WARM_UP, THREADS, MAX_SIZE = 10_000, 1_000, 8, 256


def read(api_client):
    return client.CoreV1Api(api_client).read_namespace("default")


def test_a_lease_costs_no_more_than_a_kept_client_and_far_less_than_a_new_one(race, compare, control_plane):
    kubeconfig = control_plane.kubeconfig_for("benchmark")
    credentials = rk.Credentials.from_kubeconfig(kubeconfig)

    def leased():
        with pool.lease(credentials) as api_client:
            read(api_client)

    def kept():
        read(by_hand)

    def new():
        with config.new_client_from_config_dict(kubeconfig) as api_client:
            read(api_client)

    ways = {"leased": leased, "kept": kept, "new": new}
    with rk.ClientPool() as pool, config.new_client_from_config_dict(kubeconfig) as by_hand:
        seconds = race(
            ways,
            rounds=ROUNDS,
            repeats=dict.fromkeys(ways, REQUESTS),
            before=lambda name: ways[name](),
            clock=time.process_time,
        )
    work = "A request on a leased client"
    compare(work, "a client kept by hand", seconds["leased"], seconds["kept"], at_most=1.1)
    compare(work, "a new client", seconds["leased"], seconds["new"], at_least=5)


def test_10000_credentials_leave_memory_flat_and_nothing_behind(benchmark, compare, tmp_path, monkeypatch):
    process, sockets, memory = psutil.Process(), [], []
    pool = rk.ClientPool(max_size=MAX_SIZE, idle_ttl=10)

    def runs_as_its_user(number):
        name = f"user-{number}"
        if number % 2:
            credentials = rk.Credentials(plane.url, ca=plane.ca_certificate, token=f"token-{number}")
        else:
            credentials = rk.Credentials.from_kubeconfig(plane.kubeconfig_for(name, groups=()))
        with pool.lease(credentials) as api_client:
            api = client.AuthenticationV1Api(api_client)
            review = api.create_self_subject_review(client.V1SelfSubjectReview())
            if number % 100 == 0:
                sockets.append(len(sockets_to(plane.url)))
        return review.status.user_info.username == name

    def churn():
        right = 0
        with ThreadPoolExecutor(THREADS) as threads:
            for start in range(0, USERS, WARM_UP):
                right += sum(threads.map(runs_as_its_user, range(start, start + WARM_UP)))
                gc.collect()
                memory.append(process.memory_info().rss)
        return right

    with ControlPlane(tokens={f"token-{n}": f"user-{n}" for n in range(1, USERS, 2)}) as plane, pool:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        threads_before = set(threading.enumerate())
        right = benchmark.pedantic(churn, rounds=1)
        eventually(lambda: set(threading.enumerate()) <= threads_before)
        left = len(pool), len(sockets_to(plane.url)), len(list(tmp_path.iterdir()))
    assert (right, left) == (USERS, (0, 0, 0))
    compare(
        "Memory growth over 10,000 credentials",
        "the limit",
        max(memory) - memory[0],
        10 * 2**20,
        at_most=1,
        unit="B",
    )
    # A count takes a while, during which each thread may replace a socket or two.
    assert max(sockets) <= MAX_SIZE + 2 * THREADS
