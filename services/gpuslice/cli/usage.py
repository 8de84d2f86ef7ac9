"""`gpuslice usage`."""

import time
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import options
from gpuslice.cli.options import option
from gpuslice.cli.running import run, warn
from gpuslice_core.model.text import comma_list, counted, plain

if TYPE_CHECKING:
    from rich.text import Text

    from gpuslice.usage.report import Report, Row
    from gpuslice_core.model.prices import Prices

_LABELS = options.choice("team", "namespace", "model")
_GAPS_SHOWN = 10
_CAUSES = {
    "not-counted": "no allocator counted, or Prometheus lacks its count",
    "not-scraped": "Prometheus has no samples, so the figures may be too low",
}


def _labels(context: click.Context, flag: click.Parameter, text: str) -> list[str]:
    given = comma_list(text) or [text]
    return list(dict.fromkeys(_LABELS.convert(each, flag, context) for each in given))


@click.command()
@option("--month", metavar="YYYY-MM", help="Default: this month, so far.")
@option("--timezone", metavar="ZONE", default="UTC", help="In which the month begins and ends.")
@option(
    "--by",
    metavar="LABELS",
    default="team",
    callback=_labels,
    help="What has a row: any of team, namespace and model, with commas.",
)
@options.prices("Of a booked GPU-hour: H100=2.50,A10=0.60, or 1.20 for all others.")
@options.output("csv")
@option(
    "--prometheus-url",
    metavar="URL",
    required=True,
    help="The Prometheus that scrapes gpuslice, such as http://localhost:9090.",
)
@option(
    "--prometheus-token", metavar="TEXT", help="A bearer token. Best given through the environment."
)
@option("--prometheus-ca", metavar="FILE", help="Whom to trust for https. Default: the system's.")
@option("--prometheus-tenant", metavar="ID", help="Sent as X-Scope-OrgID, for Mimir and Cortex.")
@option("--match", metavar="MATCHERS", help='Only these series, such as cluster="prod".')
def usage(by: list[str], price: "Prices", output: str, **flags: Any) -> None:
    """Report a month's booked and used GPU-hours, from your Prometheus."""
    from gpuslice.cli import render
    from gpuslice.usage import period, prometheus, spreadsheet
    from gpuslice.usage.report import report

    access = prometheus.Access(
        url=flags["prometheus_url"],
        token=flags["prometheus_token"],
        ca_file=flags["prometheus_ca"],
        tenant=flags["prometheus_tenant"],
        match=flags["match"],
    )

    async def main() -> "Report":
        now, zone = time.time(), period.read_zone(flags["timezone"])
        month = period.read_month(flags["month"], zone, now)
        async with prometheus.connect(access) as server:
            return await report(server, month, by, price, zone, now)

    found = run(main())
    if output == "csv":
        click.echo(spreadsheet.as_csv(found, by, bool(price)), nl=False)
        for caveat in _caveats(found):
            warn(caveat)
    else:
        render.show(output, found, _lines(found, by, bool(price)))


def _lines(report: "Report", by: list[str], is_priced: bool) -> Iterator["Text"]:
    from rich.text import Text

    from gpuslice.cli.render import table

    def cells(row: "Row") -> list[str]:
        names = [*row.names.values()] or ["TOTAL", *[""] * (len(by) - 1)]
        known = row.measured_gpu_hours, row.used_gpu_hours, row.busy_gpu_hours
        figures = row.booked_gpu_hours, *known, *[row.cost] * is_priced
        return names + ["-" if each is None else f"{each:,.2f}" for each in figures]

    yield Text(f"GPU-hours from {report.start:%F %R} to {report.end:%F %R}, {report.end.tzinfo}")
    yield Text()
    if report.rows:
        head = *map(str.upper, by), "BOOKED", "MEASURED", "USED", "BUSY", *["COST"] * is_priced
        yield from table(head, [*map(cells, [*report.rows, report.total])])
    else:
        yield Text("No card was booked in the time that was counted.")
    caveats = [Text(caveat, "yellow") for caveat in _caveats(report)]
    yield from [Text(), *caveats] if caveats else ()


def _caveats(report: "Report") -> Iterator[str]:
    if not report.final:
        yield "The month is not over."
    if gaps := report.gaps:
        some = f" The longest {_GAPS_SHOWN} follow; -o json has all." * (len(gaps) > _GAPS_SHOWN)
        total = timedelta(seconds=sum(gap.seconds for gap in gaps))
        yield f"{counted(len(gaps), 'gap')}, of {total} in all.{some}"
    longest = sorted(gaps, key=lambda gap: -gap.seconds)[:_GAPS_SHOWN]
    for gap in sorted(longest, key=lambda gap: gap.start):
        yield f"  {gap.start:%F %T} to {gap.end:%F %T}: {_CAUSES[gap.cause]}."
    yield from (f"Warning: {plain(warning)}" for warning in report.warnings)
