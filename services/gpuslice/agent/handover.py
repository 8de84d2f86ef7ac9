"""What a container is given: its cards, and the budget that it is asked to keep to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpuslice.agent.discovery import TEGRA, Found
from gpuslice.agent.settings import Settings
from gpuslice_core.model.assignment import Assignment
from gpuslice_core.model.caps import CAPS


class Grant(NamedTuple):
    env: dict[str, str]
    cdi_devices: list[str]


def grant(
    assignment: Assignment, container: str, caps: Sequence[str], found: Found, settings: Settings
) -> Grant:
    """On cards of different sizes, each figure is the one that is safe on all of them."""
    shares = assignment[container]
    indexes = {card.uuid: card.index for card in found.cards}
    ids = ["all" if share.uuid == TEGRA else share.uuid for share in shares]
    memory = min(share.memory_mib for share in shares)
    exact = min(share.memory_mib / found.total_mib[share.uuid] for share in shares)
    fraction = f"{max(math.floor(exact * 10_000), 1) / 10_000:.4f}"

    def in_units(mib: int) -> str:
        return str(max(1, mib // settings.unit_mib))  # To TensorFlow, a fraction of 0 means all.

    env = {
        # With CDI, `void` keeps an image's own `all` from adding the other cards.
        "NVIDIA_VISIBLE_DEVICES": "void" if settings.cdi else ",".join(ids),
        "GPUSLICE_MEMORY_MIB": str(memory),
        "GPUSLICE_MEMORY_FRACTION": fraction,
        "GPUSLICE_COMPUTE": str(shares[0].compute),
        "ALIYUN_COM_GPU_MEM_IDX": ",".join(str(indexes[share.uuid]) for share in shares),
        "ALIYUN_COM_GPU_MEM_CONTAINER": in_units(memory),
        "ALIYUN_COM_GPU_MEM_POD": in_units(
            sum(min(share.memory_mib for share in own) for own in assignment.values() if own)
        ),
        "ALIYUN_COM_GPU_MEM_DEV": in_units(max(found.total_mib[share.uuid] for share in shares)),
    }
    for framework in caps:
        env |= {name: value.format(fraction) for name, value in CAPS[framework].items()}
    return Grant(env, [f"nvidia.com/gpu={card}" for card in ids] if settings.cdi else [])
