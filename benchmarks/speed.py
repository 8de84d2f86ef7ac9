"""How fast a backlog binds: gpuslice, kube-scheduler and bare Bindings, on one real API server.

They take turns, so that a slow spell of the machine meets all. A turn is timed from its first
Binding to its last. `realistic` has the webhook on, and pods of 10 kB with a bound claim and a
spread rule.
"""

import argparse
import asyncio
import json
import os
import statistics
import time
from contextlib import asynccontextmanager

import uvloop

from benchmarks import workloads
from benchmarks.rig import cpu_seconds, create, empty_world
from gpuslice_core.kube import listing, pods
from gpuslice_core.model import names
from gpuslice_core.model.objects import Object, PodRef
from tests.support.builders import holder
from tests.support.world import eventually

PODS = listing.Kind("/api/v1/namespaces/default/pods", Object)
BESIDE_THE_ALLOCATOR = dict.fromkeys(("watcher", "binder", "gc"), ())
ROWS = {"plain": workloads.plain_pod, "realistic": workloads.realistic_pod}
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


class Stopwatch:
    """A sink for bound pods. It reads the clocks when it sees the first, and the last."""

    def __init__(self, processes, count):
        self.readings = []
        self._processes, self._count, self._bound = processes, count, set()

    def key(self, item):
        return item.metadata.name

    async def apply(self, changes, listed=False):
        before = len(self._bound)
        self._bound.update(self.key(item) for item, _ in changes)
        for mark in (1, self._count):
            if before < mark <= len(self._bound):
                pids = {name: each.pid for name, each in self._processes.items()}
                pids["benchmark"] = os.getpid()
                cpu = {name: cpu_seconds(pid) for name, pid in pids.items()}
                writes = int(changes[-1][0].metadata.resource_version)  # etcd counts them.
                self.readings.append((time.monotonic(), len(self._bound), writes, cpu))

    async def keep_only(self, listed):
        pass

    def result(self):
        (start, first, earlier, before), (end, last, later, after) = self.readings
        count = last - first
        cpu = {f"CPU ms a pod: {n}": (after[n] - before[n]) * 1000 / count for n in after}
        return {
            "pods a second": count / (end - start),
            "writes a pod": (later - earlier) / count,
        } | cpu


@asynccontextmanager
async def running(coroutine):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(coroutine)
        yield
        task.cancel()


@asynccontextmanager
async def bare_bindings(world, fill, options):
    """The API server does all that it does for gpuslice: the same annotation, and one more watch.

    The places are known beforehand, and nobody reads what the watch delivers.
    """
    await fill()
    bindings = []
    async for page in listing.pages(world.api, PODS):
        for meta in (each.metadata for each in page.items):
            card, number = divmod(len(bindings), options.nodes)
            annotations = holder("", f"n{number}", card % 8, 4)["metadata"]["annotations"]
            ref = PodRef(meta.namespace, meta.name, meta.uid)
            bindings.append((ref, meta.resource_version, f"n{number}", annotations))
    queue = iter(bindings)

    async def bind():
        for binding in queue:
            await pods.bind(world.api, *binding)

    async def watch():
        query = {"watch": "true", "resourceVersion": page.version}
        async with world.api.open("GET", listing.PODS.path, None, query, 600) as reply:
            async for _ in reply.content.iter_any():
                pass

    async with running(watch()):
        await asyncio.gather(*(bind() for _ in range(options.at_once)))
        yield {}


def run_kube_scheduler(world):
    """With its rate limit lifted. It picks only a node."""
    cluster, name = world.cluster, "kube-scheduler"
    lifted = {"kubeconfig": str(cluster.kubeconfig), "qps": 10_000, "burst": 10_000}
    config = cluster.data / "bench.json"
    config.write_text(json.dumps(SCHEDULER | {"clientConnection": lifted}))
    cluster.run(name, name, [f"--config={config}", "--secure-port=0"])


@asynccontextmanager
async def kube_scheduler(world, fill, _):
    await fill()
    run_kube_scheduler(world)
    yield {}
    await world.stop("kube-scheduler")


@asynccontextmanager
async def gpuslice(world, fill, _):
    """The watcher runs first. One that met the backlog with no ledger would fence every pod."""
    await world.redis.flushall()
    await world.cluster.start_services(BESIDE_THE_ALLOCATOR)
    await fill()
    await world.start("allocator", ready=False)
    yield (figures := {})
    conflicts = "gpuslice_reservation_conflicts_total"
    figures[conflicts] = await world.metric("allocator", conflicts)
    await world.stop("allocator", *BESIDE_THE_ALLOCATOR)


CONTENDERS = {"bare": bare_bindings, "kube-scheduler": kube_scheduler, "gpuslice": gpuslice}


async def turn(world, who, make_pod, options):
    async def fill():
        await create(world, map(make_pod, range(options.pods)))
        await until_idle(world.process("kube-apiserver").pid)

    stopwatch = Stopwatch(world.cluster.processes, options.pods)
    reflector = listing.Reflector(world.api, PODS, stopwatch, fieldSelector="spec.nodeName!=")
    await reflector.relist()
    async with running(reflector.follow()), CONTENDERS[who](world, fill, options) as figures:
        await eventually(lambda: len(stopwatch.readings) == 2, timeout=600)
    sample = await world.pod("p0")
    assert sample["spec"]["schedulerName"] == names.STREAM_LANE
    if options.zone_labels:
        assert any(key.endswith("/zone") for key in sample["metadata"]["labels"])
    figures["kB a pod"] = len(json.dumps(sample, separators=",:")) / 1000
    while (await world.call("GET", PODS.path, limit=1))["items"]:
        await world.call("DELETE", PODS.path, {"gracePeriodSeconds": 0}, limit=1000)
    return stopwatch.result() | figures


async def until_idle(pid):
    async def is_idle():
        before = cpu_seconds(pid)
        await asyncio.sleep(0.3)
        return cpu_seconds(pid) - before < 0.05

    await eventually(is_idle, timeout=120)


async def copy_zone_labels(cluster):
    server = cluster.processes["kube-apiserver"]
    server.kill()
    server.command = [*server.command, "--feature-gates=PodTopologyLabelsAdmission=true"]
    server.start()
    await server.wait_until(cluster.api_answers)


async def measure(row, options):
    turns = {who: [] for who in options.who or CONTENDERS}
    async with empty_world(options.apart) as world:
        if options.zone_labels:
            await copy_zone_labels(world.cluster)
        await create(world, (workloads.zoned_node(i, [16] * 8) for i in range(options.nodes)))
        if row == "realistic":
            claims = [f"p{i}" for i in range(options.pods)]
            await create(world, workloads.storage(options.nodes, claims))
            await world.cluster.start_webhook()
        order = list(turns)
        for _ in range(options.rounds):
            for who in order:
                turns[who].append(await turn(world, who, ROWS[row], options))
            order.append(order.pop(0))
    return summary(turns)


def summary(turns):
    """Rates, ratios and conflicts for each round. The rest are medians."""
    rates = {who: [each["pods a second"] for each in own] for who, own in turns.items()}
    report = {}
    for who, own in turns.items():
        report[who] = {}
        for name in own[0]:
            values = [each[name] for each in own]
            if name.startswith(("pods", "gpuslice")):
                report[who][name] = _spread(values, 0)
            elif (median := statistics.median(values)) >= 0.01:
                report[who][name] = round(median, 2)
    for other in sorted(rates.keys() - {"gpuslice"}) if "gpuslice" in rates else ():
        ratios = [a / b for a, b in zip(rates["gpuslice"], rates[other], strict=True)]
        report[f"gpuslice against {other}"] = _spread(ratios, 2)
    return report


def _spread(values, digits):
    each = ", ".join(f"{value:.{digits}f}" for value in values)
    return f"median {statistics.median(values):.{digits}f} of {each}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", choices=ROWS, action="append", help="default: both")
    parser.add_argument("--who", choices=CONTENDERS, action="append", help="default: all")
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--at-once", type=int, default=32, help="bare Bindings in flight")
    parser.add_argument(
        "--zone-labels",
        action="store_true",
        help="a Binding copies the node's zone label to the pod, as from Kubernetes 1.35",
    )
    parser.add_argument("--apart", action="store_true", help="the control plane has its own cores")
    options = parser.parse_args()
    for row in options.row or ROWS:
        print(json.dumps({row: uvloop.run(measure(row, options))}, indent=2), flush=True)
