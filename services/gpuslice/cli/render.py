"""A survey, for a terminal. Names and messages come from users, and stay plain text."""

from rich.console import Console
from rich.text import Text

from gpuslice.cli.survey import CardView, Holder, NodeView, Survey
from gpuslice_core.model.quantity import format_mib
from gpuslice_core.model.text import counted, plain

_BAR = 12


def show(console: Console, survey: Survey) -> None:
    def line(*parts: str | Text | tuple[str, str]) -> None:
        console.print(Text.assemble(*parts), soft_wrap=True)

    nodes = [node for node in survey.nodes if node.cards or node.problems]
    cards = [card for node in nodes for card in node.cards]
    width = max((len(plain(card.model)) for card in cards), default=0)
    for node in nodes:
        line((node.name, "bold"), (_node_state(node), "red"))
        for card in node.cards:
            line(*_card(card, width))
            for holder in card.pods:
                line(("      " + _holder(holder), "dim"))
        for problem in node.problems:
            line(("  ! " + plain(problem), "red"))

    total, booked = sum(c.memory_mib for c in cards), sum(c.booked_memory_mib for c in cards)
    if cards:
        where = counted(sum(bool(node.cards) for node in nodes), "node")
        line(
            f"\n{counted(len(cards), 'card')} on {where}: "
            f"{_gib(booked)} of {_gib(total)} GiB booked ({100 * booked // max(total, 1)}%)."
        )
    else:
        line(f"No cards: no node of {len(survey.nodes)} has a gpuslice.io/inventory annotation.")

    if survey.waiting:
        line(("\nWaiting", "bold"))
    for pod in survey.waiting:
        line((f"  {pod.namespace}/{pod.name}", "yellow"), "  " + "; ".join(pod.requests))
        line("      " + plain(pod.reason))
    if survey.stranded:
        line(("\nOn nodes that no longer exist", "bold"))
    for ghost in survey.stranded:
        line((f"  {ghost.namespace}/{ghost.name}", "red"), f"  {ghost.node}")


def _node_state(node: NodeView) -> str:
    return ("" if node.ready else "  NotReady") + ("  cordoned" if node.cordoned else "")


def _card(card: CardView, width: int) -> list[str | Text | tuple[str, str]]:
    state = ("" if card.healthy else "  unhealthy") + ("  cordoned" if card.cordoned else "")
    return [
        f"  {card.index:>2} {plain(card.model):<{width}}  memory ",
        _bar(card.booked_memory_mib, card.memory_mib),
        f" {_gib(card.booked_memory_mib) + '/' + _gib(card.memory_mib):>9} GiB  compute ",
        _bar(card.booked_compute, 100),
        f" {card.booked_compute:>3}%",
        (state, "red"),
    ]


def _holder(holder: Holder) -> str:
    compute = f", {holder.compute}%" if holder.compute else ""
    state = "  (terminating)" if holder.terminating else ""
    return f"{holder.namespace}/{holder.name}  {format_mib(holder.memory_mib)}{compute}{state}"


def _bar(booked: int, size: int) -> Text:
    """Empty only when nothing is booked, and full only when nothing is left."""
    if booked == 0:
        cells = 0
    elif booked >= size:
        cells = _BAR
    else:
        cells = min(max(round(_BAR * booked / size), 1), _BAR - 1)
    return Text.assemble(
        ("█" * cells, "red" if booked > size else "cyan"), ("░" * (_BAR - cells), "dim")
    )


def _gib(mib: int) -> str:
    return f"{mib / 1024:.1f}".removesuffix(".0")
