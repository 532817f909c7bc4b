import asyncio
import functools
import random

import pytest

import reconcilekit as rk
from reconcilekit import aio


def in_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


async def turns(count=10):
    for _ in range(count):
        await asyncio.sleep(0)


class Clients:
    """A pool whose factory and closer wait while `gate` is shut."""

    def __init__(self, **limits):
        self.gate, self.started, self.built, self.closed = asyncio.Event(), 0, [], []
        self.gate.set()
        self.pool = aio.Pool(self._build, self._close, **limits)

    async def _build(self, key):
        self.started += 1
        await self.gate.wait()
        await turns(2)
        if key == "bad":
            raise OSError("no such account")
        self.built.append((key, self.started, len(self.built)))
        return self.built[-1]

    async def _close(self, client):
        await self.gate.wait()
        await turns(2)
        self.closed.append(client)

    async def use(self, key):
        async with self.pool.lease(key) as client:
            await turns(2)
            assert client not in self.closed
            return client

    def spawn(self, key):
        return asyncio.create_task(self.use(key))


@in_loop
async def test_a_key_is_built_once_and_a_failure_is_shared_and_not_kept():
    clients = Clients()
    async with clients.pool:
        assert len(set(await asyncio.gather(*map(clients.use, "aaa")))) == 1
        for started in (2, 3):
            errors = await asyncio.gather(*map(clients.use, ["bad"] * 3), return_exceptions=True)
            assert ([type(error) for error in errors], clients.started) == ([OSError] * 3, started)
    assert clients.closed == clients.built
    with pytest.raises(rk.ClosedError):
        await clients.use("a")


@in_loop
async def test_a_build_is_cancelled_only_with_the_last_who_waits():
    clients = Clients()
    clients.gate.clear()
    first, second, alone = map(clients.spawn, "aab")
    await turns()
    first.cancel()
    alone.cancel()
    await turns()
    clients.gate.set()
    assert (clients.started, [await second]) == (2, clients.built)
    assert (await clients.use("b"))[0] == "b"


@in_loop
async def test_a_closer_finishes_though_its_caller_is_cancelled():
    clients = Clients()
    await clients.use("a")
    clients.gate.clear()
    closing = asyncio.create_task(clients.pool.close())
    await turns()
    closing.cancel()
    await turns()
    clients.gate.set()
    await clients.pool.close()
    assert clients.closed == clients.built


@in_loop
async def test_clients_are_evicted_invalidated_and_expired_but_never_while_leased():
    clients = Clients(max_size=1, idle_ttl=0.01)
    async with clients.pool.lease("a") as held:
        surplus = await clients.use("b")
        assert await clients.pool.invalidate("a")
        assert clients.closed == [surplus]
    assert clients.closed == [surplus, held]
    await clients.use("c")
    async with asyncio.timeout(30):
        while len(clients.pool):
            await turns()
    assert clients.closed[-1][0] == "c"


@in_loop
async def test_a_factory_cannot_lease_its_own_key():
    async def build(key):
        async with pool.lease(key):
            pass

    with pytest.raises(rk.InputError, match="is building"):
        async with aio.Pool(build, id) as pool, pool.lease("a"):
            pass


def test_clients_are_not_lent_to_another_loop():
    clients = Clients()
    asyncio.run(clients.use("a"))
    with pytest.raises(rk.InputError, match="another event loop"):
        asyncio.run(clients.use("a"))


@in_loop
async def test_each_client_is_closed_once_wherever_a_cancellation_lands():
    chance = random.Random(1)
    clients, tasks = Clients(max_size=2), []
    async with clients.pool:
        for _ in range(2000):
            tasks.append(clients.spawn(chance.choice("abcde")))
            await turns(chance.randrange(4))
            chance.choice(tasks[-6:]).cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {tuple, asyncio.CancelledError}
    assert sorted(clients.closed) == sorted(clients.built)
    assert (len(clients.pool), clients.pool.stats().leased, len(asyncio.all_tasks())) == (0, 0, 1)
