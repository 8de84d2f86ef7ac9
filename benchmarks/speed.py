"""gpuslice beside kube-scheduler and beside bare Bindings, on one real API server.

Usage: python -m benchmarks.speed [burst | steady | crowd | scale]...
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import uvloop

from gpuslice.local import binaries
from gpuslice.local.cluster import LocalCluster
from gpuslice.local.nodes import create_all
from gpuslice_core.kube import listing, pods
from gpuslice_core.model.objects import Object, PodRef
from tests.support.builders import holder, node, pod
from tests.support.replays import memory_mb
from tests.support.world import World, eventually

PODS = "/api/v1/namespaces/default/pods"
SERVICES = dict.fromkeys(("watcher", "allocator", "binder", "gc"), ())
SCHEDULER = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "leaderElection": {"leaderElect": False},
    "profiles": [
        {
            "schedulerName": "gpuslice",
            "pluginConfig": [
                {"name": "NodeResourcesFit", "args": {"ignoredResources": ["gpuslice.io/memory"]}}
            ],
        }
    ],
}


class Bound(dict):
    """When each pod was first seen bound."""

    def key(self, item):
        return item.metadata.name

    async def apply(self, changes, listed=False):
        for item, _ in changes:
            self.setdefault(item.metadata.name, time.monotonic())

    async def keep_only(self, listed):
        pass


@asynccontextmanager
async def watching(world):
    bound, kind = Bound(), listing.Kind(PODS, Object)
    reflector = listing.Reflector(world.api, kind, bound, fieldSelector="spec.nodeName!=")
    await reflector.relist()
    task = asyncio.create_task(reflector.follow())
    yield bound
    task.cancel()


@asynccontextmanager
async def scheduling(world, who):
    """Afterwards no pod is left."""
    cluster = world.cluster
    if who == "gpuslice":
        await world.redis.flushall()
        await cluster.start_services(SERVICES)
    elif who == "kube-scheduler":
        lifted = {"kubeconfig": str(cluster.kubeconfig), "qps": 10_000, "burst": 10_000}
        (config := cluster.data / "bench.json").write_text(
            json.dumps(SCHEDULER | {"clientConnection": lifted})
        )
        cluster.run(who, who, [f"--config={config}", "--secure-port=0"])
    yield
    await world.stop(*(name for name in (who, *SERVICES) if name in cluster.processes))
    while (await world.call("GET", PODS, limit=1))["items"]:
        await world.api.send(
            "DELETE", PODS, {"gracePeriodSeconds": 0}, query={"limit": 1000}, timeout=120
        )


def request(name, mib=4096):
    return pod(name, memory=f"{mib}Mi", cpu=1)


async def bind_bare(world):
    queue = enumerate([each async for each in listing.each(world.api, listing.Kind(PODS, Object))])

    async def work():
        for i, each in queue:
            meta = each.metadata
            ref = PodRef(meta.namespace, meta.name, meta.uid)
            await pods.bind(world.api, ref, meta.resource_version, f"n{i % 1000}", {})

    await asyncio.gather(*(work() for _ in range(32)))


async def burst(world):
    """3,000 waiting pods, from the first Binding to the last."""
    rates = {}
    for who in ("bare Bindings", "kube-scheduler", "gpuslice"):
        await create_all(world.api, PODS, (request(f"p{i}") for i in range(3000)))
        async with watching(world) as bound, scheduling(world, who):
            if who == "bare Bindings":
                await bind_bare(world)
            await eventually(lambda: len(bound) == 3000, timeout=300)
        rates[who] = round(3000 / (max(bound.values()) - min(bound.values())))
    return {"pods a second": rates}


async def latencies(world, bound, count, sizes=(4096,)):
    await world.add(request("warm"))
    await eventually(lambda: "warm" in bound, timeout=120)
    created = {}
    for i in range(count):
        created[f"s{i}"] = time.monotonic()
        await asyncio.gather(
            world.add(request(f"s{i}", sizes[i % len(sizes)])), asyncio.sleep(0.05)
        )
    await eventually(lambda: created.keys() <= bound.keys(), timeout=120)
    return [(bound[name] - at) * 1000 for name, at in created.items()]


def summary(waits):
    p99 = sorted(waits)[len(waits) * 99 // 100 - 1]
    return {"median": round(statistics.median(waits), 1), "p99": round(p99, 1)}


async def steady(world):
    """From the request that creates a pod to its Binding, at 20 pods a second of 14 sizes.

    The two take turns, so that a slow spell of the machine meets both.
    """
    sizes = range(1024, 15 * 1024, 1024)
    waits = {"kube-scheduler": [], "gpuslice": []}
    for who in [*waits] * 4:
        async with watching(world) as bound, scheduling(world, who):
            waits[who] += await latencies(world, bound, 200, sizes)
    return {"ms at 20 pods a second": {who: summary(each) for who, each in waits.items()}}


async def crowd(world):
    """The same while 10,000 pods, each with needs of its own, fit nowhere and are told so."""
    hopeless = (pod(f"w{i}", memory=f"{17_000 + i}Mi") for i in range(10_000))
    await create_all(world.api, PODS, hopeless)
    await world.cluster.start_services(SERVICES)
    async with watching(world) as bound:
        return {"ms beside 10,000 waiting pods": summary(await latencies(world, bound, 200))}


async def scale(world):
    """5,000 nodes and 50,000 bound pods, from an empty Redis."""
    await create_all(
        world.api, listing.NODES.path, (node(f"n{i}", [16] * 8) for i in range(1000, 5000))
    )
    held = (holder(f"h{i}", f"n{i % 5000}", i // 5000 % 8, 4, cpu=1) for i in range(50_000))
    await create_all(world.api, PODS, held)
    await world.redis.flushall()
    started = time.monotonic()
    await world.cluster.start_services(SERVICES)
    seconds = round(time.monotonic() - started, 1)
    await eventually(lambda: world.metric("gc", "gpuslice_audits_total"), timeout=180)
    peaks = {name: round(memory_mb(world.process(name).pid)) for name in (*SERVICES, "redis")}
    return {"seconds to ready": seconds, "peak MB": peaks}


async def main(parts):
    programs = await binaries.find()
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            async with LocalCluster(
                Path(folder), programs, controllers="serviceaccount"
            ) as cluster:
                world, nodes = World(cluster), (node(f"n{i}", [16] * 8) for i in range(1000))
                await create_all(cluster.api, listing.NODES.path, nodes)
                print(json.dumps(await globals()[part](world)), flush=True)
                await world.close()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:] or ["burst", "steady", "crowd", "scale"]))
