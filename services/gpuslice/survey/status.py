"""What a cache adds up to: the survey of cards, their pods and the pods that wait."""

import time
from collections import defaultdict
from collections.abc import Mapping

from gpuslice.survey import tables, totals
from gpuslice.survey.cache import Bound, Cache, Machine, Unbound
from gpuslice.survey.views import (
    CardView,
    Ghost,
    Held,
    Holder,
    NodeView,
    Survey,
    UseView,
    WaitingView,
)
from gpuslice_core.diagnosis.findings import GangState, GangView
from gpuslice_core.diagnosis.gangs import gang_views
from gpuslice_core.diagnosis.utilisation import Use, utilisation
from gpuslice_core.kube.api import Api
from gpuslice_core.model.booking import Booking
from gpuslice_core.model.node import CORDON, Node
from gpuslice_core.model.report import Report


async def surveyed(api: Api, cache: Cache) -> Survey:
    """`survey`, after reading the sizes that other tools' gangs keep in objects of their own."""
    if not cache.namespace and (members := [each for each in cache.memberships() if each.lookups]):
        await tables.fill_gangs(api, cache.snapshot(), members)
    return survey(cache)


def survey(cache: Cache) -> Survey:
    bound = sorted(cache.bound(), key=lambda each: (each.ref.namespace, each.ref.name))
    unbound = sorted(
        cache.unbound(), key=lambda u: (-u.pod.priority, u.pod.created, str(u.pod.ref))
    )
    if cache.namespace:
        return _without_nodes(bound, unbound)
    snapshot, machines = cache.snapshot(), cache.nodes.items
    nodes = {name: _node_view(name, each) for name, each in sorted(machines.items())}
    for use in utilisation(snapshot, (each.pod.needs for each in unbound)):
        nodes[use.node].cards.append(_card_view(use, machines[use.node].node))
    on_node = defaultdict[str, list[Bound]](list)
    for each in bound:
        on_node[each.node].append(each)
    for name, node in nodes.items():
        _add_holders(node, on_node[name], machines[name].report)
    ghosts = [Ghost(b.ref.namespace, b.ref.name, b.node) for b in bound if b.node not in nodes]
    gangs = gang_views(snapshot, (each.pod for each in unbound))
    views, waiting = list(nodes.values()), [_waiting_view(each, gangs) for each in unbound]
    return Survey(
        views,
        waiting,
        ghosts,
        namespaces=totals.by_namespace(views, waiting),
        gangs=sorted(gangs.values(), key=lambda gang: (gang.namespace, gang.name)),
        models=totals.pools(views),
    )


def node_view(cache: Cache, name: str) -> NodeView | None:
    """As in a survey, but with no memory stranded: only all pods together could tell that."""
    if name not in cache.nodes.items:
        return None
    (view,) = survey(cache.narrowed_to(name)).nodes
    for card in view.cards:
        card.stranded_memory_mib = 0
    return view


def _without_nodes(bound: list[Bound], unbound: list[Unbound]) -> Survey:
    held = [
        Held(each.node, uuid, _holder(each, each.booking, uuid))
        for each in bound
        if each.booking
        for uuid in each.booking.cards
    ]
    waiting = [_waiting_view(each, {}) for each in unbound]
    return Survey([], waiting, [], totals.by_namespace([], waiting, held), held=held)


def _node_view(name: str, machine: Machine) -> NodeView:
    node = machine.node
    problems = [node.problem] if node.problem else []
    problems += [f"Card {c.index} is closed: {c.problem}." for c in node.cards if c.problem]
    taints = [
        f"{t.key}{'=' * bool(t.value)}{t.value}:{t.effect}" for t in node.taints if t != CORDON
    ]
    view = NodeView(name, node.ready, machine.cordoned, [], problems, machine.address, taints)
    view.limits, view.layer = machine.report.limits, machine.report.layer
    return view


def _card_view(use: Use, node: Node) -> CardView:
    card = use.card
    return CardView(
        card.uuid,
        card.index,
        card.model,
        card.healthy,
        card.uuid in node.cordoned,
        card.memory_mib,
        use.booked_mib,
        use.booked_compute,
        free_memory_mib=use.free_mib,
        stranded_memory_mib=use.stranded_mib,
        outside_memory_mib=card.outside_mib,
        exclusive=card.exclusive,
    )


def _waiting_view(unbound: Unbound, gangs: Mapping[str, GangView]) -> WaitingView:
    pod, requests = unbound.pod, [str(request) for request in unbound.pod.needs.requests]
    ref, gang = pod.ref, gangs.get(pod.gang.key) if pod.gang else None
    view = WaitingView(ref.namespace, ref.name, pod.priority, requests, unbound.reason, pod.created)
    view.gang = gang.name if gang and gang.state is not GangState.RUNNING else ""
    view.owner = unbound.owner
    return view


def _holder(bound: Bound, booking: Booking, uuid: str) -> Holder:
    ref, charge = bound.ref, booking.cards[uuid]
    holder = Holder(ref.namespace, ref.name, charge.memory_mib, charge.compute, bound.terminating)
    holder.created, holder.owner = booking.created, bound.owner
    return holder


def _add_holders(node: NodeView, pods: list[Bound], report: Report) -> None:
    cards = {card.uuid: card for card in node.cards}
    used = report.used if report.is_current(time.time()) else {}
    for bound in pods:
        if not (booking := bound.booking):
            continue
        ref, use = bound.ref, used.get(bound.ref.uid)
        if booking.problem:
            node.problems.append(f"{ref}: {booking.problem}")
        for uuid in booking.cards:
            if uuid not in cards:
                node.problems.append(f"{ref} holds {uuid}, which is not in the inventory")
                continue
            holder = _holder(bound, booking, uuid)
            holder.limit, holder.use = report.limited.get(ref.uid), UseView.of(use) if use else None
            cards[uuid].pods.append(holder)
