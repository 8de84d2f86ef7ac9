"""The files that a driver, a toolkit and the GPU Operator leave on the sandbox's node."""

import json
import os
import shutil
import stat
from pathlib import Path

from tests.kubelet.nvidia_runtime import CONFIG, DRIVER, LIBRARIES

CDI = Path("/run/cdi")
VALIDATIONS = Path("/run/nvidia/validations")

# The toolkit's config.toml.
DEFAULTS = ""
OPERATOR = """
[nvidia-container-runtime]
mode = "cdi"
modes.cdi.default-kind = "management.nvidia.com/gpu"
"""
HARDENED = """
accept-nvidia-visible-devices-envvar-when-unprivileged = false
accept-nvidia-visible-devices-as-volume-mounts = true
"""


def install(gpus, cards, libraries=LIBRARIES):
    """Each device node is /dev/null under another name."""
    gpus.reset(*[16] * cards)
    libraries.mkdir(parents=True, exist_ok=True)
    for file in (*gpus.folder.glob("lib*.so.1"), gpus.folder / "nvml.txt"):
        shutil.copy(file, libraries)
    (DRIVER / "dev").mkdir(parents=True)
    for name in ("ctl", "-uvm", *range(cards)):
        os.mknod(node := DRIVER / f"dev/nvidia{name}", stat.S_IFCHR, os.makedev(1, 3))
        node.chmod(0o666)


def write_management_spec():
    """The operator's own CDI spec, which names no single card."""
    names = "nvidiactl", "nvidia0", "nvidia1"
    nodes = [{"path": f"/dev/{name}", "hostPath": f"{DRIVER}/dev/{name}"} for name in names]
    mount = {"hostPath": str(LIBRARIES), "containerPath": "/driver", "options": ["bind", "ro"]}
    spec = {
        "cdiVersion": "0.5.0",
        "kind": "management.nvidia.com/gpu",
        "devices": [{"name": "all", "containerEdits": {"deviceNodes": nodes}}],
        "containerEdits": {"mounts": [mount]},
    }
    (CDI / "management.json").write_text(json.dumps(spec))


def remove():
    for folder in (CONFIG.parent, Path("/opt/nvidia")):
        shutil.rmtree(folder, ignore_errors=True)
    for spec in CDI.iterdir():
        spec.unlink()
