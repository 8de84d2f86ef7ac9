"""Other GPU plugins, known by the resources through which they hand out the same cards."""

from gpuslice_core.model.resources import Amounts

# Not nvidia.com/mig-*: cards in MIG mode are never in an inventory.
_RESOURCES = (
    "nvidia.com/gpu",  # NVIDIA's own plugin, and HAMi.
    "nvidia.com/gpu.shared",
    "aliyun.com/gpu-mem",
    "tencent.com/vcuda-core",
    "volcano.sh/vgpu-number",
    "volcano.sh/gpu-memory",
)
# NVIDIA's DRA driver. Its compute-domain.nvidia.com hands out no cards.
DRA_DRIVER = "gpu.nvidia.com"


def rival_resources(amounts: Amounts) -> list[str]:
    return [name for name in _RESOURCES if amounts.get(name)]
