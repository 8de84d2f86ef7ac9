"""Objects that the API server accepts, and that must hurt nobody else."""

import json
import signal

import aiohttp
import pytest

from tests.support.builders import holder, node, pod
from tests.support.world import cards, doctor, eventually, pod_path


async def test_broken_and_bulky_annotations_affect_only_their_own_object(world):
    broken = holder("broken", "n1", 0, 1)
    broken["metadata"]["annotations"]["gpuslice.io/assignment"] = "<html>"
    await world.add(node("n1", [16]), broken, node("n3", [16]))
    await world.add(node("n2", [16], annotations={"gpuslice.io/inventory": "{'v': 1}"}))
    # The API server allows 256 KiB of annotations. JSON escapes make this 800 kB and more.
    markup = {"gpuslice.io/models": "T4," + "<b>" * 70_000}
    await world.add(pod("bulky", gpu=1, annotations=markup), pod("b", gpu=1), pod("cpu", cpu=1))
    assert cards(await world.bound("bulky")) == ["n3-0"]
    await world.waits("b", "1 holding a pod whose gpuslice.io/assignment annotation cannot be read")
    await world.waits("b", "1 whose gpuslice.io/inventory annotation cannot be read")
    await world.bound("cpu")
    named = {line["name"] for line in world.logged("watcher", "object cannot be read")}
    assert named == {"default/broken", "n2"}
    assert await world.metric("watcher", "gpuslice_unreadable_objects") == 2
    await world.delete("broken")
    assert cards(await world.bound("b")) == ["n1-0"]


async def test_deep_nesting_and_the_year_zero_stop_nothing(world):
    world.checks_invariant = False  # The checker's JSON parser cannot go so deep either.
    entry = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    deep = pod("deep", gpu=1, metadata={"managedFields": [entry | {"fieldsV1": "DEEP"}]})
    body = json.dumps(deep).replace('"DEEP"', '{"f:a":' * 1500 + "{}" + "}" * 1500)
    await world.add(node("n1", [16, 16]), pod("ancient", nodeName="n1"))
    await world.set_status("ancient", startTime="0000-01-01T00:00:00Z")
    token = world.cluster.pki.tokens.read_text().split(",")[0]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    async with aiohttp.ClientSession(world.cluster.server, headers=headers) as http:
        created = await http.post(pod_path("").rstrip("/"), data=body, ssl=False)
        assert (await created.text()).count('"f:a"') == 1500
    try:
        await world.start("watcher")  # It must get through a list as well as a watch.
        await world.add(pod("b", gpu=1))
        await world.bound("b")
        assert len(await world.bookings("n1")) == 3
    finally:
        await world.api.send("DELETE", pod_path("deep"), {"gracePeriodSeconds": 0})


async def test_a_pod_too_large_to_fence_holds_no_card_and_no_rebuild(world):
    await world.stop("binder")
    await world.add(node("n1", [16]), pod("huge", gpu=1, command=["x" * 1_100_000]))
    await world.forbid_status_updates("huge")  # As etcd would, a few bytes from its limit.
    await world.redis.flushall()
    await world.start("binder")
    await world.add(pod("b", gpu=1))
    await world.bound("b")
    (event,) = await eventually(lambda: events_of(world, "huge"))
    assert "over 1024 KiB of JSON" in event["message"]


async def events_of(world, name):
    return await world.events(await world.pod(name), "FailedScheduling")


async def test_a_pod_that_grows_after_its_reservation_is_judged_again(world):
    await world.stop("binder")
    await world.reserved(await world.add(node("n1", cpu="4"), pod("a", cpu=1)))
    grown = {"name": "main", "resources": {"requests": {"cpu": "8"}}}
    await world.call("PATCH", pod_path("a") + "/resize", {"spec": {"containers": [grown]}})
    await world.start("binder")
    await world.waits("a", "too little free CPU")


async def test_an_edit_whose_message_was_lost_is_found_by_the_sweep(world):
    await world.add(node("n1", [16]), pod("a", gpu=1, annotations={"gpuslice.io/models": "T5"}))
    uid = (await world.waits("a", "t5"))["metadata"]["uid"]
    world.process("allocator").send(signal.SIGSTOP)
    await eventually(lambda: no_allocator_reads(world))
    await world.call("PATCH", pod_path("a"), {"metadata": {"annotations": None}})

    async def mirrored():
        return "t5" not in await world.redis.hget(f"gpuslice:pod:{uid}", "pod")

    await eventually(mirrored)
    await world.redis.xtrim("gpuslice:stream:events", maxlen=0, approximate=False)
    world.process("allocator").send(signal.SIGCONT)
    await world.bound("a")


async def no_allocator_reads(world):
    clients = await world.redis.client_list()
    return not any(client["cmd"] == "xread" and "b" in client["flags"] for client in clients)


async def test_a_node_hash_that_was_deleted_has_the_ledger_rebuilt(world):
    await world.add(node("n1", [16]), pod("a", gpu=1))
    await world.bound("a")
    await world.redis.delete("gpuslice:node:n1")
    await world.patch_node("n1", {"metadata": {"labels": {"new": "label"}}})
    await world.add(pod("b", gpu=1))
    await world.waits("b", "without room")


async def test_a_redis_that_may_evict_bookings_is_refused(world):
    await world.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    try:
        await world.unready("watcher", "Set it to noeviction")
        await world.unready("allocator", "see why the watcher is unready")
    finally:
        await world.redis.config_set("maxmemory", "0", "maxmemory-policy", "noeviction")
    await world.add(node("n1", [16]), pod("a", gpu=1))
    await world.bound("a")


@pytest.mark.parametrize(
    ("policy", "cause"), [("noeviction", "is full"), ("allkeys-lru", "Set it to noeviction")]
)
async def test_a_full_redis_is_named_by_readiness_and_fails_doctor(world, policy, cause):
    await world.add(node("n1", [16]))
    await world.redis.config_set("maxmemory", "100kb", "maxmemory-policy", policy)
    try:
        await world.add(pod("a", gpu=1))
        await world.unready("watcher", cause)
        for name in ("allocator", "binder", "gc"):
            await world.unready(name, "is full")
        cluster = world.cluster
        status, said = await doctor(
            f"--kubeconfig={cluster.kubeconfig}", f"--redis-url={cluster.redis_url}"
        )
        assert (status, "of its maxmemory. Raise" in said["error"]) == (1, True)
    finally:
        await world.redis.config_set("maxmemory", "0", "maxmemory-policy", "noeviction")
    await world.bound("a")
