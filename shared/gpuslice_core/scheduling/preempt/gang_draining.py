"""Choosing the places that a gang waits for: on the nodes that are likely to drain first."""

from collections.abc import Collection
from functools import partial

import numpy as np

from gpuslice_core.model.booking import Placed, booking_for
from gpuslice_core.model.plan import Placement
from gpuslice_core.scheduling.filter.fit import Fitter
from gpuslice_core.scheduling.gang.assembly import Assembly
from gpuslice_core.scheduling.preempt.draining import Outlook, Prospects, drained
from gpuslice_core.scheduling.queue.gang_room import GangRoom, past_limit
from gpuslice_core.scheduling.queue.muster import Muster
from gpuslice_core.scheduling.state.snapshot import Snapshot
from gpuslice_core.scheduling.state.table import Mask

_DOMAINS_TRIED = 4
_SPARE_NODES = 16  # So many more are looked at than twice the members.


def soonest_for_gang(
    snapshot: Snapshot, gang: Muster, prospects: Prospects, shown: Collection[str] = ()
) -> list[Placed]:
    """`shown` are the nodes that it waited for before. Empty if no draining would do."""
    if gang.problem or past_limit(snapshot, gang):
        return []
    gang = gang if gang.lead.rank.borrowed else gang.as_guaranteed()
    room = GangRoom(snapshot, gang, empty=True)
    free = prospects.free.astype(np.float64)
    free[[snapshot.nodes[name].at for name in shown if name in snapshot.nodes]] = np.inf
    size = len(gang.uids)

    def emptiest(nodes: Mask, most: int) -> list[int]:
        positions = np.flatnonzero(nodes)
        return list(positions[np.argsort(-free[positions], kind="stable")[:most]].tolist())

    by_free = sorted(room.domains(), key=lambda nodes: -free[emptiest(nodes, size)].sum())
    for nodes in by_free[:_DOMAINS_TRIED]:
        usable = nodes & (room.counts > 0)
        few = {at for each in usable for at in emptiest(each, 2 * size + _SPARE_NODES)}
        names = [snapshot.by_position[at].name for at in few]
        if places := _drain(snapshot, gang, names, prospects, shown):
            return places
    return []


def _drain(
    snapshot: Snapshot, gang: Muster, nodes: list[str], prospects: Prospects, shown: Collection[str]
) -> list[Placed]:
    assembly, lead = Assembly(snapshot, gang), gang.guise(gang.lead)
    entries = {name: drained(snapshot, lead, snapshot.nodes[name]) for name in nodes}
    outlooks = {
        name: Outlook(snapshot.nodes[name], entries[name], lead, prospects) for name in nodes
    }

    def on(name: str, fitter: Fitter) -> Placement | None:
        cards = fitter.fit(assembly.draft.nodes[name], outlooks[name].card_cost)
        if isinstance(cards, str):
            return None
        return Placement(fitter.waiting, name, booking_for(fitter.waiting.pod, cards))

    def order(name: str) -> tuple[bool, int, float, str]:
        return name not in shown, outlooks[name].rivals, outlooks[name].of_node, name

    for name in sorted(nodes, key=order):
        assembly.draft.put(name, entries[name])
        if assembly.fill(partial(on, name)):
            return [Placed(each.uid, each.node, each.booking) for each in assembly.placements]
    return []
