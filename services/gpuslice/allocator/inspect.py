"""The cluster, in the JSON of gpushare's /inspect. Its `GPU` figures are amounts of memory."""

from typing import Any

from gpuslice_core.dialects.aliyun import in_units
from gpuslice_core.model.inventory import Card
from gpuslice_core.scheduling.state.node_info import NodeInfo
from gpuslice_core.scheduling.state.snapshot import Snapshot


def inspect(snapshot: Snapshot, node: str, unit_mib: int) -> dict[str, Any]:
    if node and node not in snapshot.nodes:
        return {"nodes": [], "error": f"There is no node {node}."}
    nodes = []
    for name in [node] if node else sorted(snapshot.nodes):
        info = snapshot.nodes[name]
        if devs := [_dev(info, card, unit_mib) for card in info.node.cards]:
            totals = {key: sum(dev[key] for dev in devs) for key in ("totalGPU", "usedGPU")}
            nodes.append({"name": name, **totals, "devs": devs})
    return {"nodes": nodes}


def _dev(info: NodeInfo, card: Card, unit_mib: int) -> dict[str, Any]:
    here = sorted((b for b in info.bookings.values() if card.uuid in b.cards), key=lambda b: b.pod)
    held = [booking.cards[card.uuid].memory_mib for booking in here]
    pods = [
        {
            "name": booking.name,
            "namespace": booking.namespace,
            "usedGPU": in_units(mib, card.memory_mib, unit_mib)[0],
        }
        for booking, mib in zip(here, held, strict=True)
    ]
    used, total = in_units(sum(held), card.memory_mib, unit_mib)
    return {"id": card.index, "totalGPU": total, "usedGPU": used, "pods": pods}
