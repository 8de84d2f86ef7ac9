"""The steps of `gpuslice demo`. All that it shows is read from the live cluster."""

import asyncio
import shutil
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from rich.console import Console

from gpuslice.cli import render, survey_text
from gpuslice.cli.survey import survey
from gpuslice.cli.teams import show as show_teams
from gpuslice.local import nodes, saved
from gpuslice.survey import teams
from gpuslice.survey.teams import Report
from gpuslice.survey.views import Survey
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.nodes import path as node_path
from gpuslice_core.model import names
from gpuslice_core.model.objects import EventObject, PodObject
from gpuslice_core.model.text import plain

NODE_GRACE = 3
_NODES = ["3:2x16Gi:T4", "1:1x40Gi:A100"]
_EXAMPLES = Path(__file__).with_name("examples")
_PATHS = {
    "Pod": "/api/v1/namespaces/default/pods",
    "Deployment": "/apis/apps/v1/namespaces/default/deployments",
    "Job": "/apis/batch/v1/namespaces/default/jobs",
}
_PATIENCE = 90
_TEAMS = ("research", "serving")
_TAINT = "example.com/teams"


async def tour(api: Api) -> None:
    console = Console(markup=False, highlight=False)

    def step(title: str) -> None:
        console.print(f"\n== {title}\n", style="bold", soft_wrap=True)

    await nodes.create_all(api, listing.NODES.path, nodes.describe(_NODES, print))
    step("Submitting the workloads in examples/")
    expected = 0
    for file in sorted(_EXAMPLES.glob("*.yaml")):
        for manifest in saved.objects(file):
            await nodes.create_all(api, _PATHS[manifest["kind"]], [manifest])
            console.print(f"{file.name}: {manifest['kind']} {manifest['metadata']['name']}")
            expected += manifest["spec"].get("replicas", 1)
            await _settled(api, expected)

    step("Pods share cards, and the one that does not fit is told why")
    before = await survey(api)
    render.write(console, survey_text.lines(before))

    victim = await _busiest_replaceable(api, before)
    doomed = {p.metadata.uid for p in await _pods(api) if p.spec.node_name == victim}
    step(f"Deleting {victim} under its {len(doomed)} pods; gc allows it {NODE_GRACE} s to return")
    started = time.monotonic()
    await api.send("DELETE", node_path(victim))
    for event in await _events(api, "NodeVanished", len(doomed)):
        console.print(_said(event), soft_wrap=True)
    await _settled(api, expected)

    after = await survey(api)
    if after.ghosts or len(after.waiting) != len(before.waiting):
        raise Outage("The lost node's pods were not all replaced.")
    step(f"{time.monotonic() - started:.1f} s after the deletion, their replacements run")
    render.write(console, survey_text.lines(after))
    await _borrow_and_give_back(api, console, step)
    command = "gpuslice" if shutil.which("gpuslice") else sys.argv[0]
    console.print(f"\nFor a cluster that stays, run: {command} up", markup=False)


async def _borrow_and_give_back(api: Api, console: Console, step: Callable[[str], None]) -> None:
    async def deploy(team: str, name: str, replicas: int) -> None:
        path = f"/apis/apps/v1/namespaces/{team}/deployments"
        await nodes.create_all(api, path, [_deployment(name, replicas)])

    async def until_running(**expected: int) -> None:
        async def as_expected() -> bool:
            pods = [pod for pod in await _pods(api) if pod.metadata.namespace in _TEAMS]
            running = Counter(p.metadata.namespace for p in pods if p.status.phase == "Running")
            return running == expected and not any(pod.terminating for pod in pods)

        await _until(as_expected, "the teams' pods to run")
        found = await teams.report(api)
        show_teams(Report([each for each in found.teams if each.team in _TEAMS], found.warnings))

    step(
        "Two teams are each guaranteed two of four new H100s. While one is idle, the other borrows"
    )
    for team in _TEAMS:
        metadata = {"name": team, "annotations": {names.GUARANTEE: "H100=2"}}
        await nodes.create_all(api, listing.NAMESPACES.path, [{"metadata": metadata}])
    await deploy("research", "sweep", 8)
    await nodes.create_all(api, listing.NODES.path, [_h100_node()])
    await until_running(research=8)

    step("The owner asks for its two cards, and the youngest borrowers give them back")
    await deploy("serving", "llm", 4)
    await until_running(research=4, serving=4)
    console.print()
    for event in await _events(api, "Preempted", 4):
        console.print(_said(event), soft_wrap=True)


def _h100_node() -> dict[str, Any]:
    """It is tainted, so that the pod which still waits does not take it."""
    *_, node = nodes.describe([*_NODES, "1:4x80Gi:H100"], print)
    return node | {"spec": {"taints": [{"key": _TAINT, "effect": "NoSchedule"}]}}


def _deployment(name: str, replicas: int) -> dict[str, Any]:
    container = {"name": name, "image": "busybox", "resources": {"limits": {names.MEMORY: "40Gi"}}}
    metadata = {"labels": {"app": name}, "annotations": {names.MODELS: "H100"}}
    spec = {"containers": [container], "tolerations": [{"key": _TAINT, "operator": "Exists"}]}
    template, selector = {"metadata": metadata, "spec": spec}, {"matchLabels": {"app": name}}
    return {
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": selector, "template": template},
    }


async def _events(api: Api, reason: str, count: int) -> list[EventObject]:
    found: list[EventObject] = []

    async def enough() -> bool:
        events = listing.each(api, listing.EVENTS, fieldSelector=f"reason={reason}")
        found[:] = [event async for event in events]
        return len(found) >= count

    await _until(enough, f"{count} Events {reason}")
    return found


def _said(event: EventObject) -> str:
    return plain(f"{event.involved_object.name}: {event.message}")


async def _pods(api: Api) -> list[PodObject]:
    return [pod async for pod in listing.each(api, listing.PODS)]


async def _busiest_replaceable(api: Api, found: Survey) -> str:
    """The node with most pods, of those on which every pod has a controller to replace it."""
    bare = {pod.spec.node_name for pod in await _pods(api) if not pod.metadata.controller}
    candidates = [node for node in found.nodes if node.name not in bare]
    return max(candidates, key=lambda node: sum(len(card.pods) for card in node.cards)).name


async def _settled(api: Api, count: int) -> None:
    async def settled() -> bool:
        pods = await _pods(api)
        return len(pods) == count and all(
            pod.status.phase == "Running" or (pod.unschedulable and not pod.spec.node_name)
            for pod in pods
        )

    await _until(settled, f"{count} pods to run or be told why they wait")


async def _until(condition: Callable[[], Awaitable[bool]], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not await condition():
        if time.monotonic() > deadline:
            raise Outage(f"Waited {_PATIENCE} s in vain for {what}.")
        await asyncio.sleep(0.1)
