"""`gpuslice teams`, and `teams set`."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import completion, connect, kubectl, options
from gpuslice.cli.options import option
from gpuslice.cli.running import BadInput, run
from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.text import comma_list, plain

if TYPE_CHECKING:
    from rich.text import Text

    from gpuslice.survey.teams import Report
    from gpuslice_core.diagnosis.teams import PoolView, TeamView

_HEAD = ("TEAM", "MODEL", "GUARANTEE", "USED", "BORROWED", "LIMIT", "WAITING", "WEIGHT", "RUNS ON")


@click.group(cls=kubectl.Group, invoke_without_command=True)
@options.output()
@kubectl.access()
@click.pass_context
def teams(context: click.Context, /, output: str, **flags: Any) -> None:
    """Show each team's guarantee, use, borrowed amount, limit and queue."""
    if context.invoked_subcommand:
        return
    from gpuslice.survey.teams import report
    from gpuslice_core.kube.errors import Denied, Unauthenticated

    async def main() -> None:
        async with connect.api(flags) as api:
            try:
                show(await report(api), output)
            except Unauthenticated:
                raise
            except Denied as denial:
                own = "For what your own pods hold, run: gpuslice status -n NAMESPACE"
                raise Denied(f"{denial} {own}") from None

    run(main())


class _Figures(click.types.StringParamType):
    envvar_list_splitter = "\n"  # A model's name may have spaces.


@teams.command("set")
@click.argument("name", shell_complete=completion.namespaces)
@option(
    "--guarantee",
    type=_Figures(),
    multiple=True,
    metavar="FIGURE",
    help="What it can always get: 320Gi, or H100=8,A10=96Gi. Repeatable.",
)
@option(
    "--limit",
    type=_Figures(),
    multiple=True,
    metavar="FIGURE",
    help="What it never exceeds, in the same form.",
)
@option("--weight", metavar="NUMBER", help="Its part of the idle rest.")
@option("--dry-run", is_flag=True, help="Check the budget, and change nothing.")
@options.output()
@kubectl.access()
def set_budget(name: str, dry_run: bool, output: str, **flags: Any) -> None:
    """Check a budget, and write it to the namespace or team NAME.

    The value `none` removes a figure. One that is not given stays as it is.
    """
    from gpuslice.survey import teams as survey
    from gpuslice_core.model.budget import read_figures, read_weight

    annotations = {
        key: _joined([_checked(flag, text, read_figures) for text in flags[flag]])
        for flag, key in (("guarantee", names.GUARANTEE), ("limit", names.LIMIT))
        if flags[flag]
    }
    if flags["weight"] is not None:
        annotations[names.WEIGHT] = _checked("weight", flags["weight"], read_weight)
    if not annotations:
        raise BadInput("Give --guarantee, --limit or --weight.")

    async def main() -> None:
        async with connect.api(flags) as api:
            namespace, report = await survey.set_budget(api, name, annotations, dry_run)
        if output == "text":
            click.echo(
                f"The budget of the namespace {namespace} {'would be' if dry_run else 'is'} set."
            )
        show(report, output, changed=names.GUARANTEE in annotations)

    run(main())


def _checked(flag: str, text: str, read: Callable[[str], object]) -> str | None:
    if (text := text.strip()).lower() == "none":
        return None
    try:
        read(text)
    except InputError as error:
        raise BadInput(f"--{flag}: {error}") from None
    return text


def _joined(given: list[str | None]) -> str | None:
    """A later figure replaces one for the same model, and `none` all before it."""
    if len(given) == 1:
        return given[0]
    figures: dict[str, str] = {}
    for text in given:
        items = comma_list(text or "")
        own = {item.rpartition("=")[0].strip().casefold(): item for item in items}
        figures = figures | own if text else {}
    return ",".join(figures.values()) or None


def show(report: "Report", output: str = "text", changed: bool = False) -> None:
    from gpuslice.cli import render

    render.show(output, report, _lines(report, changed))


def _lines(report: "Report", changed: bool) -> Iterator["Text"]:
    from rich.text import Text

    from gpuslice.cli.render import table
    from gpuslice_core.diagnosis.teams import UNKNOWN_MODEL

    if report.teams:
        yield from table(_HEAD, [row for team in report.teams for row in _rows(team)])
    else:
        yield Text(
            "No team has a budget, holds a card or waits for one. See: gpuslice teams set -h"
        )
    warnings = [f"{each.message} {each.fix}" for each in report.warnings]
    warnings += [
        f"Team {team.team} uses more than its guarantee. The rest is evicted if its owner needs it."
        for team in report.teams
        if changed and any(pool.borrowed_mib for pool in team.pools)
    ]
    warnings += [
        f"Team {team.team} holds cards whose node has vanished, or that have left its inventory. "
        f"Their model shows as {UNKNOWN_MODEL}, so no figure that names a model counts them here."
        for team in report.teams
        if UNKNOWN_MODEL in team.used_mib
    ]
    yield from [Text()] * bool(warnings)
    yield from (Text(f"Warning: {plain(warning)}", "yellow") for warning in warnings)


def _rows(team: "TeamView") -> Iterator[tuple[object, ...]]:
    """One for each set of models. A limit on other sets than the guarantee's has its own rows."""
    from gpuslice.cli.render import size
    from gpuslice_core.model.budget import format_cards

    def amount(pool: "PoolView", mib: int | None, otherwise: str = "") -> str:
        if not mib:
            return otherwise if mib is None else "0"
        return format_cards(mib / pool.card_mib) if pool.card_mib else size(mib)

    has_limit_row = any(pool.guarantee_mib is None for pool in team.pools)
    runs_on = ", ".join(f"{model} {size(mib)}" for model, mib in team.used_mib.items())
    for number, pool in enumerate(team.pools):
        once = ("", "") if number else (f"{team.weight:g}", runs_on)
        figures = (
            amount(pool, mib) for mib in (pool.guarantee_mib, pool.used_mib, pool.borrowed_mib)
        )
        limit = amount(pool, pool.limit_mib, otherwise="" if has_limit_row else "-")
        yield team.team, pool.model, *figures, limit, pool.waiting, *once
