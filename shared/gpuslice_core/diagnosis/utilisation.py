"""How much of each card is booked, free, and stranded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuslice_core.model.booking import Booking
from gpuslice_core.model.card_filter import CardFilter
from gpuslice_core.model.inventory import Card
from gpuslice_core.model.node import CORDON
from gpuslice_core.model.pod import Needs
from gpuslice_core.model.quantity import MIB
from gpuslice_core.model.request import Request
from gpuslice_core.scheduling.filter import closed_nodes
from gpuslice_core.scheduling.state.node_info import NodeInfo
from gpuslice_core.scheduling.state.snapshot import Snapshot
from gpuslice_core.scheduling.state.table import Mask, Table, memory_on

_COMMONEST = 100


class Use(NamedTuple):
    node: str
    card: Card
    booked_mib: int
    booked_compute: int
    free_mib: int  # 0 unless the card and its node take new pods.
    stranded_mib: int  # All that is free, or none of it.


class _Shape(NamedTuple):
    request: Request
    allowed: CardFilter
    resources: tuple[tuple[str, int], ...]


def utilisation(snapshot: Snapshot, waiting: Iterable[Needs]) -> Iterator[Use]:
    """Free memory is stranded if the cluster's pods could use the card, but not what is left.

    The leftover may be too small for any of them, or the node may have run out of something else.
    """
    wanted, usable = np.zeros((2, *snapshot.free.size.shape), np.bool_)
    booked = (booking for info in snapshot.nodes.values() for booking in info.bookings.values())
    shared = snapshot.column(_shared_size, None).values.astype(np.int64)
    for shape in _commonest(chain(booked, waiting)):
        wanted |= _holding(snapshot.capacity, shape, shared)
        usable |= _holding(snapshot.free, shape, shared)
    stranded = (wanted & ~usable).T.tolist()

    for info in snapshot.nodes.values():
        memory, compute = defaultdict[str, int](int), defaultdict[str, int](int)
        for booking in info.bookings.values():
            for uuid, charge in booking.cards.items():
                memory[uuid] += charge.memory_mib
                compute[uuid] += charge.compute
        spaces = {} if closed_nodes.reason(info) or CORDON in info.node.taints else info.free.cards
        lost = dict(zip(spaces, stranded[info.at], strict=False))
        for card in info.node.cards:
            uuid = card.uuid
            free = max(spaces[uuid].memory, 0) if uuid in spaces else 0
            yield Use(info.name, card, memory[uuid], compute[uuid], free, free * lost.get(uuid, 0))


def _commonest(pods: Iterable[Booking | Needs]) -> list[_Shape]:
    counts = Counter(
        (request, pod.allowed, tuple(pod.resources.items()))
        for pod in pods
        for request in pod.requests
    )
    ordered = sorted(counts, key=lambda shape: (-counts[shape], shape[0].memory_mib))
    return [_Shape(*shape) for shape in ordered[:_COMMONEST]]


def _shared_size(_: None, info: NodeInfo) -> int:
    """The size of the node's cards, if their memory is its RAM."""
    return max(info.free.shared.values(), default=0)


def _holding(table: Table, shape: _Shape, shared: NDArray[np.int64]) -> Mask:
    request, cards = shape.request, table.holding(shape.request, shape.allowed)
    cards &= cards.sum(axis=0) >= request.cards
    for name, amount in shape.resources:
        cards &= ~table.lacks(name, amount)
    if shared.any():
        on_cards = request.cards * memory_on(shared, request.least_mib, request.memory_ppb) * MIB
        ram = dict(shape.resources).get("memory", 0) + on_cards
        cards &= (shared == 0) | (table.resources.get("memory", 0) >= ram)
    return cards
