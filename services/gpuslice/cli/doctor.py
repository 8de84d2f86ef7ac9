"""`gpuslice doctor`."""

from typing import Any

import click

from gpuslice.cli import connect, kubectl, options
from gpuslice.cli.options import HostPort, option
from gpuslice.cli.running import print_data, run
from gpuslice.cli.services import Connections
from gpuslice_core.model.text import plain

_STYLES = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command()
@kubectl.access()
@options.namespace("Where gpuslice is installed.")
@option(
    "--probe",
    type=HostPort(),
    multiple=True,
    help="The --listen address of a service outside the cluster; repeatable.",
)
@options.redis(default=None, more=" Default: ask a service what it sees.")
@option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@options.output()
def doctor(**flags: Any) -> None:
    """Check a cluster, before or after installation, and say how to mend what is wrong.

    It changes nothing, and exits with 1 if it finds an error.
    """
    from gpuslice.doctor.examine import examine
    from gpuslice.doctor.finding import Finding

    async def main() -> list[Finding]:
        async with Connections(flags | {"kubeconfig": connect.kubeconfig(flags)}) as to:
            redis = to.store if flags["redis_url"] else None
            return await examine(to.api, redis, flags["namespace"], flags["probe"])

    findings = run(main())
    failing = ("warning", "error") if flags["strict"] else ("error",)
    passed = not any(finding.level in failing for finding in findings)
    if flags["output"] != "text":
        print_data({"ok": passed, "findings": findings}, flags["output"])
    else:
        for finding in findings:
            level = click.style(f"{finding.level:<8}", fg=_STYLES[finding.level])
            click.echo(f"{level}{finding.check:<14}{plain(finding.message)}")
            if finding.fix:
                click.echo(f"{'':<22}{plain(finding.fix)}")
    raise click.exceptions.Exit(not passed)
