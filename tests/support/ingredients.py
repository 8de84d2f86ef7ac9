"""What a build would fetch from Docker Hub and PyPI, for a sandbox without a network."""

import shutil
import sys
import tomllib

from gpuslice.local import binaries
from tests.support.world import ROOT, execute

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
FOLDER = binaries.cache_dir() / "docker"
WHEELS = FOLDER / "wheels"

_PINS = ROOT / "constraints.txt"
_PACKAGES = ("busybox", "libstdc++6", "python3-venv")
_TOOLS = ("hatchling", "nvidia-cuda-runtime", "nvidia-nvml-dev", "ziglang")


async def fetch():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    with binaries.unless_done(FOLDER, repr([_PACKAGES, _TOOLS, needed, _PINS.read_text()])) as due:
        if not due:
            return
        for folder in (WHEELS, *(FOLDER / architecture for architecture in MACHINES)):
            shutil.rmtree(folder, ignore_errors=True)
        for architecture in MACHINES:
            await _debian(architecture, FOLDER / architecture)
            await _wheels(architecture, [*needed, *_TOOLS * (architecture == "amd64")])


async def _wheels(architecture, wanted):
    platform = f"_PYTHON_HOST_PLATFORM=linux-{MACHINES[architecture]}"
    pip = "env", platform, sys.executable, "-m", "pip", "download", "--quiet"
    kind = "--only-binary=:all:", "--python-version=3.11", f"--constraint={_PINS}"
    await execute(*pip, *kind, f"--dest={WHEELS / architecture}", *wanted)


async def _debian(architecture, folder):
    """Unpacks the packages and all that they depend on into `root`, from this machine's mirror."""
    for name in ("lists/partial", "archives/partial"):
        (folder / name).mkdir(parents=True)
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Sandbox::User": "root",
        "Dir::Cache": folder,
        "Dir::State::Lists": folder / "lists",
        "Dir::State::Status": "/dev/null",
    }
    apt = "apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())
    await execute(*apt, "update")
    await execute(*apt, "install", "--download-only", "--no-install-recommends", *_PACKAGES)
    for package in folder.glob("archives/*.deb"):
        await execute("dpkg-deb", "--extract", package, folder / "root")
