import asyncio
import json
import re
import time

import aiohttp
import pytest
from playwright.async_api import expect

from gpuslice.local.cluster import until_ready
from gpuslice.local.nodes import create_all
from gpuslice.local.ports import free_port
from gpuslice_core.kube import listing
from gpuslice_core.model.report import Layer, Limit, Limits, Report, Use, write_report
from tests.support.browser import chromium
from tests.support.builders import claim, gang, holder, member, mounts, node, pod, workload
from tests.support.installation import installed
from tests.support.needs import require
from tests.support.world import eventually, gpuslice

expect.set_options(timeout=30_000)
HOSTILE = """"'></span><img src=x onerror=alert(1)><script>alert(1)</script>${1}"""
PHONE = {"width": 390, "height": 844}
COLOURS = "(all) => all.map((each) => getComputedStyle(each).backgroundColor)"
FITS = "document.documentElement.scrollWidth <= innerWidth"
TOO_SMALL = """[...document.querySelectorAll('a, input')]
  .filter((each) => each.getBoundingClientRect().height < 44).map((each) => each.textContent)"""


@pytest.fixture(scope="module")
async def browser():
    require("chromium")
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def page(browser):
    """It must ask nobody but the dashboard, and raise no error."""
    page = await browser.new_page(has_touch=True)
    origins, errors = set(), []
    page.on("request", lambda request: origins.add(request.url.split("/")[2]))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog))
    page.on("console", lambda said: "Policy" in said.text and errors.append(said.text))
    yield page
    await page.close()
    assert errors == []
    assert len(origins) == 1


@pytest.fixture
def visit(page, shared_world):
    """Opens an address. The first call starts the dashboard, with its flags."""

    async def visit(query="", *flags):
        if "dashboard" not in shared_world.cluster.processes:
            await shared_world.start("dashboard", *flags)
        await page.goto(f"http://127.0.0.1:{shared_world.process('dashboard').port}/?{query}")
        # Most tests run no allocator, which the page notices if they are slow.
        await expect(page.locator("#pulse")).to_have_text(re.compile("Live|Stalled"))

    return visit


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def fact(page, label):
    return page.locator(f'dl > [data-key="{label}"] dd')


def figure(page, label):
    return page.locator(f'.figure[data-key="{label}"] b')


def event(about, reason, message, name=None):
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": reason.lower(), "namespace": about["metadata"]["namespace"]},
        "type": "Warning",
        "reason": reason,
        "source": {"component": "gpuslice"},
        "involvedObject": about["metadata"] | {"name": name or about["metadata"]["name"]},
        "message": message,
        "lastTimestamp": about["metadata"]["creationTimestamp"],
    }


async def test_it_follows_a_borrower_that_is_preempted_and_an_owner_that_loses_its_node(
    world, page, visit
):
    lab, other = await world.team(guarantee="16Gi", limit="32Gi"), await world.namespace()
    await world.add(node("node-4", [16]), pod("guest", namespace=other, memory="12Gi"))
    await visit()
    await expect(page.locator(".slice")).to_have_text(["guest"])
    part, whole = [await page.locator(each).bounding_box() for each in (".slice", ".bar")]
    assert part["width"] / whole["width"] == pytest.approx(12 / 16, abs=0.01)
    await expect(panel(page, "Teams")).to_contain_text("no guarantee · borrowed 12 GiB")
    await expect(panel(page, "Teams")).to_contain_text("guarantee 16 GiB · limit 32 GiB")

    await world.add(pod("owner", namespace=lab, memory="8Gi"))
    await expect(panel(page, "Queue")).to_contain_text(re.compile("guaranteed.*nominatednode-4"))
    await link(panel(page, "Recent evictions"), f"{other}/guest").click()
    await expect(page.locator(".heading")).to_contain_text("terminating")
    await expect(panel(page, "Recent evictions")).to_contain_text(f"by {lab}/owner on node-4.")
    await link(page, "node-4").click()
    await expect(panel(page, "Nominated for this node")).to_contain_text("owner")

    await world.delete(f"{other}/guest")
    await expect(panel(page, "Card 0").locator("tbody tr")).to_have_text(
        [re.compile("owner.*8 GiBguaranteed")]
    )
    await world.add(node("node-40", [16]))
    await world.delete_node("node-4")
    await expect(page.locator("h1")).to_have_text("node-4 no longer exists")
    await expect(panel(page, "Recent evictions")).to_contain_text(f"{lab}/ownernode vanished")
    await expect(page.locator("main")).not_to_contain_text("node-40")


async def test_every_waiting_pod_can_be_reached_in_the_order_and_with_the_advice_of_why(
    bare, page, visit
):
    lab = await bare.team(mirrored=False, guarantee="16Gi")
    urgent = await bare.patient_class(100)
    await bare.add(node("n1", [16]), holder("full", "n1", 0, 16))
    await bare.add(*(pod(f"like-{i:02}", memory="8Gi") for i in range(55)))
    await bare.add(*gang("train", 3, memory="4Gi", priorityClassName=urgent))
    await bare.add(member("alone", "short", 2, memory="4Gi"))
    await bare.add(pod("owed", namespace=lab, memory="8Gi"))
    await visit("view=queue")
    names = panel(page, "Waiting").locator("li .line > a")
    first = [f"{lab}/owed", "default/train", *(f"default/like-{i:02}" for i in range(48))]
    await expect(names).to_have_text(first)
    await expect(panel(page, "Without a turn")).to_contain_text("1 of 2 pods exist")

    await link(page, "Next").click()
    await link(page, "default/like-54").click()
    await expect(fact(page, "Place in the queue")).to_have_text("57 of 57")
    access = f"--kubeconfig={bare.cluster.kubeconfig}"
    answer = json.loads((await gpuslice("why", "like-54", "-o", "json", access))[1])
    assert answer["help"]
    for sentence in (answer["summary"], *answer["help"]):
        await expect(panel(page, "Why it waits")).to_contain_text(sentence)

    await page.go_back()
    await expect(names).to_have_count(7)
    await page.go_back()
    await link(panel(page, "Waiting"), "default/train").click()
    await expect(fact(page, "Place in the queue")).to_have_text("2 of 57")
    await expect(panel(page, "Waiting members").locator("tbody tr")).to_have_count(3)
    await expect(panel(page, "Why it waits")).to_contain_text("gang train")


async def test_a_namespace_is_measured_against_the_pool_and_filters_narrow_each_other(
    bare, page, visit
):
    lab, late = await bare.namespace(), await bare.namespace()
    cordon = {"gpuslice.io/cordoned-gpus": "z-0"}
    await create_all(bare.api, listing.NODES.path, (node(f"n{i}", [16] * 8) for i in range(51)))
    await bare.add(node("z", [16, {"model": "A100"}], annotations=cordon))
    await bare.add(holder("a", "z", 0, 16), holder("b", "z", 1, 8, namespace=lab))
    await bare.add(pod("c", namespace=late, memory="99Gi"))
    await visit()
    await expect(page.locator(".tile").first).to_contain_text(re.compile("^z.*cordoned16/16"))
    await link(page, "Teams").click()
    await expect(panel(page, "Namespaces").locator("td.name")).to_have_text(["default", lab, late])
    colours = await page.locator("td .swatch").evaluate_all(COLOURS)
    assert len(set(colours)) == 3

    await link(panel(page, "Namespaces"), lab).click()
    await expect(figure(page, "Share of the pool")).to_have_text("<1%")
    await expect(figure(page, "Free in the pool")).to_have_text("6,536GiB")
    await link(page, "z").click()
    await expect(page.locator("h1")).to_have_text("z")
    await page.go_back()
    await expect(page.locator("h1")).to_have_text(lab)

    await link(page, "Nodes").click()
    tiles, offered = page.locator(".tile h3 > :first-child"), page.get_by_label("namespace")
    await expect(tiles).to_have_text([f"n{i}" for i in range(30)])
    await expect(offered.locator("a")).to_have_text(["default", lab])
    await link(page, "A100").click()
    await page.reload()
    await expect(tiles).to_have_text(["z"])
    await expect(offered.locator("a")).to_have_text([lab])
    assert await offered.locator(".swatch").evaluate_all(COLOURS) == colours[1:2]
    await visit("view=nodes&nodes-page=999")
    await expect(tiles.last).to_have_text("z")
    await visit("namespace=nowhere")
    await expect(page.locator("h1")).to_have_text("There is no namespace nowhere")


async def test_the_keyboard_finds_a_pod_with_its_use_and_its_limit_and_keeps_its_focus(
    bare, page, visit
):
    uid = (await bare.add(holder("notebook", "n1", 0, 12)))["metadata"]["uid"]
    now = int(time.time())
    use = Use(now - 7200, 2048, 3072, 0, idle_since=now - 3 * 3600 - 60)
    limit = Limit(Layer.LIMITER, over_budget=2)
    report = write_report(Report(now, {uid: use}, Limits.MEMORY, Layer.DRIVER, {uid: limit}))
    await bare.add(node("n1", [16], annotations={"gpuslice.io/report": report}))
    await bare.add(workload("Deployment", "shop", pod("", memory="1Gi"), replicas=2))
    await visit("node=n1")
    await expect(fact(page, "Hard limits")).to_have_text("memory, by the driver")

    # A new row comes before the focused one, and the figures around it change.
    await link(panel(page, "Card 0"), "default/notebook").focus()
    await bare.add(holder("early", "n1", 0, 1))
    await expect(page.locator("td.name")).to_contain_text(["early", "notebook"])
    await page.keyboard.press("Enter")
    await expect(fact(page, "Used")).to_have_text("2 GiB of 12 GiB")
    await expect(fact(page, "Could ask for")).to_have_text("4 GiB")
    await expect(fact(page, "Held by")).to_have_text("limiter2 refusals")
    await expect(page.locator(".heading")).to_contain_text("idle 3h")

    await page.keyboard.type("/SHOP")
    await expect(panel(page, "Waiting").locator("li")).to_have_count(2)
    await page.keyboard.press("Enter")
    await expect(link(page, "default/Deployment/shop")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(figure(page, "Waiting")).to_have_text("2pods")
    await page.go_back()
    await expect(page.get_by_label("Search")).to_have_value("SHOP")
    await page.go_back()
    await expect(page.locator("h1")).to_have_text("default/notebook")

    await visit("view=use&show=idle")
    await expect(page.locator("td.name")).to_contain_text(["notebook"])
    await expect(page.locator("td.name")).to_have_count(1)


async def test_on_a_phone_each_view_fits_and_what_users_wrote_stays_text(bare, page, visit):
    card = {"model": HOSTILE, "healthy": False, "problem": HOSTILE}
    broken = {"gpuslice.io/inventory": json.dumps({"v": HOSTILE})}
    long = "very-" * 20 + "long"
    await bare.add(node("n1", [card, 16]), node("n2", annotations=broken), holder(long, "n1", 1, 4))
    victim = await bare.add(holder("ghost", "lost", 0, 4), pod("p", gpu=1))
    said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    await bare.set_status("p", conditions=[said | {"message": HOSTILE + "x" * 5000}])
    await bare.add(event(victim, "NodeVanished", HOSTILE, name=HOSTILE))
    await page.set_viewport_size(PHONE)
    await visit()
    for title in ("Queue", "Nodes", "Models", "Recent evictions"):
        await expect(panel(page, title)).to_contain_text(HOSTILE)
    assert (await link(panel(page, "Queue"), "default/p").bounding_box())["y"] < PHONE["height"]

    async def check(title):
        await expect(page.locator("h1")).to_contain_text(title)
        assert await page.evaluate(FITS), title
        assert await page.evaluate(TOO_SMALL) == []
        await expect(page.locator("img, script")).to_have_count(2)  # Its own logo and script.

    await check("Overview")
    for tab in ("Queue", "Teams", "Use", "Evictions", "Nodes"):
        await page.get_by_role("navigation").get_by_text(tab).tap()
        await check(tab)
    await link(page, HOSTILE).tap()
    await expect(page.locator(".tile")).to_have_count(1)
    await page.locator(".tile").tap()
    await check("n1")
    await link(page, f"default/{long}").tap()
    await check(long)
    await page.get_by_label("Search").fill(HOSTILE)
    await check(HOSTILE)
    await visit("q=ghost")
    await expect(panel(page, "Due to be cleaned up")).to_contain_text("default/ghost")
    await visit("node=lost")
    await link(panel(page, "Due to be cleaned up"), "default/ghost").tap()
    await check("has lost its node")
    await bare.delete("ghost")


async def test_each_kind_of_clean_up_shows_with_its_cause(world, page, visit):
    lab = await world.namespace()
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    await world.add(node("down", [16], ready=False, taints=[taint]))
    tolerant = {"namespace": lab, "tolerations": [{"operator": "Exists"}]}
    stuck = await world.add(holder("stuck", "down", 0, 4, **tolerant))
    await world.delete(f"{lab}/stuck", grace=3600)
    await visit(f"view=evictions&namespace={lab}")
    causes = panel(page, "Recent evictions").locator(".badge")
    await expect(causes).to_have_text(["node out of service"])

    # The tests of the binder, gc and the agent show that they record these.
    others = {
        "Moved": "moved",
        "GangEvicted": "gang broken",
        "EvictedForOveruse": "overuse",
        "ReservationRevoked": "not bound in time",
    }
    for reason in ("MemoryOveruse", *others):
        await world.add(event(stuck, reason, f"As {reason} says."))
    for reason, cause in others.items():
        row = page.locator("li", has_text=f"As {reason} says.")
        await expect(row.locator(".badge")).to_have_text(cause)
    await expect(causes).to_have_count(5)


async def test_it_says_how_old_its_data_is_and_an_open_tab_outlives_a_restart(
    bare, proxy, page, visit
):
    await bare.add(*(node(f"n{i}", [16] * 4) for i in range(12)), holder("a", "n1", 0, 4))
    await page.clock.install()
    await visit("", proxy.flag)
    warnings = page.get_by_role("alert")
    proxy.answer("GET /api/v1/pods", 503)
    proxy.cut_watches()
    await expect(page.locator("#pulse")).to_have_text("Out of date")
    await expect(page.locator(".slice")).to_have_text(["a"])
    await page.evaluate("scrollTo(0, 9999)")
    await expect(warnings).to_be_in_viewport()
    await expect(warnings).to_contain_text(re.compile(r"What you see is \d+s old"))

    await bare.delete("a")
    proxy.rules.clear()
    await expect(page.locator(".slice")).to_have_count(0)
    await expect(warnings).to_be_empty()
    await bare.stop("dashboard")
    await expect(warnings).to_contain_text("does not answer")

    # No allocator runs here, which is how a hung one looks.
    await asyncio.gather(bare.start("dashboard"), bare.add(pod("unheard", gpu=1)))
    await expect(panel(page, "Queue")).to_contain_text("unheard")
    await page.clock.fast_forward("05:00")
    await expect(warnings).to_contain_text(re.compile(r"not answered 1 pod, the oldest for \dm"))
    await expect(page.locator("#pulse")).to_have_text("Stalled")

    # It had given every pod a reason before it hung, and since then room has come free.
    await bare.add(pod("huge", memory="99Gi"))
    said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    for name in ("huge", "unheard"):
        await bare.set_status(name, conditions=[said | {"message": "0/12 nodes are available."}])
    await expect(warnings).to_contain_text(re.compile(r"not bound a pod that has had room for \dm"))
    await bare.delete("unheard")
    await expect(page.locator("#pulse")).to_have_text("Live")


async def test_the_page_of_the_manifests_needs_its_rights_and_does_without_namespaces(bare, page):
    lab = await bare.team(mirrored=False, guarantee="T4=1", limit="32Gi")
    await bare.add(node("n1", [16]), claim("data", namespace=lab))
    await bare.add(pod("p", namespace=lab, gpu=1, volumes=mounts("data")))
    async with installed(bare) as installation:
        address = installation.moved["127.0.0.1:9807"] = f"127.0.0.1:{free_port()}"
        await until_ready(await installation.run("dashboard"))
        await page.goto(f"http://{address}/?pod={lab}/p")
        await expect(panel(page, "Why it waits")).to_contain_text("describe pvc")
        await link(fact(page, "Team"), lab).click()
        await expect(panel(page, "Budget").locator(".budget")).to_contain_text(
            ["T4: holds 0 cards · guarantee 1 card", "All models: holds 0 GiB · limit 32 GiB"]
        )

        reading = {"apiGroups": [""], "resources": ["nodes", "pods", "events"]}
        rules = {"rules": [reading | {"verbs": ["list", "watch"]}]}
        roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
        for role in ("gpuslice-dashboard", "gpuslice-answers"):
            await bare.call("PATCH", f"{roles}/{role}", rules)
        await until_ready(await installation.run("dashboard"))
        await link(page, "Overview").click()
        await expect(page.get_by_role("alert")).to_contain_text("Teams are not shown")
        await expect(page.locator(".tile")).to_have_count(1)


async def test_it_only_reads_under_its_own_names_and_takes_any_address(bare):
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

    async def view(query):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/state.json?{query}") as reply:
            return (await reply.json())["view"]

    async def has_node():
        return ((await view("node=n1")) or {}).get("node")

    await eventually(lambda: view(""))
    await bare.add(node("n1", [16]))
    await eventually(has_node)  # Also for a client that sends no ETag.
    for key in ("view", "pod", "gang", "workload", "node", "team", "namespace"):
        for value in ("/", "default/", "a/b/c", "%00%ff"):
            assert (await view(f"{key}={value}"))["kind"] == "missing", (key, value)
    for number in ("0", "-1", "x", "9" * 5000):
        assert (await view(f"view=nodes&nodes-page={number}"))["nodes"]["number"] == 1
