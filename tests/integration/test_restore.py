"""The control plane comes back at the same address with an older state."""

import shutil

import aiohttp
import pytest

from tests.support.builders import node, pod
from tests.support.world import USUAL, ForkingCluster, World, cards, eventually

CONTROL_PLANE = ("etcd", "kube-apiserver")


@pytest.fixture
async def own_world(programs, tmp_path):
    async with ForkingCluster(tmp_path, programs) as cluster:
        await (world := World(cluster)).stop("kube-controller-manager")
        yield world
        await world.close()


async def with_etcd_stopped(world, change):
    for name in reversed(CONTROL_PLANE):
        await world.process(name).stop(grace=0 if name == "kube-apiserver" else 10)
    change(world.cluster.data / "etcd")
    for name in CONTROL_PLANE:
        world.process(name).start()
    await world.process("kube-apiserver").wait_until(world.cluster.api_answers)


async def test_after_etcd_is_restored_the_services_and_the_dashboard_list_again(
    own_world, tmp_path
):
    world, backup = own_world, tmp_path / "backup"
    await world.add(node("old", [16]), pod("a", gpu=1))
    await with_etcd_stopped(world, lambda data: shutil.copytree(data, backup))
    services = {name: USUAL[name] for name in ("watcher", "allocator", "binder")}
    await world.cluster.start_services(services | {"dashboard": ()})
    await world.bound("a")
    await world.add(node("lost", [16]))
    for turn in range(200):  # More versions than the restored cluster will reach by itself.
        await world.patch_node("lost", {"metadata": {"labels": {"turn": str(turn)}}})

    async def shows(*names):
        url = f"http://127.0.0.1:{world.process('dashboard').port}/state.json"
        async with aiohttp.request("GET", url) as reply:
            view = (await reply.json())["view"]
        return view and [each["name"] for each in view["nodes"]["items"]] == list(names)

    await eventually(lambda: shows("lost", "old"))
    await with_etcd_stopped(world, lambda data: (shutil.rmtree(data), shutil.move(backup, data)))
    await eventually(lambda: shows("old"))
    # The pod is unbound again, which nothing but a restore can do to a pod.
    assert cards(await world.bound("a")) == ["old-0"]
    assert await world.redis.smembers("gpuslice:nodes") == {"old"}
