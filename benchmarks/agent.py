"""The agent on a real kubelet: the time that `Allocate` takes, and its peak memory.

Usage, as root: sh tests/support/sandbox.sh python -m benchmarks.agent
"""

import asyncio
import json
import statistics
import tempfile
from pathlib import Path

from gpuslice.local import binaries
from gpuslice.local.cluster import LocalCluster
from tests.kubelet.machine import Machine
from tests.kubelet.node import RealNode
from tests.support.replays import memory_mb
from tests.support.world import World

PODS = 48


async def measure(folder):
    async with LocalCluster(folder, await binaries.find()) as cluster:
        await RealNode(cluster).start()
        await cluster.start_services({"watcher": (), "allocator": (), "binder": ()})
        machine = Machine(World(cluster), folder)
        await machine.prepare()
        machine.gpus.reset(*[141] * 8)
        agent = await machine.start_agent("--poll-interval=2")
        await machine.apply(*(machine.pod(f"p{i}", memory="20Gi") for i in range(PODS)))
        for i in range(PODS):
            await machine.environment(f"p{i}")
        times = [line["seconds"] * 1000 for line in machine.world.logged("agent", "granted")]
        await machine.world.close()
        return {
            "calls": len(times),
            "median ms": round(statistics.median(times)),
            "worst ms": round(max(times)),
            "peak MB": round(memory_mb(agent.pid)),
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(asyncio.run(measure(Path(folder))), indent=2))
