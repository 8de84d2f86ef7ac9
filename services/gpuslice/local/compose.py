"""The first step of compose.yaml: credentials for its control plane, its services and the host."""

import os
import sys
from pathlib import Path

from gpuslice.local.pki import Pki

_SERVICE_USER = 65532


def prepare(volume: Path, host: Path, host_port: int) -> None:
    pki, inside, outside = Pki(volume / "pki"), volume / "kubeconfig", host / "kubeconfig"
    if not inside.exists():  # Otherwise an API server may be running with the keys that are there.
        pki.create(["kube-apiserver"])
        pki.write_kubeconfig(inside, "https://kube-apiserver:6443")
    os.chown(inside, _SERVICE_USER, _SERVICE_USER)
    pki.write_kubeconfig(outside, f"https://127.0.0.1:{host_port}")
    os.chown(outside, host.stat().st_uid, host.stat().st_gid)


if __name__ == "__main__":
    prepare(Path("/credentials"), Path("/host"), int(sys.argv[1]))
