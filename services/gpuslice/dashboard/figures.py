"""The sums at the top of a view."""

from collections.abc import Collection, Iterable

from msgspec import Struct, field

from gpuslice.survey import totals
from gpuslice.survey.views import CardView, Holder, NodeView


class Stock(Struct):
    """The cards of one model, or all: the sums of a `Pool`, and what is left for new pods."""

    model: str
    cards: int
    closed: int  # Unhealthy or cordoned, or on a node that is.
    memory_mib: int = field(name="memoryMiB")
    booked_mib: int = field(name="bookedMiB")
    free_mib: int = field(name="freeMiB")  # Without what is stranded.
    stranded_mib: int = field(name="strandedMiB")
    largest_mib: int = field(name="largestMiB")


class Booked(Struct):
    """What some pods have booked, and use of it."""

    booked_mib: int = field(name="bookedMiB", default=0)
    measured_mib: int = field(name="measuredMiB", default=0)  # Booked by pods whose use is known.
    used_mib: int = field(name="usedMiB", default=0)


class Backlog(Struct):
    """Some pods that wait."""

    count: int
    since: int

    @classmethod
    def of(cls, created: Collection[int]) -> "Backlog":
        return cls(len(created), min(created, default=0))


def is_closed(node: NodeView, card: CardView) -> bool:
    return node.cordoned or card.cordoned or not (node.ready and card.healthy)


def usable_mib(card: CardView) -> int:
    return card.free_memory_mib - card.stranded_memory_mib


def stocks(nodes: Iterable[NodeView]) -> list[Stock]:
    """By model, the largest first."""
    found = (stock(model, places) for model, places in totals.by_model(nodes).items())
    return sorted(found, key=lambda each: -each.memory_mib)


def stock(model: str, places: Collection[totals.Place]) -> Stock:
    pool, usable = totals.pool(model, places), [usable_mib(card) for _, card in places]
    return Stock(
        model,
        pool.cards,
        closed=sum(is_closed(*place) for place in places),
        memory_mib=pool.memory_mib,
        booked_mib=pool.booked_memory_mib,
        free_mib=sum(usable),
        stranded_mib=pool.stranded_memory_mib,
        largest_mib=max(usable, default=0),
    )


def booked(holders: Iterable[Holder]) -> Booked:
    found = Booked()
    for holder in holders:
        found.booked_mib += holder.memory_mib
        if holder.use:
            found.measured_mib += holder.memory_mib
            found.used_mib += holder.use.memory_mib
    return found
