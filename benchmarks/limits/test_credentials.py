"""What 10,000 credentials leave behind."""

import gc
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
from kubernetes import client

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.connections import sockets_to
from tests.support import eventually

USERS, WARM_UP, THREADS, MAX_SIZE = 10_000, 1_000, 8, 256


def test_10000_credentials_leave_memory_flat_and_nothing_behind(compare, tmp_path, monkeypatch):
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
        right = churn()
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
