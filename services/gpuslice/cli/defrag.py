"""`gpuslice defrag`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import connect, kubectl, options
from gpuslice.cli.options import Number, option
from gpuslice.cli.running import run
from gpuslice_core.model import names
from gpuslice_core.model.quantity import format_mib
from gpuslice_core.model.text import counted, plain

if TYPE_CHECKING:
    from rich.text import Text

    from gpuslice.survey.defrag import Defrag


@click.command()
@option("--apply", is_flag=True, help="Make the moves.")
@option("--max-moves", type=click.IntRange(1, 10_000), default=50, help="The most pods to move.")
@option(
    "--timeout",
    type=Number(1, 3600),
    default=120,
    metavar="SECONDS",
    help="How long --apply waits for the pods to be evicted.",
)
@options.output()
@kubectl.access()
def defrag(apply: bool, output: str, **flags: Any) -> None:
    """Show which whole cards would come free if pods that are marked movable were moved.

    With --apply it exits with 1 if a pod was not moved.
    """
    from gpuslice.cli import render
    from gpuslice.survey import defrag as survey

    async def main() -> "Defrag":
        async with connect.api(flags) as api:
            found = await survey.plan(api, flags["max_moves"])
            if apply:
                if output == "text" and not all(card.is_protected for card in found.cards):
                    click.echo(f"Waiting up to {flags['timeout']:g} s for the moves.", err=True)
                await survey.apply(api, found, flags["timeout"])
            return found

    found = run(main())
    render.show(output, found, _lines(found))
    if apply and not all(move.moved for move in found.moves):
        raise click.exceptions.Exit(1)


def _lines(found: "Defrag") -> Iterator["Text"]:
    from rich.text import Text

    from gpuslice.cli.render import table

    if not found.movable_pods:
        yield Text(f"No pod can be moved. Annotate pods or a Namespace with {names.MOVABLE}=true.")
        return
    if not found.cards:
        yield Text(f"No move of the {counted(found.movable_pods, 'movable pod')} frees a card.")
        return
    rows = [
        (
            f"{card.node} card {card.index}",
            card.model,
            f"{move.namespace}/{move.name}",
            format_mib(move.memory_mib),
            "another card of its node" if move.to_node == card.node else move.to_node,
            *["yes" if move.moved else "no"] * found.applied,
        )
        for card in found.cards
        for move in card.moves
    ]
    yield from table(("FREES", "MODEL", "POD", "MEMORY", "TO", *["MOVED"] * found.applied), rows)
    yield Text()
    for move in found.moves:
        if move.refusal:
            yield Text(plain(f"{move.namespace}/{move.name} must stay: {move.refusal}"), "yellow")
    cards = [card for card in found.cards if not card.is_protected]
    if not cards:
        return
    if not found.applied:
        moves = counted(sum(len(card.moves) for card in cards), "move")
        free = counted(len(cards), "card")
        yield Text(f"{moves} would free {free}. To make them: gpuslice defrag --apply")
        return
    freed = sum(all(move.moved for move in card.moves) for card in cards)
    if freed:
        yield Text(f"{counted(freed, 'card')} will be free once those pods have stopped.")
    if freed < len(cards):
        yield Text(
            "Some pods stayed. A disruption budget protects them (see their Events), their new "
            "place was taken, or the allocator's --preemption or --moves-per-hour forbids moves.",
            "yellow",
        )
