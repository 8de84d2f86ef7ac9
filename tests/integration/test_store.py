"""The connection to Redis, and the streams, under faults that must cost nothing."""

import asyncio

import pytest

from gpuslice_core.bus import streams
from gpuslice_core.bus.store import RedisSettings, Store, StoreDown
from tests.support.builders import node, pod


async def send(store, *command):
    async with store.session() as redis:
        return await redis.execute_command(*command)


async def test_a_command_that_is_cancelled_leaves_no_reply_behind_for_the_next(bare):
    for turns in range(20):
        task = asyncio.create_task(send(bare.store, "ECHO", "old"))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert await send(bare.store, "ECHO", "new") == b"new"


async def test_a_connection_that_redis_closed_while_idle_causes_no_outage(bare):
    client = await send(bare.store, "CLIENT", "ID")
    await bare.redis.client_kill_filter(_id=client)
    await bare.redis.ping()  # Redis closed it before it answered this.
    assert await send(bare.store, "CLIENT", "ID") != client


async def test_a_redis_that_falls_silent_is_given_up_on(bare):
    store = Store(RedisSettings(f"{bare.cluster.redis_url}?socket_timeout=0.5"))
    with pytest.raises(StoreDown, match="Cannot reach Redis"):
        await send(store, "BLPOP", "gpuslice:nothing", 0)
    await store.close()


async def test_entries_that_are_not_ours_stop_neither_reader(world):
    for stream in (streams.EVENTS, streams.BINDS):
        await world.redis.xadd(stream, {"only": "this"})
        await world.redis.xadd(stream, {"a": "b", "c": b"\xff"})
    await world.add(node("n1", [16]), pod("a", gpu=1))
    assert (await world.bound("a"))["spec"]["nodeName"] == "n1"
