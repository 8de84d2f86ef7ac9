"""A real kubelet with containerd. Use it only inside sandbox.sh."""

import hashlib
import io
import json
import shutil
import sys
import tarfile
from pathlib import Path

from gpuslice.local.binaries import KUBERNETES
from tests.support.sandbox import ADDRESS, IS_INSIDE
from tests.support.world import ROOT, eventually, execute

NAME = "gpu-node"
IMAGE = "test.local/busybox:1"
REGISTRY = "test.local"
# Stand-ins under the chart's names. Their programs are this machine's, which a pod must mount.
CHART_IMAGES = (
    f"{REGISTRY}/gpuslice:0.1.0",
    "docker.io/library/redis:8.8-alpine",
    f"registry.k8s.io/kube-scheduler:v{KUBERNETES}",
)
_SOCKET = "/run/containerd/containerd.sock"

_CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni.conf_dir = "/run/cni"
enable_cdi = true
cdi_spec_dirs = ["/run/cdi"]
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.nvidia.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.nvidia.options.BinaryName = "/opt/nvidia-runtime"
"""
_NVIDIA_RUNTIME = f"""#!/bin/sh
case " $* " in *" create "*)
  {sys.executable} -S {Path(__file__).with_name("nvidia_runtime.py")} "$@" || exit
esac
exec runc "$@"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False,
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
    "resolvConf": "",
    "nodeStatusUpdateFrequency": "1s",
    # The API server has no certificate to show it, and nothing outside the sandbox can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


class RealNode:
    def __init__(self, cluster):
        assert IS_INSIDE, "a kubelet would change the host"
        self._cluster = cluster

    async def start(self):
        cluster, run = self._cluster, Path("/run")
        (run / "cni").mkdir()
        (run / "cdi").mkdir()
        Path("/opt/nvidia-runtime").write_text(_NVIDIA_RUNTIME)
        Path("/opt/nvidia-runtime").chmod(0o755)
        network = {"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]}
        (run / "cni/lo.conflist").write_text(json.dumps(network))
        (run / "containerd.toml").write_text(_CONTAINERD)
        (run / "kubelet.json").write_text(json.dumps(_KUBELET))
        (run / "image.tar").write_bytes(_images(cluster.binaries))
        cluster.run("containerd", shutil.which("containerd"), ["--config=/run/containerd.toml"])
        await eventually(Path(_SOCKET).exists)
        await execute("ctr", "--namespace=k8s.io", "images", "import", run / "image.tar")
        flags = ["--config=/run/kubelet.json", f"--kubeconfig={cluster.kubeconfig}"]
        cluster.run("kubelet", "kubelet", [*flags, f"--node-ip={ADDRESS}"])


def _images(binaries):
    def archive(files):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as tar:
            for name, content in files.items():
                info = tarfile.TarInfo(name)
                info.size, info.mode = len(content), 0o755
                tar.addfile(info, io.BytesIO(content))
        return packed.getvalue()

    layer = archive({"busybox": Path(shutil.which("busybox")).read_bytes()})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    configs = {
        (IMAGE,): {"Cmd": ["/busybox", "sleep", "86400"]},
        CHART_IMAGES: {
            "Entrypoint": [sys.executable, "-m", "gpuslice"],
            "Env": [
                f"PATH={Path(sys.executable).parent}:{binaries}:/usr/bin:/bin",
                f"PYTHONPATH={ROOT}/services:{ROOT}/shared",
            ],
            "User": "65532:65532",
        },
    }
    texts = {"manifest.json": []}
    for number, (tags, config) in enumerate(configs.items()):
        file = f"{number}.json"
        texts[file] = {"os": "linux", "architecture": "amd64", "config": config, "rootfs": rootfs}
        texts["manifest.json"].append({"Config": file, "RepoTags": tags, "Layers": ["layer.tar"]})
    return archive({"layer.tar": layer} | {k: json.dumps(v).encode() for k, v in texts.items()})
