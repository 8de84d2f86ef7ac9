"""HAMi: a count of cards, with memory and cores on each, and annotations that select cards."""

from collections.abc import Iterator, Mapping

from gpuslice_core.dialects.dialect import NOT_ENFORCED, Ask, Dialect, Translation, spoken
from gpuslice_core.dialects.nvidia import GPU
from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.text import comma_list, quoted

_MEMORY, _PERCENT = "nvidia.com/gpumem", "nvidia.com/gpumem-percentage"
_CORES, _PRIORITY = "nvidia.com/gpucores", "nvidia.com/priority"
_RESOURCES = (GPU, _MEMORY, _PERCENT, _CORES, _PRIORITY)
_SELECTORS = {
    "nvidia.com/use-gputype": names.MODELS_CONTAINING,
    "nvidia.com/nouse-gputype": names.MODELS_NOT_CONTAINING,
    "nvidia.com/use-gpuuuid": names.GPUS,
    "nvidia.com/nouse-gpuuuid": names.NOT_GPUS,
}
_POLICIES = ("hami.io/gpu-scheduler-policy", "hami.io/node-scheduler-policy")
_MODE, _OPT_OUT = "nvidia.com/vgpu-mode", "hami.io/webhook"


def translate(pod: PodObject, _: int) -> Translation:
    result, given = Translation(), pod.metadata.annotations
    for container, amounts in spoken(pod, _RESOURCES):
        if _PRIORITY in amounts:
            result.warnings.append(f"{_PRIORITY} has no effect.")
        if ask := _ask(amounts, result.warnings):
            result.asks[container] = ask
    if "hami-core" not in given.get(_MODE, "hami-core"):
        raise InputError(f"{_MODE} is {quoted(given[_MODE])}, but gpuslice has no MIG or MPS.")
    for theirs, ours in _SELECTORS.items():
        # HAMi puts "NVIDIA-" before models that do not start with the vendor's name.
        if parts := [part.removeprefix("NVIDIA-") for part in comma_list(given.get(theirs, ""))]:
            result.annotations[ours] = ",".join(parts)
    if _OPT_OUT in pod.metadata.labels:
        result.warnings.append(f"The label {_OPT_OUT} has no effect.")
    policies = [given[key] for key in _POLICIES if given.get(key) in ("binpack", "spread")]
    if policies:
        result.annotations[names.POLICY] = policies[0]
    result.warnings += [f"{key} has no effect." for key in _unhonoured(given, policies[:1])]
    return result


def _ask(amounts: Mapping[str, int], warnings: list[str]) -> Ask | None:
    memory, percent, cores = (amounts.get(key, 0) for key in (_MEMORY, _PERCENT, _CORES))
    if percent > 100:
        raise InputError(f"{_PERCENT} is {percent}. Give a percentage from 0 to 100.")
    if not (cards := amounts.get(GPU, int(bool(memory or percent or cores)))):
        if memory or percent or cores:
            warnings.append(f"With {GPU}: 0, the container gets no card.")
        return None
    if cores >= 100 and memory:
        warnings.append("Pods that book no compute may still share this container's cards.")
        return Ask(cards, memory, 100)
    if cores >= 100:  # To HAMi, all of the cores means a card of one's own.
        return Ask(cards)
    if not memory and percent in (0, 100):
        if cores:
            warnings.append(f"Without {_MEMORY}, all of a card's memory is booked: a whole card.")
        return Ask(cards)
    warnings.append(NOT_ENFORCED.format("HAMi"))
    if memory:
        return Ask(cards, memory, cores)
    if percent != cores:
        warnings.append(f"{_PERCENT} books {max(percent, cores)}% of both memory and compute.")
    return Ask(cards, compute=max(percent, cores))


def _unhonoured(given: Mapping[str, str], policy: list[str]) -> Iterator[str]:
    yield from (key for key in _POLICIES if key in given and given[key] not in policy)
    if given.get("nvidia.com/numa-bind", "").lower() in ("true", "t", "1"):
        yield "nvidia.com/numa-bind"
    if "hami.io/device-scoring-weights" in given:
        yield "hami.io/device-scoring-weights"


DIALECT = Dialect("hami", translate, _RESOURCES, scheduler="hami-scheduler")
