"""NVIDIA's KAI scheduler: a fraction or an amount of memory, in the pod's annotations."""

import math
import re
from decimal import Decimal

from gpuslice_core.dialects import nvidia
from gpuslice_core.dialects.dialect import Ask, Dialect, Translation
from gpuslice_core.dialects.nvidia import GPU
from gpuslice_core.errors import InputError
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.resources import containers
from gpuslice_core.model.text import quoted

_FRACTION, _MEMORY = "gpu-fraction", "gpu-memory"
_CARDS, _CONTAINER = "gpu-fraction-num-devices", "gpu-fraction-container-name"
_QUEUE = "kai.scheduler/queue"


def translate(pod: PodObject, _: int) -> Translation:
    given, result = pod.metadata.annotations, Translation()
    if (_FRACTION in given and _MEMORY in given) or nvidia.DIALECT.keys_in(pod):
        raise InputError(f"Give only one of {_FRACTION}, {_MEMORY} and {GPU}.")
    container = given.get(_CONTAINER, pod.spec.containers[0].name)
    if container not in [each.name for _, each in containers(pod.spec)]:
        raise InputError(f"{_CONTAINER} is {quoted(container)}, and the pod has no such container.")

    cards = _positive(_CARDS, given.get(_CARDS, "1"))
    if _MEMORY in given:
        result.asks[container] = Ask(cards, _positive(_MEMORY, given[_MEMORY]))
    else:
        percent = _fraction(given[_FRACTION]) * 100
        result.asks[container] = Ask(cards, compute=math.ceil(percent))
        if percent % 1:
            result.warnings.append(f"{_FRACTION} is rounded up to {math.ceil(percent)}%.")
    if given.get("mps") == "true":
        result.warnings.append("mps has no effect.")
    if _QUEUE in pod.metadata.labels:
        result.warnings.append(f"{_QUEUE} has no effect: there are no queues, quotas or gangs.")
    return result


def _positive(key: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text) or not int(text):
        raise InputError(f"{key} is {quoted(text)}. Give a whole number above 0.")
    return int(text)


def _fraction(text: str) -> Decimal:
    number = re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,20}([eE]-?[0-9]{1,2})?", text)
    if not (number and 0 < Decimal(text) < 1):
        raise InputError(f"{_FRACTION} is {quoted(text)}. Give a number between 0 and 1.")
    return Decimal(text)


DIALECT = Dialect("kai", translate, annotations=(_FRACTION, _MEMORY), scheduler="kai-scheduler")
