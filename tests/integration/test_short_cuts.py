"""The shorter ways through Redis change nothing but the time that a pod takes."""

import asyncio

import pytest

from gpuslice.allocator.service import Allocator
from gpuslice.binder.bind import Binder
from gpuslice_core.bus import streams
from gpuslice_core.bus.store import RedisSettings, Refusal, Store, StoreDown
from gpuslice_core.bus.tail import Tail
from gpuslice_core.ledger import reservations, snapshots
from gpuslice_core.placement import prepared
from tests.support.builders import node, pod
from tests.support.stage import Stage
from tests.support.world import eventually


async def express(store, *commands):
    async with store.session() as redis:
        return await redis.express(*commands)


@pytest.fixture
async def stage(bare):
    await bare.add(node("n1", [16]))
    await (stage := Stage(bare)).rebuild()
    return stage


async def test_a_refusal_leaves_no_reply_behind_for_the_next_command(bare):
    assert await express(bare.store, ("ECHO", "a"), ("ECHO",)) == (b"a", None)
    with pytest.raises(Refusal, match="wrong number of arguments"):
        await express(bare.store, ("ECHO",), ("ECHO", "b"))
    assert await express(bare.store, ("ECHO", "c"), ("ECHO", "d")) == (b"c", b"d")


async def test_neither_does_a_command_that_is_cancelled(bare):
    for turns in range(20):
        task = asyncio.create_task(express(bare.store, ("ECHO", "old"), ("ECHO", "old")))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert await express(bare.store, ("ECHO", "new")) == (b"new", None)


async def test_a_connection_that_redis_closed_while_idle_causes_no_outage(bare):
    client, _ = await express(bare.store, ("CLIENT", "ID"))
    await bare.redis.client_kill_filter(_id=client)
    await bare.redis.ping()  # Redis closed it before it answered this.
    assert (await express(bare.store, ("CLIENT", "ID")))[0] != client


async def test_a_redis_that_falls_silent_is_given_up_on(bare):
    store = Store(RedisSettings(f"{bare.cluster.redis_url}?socket_timeout=0.5"))
    with pytest.raises(StoreDown, match="Cannot reach Redis"):
        await express(store, ("BLPOP", "gpuslice:nothing", 0))
    await store.close()


async def test_the_read_that_brings_news_of_a_pod_brings_the_pod(stage, bare, monkeypatch):
    await (allocator := Allocator(stage.store, "pack")).cycle()
    uid = (await bare.add(pod("a", gpu=1)))["metadata"]["uid"]
    await stage.mirror()
    read, asked = snapshots.read, []
    monkeypatch.setattr(snapshots, "read", lambda *what: asked.extend(what[2]) or read(*what))
    await allocator.cycle()
    assert await reservations.get(stage.store, uid)
    assert uid not in asked


async def test_an_idle_allocator_decides_ahead_for_each_recent_kind(stage, bare, monkeypatch):
    place, models = prepared.place, []
    monkeypatch.setattr(prepared, "place", lambda *args: models.append(args[1]) or place(*args))
    await bare.add_at_once([pod("a", memory="1Gi"), pod("b", memory="2Gi")])
    await stage.mirror()
    await Allocator(stage.store, "pack").cycle()
    await eventually(lambda: len(models) == 2)
    assert {model.pod.needs.requests[0].memory_mib for model in models} == {1024, 2048}


@pytest.mark.parametrize("meanwhile", [[], [node("n2", [16])]], ids=["quiet", "news"])
async def test_an_allocator_skips_the_echo_of_its_own_commit_and_nothing_else(
    stage, bare, monkeypatch, meanwhile
):
    async def commit_late(*plan):
        await bare.add_at_once(meanwhile)
        await stage.mirror()
        return await commit(*plan)

    await bare.add(pod("a", gpu=1))
    await stage.mirror()
    commit, allocator = snapshots.commit, Allocator(stage.store, "pack")
    monkeypatch.setattr(snapshots, "commit", commit_late)
    await allocator.cycle()
    unread = [event.key for event in await allocator.copy.events.read(0)]
    assert unread[:1] == ["n2"] * len(meanwhile)


async def test_a_reservation_that_was_read_ahead_and_then_freed_is_not_bound(stage, bare):
    a = await stage.reserve(pod("a", gpu=1))
    binder = Binder(stage.store, stage.api, lambda _: None)
    early, _ = await express(stage.store, binder.ahead.command())
    binder.ahead.keep(early)
    assert binder.ahead.take(a.pod.ref.uid).id == a.id

    binder.ahead.keep(early)
    assert await stage.revoke(a)
    await binder.bind(a.pod.ref.uid)
    assert await stage.node_of("a") is None


async def test_what_was_read_ahead_does_not_outlive_the_next_read(stage, bare):
    a, ahead = await stage.reserve(pod("a", gpu=1)), reservations.NewestReservation()
    binds = Tail(stage.store, streams.BINDS, ahead)
    await binds.read(0)
    assert await stage.revoke(a)
    await bare.redis.script_flush()  # So the next look-up fails.
    await binds.read(0)
    assert ahead.take(a.pod.ref.uid) is None


async def test_entries_that_are_not_ours_stop_neither_reader(world):
    for stream in (streams.EVENTS, streams.BINDS):
        await world.redis.xadd(stream, {"only": "this"})
        await world.redis.xadd(stream, {"a": "b", "c": b"\xff"})
    await world.add(node("n1", [16]), pod("a", gpu=1))
    assert (await world.bound("a"))["spec"]["nodeName"] == "n1"
