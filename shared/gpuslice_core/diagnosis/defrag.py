"""The moves that would leave whole cards free, with no pod waiting for them yet."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuslice_core.model.assignment import Charge
from gpuslice_core.model.booking import Booking, Placed
from gpuslice_core.model.inventory import Card
from gpuslice_core.model.plan import Placement
from gpuslice_core.scheduling.filter import closed_nodes
from gpuslice_core.scheduling.preempt import relocation
from gpuslice_core.scheduling.state.draft import Draft
from gpuslice_core.scheduling.state.node_info import NodeInfo
from gpuslice_core.scheduling.state.snapshot import Snapshot


class Freed(NamedTuple):
    node: str
    card: Card
    moves: list[tuple[Placed, Placement]]


def defragment(snapshot: Snapshot, most_moves: int, now: float) -> Iterator[Freed]:
    """The cards that take the fewest moves come first.

    Pods go only to cards that are in use. They keep their model, since a move that nobody waits
    for must not slow a pod down.
    """
    draft = Draft(snapshot)
    for info in snapshot.nodes.values():
        for uuid in info.free.cards.keys() - _tenants(info).keys():
            _close(draft, info.name, uuid)
    for node, card, pods in sorted(_clearable(snapshot), key=lambda each: _effort(each[2])):
        # It may have taken in a pod, or have lost one that was on several cards.
        is_as_it_was = _tenants(draft.nodes[node]).get(card.uuid) == {pod.uid for pod in pods}
        if is_as_it_was and len(pods) <= most_moves and (moves := _clear(draft, card, pods, now)):
            most_moves -= len(moves)
            yield Freed(node, card, moves)


def _clearable(snapshot: Snapshot) -> Iterator[tuple[str, Card, list[Placed]]]:
    """The open cards that hold only movable pods."""
    movable = {pod.uid: pod for pod in relocation.movable_pods(snapshot)}
    for info in snapshot.nodes.values():
        tenants = {} if closed_nodes.reason(info) else _tenants(info)
        for card in info.node.cards:
            uids = tenants.get(card.uuid, set())
            is_open = card.uuid in info.free.cards and not card.outside_mib
            if is_open and uids and uids <= movable.keys():
                yield info.name, card, sorted((movable[uid] for uid in uids), key=_largest_first)


def _clear(
    draft: Draft, card: Card, pods: list[Placed], now: float
) -> list[tuple[Placed, Placement]]:
    """Leaves the draft as it was if one of the pods finds no place."""
    node, moves = pods[0].node, []
    before = draft.nodes[node].entry()
    _close(draft, node, card.uuid)
    for pod in pods:
        relocation.take_out(draft, pod)
        if not (found := relocation.relocate(draft, pod, now, same_models=True)):
            break
        moves.append((pod, found))
    else:
        return moves
    for _, found in moves:
        relocation.take_out(draft, Placed(found.uid, found.node, found.booking))
    draft.put(node, before)
    return []


def _close(draft: Draft, node: str, uuid: str) -> None:
    """Books the whole card for nobody, so that no pod is moved to it."""
    draft.book(node, uuid, Booking("/", 0, {}, cards={uuid: Charge(0, 100, whole=True)}))


def _tenants(info: NodeInfo) -> dict[str, set[str]]:
    """UIDs, by card."""
    tenants = defaultdict[str, set[str]](set)
    for uid, booking in info.bookings.items():
        for uuid in booking.cards:
            tenants[uuid].add(uid)
    return tenants


def _largest_first(pod: Placed) -> tuple[int, str]:
    return -relocation.size(pod), pod.booking.pod


def _effort(pods: list[Placed]) -> tuple[int, int]:
    return len(pods), sum(map(relocation.size, pods))
