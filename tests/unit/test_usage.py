"""The counters of GPU-seconds, and the parts of `gpuslice usage` that need no Prometheus."""

import ssl
import time
from datetime import UTC
from fractions import Fraction

import msgspec
import pytest
from aiohttp import web
from prometheus_client import REGISTRY

from gpuslice.allocator.booked import BookedSeconds
from gpuslice.cli import main
from gpuslice.local.pki import Pki
from gpuslice.local.ports import free_port
from gpuslice.usage.period import read_month, read_zone
from gpuslice.usage.prometheus import Access, connect
from gpuslice.usage.spreadsheet import as_text
from gpuslice_core.errors import InputError, Outage
from gpuslice_core.metering.counters import (
    BOOKED,
    BUSY,
    LINGER,
    MEASURED,
    TERM,
    USED,
    Counters,
    born,
)
from gpuslice_core.metering.history import Sample
from gpuslice_core.metering.meter import Meter
from gpuslice_core.model.budget import Namespace
from gpuslice_core.model.objects import NodeObject
from gpuslice_core.model.prices import price_of, read_prices
from gpuslice_core.runtime.service import listening
from tests.support.builders import holder, node, pod, team
from tests.support.desk import Desk, pod_object

NOW = 1_800_000_000  # 15 January 2027.


def samples(metric, source=REGISTRY):
    families = source.collect()
    return [each for family in families for each in family.samples if each.name == metric.name]


def counted(metric, namespace):
    own = (each for each in samples(metric) if each.labels["namespace"] == namespace)
    return {(each.labels["team"], each.labels["model"]): round(each.value, 3) for each in own}


def test_a_series_that_stands_still_is_dropped_and_comes_back_as_a_new_one():
    counters, now = Counters([BOOKED], ["team"]), time.time()
    counters.add(("gone",), [1], now - 3 * LINGER, now - 2 * LINGER)
    assert samples(BOOKED, counters) == []
    counters.add(("gone",), [0.5], now - 30, now - 20)
    counters.add(("gone",), [1], now - 10, now)
    (back,) = samples(BOOKED, counters)
    assert back.value == pytest.approx(15)
    assert born(back.labels["series_id"]) == pytest.approx(now - 30, abs=0.01)


def test_bookings_count_by_their_charge_for_as_long_as_they_last():
    own, now = {"namespace": "counted"}, time.time()
    desk = Desk(team("counted", "lab"), node("n1", [16, 16]), node("n2", [80], model="H100"))
    desk.add(pod("large", memory="40Gi", **own), pod("whole", gpu=1, **own))
    desk.add(pod("busy", memory="2Gi", compute=25, **own), pod("waits", gpu=4, **own))
    seconds = BookedSeconds(desk.planner.snapshot)
    seconds.begin_term(now)
    seconds.count(now + 10)
    assert counted(BOOKED, "counted") == {("lab", "T4"): 12.5, ("lab", "H100"): 5}

    desk.remove("whole")
    desk.planner.set_node("n2", None)
    desk.add(team("counted", "other"))
    seconds.count(now + 30)
    after = {("lab", "T4"): 12.5, ("lab", "H100"): 5, ("other", "T4"): 5}
    assert counted(BOOKED, "counted") == after

    seconds.count(now + 1000)  # A stall.
    seconds.count(now + 1004)
    assert counted(BOOKED, "counted") == after | {("other", "T4"): 6}
    terms = {round(born(each.labels["series_id"]) - now): each.value for each in samples(TERM)}
    assert (terms[0], terms[1000]) == pytest.approx((30, 4))


async def test_use_counts_only_while_it_is_measured():
    class Api:
        async def send(self, *_, **__):
            return b"{}"

    meter, now = Meter(Api(), poll=2), time.time()
    host = msgspec.convert(node("n1", [16]), NodeObject)
    pods = {"a": pod_object(holder("a", "n1", 0, 8, namespace="metered"))}
    namespaces = {"metered": Namespace({"gpuslice.io/team": "lab"})}
    for after, sample in (
        (0, Sample(4096, 100)),  # Nothing is known of the time before.
        (10, Sample(4096, 10)),
        (20, Sample(4096, 80)),
        (30, Sample(4096, None)),
        (500, Sample(4096, 100)),  # The agent hung.
    ):
        await meter.update(host, pods, namespaces, {"a": {"n1-0": sample}}, now + after)
    found = [counted(metric, "metered")["lab", "T4"] for metric in (MEASURED, USED, BUSY)]
    assert found == [10, 2.5 + 8, 1 + 8]


def test_a_month_follows_the_clocks_of_its_zone():
    paris, utc = (read_month("2026-10", read_zone(z), NOW) for z in ("Europe/Paris", "utc"))
    assert (utc.start - paris.start, paris.seconds) == (2 * 3600, (31 * 24 + 1) * 3600)
    assert read_month("2026-12", UTC, NOW).end == read_month(None, UTC, NOW).start


def test_a_model_takes_the_longest_price_that_names_it_in_whole_words():
    prices = read_prices("a10=0.6, H100=2.5, H100 NVL=3")
    models = "NVIDIA A10", "NVIDIA A100-SXM4-80GB", "NVIDIA-H100-PCIe", "NVIDIA H100 NVL"
    assert [price_of(model, prices) for model in models] == [Fraction("0.6"), None, 2.5, 3]
    assert read_prices("A10=.75") == {"A10": 0.75}
    assert price_of("T4", read_prices("A10=1,0")) == 0


def test_a_price_names_a_model_whatever_separates_its_words():
    prices = read_prices("H100=2.5, H100 NVL=3, Tesla-T4=1, -=9")
    models = "NVIDIA-H100-NVL", "Tesla T4", "Orin (nvgpu)", "?"
    assert [price_of(model, prices) for model in models] == [3, 1, None, None]
    assert price_of("Tesla T4", read_prices("Tesla-T4=1, Tesla T4=2")) == 2


@pytest.mark.parametrize(
    ("read", "words"),
    [
        (lambda: read_month("2026-13", UTC, NOW), "such as 2026-11"),
        (lambda: read_month("2027-02", UTC, NOW), "has not begun"),
        (lambda: read_zone("Europe"), "Europe/Paris"),
        (lambda: read_prices("H100=nan"), "H100=2.50"),
        (lambda: read_prices("H100=1,h100=2"), "two for 'h100'"),
        (lambda: read_prices("H100=-1"), "H100=2.50"),
        (lambda: read_prices("H100=2,50,A10=0,60"), "two for the rest"),
    ],
)
def test_bad_input_is_named(read, words):
    with pytest.raises(InputError, match=words):
        read()


@pytest.mark.parametrize(
    ("given", "warned"),
    [
        (["H100=2,50"], True),
        (["A10=1.5,H100=2,50"], True),
        (["H100=2.50,1"], False),
        (["H100=2,1.00"], False),
        (["H100=2", "50"], False),
    ],
)
def test_a_price_that_may_have_a_decimal_comma_is_warned_of(capsys, given, warned):
    main.commands["usage"].make_context(
        "usage", ["--prometheus-url=x", *(f"--price={each}" for each in given)]
    )
    assert ("write H100=2.50" in capsys.readouterr().err) == warned


def test_names_stay_text_in_a_spreadsheet():
    for name in ("=1+1", "+1", "-1", "@x", " =1", "007", "1e5", "2026-11", "mar-1", "TRUE", "1.10"):
        assert as_text(name) == f"'{name}"
    for name in ("research", "T4", "e2e", "3g.40gb", "march", "team-1", "NVIDIA A10"):
        assert as_text(name) == name
    assert as_text("x;=1\r\n=2") == r"x;'=1\r\n=2"


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (Access("localhost:9090"), "http://localhost:9090"),
        (Access("http://me:1/hunter2@127.0.0.1"), "percent-encoded"),
        (Access("http://me:hunter2@127.0.0.1", token="t"), "either"),
        (Access("http://127.0.0.1", token="hunter2\nx"), "one line"),
        (Access("http://127.0.0.1", ca_file="/nonexistent"), "cannot read /nonexistent"),
        (Access("http://127.0.0.1", match="cluster=prod"), 'cluster="prod"'),
    ],
)
async def test_bad_access_is_refused_without_showing_a_secret(access, words):
    with pytest.raises(InputError, match=words) as refusal:
        await connect(access).__aenter__()
    assert "hunter2" not in str(refusal.value)


async def test_a_gateway_gets_the_token_and_the_tenant_and_its_refusals_are_explained(tmp_path):
    async def query(request):
        if request.headers.get("Authorization") != "Bearer hunter2":
            raise web.HTTPUnauthorized
        if request.query["query"] == "heavy":
            return web.json_response({"status": "error", "error": "too many samples"}, status=422)
        partial = {"warnings": [f"a store of {request.headers['X-Scope-OrgID']} is down"]}
        result = [{"metric": {}, "value": [1, "2.5"]}]
        return web.json_response({"status": "success", "data": {"result": result}, **partial})

    async def ask(access, query="up"):
        async with connect(access) as server:
            return (await server.at(1, query))[0].value[1], server.warnings

    (pki := Pki(tmp_path)).create()
    tls, port, app = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_port(), web.Application()
    tls.load_cert_chain(pki.certificate, pki.key)
    app.router.add_get("/prom/api/v1/query", query)
    good = Access(f"https://127.0.0.1:{port}/prom/", "hunter2\n", str(pki.certificate), "lab")
    async with listening(app, ("127.0.0.1", port), "", tls):
        assert await ask(good) == (2.5, {"a store of lab is down"})
        for change, words in (
            ({"token": "other"}, "401. See --prometheus-token"),
            ({"ca_file": None}, "not trusted. See --prometheus-ca"),
            ({"url": good.url + "graph"}, "404, and not as its query API"),
        ):
            with pytest.raises(Outage, match=words):
                await ask(good._replace(**change))
        with pytest.raises(Outage, match="too many samples"):
            await ask(good, "heavy")
    with pytest.raises(Outage, match=f"Cannot reach Prometheus at 127.0.0.1:{port}") as outage:
        await ask(Access(f"http://me:hunter2@127.0.0.1:{port}"))
    assert "hunter2" not in str(outage.value)
