"""Questions that the binder and gc put to the ledger."""

from typing import NamedTuple

import msgspec

from gpuslice_core.bus.store import Store
from gpuslice_core.ledger import keys, scripts
from gpuslice_core.model.objects import PodRef
from gpuslice_core.model.pod import Pod

# In a pod's hash: what is to be written to the pod, what it was last seen to have, and whether
# that is for a pod with a node.
_REASON = ("reason", "told", False)
_WAKE = ("wake", "woken", True)


class Report(NamedTuple):
    pod: PodRef
    resource_version: str
    text: str
    replaces: bool  # The pod has an earlier one.


async def check_trust(store: Store) -> None:
    """Raises an outage that says why, unless the ledger is trusted and of our format."""
    await scripts.run(store, "read", keys=[])


async def report_for(store: Store, uid: str) -> Report | None:
    """The reason that a waiting pod has yet to be told."""
    return await _undelivered(store, uid, *_REASON)


async def wake_for(store: Store, uid: str) -> Report | None:
    """The value with which a kube-lane pod that has a hold has yet to be woken."""
    return await _undelivered(store, uid, *_WAKE)


async def untold(store: Store) -> list[str]:
    return [uid.decode() for uid in await scripts.run(store, "undelivered", which=_REASON)]


async def unwoken(store: Store) -> list[str]:
    return [uid.decode() for uid in await scripts.run(store, "undelivered", which=_WAKE)]


async def _undelivered(store: Store, uid: str, news: str, seen: str, held: bool) -> Report | None:
    _, flat = await scripts.run(store, "read", keys=[keys.POD + uid])
    fields = scripts.pairs(flat)
    if ("node" in fields) != held or news not in fields or fields[news] == fields.get(seen):
        return None
    pod = msgspec.json.decode(fields["pod"], type=Pod)
    version, text = fields["resourceVersion"].decode(), fields[news].decode()
    return Report(pod.ref, version, text, replaces=bool(fields.get(seen)))


async def vanished_nodes(store: Store, for_seconds: float) -> set[str]:
    """Nodes that still have pods, and whose Node has been missing for so long without a break."""
    nodes = await scripts.run(store, "overdue", key=keys.VANISHED, age_ms=int(for_seconds * 1000))
    return {node.decode() for node in nodes}


async def out_of_service_nodes(store: Store) -> set[str]:
    async with store.session() as redis:
        return {node.decode() for node in await redis.smembers(keys.OUT_OF_SERVICE)}
