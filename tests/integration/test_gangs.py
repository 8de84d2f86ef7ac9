"""Gangs on a real cluster. No kubelet stops a pod here: it stays until the test deletes it."""

import asyncio
import json
import re

import pytest

from tests.integration.test_preemption import cli, message, protect, start_lane
from tests.support.builders import HOST, gang, holder, member, node, pod, workload
from tests.support.stage import Stage
from tests.support.world import cards, condition, eventually, pod_path

MARK = "gpuslice.io/Preempted"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


def pool(count, cards=1):
    return [node(f"n{i}", [16] * cards) for i in range(count)]


def on(name):
    return {"nodeSelector": {HOST: name}}


def job(name, size, pods, label=None, **request):
    """One annotation on its pod template makes it a gang."""
    made = workload("Job", name, pod("", restartPolicy="Never", **request), parallelism=pods)
    metadata = made["spec"]["template"]["metadata"]
    metadata["annotations"] = {"gpuslice.io/gang-size": str(size)}
    metadata["labels"] |= {"gpuslice.io/gang": label} if label else {}
    return made


def running_member(name, of, size, node_name):
    """Bound already, to the node's first card."""
    assignment = holder(name, node_name, 0, 16)["metadata"]["annotations"]
    return member(name, of, size, memory="16Gi", nodeName=node_name, annotations=assignment)


async def pods_of(world, name, count):
    """The names of the Job's pods that do not terminate, once there are so many."""

    async def check():
        everyone = (each["metadata"] for each in await world.pods())
        own = [each for each in everyone if each.get("labels", {}).get("app") == name]
        staying = sorted(each["name"] for each in own if "deletionTimestamp" not in each)
        assert len(staying) == count
        return staying

    return await eventually(check)


async def scale(world, name, pods):
    await world.call("PATCH", f"{JOBS}/{name}", {"spec": {"parallelism": pods}})


async def nodes_of(world, *names):
    return [(await world.bound(name))["spec"]["nodeName"] for name in names]


async def booked(world):
    """The names of all pods that are held, reserved or bound."""
    nodes = await world.redis.smembers("gpuslice:nodes")
    bookings = [each for name in nodes for each in (await world.bookings(name)).values()]
    return sorted(each["pod"].partition("/")[2] for each in bookings)


async def shorten_the_timeout(world):
    await world.stop("allocator")
    await world.start("allocator", "--gang-timeout=1", name="impatient")


async def bind_through(world, proxy):
    await world.stop("binder")
    await world.start("binder", proxy.flag, name="slow")


# Starting


async def test_of_two_jobs_that_arrive_interleaved_one_runs_and_the_other_holds_nothing(world):
    await world.add(*pool(4, cards=8), job("a", 3, pods=2, gpu=8), job("b", 3, pods=2, gpu=8))
    for name in "ab":
        await world.waits((await pods_of(world, name, 2))[0], "2 of 3 pods exist")
    await asyncio.gather(scale(world, "a", 3), scale(world, "b", 3))
    jobs = [await pods_of(world, name, 3) for name in "ab"]
    started, *_ = await eventually(lambda: booked(world))
    first, second = jobs if started in jobs[0] else reversed(jobs)
    assert len(set(await nodes_of(world, *first))) == 3
    for name in second:
        await world.waits(name, "needs room for 3 pods to start")
    assert await booked(world) == first

    for name in first:
        await world.set_status(name, phase="Succeeded")
    assert len(set(await nodes_of(world, *second))) == 3


async def test_a_gang_that_never_becomes_complete_holds_blocks_and_evicts_nothing(world):
    high = await world.priority_class(1000)
    await world.add(*pool(2, cards=2), holder("low", "n0", 0, 16))
    await world.add(job("a", 4, pods=3, gpu=1, priorityClassName=high))
    for name in await pods_of(world, "a", 3):
        await world.waits(name, "Its gang a is incomplete: 3 of 4 pods exist.")
    assert not await world.redis.exists("gpuslice:nominations", "gpuslice:orders")
    await world.add(pod("later", gpu=2))
    await world.bound("later")
    assert (await booked(world), await world.terminating()) == (["later", "low"], [])


async def test_a_launcher_without_a_card_starts_together_with_its_workers(world):
    await world.add(node("cpu"), node("n0", [16]), job("launcher", 3, 1, label="mpi", cpu=1))
    await world.add(job("worker", 3, 2, label="mpi", gpu=1))
    (launcher,), workers = await pods_of(world, "launcher", 1), await pods_of(world, "worker", 2)
    await world.waits(launcher, "There is room for 1 of its 2 pods like worker-")
    assert await booked(world) == []
    await world.add(node("n1", [16]))
    assert sorted(await nodes_of(world, *workers)) == ["n0", "n1"]
    assert cards(await world.bound(launcher)) == []


async def test_members_that_disagree_about_the_size_are_told(world):
    await world.add(*pool(3), member("a-0", "a", 2, gpu=1), member("a-1", "a", 3, gpu=1))
    for name in ("a-0", "a-1"):
        await world.waits(name, "disagree about its size: a-0 says 2, and a-1 says 3.")
    corrected = {"metadata": {"annotations": {"gpuslice.io/gang-size": "2"}}}
    await world.call("PATCH", pod_path("a-1"), corrected)
    assert len(set(await nodes_of(world, "a-0", "a-1"))) == 2


@pytest.mark.parametrize("label", [None, "train"])
async def test_the_pods_of_a_job_that_is_created_again_never_count_with_the_old_ones(world, label):
    await world.add(*pool(4), job("train", 2, pods=2, label=label, gpu=1))
    await nodes_of(world, *(old := await pods_of(world, "train", 2)))
    await world.call("DELETE", f"{JOBS}/train", {"propagationPolicy": "Background"})
    await world.add(job("train", 2, pods=1, label=label, gpu=1))

    async def old_ones_terminate():
        return await world.terminating() == old

    await eventually(old_ones_terminate)
    await world.waits(*await pods_of(world, "train", 1), "1 of 2 pods exist")
    await scale(world, "train", 2)
    await nodes_of(world, *await pods_of(world, "train", 2))
    assert await world.terminating() == old


async def test_members_of_both_lanes_start_together_and_none_while_they_do_not_fit(world):
    await start_lane(world, "gpuslice-kube")
    kube = [member(f"a-{i}", "a", 3, gpu=1, schedulerName="gpuslice-kube") for i in (1, 2)]
    await world.add(*pool(2), member("a-0", "a", 3, gpu=1), *kube)
    for name in ("a-1", "a-2"):
        await world.waits(name, "until gang a can start whole")
    await world.waits("a-0", "needs room for 3 pods to start")
    assert await booked(world) == []
    await world.add(node("n2", [16]))
    bound = [await world.bound(f"a-{i}") for i in range(3)]
    assert sorted(map(cards, bound)) == [["n0-0"], ["n1-0"], ["n2-0"]]


@pytest.mark.parametrize("meanwhile", ["a node fills", "a member is deleted"])
async def test_no_member_is_reserved_if_the_plan_is_stale_for_one(bare, meanwhile):
    await (stage := Stage(bare)).rebuild()
    decision = await stage.decide(*pool(3), *gang("a", 3, gpu=1))
    (plan,) = decision.batch.plans
    middle = plan.placements[1]
    if meanwhile == "a node fills":
        await bare.add(holder("sudden", middle.node, 0, 4))
    else:
        await bare.delete(middle.booking.pod)
    await stage.mirror()
    assert (await decision.commit()).refused == [plan]
    assert set(await booked(bare)) <= {"sudden"}


async def test_small_pods_that_keep_arriving_do_not_starve_a_gang_and_are_not_all_stopped(world):
    async def kept():
        """The nodes on which the gang's nominations bind younger pods."""
        nominated = (await world.redis.hgetall("gpuslice:nominations")).items()
        found = {
            name: json.loads(await world.redis.hget(f"gpuslice:node:{name}", f"nomination:{uid}"))
            for uid, name in nominated
            if uid in members
        }
        return {name for name, each in found.items() if each["state"] == "firm"}

    async def replace(old):
        """The new pod waits before the old one leaves, so the card is never free for long."""
        await world.add(pod(new := f"{old}x", gpu=1))
        await world.waits(new)
        await world.delete(old)
        del running[old]
        return new

    running = {f"s{card}{i}": f"n{i}" for card in range(2) for i in range(4)}
    await world.add(*pool(4, cards=2))
    await world.mirrored(*running.values())
    await world.add(*(holder(name, at, int(name[1]), 16) for name, at in running.items()))
    members = [(await world.add(each))["metadata"]["uid"] for each in gang("big", 2, gpu=2)]
    await world.waits("big-1", "needs room for 2 pods to start")
    for _ in range(8):
        new = await replace(next(iter(running)))
        (running[new],) = await nodes_of(world, new)
        if nodes := await kept():
            break
    assert len(nodes) == 2

    await world.bound(await replace(next(name for name in running if running[name] not in nodes)))
    late = [await replace(name) for name, at in list(running.items()) if at in nodes]
    assert set(await nodes_of(world, "big-0", "big-1")) == nodes
    assert set(late).isdisjoint(await booked(world))


# Losing a member


async def test_after_a_node_vanishes_the_replacement_starts_alone_and_ahead_of_others(world):
    ahead = await world.patient_class(10)
    await world.add(*pool(3), *gang("a", 3, gpu=1))
    lost, freed, _ = await nodes_of(world, "a-0", "a-1", "a-2")
    await world.add(pod("older", gpu=1, priorityClassName=ahead))
    await world.delete_node(lost)
    await world.gone("a-0")
    await world.add(member("a-again", "a", 3, gpu=1))
    await world.waits("a-again", "needs room for 1 pod")
    await world.set_status("a-1", phase="Succeeded")
    assert await nodes_of(world, "a-again") == [freed]
    assert await booked(world) == ["a-2", "a-again"]


async def test_a_gang_is_evicted_whole_if_one_binding_is_refused_for_good(world):
    await world.add(*pool(3), pod("unwanted", schedulerName="nobody"))
    binding = {"metadata": {"name": "unwanted"}, "target": {"name": "n0"}}
    proof = ("POST", f"{pod_path('unwanted')}/binding", binding)
    await world.forbid("pods/binding", "CREATE", "object.metadata.name != 'unwanted'", proof)
    await world.delete("unwanted")
    await world.add(*gang("a", 3, gpu=1)[:2], member("unwanted", "a", 3, gpu=1))
    await nodes_of(world, "a-0", "a-1")
    await shorten_the_timeout(world)
    for name in ("a-0", "a-1"):
        notice = await message(world, await world.evicted(name), "GangEvicted")
        assert notice.endswith("Gang a has run only 2 of its 3 pods for 1 s.")
    await world.waits("unwanted", "1 of 3 pods exist")


async def test_when_redis_is_lost_halfway_a_gang_is_completed_or_else_evicted_whole(world, proxy):
    ahead = await world.patient_class(10)
    await asyncio.gather(shorten_the_timeout(world), bind_through(world, proxy))
    held = [proxy.hold(f"POST .*/{name}/binding") for name in ("a-1", "b-1")]
    await world.add(*pool(4))
    for i, name in enumerate(("a-0", "a-1", "b-0", "b-1")):
        await world.add(member(name, name[0], 2, gpu=1, **on(f"n{i}")))
    await nodes_of(world, "a-0", "b-0")
    for each in held:
        await each.caught()
    world.process("slow").kill()
    await world.add(pod("rival", gpu=1, priorityClassName=ahead, **on("n1")))
    await world.patch_node("n3", {"spec": {"unschedulable": True}})
    await world.redis.flushall()

    await world.start("binder")
    assert await nodes_of(world, "a-1") == ["n1"]
    assert "1 of its 2 pods" in await message(world, await world.evicted("b-0"), "GangEvicted")
    assert [await each.release() for each in held] == [409, 409]
    assert (await booked(world), await world.terminating()) == (["a-0", "a-1", "b-0"], ["b-0"])


async def test_the_reservation_of_a_replacement_withdraws_the_order_to_disband(world, proxy):
    await asyncio.gather(shorten_the_timeout(world), bind_through(world, proxy))
    mark = proxy.hold("PATCH .*/a-0/status")
    await world.add(*pool(1), running_member("a-0", "a", 2, "n0"), member("a-1", "a", 2, gpu=1))
    await mark.caught()
    assert await world.redis.exists("gpuslice:orders")
    await world.add(node("n1", [16]))
    await world.bound("a-1")
    assert not await world.redis.exists("gpuslice:orders")
    await world.stop("impatient")  # The mark may outlast so short a time-out, and count as a loss.
    assert await mark.release() == 200

    async def is_decided():
        marked = await world.pod("a-0")
        return "deletionTimestamp" in marked["metadata"] or not condition(marked, MARK)

    await eventually(is_decided)
    assert await world.terminating() == []


# Preemption


async def test_a_reclaim_stops_one_borrowed_pod_first_and_a_gang_only_whole(world):
    owner, borrower = await asyncio.gather(world.team(guarantee="32Gi"), world.namespace())
    await world.add(node("one", [16]), holder("single", "one", 0, 16, namespace=borrower))
    await world.add(*pool(2, cards=8), *gang("g", 16, namespace=borrower, gpu=1))
    members = sorted(f"g-{i}" for i in range(16))
    await nodes_of(world, *(f"{borrower}/{name}" for name in members))
    await world.add(pod("first", namespace=owner, gpu=1))
    await world.evicted(f"{borrower}/single")
    await world.delete(f"{borrower}/single")
    await world.bound(f"{owner}/first")
    assert await world.terminating() == []

    await world.add(pod("second", namespace=owner, gpu=1))
    victims = [await world.evicted(f"{borrower}/{name}") for name in members]
    assert "and this pod's gang borrowed." in await message(world, victims[0], "Preempted")
    for name in members:
        await world.delete(f"{borrower}/{name}")
    await world.bound(f"{owner}/second")


async def test_a_gang_preempts_across_nodes_and_starts_when_the_last_victim_is_gone(world):
    high, dear = await world.priority_class(1000), await world.priority_class(500)
    await world.add(*pool(3))
    await world.mirrored("n0", "n1", "n2")
    await world.add(holder("x", "n0", 0, 16), holder("dear", "n1", 0, 16, priorityClassName=dear))
    await world.add(holder("y", "n2", 0, 16), *gang("a", 2, gpu=1, priorityClassName=high))
    for name in "xy":
        notice = await message(world, await world.evicted(name), "Preempted")
        assert "gang a has priority 1000, and this one 0." in notice.lower()
    await world.delete("x")
    await world.add(pod("small", memory="1Gi"))
    await world.waits("small", "keeping room for default/a-")
    assert await booked(world) == ["dear", "y"]
    await world.delete("y")
    assert sorted(await nodes_of(world, "a-0", "a-1")) == ["n0", "n2"]
    assert await world.terminating() == []


async def stalemate(world):
    """Gang `new` would evict gang `old`, but a budget protects old-2. Returns its path."""
    high = await world.priority_class(1000)
    await world.add(*pool(2), node("cpu"), *gang("old", 3, gpu=1)[:2])
    await world.add(member("old-2", "old", 3, labels={"app": "web"}, **on("cpu")))
    await nodes_of(world, "old-0", "old-1", "old-2")
    budget = await protect(world, "old-2")
    await world.add(*gang("new", 2, gpu=1, priorityClassName=high))
    for name in ("new-0", "new-1"):
        await world.waits(name, "The disruption budget keep-web")
    return budget


async def test_a_disruption_budget_that_protects_one_member_spares_the_whole_gang(world):
    budget = await stalemate(world)
    assert await world.terminating() == []
    await world.call("PATCH", budget, {"spec": {"minAvailable": 0}})
    for name in ("old-0", "old-1", "old-2"):
        await world.evicted(name)


async def test_why_status_and_make_room_speak_of_a_gang_as_one_thing(world):
    await stalemate(world)
    await world.add(*gang("few", 4, gpu=1)[:3])
    await world.waits("few-2", "3 of 4 pods exist")
    commands = ["why new-1", "why old-0", "why few-0", "status", "status -o json"]
    commands += ["make-room new-1 --dry-run", "make-room new-1 --dry-run -o json"]
    replies = await asyncio.gather(*(cli(world, *each.split()) for each in commands))
    waits, runs, few, status, survey, room, plan = (out for _, out, _ in replies)

    assert "Its gang new needs room for 2 pods to start." in waits
    assert "Gang new, of size 2, is waiting: 2 waiting." in waits
    assert "Its gang new may preempt default/old-0, default/old-1 and default/old-2" in waits
    assert "help\n  - Wait, or add nodes: the gang needs room for 2 more pods like new-0." in waits
    assert "Gang old, of size 3, is running: 3 running on 3 nodes." in runs
    assert ("3 of 4 pods exist" in few, "in the queue" in few) == (True, False)

    rows = [" ".join(line.split()) for line in status.splitlines()]
    assert {"default/new waiting 2 0 2 0", "default/old running 3 3 0 3"} <= set(rows)
    assert any(row.startswith("default/new (gang) 2 pods with 1 whole card ") for row in rows)
    assert status.count("Its gang new") == 1
    survey = json.loads(survey)
    assert [(g["name"], g["state"], g["running"], g["waiting"]) for g in survey["gangs"]] == [
        ("few", "waiting", [], ["few-0", "few-1", "few-2"]),
        ("new", "waiting", [], ["new-0", "new-1"]),
        ("old", "running", ["old-0", "old-1", "old-2"], []),
    ]
    assert [each["gang"] for each in survey["waiting"]] == ["new"] * 2 + ["few"] * 3

    assert re.search(r"Its gang new fits on n\d and n\d without 3 other pods", room)
    plan = json.loads(plan)
    assert (plan["gang"], sorted(plan["nodes"])) == ("new", ["n0", "n1"])
    assert sorted(each["name"] for each in plan["victims"]) == ["old-0", "old-1", "old-2"]
    assert await world.terminating() == []
