"""The moves that would free cards. `gpuslice defrag --output json` prints a `Defrag`."""

import asyncio
import time
from contextlib import suppress

from msgspec import Struct, field

from gpuslice.survey import tables
from gpuslice.survey.cache import Cache
from gpuslice_core import preemption
from gpuslice_core.diagnosis.defrag import defragment
from gpuslice_core.errors import Outage
from gpuslice_core.kube import pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Conflict, NotFound, Refused
from gpuslice_core.model import names
from gpuslice_core.model.eviction import Victim, preempted_for
from gpuslice_core.model.mobility import Destination, write_destination
from gpuslice_core.model.objects import PodRef
from gpuslice_core.scheduling.preempt import relocation


class Move(Struct, rename="camel"):
    namespace: str
    name: str
    uid: str
    memory_mib: int = field(name="memoryMiB")
    to_node: str
    to_cards: list[str]
    moved: bool = False
    refusal: str = ""  # By a disruption budget, when the plan was made.

    @property
    def ref(self) -> PodRef:
        return PodRef(self.namespace, self.name, self.uid)


class FreedCard(Struct, rename="camel"):
    node: str
    uuid: str
    index: int
    model: str
    memory_mib: int = field(name="memoryMiB")
    moves: list[Move]

    @property
    def is_protected(self) -> bool:
        return any(move.refusal for move in self.moves)


class Defrag(Struct, rename="camel"):
    movable_pods: int
    cards: list[FreedCard]
    applied: bool = False

    @property
    def moves(self) -> list[Move]:
        return [move for card in self.cards for move in card.moves]


async def plan(api: Api, most_moves: int) -> Defrag:
    snapshot = (await Cache.taken(api)).snapshot()
    await tables.fill_namespaces(api, snapshot)
    movable = list(relocation.movable_pods(snapshot))
    if any(pod.booking.claims for pod in movable):
        await tables.fill_volumes(api, snapshot)
    cards = []
    for node, card, moves in defragment(snapshot, most_moves, time.time()):
        views = []
        for pod, to in moves:
            namespace, _, name = pod.booking.pod.partition("/")
            size = relocation.size(pod)
            views.append(Move(namespace, name, pod.uid, size, to.node, list(to.booking.cards)))
            views[-1].refusal = await _refusal(api, views[-1].ref)
        cards.append(FreedCard(node, card.uuid, card.index, card.model, card.memory_mib, views))
    return Defrag(len(movable), cards)


async def _refusal(api: Api, pod: PodRef) -> str:
    """What a disruption budget says against its eviction. Only one who may evict it is told."""
    with suppress(Conflict):  # It has a successor of its name.
        refusal = await preemption.evict(api, Victim(pod, "", "", ""), dry_run=True)
        if refusal and refusal.by_budget:
            return refusal.reason
    return ""


async def apply(api: Api, defrag: Defrag, timeout: float) -> None:
    """Asks the allocator for each move, which keeps the room and has a binder evict the pod."""
    until, defrag.applied = time.time() + timeout, True
    moves = [move for card in defrag.cards if not card.is_protected for move in card.moves]
    try:
        for move in moves:
            destination = Destination(move.uid, move.to_node, tuple(move.to_cards), int(until) + 1)
            await _ask(api, move.ref, write_destination(destination))
        while (left := [m for m in moves if not m.moved]) and time.time() < until:
            await asyncio.sleep(0.2 + len(left) / 50)
            for move in left:
                live = await pods.read(api, move.ref)  # One that has gone frees its card as well.
                move.moved = not live or (live.terminating and bool(preempted_for(live)))
    finally:
        for move in (move for move in moves if not move.moved):
            with suppress(Outage):  # The request lapses by itself.
                await _ask(api, move.ref, None)


async def _ask(api: Api, pod: PodRef, destination: str | None) -> None:
    metadata = {"uid": pod.uid, "annotations": {names.MOVE_TO: destination}}
    try:
        with suppress(NotFound, Conflict, Refused):  # It has gone, or has a successor of its name.
            await api.send("PATCH", pods.path(pod), {"metadata": metadata})
    except ApiError as error:
        raise Outage(f"Cannot annotate {pod}: {error}") from None
