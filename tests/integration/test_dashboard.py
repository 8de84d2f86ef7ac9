import json

import aiohttp
import pytest
from playwright.async_api import expect

from gpuslice.local.nodes import create_all
from gpuslice.local.ports import free_port
from gpuslice_core.kube import listing
from tests.support.browser import chromium
from tests.support.builders import holder, node, pod
from tests.support.needs import require
from tests.support.world import pod_path

expect.set_options(timeout=30_000)
HOSTILE = """"'></span><img src=x onerror=alert(1)><script>alert(1)</script>${1}"""


@pytest.fixture(scope="module")
async def browser():
    require("chromium")
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def visit(browser, shared_world):
    """Starts the dashboard and opens its page, which must ask nobody else and raise no error."""
    page = await browser.new_page()
    origins, errors = set(), []
    page.on("request", lambda request: origins.add(request.url.split("/")[2]))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog))
    page.on("console", lambda said: "Policy" in said.text and errors.append(said.text))

    async def visit(*flags, query=""):
        dashboard = await shared_world.start("dashboard", *flags)
        await page.goto(f"http://127.0.0.1:{dashboard.port}/{query}")
        await expect(page.locator("#pulse")).to_have_text("Live")
        return page

    yield visit
    await page.close()
    assert errors == []
    assert len(origins) == 1


async def test_the_page_follows_pods_onto_cards_into_the_line_and_off_a_lost_node(world, visit):
    page = await visit()
    await expect(page.locator("#hint")).to_have_text("No node has cards yet.")
    await world.add(node("n1", [16]), pod("first", memory="12Gi"))
    await expect(page.locator(".pod")).to_have_text(["first"])
    part, whole = [await page.locator(each).bounding_box() for each in (".pod", ".bar")]
    assert part["width"] / whole["width"] == pytest.approx(12 / 16, abs=0.01)

    await world.add(pod("second", memory="8Gi"), pod("third", memory="8Gi"))
    await expect(page.locator("#waiting")).to_contain_text("without room for 8Gi")
    await expect(page.locator("#waiting")).to_contain_text("1 more like it")
    await expect(page.locator("#stranded li")).to_have_text(["n14 GiB"])

    await world.delete_node("n1")
    await expect(page.locator("#cleanups li").first).to_contain_text("default/first<1m ago")
    await expect(page.locator(".node")).to_have_count(0)


async def test_filters_combine_and_survive_a_reload(bare, visit):
    team = await bare.namespace()
    await bare.add(node("n1", [16]), node("n10", [16, {"model": "A100"}]))
    await bare.add(node("m", [16], taints=[{"key": "team", "effect": "NoSchedule"}]))
    await bare.add(holder("a", "n1", 0, 4), holder("b", "n10", 1, 4, namespace=team))
    page = await visit()
    nodes = page.locator(".node h3 .name")
    await expect(nodes).to_have_text(["m", "n1", "n10"])
    await expect(page.locator(".node").first).to_contain_text("Taint team:NoSchedule")

    await page.get_by_label("Node").fill("N")
    await expect(nodes).to_have_text(["n1", "n10"])
    await page.get_by_label("Model").select_option("A100")
    await page.reload()
    await expect(page.locator(".pod")).to_have_text(["b"])
    await expect(page.locator(".card")).to_have_count(1)
    await page.get_by_label("Namespace").select_option("default")
    await expect(page.locator("#hint")).to_have_text("No card matches.")

    await page.get_by_text("Clear").click()
    await page.locator("#namespaces").get_by_text(team).click()
    await expect(nodes).to_have_text(["n10"])
    await page.get_by_text("Clear").click()
    await nodes.get_by_text("n1", exact=True).click()
    await expect(nodes).to_have_text(["n1"])


async def test_what_users_wrote_stays_text(bare, visit):
    card = {"model": HOSTILE, "healthy": False, "problem": HOSTILE}
    broken = {"gpuslice.io/inventory": json.dumps({"v": HOSTILE})}
    await bare.add(node("n1", [card]), node("n2", annotations=broken))
    victim = await bare.add(pod("p", gpu=1))
    said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    await bare.set_status("p", conditions=[said | {"message": HOSTILE + "x" * 5000}])
    await bare.add(
        {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e", "namespace": "default"}}
        | {"type": "Warning", "reason": "NodeVanished", "source": {"component": "gpuslice"}}
        | {"involvedObject": victim["metadata"] | {"name": HOSTILE}, "message": HOSTILE}
        # Events outlive their tests, and the page shows only the newest.
        | {"lastTimestamp": victim["metadata"]["creationTimestamp"]}
    )
    page = await visit()
    for place in (".models", ".node .trouble", "#waiting", "#cleanups .name", "[name=model]"):
        await expect(page.locator(place).filter(has_text=HOSTILE)).to_have_count(1)
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    await page.get_by_label("Model").select_option(HOSTILE)
    await page.reload()
    await expect(page.locator(".node")).to_have_count(1)
    await expect(page.locator("img, script")).to_have_count(2)  # Its own logo and script.


async def test_the_page_says_when_it_is_out_of_date_and_recovers(bare, proxy, visit):
    await bare.add(node("n1", [16]), holder("a", "n1", 0, 4))
    page = await visit(proxy.flag)
    proxy.answer("GET /api/v1/pods", 503)
    proxy.cut_watches()
    await expect(page.locator("#pulse")).to_have_text("Out of date")
    await expect(page.locator(".pod")).to_have_text(["a"])

    await bare.call("DELETE", pod_path("a"), {"gracePeriodSeconds": 0})
    proxy.rules.clear()
    await expect(page.locator(".pod")).to_have_count(0)
    await expect(page.locator("#problem")).to_be_hidden()
    await bare.stop("dashboard")
    await expect(page.locator("#problem")).to_contain_text("does not answer")


async def test_a_large_cluster_is_drawn_small_and_a_change_redraws_one_node(bare, visit):
    await create_all(bare.api, listing.NODES.path, (node(f"n{i}", [16] * 8) for i in range(60)))
    page = await visit()
    await expect(page.locator(".compact .bars i")).to_have_count(480)
    await page.evaluate("document.querySelectorAll('.node').forEach((n) => (n.dataset.old = 1))")
    await bare.add(holder("a", "n7", 3, 4))
    await expect(page.locator(".node:not([data-old])")).to_have_text(["n7"])
    await page.get_by_text("n7", exact=True).click()
    await expect(page.locator(".pod")).to_have_text(["a"])


async def test_it_only_reads_and_only_under_its_own_names(bare):
    port = free_port()
    flags = (f"--page-listen=127.0.0.1:{port}", "--allow-host=gpus.example")
    dashboard = await bare.start("dashboard", *flags)

    async def status(method, host, port=port):
        url = f"http://127.0.0.1:{port}/state.json"
        async with aiohttp.request(method, url, headers={"Host": host}) as reply:
            return reply.status

    for host in ("localhost:9807", "[::1]:9807", "GPUs.example"):
        assert await status("GET", host) == 200
    assert await status("GET", "rebound.example") == 403
    assert await status("POST", "localhost") == 405
    assert await status("GET", "localhost", dashboard.port) == 404
