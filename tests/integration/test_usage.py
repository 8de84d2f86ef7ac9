"""`gpuslice usage` on a real Prometheus: one that scrapes real services, and one with a past."""

import csv
import json
import signal
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from itertools import pairwise

import pytest
import yaml

from gpuslice.local.manifests import SIMULATED
from gpuslice.local.ports import free_port
from gpuslice.local.process import Process
from gpuslice.usage.growth import growth
from gpuslice.usage.period import Period, read_month
from gpuslice.usage.prometheus import Access, connect
from gpuslice.usage.report import report
from gpuslice_core.errors import Outage
from gpuslice_core.metering.counters import BOOKED, BUSY, LINGER, MEASURED, TERM, USED, born
from tests.support import downloads, manual
from tests.support.builders import node, pod
from tests.support.needs import require
from tests.support.world import eventually, execute, gpuslice

HOUR, DAY = 3600, 86400
SCRAPES = 240  # Seconds between two, in the past.
APRIL = int(datetime(2025, 4, 1, tzinfo=UTC).timestamp())
NOVEMBER = int(datetime(2025, 11, 1, tzinfo=UTC).timestamp())


@asynccontextmanager
async def prometheus(folder, *jobs):
    config, address = folder / "config.yaml", f"127.0.0.1:{free_port()}"
    config.write_text(yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
    flags = f"--config.file={config}", f"--web.listen-address={address}"
    storage = f"--storage.tsdb.path={folder}/data", "--storage.tsdb.retention.time=100y"
    command = await downloads.prometheus(), *flags, *storage
    process, url = Process("prometheus", command, folder / "log"), f"http://{address}"
    try:
        async with connect(Access(url)) as server:
            await process.wait_until(lambda: server.at(0, "up"))
        yield url
    finally:
        await process.stop()


async def ask(url, period, by=("team",), match=None, now=None):
    async with connect(Access(url, match=match)) as server:
        return await report(server, period, by, {}, UTC, now or time.time())


async def test_restarts_and_changes_of_leader_count_nothing_twice(world, tmp_path):
    lab = await world.team("lab")
    for model, use in (("T4", {"gpuslice.io/simulated-use": "4Gi,10%"}), ("A10", {})):
        await world.add(node(model.lower(), [16], model=model, labels={SIMULATED: "true"}))
        asks = {"memory": "8Gi", "annotations": {"gpuslice.io/models": model} | use}
        await world.add(pod(model.lower(), namespace=lab, **asks))
        await world.bound(f"{lab}/{model.lower()}")
    await world.stop("allocator", "simulated-nodes")
    period = Period(time.time(), time.time() + HOUR)
    first, kubelet = [await world.start(n, ready=False) for n in ("allocator", "simulated-nodes")]
    await eventually(lambda: counts(world, "allocator"))
    second = await world.start("allocator", name="second", ready=False)

    # Two jobs scrape everything, as a pair of replicas would. One overwrites `namespace`.
    targets = {"targets": [f"127.0.0.1:{each.port}" for each in (first, second, kubelet)]}
    plain = {"job_name": "plain", "static_configs": [targets]}
    rude = {"job_name": "rude", "static_configs": [targets | {"labels": {"namespace": "gpuslice"}}]}

    async with prometheus(tmp_path, plain, rude) as url, connect(Access(url)) as server:

        async def scraped(metric, count):
            found = await growth(server, metric, Period(period.start, time.time()))
            assert len(found) >= count
            return sorted(Period(born(key), born(key) + each.last) for key, each in found.items())

        await eventually(lambda: scraped(USED, 1))
        terms = await eventually(lambda: scraped(TERM, 1))
        first.send(signal.SIGSTOP)
        kubelet.kill()
        kubelet.start()
        try:
            await eventually(lambda: counts(world, "second"))
        finally:
            first.send(signal.SIGCONT)  # It still believes that it leads.
        terms = await eventually(lambda: scraped(TERM, len(terms) + 1))
        await second.stop()
        second.start()
        await eventually(lambda: scraped(TERM, len(terms) + 1))
        await eventually(lambda: scraped(USED, 2))

        async def adds_up():
            found, terms = (
                await ask(url, period, ("namespace", "team", "model")),
                await scraped(TERM, 3),
            )
            assert all(one.end < other.start for one, other in pairwise(terms))
            a10, t4 = found.rows
            assert t4.names == {"namespace": lab, "team": "lab", "model": "T4"}
            half = pytest.approx(sum(term.seconds for term in terms) / 2 / HOUR, abs=2e-6)
            assert (a10.booked_gpu_hours, t4.booked_gpu_hours) == (half, half)
            assert (a10.used_gpu_hours, found.warnings, found.final) == (None, [], False)
            measured = t4.measured_gpu_hours
            assert 0 < measured < (time.time() - period.start) / 2 / HOUR
            used = pytest.approx((measured / 2, measured / 5), abs=2e-6)
            assert (t4.used_gpu_hours, t4.busy_gpu_hours) == used
            lapses = [Period(one.end, other.start) for one, other in pairwise(terms)]
            told = [(gap.start.timestamp(), gap.end.timestamp()) for gap in found.gaps]
            assert (
                pytest.approx(tuple(max(lapses, key=lambda each: each.seconds)), abs=0.51) in told
            )
            return True

        await eventually(adds_up)


async def counts(world, allocator):
    return await world.metric(allocator, TERM.name)


class Past:
    """What a Prometheus would have scraped. Times are in days since November began."""

    def __init__(self):
        self.lines = defaultdict(list)

    def add(self, metric, rate, start, end, *, seen, **labels):
        start, end = (round(NOVEMBER + day * DAY) for day in (start, end))
        labels["series_id"] = f"{start}.000-{labels.get('namespace')}{labels.get('model', '')[-2:]}"
        name = metric.name + "{" + ",".join(f"{k}={json.dumps(v)}" for k, v in labels.items()) + "}"
        self.lines[metric] += [
            f"{name} {rate * (min(at, end) - start)} {at}\n"
            for at in range(start + SCRAPES, end + LINGER, SCRAPES)
            if seen((at - NOVEMBER) / DAY)
        ]

    async def write(self, folder):
        text = "".join(line for own in self.lines.values() for line in own)
        (folder / "past").write_text(text + "# EOF\n")
        command = "promtool", "tsdb", "create-blocks-from", "--max-block-duration=5000h"
        await execute(*command, "openmetrics", folder / "past", folder / "data")


def add_april(past):
    first, always = (APRIL - NOVEMBER) / DAY, {"seen": lambda day: True}
    lapse = first + 10 + (9.5 * HOUR + 2) / DAY
    research = {"namespace": "research", "team": "research", "model": "NVIDIA H100", **always}
    serving = {"namespace": "serving", "team": "serving", "model": "NVIDIA A10", **always}
    for start, end in ((first - 1, lapse), (lapse + 14 / DAY, first + 31)):
        past.add(TERM, 1, start, end, **always)
        past.add(BOOKED, 2, start, end, **research)
        past.add(BOOKED, 0.5, start, end, **serving)
    for metric, rate in ((MEASURED, 2), (USED, 1), (BUSY, 0.25)):
        past.add(metric, rate, first + 1, first + 29, **research)


@pytest.fixture(scope="module")
async def past(tmp_path_factory):
    """In `prod`, nobody led for six hours on 11 November, and nothing was scraped on the 21st.

    Of `young`, whose leader began in October, Prometheus keeps only November's last two days.
    April is the month that the manual shows.
    """
    require("promtool")
    folder, past = tmp_path_factory.mktemp("past"), Past()
    prod = {"cluster": "prod", "seen": lambda day: not 20 < day < 21}
    lab = {"namespace": "lab-1", "team": "lab", "model": "NVIDIA H100", **prod}
    for start, end in ((-1, 10), (10.25, 31)):
        past.add(TERM, 1, start, end, **prod)
        past.add(BOOKED, 2, start, end, **lab)
    for replica in "ab":
        past.add(
            BOOKED, 0.5, 3, 4, namespace="007", team="007", model="=T4", replica=replica, **prod
        )
    for metric, rate in ((MEASURED, 2), (USED, 1), (BUSY, 0.25)):
        past.add(metric, rate, 5, 7, **lab | {"team": "lab-1"})  # Its agent sees no Namespace.
    young = {"cluster": "young", "seen": lambda day: day >= 28}
    past.add(TERM, 1, -20, 31, **young)
    past.add(BOOKED, 1, -20, 31, namespace="web", team="web", model="A10", **young)
    add_april(past)
    await past.write(folder)
    async with prometheus(folder) as url:
        yield url


async def usage(url, *flags):
    own = f"--prometheus-url={url}", "--month=2025-11", '--match=cluster="prod"'
    return (await gpuslice("usage", *own, *flags))[1:]


async def test_the_manuals_month_is_as_it_shows(past, tmp_path):
    shell, export = manual.Shell(tmp_path), manual.command("export GPUSLICE_PROMETHEUS_URL=*")
    await shell.run(export.replace("http://localhost:9090", past))
    await shell.run(manual.command("gpuslice usage *"))


async def test_a_month_as_csv(past):
    out, caveats = await usage(past, "--by=team,model", "--price=H100=2.5", "-o", "csv")
    odd, lab = csv.DictReader(out.splitlines())
    assert float(lab.pop("gap_hours")) == pytest.approx(6 + 24, abs=0.2)
    assert lab == {
        "team": "lab",
        "model": "NVIDIA H100",
        "booked_gpu_hours": "1428.000000",
        "measured_gpu_hours": "96.000000",
        "used_gpu_hours": "48.000000",
        "busy_gpu_hours": "12.000000",
        "cost": "3570.00",
    }
    assert list(odd.values())[:-1] == ["'007", "'=T4", "12.000000", "0.000000", "", "", ""]
    assert "2025-11-11 00:00:00 to 2025-11-11 06:00:00: no allocator counted" in caveats
    assert "to 2025-11-21 23:55:00: Prometheus has no samples" in caveats
    assert "'=T4' has no price" in caveats


async def test_a_month_in_a_time_zone_as_a_table_and_as_json(past):
    flags = "--timezone=America/New_York", "--price=H100=2", "--price=1"
    found = json.loads((await usage(past, *flags, "-o", "json"))[0])
    assert (found["start"], found["end"]) == (
        "2025-11-01T00:00:00-04:00",
        "2025-12-01T00:00:00-05:00",
    )
    assert [(row["names"], row["cost"]) for row in found["rows"]] == [
        ({"team": "007"}, 12),
        ({"team": "lab"}, 2 * 2 * (721 - 6)),
    ]
    assert [gap["cause"] for gap in found["gaps"]] == ["not-counted", "not-scraped"]
    table = [line.split() for line in (await usage(past, *flags))[0].splitlines()]
    assert ["007", "12.00", "0.00", "-", "-", "12.00"] in table
    assert ["TOTAL", "1,442.00", "96.00", "48.00", "12.00", "2,872.00"] in table


async def test_periods_add_up_wherever_they_are_cut(past):
    cuts = [NOVEMBER + days * DAY + 77 for days in (-2, 0, 3.5, 10.1, 20.01, 32)]
    parts = [await ask(past, Period(*each), match='cluster="prod"') for each in pairwise(cuts)]
    booked = sum(part.total.booked_gpu_hours for part in parts)
    assert booked == pytest.approx(2 * (32 * 24 - 6) + 12, abs=1e-4)


async def test_what_retention_has_dropped_is_a_gap_and_not_this_months_use(past):
    found = await ask(past, read_month("2025-11", UTC, time.time()), match='cluster="young"')
    assert found.total.booked_gpu_hours == 48
    assert [(gap.start.day, gap.end.day) for gap in found.gaps] == [(1, 29)]
    with pytest.raises(Outage, match="keep samples that long"):
        await ask(past, read_month("2025-09", UTC, time.time()))


async def test_a_running_month_ends_at_the_last_count_and_two_clusters_are_pointed_out(past):
    now = NOVEMBER + 29 * DAY + 100
    found = await ask(past, read_month(None, UTC, now), now=now)
    assert (found.final, found.end.date().day) == (False, 30)
    assert all(gap.end < found.end for gap in found.gaps)
    assert "More than one allocator led for 24h" in found.warnings[0]
