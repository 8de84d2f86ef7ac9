"""From `--nodes` to Node objects on the API server."""

import asyncio
import os.path
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gpuslice.local import manifests, saved, trace
from gpuslice.local.manifests import MAX_NODES, Manifest
from gpuslice_core.errors import InputError
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Conflict, Refused
from gpuslice_core.kube.retry import retrying
from gpuslice_core.model import mig
from gpuslice_core.model.inventory import Card
from gpuslice_core.model.links import Link, Links, pack, pairs, read_link
from gpuslice_core.model.quantity import mebibytes
from gpuslice_core.model.text import quoted

# A count, a size or a MIG profile, and perhaps the link between each two of these cards.
_GROUP = r"(\d{1,6})x(\d+(?:\.\d+)?[MG]i|(?:[1-9]c\.)?[1-9]g\.[1-9][0-9]{0,3}gb)(?:@([^+:]+))?"
_TYPE = re.compile(rf"(?P<cards>{_GROUP}(?:\+{_GROUP})*)(?::(?P<model>.+))?")
_SHORT = re.compile(rf"(?P<count>\d{{1,9}}):{_TYPE.pattern}")
_TOO_MANY = f"--nodes describes more than {MAX_NODES} nodes, the limit."
_TABLES = (".csv", ".tsv")
_MACHINE = {"cpu": "64", "memory": "256Gi"}


def describe(values: Sequence[str], warn: Callable[[str], None]) -> list[Manifest]:
    nodes: list[Manifest] = []
    for value in values:
        if short := _SHORT.fullmatch(value):
            if len(nodes) + int(short["count"]) > MAX_NODES:
                raise InputError(_TOO_MANY)
            for _ in range(int(short["count"])):
                nodes.append(_node(f"node-{len(nodes) + 1}", short["cards"], short["model"]))
        elif (path := Path(value)).suffix.lower() in _TABLES:
            nodes += trace.read_nodes(path)
        elif is_file(value):
            nodes += saved.read_nodes(path, warn)
        elif value != "none":
            raise InputError(
                f"--nodes is {quoted(value)}. Give NODES:CARDSxSIZE[:MODEL] (like 3:2x16Gi:T4, "
                "1:8x80Gi@NV18 with links, or 1:7x1g.10gb with MIG), a .csv or .yaml file, or none."
            )
        if len(nodes) > MAX_NODES:
            raise InputError(_TOO_MANY)
    for name, times in Counter(node["metadata"]["name"] for node in nodes).items():
        if times > 1:
            raise InputError(f"--nodes describes {name} {times} times.")
    return nodes


def is_file(value: str) -> bool:
    """Path.exists would raise an error for a value that is too long to be a name."""
    is_named_so = Path(value).suffix.lower() in (*_TABLES, *saved.SUFFIXES)
    return is_named_so or os.path.exists(value)  # noqa: PTH110


def of_type(value: str) -> Manifest | None:
    """One node, if the value is the short form, with its count of nodes or without."""
    short = _TYPE.fullmatch(value) or _SHORT.fullmatch(value)
    return _node("new", short["cards"], short["model"]) if short else None


def _node(name: str, described: str, model: str | None) -> Manifest:
    groups = re.findall(_GROUP, described)
    whole = [group for group in groups if not mig.PROFILE.fullmatch(group[1])]
    cards: list[Card] = []
    joined: list[tuple[int, Link | None]] = []  # Each card's group, and the link within that.
    for number, (count, size, link) in enumerate(whole):
        cards += manifests.cards_of(
            name, int(count), model or "Simulated", mebibytes(size), len(cards)
        )
        joined += [(number, _link(link) if link else None)] * int(count)
    for count, size, link in groups:
        if profile := mig.PROFILE.fullmatch(size):
            if link:
                raise InputError(f"--nodes gives {size} a link, but MIG instances have none.")
            cards += manifests.instances_of(
                name, int(count), size, int(profile["gb"]) * 1024, len(cards)
            )
    return manifests.node(name, cards, _MACHINE, _links(tuple(joined)))


def _link(word: str) -> Link:
    try:
        return read_link(word)
    except InputError as error:
        raise InputError(f"--nodes cannot be read: {error}") from None


@lru_cache(16)  # One value describes up to thousands of equal nodes.
def _links(joined: tuple[tuple[int, Link | None], ...]) -> Links:
    """Once any group names a link, all other pairs have the longest path."""
    if not any(link for _, link in joined):
        return b""
    within = (joined[i][1] if joined[i] == joined[j] else None for i, j in pairs(len(joined)))
    return pack([link or read_link("SYS") for link in within])


async def create_all(api: Api, path: str, objects: Iterable[Manifest]) -> None:
    """Create the objects, several at a time and nearly in order. One that exists is left alone."""
    queue = iter(objects)

    async def work() -> None:
        for manifest in queue:
            try:
                with suppress(Conflict):
                    await retrying()(api.send, "POST", path, manifest)
            except Refused as refusal:
                raise InputError(f"The API server refused it: {refusal}") from None

    async with asyncio.TaskGroup() as group:
        for _ in range(16):
            group.create_task(work())
