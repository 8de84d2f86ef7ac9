"""Replaying a trace on a cluster of its own, and judging the result from the API server alone."""

import json
import os
import re
from pathlib import Path

from gpuslice.local import binaries
from gpuslice.local.cluster import LocalCluster
from tests.support import checker
from tests.support.world import USUAL, World, condition, gpuslice

# The trace is offered for research and study only, so it lives outside the repository.
TRACES = Path(os.environ.get("TRACES") or Path(__file__).parents[3] / "shared" / "traces")
NODE_LIST = TRACES / "openb_node_list_gpu_node.csv"


def memory_mb(pid, field="VmHWM"):
    """By default, the peak of resident memory."""
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1.024e-3
    )


async def replay(folder, nodes_csv, pods_csv):
    async with LocalCluster(folder, await binaries.find()) as cluster:
        world = World(cluster)
        await world.begin(USUAL)
        flags = [f"--nodes={nodes_csv}", f"--pods={pods_csv}", f"--kubeconfig={cluster.kubeconfig}"]
        report = json.loads((await gpuslice("replay", *flags, "--output=json"))[1])
        nodes, pods = await world.nodes(), await world.pods()
        unbound = [pod for pod in pods if "nodeName" not in pod["spec"]]
        await world.close()
        return {
            "reported": report,
            "found": {"nodes": len(nodes), "pods": len(pods), "waiting": len(unbound)},
            "faults": {
                "overbooked": checker.overbooked(nodes, pods),
                "misassigned": checker.misassigned(nodes, pods),
                "waiting but fitting": checker.waiting_but_fitting(nodes, pods),
                "not told why": [
                    p["metadata"]["name"] for p in unbound if not condition(p, "PodScheduled")
                ],
            },
            "peak MB": {name: round(memory_mb(cluster.processes[name].pid)) for name in USUAL},
        }
