"""What a lease costs, and what 10,000 credentials leave behind. Run with `-s` to see the figures."""

import gc
import statistics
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


def report(benchmark, **figures):
    benchmark.extra_info.update(figures)
    print("", *(f"{name}: {value:.5g}" for name, value in figures.items()), sep="\n")


def read(api_client):
    return client.CoreV1Api(api_client).read_namespace("default")


def test_a_lease_costs_no_more_than_a_kept_client_and_far_less_than_a_new_one(benchmark, control_plane):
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

    cpu, wall = ({way: [] for way in (leased, kept, new)} for _ in range(2))

    def one_round():
        # The ways take turns, so that a busy machine slows them alike.
        for way in cpu if len(cpu[new]) % 2 else reversed(cpu):
            way()
            cpu_start, wall_start = time.process_time(), time.perf_counter()
            for _ in range(REQUESTS):
                way()
            cpu[way].append((time.process_time() - cpu_start) / REQUESTS)
            wall[way].append((time.perf_counter() - wall_start) / REQUESTS)

    def ratio(times, way, base):
        return statistics.median(a / b for a, b in zip(times[way], times[base], strict=True))

    with rk.ClientPool() as pool, config.new_client_from_config_dict(kubeconfig) as by_hand:
        benchmark.pedantic(one_round, rounds=ROUNDS)
    report(
        benchmark,
        **{f"{way.__name__}_cpu_us": statistics.median(times) * 1e6 for way, times in cpu.items()},
        leased_to_kept_cpu=ratio(cpu, leased, kept),
        leased_to_kept_wall=ratio(wall, leased, kept),
        new_to_leased_cpu=ratio(cpu, new, leased),
    )
    assert ratio(cpu, leased, kept) <= 1.1
    assert ratio(cpu, new, leased) >= 5


def test_10000_credentials_leave_memory_flat_and_nothing_behind(benchmark, tmp_path, monkeypatch):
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
                memory.append(process.memory_info().rss / 2**20)
        return right

    with ControlPlane(tokens={f"token-{n}": f"user-{n}" for n in range(1, USERS, 2)}) as plane, pool:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        threads_before = set(threading.enumerate())
        right = benchmark.pedantic(churn, rounds=1)
        eventually(lambda: set(threading.enumerate()) <= threads_before)
        left = len(pool), len(sockets_to(plane.url)), len(list(tmp_path.iterdir()))
    growth = max(memory) - memory[0]
    report(benchmark, right_user=right, growth_mib=growth, most_sockets=max(sockets), left_behind=sum(left))
    assert (right, left) == (USERS, (0, 0, 0))
    assert growth < 10
    # A count takes a while, during which each thread may replace a socket or two.
    assert max(sockets) <= MAX_SIZE + 2 * THREADS
