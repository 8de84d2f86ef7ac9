"""`gpuslice dashboard`."""

import sys
from typing import Any

import click

from gpuslice.cli import connect, kubectl, options, services
from gpuslice.cli.options import HostPort, option
from gpuslice.cli.running import warn


@click.command()
@option(
    "--page-listen",
    type=HostPort(),
    help="Serve the page here, apart from health and metrics. Default: at --listen.",
)
@option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="A name under which browsers may ask for the page; repeatable. localhost and IP addresses "
    "always may.",
)
@option(
    "--answers-listen",
    type=HostPort(),
    help="Also answer `status` and `why` here, each as far as its caller's rights go.",
)
@option(
    "--keyed-answers-listen",
    type=HostPort(),
    help="Answer them here only for those who may read the Secret `answers`. --answers-listen "
    "takes its place.",
)
@options.namespace("Of the Secret `answers`, whose readers get answers about all namespaces.")
@kubectl.access()
@services.service_options(9807)
def dashboard(**flags: Any) -> None:
    """Serve a live, read-only page of cards, the queue, teams, use and evictions.

    It reads the API server, and needs no access to Redis. It has no login.
    """
    from gpuslice.dashboard.service import Dashboard

    board, apart = Dashboard(flags["allow_host"]), flags["page_listen"]
    flags["kubeconfig"] = connect.kubeconfig(flags)
    if sys.stderr.isatty():  # Otherwise every line there is a log record.
        host, port = apart or flags["listen"]
        host = "localhost" if host == "*" else f"[{host}]" if ":" in host else host
        warn(f"Open http://{host}:{port}. Ctrl-C stops it.")
    for_users = flags["answers_listen"]
    answers = for_users or flags["keyed_answers_listen"], flags["namespace"], not for_users
    services.serve(
        flags,
        lambda to: board.tasks(to.api, apart) | board.answers(to.api, *answers),
        () if apart else board.routes(),
    )
