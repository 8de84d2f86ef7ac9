"""Who holds which card and who waits, from the API server alone.

These structures are what `gpuslice status --output json` prints.
"""

from msgspec import Struct, field

from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.node import read_node
from gpuslice_core.model.objects import NodeObject, PodObject
from gpuslice_core.model.pod import is_ours, read_pod


class Holder(Struct, rename="camel"):
    namespace: str
    name: str
    memory_mib: int = field(name="memoryMiB")
    compute: int
    terminating: bool


class CardView(Struct, rename="camel"):
    uuid: str
    index: int
    model: str
    healthy: bool
    cordoned: bool
    memory_mib: int = field(name="memoryMiB")
    booked_memory_mib: int = field(name="bookedMemoryMiB", default=0)
    booked_compute: int = 0
    pods: list[Holder] = []


class NodeView(Struct):
    name: str
    ready: bool
    cordoned: bool
    cards: list[CardView]
    problems: list[str]


class WaitingView(Struct):
    namespace: str
    name: str
    priority: int
    requests: list[str]
    reason: str


class Stranded(Struct):
    """A pod on a node that no longer exists."""

    namespace: str
    name: str
    node: str


class Survey(Struct):
    nodes: list[NodeView]
    waiting: list[WaitingView]
    stranded: list[Stranded]


async def survey(api: Api) -> Survey:
    nodes = {n.metadata.name: _node(n) async for n in listing.each(api, listing.NODES)}
    waiting, stranded = [], []
    async for pod in listing.each(api, listing.PODS):
        meta, node = pod.metadata, pod.spec.node_name
        if node and node not in nodes:
            stranded.append(Stranded(meta.namespace, meta.name, node))
        elif node and not pod.finished:
            _add_holder(nodes[node], pod)
        elif not node and is_ours(pod) and not pod.finished and not pod.terminating:
            record = read_pod(pod)
            requests = [str(request) for request in record.needs.requests]
            reason = pod.unschedulable.message if pod.unschedulable else "Not judged yet."
            view = WaitingView(meta.namespace, meta.name, record.priority, requests, reason)
            waiting.append(((-record.priority, record.created), view))
    waiting.sort(key=lambda item: item[0])
    return Survey(list(nodes.values()), [view for _, view in waiting], stranded)


def _node(found: NodeObject) -> NodeView:
    node = read_node(found)
    cards = [
        CardView(c.uuid, c.index, c.model, c.healthy, c.uuid in node.cordoned, c.memory_mib)
        for c in node.cards
    ]
    problems = [node.problem] if node.problem else []
    problems += [f"Card {c.index} is closed: {c.problem}." for c in node.cards if c.problem]
    return NodeView(found.metadata.name, node.ready, found.spec.unschedulable, cards, problems)


def _add_holder(node: NodeView, pod: PodObject) -> None:
    booking = read_booking(pod)
    if booking.problem:
        node.problems.append(f"{pod.ref}: {booking.problem}")
    cards = {card.uuid: card for card in node.cards}
    for uuid, charge in booking.cards.items():
        if not (card := cards.get(uuid)):
            node.problems.append(f"{pod.ref} holds {uuid}, which is not in the inventory")
            continue
        card.booked_memory_mib += charge.memory_mib
        card.booked_compute += charge.compute
        ref = pod.ref
        card.pods.append(
            Holder(ref.namespace, ref.name, charge.memory_mib, charge.compute, pod.terminating)
        )
