"""`gpuslice selftest`, and the probe that it runs in a pod."""

from typing import IO, Any

import click

from gpuslice.cli import completion, connect, kubectl, options
from gpuslice.cli.options import Number, option
from gpuslice.cli.running import print_data, run
from gpuslice_core.errors import Outage
from gpuslice_core.model.text import plain

_STYLES = {"passed": "green", "untested": "yellow", "failed": "red"}


@click.command()
@click.argument("nodes", metavar="[NODE]...", nargs=-1, shell_complete=completion.nodes)
@option("--node-selector", "-l", metavar="LABELS", help="Only nodes that match, like pool=a100.")
@option("--image", metavar="IMAGE", help="gpuslice's image. Default: the one that is installed.")
@option(
    "--timeout",
    type=Number(1, 3600),
    default=180,
    metavar="SECONDS",
    help="How long each pod may take, with the pull of its image.",
)
@options.namespace("Where gpuslice is installed. The pods run there.")
@kubectl.access()
@options.output()
def selftest(nodes: tuple[str, ...], **flags: Any) -> None:
    """Run a small pod on each GPU node, and check that it sees exactly its card.

    Each pod books 64Mi for a few seconds, and is deleted. On a node with hard limits it books 1Gi,
    and must be refused more. It exits with 1 if a node fails, or if none could be tested.
    """
    from gpuslice.selftest.run import Trial, chosen_nodes
    from gpuslice.selftest.verdict import Verdict
    from gpuslice_core.kube.errors import ApiError

    async def main() -> list[Verdict]:
        async with connect.api(flags) as api:
            try:
                chosen = await chosen_nodes(api, nodes, flags["node_selector"] or "")
                trial = await Trial.prepare(
                    api, flags["namespace"], flags["image"], flags["timeout"]
                )
            except ApiError as error:
                raise Outage(f"The API server refused a list: {error}") from None
            return await trial.on_all(chosen)

    verdicts = run(main())
    results = {verdict.result for verdict in verdicts}
    passed = "passed" in results and "failed" not in results
    if flags["output"] != "text":
        print_data({"ok": passed, "nodes": verdicts}, flags["output"])
    else:
        for verdict in verdicts:
            result = click.style(f"{verdict.result:<10}", fg=_STYLES[verdict.result])
            click.echo(f"{result}{verdict.node}: {plain(verdict.message)}")
            if verdict.fix:
                click.echo(f"{'':<10}{plain(verdict.fix)}")
    raise click.exceptions.Exit(not passed)


@click.command(hidden=True)
@click.argument("report", type=click.File("wb"), default="-")
@option("--budget", default=0, help="In MiB. With it, the probe tries to take more.")
def probe(report: IO[bytes], budget: int) -> None:
    """Write down the cards that this container sees, for selftest."""
    from gpuslice.selftest.probe import look
    from gpuslice_core.model.record import encode

    report.write(encode(look(budget)))
