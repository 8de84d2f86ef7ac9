"""Use, idle pods and moves, with real controllers. The simulated kubelet plays the agent."""

import json
import signal

import pytest

from tests.integration.test_preemption import cli, message, protect
from tests.support.builders import node, pod, workload
from tests.support.world import cards, eventually

SIMULATED = {"gpuslice.io/simulated": "true"}


async def data(world, *arguments, **settings):
    return json.loads((await cli(world, *arguments, "-ojson", **settings))[1])


async def is_forfeit(world, name):
    report = (await world.find("/api/v1/nodes/a"))["metadata"]["annotations"].get(
        "gpuslice.io/report"
    )
    uid = (await world.pod(name))["metadata"]["uid"]
    return json.loads(report or "{}").get("used", {}).get(uid, {}).get("forfeit")


@pytest.fixture
async def notebook(world):
    notes = {"gpuslice.io/simulated-use": "2Gi,0%", "gpuslice.io/idle-after": "1s"}
    busy = {"gpuslice.io/simulated-use": "3800Mi,70%", "gpuslice.io/idle-after": "1s"}
    await world.add(node("a", [16], labels=SIMULATED), pod("busy", memory="4Gi", annotations=busy))
    created = await world.add(pod("notebook", memory="12Gi", annotations=notes))
    await eventually(lambda: is_forfeit(world, "notebook"))
    return created


async def test_an_idle_pod_is_listed_warned_and_evicted_for_one_of_its_own_rank(world, notebook):
    (listed,) = (await data(world, "idle", "--for=1s"))["pods"]
    assert (listed["name"], listed["suggestedMiB"]) == ("notebook", 2560)
    _, top, _ = await cli(world, "top")
    assert top.splitlines()[1].split()[:6] == ["default/notebook", "a", "12Gi", "2Gi", "2Gi", "0%"]
    assert "would free 9.5Gi" in top
    assert "first to be evicted" in await message(world, notebook, "Idle")
    await world.add(pod("new", memory="4Gi"))
    await world.bound("new")
    assert "was idle past its gpuslice.io/idle-after" in await message(world, notebook, "Preempted")
    assert await world.pod("busy")


async def test_no_pod_is_taken_for_idle_while_its_agent_hangs(world, notebook):
    world.process("simulated-nodes").send(signal.SIGSTOP)
    try:
        new = await world.add(pod("new", memory="4Gi"))
        assert "does not confirm that it is idle" in await message(world, new, "EvictionRefused")
        assert await world.terminating() == []
    finally:
        world.process("simulated-nodes").send(signal.SIGCONT)


@pytest.fixture
async def fragmented(world):
    """Two cards with 4Gi booked on each. Returns the movable pod, which is on the node `a`."""
    await world.stop("allocator")
    await world.start("allocator", "--move-after=0s")
    web = workload("Deployment", "web", pod("web", memory="4Gi"), replicas=1)
    web["spec"]["template"]["metadata"]["annotations"] = {"gpuslice.io/movable": "true"}
    await world.add(node("a", [16], labels=SIMULATED), web)
    first = await eventually(lambda: web_on(world, "a"))
    await world.add(node("b", [16], labels=SIMULATED))
    await world.add(pod("fixed", memory="4Gi", annotations={"gpuslice.io/gpus": "b-0"}))
    await world.bound("fixed")
    return first


async def web_on(world, name):
    pods = (each for each in await world.pods() if each["metadata"]["name"].startswith("web"))
    return next((each for each in pods if each["spec"].get("nodeName") == name), None)


async def test_a_deployments_pod_is_moved_so_that_a_whole_card_pod_fits(world, fragmented):
    big = await world.add(pod("big", gpu=1))
    assert cards(await world.bound("big")) == ["a-0"]
    await eventually(lambda: web_on(world, "b"))
    notice = await message(world, fragmented, "Moved")
    assert notice.startswith("Moved for default/big")
    assert notice.endswith("room is kept for its replacement on b.")
    await world.gone(name := fragmented["metadata"]["name"])
    answer = await data(world, "why", name)
    assert (answer["verdict"], answer["preemption"]) == ("evicted", notice)
    assert (await message(world, big, "Preempting")).startswith("Moved default/web-")


async def test_defrag_shows_and_makes_a_move_but_not_against_a_disruption_budget(world, fragmented):
    name = fragmented["metadata"]["name"]
    assert "1 move would free 1 card." in (await cli(world, "defrag"))[1]
    budget = await protect(world, name)
    status, out, _ = await cli(world, "defrag", "--apply", check=False)
    assert (status, f"{name} must stay: " in out, await world.terminating()) == (1, True, [])
    assert "gpuslice.io/move-to" not in (await world.pod(name))["metadata"]["annotations"]

    await world.call("DELETE", budget)
    (card,) = (await data(world, "defrag", "--apply"))["cards"]
    assert (card["uuid"], [move["moved"] for move in card["moves"]]) == ("a-0", [True])
    await eventually(lambda: web_on(world, "b"))
    assert (await message(world, fragmented, "Moved")).startswith("Moved on request")


async def test_why_and_make_room_name_the_move_that_would_help(world, fragmented):
    await world.stop("allocator")
    name = fragmented["metadata"]["name"]
    await world.add(pod("big", gpu=1))
    steps = (await data(world, "why", "big"))["help"]
    assert any(step.startswith(f"It fits once gpuslice has moved default/{name}") for step in steps)

    unmarked = {"metadata": {"annotations": {"gpuslice.io/movable": None}}}
    await world.call("PATCH", f"/api/v1/namespaces/default/pods/{name}", unmarked)
    summary = (await data(world, "make-room", "big", "--dry-run", check=False))["summary"]
    assert f"Let gpuslice move default/{name} on a" in summary
    status, _, err = await cli(world, "make-room", "deploy/web", check=False)
    assert (status, "Name a pod" in err) == (2, True)


async def test_doctor_finds_typos_on_a_namespace(world):
    typed = {"gpuslice.io/idle-after": "4hours", "gpuslice.io/guarentee": "8Gi"}
    path = "/api/v1/namespaces/default"
    await world.call("PATCH", path, {"metadata": {"annotations": typed}})
    try:
        said = json.dumps(await data(world, "doctor", check=False))
    finally:
        await world.call("PATCH", path, {"metadata": {"annotations": dict.fromkeys(typed)}})
    assert "'4hours' is not a length of time" in said
    assert "Did you mean gpuslice.io/guarantee?" in said
