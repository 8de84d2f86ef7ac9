"""Which pods may be moved, and where the replacement of one would fit."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from gpuslice_core.model.booking import Booking, Placed, ranked
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.mobility import MOVE_PREFIX, Destination
from gpuslice_core.model.plan import Placement
from gpuslice_core.model.pod import Needs, Pod
from gpuslice_core.scheduling.filter.resources import roomy
from gpuslice_core.scheduling.preempt.draining import fitter_for
from gpuslice_core.scheduling.score.policies import Binpack
from gpuslice_core.scheduling.score.ranking import first_fit, place
from gpuslice_core.scheduling.state.draft import Draft
from gpuslice_core.scheduling.state.node_info import MOVABLE, leaving
from gpuslice_core.scheduling.state.pools import only_on
from gpuslice_core.scheduling.state.room import holding
from gpuslice_core.scheduling.state.snapshot import Snapshot


def may_move(snapshot: Snapshot, booking: Booking) -> bool:
    if not booking.mobility or booking.problem:
        return False
    return booking.mobility.consents or booking.namespace in snapshot.movable_namespaces


def movable_marks(snapshot: Snapshot) -> list[Hashable]:
    """Those that some pod has. There are none in a cluster that does not use moves."""
    marks = MOVABLE, *((MOVABLE, name) for name in snapshot.movable_namespaces)
    return [mark for mark in marks if snapshot.holders(mark)]


def movable_pods(snapshot: Snapshot, only_near: Hashable = None) -> Iterator[Placed]:
    """Those that are not yet on their way: on all nodes, or on those with this mark."""
    marks = [only_near] if only_near else movable_marks(snapshot)
    for at in sorted({at for mark in marks for at in snapshot.holders(mark)}):
        going = leaving(info := snapshot.by_position[at])
        for uid, booking in info.bookings.items():
            is_going = uid in going or MOVE_PREFIX + uid in snapshot.moves
            if may_move(snapshot, booking) and not is_going:
                yield Placed(uid, info.name, booking)


def with_room_elsewhere(snapshot: Snapshot, pods: Iterable[Placed]) -> Iterator[Placed]:
    """A first look, at amounts alone, and at each pod as if it were the only one to move."""
    nodes: dict[Hashable, list[int]] = {}  # Up to two positions with room for each shape.
    for pod in pods:
        booking, info = pod.booking, snapshot.nodes[pod.node]
        if (shape := (booking.requests, booking.allowed, *booking.resources.items())) not in nodes:
            nodes[shape] = np.flatnonzero(roomy(snapshot.free, needs_of(booking)))[:2].tolist()
        beside = (space for uuid, space in info.free.cards.items() if uuid not in booking.cards)
        if any(at != info.at for at in nodes[shape]) or holding(beside, booking.requests[0]):
            yield pod


def needs_of(booking: Booking) -> Needs:
    assert booking.mobility
    rules = booking.mobility.rules, booking.mobility.pod_rules
    own = booking.resources, booking.requests, booking.allowed, booking.ports
    return Needs(booking.namespace, *own, *rules)


def size(pod: Placed) -> int:
    return sum(charge.memory_mib for charge in pod.booking.cards.values())


def take_out(draft: Draft, pod: Placed) -> None:
    draft.put(pod.node, draft.nodes[pod.node].entry(without=[pod.uid]))


def relocate(
    draft: Draft, pod: Placed, now: float, same_models: bool, to: Destination | None = None
) -> Placement | None:
    """Books a place for the replacement of a pod that has been taken out, under its move's key."""
    booking = ranked(pod.booking, is_idle=False)
    needs = needs_of(booking)
    if to and not (to.node in draft.nodes and set(needs.allowed.uuids or to.cards) >= {*to.cards}):
        return None
    needs = replace(needs, allowed=replace(needs.allowed, uuids=to.cards)) if to else needs
    # Without its owner, it is not let into the room that is kept for a sibling.
    ref = replace(pod.ref, uid=MOVE_PREFIX + pod.uid)
    waiting = Waiting(Pod(ref, int(now), needs, booking.priority, booking.labels, booking.claims))
    if held := draft.teams.holding(pod.node, pod.uid):
        waiting = only_on(waiting, held.charges) if same_models else waiting
        waiting.beside = [(kind, -mib) for kind, mib in held.charges.items()]
    fitter, policy = fitter_for(draft, waiting), Binpack(draft)
    if to:
        found = first_fit(draft, fitter, policy, [draft.nodes[to.node].at], now)
    else:
        found = place(draft, fitter, policy, now)
    if not found:
        return None
    found = found._replace(booking=replace(found.booking, owner=booking.owner))
    draft.book(found.node, found.uid, found.booking)
    return found
