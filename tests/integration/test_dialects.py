"""Other tools' pods, through the real webhook, share cards as they do under their own tool."""

import pytest

from gpuslice_core.kube.errors import Refused
from tests.support import checker
from tests.support.builders import node, pod
from tests.support.world import cards


@pytest.fixture
async def translating(admitting):
    await admitting.cluster.start_webhook(dialects=["hami", "kai"])
    return admitting


def on(node_name):
    return {"nodeSelector": {"kubernetes.io/hostname": node_name}}


def hami(name, **asked):
    limits = {f"nvidia.com/{key}": amount for key, amount in asked.items()}
    return pod(name, limits=limits, schedulerName="hami-scheduler", **on("hami"))


async def test_pods_share_a_card_exactly_when_their_own_tool_lets_them(translating):
    """One test, because the webhook takes longer to start than all of these take to run."""
    await fractions_that_add_up_to_a_card_all_run(translating, "eighths", "0.125", 8, 2048)
    await fractions_that_add_up_to_a_card_all_run(translating, "thirds", "0.333", 3, 5455)
    await all_of_the_cores_keep_a_card_unshared(translating)
    await a_size_in_bytes_is_refused_with_the_count_to_write(translating)


async def fractions_that_add_up_to_a_card_all_run(world, name, fraction, count, mib):
    spec = {"annotations": {"gpu-fraction": fraction}, "schedulerName": "kai-scheduler", **on(name)}
    await world.add(node(name, [16]), *(pod(f"{name}-{i}", **spec) for i in range(count)))
    for i in range(count):
        (share,) = checker.assignment(await world.bound(f"{name}-{i}"))["main"]
        assert share["memoryMiB"] == mib
    await world.add(pod(f"{name}-more", **spec))
    await world.waits(f"{name}-more", "% of a card's memory")


async def all_of_the_cores_keep_a_card_unshared(world):
    await world.add(node("hami", [80]), hami("alone", gpumem="20000", gpucores="100"))
    await world.bound("alone")
    await world.add(hami("second", gpumem="3k"))
    await world.waits("second", "without room for 3000Mi")
    await world.delete("alone")
    assert cards(await world.bound("second")) == ["hami-0"]


async def a_size_in_bytes_is_refused_with_the_count_to_write(world):
    with pytest.raises(Refused, match=r"plain count of MiB, not a size in bytes\. Write 16384\."):
        await world.add(hami("bytes", gpumem="16Gi"))
