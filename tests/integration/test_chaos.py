from tests.chaos.run import run


async def test_a_short_chaos_run_with_every_kind_of_fault_keeps_the_invariant(tmp_path, programs):
    report = await run(tmp_path, programs, faults=22, pods=800, seed=1)
    assert (report["violations"], report["unexpected errors"]) == ([], [])
    assert report["faults"].pop("total") == 22
    assert len(report["faults"]) == 12
    assert report["pods bound"] > 200
    assert report["pods nominated"] > 0
    assert report["bindings that nearly filled a node's"].keys() == {"cpu", "memory"}
    assert report["pods evicted"] > report["of those, for a guarantee alone"] > 0
    assert report["rebuilds"] >= 3
    assert sum(report["bindings"].values()) > 5
    gangs = report["gangs"]
    assert gangs["started"] > 10
    assert gangs["started with a topology"] > 0
    assert gangs["preempted"] > 0
    assert gangs["evicted as half bound"] > 0
