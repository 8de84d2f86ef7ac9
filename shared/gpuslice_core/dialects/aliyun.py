"""Aliyun's gpushare: memory on one card, in a unit that only its device plugin knew."""

from gpuslice_core.dialects.dialect import Ask, Dialect, Translation, spoken
from gpuslice_core.model.objects import PodObject

_MEMORY, _COUNT = "aliyun.com/gpu-mem", "aliyun.com/gpu-count"
_LARGEST_GIB, _SMALLEST_MIB = 400, 100  # Beyond these, the other unit is likelier.


def translate(pod: PodObject, unit_mib: int) -> Translation:
    result = Translation()
    for container, amounts in spoken(pod, (_MEMORY,), units_mib={_MEMORY: unit_mib}):
        if not (amount := amounts[_MEMORY]):
            continue
        result.asks[container] = Ask(1, amount * unit_mib)
        if amount > _LARGEST_GIB if unit_mib > 1 else amount < _SMALLEST_MIB:
            unit = "GiB" if unit_mib > 1 else "MiB"
            result.warnings.append(
                f"{_MEMORY}: {amount} is read as {unit}. The webhook's --memory-unit sets that."
            )
    if len(result.asks) > 1:
        result.warnings.append("Unlike gpushare, gpuslice may give each container another card.")
    if any(spoken(pod, (_COUNT,), check=False)):
        result.warnings.append(f"Remove {_COUNT}: only nodes with gpushare's plugin offer it.")
    return result


DIALECT = Dialect("aliyun", translate, (_MEMORY,))


def in_units(mib: int, card_mib: int, unit_mib: int) -> tuple[int, int]:
    """An amount and its card, as gpushare counts: cards rounded down, and amounts up."""
    total = card_mib // unit_mib
    return min(-(-mib // unit_mib), total), total
