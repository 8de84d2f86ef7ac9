"""`status` and `why` with 16 pods on each node, directly and from the dashboard's warm cache."""

import argparse
import asyncio
import resource
import statistics
import sys
import time

from benchmarks.rig import cpu_seconds, create, empty_world
from gpuslice.cli.render import aligned
from tests.support.answers import answering
from tests.support.builders import holder, node, pod
from tests.support.proxies import ApiProxy
from tests.support.world import execute

COMMANDS = {"status": ["status"], "why, waiting": ["why", "w"], "why, bound": ["why", "h0"]}


async def medians(world, arguments, runs):
    """Seconds of the clock, of the command's CPU, and of the dashboard's."""

    def clocks():
        own = resource.getrusage(resource.RUSAGE_CHILDREN)
        served = cpu_seconds(world.process("dashboard").pid)
        return time.monotonic(), own.ru_utime + own.ru_stime, served

    samples = []
    for _ in range(runs):
        before = clocks()
        _, _, complaint = await execute(sys.executable, "-m", "gpuslice", *arguments)
        assert not complaint, complaint
        samples.append([end - start for start, end in zip(before, clocks(), strict=True)])
    return [f"{statistics.median(each):.2f}" for each in zip(*samples, strict=True)]


async def main(nodes, runs):
    async with empty_world() as world, ApiProxy(world.cluster) as proxy:
        # One node is cordoned, as in most pools. That gives `why` more to try.
        await create(world, (node(f"n{i}", [16] * 8, unschedulable=i == 1) for i in range(nodes)))
        held = (holder(f"h{i}", f"n{i // 16}", i % 8, 3 + i % 6) for i in range(16 * nodes))
        await create(world, held)
        await world.add(pod("w", memory="11Gi", gpu=8))
        async with answering(world, proxy) as (home, _):
            ways = {
                "direct": [f"--kubeconfig={world.cluster.kubeconfig}", "--direct"],
                "dashboard": [proxy.flag, f"--installed-in={home}"],
            }
            rows = [("command", "way", "seconds", "its CPU", "dashboard's CPU")]
            rows.append(("--version", "", *await medians(world, ["--version"], runs)))
            for way, flags in ways.items():
                for name, command in COMMANDS.items():
                    rows.append((name, way, *await medians(world, [*command, *flags], runs)))
        await world.cluster.start_dashboard()
        local = f"--kubeconfig={world.cluster.publish()}"
        for name, command in COMMANDS.items():
            rows.append((name, "local", *await medians(world, [*command, local], runs)))
        print("\n".join(aligned(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    asyncio.run(main(**vars(parser.parse_args())))
