"""The running pods of a dump, and what they hold of their nodes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.assignment import Assignment, read_assignment
from gpuslice_core.model.booking import booking_for
from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.pod import Pod
from gpuslice_core.scheduling.filter.card_search import CardSearch, best_fit
from gpuslice_core.scheduling.state.room import Room


class Running(NamedTuple):
    saved: PodObject
    pod: Pod  # With its dialect translated.


def forget_outside_use(nodes: Mapping[str, NodeEntry], with_cards: Iterable[PodObject]) -> None:
    """The agent reports another tool's pods as use outside gpuslice. They must not count twice."""
    foreign = (pod for pod in with_cards if names.ASSIGNMENT not in pod.metadata.annotations)
    for name in {pod.spec.node_name for pod in foreign}:
        if (entry := nodes.get(name)) and entry.node:
            cards = tuple(replace(card, outside_mib=0) for card in entry.node.cards)
            entry.node = replace(entry.node, cards=cards)


def keep(nodes: Mapping[str, NodeEntry], running: Sequence[Running]) -> set[int]:
    """Book each pod on its node. Returns the positions of those whose node is missing or full.

    No filter is asked: a cordon or a taint that came after the pod does not move it.
    """
    guessed, homeless = [], set()
    for at, (saved, pod) in enumerate(running):
        if not (entry := nodes.get(saved.spec.node_name)):
            homeless.add(at)
        elif assignment := _assigned(saved, entry):
            entry.bookings[f"kept {at}"] = booking_for(pod, assignment)
        else:
            guessed.append(at)
    # Another tool's pods do not name their cards. Taking the largest first finds room most often.
    for at in sorted(guessed, key=lambda at: _size(running[at].pod), reverse=True):
        saved, pod = running[at]
        entry = nodes[saved.spec.node_name]
        if assignment := _any_cards(pod, entry):
            entry.bookings[f"kept {at}"] = booking_for(pod, assignment)
        else:
            homeless.add(at)
    return homeless


def _assigned(saved: PodObject, entry: NodeEntry) -> Assignment | None:
    """None unless the pod names cards that its node has."""
    assert entry.node
    with suppress(InputError):
        assignment = read_assignment(saved.metadata.annotations.get(names.ASSIGNMENT, ""))
        named = {share.uuid for shares in assignment.values() for share in shares}
        if named <= {card.uuid for card in entry.node.cards}:
            return assignment
    return None


def _any_cards(pod: Pod, entry: NodeEntry) -> Assignment | None:
    assert entry.node
    room = Room.of(replace(entry.node, cordoned=()), entry.bookings.values())
    return CardSearch().assign(pod.needs.requests, room.cards, best_fit)


def _size(pod: Pod) -> tuple[int, int]:
    return max((request.percent, request.memory_mib) for request in pod.needs.requests)
