"""The steps of compose.yaml that run once: `credentials HOST_PORT`, and `register`."""

import asyncio
import os
import sys
from pathlib import Path

from gpuslice.local import home, lanes
from gpuslice.local.pki import Pki
from gpuslice.survey.routes import Loopback
from gpuslice_core.kube.api import Api
from gpuslice_core.runtime.service import until_done

_SERVICE_USER = 65532
_ANSWERS = Loopback(9808, home.NAMESPACE)  # As compose.yaml publishes them.


def prepare(volume: Path, host: Path, host_port: int) -> None:
    pki, inside, outside = Pki(volume / "pki"), volume / "kubeconfig", host / "kubeconfig"
    if not inside.exists():  # Otherwise an API server may be running with the keys that are there.
        pki.create(["kube-apiserver"])
        pki.write_kubeconfig(inside, "https://kube-apiserver:6443")
    lanes.write_scheduler_config(volume / "scheduler.json", inside, "allocator:9810")
    os.chown(inside, _SERVICE_USER, _SERVICE_USER)
    pki.write_kubeconfig(outside, f"https://127.0.0.1:{host_port}", answers=_ANSWERS)
    os.chown(outside, host.stat().st_uid, host.stat().st_gid)


async def register() -> None:
    async with Api(None) as api:
        await api.send("GET", "/readyz")  # An outage, until it is.
        await lanes.register_webhook(api, "webhook:9443")
        await home.create_secret(api, "answers")


if __name__ == "__main__":
    if sys.argv[1] == "credentials":
        prepare(Path("/credentials"), Path("/host"), int(sys.argv[2]))
    else:
        asyncio.run(until_done(register))
