"""Questions that the binder and gc put to the ledger."""

from typing import NamedTuple

import msgspec

from gpuslice_core.bus.store import Store
from gpuslice_core.ledger import keys, scripts
from gpuslice_core.model.objects import PodRef
from gpuslice_core.model.pod import Pod


class Report(NamedTuple):
    pod: PodRef
    resource_version: str
    reason: str
    wake: str = ""  # For a kube-lane pod, in place of a reason.


async def check_trust(store: Store) -> None:
    """Raises an outage that says why, unless the ledger is trusted and of our format."""
    await scripts.run(store, "read", keys=[])


async def report_for(store: Store, uid: str) -> Report | None:
    """What the pod has yet to be told, if it still waits."""
    _, flat = await scripts.run(store, "read", keys=[keys.POD + uid])
    fields = scripts.pairs(flat)
    held = "node" in fields
    news, known = ("wake", "woken") if held else ("reason", "told")
    if news not in fields or fields[news] == fields.get(known):
        return None
    pod = msgspec.json.decode(fields["pod"], type=Pod)
    version, text = fields["resourceVersion"].decode(), fields[news].decode()
    return Report(pod.ref, version, "", text) if held else Report(pod.ref, version, text)


async def untold(store: Store) -> list[str]:
    return [uid.decode() for uid in await scripts.run(store, "untold")]


async def vanished_nodes(store: Store, for_seconds: float) -> set[str]:
    """Nodes that still have pods, and whose Node has been missing for so long without a break."""
    nodes = await scripts.run(store, "overdue", key=keys.VANISHED, age_ms=int(for_seconds * 1000))
    return {node.decode() for node in nodes}


async def out_of_service_nodes(store: Store) -> set[str]:
    async with store.session() as redis:
        return {node.decode() for node in await redis.smembers(keys.OUT_OF_SERVICE)}
