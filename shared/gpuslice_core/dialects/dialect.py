"""What a dialect is."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuslice_core.errors import InputError
from gpuslice_core.model.exact import AS_WRITTEN, Exact, write_exact_shares
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.quantity import mebibytes, milli
from gpuslice_core.model.resources import containers
from gpuslice_core.model.text import quoted

NOT_ENFORCED = (
    "gpuslice books this share but, unlike {}, does not enforce it unless the node has hard limits."
)
# A suffix from M up, or more digits than any count has. The API server itself writes 3000 as 3k.
_BYTES = re.compile(r"[0-9]+(\.[0-9]+)?[MGTPE]i?|[1-9][0-9]{8,}")


class Ask(NamedTuple):
    """Our resources for one container. With neither memory nor compute, whole cards.

    A release that does not know `exact` goes by the rest. So that must not book much less, and must
    not be whole cards where `exact` shares them: its agent would refuse the card's other pods.
    """

    cards: int
    memory_mib: int = 0
    compute: int = 0
    exact: Exact = AS_WRITTEN


@dataclass
class Translation:
    asks: dict[str, Ask] = field(default_factory=dict)  # By container.
    annotations: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def annotate_exact_shares(self) -> None:
        self.annotations |= write_exact_shares({name: ask.exact for name, ask in self.asks.items()})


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
    pod: PodObject,
    resources: tuple[str, ...],
    check: bool = True,
    units_mib: Mapping[str, int] | None = None,
) -> Iterator[tuple[str, dict[str, int]]]:
    """Each container that names any of these resources, with how much of each.

    `units_mib` has the unit of each resource that counts memory.
    """
    for _, container in containers(pod.spec):
        stated = container.resources.requests | container.resources.limits
        amounts = {key: milli(stated[key]) for key in resources if key in stated}
        for key, amount in amounts.items() if check else ():
            refuse_bytes(key, stated[key], (units_mib or {}).get(key, 0))
            if amount < 0 or amount % 1000:
                raise InputError(f"{key} is {quoted(stated[key])}. Give a whole number.")
        if amounts:
            yield container.name, {key: -(-amount // 1000) for key, amount in amounts.items()}


def refuse_bytes(key: str, text: str, unit_mib: int = 0) -> None:
    """Refuse a size in bytes where a plain count belongs: of this unit, if it counts memory."""
    if not (_BYTES.fullmatch(text) and (mib := mebibytes(text))):
        return
    said = f"{key} is {quoted(text)}, but this key is a plain count"
    if not unit_mib:
        raise InputError(f"{said}, not a size in bytes.")
    unit = {1: "MiB", 1024: "GiB"}.get(unit_mib, f"blocks of {unit_mib} MiB")
    raise InputError(f"{said} of {unit}, not a size in bytes. Write {-(-mib // unit_mib)}.")
