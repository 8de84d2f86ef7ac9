"""The dashboard in Chromium, and `status` and `why`, on nodes of 8 cards."""

import argparse
import asyncio
import json
import statistics
import time

from benchmarks.rig import create, empty_world
from tests.support.browser import chromium
from tests.support.builders import holder, node, pod
from tests.support.replays import memory_mb

# From a click on a link to the frame after the one that shows its view.
FOLLOW = """async ([query, title]) => {
  const link = Object.assign(document.createElement('a'), {href: `?${query}`});
  const frame = () => new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
  const started = performance.now();
  document.querySelector('header').appendChild(link).click();
  while (document.querySelector('h1').textContent !== title) await frame();
  await frame();
  link.remove();
  return performance.now() - started;
}"""
VIEWS = {
    "view=nodes": "Nodes",
    "node=n7": "n7",
    "pod=default/h7": "default/h7",
    "namespace=default": "default",
    "q=h77": "h77",
    "pod=default/w0": "default/w0",
}


async def median_of_five(step):
    seconds = []
    for turn in range(5):
        started = time.monotonic()
        await step(turn)
        seconds.append(time.monotonic() - started)
    return round(statistics.median(seconds), 2)


async def measure(world, page):
    dashboard = await world.start("dashboard")

    async def load(_):
        await page.goto(f"http://127.0.0.1:{dashboard.port}/")
        await page.locator(".tile").first.wait_for()
        await page.evaluate("() => new Promise(requestAnimationFrame)")

    async def change(turn):
        await world.add(pod(f"w{turn}", memory=f"{11 + turn}Gi", gpu=8))
        await page.locator("nav .count", has_text=str(turn + 1)).wait_for()

    return {
        "seconds to load": await median_of_five(load),
        "seconds from a new pod to the page": await median_of_five(change),
        "ms to open": {view[0]: round(await page.evaluate(FOLLOW, view)) for view in VIEWS.items()},
        "peak MB": round(memory_mb(dashboard.pid)),
    }


async def main(nodes, pods_per_node, screenshot):
    async with empty_world() as world, chromium() as browser:
        await create(world, (node(f"n{i}", [16] * 8) for i in range(nodes)))
        numbers = range(pods_per_node * nodes)
        held = (holder(f"h{i}", f"n{i // pods_per_node}", i % 8, 3 + i % 6) for i in numbers)
        await create(world, held)
        page = await browser.new_page()
        print(json.dumps(await measure(world, page)))
        if screenshot:
            await page.screenshot(path=screenshot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods-per-node", type=int, default=16)
    parser.add_argument("--screenshot", metavar="FILE.png")
    asyncio.run(main(**vars(parser.parse_args())))
