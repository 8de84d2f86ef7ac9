"""From `--nodes` to Node objects on the API server."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from gpuslice.local import manifests, saved, trace
from gpuslice.local.manifests import MAX_NODES, Manifest
from gpuslice_core.errors import InputError
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Conflict, Refused
from gpuslice_core.kube.retry import retrying
from gpuslice_core.model.inventory import Card
from gpuslice_core.model.quantity import mebibytes
from gpuslice_core.model.text import quoted

_CARDS = r"(\d{1,6})x(\d+(?:\.\d+)?[MG]i)"
_SHORT = re.compile(rf"(?P<count>\d{{1,9}}):(?P<cards>{_CARDS}(?:\+{_CARDS})*)(?::(?P<model>.+))?")
_MACHINE = {"cpu": "64", "memory": "256Gi"}


def describe(values: Sequence[str], warn: Callable[[str], None]) -> list[Manifest]:
    nodes: list[Manifest] = []
    for value in values:
        if short := _SHORT.fullmatch(value):
            if len(nodes) + int(short["count"]) > MAX_NODES:
                raise InputError(f"--nodes describes more than {MAX_NODES} nodes, the limit.")
            for _ in range(int(short["count"])):
                nodes.append(_node(f"node-{len(nodes) + 1}", short["cards"], short["model"]))
        elif (path := Path(value)).suffix.lower() in (".csv", ".tsv"):
            nodes += trace.read_nodes(path)
        elif path.suffix.lower() in (".yaml", ".yml", ".json") or path.exists():
            nodes += saved.read_nodes(path, warn)
        elif value != "none":
            raise InputError(
                f"--nodes is {quoted(value)}. Give NODES:CARDSxSIZE[:MODEL] (like 3:2x16Gi:T4), "
                "a .csv or .yaml file, or none."
            )
    for name, times in Counter(node["metadata"]["name"] for node in nodes).items():
        if times > 1:
            raise InputError(f"--nodes describes {name} {times} times.")
    return nodes


def _node(name: str, described: str, model: str | None) -> Manifest:
    cards: list[Card] = []
    for count, size in re.findall(_CARDS, described):
        cards += manifests.cards_of(
            name, int(count), model or "Simulated", mebibytes(size), len(cards)
        )
    return manifests.node(name, cards, _MACHINE)


async def create_all(
    api: Api, path: str, objects: Iterable[Manifest], done: Callable[[], None] = lambda: None
) -> None:
    """Create the objects, several at a time and nearly in order. One that exists is left alone."""
    queue = iter(objects)

    async def work() -> None:
        for manifest in queue:
            try:
                with suppress(Conflict):
                    await retrying()(api.send, "POST", path, manifest)
            except Refused as refusal:
                raise InputError(f"The API server refused it: {refusal}") from None
            done()

    async with asyncio.TaskGroup() as group:
        for _ in range(16):
            group.create_task(work())
