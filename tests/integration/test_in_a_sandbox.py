"""Starts the tests whose programs would change the host: a kubelet, a Docker engine and sshd."""

import platform
import re

import pytest

from tests.support import downloads, ingredients, sandbox
from tests.support.needs import require
from tests.support.world import ROOT, execute

FOLDER = ROOT / "tests/kubelet"
# These have a node of their own, and so run beside the others. The chart's leaves it changed.
APART = [FOLDER / "test_platforms.py", FOLDER / "test_chart.py"]

pytestmark = [pytest.mark.timeout(700), pytest.mark.usefixtures("programs")]


@pytest.mark.parametrize(
    "chosen", [[FOLDER, *(f"--ignore={file}" for file in APART)], APART], ids=["agent", "platforms"]
)
async def test_on_a_real_kubelet(tmp_path, chosen):
    require("containerd", "runc", "busybox", "cc", "musl-gcc", root=True)
    if " 1.6." in (await execute("containerd", "--version"))[1].replace(" v", " "):
        require("containerd 1.7, which reads CDI specs")
    for version in (downloads.HELM_3, downloads.HELM_4):  # The sandbox has no network.
        await downloads.helm(version)
    await sandbox.run_tests(tmp_path, *chosen)


@pytest.mark.timeout(3000)  # Past those of the tests inside, whose reports say more.
async def test_on_a_real_docker_engine(tmp_path):
    require("apt-get", "containerd", "docker", "docker-registry", "dockerd", "iptables", root=True)
    require("qemu-aarch64", "runc", "ssh", "sshd")
    system = platform.freedesktop_os_release().get("VERSION_CODENAME"), platform.machine()
    if system != ("bookworm", "x86_64"):
        require("Debian 12 on x86-64, of which the stand-in images are made")
    if int(re.search(r"\d+", (await execute("dockerd", "--version"))[1])[0]) < 26:
        require("Docker 26")
    await downloads.buildx()
    await downloads.compose(downloads.COMPOSE_2)
    await ingredients.fetch()
    await sandbox.run_tests(tmp_path, ROOT / "tests/docker")
