"""The `gpuslice` command.

Commands import what they run only when they run, so that `--help` is quick and no service pays
for another's libraries.
"""

import click

from gpuslice.cli import agent, doctor, ledger, local, services, simulate, status, webhook


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="gpuslice")
def main() -> None:
    """Let Kubernetes pods share GPUs by memory and compute.

    Every flag has an environment twin: --redis-url is also GPUSLICE_REDIS_URL.
    """


for command in (
    *services.COMMANDS,
    agent.agent,
    webhook.webhook,
    *local.COMMANDS,
    simulate.simulate,
    status.status,
    doctor.doctor,
    *ledger.COMMANDS,
):
    main.add_command(command)
