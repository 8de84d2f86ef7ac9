"""What a dialect is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuslice_core.errors import InputError
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.quantity import milli
from gpuslice_core.model.resources import containers
from gpuslice_core.model.text import quoted

NOT_ENFORCED = "gpuslice books this share but, unlike {}, does not enforce it in the container."


class Ask(NamedTuple):
    """With neither memory nor compute, whole cards."""

    cards: int
    memory_mib: int = 0
    compute: int = 0


@dataclass
class Translation:
    asks: dict[str, Ask] = field(default_factory=dict)  # By container.
    annotations: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Dialect:
    """`translate` takes the pod and gpushare's unit in MiB, and refuses with `InputError`."""

    name: str
    translate: Callable[[PodObject, int], Translation]
    resources: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()  # Those that make a pod a GPU pod by themselves.
    scheduler: str = ""

    def keys_in(self, pod: PodObject) -> set[str]:
        """Charts write a zero where they mean nothing, so those do not count."""
        said = spoken(pod, self.resources, check=False)
        asked = {key for _, amounts in said for key, amount in amounts.items() if amount}
        return asked | (pod.metadata.annotations.keys() & self.annotations)


def spoken(
    pod: PodObject, resources: tuple[str, ...], check: bool = True
) -> Iterator[tuple[str, dict[str, int]]]:
    """Each container that names any of these resources, with how much of each."""
    for _, container in containers(pod.spec):
        stated = container.resources.requests | container.resources.limits
        amounts = {key: milli(stated[key]) for key in resources if key in stated}
        for key, amount in amounts.items():
            if check and (amount < 0 or amount % 1000):
                raise InputError(f"{key} is {quoted(stated[key])}. Give a whole number.")
        if amounts:
            yield container.name, {key: -(-amount // 1000) for key, amount in amounts.items()}
