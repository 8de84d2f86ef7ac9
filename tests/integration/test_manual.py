"""The manual's commands, in order, on the cluster of a plain `gpuslice up`."""

import json
import os
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from gpuslice.local.process import Process
from tests.support import forking, manual
from tests.support.manual import Command
from tests.support.world import ROOT, eventually

# The other pages use the teams that these leave.
FIRST = ["docs/try.md", "docs/workloads.md", "docs/teams.md"]
# This one adds nodes.
LAST = ["docs/local-cluster.md"]

NODES = "sn,cpu_milli,memory_mib,gpu,model\ntraced,32000,65536,2,A10\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\nhalf,1000,1024,1,500,A10\n"
OWN_FILES = {  # What the pages expect their reader to have.
    "nodes.csv": NODES,
    "pods.csv": PODS,
    "openb_node_list_gpu_node.csv": NODES,
    "openb_pod_list_default.csv": PODS,
    "jobs.csv": "submit_time,duration,team,cards\n0,5400,research,2\n",
    "new-deployment.yaml": (ROOT / "examples/1-inference.yaml").read_text(),
    "password": "secret",
    "ca.crt": "certificate",
}


class Terminal(manual.Shell):
    def __init__(self, folder, env):
        self.folder, self.env = folder, env

    async def follow(self, page):
        for command in manual.on_page(page):
            if command in manual.taken():
                continue
            # Others would go to their default address, which is no server of ours.
            assert command.text.startswith(manual.LOCAL), f"{page}: no test takes {command.text}"
            run = partial(self.run, command)
            await (eventually(run, timeout=60) if command.shown else run())

    async def attempt(self, text):
        if text.startswith("gpuslice ") and not set("|<>$") & set(text):
            arguments = shlex.split(text, comments=True)[1:]
            status, out, err = await forking.run(arguments, self.env, self.folder)
            return status, out + err
        return await super().attempt(text)

    def with_own_kubeconfig(self, **user):
        """A page may edit it, and the next must not notice."""
        config = json.loads(Path(self.env["KUBECONFIG"]).read_text())
        config["users"][0]["user"] |= user
        (path := self.folder / "kubeconfig").write_text(json.dumps(config))
        return Terminal(self.folder, self.env | {"KUBECONFIG": str(path)})


@pytest.fixture
def checkout(tmp_path):
    (folder := tmp_path / "checkout").mkdir()
    for name, text in OWN_FILES.items():
        (folder / name).write_text(text)
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


@pytest.fixture
async def terminal(programs, checkout, tmp_path):
    """One into which the `export` lines of `gpuslice up` were pasted."""
    program, *words = shlex.split(manual.command(".venv/bin/gpuslice up").text)
    program = program.replace(".venv", sys.prefix)
    places = {"GPUSLICE_DIR": str(tmp_path / "up"), "GPUSLICE_BIN_DIR": str(programs)}
    up = Process("up", [program, *words], tmp_path / "up.log", env=places)
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "PYTHONPATH": os.getenv("PYTHONPATH", "")}
    try:
        await eventually(lambda: "Ctrl-C" in up.log.read_text() or up.exit_status is not None, 180)
        assert up.exit_status is None, up.log.read_text()
        terminal = Terminal(checkout, env)
        for line in re.findall(r"export .*", up.log.read_text()):
            await terminal.run(Command(line))
        yield terminal
    finally:
        await up.stop()


async def test_every_command_in_the_manual_works_and_prints_what_is_shown(terminal):
    await terminal.run(Command("kubectl create namespace gpuslice"))
    await terminal.run(
        Command("kubectl create rolebinding researcher --clusterrole=edit --user=researcher")
    )
    for page in [*FIRST, *(page for page in manual.PAGES if page not in FIRST + LAST), *LAST]:
        user = {"as": "researcher"} if page == "docs/workloads.md" else {}
        await terminal.with_own_kubeconfig(**user).follow(page)
