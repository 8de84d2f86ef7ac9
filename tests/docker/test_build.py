"""The manual's build of the image, for both processors, and its push."""

import shutil

import aiohttp
import pytest
import yaml

from gpuslice.local.ports import free_port
from gpuslice.local.process import Process
from tests.support import manual
from tests.support.ingredients import MACHINES
from tests.support.world import ROOT

# Each of these has compiled code, which must be the processor's own.
_LOAD = (
    "import aiohttp, cryptography.x509, google.protobuf.any_pb2, grpc, hiredis, msgpack._cmsgpack,"
    " msgspec, numpy, platform, uvloop, yaml._yaml; print(platform.machine())"
)


@pytest.fixture
def registry(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    storage = {"filesystem": {"rootdirectory": str(tmp_path)}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": address}}
    (file := tmp_path / "registry.yaml").write_text(yaml.safe_dump(settings))
    process = Process("registry", ["docker-registry", "serve", file], tmp_path / "registry.log")
    yield address
    process.kill()


@pytest.mark.timeout(900)
async def test_the_pushed_image_is_the_charts_and_runs_on_both_processors(terminal, registry):
    await terminal.run(manual.command("docker buildx *").replace("REGISTRY", registry))

    version = yaml.safe_load((ROOT / "charts/gpuslice/Chart.yaml").read_text())["appVersion"]
    url = f"http://{registry}/v2/gpuslice/manifests/{version}"
    accept = {"Accept": "application/vnd.oci.image.index.v1+json"}
    async with aiohttp.request("GET", url, headers=accept) as reply:
        pushed = (await reply.json())["manifests"]
    assert MACHINES.keys() <= {each["platform"]["architecture"] for each in pushed}

    image = f"{registry}/gpuslice:{version}"
    run = "docker run --rm --network=none"
    assert version in await terminal.output(f"{run} {image} --version")
    # The emulator is the entrypoint, since telling the kernel of it would change the host.
    emulator = shutil.which("qemu-aarch64")
    its_files = (emulator, "/lib64", "/lib/x86_64-linux-gnu")
    qemu = " ".join([f"--entrypoint={emulator}", *(f"-v {path}:{path}:ro" for path in its_files)])
    on_arm = f"{run} --platform=linux/arm64 {qemu} {image} /opt/gpuslice/bin/python"
    assert await terminal.output(f"{on_arm} -c '{_LOAD}'") == "aarch64\n"
    listing = f"{run} --entrypoint=ls {image} -R /opt/gpuslice/limiter"
    assert (await terminal.output(listing)).count("libgpuslice.so") == len(MACHINES)
