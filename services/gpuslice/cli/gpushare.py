"""`kubectl inspect gpushare`: the tables of Aliyun's gpushare, filled from our bookings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import completion, connect, kubectl, options
from gpuslice.cli.options import option
from gpuslice.cli.running import run
from gpuslice_core.dialects.aliyun import in_units
from gpuslice_core.errors import InputError
from gpuslice_core.model.text import plain, quoted

if TYPE_CHECKING:
    from gpuslice.survey.views import CardView, NodeView


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("node", required=False, shell_complete=completion.nodes)
@option("--details", "-d", is_flag=True, help="List each node's pods.")
@options.memory_unit("Of all figures.")
@kubectl.access()
def inspect(node: str | None, details: bool, memory_unit: int, **flags: Any) -> None:
    """Show how much of each card's memory is booked, as gpushare's plugin does."""
    from gpuslice.cli.survey import survey

    async def main() -> None:
        async with connect.api(flags) as api:
            found = await survey(api)
        nodes = [each for each in found.nodes if each.cards and node in (None, each.name)]
        if node and not nodes:
            raise InputError(f"There is no node {quoted(node)} with cards.")
        for line in (_details if details else _summary)(nodes, memory_unit):
            click.echo(line)

    run(main())


def _summary(nodes: Sequence["NodeView"], unit: int) -> Iterator[str]:
    from gpuslice.cli.render import aligned

    indexes = sorted({card.index for node in nodes for card in node.cards})
    columns = [f"GPU{index}(Allocated/Total)" for index in indexes]
    rows = [["NAME", "IPADDRESS", *columns, f"GPU Memory({'MiB' if unit == 1 else 'GiB'})"]]
    for node in nodes:
        groups = [[card for card in node.cards if card.index == index] for index in indexes]
        cells = ("{}/{}".format(*_use(cards, unit)) for cards in (*groups, node.cards))
        rows.append([node.name, node.address or "unknown", *cells])
    lines = aligned(rows)
    yield from lines
    yield "-" * len(lines[0])
    yield "Allocated/Total GPU Memory In Cluster:"
    yield _cluster(nodes, unit)


def _details(nodes: Sequence["NodeView"], unit: int) -> Iterator[str]:
    from gpuslice.cli.render import aligned

    for node in nodes:
        held = defaultdict[tuple[str, str], dict[str, int]](dict)
        for card in node.cards:
            for pod in card.pods:
                share, _ = in_units(pod.memory_mib, card.memory_mib, unit)
                held[pod.namespace, pod.name][card.uuid] = share
        used, total = _use(node.cards, unit)
        blanks = [""] * len(node.cards)
        lines = aligned(
            [
                ["NAME", "NAMESPACE", *(f"GPU{card.index}(Allocated)" for card in node.cards)],
                *(
                    [name, namespace, *(shares.get(card.uuid, 0) for card in node.cards)]
                    for (namespace, name), shares in sorted(held.items())
                ),
                ["Allocated :", f"{used} ({100 * used // max(total, 1)}%)", *blanks],
                ["Total :", total, *blanks],
            ]
        )
        yield f"\nNAME:       {node.name}\nIPADDRESS:  {plain(node.address or 'unknown')}\n"
        yield from lines
        yield "-" * len(lines[0])
    yield f"\nAllocated/Total GPU Memory In Cluster:  {_cluster(nodes, unit)}"


def _cluster(nodes: Sequence["NodeView"], unit: int) -> str:
    used, total = _use([card for node in nodes for card in node.cards], unit)
    return f"{used}/{total} ({100 * used // max(total, 1)}%)"


def _use(cards: Sequence["CardView"], unit: int) -> tuple[int, int]:
    each = [in_units(card.booked_memory_mib, card.memory_mib, unit) for card in cards]
    return sum(used for used, _ in each), sum(total for _, total in each)
