"""The marks on victims, where the binder that wrote them never comes back."""

import signal

import pytest

from gpuslice_core.kube import pods
from gpuslice_core.model.eviction import Order, Victim
from gpuslice_core.model.gang import gang_key
from gpuslice_core.model.mobility import MOVE_PREFIX
from gpuslice_core.model.objects import PodRef
from tests.support import checker
from tests.support.builders import holder, node
from tests.support.world import eventually

# By victim: the UID that its order is filed under, and where it was to be moved.
ORDERS = {
    "preempted": ("urgent", ""),
    "moved": ("urgent", "n2"),
    "asked-to-move": (f"{MOVE_PREFIX}uid", "n2"),
    "disbanded": (gang_key("default", "job"), ""),
}


async def mark(world, name, uid, moves_to):
    """The write has no precondition, so it may land at any time after its order has gone."""
    ref = PodRef("default", name, (await world.pod(name))["metadata"]["uid"])
    victim = Victim(ref, "n1", "default", "It was its turn.", moves_to=moves_to)
    order = Order(PodRef("default", "other", uid), (victim,), disbands=name == "disbanded")
    await pods.mark_preempted(world.api, ref, order.notice(victim))


@pytest.mark.parametrize("ledger", ["kept", "lost"])
async def test_a_mark_without_an_order_stays_only_on_a_pod_that_stops_or_has_finished(
    world, ledger
):
    over = ["finished", "stopping"]
    await world.add(node("n1", [16]), *(holder(name, "n1", 0, 1) for name in (*over, *ORDERS)))
    await world.set_status("finished", phase="Succeeded")
    await world.delete("stopping", grace=3600)
    binder = world.process("binder")
    binder.send(signal.SIGSTOP)
    try:
        for name, order in (dict.fromkeys(over, ORDERS["preempted"]) | ORDERS).items():
            await mark(world, name, *order)
        assert checker.marked(await world.pods()) == sorted([*ORDERS, "stopping"])
        if ledger == "lost":
            await world.redis.flushall()
    finally:
        binder.send(signal.SIGCONT)

    async def still_marked():
        assert [p["metadata"]["name"] for p in await world.pods() if checker.mark(p)] == over
        return not await world.redis.exists("gpuslice:marked")

    await eventually(still_marked)
    assert await world.terminating() == ["stopping"]
