"""A survey, as the lines that `gpuslice status` prints."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from rich.text import Text

from gpuslice.cli.render import Line, Printable, gib, heading, share, table
from gpuslice.survey.views import CardView, Held, Holder, NodeView, Survey, Total, WaitingView
from gpuslice_core.diagnosis.findings import GangView
from gpuslice_core.model import names
from gpuslice_core.model.quantity import format_mib
from gpuslice_core.model.report import Limits
from gpuslice_core.model.text import age, counted, plain

_BAR = 12


def lines(survey: Survey, wide: bool = False, namespace: str = "") -> Iterator[Printable]:
    yield from map_lines(survey, wide)
    yield from summary_lines(survey, wide, namespace)


def map_lines(survey: Survey, wide: bool) -> Iterator[Printable]:
    models = {card.model for node in survey.nodes for card in node.cards}
    width = max((len(plain(model)) for model in models), default=0)
    for node in survey.nodes:
        if node.cards or node.problems:
            taints = "".join(f"  {plain(taint)}" for taint in node.taints)
            limits = f"  limits: {node.limits}, by the {node.layer}" * (node.limits != Limits.OFF)
            yield (node.name, "bold"), (_node_state(node), "red"), (taints + limits, "dim")
        for card in node.cards:
            yield from card_lines(card, width, wide)
        for problem in node.problems:
            yield Text("  ! " + plain(problem), "red")
    if survey.held:
        yield from table(
            ("POD", "NODE", "CARD", "HOLDS", "AGE", "OWNER"), [*map(_held_row, survey.held)]
        )


def summary_lines(survey: Survey, wide: bool, namespace: str) -> Iterator[Printable]:
    if not namespace:
        yield from _cluster_total(survey)
    elif not (survey.namespaces or survey.ghosts):
        yield Text(f"No pod in the namespace {namespace} holds a card or waits for one.")
    if survey.namespaces:
        yield Text()
        rows = [row for total in survey.namespaces for row in _total_rows(total)]
        yield from table(
            ("NAMESPACE", "MODEL", "PODS", "CARDS", "MEMORY", "COMPUTE", "WAITING"), rows
        )
    if survey.gangs:
        yield Text()
        head = "GANG", "STATE", "SIZE", "RUNNING", "WAITING", "NODES"
        yield from table(head, [*map(_gang_row, survey.gangs)])
    if survey.waiting:
        yield from heading("Waiting")
    units = defaultdict[tuple[str, str, bool], list[WaitingView]](list)
    for pod in survey.waiting:
        units[pod.namespace, pod.gang or pod.name, bool(pod.gang)].append(pod)
    for unit in units.values():
        yield from _waiting_lines(unit, wide)
    if survey.ghosts:
        yield from heading("On nodes that no longer exist")
    for ghost in survey.ghosts:
        yield Text.assemble((f"  {ghost.namespace}/{ghost.name}", "red"), f"  {ghost.node}")
    if survey.held is not None:
        yield Text()
        yield Text(
            "The cards' models, their free room and who shares them take the right to list nodes "
            "and all pods.",
            "dim",
        )


def _total_rows(total: Total) -> Iterator[tuple[object, ...]]:
    """One for each model. A waiting pod has none yet, and is counted in the first."""
    rows = [
        (m.model, m.pods, f"{m.cards:.2f}".rstrip("0").rstrip("."), m.memory_mib, m.compute)
        for m in total.models
    ]
    unknown = "-", total.pods, "-", total.memory_mib, total.compute
    for at, (model, pods, cards, mib, compute) in enumerate(rows or [unknown]):
        waiting = "" if at else total.waiting
        yield total.namespace, model, pods, cards, f"{gib(mib)} GiB", f"{compute}%", waiting


def _gang_row(gang: GangView) -> tuple[object, ...]:
    counts = len(gang.running), len(gang.waiting), len(gang.nodes)
    return f"{gang.namespace}/{gang.name}", gang.state, gang.size, *counts


def _held_row(held: Held) -> tuple[str, ...]:
    pod = held.pod
    name = f"{pod.namespace}/{pod.name}" + " (terminating)" * pod.terminating
    holds = share(pod.memory_mib, pod.compute)
    return name, held.node, held.uuid, holds, age(time.time() - pod.created), pod.owner or "-"


def _waiting_lines(unit: list[WaitingView], wide: bool) -> Iterator[Line]:
    """For one pod, or for the members of a gang."""
    pod = unit[0]
    name, asks = f"{pod.namespace}/{pod.name}", "; ".join(pod.requests)
    if pod.gang:
        shapes = Counter("; ".join(each.requests) or "no card" for each in unit)
        name = f"{pod.namespace}/{plain(pod.gang)} (gang)"
        asks = ", ".join(f"{counted(count, 'pod')} with {each}" for each, count in shapes.items())
    more = _origin(pod.created, pod.owner) + f"  priority {pod.priority}" * wide
    yield (f"  {name}", "yellow"), (f"  {asks}", ""), (more, "dim")
    yield (("      " + plain(unit[-1].reason), ""),)


def card_lines(card: CardView, width: int, wide: bool) -> Iterator[Line]:
    state = ("" if card.healthy else "  unhealthy") + ("  cordoned" if card.cordoned else "")
    free = format_mib(card.free_memory_mib) + (" stranded" if card.stranded_memory_mib else " free")
    yield (
        (f"{card.index:>4} {plain(card.model):<{width}}  memory ", ""),
        *_bar(card.booked_memory_mib, card.memory_mib),
        (f" {gib(card.booked_memory_mib) + '/' + gib(card.memory_mib):>9} GiB  compute ", ""),
        *_bar(card.booked_compute, 100),
        (f" {card.booked_compute:>3}%" + f"  {free:<16} {plain(card.uuid)}" * wide, ""),
        ("  exclusive: one container at a time" * card.exclusive, "yellow"),
        (state, "red"),
    )
    if card.outside_memory_mib:
        yield ((f"      outside gpuslice  {format_mib(card.outside_memory_mib)}", "yellow"),)
    for holder in card.pods:
        yield (("      " + _holder(holder), "dim"),)


def _cluster_total(survey: Survey) -> Iterator[Text]:
    """By model, since a GiB of one is no use to a pod that needs another."""
    if not survey.models:
        yield Text(f"No cards: no node of {len(survey.nodes)} has a {names.INVENTORY} annotation.")
        return
    yield Text()
    for pool in survey.models:
        total, booked = pool.memory_mib, pool.booked_memory_mib
        stranded, outside = pool.stranded_memory_mib, pool.outside_memory_mib
        yield Text(
            f"{counted(pool.cards, f'{plain(pool.model)} card')} on {counted(pool.nodes, 'node')}: "
            f"{gib(booked)} of {gib(total)} GiB booked ({100 * booked // max(total, 1)}%)."
            + (f" {gib(outside)} GiB is in use outside gpuslice." if outside else "")
            + (f" {gib(stranded)} GiB of the rest is stranded." if stranded else "")
        )


def _node_state(node: NodeView) -> str:
    return ("" if node.ready else "  NotReady") + ("  cordoned" if node.cordoned else "")


def _holder(holder: Holder) -> str:
    state = (f"  {holder.limit}" if holder.limit else "") + "  (terminating)" * holder.terminating
    holds, origin = share(holder.memory_mib, holder.compute), _origin(holder.created, holder.owner)
    return f"{holder.namespace}/{holder.name}  {holds}{state}{origin}"


def _origin(created: int, owner: str) -> str:
    return (f"  {age(time.time() - created)} old" if created else "") + (
        f"  {plain(owner)}" if owner else ""
    )


@lru_cache
def _bar(booked: int, size: int) -> Line:
    """Empty only when nothing is booked, and full only when nothing is left."""
    if booked == 0:
        cells = 0
    elif booked >= size:
        cells = _BAR
    else:
        cells = min(max(round(_BAR * booked / size), 1), _BAR - 1)
    return ("█" * cells, "red" if booked > size else "cyan"), ("░" * (_BAR - cells), "dim")
