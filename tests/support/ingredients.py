"""What a build would fetch from Docker Hub and PyPI, for a sandbox without a network."""

import fcntl
import shutil
import sys
import tomllib
from contextlib import contextmanager
from hashlib import sha256

from gpuslice.local import binaries
from tests.support.world import ROOT, execute

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
FOLDER = binaries.cache_dir() / "docker"
WHEELS = FOLDER / "wheels"

_PACKAGES = ("busybox", "libstdc++6", "python3-venv")
_TOOLS = ("hatchling", "nvidia-cuda-runtime", "nvidia-nvml-dev", "ziglang")


async def fetch():
    pins = ROOT / "constraints.txt"
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for architecture, machine in MACHINES.items():
        with _unless_made(FOLDER / architecture, _PACKAGES) as folder:
            if folder:
                await _debian(architecture, folder)
        wanted = [*needed, *_TOOLS * (architecture == "amd64")]
        with _unless_made(WHEELS / architecture, [*wanted, pins.read_text()]) as folder:
            if folder:
                pip = "env", f"_PYTHON_HOST_PLATFORM=linux-{machine}", sys.executable, "-m", "pip"
                kind = "--only-binary=:all:", "--python-version=3.11", f"--constraint={pins}"
                await execute(*pip, "download", "--quiet", *kind, f"--dest={folder}", *wanted)


@contextmanager
def _unless_made(folder, recipe):
    """Yields the folder, empty, or None if it was filled by the same recipe before."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    digest = sha256(repr(recipe).encode()).hexdigest()
    with folder.with_suffix(".receipt").open("a+") as receipt:
        fcntl.flock(receipt, fcntl.LOCK_EX)
        receipt.seek(0)
        if receipt.read() == digest:
            yield None
            return
        receipt.truncate(0)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder
        receipt.write(digest)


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
