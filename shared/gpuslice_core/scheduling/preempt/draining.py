"""Choosing the place that a pod waits for, among those that would fit it once drained."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuslice_core.model.assignment import Assignment
from gpuslice_core.model.booking import Placed, booking_for
from gpuslice_core.model.entries import NodeEntry, Waiting
from gpuslice_core.model.request import Request
from gpuslice_core.scheduling.filter.card_search import CardSearch
from gpuslice_core.scheduling.filter.fit import Fitter, might_fit
from gpuslice_core.scheduling.filter.pod_affinity import selects_all
from gpuslice_core.scheduling.filter.resources import roomy
from gpuslice_core.scheduling.state.node_info import NodeInfo
from gpuslice_core.scheduling.state.pools import Kind, kinds_on
from gpuslice_core.scheduling.state.room import Space
from gpuslice_core.scheduling.state.snapshot import Snapshot
from gpuslice_core.scheduling.state.table import Mask

_NODES_LOOKED_AT = 64
_NODES_TRIED = 4
_TRIES = 300


class Prospects(NamedTuple):
    """A unit waits only for the pods that it may not evict. Once those are gone, it preempts."""

    free: NDArray[np.int64]  # MiB of cards at each position, with all others gone.
    evictable: Callable[[str], bool] | None = None  # By UID. None if it may evict nobody.


def fitter_for(snapshot: Snapshot, waiting: Waiting) -> Fitter:
    """A pod whose cards take a long search to find goes without a nomination."""
    return Fitter(snapshot, waiting, CardSearch(_TRIES))


def large_enough(snapshot: Snapshot, fitter: Fitter) -> Mask:
    """The nodes that might take the pod once their pods have left."""
    allowed = fitter.passing([*fitter.by_node, *fitter.by_team])
    return allowed & roomy(snapshot.capacity, fitter.waiting.pod.needs)


def emptiest(snapshot: Snapshot, waiting: Waiting, prospects: Prospects) -> list[str]:
    """Some nodes that are large enough for the pod, by their free card memory."""
    large = large_enough(snapshot, fitter_for(snapshot, waiting))
    if owed := [snapshot.capacity.cards_like(Kind(*kind)) for kind in waiting.headroom]:
        large &= np.any(owed, axis=(0, 1))
    positions = np.flatnonzero(large)
    order = np.argsort(-prospects.free[positions], kind="stable")
    return [snapshot.by_position[at].name for at in positions[order[:_NODES_LOOKED_AT]].tolist()]


def soonest(
    snapshot: Snapshot, waiting: Waiting, nodes: Iterable[str], prospects: Prospects
) -> list[Placed]:
    """The place likely to drain first, if any. A pod that has run for long tends to run on."""
    if not (few := list(islice(_once_drained(snapshot, waiting, nodes), _NODES_TRIED))):
        return []
    fitter = fitter_for(snapshot, waiting)
    options = [option for info, entry in few if (option := _drain(fitter, info, entry, prospects))]
    return [min(options, key=lambda option: option[0])[1]] if options else []


def may_wait_on(waiting: Waiting, info: NodeInfo) -> bool:
    """A pod that ranks as guaranteed keeps room only among the cards of that guarantee."""
    return waiting.rank.borrowed or not waiting.headroom.keys().isdisjoint(
        kinds_on(info.node).values()
    )


def drained(snapshot: Snapshot, waiting: Waiting, info: NodeInfo) -> NodeEntry:
    """The node with only its residents, pods that this one must be near, and nominees ahead."""
    near = waiting.pod.needs.pod_rules.affinity
    staying = {
        uid: booking
        for uid, booking in info.bookings.items()
        if booking.resident or (near and selects_all(near, snapshot.catalog, booking))
    }
    ahead = {
        uid: nomination.booking
        for uid, nomination in info.nominations.items()
        if nomination.is_queued and nomination.rank < waiting.rank
    }
    return NodeEntry(info.node, staying | ahead)


def after_preemption(
    snapshot: Snapshot, waiting: Waiting, node: str, victims: Iterable[str]
) -> Assignment | None:
    """The pod's cards on the node once these pods have left it, if it gets any."""
    if not (info := snapshot.nodes.get(node)):
        return None
    cards = fitter_for(snapshot, waiting).supposing(node, info.entry(without=set(victims)))
    return None if isinstance(cards, str) else cards


def _once_drained(
    snapshot: Snapshot, waiting: Waiting, nodes: Iterable[str]
) -> Iterator[tuple[NodeInfo, NodeEntry]]:
    for name in nodes:
        info = snapshot.nodes.get(name)
        if info and may_wait_on(waiting, info) and might_fit(waiting, info, info.capacity):
            entry = drained(snapshot, waiting, info)
            if might_fit(waiting, info, NodeInfo.of(name, info.at, entry, info).free):
                yield info, entry


def _drain(
    fitter: Fitter, info: NodeInfo, entry: NodeEntry, prospects: Prospects
) -> tuple[tuple[float, ...], Placed] | None:
    outlook, pod = Outlook(info, entry, fitter.waiting, prospects), fitter.waiting.pod
    if isinstance(cards := fitter.supposing(info.name, entry, outlook.card_cost), str):
        return None
    booking = booking_for(pod, cards)
    on_cards = max((outlook.of_card[uuid] for uuid in booking.cards), default=0)
    return (outlook.rivals, on_cards, outlook.of_node), Placed(pod.ref.uid, info.name, booking)


class Outlook:
    """How soon a node and its cards may drain: the start of their oldest pod, negated."""

    def __init__(
        self, info: NodeInfo, drained: NodeEntry, waiting: Waiting, prospects: Prospects
    ) -> None:
        self.of_node = -math.inf
        self.of_card = {card.uuid: -math.inf for card in info.node.cards}
        for uid, booking in info.bookings.items():
            can_go = booking.terminating or (prospects.evictable and prospects.evictable(uid))
            if not (uid in drained.bookings or can_go):
                self.of_node = max(self.of_node, -booking.started)
                for uuid in booking.cards.keys() & self.of_card.keys():
                    self.of_card[uuid] = max(self.of_card[uuid], -booking.started)
        queued = (uid for uid, each in info.nominations.items() if each.is_queued)
        self.rivals = sum(uid != waiting.uid and uid not in waiting.fellows for uid in queued)

    def card_cost(self, uuid: str, space: Space, request: Request) -> tuple[float, ...]:
        return (self.of_card[uuid],)
