"""The production trace takes too long for every run: `python -m benchmarks.trace` checks it."""

import random

from tests.support.replays import replay


def check(result, nodes, pods):
    assert result["faults"] == {kind: [] for kind in result["faults"]}
    assert result["found"] == {
        "nodes": nodes,
        "pods": pods,
        "waiting": result["reported"]["waiting"],
    }
    assert result["reported"]["placed"] > 0


async def test_an_overloaded_trace_with_model_filters_fills_the_cluster(tmp_path):
    choose = random.Random(7).choice
    nodes = [f"n{i},32000,65536,{choose([1, 2, 8])},{choose(['T4', 'V100M32'])}" for i in range(30)]
    shares = ["0,0", "1,130", "1,460", "1,810", "1,1000", "4,1000"]
    models = ["", "", "T4|A10"]
    pods = [
        f"p{i},{choose([500, 4000])},{choose([512, 8192])},{choose(shares)},{choose(models)}"
        for i in range(400)
    ]
    (tmp_path / "n.csv").write_text("\n".join(["sn,cpu_milli,memory_mib,gpu,model", *nodes]))
    header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec"
    (tmp_path / "p.csv").write_text("\n".join([header, *pods]))
    result = await replay(tmp_path, tmp_path / "n.csv", tmp_path / "p.csv")
    check(result, 30, 400)
    assert result["found"]["waiting"] > 50
