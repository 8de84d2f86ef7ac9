"""The manual's two ways to use Compose."""

import json
import shutil
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest

from tests.support import manual
from tests.support.builders import node, pod
from tests.support.world import cards, eventually

pytestmark = pytest.mark.timeout(900)


@asynccontextmanager
async def up(terminal, command):
    """Yields once each container that has a health check passes it. Ends as a reader would."""
    compose = command.text.partition(" up")[0]
    foreground = terminal.start(command)

    async def healthy():
        if foreground.exit_status is not None:
            raise RuntimeError(foreground.complaint("exited"))
        assert await serves("<html"), foreground.complaint("waits")  # The next call costs more.
        listed = await terminal.output(f"{compose} ps --all --format=json")
        found = {each["Service"]: each for each in map(json.loads, listed.splitlines())}
        assert [name for name, each in found.items() if each["Health"] not in ("", "healthy")] == []
        stopped = {name for name, each in found.items() if each["State"] != "running"}
        assert stopped <= {"credentials", "register"}  # These run once.
        return True

    try:
        await eventually(healthy, timeout=600)
        yield foreground
        foreground.send(signal.SIGINT)
        await eventually(lambda: foreground.exit_status is not None, timeout=90)
        assert await terminal.output("docker ps --quiet") == ""
    finally:
        foreground.kill()
        await terminal.output(f"{compose} down --volumes")


async def test_compose_runs_a_whole_cluster_and_restarts_services_on_an_edit(terminal):
    async with up(terminal, manual.command("docker compose up *")) as foreground:
        shell = terminal.another()
        await shell.run(manual.command("export KUBECONFIG=*/compose/*"))
        assert (await shell.output("kubectl get nodes")).count(" Ready ") == 3
        assert "T4" in await shell.run(manual.command("redis-cli HGETALL gpuslice:node:node-1"))
        doctor = await shell.run(manual.command("gpuslice doctor --probe *"))
        assert doctor.count("is ready") == 5

        # With no lane, or with the kube lane: both take the webhook.
        plain = pod("plain", memory="4Gi", gpu=None, schedulerName="default-scheduler")
        kube = pod("kube", memory="4Gi", gpu=None, schedulerName="gpuslice-kube")
        for manifest in (plain, kube):
            await shell.output(f"kubectl apply -f - <<EOF\n{json.dumps(manifest)}\nEOF")
        await shell.output("kubectl wait --for=condition=Ready pod/plain pod/kube --timeout=60s")
        said = await shell.output("PYTHONPROFILEIMPORTTIME=1 gpuslice status 2>&1")
        assert ("default/kube" in said, "numpy" in said) == (True, False)  # From the dashboard.

        page = terminal.folder / "services/gpuslice/dashboard/page/index.html"
        await eventually(lambda: "Watch enabled" in foreground.log.read_text())
        page.write_text(page.read_text() + "<!-- edited -->")
        await eventually(lambda: serves("<!-- edited -->"), timeout=90)


async def serves(words):
    try:
        async with aiohttp.request("GET", "http://127.0.0.1:9807/") as reply:
            return words in await reply.text()
    except aiohttp.ClientError:
        return False


async def test_the_override_schedules_the_pods_of_an_existing_cluster(terminal, existing):
    (folder := Path(terminal.env["HOME"], ".kube")).mkdir(exist_ok=True)
    shutil.copy(existing.cluster.kubeconfig, folder / "config")
    await existing.add(node("n1", [16]), pod("a", memory="4Gi"))
    async with up(terminal, manual.command("KUBECONFIG=* docker compose *")) as foreground:
        assert cards(await existing.bound("a")) == ["n1-0"]
        assert "ports are discarded" not in foreground.log.read_text()
