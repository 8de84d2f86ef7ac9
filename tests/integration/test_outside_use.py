"""Cards that processes without a booking also use, as their node's inventory reports them."""

import json

from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.builders import node, pod
from tests.support.needs import require
from tests.support.world import cards, gpuslice


async def publish(world, gpus):
    annotations = node("n1", gpus)["metadata"]["annotations"]
    await world.patch_node("n1", {"metadata": {"annotations": annotations}})


async def output_of(world, *arguments):
    return (await gpuslice(*arguments, f"--kubeconfig={world.cluster.kubeconfig}"))[1]


async def test_a_pod_takes_another_card_or_waits_until_the_outside_process_ends(world):
    await world.add(node("n1", [{"outsideMiB": 10240}, 16]), pod("a", memory="12Gi"))
    assert cards(await world.bound("a")) == ["n1-1"]
    await world.add(pod("b", memory="12Gi"))
    await world.waits("b", "with memory in use outside gpuslice (10Gi)")

    assert "outside gpuslice  10Gi" in await output_of(world, "status")
    (n1,) = json.loads(await output_of(world, "status", "--output=json"))["nodes"]
    figures = [(card["outsideMemoryMiB"], card["freeMemoryMiB"]) for card in n1["cards"]]
    assert figures == [(10240, 6144), (0, 4096)]
    answer = json.loads(await output_of(world, "why", "b", "--output=json"))
    assert answer["verdict"] == "wait"
    assert "outside gpuslice that hold 10Gi of card 0" in " ".join(answer["help"])

    # The process moves to a's card, which has too little room for both.
    await publish(world, [16, {"outsideMiB": 10240}])
    assert cards(await world.bound("b")) == ["n1-0"]
    booked = [uuid for each in (await world.bookings("n1")).values() for uuid in each["cards"]]
    assert sorted(booked) == ["n1-0", "n1-1"]


async def test_an_exclusive_card_is_full_with_one_small_pod(world):
    await world.add(node("n1", [{"exclusive": True}]), pod("a", memory="1Gi"))
    await world.bound("a")
    await world.add(pod("b", memory="1Gi"))
    await world.waits("b", "exclusive cards, which take one container at a time")
    assert "exclusive: one container at a time" in await output_of(world, "status")
    await world.delete("a")
    await world.bound("b")


async def test_the_dashboard_draws_outside_use_on_its_card(bare):
    require("chromium")
    await bare.add(node("n1", [{"outsideMiB": 10240}]))
    dashboard = await bare.start("dashboard")
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(f"http://127.0.0.1:{dashboard.port}/")
        await expect(page.locator(".bar .outside")).to_have_attribute(
            "title", "10 GiB in use outside gpuslice", timeout=30_000
        )
        assert "6 GiB free" in await page.locator(".card").get_attribute("title")
