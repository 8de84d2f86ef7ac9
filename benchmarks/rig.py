"""What the benchmarks on a real control plane share."""

import itertools
import os
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from gpuslice.local import binaries
from gpuslice.local.cluster import LocalCluster
from gpuslice.local.nodes import create_all
from tests.support.world import World, collection, eventually


@asynccontextmanager
async def empty_world(apart=False):
    """No controller acts on its pods, so their owners need not exist.

    With `apart`, the control plane keeps half of the cores. All that starts later gets the rest.
    """
    cores = sorted(os.sched_getaffinity(0))
    half = len(cores) // 2
    theirs, ours = (cores[:half], cores[half:]) if apart else (cores, cores)
    with tempfile.TemporaryDirectory() as folder:
        programs = await binaries.find()
        os.sched_setaffinity(0, theirs)
        async with LocalCluster(Path(folder), programs, controllers="serviceaccount") as cluster:
            for pid in (0, cluster.processes["redis"].pid):
                os.sched_setaffinity(pid, ours)
            world = World(cluster)
            try:
                yield world
            finally:
                os.sched_setaffinity(0, cores)
                await world.close()


async def create(world, manifests):
    for path, alike in itertools.groupby(manifests, collection):
        await create_all(world.api, path, alike)


async def leader(world, service):
    """The name of the replica that leads, of SERVICE-1 and SERVICE-2."""

    async def find():
        for name in (f"{service}-1", f"{service}-2"):
            if await world.metric(name, f"gpuslice_{service}_leading"):
                return name
        return None

    return await eventually(find)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
