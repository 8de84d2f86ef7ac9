import asyncio
import json
from collections import Counter

import pytest

from gpuslice.cli.services import POLICIES
from gpuslice.local.cluster import readiness
from tests.support import checker
from tests.support.builders import (
    HOST,
    anti_affinity,
    container,
    holder,
    node,
    pod,
    sidecar,
    workload,
)
from tests.support.world import USUAL, cards, condition, eventually, pod_path


async def test_node_and_cards_land_in_one_write_as_the_contract_has_them(world):
    await world.add(node("n1", [16]), pod("a", memory="4Gi", compute=25))
    bound = await world.bound("a")
    assert json.loads(bound["metadata"]["annotations"]["gpuslice.io/assignment"]) == {
        "v": 1,
        "containers": {"main": [{"uuid": "n1-0", "memoryMiB": 4096, "compute": 25}]},
    }
    (event,) = await eventually(lambda: world.events(bound, "Scheduled"))
    assert "n1-0" in event["message"]


async def test_every_container_of_a_pod_gets_its_own_cards(world):
    mains = [container("one", memory="8Gi"), container("none"), container("two", gpu=2)]
    starters = [sidecar("side", compute=10), container("init", gpu=1)]
    await world.add(node("n1", [16, 24, 24]), pod("a", containers=mains, initContainers=starters))
    assert set(checker.assignment(await world.bound("a"))) == {"one", "two", "side", "init"}
    assert checker.misassigned(await world.nodes(), await world.pods()) == []


def crowd(name, mibs, **more):
    containers = [container(f"c{i}", memory=f"{mib}Mi") for i, mib in enumerate(mibs)]
    return pod(name, containers=containers, **more)


async def test_a_pod_of_22_containers_that_fill_a_node_is_bound_under_every_policy(world):
    mibs = [gib * 1024 for gib in [8] * 4 + [7] * 2 + [6] * 6 + [5] * 6 + [4] * 4]
    for policy in POLICIES:
        chosen = {"gpuslice.io/policy": policy}
        await world.add(node(policy, [16] * 8), crowd(policy, mibs, annotations=chosen))
        await world.bound(policy)
    assert checker.misassigned(await world.nodes(), await world.pods()) == []


async def test_pods_whose_containers_can_never_fit_hold_up_neither_others_nor_health_checks(world):
    async def stays_alive():
        while True:
            assert (await readiness(world.process("allocator"), "/healthz"))[0]
            await asyncio.sleep(0.1)

    async def come_and_go(*names):
        await world.add_at_once(pod(n, memory="1Gi", nodeSelector={HOST: n}) for n in names)
        for name in names:
            await world.bound(name)
        await asyncio.gather(*map(world.delete, names))

    nodes = [f"n{i}" for i in range(40)]
    await world.add_at_once(node(name, [16] * 8) for name in nodes)
    await come_and_go(*nodes)
    async with asyncio.TaskGroup() as group:
        probing = group.create_task(stays_alive())
        # A card holds two of these shares, and no two pods are alike.
        await world.add_at_once(crowd(f"w{k}", range(5500 + k, 5551 + k, 3)) for k in range(32))
        for k in range(32):
            await world.waits(f"w{k}", "cannot hold all of the pod's containers together")
        for name in nodes[:3]:
            await come_and_go(name)
        probing.cancel()


async def test_the_pods_of_an_indexed_job_or_a_stateful_set_are_tried_as_one(world):
    async def queue_is(pods, groups):
        names = "gpuslice_waiting_pods", "gpuslice_waiting_groups"
        assert [await world.metric("allocator", name) for name in names] == [pods, groups]
        return True

    template = pod("", gpu=1, restartPolicy="Never")
    job = workload("Job", "job", template, completionMode="Indexed", completions=8, parallelism=8)
    servers = workload(
        "StatefulSet", "set", pod("", gpu=1), replicas=8, podManagementPolicy="Parallel"
    )
    await world.add(node("n1", [16]), holder("x", "n1", 0, 16), job, servers)
    await eventually(lambda: queue_is(pods=16, groups=2))
    await world.delete("x")
    await eventually(lambda: queue_is(pods=15, groups=2))


async def test_small_pods_take_the_smaller_cards_and_open_as_few_as_hold_them(world):
    async def cards_for_twelve(memory):
        names = [f"{memory.lower()}-{i}" for i in range(12)]
        await world.add_at_once(pod(name, memory=memory) for name in names)
        return {card for name in names for card in cards(await world.bound(name))}

    async def pool(*nodes):
        await world.add_at_once(nodes)
        await world.mirrored(*(each["metadata"]["name"] for each in nodes))

    await world.stop("allocator")  # Its policy has learnt from the pods of other tests.
    await world.begin(USUAL)
    await pool(*(node(f"t4-{i}", [16] * 8) for i in range(10)))
    assert len(await cards_for_twelve("6Gi")) == 6

    await world.call("DELETE", pod_path("").rstrip("/"), {"gracePeriodSeconds": 0})
    await world.call("DELETE", "/api/v1/nodes")
    sizes = {"A100": 80, "A10": 24}
    await pool(
        *(node(f"{m.lower()}-{i}", [sizes[m]] * 4, model=m) for m in sizes for i in range(5))
    )
    assert [card.partition("-")[0] for card in await cards_for_twelve("4Gi")] == ["a10"] * 2


async def test_one_of_two_allocators_decides_and_never_overbooks_a_burst(world):
    await world.start("allocator", name="allocator-2")
    await world.add(node("n1", [16] * 8))
    for _ in range(5):
        await world.add_at_once(pod(f"p{i}", memory="8Gi") for i in range(17))

        async def settled():
            pods = await world.pods()
            assert sum("nodeName" in p["spec"] for p in pods) >= 16
            return all(condition(p, "PodScheduled") for p in pods) and pods

        pods = await eventually(settled)
        assert Counter(card for p in pods for card in cards(p)) == {f"n1-{i}": 2 for i in range(8)}
        await world.call("DELETE", pod_path("").rstrip("/"), {"gracePeriodSeconds": 0})
    names = "allocator", "allocator-2"
    assert [await world.metric(name, "gpuslice_allocator_leading") for name in names] == [1, 0]
    assert await world.metric("allocator-2", "gpuslice_reservations_total") == 0


async def test_a_pod_is_told_whether_it_must_wait_or_can_never_fit(world):
    await world.add(node("n1", [16, 16]), holder("x", "n1", 0, 10), holder("y", "n1", 1, 10))
    await world.add(pod("b", memory="10Gi"), pod("c", memory="25Gi"))
    await world.waits("b", "12Gi free, but at most 6Gi on one card")
    await world.waits("c", "no card can ever hold it")


async def test_messages_that_arrive_twice_book_once(world):
    await world.add(node("n1", [16]))
    await world.stop("binder")
    a = await world.add(pod("a", memory="8Gi"))
    await world.reserved(a)

    async def repeat_everything():
        await world.redis.eval(
            """for _, stream in ipairs(redis.call('KEYS', 'gpuslice:stream:*')) do
                 for _, entry in ipairs(redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 50)) do
                   redis.call('XADD', stream, '*', unpack(entry[2]))
                 end
               end""",
            0,
        )

    await repeat_everything()
    await world.start("binder")
    await world.bound("a")
    await repeat_everything()
    await world.add(pod("b", memory="8Gi"), pod("c", memory="1Gi"))
    await world.bound("b")
    await world.waits("c")
    booked = [b["cards"]["n1-0"]["memoryMiB"] for b in (await world.bookings("n1")).values()]
    assert booked == [8192, 8192]


@pytest.mark.parametrize("end", ["finishes", "is gone"])
async def test_a_terminating_pod_keeps_its_card_until_it(world, end):
    await world.add(node("n1", [16]), pod("a", memory="16Gi"))
    await world.bound("a")
    await world.add(pod("b", memory="16Gi"))
    await world.delete("a", grace=3600)
    await world.add(pod("later", memory="1Gi"))  # Judged only after the news of the deletion.
    await world.waits("later", "all booked")
    await world.waits("b")
    await (world.set_status("a", phase="Succeeded") if end == "finishes" else world.delete("a"))
    await world.bound("b")


@pytest.mark.parametrize("advantage", ["age", "priority"])
async def test_small_pods_do_not_starve_a_large_one(world, advantage):
    await world.start("allocator", name="allocator-2")
    await world.add(node("n1", [16]), *(pod(f"s{i}", memory="4Gi") for i in range(4)))
    await world.bound("s3")
    more, binding = {}, ["firm"]
    if advantage == "priority":
        binding.append("draining")
        await world.add(*(pod(f"s{i}", memory="4Gi") for i in range(4, 30)))
        more = {"priorityClassName": await world.patient_class(10)}
    await world.add(pod("large", memory="16Gi", **more))
    await world.waits("large")

    async def taken_or_kept():
        fields = await world.redis.hvals("gpuslice:node:n1")
        kept = any(f'"state":"{state}"' in "".join(fields) for state in binding)
        held = [booking["pod"] for booking in (await world.bookings("n1")).values()]
        return f"default/s{turn}" not in held and (
            kept or len(held) == 4 or "default/large" in held
        )

    for turn in range(20):
        if "nodeName" in (await world.pod("large"))["spec"] or await world.redis.hexists(
            f"gpuslice:pod:{(await world.pod('large'))['metadata']['uid']}", "node"
        ):
            break
        if advantage == "age":
            await world.add(pod(f"s{turn + 4}", memory="4Gi"))
        await world.delete(f"s{turn}")
        await eventually(taken_or_kept)
    await world.bound("large")


async def test_a_pod_waits_for_an_inventory_that_comes_late(world):
    late = node("n2", [16])
    annotations, late["metadata"]["annotations"] = late["metadata"]["annotations"], {}
    await world.add(late, pod("a", memory="8Gi"))
    await world.waits("a", "no gpuslice.io/inventory annotation yet")
    await world.patch_node("n2", {"metadata": {"annotations": annotations}})
    assert cards(await world.bound("a")) == ["n2-0"]


async def test_a_pod_that_the_kubelet_refused_frees_its_share(world):
    await world.add(node("n1", [16]), pod("a", memory="16Gi"), pod("b", memory="16Gi"))
    await world.bound("a")
    await world.waits("b")
    await world.set_status("a", phase="Failed", reason="UnexpectedAdmissionError")
    await world.bound("b")


async def test_pods_of_other_schedulers_count_and_are_left_alone(world):
    await world.add(node("n1", [16], cpu="4"), pod("theirs", schedulerName="other"))
    await world.add(pod("static", cpu=3, nodeName="n1", schedulerName="other"), pod("a", cpu=2))
    await world.waits("a", "too little free CPU")
    await world.delete("static")
    assert checker.annotation(await world.bound("a"), "assignment") is None
    assert condition(await world.pod("theirs"), "PodScheduled") is None


async def test_a_gated_pod_is_left_alone_until_its_gate_opens(world):
    await world.add(node("n1", [16]), pod("gated", gpu=1, schedulingGates=[{"name": "wait"}]))
    await world.add(pod("b", gpu=1))
    await world.bound("b")
    assert condition(await world.pod("gated"), "PodScheduled")["reason"] == "SchedulingGated"
    await world.delete("b")
    await world.call("PATCH", pod_path("gated"), {"spec": {"schedulingGates": None}})
    await world.bound("gated")


async def test_a_copied_assignment_is_overwritten(world):
    copied = holder("x", "elsewhere", 0, 1)["metadata"]["annotations"]
    await world.add(
        node("n1", [16]), pod("a", gpu=1, annotations=copied), pod("b", annotations=copied)
    )
    assert cards(await world.bound("a")) == ["n1-0"]
    assert checker.assignment(await world.bound("b")) == {}


async def test_a_pod_that_is_written_wrongly_is_told_so_and_stops_nobody(world):
    claim = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
    await world.add(node("n1", [16]), pod("claim", gpu=1, volumes=claim))
    await world.add(pod("count", memory="4Gi", gpu=None), pod("unit", memory=4096), pod("a", gpu=1))
    await world.waits("claim", "schedulerName: gpuslice-kube")
    await world.waits("count", "Add gpuslice.io/gpu: 1")
    await world.waits("unit", "4096Mi")
    await world.bound("a")


async def test_an_anti_affinity_follows_the_labels_of_namespaces(world):
    other = await world.namespace({"tier": "noisy"})
    rule = anti_affinity({"app": "x"}, namespaceSelector={"matchLabels": {"tier": "noisy"}})
    await world.add(node("n1"), pod("loner", nodeName="n1", affinity=rule))
    await world.add(pod("a", labels={"app": "x"}), pod("b", labels={"app": "x"}, namespace=other))
    await world.bound("a")
    await world.waits(f"{other}/b", "anti-affinity")
    await world.call("PATCH", f"/api/v1/namespaces/{other}", {"metadata": {"labels": None}})
    await world.bound(f"{other}/b")


async def test_a_reason_is_written_once_and_an_event_marks_only_a_new_kind(world):
    await world.start("binder", name="binder-2")
    await world.add(node("n1", [16]), holder("x", "n1", 0, 8), holder("y", "n1", 0, 4))
    await world.mirrored("n1")
    await world.add(pod("a", memory="10Gi"))
    await world.waits("a", "4Gi free")
    await world.delete("y")
    told = await world.waits("a", "8Gi free")

    await world.stop("allocator")
    await world.start("allocator")
    await world.add(pod("later", memory="10Gi"))
    await eventually(lambda: world.waits("later"))
    assert (await world.pod("a"))["metadata"]["resourceVersion"] == told["metadata"][
        "resourceVersion"
    ]
    assert len(await world.events(told, "FailedScheduling")) == 1

    await world.patch_node("n1", {"spec": {"unschedulable": True}})

    async def two_events():
        return len(await world.events(told, "FailedScheduling")) == 2

    await eventually(two_events)


async def test_reasons_are_never_written_ahead_of_waiting_bindings(world):
    await world.stop("binder")
    await world.add(node("n1", [80] * 8, allocatable={"pods": "500"}))
    await world.add_at_once(pod(f"never{i}", memory="100Gi") for i in range(10))
    for created in await world.add_at_once(pod(f"p{i}", memory="1Gi") for i in range(200)):
        await world.reserved(created)
    await world.start("binder")
    for i in range(10):
        await world.waits(f"never{i}")
    versions = {"p": [], "n": []}  # With one etcd, these give the order of all writes.
    for found in await world.pods():
        assert "nodeName" in found["spec"] or found["metadata"]["name"].startswith("never")
        versions[found["metadata"]["name"][0]].append(int(found["metadata"]["resourceVersion"]))
    assert max(versions["p"]) < min(versions["n"])


async def test_a_reworded_reason_keeps_the_time_since_which_the_pod_has_waited(world):
    await world.add(node("n1", [16]), pod("a", memory="20Gi"))
    await world.waits("a", "largest has 16Gi")
    since = {"type": "PodScheduled", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    await world.set_status("a", conditions=[since])
    await world.add(node("n2", [18]))
    said = condition(await world.waits("a", "largest has 18Gi"), "PodScheduled")
    assert said["lastTransitionTime"] == since["lastTransitionTime"]
