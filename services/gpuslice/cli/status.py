"""`gpuslice status`."""

import click

from gpuslice.cli import options
from gpuslice.cli.running import print_json, run


@click.command()
@options.kubeconfig("~/.kube/config")
@options.output()
def status(kubeconfig: str | None, output: str) -> None:
    """Show each card, who holds it, and who waits.

    It reads the API server, and needs no access to Redis.
    """
    from rich.console import Console

    from gpuslice.cli.render import show
    from gpuslice.cli.survey import survey
    from gpuslice_core.kube.api import Api

    async def main() -> None:
        async with Api(options.users_kubeconfig(kubeconfig)) as api:
            found = await survey(api)
        if output == "json":
            print_json(found)
        else:
            show(Console(), found)

    run(main())
