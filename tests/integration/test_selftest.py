"""How selftest fails. tests/kubelet has it pass, and fail for a real runtime."""

import asyncio
import json
import signal
import sys

import pytest

from tests.support.builders import node, pod
from tests.support.world import eventually, gpuslice

HOST = "kubernetes.io/hostname"
OFFERING = {"type": "gpuslice.io/Offering", "status": "True", "message": "The handover is env."}


@pytest.fixture
async def world(bare):
    """No simulated kubelet runs, so the test decides what becomes of each pod."""
    await bare.cluster.start_services({"watcher": (), "allocator": (), "binder": ()})
    await bare.cluster.start_webhook()
    yield bare
    await bare.remove_webhook()


def offering(name, gpus=(16, 16), **more):
    manifest = node(name, gpus, **more)
    manifest["status"]["conditions"].append(OFFERING)
    return manifest


def command(world, *flags):
    access = f"--kubeconfig={world.cluster.kubeconfig}"
    return "selftest", access, "--namespace=default", "--image=x", *flags


async def probe_on(world, name):
    async def bound():
        there = [pod for pod in await world.pods() if pod["spec"].get("nodeName") == name]
        return there and there[0]["metadata"]["name"]

    return await eventually(bound)


async def test_each_node_gets_its_own_verdict_and_fix_and_no_pod_is_left(world):
    def ended(**sight):
        return {"terminated": {"exitCode": 0, "message": json.dumps(sight)}}

    fates = {
        "blind": (ended(error="NVML Shared Library Not Found"), "failed", "--set-as-default"),
        "leaky": (ended(cards=["leaky-0", "leaky-1"]), "failed", "Something else adds cards"),
        "old": ({"terminated": {"exitCode": 2, "message": "\x1b[2J"}}, "failed", "this release"),
        "pull": ({"waiting": {"reason": "ErrImagePull"}}, "failed", "--image"),
        "right": (ended(cards=["right-0"]), "passed", ""),
    }
    dedicated = [{"key": "team", "value": "a", "effect": "NoSchedule"}]
    await world.add(*(offering(name) for name in ("blind", "leaky", "old", "pull", "refusing")))
    await world.add(offering("right", [16], taints=dedicated), node("cpu"), node("agentless", [16]))
    await world.add(offering("full", [16]), pod("x", gpu=1, nodeSelector={HOST: "full"}))
    await world.bound("x")
    running = asyncio.create_task(gpuslice(*command(world, "--output=json"), check=False))
    for name, (state, *_) in fates.items():
        statuses = [{"name": "probe", "state": state}]
        await world.set_status(await probe_on(world, name), containerStatuses=statuses)

    unknown = [{"name": "probe", "state": {"terminated": {"exitCode": 137}}}]
    refusal = {"phase": "Failed", "message": "Allocate failed", "containerStatuses": unknown}
    await world.set_status(await probe_on(world, "refusing"), **refusal)

    status, out, _ = await running
    verdicts = {each["node"]: each for each in json.loads(out)["nodes"]}
    expected = {name: fate[1:] for name, fate in fates.items()}
    expected |= {"full": ("untested", "Try again"), "agentless": ("failed", "doctor")}
    expected["refusing"] = ("failed", "doctor")
    assert (status, verdicts.keys()) == (1, expected.keys())
    for name, (result, fix) in expected.items():
        assert (verdicts[name]["result"], fix in verdicts[name]["fix"]) == (result, True), name
    assert "The handover is env" in verdicts["blind"]["message"]
    left = [pod for pod in await world.pods() if "deletionTimestamp" not in pod["metadata"]]
    assert [pod["metadata"]["name"] for pod in left] == ["x"]


async def test_it_cleans_up_after_a_time_out_and_after_ctrl_c(world):
    await world.add(offering("slow", labels={"pool": "a"}), offering("cut"))
    status, out, _ = await gpuslice(*command(world, "-l", "pool=a", "--timeout=1"), check=False)
    assert (status, "slow: The pod" in out, "within 1 s" in out, "cut" in out) == (
        1,
        True,
        True,
        False,
    )
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "gpuslice", *command(world, "cut")
    )
    await probe_on(world, "cut")
    process.send_signal(signal.SIGINT)
    assert await process.wait() == 130
    assert all("deletionTimestamp" in pod["metadata"] for pod in await world.pods())


async def test_bad_input_and_a_missing_webhook_are_named(bare):
    await bare.add(offering("n1"))
    for flags, code, words in (
        (["n2"], 2, "There is no node 'n2'"),
        (["--node-selector=a in"], 2, "--node-selector cannot be used"),
        (["--node-selector=a=b"], 1, "No node that matches --node-selector shows a GPU"),
        (["--image="], 2, "pass --image"),
        ([], 1, "did not reach the webhook"),
    ):
        status, out, err = await gpuslice(*command(bare, *flags), check=False)
        assert (status, words in out + err) == (code, True), out + err
