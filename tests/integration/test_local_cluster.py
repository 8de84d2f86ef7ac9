"""The commands that a newcomer runs, as processes of their own."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import aiohttp
import pytest

from gpuslice.local.process import Process
from tests.support import manual
from tests.support.answers import answered
from tests.support.builders import node, pod, workload
from tests.support.needs import require
from tests.support.world import ROOT, doctor, eventually, execute, gpuslice


def children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.fixture
def up(tmp_path, programs):
    started = []

    def start(*flags):
        words = shlex.split(manual.command("gpuslice up *").text)
        command = [
            sys.executable,
            "-m",
            *words,
            *flags,
            f"--dir={tmp_path}",
            f"--bin-dir={programs}",
        ]
        started.append(Process("up", command, tmp_path / "up.log"))
        return started[-1]

    yield start
    for process in started:
        process.kill()


async def test_up_serves_kubectl_and_leaves_nothing_behind_on_sigterm(up, tmp_path, programs):
    process = up("--default-scheduler", "--take-over=hub")
    kubeconfig = tmp_path / "kubeconfig"
    await eventually(kubeconfig.exists, timeout=90)

    async def kubectl(*arguments):
        flags = [f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path / 'cache'}"]
        return (await execute(programs / "kubectl", *flags, *arguments))[1]

    def greeting():
        return "Ctrl-C stops" in (text := process.log.read_text()) and text

    await kubectl("apply", "-f", ROOT / "examples" / "1-inference.yaml")
    await kubectl("create", "deployment", "plain", "--image=busybox")
    short = tmp_path / "short.yaml"
    short.write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    await kubectl("apply", "-f", short)
    await kubectl("wait", "--for=condition=Ready", "-f", short, "--timeout=60s")
    (theirs := tmp_path / "hub.json").write_text(
        json.dumps(pod("p", memory="1Gi", schedulerName="hub"))
    )
    routed = await kubectl(
        "create", "--dry-run=server", "-f", theirs, "-o=jsonpath={..schedulerName}"
    )
    assert routed == "gpuslice"
    assert "No pod needs a schedulerName" in await eventually(greeting)
    probes = re.search(r"GPUSLICE_PROBE='(.*)'", await eventually(greeting))[1]
    flags = [f"--probe={probe}" for probe in probes.split()]
    assert (await doctor(f"--kubeconfig={kubeconfig}", "--strict", *flags))[0] == 0
    for name in ("inference", "plain"):
        await kubectl("rollout", "status", f"deployment/{name}", "--timeout=60s")
    assert f"export KUBECONFIG={kubeconfig}" in process.log.read_text()
    exports = re.search(r"export PATH=.*", process.log.read_text())[0]
    await execute("sh", "-c", f"{exports}; kubectl gpuslice --help", env={"PATH": os.defpath})
    page = re.search(r"dashboard is at (\S+)", process.log.read_text())[1]
    async with aiohttp.request("GET", f"{page}state.json") as reply:
        assert (await reply.json())["view"]["nodes"]["total"] == 6
    assert "default/inference-" in await answered("status", f"--kubeconfig={kubeconfig}")
    assert "redis-cli -p " in process.log.read_text()
    status, _, complaint = await gpuslice("up", f"--dir={tmp_path}", check=False)
    assert (status, "already runs" in complaint, kubeconfig.exists()) == (2, True, True)

    started = children(process.pid)
    assert len(started) == 13
    process.send(signal.SIGTERM)
    await eventually(lambda: process.exit_status is not None)
    assert (process.exit_status, list(filter(alive, started))) == (0, [])
    assert not kubeconfig.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_up_leaves_nothing_behind_when_it_is_ended_while_starting(up, number):
    process = up()
    started = await eventually(lambda: len(found := children(process.pid)) >= 3 and found)
    process.send(number)
    await eventually(lambda: not any(map(alive, [process.pid, *started])))


async def test_simulated_nodes_run_jobs_to_their_end_and_finish_deleted_pods(world):
    job = workload("Job", "j", pod("", gpu=1, restartPolicy="Never", command=["sleep", "1"]))
    await world.add(node("n1", [16, 16], labels={"gpuslice.io/simulated": "true"}), job)
    await world.add(pod("a", gpu=1), pod("preset", gpu=1, nodeName="n1"))
    await world.kubectl("wait", "--for=condition=Complete", "job/j", "--timeout=60s")
    await world.kubectl("wait", "--for=condition=Ready", "pod/a", "--timeout=60s")
    await world.delete("a", grace=3600)
    await world.gone("a")
    assert (await world.pod("preset"))["status"]["reason"] == "UnexpectedAdmissionError"


async def test_replay_refuses_a_cluster_with_nodes_that_may_be_real(world, tmp_path):
    await world.add(node("real"))
    (tmp_path / "n.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nn,1,1,1,T4\n")
    (tmp_path / "p.csv").write_text("name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,1,1,500\n")
    flags = [f"--nodes={tmp_path}/n.csv", f"--pods={tmp_path}/p.csv"]
    env = os.environ | {"KUBECONFIG": str(world.cluster.kubeconfig)}
    status, _, complaint = await gpuslice("replay", *flags, env=env, check=False)
    assert (status, "real is not simulated" in complaint) == (2, True)
    assert len(await world.nodes()) == 1


async def test_the_wheel_installs_outside_the_checkout_and_runs_the_demo(tmp_path, programs):
    require("make")
    venv = tmp_path / ".venv"
    await execute(sys.executable, "-m", "venv", "--without-pip", venv)
    # pip needs this machine's settings, and nothing may be imported from the checkout.
    env = os.environ | {"PATH": os.defpath, "PYTHONPATH": "", "PYTHON": "false"}
    pinned = {"PIP_CONSTRAINT": ROOT / "constraints.txt", "PIP_COMPILE": "false"}
    checkout, outside = manual.Shell(ROOT, **env | pinned), manual.Shell(tmp_path, **env)
    pip = f"{sys.executable} -m pip --python={venv} "
    await checkout.run(manual.command("pip install .").replace("pip ", pip))
    assert "doctor" in await outside.run(manual.Command(".venv/bin/gpuslice --help"))
    await checkout.run(manual.command("pip install *local*").replace("pip ", pip))

    # make takes this installation for its own, and has no source beside it.
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (venv / "installed").touch()
    shown = await outside.run(manual.command("make demo"))
    before, _, after = shown.partition("== Deleting node-")
    assert before.count("default/inference-") == after.count("default/inference-") == 4
    assert "free, but at most 16Gi on one card" in before
    assert after.count("the pod was force-deleted") >= 1
    assert re.search(r"research +H100 +2 cards +4 cards +2 cards", after)
    assert after.count("Preempted by serving/llm-") == 4
