"""The commands that look into Redis."""

from typing import Any

import click

from gpuslice.cli import connect, kubectl, options
from gpuslice.cli.options import Number, option
from gpuslice.cli.running import print_data, run
from gpuslice.cli.services import Connections
from gpuslice_core.model.text import counted, plain


@click.command()
@option(
    "--settle",
    type=Number(0, 3600),
    default=5,
    metavar="SECONDS",
    help="How long a difference must last to count.",
)
@option("--repair", is_flag=True, help="If there is drift, have the watcher rebuild the ledger.")
@kubectl.access()
@options.redis()
@options.output()
def audit(**flags: Any) -> None:
    """Compare the ledger with the API server, and exit with 1 if they differ."""
    from gpuslice_core.audit import audit
    from gpuslice_core.ledger import repairs

    async def main() -> bool:
        async with Connections(flags | {"kubeconfig": connect.kubeconfig(flags)}) as to:
            found = await audit(to.store, to.api, flags["settle"])
            if repair := bool(found.drift and flags["repair"]):
                await repairs.rebuild(to.store)
        if flags["output"] != "text":
            print_data(
                {"compared": found.compared, "drift": found.drift, "repairing": repair},
                flags["output"],
            )
        else:
            for drift in found.drift:
                where = f" on {drift.node}" if drift.node else ""
                click.echo(plain(f"{drift.problem:<8} {drift.kind} {drift.name}{where}"))
            differences = counted(len(found.drift), "difference")
            click.echo(f"{differences} in {counted(found.compared, 'object')}.")
            if found.drift:
                click.echo("The watcher will rebuild it." if repair else "--repair mends this.")
        return bool(found.drift)

    raise click.exceptions.Exit(run(main()))


@click.command("dead-letters")
@options.redis()
@options.output()
def dead_letters(**flags: Any) -> None:
    """List the stream entries whose handler kept failing, oldest first."""
    from gpuslice_core.bus import dead

    async def main() -> None:
        async with Connections(flags) as to:
            letters = await dead.letters(to.store)
        if flags["output"] != "text":
            return print_data(letters, flags["output"])
        for letter in letters:
            click.echo(
                plain(f"{letter.time:%F %T}Z  {letter.stream}  {letter.key}  {letter.error}")
            )
        return click.echo(f"{counted(len(letters), 'dead letter')}.")

    run(main())


COMMANDS = (audit, dead_letters)
