import asyncio
import json

from gpuslice_core.audit import audit
from gpuslice_core.bus import consumer, dead, streams
from gpuslice_core.bus.consumer import Consumer
from gpuslice_core.runtime.health import Pulse
from tests.support.builders import holder, node, pod
from tests.support.stage import Stage
from tests.support.world import eventually, gpuslice


async def test_audit_names_each_kind_of_drift_and_repairs_it(world):
    await world.stop("binder")
    await world.add(node("n1", [16]), node("n2"), pod("done", nodeName="n2"))
    await world.set_status("done", phase="Succeeded")
    uids = [(await world.add(holder(name, "n1", 0, 1)))["metadata"]["uid"] for name in "ab"]
    waits = (await world.add(pod("waits", gpu=2)))["metadata"]["uid"]
    await world.reserved(await world.add(pod("reserved", memory="1Gi")))
    flags = [f"--kubeconfig={world.cluster.kubeconfig}", f"--redis-url={world.cluster.redis_url}"]
    assert (await gpuslice("audit", *flags))[1] == "0 differences in 7 objects.\n"

    booking = await world.redis.hget("gpuslice:node:n1", f"pod:{uids[0]}")
    await world.redis.hdel("gpuslice:node:n1", f"pod:{uids[0]}")
    await world.redis.hdel("gpuslice:pod-nodes", uids[0])
    await world.redis.hset("gpuslice:node:n1", f"pod:{uids[1]}", "{broken")
    await world.redis.hset("gpuslice:node:n2", "pod:x", booking.replace("default/a", "default/x"))
    await world.redis.hset("gpuslice:node:n3", "node", "{}")
    await world.redis.srem("gpuslice:unbound", waits)
    status, out, _ = await gpuslice(
        "audit", *flags, "--settle=0", "--repair", "-ojson", check=False
    )
    assert status == 1
    assert {(d["problem"], d["kind"], d["name"]) for d in json.loads(out)["drift"]} == {
        ("missing", "booking", "default/a"),
        ("wrong", "booking", "default/b"),
        ("leaked", "booking", "default/x"),
        ("leaked", "node", "n3"),
        ("wrong", "waiting pod", "default/waits"),
    }

    async def clean():
        return not (await audit(world.store, world.api, 0)).drift

    await eventually(clean)


async def test_a_ledger_that_only_lags_has_not_drifted(bare, proxy):
    stage = Stage(bare)
    await stage.rebuild()
    await bare.add(node("n1"))
    lists = []

    async def catch_up_before_the_second(forward):
        if lists:
            await stage.mirror()
        lists.append(1)
        return await forward()

    proxy.rules["GET /api/v1/nodes"] = catch_up_before_the_second
    assert ((await audit(bare.store, proxy.api, 0)).drift, len(lists)) == ([], 2)


async def test_gc_has_a_silent_watch_relisted_and_a_damaged_ledger_rebuilt(world, proxy):
    await world.start("watcher", proxy.flag)
    await world.start("gc", "--audit-interval=1")
    await world.add(node("n1", [16]), pod("a", gpu=1), pod("b", gpu=1))
    await world.waits("b", "without room")
    booking = json.dumps(*(await world.bookings("n1")).values())
    proxy.watches_flow.clear()
    await world.delete("a")
    await world.bound("b")
    proxy.watches_flow.set()
    assert await world.metric("gc", 'gpuslice_drift_total{kind="booking",problem="leaked"}') >= 1
    assert world.logged("gc", "repair requested")[0]["how"] == "relist"

    await world.redis.hset("gpuslice:node:n1", "pod:stray", booking)
    await eventually(lambda: world.metric("watcher", "gpuslice_ledger_rebuilds_total"))
    assert "stray" not in await world.bookings("n1")
    await world.stop("watcher", "gc")


async def test_an_entry_that_keeps_failing_is_buried_and_blocks_nothing(bare, monkeypatch):
    monkeypatch.setattr(consumer, "_ABANDONED_MS", 0)
    handled = []

    async def handle(key):
        handled.append(key)
        if key == "poison":
            raise ValueError("\x1b[2Jhopeless")

    async def nothing():
        return []

    for _ in range(streams.MAX_DEAD):
        await dead.bury(bare.store, "s", "old", ValueError())
    for key in ("poison", "fine"):
        await bare.redis.xadd("gpuslice:stream:test", {"kind": "pod", "key": key, "body": ""})
    reader = Consumer(
        bare.store, "gpuslice:stream:test", handle=handle, sweep=nothing, sweep_every=9, window=2
    )
    running = asyncio.create_task(reader.run(Pulse("test")))

    async def settled():
        done = (await dead.letters(bare.store))[-1].key == "poison"
        return (
            done and not (await bare.redis.xpending("gpuslice:stream:test", "gpuslice"))["pending"]
        )

    await eventually(settled)
    running.cancel()
    assert handled[:2] == ["poison", "fine"]
    _, listed, _ = await gpuslice("dead-letters", f"--redis-url={bare.cluster.redis_url}")
    *_, last, total = listed.splitlines()
    assert last.endswith(r"gpuslice:stream:test  poison  ValueError('\x1b[2Jhopeless')")
    assert total == "1000 dead letters."


async def test_a_quiet_stream_gives_back_what_a_burst_took(bare):
    stage = Stage(bare)
    await stage.rebuild()
    for stream, entry_id in ((streams.BINDS, "1-*"), (streams.REPORTS, "*")):
        for _ in range(300):
            await bare.redis.xadd(stream, {"key": "k"}, id=entry_id)
    await stage.lease.renew()
    assert [await bare.redis.xlen(s) for s in (streams.BINDS, streams.REPORTS)] == [100, 300]
