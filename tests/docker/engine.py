"""A real Docker engine with stand-in base images. Use it only inside sandbox.sh."""

import json
import shutil
import sys
from contextlib import asynccontextmanager
from copy import copy
from pathlib import Path

import yaml
from aiohttp import web

from gpuslice.local import binaries
from gpuslice.local.ports import free_port
from gpuslice.local.process import Process
from gpuslice_core.runtime.service import listening
from tests.support import downloads, ingredients, manual
from tests.support.sandbox import ADDRESS, IS_INSIDE
from tests.support.world import ROOT, eventually, execute

_DAEMON = {
    "exec-opts": ["native.cgroupdriver=cgroupfs"],
    "features": {"containerd-snapshotter": True},  # The default since Docker 29.
    "iptables": False,
    "ip6tables": False,
    "ip-forward": False,
    "ip-masq": False,
}


class Terminal(manual.Shell):
    """In a copy of the checkout, which a test may edit."""

    seconds = 600  # A build takes minutes beside the other tests.

    async def output(self, text):
        return await self.run(manual.Command(text))

    def another(self):
        """With its own variables."""
        return copy(self)

    def start(self, command):
        """For a command that stays in the foreground."""
        bash = ["env", "-i", "-C", self.folder, *(f"{k}={v}" for k, v in self.env.items())]
        log = Path(self.env["HOME"], "terminal.log")
        log.unlink(missing_ok=True)
        return Process(command.text, [*bash, "bash", "-c", command.text], log)


@asynccontextmanager
async def running(home):
    """Yields a terminal that has `docker` with its plugins."""
    assert IS_INSIDE, "an engine would change the host"
    (config := home / "daemon.json").write_text(json.dumps(_DAEMON))
    daemon = Process("dockerd", ["dockerd", f"--config-file={config}"], home / "dockerd.log")
    (plugins := home / ".docker/cli-plugins").mkdir(parents=True)
    for plugin in (await downloads.buildx(), await downloads.compose(downloads.COMPOSE_2)):
        (plugins / plugin.name).symlink_to(plugin)
    programs = await binaries.find()
    docker = Path(shutil.which("docker")).parent
    terminal = Terminal(await _copy_checkout(home / "gpuslice"), docker, programs, HOME=home)
    wheels, port = web.Application(), free_port()
    wheels.router.add_static("/", ingredients.WHEELS, show_index=True)
    try:
        await eventually(lambda: terminal.output("docker version"), timeout=60)
        await _build_stand_ins(terminal, programs.parent, f"{ADDRESS}:{port}")
        async with listening(wheels, (ADDRESS, port), ""):
            yield terminal
    finally:
        await daemon.stop()


async def _copy_checkout(folder):
    _, names, _ = await execute("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
    for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, folder / name, follow_symlinks=False)
    # Containers mount the source read-only, and each would compile it anew.
    await execute(sys.executable, "-m", "compileall", folder / "services", folder / "shared")
    return folder


async def _build_stand_ins(terminal, context, wheels):
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"].values()
    servers = " ".join(f"-t {service['image']}" for service in services if "image" in service)
    build = (
        f"docker buildx build {context} --file={Path(__file__).with_name('stand-ins.Dockerfile')} "
        f"--build-context=debian={ingredients.FOLDER} --build-arg=WHEELS={wheels} "
        "--output=type=image,compression=uncompressed"
    )
    await terminal.output(f"{build} --target=python -t python:3.11-slim --platform=amd64,arm64")
    await terminal.output(f"{build} --target=servers {servers}")
