"""NVIDIA's own plugin: whole cards."""

from gpuslice_core.dialects.dialect import Ask, Dialect, Translation, spoken
from gpuslice_core.model.objects import PodObject

GPU = "nvidia.com/gpu"


def translate(pod: PodObject, _: int) -> Translation:
    return Translation({name: Ask(asked[GPU]) for name, asked in spoken(pod, (GPU,)) if asked[GPU]})


DIALECT = Dialect("nvidia", translate, (GPU,))
