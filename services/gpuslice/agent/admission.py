"""Which container the kubelet is admitting, and whether it may have the cards that it names.

The kubelet's call names no pod. But it admits one pod at a time, and lists that pod before it
calls, so the pod is the one that it lists, that still lacks cards, and that has never started.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuslice.agent.kubelet import Listed
from gpuslice_core.errors import InputError
from gpuslice_core.model import mig, names
from gpuslice_core.model.assignment import Assignment
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.inventory import Card
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.quantity import format_mib, units
from gpuslice_core.model.request import read_requests
from gpuslice_core.model.resources import containers
from gpuslice_core.model.text import quoted

Served = Collection[tuple[str, str]]


class Candidate(NamedTuple):
    pod: PodObject
    container: str


def unserved(pod: PodObject, served: Served) -> dict[str, int]:
    """The containers of a pod that awaits admission, in the kubelet's order, with their slots."""
    if pod.status.phase != "Pending" or pod.status.container_statuses:
        return {}
    return {
        container.name: slots
        for _, container in containers(pod.spec)
        if (slots := units(container.resources.limits.get(names.GPU, "0")))
        and (pod.metadata.uid, container.name) not in served
    }


def candidates(
    pods: Iterable[PodObject], listed: Sequence[Listed], served: Served, slots: int
) -> Iterator[Candidate]:
    """The containers that the call may be for.

    There are several only while the API server has yet to hear of a pod that was just refused.
    """
    for pod in pods:
        lacking, name = unserved(pod, served), (pod.metadata.namespace, pod.metadata.name)
        # The list has no UIDs. An entry that has cards where this pod lacks them is a namesake.
        if lacking and any(k[:2] == name and k.served.isdisjoint(lacking) for k in listed):
            container, wanted = next(iter(lacking.items()))
            if wanted == slots:
                yield Candidate(pod, container)


def vouch(
    pod: PodObject, neighbours: Iterable[PodObject], served: Served, cards: Sequence[Card]
) -> Assignment:
    """The pod's assignment, if it is the one that its requests call for and the cards hold it."""
    requests = read_requests(pod.spec)
    if names.ASSIGNMENT not in pod.metadata.annotations:
        raise InputError(
            f"It has no {names.ASSIGNMENT}, so gpuslice did not place it. Remove nodeName, and set "
            f"schedulerName: {names.STREAM_LANE}; a nodeSelector can pin it to this node."
        )
    booking, by_uuid = read_booking(pod), {card.uuid: card for card in cards}
    if booking.problem:
        raise InputError(f"{booking.problem}.")
    for request in requests:
        uuids = [share.uuid for share in booking.assignment.get(request.container, ())]
        if not len(uuids) == len(set(uuids)) == request.cards:
            raise InputError(f"Its assignment does not give {request.container} {request}.")
        if len(uuids) > 1 and any(uuid.startswith(mig.UUID_PREFIX) for uuid in uuids):
            raise InputError(
                f"Its assignment gives {request.container} a MIG instance among several cards. "
                "CUDA would use only that one."
            )

    holding = {uid for uid, _ in served}
    others = [
        read_booking(other)
        for other in neighbours
        if other.metadata.uid != pod.metadata.uid
        and not other.finished
        and (other.metadata.uid in holding or other.status.phase == "Running")
    ]
    for uuid, own in booking.cards.items():
        if not (card := by_uuid.get(uuid)):
            raise InputError(f"Its card {quoted(uuid)} is not one of this node's.")
        if not card.healthy:
            raise InputError(f"Its card {uuid} is closed: {card.problem}.")
        charges = [own, *(other.cards[uuid] for other in others if uuid in other.cards)]
        memory = sum(charge.memory_mib for charge in charges)
        if (
            memory > card.memory_mib
            or sum(charge.compute for charge in charges) > 100
            or (len(charges) > 1 and any(charge.whole for charge in charges))
        ):
            raise InputError(
                f"It would overbook {uuid}, of whose {format_mib(card.memory_mib)} other pods "
                f"hold {format_mib(memory - own.memory_mib)}."
            )
    return booking.assignment
