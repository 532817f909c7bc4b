import contextlib
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import reconcilekit as rk
from reconcilekit import _telemetry
from tests.connections import together
from tests.support import eventually


class Workshop:
    def __init__(self, before=lambda key: None, **options):
        self.built, self.closed, self._before = [], [], before
        self.pool = rk.Pool(self._build, self._close, **options)

    def use(self, *keys):
        for key in keys:
            with self.pool.lease(key) as client:
                time.sleep(0)
                assert (client.key, client.open) == (key, True)

    def _build(self, key):
        self._before(key)
        self.built.append(key)
        return SimpleNamespace(key=key, open=True)

    def _close(self, client):
        client.open = False
        self.closed.append(client.key)


def test_a_key_is_built_once_and_blocks_no_other():
    release = threading.Event()
    shop = Workshop(lambda key: key == "slow" and release.wait(600))
    with shop.pool, ThreadPoolExecutor(8) as threads:
        waiting = [threads.submit(shop.use, "slow") for _ in range(8)]
        shop.use("quick")
        release.set()
        for each in waiting:
            each.result()
    assert shop.built == ["quick", "slow"]


def test_a_failed_build_is_not_cached_and_evicts_nothing():
    problems = {"b": OSError("down")}

    def fail_once(key):
        if key in problems:
            raise problems.pop(key)

    shop = Workshop(fail_once, max_size=1)
    with shop.pool:
        shop.use("a")
        with pytest.raises(OSError, match="down"):
            shop.use("b")
        assert shop.closed == []
        shop.use("b", "b")
        assert shop.pool.stats() == rk.PoolStats(
            clients=1, leased=0, leases=3, builds=2, build_failures=1, closes=1, evictions=1
        )


def test_the_least_recently_used_is_evicted():
    shop = Workshop(max_size=3)
    with shop.pool:
        shop.use("a", "b", "c", "a")
        shop.pool.invalidate("c")  # wakes the reaper, whose look at "b" is no use of it
        time.sleep(0.05)
        shop.use("d", "e")
        assert (shop.closed, len(shop.pool)) == (["c", "b"], 3)


@pytest.mark.parametrize("threat", ["eviction", "expiry", "invalidation", "close"])
def test_a_leased_client_is_closed_only_once_it_is_returned(threat):
    shop = Workshop(max_size=1, idle_ttl=0 if threat == "expiry" else 600)
    with shop.pool, shop.pool.lease("a") as client:
        shop.use("a", "b")
        if threat == "invalidation":
            assert shop.pool.invalidate("a")
            assert not shop.pool.invalidate("a")
        elif threat == "close":
            shop.pool.close()
        assert client.open
    assert sorted(shop.closed) == ["a", "b"]
    with pytest.raises(rk.ClosedError):
        shop.use("a")


def test_a_client_invalidated_while_it_is_built_is_not_kept():
    shop = Workshop(lambda key: shop.pool.invalidate(key))
    shop.use("a")
    assert shop.closed == ["a"]


def test_idle_clients_and_the_thread_go_with_no_further_call():
    before = set(threading.enumerate())
    shop = Workshop(idle_ttl=0.05)
    for total in (2, 4):
        shop.use("a", "b")
        eventually(lambda: set(threading.enumerate()) <= before)
        assert len(shop.closed) == total


def test_a_closer_that_raises_stops_nothing(caplog):
    with rk.Pool(str, lambda client: 1 / 0, max_size=1) as pool:
        for key in "ab":
            with pool.lease(key):
                pass
    assert (len(pool), pool.stats().closes) == (0, 2)


def test_under_churn_every_client_is_closed_once_and_never_in_use():
    shop = Workshop(max_size=4, idle_ttl=0.001)
    seeds = iter(range(8))

    def churn():
        dice = random.Random(next(seeds))
        for _ in range(500):
            shop.use(dice.randrange(12))
            if dice.random() < 0.2:
                shop.pool.invalidate(dice.randrange(12))

    with shop.pool:
        together(8, churn)
    assert sorted(shop.built) == sorted(shop.closed)
    assert (shop.pool.stats().leases, shop.pool.stats().leased) == (4000, 0)


def test_the_measurements_tell_why_clients_closed():
    seen, others = [], set(threading.enumerate()) - {threading.current_thread()}

    def observe(name, value, labels):
        if threading.current_thread() not in others:
            seen.append((name, labels.get("reason", value)))

    _telemetry.add_observer(observe)
    shop = Workshop(max_size=2)
    with contextlib.ExitStack() as stack:
        stack.callback(_telemetry.remove_observer, observe)
        with shop.pool, shop.pool.lease("a"), shop.pool.lease("b"):
            shop.use("c")
            # The pool's own thread may be the one to close it.
            eventually(lambda: ("pool_clients", -1) in seen)
            shop.pool.invalidate("a")
            shop.pool.close()
    assert [what for name, what in seen if name == "pool_closes"] == ["evicted", "closed", "invalidated"]
    assert [what for name, what in seen if name == "pool_clients"] == [1, 1, 1, -1, -1, -1]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_builds_its_own_clients_and_closes_none_of_its_parents():
    shop = Workshop()
    with shop.pool:
        shop.use("a")
        if (child := os.fork()) == 0:
            try:
                shop.use("a")
                shop.pool.close()
            finally:
                os._exit(0 if (shop.built, shop.closed) == (["a", "a"], ["a"]) else 1)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("options", [{"max_size": 0}, {"idle_ttl": -1}, {"idle_ttl": None}, {"timeout": 0}])
def test_senseless_limits_are_refused(options):
    with pytest.raises(rk.InputError, match=next(iter(options))):
        rk.ClientPool(**options)


def test_async_functions_are_refused_also_behind_a_lambda():
    async def work(value):
        pass

    for factory, closer in [
        (work, id),
        (str, work),
        (lambda key: work(key), id),
        (str, lambda sdk: work(sdk)),
    ]:
        with (
            pytest.raises(rk.InputError, match=r"aio\.Pool"),
            rk.Pool(factory, closer) as pool,
            pool.lease("a"),
        ):
            pass
