"""Holding the ledger against the API server.

The two cannot be read at one moment, and the ledger always lags a little. So they are compared
twice, and only a difference that is exactly the same both times counts as drift.
"""

import asyncio
from dataclasses import dataclass

from msgspec import Struct

from gpuslice_core.bus.store import Store
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.ledger import contents
from gpuslice_core.ledger.contents import Item, Subject


class Drift(Struct, frozen=True, order=True):
    kind: str  # A node, a booking, or a waiting pod.
    name: str
    node: str
    problem: str  # The ledger's entry is missing, leaked or wrong.


@dataclass(frozen=True)
class Audit:
    compared: int
    drift: list[Drift]


async def audit(store: Store, api: Api, settle: float) -> Audit:
    compared, suspects = await _differences(store, api)
    if suspects:
        await asyncio.sleep(settle)
        compared, again = await _differences(store, api)
        suspects &= again
    drift = [
        Drift(
            subject.kind,
            (due or held or Item("", 0)).name or subject.key,
            subject.node,
            "wrong" if held and due else "leaked" if held else "missing",
        )
        for subject, held, due in suspects
    ]
    return Audit(compared, sorted(drift))


async def _differences(
    store: Store, api: Api
) -> tuple[int, set[tuple[Subject, Item | None, Item | None]]]:
    due: dict[Subject, Item] = {}
    async for node in listing.each(api, listing.NODES):
        due.update(contents.due_for_node(node))
    async for pod in listing.each(api, listing.PODS):
        due.update(contents.due_for_pod(pod))
    held = await contents.held(store)
    # The API server knows nothing of reservations. One is in order while its pod waits.
    return len(due), {
        (subject, held.get(subject), due.get(subject))
        for subject in due.keys() | held.keys()
        if held.get(subject) != due.get(subject)
        and not (subject.kind == "reservation" and Subject("waiting pod", subject.key) in due)
    }
