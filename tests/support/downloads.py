"""What the tests take from conda-forge. `python -m tests.support.downloads` fetches all ahead."""

import asyncio

from gpuslice.local import binaries
from tests.support import ingredients

HELM_3, HELM_4 = "3.19.0", "4.2.0"
# The oldest that the manual allows, and a current one. That one cannot build here: it refuses
# conda-forge's buildx, which does not know its own version.
COMPOSE_2, COMPOSE_5 = "2.32.4", "5.5.1"
OLDEST, SUPPORTED = "1.24.3", ("1.30.3", "1.31.4")  # Of Kubernetes, beside the local cluster's.


async def kubernetes(version):
    return await binaries.find(kubernetes=version)


async def helm(version=HELM_4):
    return await binaries.install(f"helm-{version[0]}", (f"kubernetes-helm=={version}",)) / "helm"


async def actionlint():
    return await binaries.install("actionlint", ("actionlint==1.7.12",)) / "actionlint"


async def prometheus():
    # Debian's build cannot discover pods, and this one comes without promtool.
    return await binaries.install("prometheus", ("prometheus==2.34.0",)) / "prometheus"


async def compose(version=COMPOSE_5):
    folder = await binaries.install(f"compose-{version[0]}", (f"docker-compose=={version}",))
    return next(path for path in folder.parent.rglob("docker-compose") if path.is_file())


async def buildx():
    return await binaries.install("docker-buildx", ("docker-buildx==0.34.1",)) / "docker-buildx"


async def fish():
    return await binaries.install("fish", ("fish==4.6.0",)) / "fish"


async def real_cuda():
    """The folder with NVIDIA's own libcuda, which loads without a card."""
    folder = await binaries.install("cuda-compat", ("cuda-compat==13.2.0",))
    return next(folder.parent.rglob("libcuda.so.1")).parent


async def _everything():
    for download in (binaries.find, helm, prometheus, compose, actionlint, real_cuda, buildx, fish):
        await download()
    await helm(HELM_3)
    await compose(COMPOSE_2)
    await ingredients.fetch()
    for version in (OLDEST, *SUPPORTED):
        await kubernetes(version)


if __name__ == "__main__":
    asyncio.run(_everything())
