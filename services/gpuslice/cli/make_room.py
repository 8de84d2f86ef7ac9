"""`gpuslice make-room`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import completion, connect, kubectl, options
from gpuslice.cli.options import option
from gpuslice.cli.running import run
from gpuslice.cli.why import namespace_for, split_pod
from gpuslice_core.errors import InputError
from gpuslice_core.model.text import plain

if TYPE_CHECKING:
    from rich.text import Text

    from gpuslice.survey.room import Room


@click.command("make-room")
@click.argument("pod", shell_complete=completion.pods)
@option("--dry-run", is_flag=True, help="Show the plan, and evict nothing.")
@kubectl.scope("The pod's namespace. Default: the context's.")
@options.output()
@kubectl.access()
def make_room(pod: str, dry_run: bool, output: str, **flags: Any) -> None:
    """Evict the pods that preemption would, so that a waiting pod can run.

    With --preemption=on, the allocator does that by itself. It exits with 1 if there is no plan.
    """
    from gpuslice.cli import render
    from gpuslice.survey import lookup, room, workloads

    given, name = split_pod(pod)

    async def main() -> "Room":
        async with connect.api(flags) as api:
            try:
                found = await lookup.find(api, await namespace_for(api, given, name, flags), name)
            except InputError:
                if given not in workloads.KINDS:  # Asked second: a namespace may be called "jobs".
                    raise
                where = f" -n {flags['namespace']}" if flags["namespace"] else ""
                raise InputError(f"Name a pod. This shows one: gpuslice why{where} {pod}") from None
            return await room.make_room(api, found, dry_run)

    made = run(main())
    render.show(output, made, _lines(made))
    if not made.possible:
        raise click.exceptions.Exit(1)


def _lines(room: "Room") -> Iterator["Text"]:
    from rich.text import Text

    from gpuslice.cli.render import heading, size, table

    yield Text.assemble((f"{room.namespace}/{room.name}", "bold"), f": {plain(room.summary)}")
    if room.victims:
        yield from heading("Evicted" if room.evicted else "Would evict")
        rows = [
            (f"{v.namespace}/{v.name}", v.team, v.priority, size(v.charge_mib), v.why)
            for v in room.victims
        ]
        yield from table(("POD", "TEAM", "PRIORITY", "CHARGE", "WHY"), rows, "  ")
