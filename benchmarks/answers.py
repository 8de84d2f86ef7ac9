"""`status` and `why` with 16 pods on each node, directly and from the dashboard's warm cache."""

import argparse
import asyncio
import resource
import statistics
import time

from benchmarks.rig import cpu_seconds, create, empty_world
from gpuslice.cli.render import aligned
from tests.support.answers import answering
from tests.support.builders import holder, node, pod
from tests.support.forking import COMMAND as GPUSLICE
from tests.support.proxies import ApiProxy
from tests.support.world import execute

COMMANDS = {"status": ["status"], "why, waiting": ["why", "w"], "why, bound": ["why", "h0"]}


async def measure(world, command, runs):
    """Median seconds of the clock, the command's CPU and the dashboard's. Then the slowest run."""

    def clocks():
        own = resource.getrusage(resource.RUSAGE_CHILDREN)
        served = cpu_seconds(world.process("dashboard").pid)
        return time.monotonic(), own.ru_utime + own.ru_stime, served

    samples = []
    for _ in range(runs):
        before = clocks()
        _, _, complaint = await execute(*command)
        assert not complaint, complaint
        samples.append([end - start for start, end in zip(before, clocks(), strict=True)])
    medians = map(statistics.median, zip(*samples, strict=True))
    return [f"{seconds:.2f}" for seconds in (*medians, max(samples)[0])]


async def main(nodes, runs):
    async with empty_world() as world, ApiProxy(world.cluster) as proxy:
        # One node is cordoned, as in most pools. That gives `why` more to try.
        await create(world, (node(f"n{i}", [16] * 8, unschedulable=i == 1) for i in range(nodes)))
        held = (holder(f"h{i}", f"n{i // 16}", i % 8, 3 + i % 6) for i in range(16 * nodes))
        await create(world, held)
        await world.add(pod("w", memory="11Gi", gpu=8))
        rows = [("command", "way", "seconds", "its CPU", "dashboard's CPU", "slowest")]

        async def ask(way, *flags):
            for name, command in COMMANDS.items():
                rows.append((name, way, *await measure(world, [*GPUSLICE, *command, *flags], runs)))

        own = f"--kubeconfig={world.cluster.kubeconfig}"
        async with answering(world, proxy) as (home, _):
            rows.append(("--version", "", *await measure(world, [*GPUSLICE, "--version"], runs)))
            bare = world.cluster.binaries / "kubectl", own, "get", "--raw=/api/v1/pods"
            rows.append(("kubectl get --raw", "", *await measure(world, bare, runs)))
            await ask("direct", own, "--direct")
            await ask("proxied", proxy.flag, f"--installed-in={home}")
        await world.cluster.start_dashboard()
        await ask("local", f"--kubeconfig={world.cluster.publish()}")
        print("\n".join(aligned(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    asyncio.run(main(**vars(parser.parse_args())))
