"""The real services on a full cluster with a backlog: peak memory, and a change of leader.

They start from an empty Redis, tell each waiting pod its reason, fill the room of pods that leave,
and go through one audit. Then the leading allocator is killed, several times.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import time
from collections import Counter
from pathlib import Path

import uvloop
import yaml

from benchmarks import workloads
from benchmarks.rig import create, empty_world, leader
from gpuslice_core.ledger import keys
from gpuslice_core.model.quantity import MIB, mebibytes
from tests.support import chart
from tests.support.builders import pod
from tests.support.replays import memory_mb
from tests.support.world import eventually

REPLICAS = ("watcher", "allocator-1", "allocator-2", "binder", "gc")


async def limits_mib(values):
    """Each service's memory limit in the chart."""
    manifests = await chart.render({"dashboard": {"enabled": True}} | values)
    return {
        manifest["metadata"]["name"].removeprefix("gpuslice-"): mebibytes(limit)
        for manifest in manifests.values()
        if manifest["kind"] in ("Deployment", "StatefulSet")
        for container in manifest["spec"]["template"]["spec"]["containers"][:1]
        if (limit := container["resources"].get("limits", {}).get("memory"))
    }


def peaks_mib(world):
    peaks = Counter()
    for name in (*REPLICAS, "webhook", "dashboard", "redis"):
        mib = round(memory_mb(world.process(name).pid) * 1e6 / MIB)
        peaks |= {name.partition("-")[0]: mib}
    return peaks


async def take_over(world, name):
    """Seconds from the leader's death until a pod that is created then is in the ledger."""
    process = world.process(await leader(world, "allocator"))
    started = time.monotonic()
    process.kill()
    uid = (await world.add(pod(name, memory="64Mi")))["metadata"]["uid"]
    async with asyncio.timeout(120):
        while not await world.redis.hexists(keys.POD_NODES, uid):
            await asyncio.sleep(0.01)
    seconds = time.monotonic() - started
    process.start()
    await world.ready(process.name)
    return seconds


async def measure(world, options):
    limits = await limits_mib(yaml.safe_load(options.values.read_text()) if options.values else {})
    waiting = workloads.backlog(options.waiting, options.shapes)
    await create(world, workloads.full_nodes(options.nodes))
    await create(world, workloads.storage(options.nodes, workloads.claimants(waiting)))
    await create(world, itertools.chain(workloads.tenants(options.nodes), waiting))

    started = time.monotonic()
    for name in REPLICAS:
        await world.start(name.partition("-")[0], name=name, ready=False)
    await world.ready(*REPLICAS)
    report = {"seconds until ready": round(time.monotonic() - started, 1)}
    await world.cluster.start_webhook()
    await world.cluster.start_dashboard()

    async def all_told():
        await asyncio.sleep(1)
        return await world.metric("binder", "gpuslice_reports_total") >= options.waiting

    await eventually(all_told, timeout=600)
    for each in itertools.islice(workloads.tenants(options.nodes), 0, None, 251):
        await world.delete(each["metadata"]["name"])
    await eventually(lambda: world.metric("binder", 'gpuslice_bindings_total{result="bound"}'))
    await eventually(lambda: world.metric("gc", "gpuslice_audits_total"), timeout=300)
    for name in ("allocator-1", "allocator-2"):  # A scrape has five samples for each card.
        await eventually(lambda name=name: world.metric(name, "gpuslice_card_memory_bytes"), 120)

    peaks, seconds = peaks_mib(world), []
    for number in range(options.kills):
        seconds.append(await take_over(world, f"after-{number}"))
        peaks |= peaks_mib(world)
    return report | {
        "peak MiB": {name: f"{mib} of {limits[name]}" for name, mib in peaks.items()},
        "seconds from the leader's death to a decision": {
            "median": round(statistics.median(seconds), 2),
            "worst": round(max(seconds), 2),
        },
    }


async def main(options):
    async with empty_world() as world:
        print(json.dumps(await measure(world, options), indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    workloads.add_size_options(parser)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--values", type=Path, help="the chart's values, for the limits")
    uvloop.run(main(parser.parse_args()))
