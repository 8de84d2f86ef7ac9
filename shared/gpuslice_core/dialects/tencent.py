"""Tencent's gpu-manager: hundredths of a card, and memory in blocks."""

from gpuslice_core.dialects.dialect import NOT_ENFORCED, Ask, Dialect, Translation, spoken
from gpuslice_core.errors import InputError
from gpuslice_core.model.objects import PodObject

_CORE, _MEMORY = "tencent.com/vcuda-core", "tencent.com/vcuda-memory"
_CEILING = "tencent.com/vcuda-core-limit"
_BLOCK_MIB = 256


def translate(pod: PodObject, _: int) -> Translation:
    result = Translation()
    for container, amounts in spoken(pod, (_CORE, _MEMORY), units_mib={_MEMORY: _BLOCK_MIB}):
        core, blocks = amounts.get(_CORE, 0), amounts.get(_MEMORY, 0)
        if not core:
            if blocks:
                result.warnings.append(f"Without {_CORE}, {container} gets no card.")
        elif core % 100 == 0:
            result.asks[container] = Ask(core // 100)  # With all their memory, whatever it asks.
        elif core > 100:
            raise InputError(f"{_CORE} is {core}. Above 100 it must be a multiple of 100.")
        elif not blocks:
            raise InputError(f"{_CORE}: {core} needs {_MEMORY} too, in blocks of {_BLOCK_MIB}Mi.")
        else:
            result.asks[container] = Ask(1, blocks * _BLOCK_MIB, core)
            result.warnings.append(NOT_ENFORCED.format("gpu-manager"))
    if _CEILING in pod.metadata.annotations:
        result.warnings.append(f"{_CEILING} has no effect.")
    return result


DIALECT = Dialect("tencent", translate, (_CORE, _MEMORY))
