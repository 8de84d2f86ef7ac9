"""The report of a period: GPU-hours in rows, and all that may be wrong with them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, tzinfo

from msgspec import Struct

from gpuslice.usage.coverage import Cause, coverage
from gpuslice.usage.growth import Growth, growth
from gpuslice.usage.period import Period
from gpuslice.usage.prometheus import Prometheus
from gpuslice_core.errors import Outage
from gpuslice_core.metering.counters import BOOKED, BUSY, MEASURED, USED, Account, Metric
from gpuslice_core.model.prices import Prices, price_of
from gpuslice_core.model.text import age, quoted

_METRICS = BOOKED, MEASURED, USED, BUSY
_Hours = dict[Account, dict[Metric, float]]


class Row(Struct, rename="camel"):
    names: dict[str, str]  # By each label that the report is grouped by.
    booked_gpu_hours: float
    measured_gpu_hours: float  # Those booked hours whose use is known.
    used_gpu_hours: float | None  # Within the measured hours. None if there are none.
    busy_gpu_hours: float | None
    cost: float | None  # None unless each of its models has a price.


class Gap(Struct):
    start: datetime
    end: datetime
    seconds: int
    cause: Cause


class Report(Struct):
    start: datetime
    end: datetime
    final: bool  # The period is over.
    rows: list[Row]
    total: Row
    gaps: list[Gap]
    warnings: list[str]


async def report(
    server: Prometheus, period: Period, by: Sequence[str], prices: Prices, zone: tzinfo, now: float
) -> Report:
    def local(time: float) -> datetime:
        return datetime.fromtimestamp(round(time), zone)

    so_far, is_running = Period(period.start, min(period.end, now)), now < period.end
    if not (covered := await coverage(server, so_far, is_running)):
        raise Outage(
            f"{server.name} has no counts of an allocator for that time. Does it scrape the "
            "allocators, and keep samples that long? See docs/usage.md."
        )
    async with asyncio.TaskGroup() as group:
        tasks = {metric: group.create_task(growth(server, metric, so_far)) for metric in _METRICS}
    hours = _hours({metric: task.result() for metric, task in tasks.items()})
    groups = defaultdict[tuple[str, ...], _Hours](dict)
    for account, own in hours.items():
        groups[tuple(getattr(account, label) for label in by)][account] = own
    return Report(
        start=local(covered.period.start),
        end=local(covered.period.end),
        final=not is_running,
        rows=[_row(dict(zip(by, key, strict=True)), groups[key], prices) for key in sorted(groups)],
        total=_row({}, hours, prices),
        gaps=[Gap(local(p.start), local(p.end), round(p.seconds), why) for p, why in covered.gaps],
        warnings=list(_warnings(server, hours, prices, covered.overlap)),
    )


def _hours(grown: Mapping[Metric, Mapping[str, Growth]]) -> _Hours:
    hours: _Hours = defaultdict(lambda: dict.fromkeys(_METRICS, 0.0))
    teams = defaultdict[str, set[str]](set)
    for account, _, _ in grown[BOOKED].values():
        teams[account.namespace].add(account.team)
    for metric, series in grown.items():
        for account, first, last in series.values():
            if len(known := teams[account.namespace]) == 1:
                # An agent that cannot read Namespaces takes each for a team of its own.
                account = account._replace(team=min(known))
            if last > first:
                hours[account][metric] += (last - first) / 3600
    return hours


def _row(names: dict[str, str], hours: _Hours, prices: Prices) -> Row:
    booked, measured, used, busy = (sum(own[m] for own in hours.values()) for m in _METRICS)
    costs = [
        own[BOOKED] * price
        for account, own in hours.items()
        if (price := price_of(account.model, prices)) is not None
    ]
    return Row(
        names,
        booked_gpu_hours=round(booked, 6),
        measured_gpu_hours=round(measured, 6),
        used_gpu_hours=round(used, 6) if measured else None,
        busy_gpu_hours=round(busy, 6) if measured else None,
        cost=round(sum(costs), 2) if prices and len(costs) == len(hours) else None,
    )


def _warnings(server: Prometheus, hours: _Hours, prices: Prices, overlap: float) -> Iterator[str]:
    if overlap:
        yield (
            f"More than one allocator led for {age(overlap)}. If these are of several clusters, "
            "the figures are their sum and gaps may go unseen: pick one with --match. "
            "If Redis had two primaries, that time is counted twice."
        )
    for model in sorted({account.model for account in hours}) if prices else ():
        if price_of(model, prices) is None:
            yield f"The model {quoted(model)} has no price, so rows with it have no cost."
    yield from (f"Prometheus warns: {warning[:300]}" for warning in sorted(server.warnings))
