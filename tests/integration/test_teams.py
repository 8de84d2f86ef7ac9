"""Guarantees, borrowing and limits."""

import json
from collections import Counter

import pytest

from gpuslice.local.manifests import SIMULATED
from tests.support import checker
from tests.support.builders import container, holder, node, pod, workload
from tests.support.world import cards, doctor, eventually, gpuslice


async def cli(world, *arguments, **settings):
    return await gpuslice(*arguments, f"--kubeconfig={world.cluster.kubeconfig}", **settings)


async def running(world):
    live = (each for each in await world.pods() if "deletionTimestamp" not in each["metadata"])
    return Counter(each["metadata"]["namespace"] for each in live if checker.assignment(each))


async def start_kube_lane(world):
    await world.start("allocator", f"--extender-listen={world.cluster.extender}", name="extender")
    world.cluster.start_kube_lane()


async def test_two_teams_that_each_want_the_whole_pool_come_to_rest(world):
    a, b = await world.team(guarantee="32Gi"), await world.team(guarantee="16Gi")
    await world.add(node("n1", [16] * 4, labels={SIMULATED: "true"}))

    async def split(expected):
        waiting = [each for each in await world.pods() if "nodeName" not in each["spec"]]
        assert await running(world) == expected
        assert len(waiting) == 8 * len(expected) - 8
        return not await world.terminating()

    await world.add(workload("Deployment", "web", pod("", memory="8Gi", namespace=b), replicas=8))
    await eventually(lambda: split({b: 8}))
    await world.add(workload("Deployment", "web", pod("", memory="8Gi", namespace=a), replicas=8))
    await eventually(lambda: split({a: 4, b: 4}))
    for each in await world.pods():
        if "nodeName" not in each["spec"]:
            await world.waits("{namespace}/{name}".format(**each["metadata"]), "(all booked)")
    assert len(world.logged("binder", "evicted")) == 4


async def test_no_lane_or_init_container_gets_past_a_limit(world):
    await start_kube_lane(world)
    capped = await world.team(limit="20Gi")
    await world.add_at_once(node(f"n{i}", [16, 16]) for i in range(4))
    init = {"memory": "1Gi", "initContainers": [container("init", memory="4Gi")]}
    await world.add_at_once(
        pod(f"p{i}", namespace=capped, schedulerName=["gpuslice", "gpuslice-kube"][i % 2], **shape)
        for i, shape in enumerate([{"memory": "4Gi"}, {"memory": "4Gi"}, init] * 10)
    )

    async def five_run_and_the_rest_know_why():
        pods = await world.pods()
        waiting = [each for each in pods if "nodeName" not in each["spec"]]
        assert len(pods) - len(waiting) == 5
        assert all("limit of 20Gi" in json.dumps(each["status"]) for each in waiting)
        return [each["metadata"]["name"] for each in pods if each not in waiting]

    first = await eventually(five_run_and_the_rest_know_why)
    await world.redis.flushall()
    for name in first:
        await world.delete(f"{capped}/{name}")
    await eventually(five_run_and_the_rest_know_why)


async def test_a_pod_does_not_outrun_the_limit_of_its_new_namespace(world, proxy):
    await world.stop("watcher")
    held = proxy.hold(r"GET /api/v1/namespaces\?watch")
    await world.start("watcher", proxy.flag, name="behind")
    capped = await world.team(mirrored=False, limit="4Gi")
    await world.add(node("n1", [16]), pod("large", namespace=capped, memory="8Gi"))
    await world.add(pod("small", namespace=capped, memory="4Gi"), pod("later", memory="1Gi"))
    await world.bound("later")
    assert await running(world) == {"default": 1}
    held.let_go()
    await world.bound(f"{capped}/small")
    await world.waits(f"{capped}/large", "The pod alone takes 8Gi, and the limit")


@pytest.mark.parametrize("lane", ["gpuslice", "gpuslice-kube"])
async def test_the_owner_gets_its_guarantee_from_a_borrower_of_any_priority(world, lane):
    if lane == "gpuslice-kube":
        await start_kube_lane(world)
    owner, high = await world.team(guarantee="16Gi"), await world.priority_class(1_000_000)
    greedy = {"gpu": 1, "cpu": 3, "priorityClassName": high, "schedulerName": lane}
    await world.add(node("n1", [16], cpu="4"), pod("borrower", **greedy))
    await world.bound("borrower")
    await world.add(pod("own", namespace=owner, gpu=1, cpu=3, schedulerName=lane))
    await world.evicted("borrower")
    _, said, _ = await cli(world, "why", "borrower")
    assert f"Preempted by {owner}/own" in said
    assert f"within the guarantee of team {owner}, and this one borrowed" in said
    await world.add(pod("again", **greedy))
    await world.delete("borrower")
    await world.bound(f"{owner}/own")
    await world.waits("again")
    assert await world.terminating() == []
    _, said, _ = await cli(world, "why", f"{owner}/own")
    assert f"It is guaranteed: within the guarantee of team {owner}, at priority 0." in said


async def test_budgets_that_cannot_be_met_are_warned_of_and_evict_only_on_need(world):
    a, b = await world.team(guarantee="32Gi"), await world.team(guarantee="16Gi")
    await world.add(node("n1", [16, 16]), node("n2", [16]))
    await world.add(holder("old", "n1", 0, 16, namespace=a), holder("x", "n1", 1, 16, namespace=a))
    access = f"--kubeconfig={world.cluster.kubeconfig}"
    assert "The pool can meet the budgets of 2 teams." in (await doctor(access))[1]["ok"]

    await world.delete_node("n2")
    short = "The guarantees add up to 48Gi, and the pool has only 32Gi open."
    assert short in (await cli(world, "teams"))[1]
    assert short in (await doctor(access))[1]["warning"]
    await eventually(lambda: world.metric("allocator", "gpuslice_guarantees_oversubscribed"))
    await world.add(pod("own", namespace=b, gpu=1))
    await world.waits(f"{b}/own")
    await eventually(lambda: world.metric("allocator", "gpuslice_team_guaranteed_wait_seconds{"))
    await world.delete(f"{b}/own")

    _, said, _ = await cli(world, "teams", "set", a, "--guarantee=16Gi", "--limit=24Gi")
    assert f"Team {a} uses 32Gi, which is over its limit of 24Gi." in said
    assert f"Team {a} uses more than its guarantee." in said
    assert "over its limit of 24Gi" in (await doctor(access))[1]["warning"]
    assert await world.terminating() == []
    await world.add(pod("own", namespace=b, gpu=1))
    await world.evicted(f"{a}/x")


async def test_pods_on_other_models_do_not_use_up_a_guarantee(world):
    owner = await world.team(guarantee="H100=2")
    await world.add(node("t4", [16] * 4), node("h100", [80] * 2, model="NVIDIA H100 80GB HBM3"))
    await world.add(*(holder(f"t{i}", "t4", i, 16, namespace=owner) for i in range(4)))
    await world.add(*(holder(f"h{i}", "h100", i, 80) for i in range(2)))
    await world.add(pod("train", namespace=owner, gpu=2))
    for name in ("h0", "h1"):
        await world.evicted(name)
        await world.delete(name)
    assert cards(await world.bound(f"{owner}/train")) == ["h100-0", "h100-1"]
    rows = [line.split("  ") for line in (await cli(world, "teams"))[1].splitlines()]
    assert [[cell.strip() for cell in row if cell][1:6] for row in rows[1:]] == [
        ["H100", "2 cards", "2 cards", "0", "-"],
        ["all but H100", "0", "64Gi", "64Gi", "-"],
    ]


async def test_a_pod_that_can_never_fit_takes_no_standing_from_its_team(world):
    a, b = await world.team(guarantee="16Gi"), await world.team(guarantee="16Gi")
    high = await world.priority_class(1000)
    await world.add(node("n1", [16, 16]), holder("own", "n1", 0, 8, namespace=a))
    await world.add(holder("borrower", "n1", 1, 16))
    await world.add(pod("huge", namespace=a, memory="17Gi", priorityClassName=high))
    await world.waits(f"{a}/huge", "no card can ever hold it")
    await world.add(pod("other", namespace=b, gpu=1))
    await world.evicted("borrower")
    answer = json.loads((await cli(world, "why", f"{a}/own", "-o", "json"))[1])
    assert (answer["team"], answer["standing"]) == (a, "guaranteed")


async def test_a_budget_is_checked_before_it_is_written_and_shown_for_the_whole_team(world):
    first, second = await world.team("ml"), await world.team("ml", guarantee="8Gi")
    await world.add(node("n1", [16, 16]), holder("h", "n1", 0, 12, namespace=first))
    for flags, cause in [
        (["ml", "--limit=16"], "--limit: 16 has no unit"),
        (["nobody", "--limit=16Gi"], "There is no namespace or team 'nobody'."),
        (["ml"], "Give --guarantee"),
    ]:
        status, _, said = await cli(world, "teams", "set", *flags, check=False)
        assert (status, cause in said) == (2, True)
    assert "would be set" in (await cli(world, "teams", "set", first, "--weight=9", "--dry-run"))[1]
    assert second in (await cli(world, "teams", "set", "ml", "--limit=16Gi"))[1]
    await world.set_budget(second, limit="16Gi")
    await world.add(pod("more", namespace=second, memory="8Gi"))
    await world.waits(f"{second}/more", "team ml would pass its limit of 16Gi")
    _, said, _ = await cli(world, "why", f"{second}/more")
    assert "It has to wait for its team's limit: ml uses 12Gi, and may use 16Gi." in said

    (team,) = json.loads((await cli(world, "teams", "-o", "json"))[1])["teams"]
    assert (team["namespaces"], team["weight"]) == (sorted([first, second]), 1)
    figures = {"guaranteeMiB": 8192, "usedMiB": 12288, "borrowedMiB": 4096, "limitMiB": 16384}
    assert team["pools"] == [{"model": "all", "cardMiB": None, "waiting": 1, **figures}]
    borrowed = 'gpuslice_team_borrowed_bytes{model="all",team="ml"}'
    assert await eventually(lambda: world.metric("allocator", borrowed)) == 2**32
    await cli(world, "teams", "set", "ml", "--limit=none")
    await world.bound(f"{second}/more")


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (["H100=1", "Tesla T4=1"], "H100=1,Tesla T4=1"),
        (["H100=1,8Gi", "h100=2"], "h100=2,8Gi"),
        (["H100=1", "none", "8Gi"], "8Gi"),
        (["H100=1", "none"], None),
    ],
)
async def test_a_repeated_figure_adds_its_models(bare, given, written):
    name = await bare.team(mirrored=False, guarantee="1Gi")
    await cli(bare, "teams", "set", name, *(f"--guarantee={each}" for each in given))
    found = await bare.call("GET", f"/api/v1/namespaces/{name}")
    assert found["metadata"].get("annotations", {}).get("gpuslice.io/guarantee") == written


async def test_teams_warns_of_keys_that_are_misspelt_or_misplaced(bare):
    name = await bare.team(mirrored=False)
    path, labels = f"/api/v1/namespaces/{name}", {"gpuslice.io/limit": "16Gi"}
    annotations = {"gpuslice.io/team": "ml", "gpuslice.io/limt": "16Gi"}
    await bare.call("PATCH", path, {"metadata": {"labels": labels, "annotations": annotations}})
    try:
        _, said, _ = await cli(bare, "teams")
    finally:
        await bare.call("PATCH", path, {"metadata": {"labels": dict.fromkeys(labels)}})
    for words in ("Did you mean gpuslice.io/limit?", "Make it a label", "Make it an annotation"):
        assert words in said


async def test_the_webhook_warns_of_a_pod_that_is_larger_than_its_teams_limit(admitting):
    world = admitting
    capped = await world.team(limit="20Gi")
    await world.add(node("n1", [16, 16]))
    await world.cluster.start_webhook()

    async def warning(**request):
        manifest = json.dumps(pod("p", namespace=capped, **request))
        return (await world.kubectl("apply", "--dry-run=server", "-f", "-", stdin=manifest))[2]

    expected = f"The pod alone takes 32Gi, and the limit of team {capped} is 20Gi."
    assert expected in await eventually(lambda: warning(gpu=2))
    assert await warning(gpu=1) == ""
