"""A request: what one container asks of cards."""

from collections.abc import Mapping

from msgspec import field
from msgspec.structs import replace

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.exact import AS_WRITTEN, PERCENT_PPB, WHOLE_PPB, Exact, read_exact_shares
from gpuslice_core.model.inventory import MAX_CARD_MIB, MAX_CARDS
from gpuslice_core.model.objects import Container, PodSpec
from gpuslice_core.model.quantity import MIB, format_mib, mebibytes, units
from gpuslice_core.model.record import Record
from gpuslice_core.model.resources import Role, containers
from gpuslice_core.model.text import counted, quoted

MAX_GPU_CONTAINERS = 64


class Request(Record, frozen=True):
    """The fields are as the pod has them. The properties say what that takes of a card."""

    container: str
    cards: int
    memory_mib: int = field(name="memoryMiB", default=0)
    compute: int = 0
    role: Role = Role.MAIN
    exact: Exact = AS_WRITTEN

    @property
    def whole(self) -> bool:
        return not self.memory_mib and not self.compute

    @property
    def percent(self) -> int:
        """The compute that is booked on each card."""
        if self.exact.compute is not None:
            return self.exact.compute
        return self.compute or (0 if self.memory_mib else 100)

    @property
    def least_compute(self) -> int:
        """The compute that a card must have free."""
        return self.percent or int(self.exact.needs_free_compute)

    @property
    def least_mib(self) -> int:
        """The memory booked on any card. A tiny fraction takes 1, or its card would look idle."""
        return self.memory_mib or int(self.exact.memory_ppb > 0)

    @property
    def memory_ppb(self) -> int:
        """The fraction of a card's memory that is booked, if that is more than `least_mib`."""
        implied = 0 if self.memory_mib else self.compute or 100
        return self.exact.memory_ppb or implied * PERCENT_PPB

    def memory_on(self, card_mib: int) -> int:
        """The memory that is booked on a card of this size."""
        return max(self.least_mib, card_mib * self.memory_ppb // WHOLE_PPB)

    def __str__(self) -> str:
        if self.whole:
            return counted(self.cards, "whole card")
        parts = [format_mib(self.memory_mib)] if self.memory_mib else []
        if ppb := self.exact.memory_ppb:
            floor = f" (at least {parts[0]})" if parts else ""
            parts = [f"{ppb / PERCENT_PPB:g}% of a card's memory{floor}"]
        if self.least_compute:
            parts.append(f"{self.percent}% compute" if self.percent else "some free compute")
        return " and ".join(parts) + (f" on each of {self.cards} cards" if self.cards > 1 else "")


def read_requests(spec: PodSpec) -> tuple[Request, ...]:
    """What the pod's resources ask for, in the order in which its containers start."""
    requests = []
    for role, container in containers(spec):
        try:
            if request := _read_request(role, container):
                requests.append(request)
        except InputError as error:
            raise InputError(f"Container {quoted(container.name)} {error}") from None
    if len(requests) > MAX_GPU_CONTAINERS:
        raise InputError(
            f"{len(requests)} containers ask for cards; the limit is {MAX_GPU_CONTAINERS} in a pod."
        )
    return tuple(requests)


def refined(requests: tuple[Request, ...], annotations: Mapping[str, str]) -> tuple[Request, ...]:
    """With those of the pod's exact shares that round to its resources, which quotas count.

    Any other was left in a copy that has been edited since, or is forged.
    """
    if not (shares := read_exact_shares(annotations)):
        return requests

    def refine(request: Request) -> Request:
        exact = shares.get(request.container, AS_WRITTEN)
        fits = not request.whole and exact.rounds_to(request.compute)
        return replace(request, exact=exact) if fits else request

    return tuple(map(refine, requests))


def _read_request(role: Role, container: Container) -> Request | None:
    asked = {k: v for k, v in container.resources.limits.items() if k.startswith(names.PREFIX)}
    if not asked:
        return None
    if unknown := sorted(asked.keys() - {names.GPU, names.MEMORY, names.COMPUTE}):
        raise InputError(
            f"asks for {unknown[0]}, which does not exist. "
            f"Use {names.GPU}, {names.MEMORY} or {names.COMPUTE}."
        )
    memory = _read_memory(asked[names.MEMORY]) if names.MEMORY in asked else 0
    compute = units(asked.get(names.COMPUTE, "0"))
    if names.COMPUTE in asked and not 1 <= compute <= 100:
        raise InputError(
            f"asks for {names.COMPUTE}: {compute}. Give a percentage of one card, from 1 to 100."
        )
    cards = units(asked.get(names.GPU, "0"))
    if not cards and (memory or compute):
        raise InputError(
            f"asks for a share but not for a number of cards. Add {names.GPU}: 1 to its limits."
        )
    if cards > MAX_CARDS:
        raise InputError(f"asks for {cards} cards; a node can have at most {MAX_CARDS}.")
    return Request(container.name, cards, memory, compute, role) if cards else None


def _read_memory(quantity: str) -> int:
    if (size := units(quantity)) < MIB:
        unit = "Gi" if size < 256 else "Mi"
        raise InputError(
            f"asks for {names.MEMORY}: {size} bytes, which is under 1Mi. "
            f"Is the unit missing? Write it like {size or 4}{unit}."
        )
    if (memory := mebibytes(quantity)) > MAX_CARD_MIB:
        raise InputError(f"asks for {quoted(quantity)} of memory, and no card can ever hold it.")
    return memory
